"""Reading a sensor's table, at growing lengths. Target: time and memory grow no faster than it.

Each is `actline inspect` in a fresh process, on six synthetic channels at 100 Hz under a jittering
clock in milliseconds that loses one row in a hundred. So every row is resampled.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import processes

_ROWS_AT_ONCE = 100_000


def write_table(path: Path, n_rows: int) -> None:
    rng = np.random.default_rng(0)
    cells = [",".join(f"{value:.4f}" for value in row) for row in rng.normal(size=(1000, 6))]
    with path.open("w") as file:
        file.write("epoch (ms),ax,ay,az,gx,gy,gz\n")
        for first in range(0, n_rows, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, n_rows))
            ticks = 1_714_557_603_000 + 10 * (rows + rows // 99) + rng.integers(-3, 4, len(rows))
            file.writelines(f"{tick},{cells[n % 1000]}\n" for n, tick in enumerate(ticks.tolist()))


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    yield "rows", "file MB", "seconds", "peak MB"
    for n_rows in (options.rows // 100, options.rows // 10, options.rows):
        write_table(path := folder / "sensor.csv", n_rows)
        cost = processes.actline("inspect", path)
        size = path.stat().st_size
        yield (
            f"{n_rows:,}",
            f"{size / 1e6:,.0f}",
            f"{cost.seconds:.1f}",
            f"{cost.resident / 1e6:,.0f}",
        )
