"""Whole commands at a usual size and at ten times it, on synthetic files in the field's layout.

Targets: at most 12 times as long, and training on 8 GB in under 2 GB of anonymous memory.

Each command runs once, as a fresh process, on files just written, which the page cache may hold.
Times include starting up, which the first row measures. Training is `--fold none --epochs 1`, with
every pass that prepares for it. An epoch of MS-TCN reads every recording. One of the default
segmenter is 50 updates at any size, and the default forecaster trains that segmenter and a planner.
Segmenting reads one recording, with the models trained at the usual size.

Memory is read from Linux's /proc every 10 ms. Anonymous memory is what the process needs.
The peak resident size adds mapped files, which are page cache, and which the system may take back.
"""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import processes, synthetic
from benchmarks.processes import Cost

_TRAINING = {
    "default": ("segment",),
    "mstcn": ("segment", "--model", "mstcn"),
    "forecaster": ("forecast",),
}
TASKS = (*(f"train-{name}" for name in _TRAINING), "segment-default", "segment-mstcn", "score")

Measured = Iterator[tuple[str, str, Cost]]  # the task, its size and what it took


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    yield "task", "size", "seconds", "× usual", "anonymous GB", "resident GB"
    if set(options.tasks) != {"score"}:
        importing = processes.python("-c", "from actline import Forecaster")
        yield _row("import the models", "", importing)
    for measure in (_training, _segmenting, _scoring):
        usual = {}
        for factor in (1, 10):
            scratch = folder / "data"
            scratch.mkdir()
            for task, size, cost in measure(options, factor, scratch, folder):
                yield _row(task, size, cost, usual.get(task))
                usual[task] = cost
            shutil.rmtree(scratch)


def _row(task: str, size: str, cost: Cost, usual: Cost | None = None) -> tuple[str, ...]:
    ratio = f"{cost.seconds / usual.seconds:.1f}" if usual else ""
    memory = (f"{n / 1e9:.2f}" if n else "-" for n in (cost.anonymous, cost.resident))
    return task, size, f"{cost.seconds:.1f}", ratio, *memory


def _gigabytes(n_frames: int, width: int) -> str:
    return f"{4 * n_frames * width / 1e9:.2f} GB"


def _training(options: Namespace, factor: int, scratch: Path, runs: Path) -> Measured:
    asked = [
        name
        for name in _TRAINING
        if f"train-{name}" in options.tasks or (factor == 1 and f"segment-{name}" in options.tasks)
    ]
    if not asked:
        return
    n_recordings = factor * options.recordings
    synthetic.write_dataset(scratch, n_recordings, options.frames, options.width)
    size = f"{n_recordings} files, {_gigabytes(n_recordings * options.frames, options.width)}"
    for name in asked:
        flags = "--fold", "none", "--epochs", 1, "--device", "cpu", "-o", runs / f"{name}-{factor}"
        yield f"train-{name}", size, processes.actline("train", *_TRAINING[name], scratch, *flags)


def _segmenting(options: Namespace, factor: int, scratch: Path, runs: Path) -> Measured:
    asked = [name for name in _TRAINING if f"segment-{name}" in options.tasks]
    if not asked:
        return
    minutes = factor * options.minutes
    labels = synthetic.draw_labels(round(minutes * 60 * synthetic.FPS), np.random.default_rng(1))
    features = synthetic.Extractor(options.width).write(scratch / "long.npy", labels)
    size = f"{minutes:g} min, {_gigabytes(len(labels), options.width)}"
    for name in asked:
        flags = "--device", "cpu", "-o", scratch / f"{name}.csv"
        cost = processes.actline("segment", runs / f"{name}-1", features, *flags)
        yield f"segment-{name}", size, cost


def _scoring(options: Namespace, factor: int, scratch: Path, runs: Path) -> Measured:
    if "score" not in options.tasks:
        return
    rng, n_recordings = np.random.default_rng(0), factor * max(options.scored_recordings // 4, 1)
    truth = [synthetic.draw_labels(options.frames, rng) for _ in range(n_recordings)]
    sides = {"truth": truth, "predicted": (synthetic.mistaken(labels, rng) for labels in truth)}
    folders = [synthetic.write_labels(scratch / k, v, synthetic.CLASSES) for k, v in sides.items()]
    yield "score", f"{n_recordings:,} recordings", processes.actline("score", *folders)
