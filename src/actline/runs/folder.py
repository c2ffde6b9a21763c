"""The layout of a run folder, and the guard that keeps two runs out of one."""

import contextlib
import json
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from actline._version import __version__
from actline.errors import InputError
from actline.files import (
    is_vacant,
    make_folder,
    read_json,
    read_versioned,
    remove_partial_files,
    write_json,
)
from actline.metrics.folds import mean_of

FORMAT_VERSION = 1

RUN, RESULTS, SCORES, HISTORY = "run.json", "results.json", "scores.json", "history.json"
MODEL, CHECKPOINTS, REPORT = "model", "checkpoints", "report.html"
PREDICTIONS, ATTENTION, TENSORBOARD = "predictions", "attention.safetensors", "tensorboard"
FORECASTS, CLOCK_FORECASTS = "forecasts.csv", "forecasts-on-a-clock.csv"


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
        files = {str(fold): self.part(fold) / SCORES for fold in self.folds()}
        results = results_of({n: read_json(path) for n, path in files.items() if path.exists()})
        write_json(self.path / RESULTS, results)
        return results

    def check_free_for(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but this same run, which is then taken up again."""
        if self.exists:
            difference = _difference(self.record(), json.loads(json.dumps(identity)))
            if difference and self._has_work():
                raise InputError(
                    f"{self.path} already holds another run ({difference}). "
                    "Choose a new folder with -o, or delete that one."
                )
        elif not is_vacant(self.path):
            raise InputError(
                f"{self.path} exists and is neither a run nor an empty folder. "
                "Choose a new folder with -o."
            )

    def _has_work(self) -> bool:
        """False for a run that failed in its first epoch, whose folder another may take."""
        return any(p.is_file() and p != self.path / RUN for p in self.path.rglob("[!.]*"))

    @contextlib.contextmanager
    def claimed(self, identity: Mapping[str, Any], notes: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for a run. `notes` are recorded beside what identifies it."""
        import filelock  # it brings in asyncio, which scoring has no need to wait for

        self.check_free_for(identity)
        make_folder(self.path)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another process is writing {self.path}. Wait for it, or choose a new folder."
            ) from None
        with lock:
            self.check_free_for(identity)
            remove_partial_files(self.path)
            fresh = {"format_version": FORMAT_VERSION, **identity, "versions": _versions()}
            write_json(
                self.path / RUN, _merged(self.record() if self._has_work() else fresh, notes)
            )
            yield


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
