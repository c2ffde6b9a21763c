"""The scores that a report shows, each with its name in the field and in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from actline.metrics.counts import OVERLAPS
from actline.metrics.tally import Cell


class Measure(NamedTuple):
    key: str  # as `figures_of` names it
    name: str
    table: str
    plain: str = ""  # those that have one stand in the verdict


_ALL, _CLASSES, _MOC, _PLANS = "Overall", "Per class", "MoC", "Next step and time remaining"
_DELAY, _DEPARTURES, _CONFIDENCE = "Delay", "Departures", "Confidence"


def measures_for(cells: Sequence[Cell], *, per_class_first: bool) -> list[Measure]:
    """The first is the one that the verdict rests on. Forecasts are always scored per class."""
    if cells:
        return _of_forecasts(cells)
    measures = _of_segmentation()
    if not per_class_first:
        return measures
    plain = {f"per_class.f1.{OVERLAPS[-1]}": "The average step found"}
    leading = [m._replace(plain=plain.get(m.key, m.plain)) for m in measures if m.table == _CLASSES]
    return leading + [measure for measure in measures if measure.table != _CLASSES]


def horizon_name(cell: Cell) -> str:
    return f"{cell.reach:g} s" if cell.is_on_a_clock else f"{100 * cell.reach:g}%"


def share_name(fraction: str | float) -> str:
    return f"{100 * float(fraction):g}%"


def _of_segmentation() -> list[Measure]:
    found = {OVERLAPS[-1]: "Whole steps found"}
    return [
        Measure("accuracy", "accuracy", _ALL, "Time labelled right"),
        Measure("edit", "edit", _ALL, "Order of the steps"),
        *(Measure(f"f1.{k}", f"F1@{k}", _ALL, found.get(k, "")) for k in OVERLAPS),
        Measure("per_class.accuracy", "per-class accuracy", _CLASSES, "The average step"),
        *(Measure(f"per_class.f1.{k}", f"per-class F1@{k}", _CLASSES) for k in OVERLAPS),
        Measure("head.accuracy", "head accuracy", _CLASSES, "Common steps"),
        Measure("tail.accuracy", "tail accuracy", _CLASSES, "Rare steps"),
        *(Measure(f"{group}.f1.25", f"{group} F1@25", _CLASSES) for group in ("head", "tail")),
        *(
            Measure(f"departures.{kind}", f"{kind} steps reported", _DEPARTURES)
            for kind in ("skipped", "swapped", "slowed")
        ),
        Measure("confidence.stated", "mean confidence", _CONFIDENCE),
        Measure("confidence.right", "segments mostly right", _CONFIDENCE),
        Measure("confidence.calibration_error", "calibration error", _CONFIDENCE),
        Measure("delay.noticed", "steps noticed", _DELAY),
        Measure("delay.median", "median delay (s)", _DELAY),
        Measure("delay.p90", "90th percentile delay (s)", _DELAY),
    ]


def _of_forecasts(cells: Sequence[Cell]) -> list[Measure]:
    last = [cell for cell in cells if cell.cut == cells[-1].cut]
    plain = {last[-1]: "Far ahead", last[0]: "Just ahead"}

    def name(cell: Cell) -> str:
        seen = "" if cell.is_on_a_clock else f" after {share_name(cell.cut)}"
        return f"next {horizon_name(cell)}{seen}"

    return [
        Measure("moc_mean", "mean MoC", _MOC, "Future forecast right"),
        *(Measure(cell.key, name(cell), _MOC, plain.get(cell, "")) for cell in cells),
        Measure("head.moc_mean", "head MoC", _MOC, "Common steps"),
        Measure("tail.moc_mean", "tail MoC", _MOC, "Rare steps"),
        Measure("next.accuracy", "next step's accuracy", _PLANS, "Next step named"),
        Measure("next.calibration_error", "next step's calibration error", _PLANS),
        Measure("segments.calibration_error", "steps' calibration error", _PLANS),
        Measure("step_remaining.coverage", "step's end: coverage", _PLANS),
        Measure("step_remaining.error", "step's end: error (s)", _PLANS),
        Measure("remaining.coverage", "work's end: coverage", _PLANS),
        Measure("remaining.error", "work's end: error (s)", _PLANS),
    ]
