"""How training went, and what was run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from actline.drawing import INK
from actline.files import read_json
from actline.reports import charts
from actline.reports.page import Figure, Section, Table
from actline.reports.runs import flat_settings
from actline.reports.study import Study
from actline.run_folder import HISTORY, check_number, check_text, refuse_damaged

# --- How training went: the loss, and the cost-sensitive loss's transitions and multipliers.


Epochs = Sequence[Mapping[str, Any]]

_N_TRANSITIONS = 5


def training(study: Study) -> Section:
    parts: list[Figure] = []
    for method in study.detailed:
        model = method.runs[0].model
        if model is not None and (path := model.parent / HISTORY).exists():
            with refuse_damaged(path):
                epochs = read_json(path)["epochs"]
                parts += _transitions(epochs, *study.whose(method))
                parts += _loss(epochs, *study.whose(method))
    lead = "Of the model fitted on all recordings, or else of the first fold's."
    return Section("Training", lead, parts)


def _loss(epochs: Epochs, suffix: str, owner: str) -> Iterator[Figure]:
    phases: dict[str, list[tuple[float, float]]] = {}
    for epoch in epochs:
        points = phases.setdefault(check_text(epoch["phase"]), [])
        points.append((len(points) + 1, check_number(epoch["loss"])))
    series = [
        charts.Series(name, points, charts.series_colour(index))
        for index, (name, points) in enumerate(phases.items())
    ]
    if series:
        caption = "An epoch is one round of training. The loss should fall, and then level off."
        yield Figure(
            f"loss{suffix}", f"Loss{owner}", caption, charts.lines(series, "epoch", "loss")
        )


def _transitions(epochs: Epochs, suffix: str, owner: str) -> Iterator[Figure]:
    epochs = [epoch for epoch in epochs if "transitions" in epoch]
    accuracy: dict[str, list[tuple[float, float]]] = {}
    multipliers: dict[str, list[tuple[float, float]]] = {}
    for nth, epoch in enumerate(epochs, 1):
        for before, label, right, multiplier in epoch["transitions"]:
            name = f"{before or '(the start)'} → {label}"
            accuracy.setdefault(name, []).append((nth, check_number(right)))
            multipliers.setdefault(name, []).append((nth, check_number(multiplier)))
    if not accuracy:
        return

    def lag(name: str) -> tuple[float, float]:
        return -sum(m for _, m in multipliers[name]), sum(a for _, a in accuracy[name])

    hardest = sorted(accuracy, key=lag)[:_N_TRANSITIONS]

    def series(points: Mapping[str, Sequence[tuple[float, float]]]) -> list[charts.Series]:
        return [charts.Series(n, points[n], charts.series_colour(i)) for i, n in enumerate(hardest)]

    means = [(n, check_number(one["mean_transition_accuracy"])) for n, one in enumerate(epochs, 1)]
    mean = charts.Series(f"mean of all {len(accuracy)}", means, INK, is_dashed=True)
    yield Figure(
        f"transition-accuracy{suffix}",
        f"Transition accuracy{owner}",
        f"On the training recordings, for the {len(hardest)} changes of step that lagged most.",
        charts.lines([*series(accuracy), mean], "epoch", "accuracy (%)"),
    )
    if any(value for name in hardest for _, value in multipliers[name]):
        yield Figure(
            f"multipliers{suffix}",
            f"Multipliers{owner}",
            "While a transition lags the mean, its multiplier grows and training weighs it more.",
            charts.lines(series(multipliers), "epoch", "multiplier"),
        )


# --- What was run.


def settings(study: Study) -> Section:
    columns = []
    for method in study.methods:
        found: dict[str, list[str]] = {}
        for run in method.runs:
            facts = {
                "run": run.name,
                "data": run.data.resolve().name,
                "data fingerprint": run.fingerprint,
            }
            for key, value in (facts | flat_settings(run.settings) | {**run.versions}).items():
                found.setdefault(key, []).append(_text(key, value))
        columns.append({key: ", ".join(dict.fromkeys(texts)) for key, texts in found.items()})
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[key, *(column.get(key, "") for column in columns)] for key in keys]
    rows.sort(key=lambda row: len(set(row[1:])) == 1)
    caption = "Those that differ come first." if len(columns) > 1 else ""
    header = ["setting", *(method.name for method in study.methods)]
    table = Table("settings", "Settings and versions", caption, header, rows)
    return Section("Settings", "What it takes to train the same again.", [table])


def _text(key: str, value: Any) -> str:
    is_path = key in ("segmenter", "observed_from")  # a page is passed on; a home folder isn't
    return PurePath(str(value)).name if is_path else str(value)
