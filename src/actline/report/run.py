"""Reads a run folder for a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actline.errors import InputError
from actline.files import read_json
from actline.report.tally import Cell, cells_of
from actline.runs.damage import number, reading, text, whole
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
    train_frames: Mapping[str, int]

    @property
    def name(self) -> str:
        return self.path.resolve().name


def read_run(path: Path, data: Path | None) -> Run:
    """`data` is where its dataset lies now, if not where it lay."""
    folder = RunFolder(path)
    if not folder.exists:
        raise InputError(_not_a_run(path))
    record = folder.record()
    with reading(path / RUN):
        task = {"segment": "segment", "forecast": "forecast"}[record["kind"]]
    scored = [n for n in folder.folds() if (folder.part(n) / SCORES).exists()]
    folds = {n: _read_fold(folder, n, task) for n in scored}
    model = next((m[-1] for n in (None, *folder.folds()) if (m := folder.models(n))), None)
    train_frames = _train_frames(model)
    with reading(path / RUN):
        given, options = dict(record["settings"]), record["data"]
        used, *_ = record["settings_used"].values()
        return Run(
            path=path,
            task=task,
            settings=given | dict(used),
            given=given,
            versions=dict(record["versions"]),
            data=data or Path(options["path"]).resolve(),
            fingerprint=text(options["fingerprint"]),
            background=[*map(text, options["background"])],
            tail=None if options["tail"] is None else [*map(text, options["tail"])],
            folds=folds,
            unfinished=[n for n in folder.folds() if n not in folds],
            model=model,
            train_frames=train_frames,
        )


def _read_fold(run: RunFolder, fold: int, task: str) -> Fold:
    folder = run.part(fold)
    if not (folder / TIMELINES).exists():
        raise InputError(
            f"{folder / TIMELINES} is missing, and a report needs it. To write it again, delete "
            f"{folder / SCORES} and repeat the training command: it keeps the trained model."
        )
    outcomes = sorted(read_outcomes(folder), key=lambda one: one.id)
    train_frames = _train_frames(next(reversed(run.models(fold)), None))
    with reading(folder / SCORES):
        stored = read_json(folder / SCORES)
        cells = cells_of(stored["scores"])
        if bool(cells) != (task == "forecast"):
            raise ValueError
        with reading(folder / TIMELINES):
            _check_outcomes(outcomes, cells)
        return Fold(
            folder=folder,
            signature=text(stored["scores"]["signature"]),
            scores=_scores(stored, "scores"),
            baseline_name=text(stored["baseline_name"]),
            baseline=_scores(stored, "baseline"),
            cells=cells,
            transitions=[*map(_transition, stored.get("transitions", ()))],
            outcomes=outcomes,
            train_frames=train_frames,
        )


def _check_outcomes(outcomes: Sequence[Outcome], cells: Sequence[Cell]) -> None:
    """A forecaster answers under the fold's protocol, and a segmenter at every frame of each."""
    if cells:
        on_a_clock = {cut.observe is None for one in outcomes for cut in one.cuts}
        is_whole = on_a_clock == {cells[0].is_on_a_clock}
    else:
        is_whole = all(sum(b - a for a, b, _ in one.predicted) == one.n_frames for one in outcomes)
    if not (outcomes and is_whole):
        raise ValueError


def _scores(stored: Mapping[str, Any], side: str) -> dict[str, float]:
    analyses = stored.get("analyses", {}).get(side, {})
    scores = {key: number(value) for key, value in figures_of(stored[side] | analyses)}
    if scores.keys().isdisjoint(("accuracy", "moc_mean")):  # which the verdict rests on
        raise ValueError
    return scores


def _transition(stored: Mapping[str, Any]) -> tuple[str | None, str, int, float]:
    before = None if stored["previous"] is None else text(stored["previous"])
    return before, text(stored["label"]), whole(stored["frames"], 1), number(stored["accuracy"])


def _train_frames(model: Path | None) -> dict[str, int]:
    """By class. Users may delete models to save space."""
    if model is None or not (path := model / "config.json").exists():
        return {}
    with reading(path):
        card = read_json(path)["data"]
        pairs = zip(card["classes"], card["class_frames"], strict=True)
        return {text(name): whole(n_frames) for name, n_frames in pairs}


def _not_a_run(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Give the -o folder of a training."
    if any(path.glob(f"runs/*/{RUN}")):
        return f"{path} is a sweep, not a run. Give the runs to compare, from {path / 'runs'}."
    if around := next((p for p in path.absolute().parents[:3] if RunFolder(p).exists), None):
        return f"{path} is only a part of a run. Give {around}."
    return f"{path} is not a run: it has no {RUN}. Give the -o folder of a training."
