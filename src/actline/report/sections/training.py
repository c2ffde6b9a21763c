"""How training went: the loss, and the cost-sensitive loss's transitions and multipliers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from actline.drawing.palette import INK
from actline.files import read_json
from actline.report import charts
from actline.report.parts import Figure, Section
from actline.report.study import Study
from actline.runs.damage import number, reading, text
from actline.runs.folder import HISTORY

Epochs = Sequence[Mapping[str, Any]]

_N_TRANSITIONS = 5


def training(study: Study) -> Section:
    parts: list[Figure] = []
    for method in study.detailed:
        model = method.runs[0].model
        if model is not None and (path := model.parent / HISTORY).exists():
            with reading(path):
                epochs = read_json(path)["epochs"]
                parts += _transitions(epochs, *study.whose(method))
                parts += _loss(epochs, *study.whose(method))
    lead = "Of the model fitted on all recordings, or else of the first fold's."
    return Section("Training", lead, parts)


def _loss(epochs: Epochs, suffix: str, owner: str) -> Iterator[Figure]:
    phases: dict[str, list[tuple[float, float]]] = {}
    for epoch in epochs:
        points = phases.setdefault(text(epoch["phase"]), [])
        points.append((len(points) + 1, number(epoch["loss"])))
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
            accuracy.setdefault(name, []).append((nth, number(right)))
            multipliers.setdefault(name, []).append((nth, number(multiplier)))
    if not accuracy:
        return

    def lag(name: str) -> tuple[float, float]:
        return -sum(m for _, m in multipliers[name]), sum(a for _, a in accuracy[name])

    hardest = sorted(accuracy, key=lag)[:_N_TRANSITIONS]

    def series(points: Mapping[str, Sequence[tuple[float, float]]]) -> list[charts.Series]:
        return [charts.Series(n, points[n], charts.series_colour(i)) for i, n in enumerate(hardest)]

    means = [(n, number(one["mean_transition_accuracy"])) for n, one in enumerate(epochs, 1)]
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
