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
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import actline
from actline.app.worker import explain
from actline.data.dataset import Dataset
from actline.data.folds import is_block
from actline.errors import log
from actline.progress import Progress
from actline.run_folder import RunFolder
from actline.settings import read_toml
from actline.video.probe import is_video

Listener = Callable[[Progress], None]

_MOST_FOR_EACH_HELD_OUT = 10  # labelled recordings
_MOST_SUGGESTED = 100


def train_round(
    root: str, output: str, init: str | None, n_held_out: int, progress: Listener
) -> dict[str, Any]:
    """Train a segmenter, and give what the page shows of the round.

    `n_held_out` counts the recordings that `init` was scored on.
    """
    dataset = actline.Dataset.open(root)
    n_labelled = len(dataset.select_labelled_or_tagged())
    # What a model has seen can never be held out again, so its score is renewed by starting over.
    is_tested = n_labelled < 2 or n_held_out * _MOST_FOR_EACH_HELD_OUT >= n_labelled
    if init is not None and not (is_tested and _reads_as_needed(_open(init), dataset)):
        init = None
    data = dataset if init is None else root  # from a folder, it is read as `init` was trained
    # Unlabelled recordings would have to be extracted first, and could then never be held out.
    settings: dict[str, Any] = {"learn_from": "tags", "init": init}
    settings |= _read_settings(output, "segment")
    results = actline.train("segment", data, output, progress=progress, **settings)

    def find_score(scores: Mapping[str, Any]) -> Any:
        return scores.get("accuracy", scores.get("tags", {}).get("accuracy"))

    scores = results.get("mean") or {}
    held_out = RunFolder(Path(output)).record()["held_out"].get("1", ())
    held_out = [name for name in held_out if not is_block(name)]
    return {
        "recordings": n_labelled,
        "continued": init is not None,
        "held_out": held_out,
        "scored": [n for n in held_out if "accuracy" not in scores or dataset[n].is_labelled],
        "measure": "time" if "accuracy" in scores else "tags",
        "score": find_score(scores),
        "baseline": find_score(results["baseline"]["mean"]) if scores else None,
    }


def _read_settings(output: str, task: str) -> dict[str, Any]:
    """Read the file of settings that the user may have put beside the rounds."""
    path = Path(output).with_name(f"{task}.toml")
    return read_toml(path) if path.exists() else {}


def _reads_as_needed(model: Any, dataset: Dataset) -> bool:
    """Say whether a model has the dataset's extractor and rate, or for videos a higher rate."""
    made, wanted = model.fitted.metadata.made_with, dataset.options
    if made is None or wanted.sample_fps is None:
        return made is None and wanted.sample_fps is None and model.fps == dataset.fps
    is_alike = all(made.options.get(n) == getattr(wanted, n) for n in ("extractor", "crop"))
    return is_alike and made.sample_fps >= wanted.sample_fps


def train_forecaster(root: str, segmenter: str, output: str, progress: Listener) -> None:
    """Train a forecaster on all that is labelled. It gets its name only once it is whole."""
    from actline.runs.evaluate import open_as_trained  # which brings in torch

    partial = Path(output).with_name(".forecast")
    shutil.rmtree(partial, ignore_errors=True)
    dataset = open_as_trained(Path(root), _open(segmenter).fitted.metadata, {})
    labelled = dataset.select_labelled_or_tagged()
    settings: dict[str, Any] = {"segmenter": segmenter, "fold": "none", "report": False}
    settings |= _read_settings(output, "forecast")
    actline.train("forecast", labelled, partial, progress=progress, **settings)
    partial.rename(output)


def rank_recordings(root: str, model: str | None, progress: Listener) -> dict[str, Any]:
    return actline.suggest(root, model, n=_MOST_SUGGESTED, progress=progress)


@functools.lru_cache(maxsize=2)  # the last round's segmenter and forecaster
def _load(model: str, written: int) -> Any:
    return actline.load(model)


def _open(model: str) -> Any:
    return _load(model, Path(model).stat().st_mtime_ns)


def import_models(progress: Listener) -> None:
    """Import PyTorch while a round trains, so that its first proposal needn't wait for that."""
    _ = actline.load


def propose_timeline(model: str, source: str, progress: Listener) -> list[Any]:
    timeline = _open(model).predict(source, progress=progress)
    # A sensor's steps may be given on its own clock, and the page counts from the first row.
    first = 0 if is_video(Path(source)) else timeline[0].start
    return [(s.start - first, s.end - first, s.label, s.confidence) for s in timeline]


def forecast_steps(
    model: str, source: str, at: float, horizon: float, progress: Listener
) -> dict[str, Any]:
    forecast = _open(model).predict(source, at=at, horizon=horizon, progress=progress).to_dict()
    return forecast | {"so_far": forecast.get("so_far", [])[-1:]}


_TASKS: dict[str, Callable[..., Any]] = {
    task.__name__: task
    for task in (
        *(train_round, train_forecaster, rank_recordings),
        *(import_models, propose_timeline, forecast_steps),
    )
}


def main() -> None:
    if "--idle" in sys.argv:  # it leaves the person's video half the machine, and the first turn
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // 2, 1)))
        if hasattr(os, "nice"):
            os.nice(5)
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
            send("problem", explain(error))
        is_busy.clear()


if __name__ == "__main__":
    main()
