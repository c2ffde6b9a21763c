"""How a long call tells of its progress: to a callback, or on stderr."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import TypeVar

from actline.drawing import printable

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    """How far one task of a long call has come. A `progress` callback is given one of these.

    A call may have several tasks in turn, such as extracting features and then training each fold.
    The callback runs in the calling thread. To stop the call, raise `Cancelled` in it.

    Attributes:
        task: What is being done, such as "fold 1: segmenter".
        done: How many units are done. It may be a fraction.
        total: How many units the task has.
        unit: "epoch", "frame" or "recording".
        loss: The mean loss of the last whole epoch, or None.

    Example:
        >>> def show(progress):
        ...     print(f"{progress.task}: {progress.done / progress.total:.0%}")
        >>> show(Progress("segmenter", 5, 20, "epoch"))
        segmenter: 25%
    """

    task: str
    done: float
    total: float
    unit: str
    loss: float | None = None


Listener = bool | Callable[[Progress], object]  # True is stderr, and False is nobody
Report = Callable[[float, float | None], object]  # takes the units done, and any loss

_LISTENER: contextvars.ContextVar[Listener] = contextvars.ContextVar("listener", default=False)
_CHECK: contextvars.ContextVar[Callable[[], None]] = contextvars.ContextVar(
    "check", default=lambda: None
)
_SECONDS_BETWEEN_EPOCH_LINES, _SECONDS_BETWEEN_ESTIMATES, _SECONDS_TO_MEASURE = 15, 30, 3


@contextlib.contextmanager
def report_to(listener: Listener) -> Iterator[None]:
    """Send the progress of all that the block does to `listener`."""
    if not callable(listener):
        listener = bool(listener)
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


@contextlib.contextmanager
def check_at_each_report(check: Callable[[], None]) -> Iterator[None]:
    """Call `check` whenever the block makes progress, whoever listens. It may raise to stop it."""
    token = _CHECK.set(check)
    try:
        yield
    finally:
        _CHECK.reset(token)


def announce(line: str) -> None:
    """Print a line on stderr, if that is where progress goes."""
    if _LISTENER.get() is True:
        print(printable(line), file=sys.stderr, flush=True)


@contextlib.contextmanager
def track(task: str, total: int, unit: str, done: int = 0) -> Iterator[Report]:
    """Give a function that reports on a task. On stderr, only epochs and frames are shown."""
    check = _CHECK.get()
    with _open_report(task, total, unit, done) as report:
        yield lambda done, loss: (check(), report(done, loss))


@contextlib.contextmanager
def _open_report(task: str, total: int, unit: str, done: int) -> Iterator[Report]:
    listener = _LISTENER.get()
    if callable(listener):
        yield lambda done, loss: listener(Progress(task, done, total, unit, loss))
    elif listener and unit == "epoch":
        with _show_epochs(task, total, done) as report:
            yield report
    elif listener and unit == "frame":
        yield _estimate_time(task, total)
    else:
        yield lambda done, loss: None


def track_recordings(task: str, recordings: Collection[T]) -> Iterator[T]:
    """Go through recordings, and report on each."""
    with track(task, len(recordings), "recording") as report:
        for done, recording in enumerate(recordings):
            report(done, None)
            yield recording
        report(len(recordings), None)


@contextlib.contextmanager
def _show_epochs(task: str, epochs: int, done: int) -> Iterator[Report]:
    """Draw a bar on a terminal, and write a line now and then in a log."""
    from rich import progress
    from rich.console import Console

    started = last_line = time.monotonic()

    def describe(done: float, loss: float | None) -> str:
        return f"epoch {int(done)}/{epochs}" + ("" if loss is None else f", loss {loss:.3f}")

    def write_line(done: float, loss: float | None) -> None:
        nonlocal last_line
        now = time.monotonic()
        if done == epochs or now - last_line >= _SECONDS_BETWEEN_EPOCH_LINES:
            last_line = now
            announce(f"{task}: {describe(done, loss)}, {now - started:.0f} s")

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield write_line
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console, refresh_per_second=4) as bar:
        shown = bar.add_task(task, total=epochs, completed=done, status="")
        yield lambda done, loss: bar.update(shown, completed=done, status=describe(done, loss))


def _estimate_time(task: str, total: int) -> Report:
    """Say how long the work will take as soon as it has a pace, and then now and again."""
    started = time.monotonic()
    last_line: float | None = None

    def report(done: float, loss: float | None) -> None:
        nonlocal last_line
        now, share = time.monotonic(), done / max(total, 1)
        elapsed = now - started
        whole = elapsed / max(share, 1e-9)
        if last_line is None:
            if elapsed >= _SECONDS_TO_MEASURE or share >= 0.1:
                last_line = now
                announce(f"It will take about {_format_duration(whole)}")
        elif now - last_line >= _SECONDS_BETWEEN_ESTIMATES and share < 1:
            last_line = now
            announce(f"{task}: {share:.0%}, about {_format_duration(whole - elapsed)} left")

    return report


def _format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
