"""Shows how training goes, on stderr: a bar on a terminal, and a line now and then in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

# Takes the epochs done, which may be a fraction, and the last whole epoch's loss.
Report = Callable[[float, float | None], None]

_SECONDS_BETWEEN_LINES = 15


@contextlib.contextmanager
def reporting(title: str, epochs: int, done: int, *, shown: bool) -> Iterator[Report]:
    console = Console(stderr=True)
    if not shown:
        yield lambda done, loss: None
    elif console.is_terminal or console.is_jupyter:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
            TimeRemainingColumn(elapsed_when_finished=True),
        )
        with Progress(*columns, console=console, refresh_per_second=4) as bar:
            task = bar.add_task(title, total=epochs, completed=done, status="")
            yield lambda done, loss: bar.update(
                task, completed=done, status=_status(done, epochs, loss)
            )
    else:
        yield _line_reporter(title, epochs)


def _status(done: float, epochs: int, loss: float | None) -> str:
    return f"epoch {int(done)}/{epochs}" + ("" if loss is None else f", loss {loss:.3f}")


def _line_reporter(title: str, epochs: int) -> Report:
    started = last_line = time.monotonic()

    def report(done: float, loss: float | None) -> None:
        nonlocal last_line
        now = time.monotonic()
        if done == epochs or now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            line = f"{title}: {_status(done, epochs, loss)}, {now - started:.0f} s"
            print(line, file=sys.stderr, flush=True)

    return report
