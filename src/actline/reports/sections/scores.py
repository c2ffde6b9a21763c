"""The scores in full, with their differences and their spread."""

from collections.abc import Iterator, Sequence
from statistics import stdev

import numpy as np

from actline.reports import charts
from actline.reports.measures import Measure
from actline.reports.page import Figure, Gain, Section, Table, Value, format_value
from actline.reports.study import N_RESAMPLES, Differences, Row, Study

_CAPTIONS = {
    "Overall": "Accuracy is the share of time with the right label. Edit compares the order of the "
    "steps, whatever their timing. F1@50 counts a step as found if it overlaps the true one by "
    "half, and counts false alarms against it.",
    "Per class": "Every class counts alike here, however rare. The tail is the classes with under "
    "the mean training time, unless the dataset names them.",
    "Departures": "Does it report what happened, or what usually happens? Steps that it labels "
    "rightly were cut out of the test recordings, swapped with the next, or made five times as "
    "long. This is the share of those edits that its labels followed.",
    "Confidence": "Can a segment's confidence be taken at its word? Calibration error is the gap, "
    "in points, between the stated confidence and how often most of a segment was right.",
    "Delay": "From a step's start until a causal model first names it, among the steps that it "
    "notices at all. Less is better.",
    "MoC": "Mean over classes: the share of each class's time within the horizon that was forecast "
    "right, averaged so that rare steps count as much as common ones.",
    "Next step and time remaining": "Calibration error is the gap, in points, between stated "
    "chances and how often they came true. Coverage should be 80. For errors, less is better.",
}


def colour_of(row: Row, index: int) -> str:
    return charts.BASELINE_COLOUR if row.is_baseline else charts.series_colour(index)


def comparison(study: Study, differences: Differences) -> Section:
    reference = study.rows[0].name
    rows: list[list[Value]] = []
    drawn = []
    for measure in study.measures:
        own = []
        for index, row in enumerate(study.rows[1:], 1):
            if (gap := differences[row.name].get(measure.key)) is None:
                continue
            ends = [None if end is None else Gain(end) for end in (gap.low, gap.high)]
            clear = "" if gap.low is None else ("unclear", "better", "worse")[gap.sign]
            rows.append([measure.name, row.name, Gain(gap.difference), *ends, clear])
            if gap.low is not None and gap.high is not None:
                colour = colour_of(row, index)
                own.append(charts.Interval(row.name, gap.difference, gap.low, gap.high, colour))
        drawn += [(measure.name, own)] if own and (measure.plain or len(own) == 1) else []
    parts: list[Figure | Table] = []
    if drawn:
        caption = "To the right of zero is better. A hollow dot's interval takes in zero."
        canvas = charts.intervals(drawn, f"points gained over {reference}")
        parts.append(Figure("differences", "Differences, with 95% intervals", caption, canvas))
    caption = (
        f"Each fold's test recordings were drawn again {N_RESAMPLES:,} times, and every run was "
        "scored on the same draws (a paired bootstrap)."
    )
    header = ["score", "run", "difference", "low", "high", "it is"]
    parts.append(Table("differences", "Differences", caption if drawn else "", header, rows))
    return Section("Comparison", f"Each run against the first that was given: {reference}.", parts)


def scores(study: Study) -> Section:
    parts: list[Figure | Table] = [*_spread(study)]
    for title in dict.fromkeys(measure.table for measure in study.measures):
        measures = [measure for measure in study.measures if measure.table == title]
        header = ["", *(measure.name for measure in measures)]
        words = [] if title in ("Overall", "MoC") else title.lower().split()[:2]
        name = "-".join(["scores", *words])
        rows = [row for row in _rows(study, measures) if any(map(format_value, row[1:]))]
        parts.append(Table(name, title, _CAPTIONS[title], header, rows))
    lead = "Scores are in percent unless in seconds. A fold is one way to hold recordings out."
    return Section("Scores", lead, parts)


def _rows(study: Study, measures: Sequence[Measure]) -> Iterator[list[Value]]:
    def deviations(values: Sequence[Sequence[float]]) -> list[Value]:
        known = ([value for value in own if not np.isnan(value)] for own in values)
        return [stdev(own) if len(own) > 1 else None for own in known]

    for row, method in zip(study.rows, study.methods, strict=True):
        yield [row.name, *(row.mean(measure.key) for measure in measures)]
        values = [row.values(measure.key) for measure in measures]
        if len(study.rows) == 1 and len(study.folds) > 1:
            for index, number in enumerate(study.folds):
                yield [f"fold {number}", *(float(own[:, index].mean()) for own in values)]
            yield ["s.d. over folds", *deviations([own.mean(axis=0).tolist() for own in values])]
        if len(method.runs) > 1:
            spread = deviations([own.mean(axis=1).tolist() for own in values])
            yield [f"s.d. over {len(method.runs)} {method.repeats}", *spread]
    for row in study.baselines:
        yield [row.name, *(row.mean(measure.key) for measure in measures)]


def _spread(study: Study) -> Iterator[Figure]:
    repeats = next((method.repeats for method in study.methods if len(method.runs) > 1), None)
    if len(study.folds) == 1 and not repeats:
        return
    others = [m for m in study.measures if m.key in ("f1.50", "tail.moc_mean")]
    for index, measure in enumerate([study.measures[0], *others]):
        groups = [
            charts.Group(
                row.name,
                colour_of(row, place),
                [own[~np.isnan(own)].tolist() for own in row.values(measure.key).T],
            )
            for place, row in enumerate([*study.rows, study.baselines[0]])
        ]
        canvas = charts.grouped_columns([*map(str, study.folds)], groups, "fold", measure.name)
        spread, caption = "folds", "The more the folds differ, the less one score can be trusted."
        if repeats:
            spread = repeats
            caption = "Each dot is one run, and a whisker is one standard deviation."
        name = f"spread-{measure.key.replace('.', '-').replace('_', '-')}" if index else "spread"
        yield Figure(name, f"Spread over {spread}: {measure.name}", caption, canvas)
