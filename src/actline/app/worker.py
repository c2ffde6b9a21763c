"""Runs the functions of `tasks` in another process, so that the page never waits for a model."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from actline.errors import ActlineError, is_out_of_memory

PATIENCE_S = 10  # work that no page has asked about for this long is no longer wanted


def explain(error: Exception) -> str:
    """Put any failure into a sentence for the page."""
    if isinstance(error, ActlineError):
        return str(error)
    if is_out_of_memory(error):
        return "Memory ran out. Close other programs, and try again."
    if isinstance(error, OSError):
        return f"{error.filename or 'The system'}: {error.strerror or error}."
    return f"actline met a fault of its own: {error!r}"


@dataclass
class Job:
    """A piece of work that the page asks about until it is over."""

    state: str = "running"  # or "done", "failed" or "cancelled"
    task: str = ""
    share: float | None = None  # of that task
    result: Any = None
    problem: str | None = None
    notices: list[str] = field(default_factory=list)
    asked: float = field(default_factory=time.monotonic)

    @property
    def is_forgotten(self) -> bool:
        return time.monotonic() - self.asked > PATIENCE_S

    def fail(self, problem: str) -> None:
        self.problem, self.state = problem, "failed"

    def describe(self) -> dict[str, Any]:
        self.asked = time.monotonic()
        return {name: value for name, value in vars(self).items() if name != "asked"}


class Worker:
    """One process, which does jobs in turn. It starts when needed, and ends with the server."""

    def __init__(self, *, is_idle: bool = False) -> None:
        """An idle one gives way to other programs."""
        self._is_idle = is_idle
        self.queue = ThreadPoolExecutor(1)
        self._process: subprocess.Popen[str] | None = None
        self._current: Job | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job, task: str, **arguments: Any) -> bool:
        """Do a task, from the thread of `queue`, and say whether it gave `job` a result."""
        with self._lock:
            if job.state != "running" or self._is_closed:
                return False
            process, self._current = self._start(), job
        assert process.stdin is not None and process.stdout is not None
        with contextlib.suppress(OSError):  # it has died, which is reported below
            print(json.dumps([task, arguments], default=str), file=process.stdin, flush=True)
        for line in process.stdout:
            if not line.endswith("\n") or job.state != "running":
                break
            match json.loads(line):
                case ["progress", name, share]:
                    job.task, job.share = name, share
                case ["notice", text] if text not in job.notices:
                    job.notices.append(text)
                case ["problem", text]:
                    job.fail(text)
                    return False
                case ["result", result]:
                    with self._lock:
                        job.result, self._current = result, None
                        return job.state == "running"
        process.kill()
        process.wait()
        if job.state == "running":
            job.fail("The work was ended by the system, perhaps for want of memory. Try again.")
        return False

    def cancel(self, job: Job) -> None:
        """End a job at once. Features that it has extracted stay in the cache."""
        with self._lock:
            if job.state == "running":
                job.state = "cancelled"
                if job is self._current and self._process is not None:
                    self._process.kill()
                    self._process.wait()

    def close(self) -> None:
        self._is_closed = True
        if self._current is not None:
            self.cancel(self._current)
        self.queue.shutdown(cancel_futures=True)
        self.stop()

    def _start(self) -> subprocess.Popen[str]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "actline.app.tasks", *["--idle"] * self._is_idle],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # Ctrl-C is for the server, which then ends it
            )
        return self._process

    def stop(self) -> None:
        """End the process, from the thread of `queue`. The next job starts another."""
        if self._process is not None:
            with contextlib.suppress(OSError), self._process:
                self._process.kill()
            self._process = None
