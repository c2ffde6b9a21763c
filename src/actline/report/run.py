"""Reads a run folder for a report."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actline.errors import InputError
from actline.files import read_json
from actline.report.recovery import Recovery
from actline.report.tally import Cell, cells_of
from actline.runs.figures import figures_of
from actline.runs.folder import RUN, SCORES, RunFolder
from actline.runs.outcomes import TIMELINES, Outcome, read_outcomes


@dataclass(frozen=True)
class Fold:
    folder: Path
    signature: str
    scores: Mapping[str, float]  # flat, with any analyses
    baseline_name: str
    baseline: Mapping[str, float]
    cells: Sequence[Cell]
    transitions: Sequence[tuple[str | None, str, int, float]]  # previous, class, frames, accuracy
    outcomes: Sequence[Outcome]  # by id
    train_frames: Mapping[str, int]

    @property
    def has_truth(self) -> bool:
        return bool(self.outcomes) and all(one.truth is not None for one in self.outcomes)


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    task: str
    settings: Mapping[str, Any]  # as used
    given: Mapping[str, Any]
    versions: Mapping[str, str]
    data: Path
    fingerprint: str
    background: Sequence[str]
    tail: Sequence[str] | None
    folds: Mapping[int, Fold]
    unfinished: Sequence[int]
    # Of the model that commands take the run to mean: the final one, or else the first fold's.
    model: Path | None
    fps: float | None
    train_frames: Mapping[str, int]

    @property
    def name(self) -> str:
        return self.path.resolve().name


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """For files that are JSON, but not what actline wrote."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def read_run(path: Path, data: Path | None, recovery: Recovery) -> Run:
    """`data` is where its dataset lies now, if not where it lay."""
    folder = RunFolder(path)
    if not folder.exists:
        raise InputError(_not_a_run(path))
    record = folder.record()
    model = next((m[-1] for n in (None, *folder.folds()) if (m := folder.models(n))), None)
    fps, train_frames = _trained_on(model)
    with reading(path / RUN):
        given, options = dict(record["settings"]), dict(record["data"])
        run = Run(
            path=path,
            task={"segment": "segment", "forecast": "forecast"}[record["kind"]],
            settings=given | next(iter(record.get("settings_used", {}).values()), {}),
            given=given,
            versions=dict(record["versions"]),
            data=data or Path(options["path"]),
            fingerprint=options["fingerprint"],
            background=tuple(options["background"]),
            tail=options["tail"],
            folds={},
            unfinished=[n for n in folder.folds() if not (folder.part(n) / SCORES).exists()],
            model=model,
            fps=fps or options["fps"],
            train_frames=train_frames,
        )
    folds = {}
    for number in sorted(set(folder.folds()) - set(run.unfinished)):
        part = folder.part(number)
        fold = _read_fold(part, next(iter(folder.models(number)[-1:]), None))
        if (part / TIMELINES).exists():
            with reading(part / TIMELINES):
                outcomes = read_outcomes(part)
        else:
            outcomes = recovery.outcomes(part, run.data, options, run.fps, fold.cells, fold.scores)
        folds[number] = dataclasses.replace(fold, outcomes=sorted(outcomes, key=lambda o: o.id))
    return dataclasses.replace(run, folds=folds)


def _read_fold(folder: Path, model: Path | None) -> Fold:
    with reading(folder / SCORES):
        stored = read_json(folder / SCORES)
        scores, baseline = (
            dict(figures_of(stored[side] | stored.get("analyses", {}).get(side, {})))
            for side in ("scores", "baseline")
        )
        return Fold(
            folder=folder,
            signature=stored["scores"]["signature"],
            scores=scores,
            baseline_name=stored["baseline_name"],
            baseline=baseline,
            cells=cells_of(stored["scores"]),
            transitions=[
                (one["previous"], one["label"], one["frames"], one["accuracy"])
                for one in stored.get("transitions", ())
            ],
            outcomes=(),
            train_frames=_trained_on(model)[1],
        )


def _trained_on(model: Path | None) -> tuple[float | None, dict[str, int]]:
    """A model's rate, and its training frames by class. Users may delete models to save space."""
    if model is None or not (path := model / "config.json").exists():
        return None, {}
    with reading(path):
        card = read_json(path)["data"]
        return card["fps"], dict(zip(card["classes"], card["class_frames"], strict=True))


def _not_a_run(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Give the -o folder of a training."
    if any(path.glob(f"runs/*/{RUN}")):
        return f"{path} is a sweep, not a run. Give the runs to compare, from {path / 'runs'}."
    if around := next((p for p in path.absolute().parents[:3] if RunFolder(p).exists), None):
        return f"{path} is only a part of a run. Give {around}."
    return f"{path} is not a run: it has no {RUN}. Give the -o folder of a training."
