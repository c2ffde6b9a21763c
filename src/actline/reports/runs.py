"""Reads run folders for a report, checks that they compare, and groups them into methods."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actline.data.metadata import is_model, read_config
from actline.errors import InputError, format_list
from actline.files import read_json
from actline.metrics.summary import flatten_scores
from actline.metrics.tally import Cell, Outcome
from actline.run_folder import (
    RUN,
    SCORES,
    TAGS_SIGNATURE,
    TIMELINES,
    RunFolder,
    check_number,
    check_text,
    check_whole,
    read_outcomes,
    refuse_damaged,
)

# --- Reads a run folder for a report.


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
    on_tags: Sequence[tuple[float, ...]]  # see `_read_tag_scores`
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
    with refuse_damaged(path / RUN):
        task = {"segment": "segment", "forecast": "forecast"}[record["kind"]]
    scored = [n for n in folder.folds() if (folder.part(n) / SCORES).exists()]
    on_tags = {n: pair for n in scored if (pair := _read_tag_scores(folder.part(n) / SCORES))}
    folds = {n: _read_fold(folder, n, task) for n in scored if n not in on_tags}
    model = next((m[-1] for n in (None, *folder.folds()) if (m := folder.models(n))), None)
    train_frames = _train_frames(model)
    with refuse_damaged(path / RUN):
        given, options = dict(record["settings"]), record["data"]
        used, *_ = record["settings_used"].values()
        return Run(
            path=path,
            task=task,
            settings=given | dict(used),
            given=given,
            versions=dict(record["versions"]),
            data=data or Path(options["path"]).resolve(),
            fingerprint=check_text(options["fingerprint"]),
            background=[*map(check_text, options["background"])],
            tail=None if options["tail"] is None else [*map(check_text, options["tail"])],
            folds=folds,
            unfinished=[n for n in folder.folds() if n not in scored],
            on_tags=list(on_tags.values()),
            model=model,
            train_frames=train_frames,
        )


def _read_tag_scores(path: Path) -> tuple[float, ...] | None:
    """For a fold that has only tags: the share that are right, the baseline's, and their count."""
    with refuse_damaged(path):
        stored = read_json(path)
        if stored["scores"]["signature"] != TAGS_SIGNATURE:
            return None
        ours, theirs = stored["scores"]["tags"], stored["baseline"]["tags"]
        return tuple(map(check_number, (ours["accuracy"], theirs["accuracy"], ours["count"])))


