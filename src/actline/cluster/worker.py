"""A task on a worker, which runs as it would have in the user's own process."""

import contextlib
import functools
import io
import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Reschedule, WorkerPlugin, get_worker

from actline._version import __version__
from actline.cluster import describe_error
from actline.errors import ActlineError, InputError, log
from actline.progress import check_at_each_report

Send = Callable[[int, str], None]  # takes a logging level and a line

# Random streams, the working folder and the environment belong to the whole process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass
class Assignment(WorkerPlugin):
    """What a command's tasks have in common."""

    version: str
    folder: Path  # that relative paths start from
    environment: Mapping[str, str]
    pickled: bytes  # a function, and its first argument

    @functools.cached_property
    def work(self) -> Callable[[Any], Any]:
        return functools.partial(*pickle.loads(self.pickled))


class _Abandoned(BaseException):
    """Unwinds a task as Ctrl-C would."""


def perform(assignment_name: str, name: str, task: bytes) -> Any:
    """Gives the task's result, or its error as a kind that is sure to survive the journey."""
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def send(level: int, line: str) -> None:
        # A notice goes without the task's name, so that the user is told it once.
        worker.log_event(
            assignment_name, (level, line if level > logging.INFO else f"{name} {line}")
        )

    def stop_if_abandoned() -> None:
        """Dask lets a cancelled task run on, and a training would hold its worker for hours."""
        if state.state == "cancelled" or assignment_name not in worker.plugins:
            raise _Abandoned

    try:
        with _ONE_AT_A_TIME, check_at_each_report(stop_if_abandoned), _lines_sent(send):
            stop_if_abandoned()
            assignment = worker.plugins[assignment_name]
            assert isinstance(assignment, Assignment)
            with _as_at_home(assignment):
                return assignment.work(pickle.loads(task))
    except _Abandoned:
        raise Reschedule from None  # which is no error, and comes to nothing if no one waits
    except OSError as error:
        return OSError(error.errno, error.strerror, error.filename) if error.errno else error
    except Exception as error:
        return (InputError if isinstance(error, InputError) else ActlineError)(
            describe_error(error)
        )


@contextlib.contextmanager
def _as_at_home(assignment: Assignment) -> Iterator[None]:
    if assignment.version != __version__:
        raise InputError(
            f"A worker has actline {__version__}, not {assignment.version}. Install the same one."
        )
    if not assignment.folder.is_dir():
        raise InputError(
            f"A worker can't see {assignment.folder}. Run the command from a file system that the "
            "workers have too, at the same path."
        )
    before = {name: os.environ[name] for name in assignment.environment if name in os.environ}
    os.environ.update(assignment.environment)
    try:
        with contextlib.chdir(assignment.folder):
            yield
    finally:
        for name in assignment.environment:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _lines_sent(send: Send) -> Iterator[None]:
    """Progress is then lines, as in a log. Bars from several workers would overwrite each other."""
    handler, level = _Sender(send), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with contextlib.redirect_stderr(_Lines(send)):
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


class _Sender(logging.Handler):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        self._send(record.levelno, record.getMessage())


class _Lines(io.StringIO):
    def __init__(self, send: Send) -> None:
        super().__init__()
        self._send, self._begun = send, ""

    def write(self, text: str) -> int:
        *lines, self._begun = (self._begun + text).split("\n")
        for line in filter(str.strip, lines):
            self._send(logging.INFO, line)
        return len(text)
