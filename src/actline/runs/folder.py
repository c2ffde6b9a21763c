"""The layout of a run folder, and the guard that keeps two writers out of one."""

import contextlib
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from actline._version import __version__
from actline.errors import InputError
from actline.files import is_vacant, read_json, read_versioned, remove_partial_files, write_json
from actline.locks import lock_file, sole_writer, try_lock
from actline.metrics.folds import mean_of

FORMAT_VERSION = 1

RUN, RESULTS, SCORES, HISTORY = "run.json", "results.json", "scores.json", "history.json"
MODEL, CHECKPOINTS, REPORT = "model", "checkpoints", "report.html"
PREDICTIONS, ATTENTION, TENSORBOARD = "predictions", "attention.safetensors", "tensorboard"
FORECASTS, CLOCK_FORECASTS = "forecasts.csv", "forecasts-on-a-clock.csv"
_WHOLE_RUN_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RUN).is_file()

    def record(self) -> dict[str, Any]:
        return read_versioned(self.path / RUN, FORMAT_VERSION)

    def part(self, fold: int | None) -> Path:
        """Where a fold's files lie; with None, those of the model fitted on everything."""
        return self.path if fold is None else self.path / f"fold-{fold}"

    def folds(self) -> list[int]:
        names = (re.fullmatch(r"fold-(\d+)", path.name) for path in self.path.iterdir())
        return sorted(int(name[1]) for name in names if name)

    def models(self, fold: int | None) -> list[Path]:
        """A part's one model, or its model for each observed fraction, smallest first."""
        part = self.part(fold)
        found = [part / MODEL, *sorted(part.glob(f"observe-*/{MODEL}"))]
        return [path for path in found if path.is_dir()]

    def trained_folds(self) -> list[int]:
        return [fold for fold in self.folds() if self.models(fold)]

    def write_results(self) -> dict[str, Any]:
        """Gather the folds that have been scored."""
        with sole_writer(self.path / RESULTS):
            results = self._results({})
            write_json(self.path / RESULTS, results)
        return results

    def write_scores(self, fold: int, scored: Mapping[str, Any]) -> None:
        """The fold's own file comes last, since it marks the fold as done."""
        with sole_writer(self.path / RESULTS):
            write_json(self.path / RESULTS, self._results({fold: scored}))
            write_json(self.part(fold) / SCORES, scored)

    def _results(self, new: Mapping[int, Mapping[str, Any]]) -> dict[str, Any]:
        files = {fold: self.part(fold) / SCORES for fold in self.folds()}
        folds = {fold: read_json(path) for fold, path in files.items() if path.exists()}
        return results_of({str(n): scored for n, scored in sorted({**folds, **new}.items())})

    def check_free_for(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but this same run, which is then taken up again."""
        if is_vacant(self.path):  # asked first, since another fold's writer may be just beginning
            return
        if not self.exists:
            raise InputError(
                f"{self.path} exists and is neither a run nor an empty folder. "
                "Choose a new folder with -o."
            )
        if (difference := self._difference_from(identity)) and self._has_work():
            raise InputError(
                f"{self.path} already holds another run ({difference}). "
                "Choose a new folder with -o, or delete that one."
            )

    def _difference_from(self, identity: Mapping[str, Any]) -> str | None:
        return _difference(self.record(), json.loads(json.dumps(identity)))

    def _has_work(self) -> bool:
        """False for a run that failed in its first epoch, whose folder another may take."""
        # Unlike rglob, this passes over a folder that another fold's writer has just removed.
        names = (name for _, _, files in os.walk(self.path) for name in files)
        return any(name != RUN and not name.startswith(".") for name in names)

    @contextlib.contextmanager
    def held(self, fold: int | None = None) -> Iterator[None]:
        """Be the one writer of the whole run, or of one fold while others write theirs.

        A fold's writer waits for an earlier one, whose work it then needn't do. Any other clash
        is refused.
        """
        whole = self.path / _WHOLE_RUN_LOCK
        with contextlib.ExitStack() as locks:
            if fold is not None:
                locks.enter_context(sole_writer(self.part(fold)))
            # One at a time, or a lock that is only being tried would seem to have a writer.
            with sole_writer(self.path / RUN):
                if fold is None:
                    locks.enter_context(self._lock(whole))
                of_folds = self.path.glob(lock_file(self.path / "fold-*").name)
                for rival in of_folds if fold is None else [whole]:
                    with self._lock(rival):
                        pass
            remove_partial_files(self.part(fold))
            yield

    def _lock(self, file: Path) -> contextlib.AbstractContextManager[object]:
        if (lock := try_lock(file)) is None:
            raise InputError(
                f"Another process is writing {self.path}. Wait for it, or choose a new folder."
            )
        return lock

    def write_record(self, identity: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
        """`notes` are recorded beside what identifies the run, and beside other folds' notes."""
        with sole_writer(self.path / RUN):
            self.check_free_for(identity)
            record = {"format_version": FORMAT_VERSION, **identity, "versions": _versions()}
            if self.exists and not self._difference_from(identity):
                record = self.record() if self._has_work() else self.record() | record
            write_json(self.path / RUN, _merged(record, notes))


def results_of(folds: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The results document, from each fold's `scores` and `baseline`."""

    def gathered(key: str) -> dict[str, Any]:
        by_fold = {number: fold[key] for number, fold in folds.items()}
        return {"mean": mean_of(list(by_fold.values())), "folds": by_fold}

    name = next((fold["baseline_name"] for fold in folds.values()), None)
    return gathered("scores") | {"baseline": {"name": name, **gathered("baseline")}}


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return {"actline": __version__, "python": platform.python_version(), **libraries}


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    both = {k: _merged(old[k], v) for k, v in new.items() if isinstance(old.get(k), dict)}
    return {**old, **new, **both}


def _difference(recorded: Mapping[str, Any], wanted: Mapping[str, Any]) -> str | None:
    for key, value in wanted.items():
        old = recorded.get(key)
        if isinstance(value, dict) and isinstance(old, dict):
            if inner := _difference(old, value):
                return inner
        elif old != value:
            if key.endswith("fingerprint"):
                return "its data were different"
            return f"its {key} was {json.dumps(old)}, not {json.dumps(value)}"
    return None
