"""Figures for TensorBoard."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

Plot = Callable[[int, Mapping[str, Any]], None]  # takes a step and its figures


@contextlib.contextmanager
def plotting(folder: Path | None) -> Iterator[Plot]:
    """Starts the folder afresh, so that an epoch which is trained twice is drawn once."""
    if folder is None:
        yield lambda step, figures: None
        return
    from torch.utils.tensorboard import SummaryWriter

    shutil.rmtree(folder, ignore_errors=True)
    with SummaryWriter(str(folder), flush_secs=10) as writer:

        def plot(step: int, figures: Mapping[str, Any]) -> None:
            for name, value in _numbers(figures):
                writer.add_scalar(name, value, step)

        yield plot


def _numbers(figures: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}/{inner}", number) for inner, number in _numbers(value))
        elif isinstance(value, int | float) and name != "epoch":
            yield name, value
