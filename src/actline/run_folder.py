"""What a run folder stores, and how it is read and written. Nothing here needs torch."""

import contextlib
import json
import os
import platform
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from actline._version import __version__
from actline.data.metadata import CONFIG
from actline.data.recording import Recording
from actline.errors import InputError, format_list
from actline.files import (
    is_vacant,
    lock_file,
    read_json,
    read_versioned,
    remove_partial_files,
    sole_writer,
    try_lock,
    write_json,
    write_text,
)
from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.metrics.summary import average_scores
from actline.metrics.tally import Cut, Outcome
from actline.timeline import Indices, runs

# --- The layout of a run folder, and the guard that keeps two writers out of one.


FORMAT_VERSION = 1

RUN, RESULTS, SCORES, HISTORY = "run.json", "results.json", "scores.json", "history.json"
MODEL, CHECKPOINTS, REPORT = "model", "checkpoints", "report.html"
PREDICTIONS, ATTENTION, TENSORBOARD = "predictions", "attention.safetensors", "tensorboard"
FORECASTS, CLOCK_FORECASTS = "forecasts.csv", "forecasts-on-a-clock.csv"
PSEUDO_LABELS = "pseudo-labels"
TAGS_SIGNATURE = "held-out tags"  # of scores where no test recording has a timeline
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
                "Choose a new folder with `output`."
            )
        if (difference := self._difference_from(identity)) and self._has_work():
            raise InputError(
                f"{self.path} already holds another run ({difference}). "
                "Choose a new folder with `output`, or delete that one."
            )

    def read_settings_used(self, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        """Give what `settings` came to when this run was begun with them. None if it wasn't.

        A default may have changed since, and a run that is taken up again must keep its own.
        """
        if not self.exists or self._difference_from({"settings": settings}) or not self._has_work():
            return None
        with refuse_damaged(self.path / RUN):
            return dict(next(iter(self.record()["settings_used"].values())))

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
            write_json(self.path / RUN, _merge(record, notes))


def model_folders(path: Path, fold: int | None) -> list[Path]:
    """The model that `path` means, or its models for each observed fraction."""
    run = RunFolder(path)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give a model folder, or a training's `output` folder."
        )
    if path.is_file():
        raise InputError(
            f"{path} is a file, and a model is a folder. If it is a checkpoint from the MS-TCN or "
            "ASFormer code, make a model of it with `actline import`."
        )
    if not run.exists:
        folders = [path] if (path / CONFIG).exists() else run.models(None)  # or one fold of a run
        if not folders:
            remedy = "Give the `output` folder of a training."
            if any(path.glob(f"models/*/{RUN}")):  # as the labelling page leaves them
                remedy = f"Give one of the folders in {path / 'models'}."
            raise InputError(
                f"{path} is not a model or a run: it has no {CONFIG} or run.json. {remedy}"
            )
        if fold is not None:
            raise InputError(f"{path} is not a run, so it has no folds. Leave out `fold`.")
        return folders

    run.record()  # refuses a run from a later version
    trained = run.trained_folds()
    if fold is not None and fold not in trained:
        raise InputError(
            f"{path} has no trained model for fold {fold}. "
            + (f"It has folds {format_list(trained, 10)}." if trained else "Leave out `fold`.")
        )
    for number in [fold] if fold is not None else [None, *trained]:
        if folders := run.models(number):
            return folders
    raise InputError(
        f"{path} has no trained model yet. Run its training command again to finish it."
    )


