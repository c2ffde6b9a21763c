"""`stats`, `check` and `render` as whole commands. Targets: Breakfast in ten seconds, flat memory.

Each size of Breakfast takes every n-th recording, or copies them all. `check` learns from the
recordings that it checks, and both commands write a page. Without the dataset, synthetic labels of
its size stand in. The videos are synthetic: 640 by 360 at 30 fps, with sound, and a step each 5 s.
"""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from actline import Segment, Timeline, write_timeline
from benchmarks import processes, synthetic


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    size, source = options.scored_recordings, options.breakfast / "groundTruth"
    if not source.is_dir():
        rng = np.random.default_rng(0)
        labels = [synthetic.draw_labels(options.frames, rng) for _ in range(size)]
        source = synthetic.write_labels(folder / "synthetic", labels, synthetic.CLASSES)
    files = sorted(source.iterdir())[:size]

    yield "task", "size", "seconds", "peak MB"
    for chosen in (files[::4], files, files * 2):
        (data := folder / str(len(chosen))).mkdir(exist_ok=True)
        for index, file in enumerate(chosen):
            shutil.copy(file, data / f"{index}.txt")
        flags = ["--fps", 15, "--background", "SIL", "-o", folder / "page.html"]
        for command in (["stats", data], ["check", data, "--against", data]):
            yield _measure(f"{len(chosen):,} recordings", *command, *flags)
    for seconds in (options.minutes * 60 / 192, options.minutes * 60 / 24):
        _write_video(folder / "a.mkv", seconds)
        steps = (Segment(t, t + 5, f"step {t}") for t in range(0, int(seconds) + 1, 5))
        write_timeline(Timeline(steps), folder / "a.csv")
        command = ["render", folder / "a.mkv", folder / "a.csv", "-o", folder / "b.mp4"]
        yield _measure(f"{seconds:.0f} s of video", *command)


def _measure(size: str, *command: object) -> tuple[str, ...]:
    cost = processes.actline(*command)
    return str(command[0]), size, f"{cost.seconds:.1f}", f"{cost.resident / 1e6:.0f}"


def _write_video(path: Path, seconds: float) -> None:
    import av

    ground = np.kron(np.random.default_rng(0).integers(0, 255, (9, 16, 3)), np.ones((40, 40, 1)))
    ground = ground.astype(np.uint8)
    with av.open(path, "w") as container:
        pictures = container.add_stream("mpeg4", 30, width=640, height=360)
        sound = container.add_stream("pcm_s16le", 48_000, layout="mono")
        for index in range(max(round(30 * seconds), 1)):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(np.roll(ground, index, 1))))
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 1600), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 48_000, 1600 * index
            container.mux(sound.encode(silence))
        container.mux(pictures.encode())
