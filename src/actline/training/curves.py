"""Figures for TensorBoard."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from actline.files import blamed_on, make_folder

Plot = Callable[[int, Mapping[str, Any]], None]  # takes a step and its figures


@contextlib.contextmanager
def plotting(folder: Path | None) -> Iterator[Plot]:
    """Starts the folder afresh, so that an epoch which is trained twice is drawn once."""
    if folder is None:
        yield lambda step, figures: None
        return
    # TensorBoard's own writer has a thread, in which a full disk would end in a traceback.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    shutil.rmtree(folder, ignore_errors=True)
    make_folder(folder)
    path = folder / f"events.out.tfevents.{time.time():.0f}.actline"

    def append(**content: Any) -> None:
        with blamed_on(path), path.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **content).SerializeToString())

    def plot(step: int, figures: Mapping[str, Any]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in _numbers(figures)]
        append(step=step, summary={"value": values})

    append(file_version="brain.Event:2")
    yield plot


def _numbers(figures: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for name, value in figures.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}/{inner}", number) for inner, number in _numbers(value))
        elif isinstance(value, int | float) and name != "epoch":
            yield name, value
