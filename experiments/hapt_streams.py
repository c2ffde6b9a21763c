"""Writes hapt as two sensors would have logged it, each at its own rate and by a jittering clock.

    python experiments/hapt_streams.py ../shared/data/hapt runs/hapt-streams

The accelerometer keeps 50 Hz and counts seconds. The gyroscope is read at 32 Hz, starts up to 0.3 s
later, and counts milliseconds. Each reading is taken up to 30% of a period early or late, and 2%
of them are lost.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

FPS, UNIX_TIME = 50, 1_714_557_603
SENSORS = {
    "acc": (slice(0, 3), 50, 0.0, "timestamp", 1),
    "gyro": (slice(3, 6), 32, 0.3, "epoch (ms)", 1000),
}


def write_streams(source: Path, output: Path) -> None:
    rng = np.random.default_rng(0)
    for folder in ("annotations", "splits"):
        shutil.copytree(source / folder, output / folder, copy_function=shutil.copyfile)
    shutil.copyfile(source / "mapping.txt", output / "mapping.txt")
    (output / "actline.toml").write_text('streams = ["acc", "gyro"]\ngaps = "unlabelled"\n')
    for path in sorted((source / "features").glob("*.npy")):
        joined = np.load(path).astype(np.float64)
        own_times = np.arange(len(joined)) / FPS
        for name, (columns, rate, latest, clock, ticks_a_second) in SENSORS.items():
            times = np.arange(rng.uniform(0, latest), own_times[-1], 1 / rate)
            times[1:] += rng.uniform(-0.3, 0.3, len(times) - 1) / rate
            times = times[(rng.random(len(times)) > 0.02) | (times == times[0])]
            values = [np.interp(times, own_times, column) for column in joined[:, columns].T]
            table = np.column_stack([(UNIX_TIME + times) * ticks_a_second, *values])
            (folder := output / "features" / name).mkdir(parents=True, exist_ok=True)
            target = folder / f"{path.stem}.csv"
            np.savetxt(target, table, "%.4f", ",", header=f"{clock},x,y,z", comments="")


if __name__ == "__main__":
    write_streams(*map(Path, sys.argv[1:3]))
