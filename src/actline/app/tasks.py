"""The page's slow work, as calls of actline's public functions. `worker` runs this as a program.

It reads a task from each line of stdin, and answers with lines of JSON on stdout.
"""

import functools
import json
import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import actline
from actline.errors import ActlineError, is_out_of_memory, log
from actline.progress import Progress

Listener = Callable[[Progress], None]


def train_round(root: str, output: str, init: str | None, progress: Listener) -> dict[str, Any]:
    """Train a segmenter, and give what the page shows of the round."""
    dataset = actline.Dataset.open(root)
    results = actline.train("segment", dataset, output, progress=progress)
    return {
        "recordings": sum(bool(r.is_labelled or r.tags) for r in dataset),
        "score": results.get("mean", {}).get("accuracy"),
    }


def train_forecaster(root: str, segmenter: str, output: str, progress: Listener) -> None:
    """It learns from all that is labelled, and gets its name only once it is whole."""
    partial = Path(output).with_name(f".{Path(output).name}")
    shutil.rmtree(partial, ignore_errors=True)
    settings: dict[str, Any] = {"segmenter": segmenter, "fold": "none", "report": False}
    actline.train("forecast", root, partial, progress=progress, **settings)
    partial.rename(output)


def rank_recordings(root: str, model: str | None, progress: Listener) -> dict[str, Any]:
    return {"recordings": [], "moments": []}


@functools.lru_cache(maxsize=2)  # the last round's segmenter and forecaster
def _load(model: str, written: int) -> Any:
    return actline.load(model)


def _open(model: str) -> Any:
    return _load(model, Path(model).stat().st_mtime_ns)


def propose_timeline(model: str, source: str, progress: Listener) -> list[Any]:
    timeline = _open(model).predict(source, progress=progress)
    return [(s.start, s.end, s.label, s.confidence) for s in timeline]


def forecast_steps(
    model: str, source: str, at: float, horizon: float, progress: Listener
) -> dict[str, Any]:
    forecast = _open(model).predict(source, at=at, horizon=horizon, progress=progress).to_dict()
    return forecast | {"so_far": forecast.get("so_far", [])[-1:]}


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task
    for task in (train_round, train_forecaster, rank_recordings, propose_timeline, forecast_steps)
}


def _explain(error: Exception) -> str:
    if isinstance(error, ActlineError):
        return str(error)
    if is_out_of_memory(error):
        return "Memory ran out. Close other programs, and try again."
    if isinstance(error, OSError):
        return f"{error.filename or 'The system'}: {error.strerror or error}."
    return f"actline met a fault of its own: {error!r}"


def main() -> None:
    answers, lock = os.fdopen(os.dup(1), "w"), threading.Lock()
    os.dup2(2, 1)  # what a library prints must not pass for an answer

    def send(*message: object) -> None:
        line = json.dumps(message)
        try:
            with lock:
                print(line, file=answers, flush=True)
        except OSError:  # the server is gone, and nobody wants the work
            os._exit(1)

    def watch_server() -> None:
        while True:
            time.sleep(1)
            if is_busy.is_set():
                send("alive")

    def report(progress: Progress) -> None:
        send("progress", progress.task, progress.done / max(progress.total, 1))

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send("notice", record.getMessage())

    log.addHandler(Notices(logging.WARNING))
    is_busy = threading.Event()
    threading.Thread(target=watch_server, daemon=True).start()
    for line in sys.stdin:
        task, arguments = json.loads(line)
        is_busy.set()
        try:
            send("result", _TASKS[task](**arguments, progress=report))
        except Exception as error:
            send("problem", _explain(error))
        is_busy.clear()


if __name__ == "__main__":
    main()