def results_of(folds: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The results document, from each fold's `scores` and `baseline`."""

    def gathered(key: str) -> dict[str, Any]:
        by_fold = {number: fold[key] for number, fold in folds.items()}
        return {"mean": average_scores(list(by_fold.values())), "folds": by_fold}

    name = next((fold["baseline_name"] for fold in folds.values()), None)
    return gathered("scores") | {"baseline": {"name": name, **gathered("baseline")}}


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numpy")}
    return {"actline": __version__, "python": platform.python_version(), **libraries}


def _merge(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    both = {k: _merge(old[k], v) for k, v in new.items() if isinstance(old.get(k), dict)}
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


# --- What happened in each test recording beside what the model said: a fold's `timelines.json`.
#
# It lets a run be reported on without its dataset, and without torch. Times are in frames.


TIMELINES = "timelines.json"

_MOST_CUTS = 6


def spans_of(labels: Indices, classes: Sequence[str]) -> list[Span]:
    found = zip(*(part.tolist() for part in runs(labels)), strict=True)
    return [Span(start, end, classes[label]) for label, start, end in found if label >= 0]


def scored_fps(recording: Recording) -> float | None:
    """The rate of the frames that segmentation scores: groundTruth's mean, or the features'."""
    own = recording.label_frames
    return recording.fps if own is None else (len(own.middles) - 0.5) / float(own.middles[-1])


def cuts_to_draw(n_cuts: int) -> list[int]:
    """A few, evenly spread. Only these keep their chances, or a clock's would fill megabytes."""
    n_drawn = min(n_cuts, _MOST_CUTS)
    return [(2 * index + 1) * n_cuts // (2 * n_drawn) for index in range(n_drawn)]


def write_outcomes(folder: Path, outcomes: Sequence[Outcome]) -> None:
    places: dict[str, int] = {}

    def place(label: str) -> int:
        return places.setdefault(label, len(places))

    def rows(spans: Sequence[Span]) -> list[list[int]]:
        return [[start, end, place(label)] for start, end, label in spans]

    def of_cut(cut: Cut) -> dict[str, Any]:
        extras = {
            "observe": cut.observe,
            "persist": None if cut.persist is None else place(cut.persist),
            "chances": [[place(label), row] for label, row in cut.chances.items()] or None,
            "attending": [place(label) for label in cut.attending] or None,
            "plan": rows(cut.plan) or None,
        }
        kept = {name: value for name, value in extras.items() if value is not None}
        return {"at": cut.at, "predicted": rows(cut.spans), **kept}

    recordings = [
        {"id": one.id, "fps": one.fps, "frames": one.n_frames, "truth": rows(one.truth)}
        | ({"predicted": rows(one.predicted)} if one.predicted else {})
        | ({"cuts": [of_cut(cut) for cut in one.cuts]} if one.cuts else {})
        for one in outcomes
    ]
    document = {"format_version": FORMAT_VERSION, "labels": list(places), "recordings": recordings}
    write_text(folder / TIMELINES, json.dumps(document, separators=(",", ":")) + "\n")


def read_outcomes(folder: Path) -> list[Outcome]:
    document = read_versioned(folder / TIMELINES, FORMAT_VERSION)

    def label(place: int) -> str:
        return check_text(document["labels"][check_whole(place)])

    def frame(stored: int) -> int:
        return check_whole(stored, most=MAX_FRAMES)

    def spans(rows: Sequence[Sequence[int]]) -> list[Span]:
        return [Span(check_whole(start, most=end), frame(end), label(i)) for start, end, i in rows]

    def cut(stored: Mapping[str, Any]) -> Cut:
        chances = stored.get("chances", ())
        return Cut(
            frame(stored["at"]),
            spans(stored["predicted"]),
            check_number(stored["observe"], 0, 1) if "observe" in stored else None,
            label(stored["persist"]) if "persist" in stored else None,
            {label(place): [*map(check_whole, row)] for place, row in chances},
            [*map(label, stored.get("attending", ()))],
            spans(stored.get("plan", ())),
        )

    with refuse_damaged(folder / TIMELINES):
        return [
            Outcome(
                check_text(one["id"]),
                check_rate(one["fps"]),
                check_whole(one["frames"], 1, MAX_FRAMES),
                spans(one["truth"]),
                spans(one.get("predicted", ())),
                [*map(cut, one.get("cuts", ()))],
            )
            for one in document["recordings"]
        ]


# --- Refuses a run's file that is valid JSON, but not what actline wrote.


_LARGEST = 1e100  # beyond any score, loss or rate, and yet safe to add up and to square


@contextlib.contextmanager
def refuse_damaged(path: Path) -> Iterator[None]:
    """Around the code that takes the file's document apart."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def check_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def check_number(value: Any, least: float = -_LARGEST, most: float = _LARGEST) -> float:
    if not least <= value <= most:
        raise ValueError
    return float(value)


def check_whole(value: Any, least: int = 0, most: int = 2**53) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError
    return value


def check_rate(value: Any) -> float | None:
    return None if value is None else check_number(value, 1e-9, 1e9)