def _read_fold(run: RunFolder, fold: int, task: str) -> Fold:
    folder = run.part(fold)
    if not (folder / TIMELINES).exists():
        raise InputError(
            f"{folder / TIMELINES} is missing, and a report needs it. To write it again, delete "
            f"{folder / SCORES} and repeat the training command: it keeps the trained model."
        )
    outcomes = sorted(read_outcomes(folder), key=lambda one: one.id)
    train_frames = _train_frames(next(reversed(run.models(fold)), None))
    with refuse_damaged(folder / SCORES):
        stored = read_json(folder / SCORES)
        cells = cells_of(stored["scores"])
        if bool(cells) != (task == "forecast"):
            raise ValueError
        with refuse_damaged(folder / TIMELINES):
            _check_outcomes(outcomes, cells)
        return Fold(
            folder=folder,
            signature=check_text(stored["scores"]["signature"]),
            scores=_scores(stored, "scores"),
            baseline_name=check_text(stored["baseline_name"]),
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
    scores = {key: check_number(value) for key, value in flatten_scores(stored[side] | analyses)}
    if scores.keys().isdisjoint(("accuracy", "moc_mean")):  # which the verdict rests on
        raise ValueError
    return scores


def _transition(stored: Mapping[str, Any]) -> tuple[str | None, str, int, float]:
    before = None if stored["previous"] is None else check_text(stored["previous"])
    return (
        before,
        check_text(stored["label"]),
        check_whole(stored["frames"], 1),
        check_number(stored["accuracy"]),
    )


def _train_frames(model: Path | None) -> dict[str, int]:
    """Give each class's training frames, unless the user has deleted the model to save space."""
    return read_config(model).metadata.frames_by_class if model and is_model(model) else {}


def _not_a_run(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Give the `output` folder of a training."
    if any(path.glob(f"runs/*/{RUN}")):
        return f"{path} is a sweep, not a run. Give the runs to compare, from {path / 'runs'}."
    if around := next((p for p in path.absolute().parents[:3] if RunFolder(p).exists), None):
        return f"{path} is only a part of a run. Give {around}."
    return f"{path} is not a run: it has no {RUN}. Give the `output` folder of a training."


# --- Refuses runs whose scores can't be set side by side.


_TASKS = {"segment": "a segmenter", "forecast": "a forecaster"}
_APART = "Make a report of each alone."


def common_folds(runs: Sequence[Run]) -> list[int]:
    """The folds that every run has scored, under one protocol and on the same recordings."""
    first, *others = runs
    for run in others:
        if run.task != first.task:
            raise InputError(
                f"{first.path} holds {_TASKS[first.task]} and {run.path} {_TASKS[run.task]}, whose "
                f"scores can't be compared. {_APART}"
            )
    folds = [number for number in first.folds if all(number in run.folds for run in others)]
    if others and not folds:
        have = (f"{run.path} has {format_list(run.folds, 10)}" for run in runs)
        raise InputError(
            f"No fold was scored in every run ({format_list(have, 4)}). "
            "Add one with the training command and `fold=N`."
        )
    for run in others:
        for number in folds:
            ours, theirs = first.folds[number], run.folds[number]
            if ours.signature != theirs.signature:
                raise InputError(
                    f"{first.path} and {run.path} were scored under different protocols "
                    f"({ours.signature} and {theirs.signature}), so their scores can't be "
                    f"compared. {_APART}"
                )
            if cause := _difference(ours, theirs):
                raise InputError(f"In fold {number}, {first.path} and {run.path} {cause}")
    return folds


def _difference(ours: Fold, theirs: Fold) -> str | None:
    """Features and training sets may differ, which is often the point. The test may not."""
    if [one.id for one in ours.outcomes] != [one.id for one in theirs.outcomes]:
        return f"were tested on different recordings, so their scores can't be compared. {_APART}"
    for a, b in zip(ours.outcomes, theirs.outcomes, strict=True):
        if a.truth != b.truth:
            return (
                f"were tested against different labels or rates (of {a.id}, for one), so their "
                f"scores can't be compared. {_APART}"
            )
    return None


# --- Groups runs into methods, and names each by what sets it apart.


_REPEATS = ("seed", "draw")
_CHOICES = (
    "model",
    "causal",
    "loss",
    "decoder",
    "supervision",
    "inputs",
    "attention",
    "full_fraction",
)
_SWEEPS_NAME = re.compile(r".*-seed\d+-[0-9a-f]{10}")


@dataclass(frozen=True, eq=False)
class Method:
    """Runs that differ only in seed or draw."""

    name: str
    runs: Sequence[Run]

    @property
    def repeats(self) -> str:
        """'draws', 'seeds' or both."""
        varied = (k for k in _REPEATS if len({str(run.settings.get(k)) for run in self.runs}) > 1)
        return " and ".join(f"{key}s" for key in varied)


def methods_of(runs: Sequence[Run]) -> list[Method]:
    groups: list[list[Run]] = []
    for run in runs:
        group = next((g for g in groups if all(_is_repeat(run, other) for other in g)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return [Method(name, group) for name, group in zip(_names(groups), groups, strict=True)]


def flat_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flat_settings(value, f"{prefix}{key}.")
        elif value is not None:
            flat[prefix + key] = value
    return flat


def describe_run(run: Run) -> str:
    """'mstcn, ce loss, argmax decoder'."""
    settings = flat_settings(run.settings)
    keys = ("model",) if settings.get("model") == "persist" else _CHOICES
    return ", ".join(_word_setting(key, settings[key]) for key in keys if settings.get(key))


def _is_repeat(run: Run, other: Run) -> bool:
    a, b = flat_settings(run.given), flat_settings(other.given)
    differing = {key for key in a.keys() | b.keys() if a.get(key) != b.get(key)}
    return run.fingerprint == other.fingerprint and set() < differing <= set(_REPEATS)


def _names(groups: Sequence[Sequence[Run]]) -> list[str]:
    """The folder's name where a person chose it; else the model and the settings that differ."""
    settings = [flat_settings(group[0].settings) for group in groups]

    def words(own: Mapping[str, Any], among: Sequence[Mapping[str, Any]], keys: Any) -> list[str]:
        kin = [o for o in among if o.get("model") == own.get("model")]  # with the same settings
        varied = (
            k
            for k in keys
            if k in own
            and (
                any(o.get(k, own[k]) != own[k] for o in among)
                or (own[k] is not False and any(k not in o for o in kin))
            )
        )
        return [_word_setting(key, own[key]) for key in varied]

    names = [
        group[0].name
        if len(group) == 1 and not _SWEEPS_NAME.fullmatch(group[0].name)
        else ", ".join([str(own.get("model")), *words(own, settings, _CHOICES[1:])])
        for group, own in zip(groups, settings, strict=True)
    ]
    longer = []
    for name, own in zip(names, settings, strict=True):
        alike = [other for same, other in zip(names, settings, strict=True) if same == name]
        keys = [key for key in own if key not in _REPEATS and not key.endswith("fingerprint")]
        longer.append(", ".join([name, *words(own, alike, keys)[:2]]))
    times = Counter(longer)
    return [
        f"{name} ({longer[: index + 1].count(name)})" if times[name] > 1 else name
        for index, name in enumerate(longer)
    ]


def _word_setting(key: str, value: Any) -> str:
    if key == "model":
        return str(value)
    if key == "inputs":
        return f"from {value}"
    if key == "full_fraction" and isinstance(value, int | float):
        return f"{100 * value:g}% labelled"
    if isinstance(value, bool):
        return key if value else f"{'not' if key == 'causal' else 'no'} {key}"
    return f"{value} {key}" if key in _CHOICES else f"{key.rpartition('.')[2]} {value}"


def cells_of(scores: Mapping[str, Any]) -> list[Cell]:
    cells = [Cell(cut, horizon) for cut, row in scores.get("moc", {}).items() for horizon in row]
    for key in (key for cell in cells for key in cell):
        check_number(float(key.removesuffix("s")), 0, 1e9 if cells[0].is_on_a_clock else 1)
    return cells
