"""How long steps take, in which orders they come, and how groups of recordings differ."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np

from actline.analysis.inputs import METADATA, Labelled, Timelines, list_steps
from actline.data.folds import group_of
from actline.errors import InputError, format_count, format_list, notice, suggest_spelling
from actline.formats.annotation import report_alike
from actline.formats.table import header_name
from actline.timeline import Segment

Document = dict[str, Any]
Steps = Sequence[Segment]  # of one recording

GROUP = "group"  # the column that `groups` takes from each id
_PERSON_COLUMNS = ("person", "participant", "subject", "surgeon", "operator", "worker", "trainee")
_MOST_ORDERS = 20


def compute_statistics(
    timelines: Timelines, *, by: str | None, person: str | None, cycle: str | None
) -> Document:
    """Give the document that `actline stats --json` prints."""
    steps = [list_steps(r.timeline, timelines.options.background) for r in timelines.recordings]
    if not any(steps):
        raise InputError(f"There is only background in {timelines.name}. Check `background`.")
    anchor = _choose_cycle_step(steps, cycle)
    recordings = [
        _describe_recording(one, own, metadata, anchor)
        for one, own, metadata in zip(
            timelines.recordings, steps, list_metadata(timelines), strict=True
        )
    ]
    total, idle = (sum(one[key] for one in recordings) for key in ("duration", "idle"))
    cycles = [time for one in recordings for time in one["cycles"]]
    return {
        "unit": timelines.unit,
        "duration": total,
        "idle": {"total": idle, "share": idle / total},
        "steps": _describe_steps(steps, total),
        "cycles": {"step": anchor, **_describe_spread(cycles)} if cycles else None,
        "transitions": _count_transitions(steps),
        "orders": _count_orders(steps),
        "outliers": _find_outliers(timelines.recordings, steps),
        "comparison": None if by is None else _compare(recordings, steps, by, person),
        "recordings": recordings,
    }


def list_metadata(timelines: Timelines) -> list[dict[str, str]]:
    """Give each recording's row of recordings.csv, with the group that its id names."""
    pattern = timelines.options.groups
    return [
        {**one.metadata, **({GROUP: group_of(one.id, pattern)} if pattern else {})}
        for one in timelines.recordings
    ]


def _describe_recording(
    one: Labelled, steps: Steps, metadata: Mapping[str, str], anchor: str | None
) -> Document:
    starts = [step.start for step in steps if step.label == anchor]
    edges = [0.0, *(time for s in steps for time in (s.start, s.end)), one.timeline.duration]
    if one.partial:  # only what is labelled as a pause is known to be one
        work = set(steps)
        edges = [time for s in one.timeline if s not in work for time in (s.start, s.end)]
    return {
        "id": one.id,
        "duration": one.timeline.duration,
        "steps": len(steps),
        "idle": sum(end - start for start, end in zip(edges[::2], edges[1::2], strict=True)),
        "cycles": [b - a for a, b in itertools.pairwise(starts)],
        "metadata": metadata,
    }


def _describe_spread(times: Sequence[float]) -> Document:
    quantiles = np.percentile(times, [0, 25, 50, 75, 100]).tolist()
    return {
        "count": len(times),
        "mean": fmean(times),
        "sd": float(np.std(times, ddof=1)) if times[1:] else None,
        **dict(zip(("min", "p25", "median", "p75", "max"), quantiles, strict=True)),
    }


def _describe_steps(steps: Sequence[Steps], total: float) -> list[Document]:
    """They come in the order in which they usually first appear."""
    durations, firsts, places = defaultdict(list), defaultdict(list), defaultdict(list)
    for own in steps:
        seen = set()
        for index, step in enumerate(own):
            durations[step.label].append(step.duration)
            if step.label not in seen:
                seen.add(step.label)
                firsts[step.label].append(step.start)
                places[step.label].append((index + 0.5) / len(own))
    return [
        {
            "label": label,
            "recordings": len(firsts[label]),
            **_describe_spread(durations[label]),
            "total": sum(durations[label]),
            "share": sum(durations[label]) / total,
            "first": median(firsts[label]),
        }
        for label in sorted(durations, key=lambda label: (fmean(places[label]), label))
    ]


def _count_transitions(steps: Sequence[Steps]) -> list[Document]:
    pairs = Counter((a.label, b.label) for own in steps for a, b in itertools.pairwise(own))
    leaving = Counter(step.label for own in steps for step in own[:-1])
    return [
        {"from": a, "to": b, "count": count, "share": count / leaving[a]}
        for (a, b), count in pairs.most_common()
    ]


def _count_orders(steps: Sequence[Steps]) -> list[Document]:
    """A step that is done again at once counts once."""
    orders = Counter(
        tuple(label for label, _ in itertools.groupby(step.label for step in own))
        for own in steps
        if own
    )
    return [
        {"steps": list(order), "recordings": count, "share": count / len(steps)}
        for order, count in orders.most_common(_MOST_ORDERS)
    ]


def _find_outliers(recordings: Sequence[Labelled], steps: Sequence[Steps]) -> list[Document]:
    """List the instances that lie beyond Tukey's fences on a logarithmic scale, furthest first."""
    logs = defaultdict(list)
    for step in itertools.chain(*steps):
        logs[step.label].append(math.log(step.duration))
    quartiles = {label: np.percentile(own, [25, 50, 75]).tolist() for label, own in logs.items()}
    found = []
    for one, own in zip(recordings, steps, strict=True):
        for step in own:
            (low, middle, high), log = quartiles[step.label], math.log(step.duration)
            reach = max(
                1.5 * (high - low), math.log(1.25)
            )  # or a tight step's rounding would count
            if len(logs[step.label]) >= 5 and not low - reach <= log <= high + reach:
                place = {"recording": one.id, "label": step.label, "start": step.start}
                found.append(place | {"end": step.end, "ratio": math.exp(log - middle)})
    return sorted(found, key=lambda outlier: -abs(math.log(outlier["ratio"])))


# --- Where work repeats, a cycle runs from one start of a chosen step to the next.


def _choose_cycle_step(steps: Sequence[Steps], named: str | None) -> str | None:
    """Of the steps whose cycles hold most of the work, choose that with the most even ones."""
    counts = [Counter(step.label for step in own) for own in steps]
    recurs_in = Counter(label for own in counts for label, n in own.items() if n > 1)
    if named is not None:
        if named not in recurs_in:
            raise InputError(
                f"No recording has {named!r} twice{suggest_spelling(named, recurs_in)}, so it "
                "starts no cycle. Give `cycle` a step that recurs."
            )
        return named
    unevenness = {}
    for label in (label for label, n in recurs_in.items() if 2 * n >= len(steps)):
        coverages, errors = [], []
        for own, times in zip(steps, counts, strict=True):
            places = [index for index, step in enumerate(own) if step.label == label]
            cycles = [*itertools.pairwise(places)]
            lengths = [math.log(own[b].start - own[a].start) for a, b in cycles]
            middle = median(lengths or [0])
            errors += [abs(length - middle) for length in lengths if lengths[1:]]
            coverages += [
                sum(times[other] for other in {step.label for step in own[a:b]}) / len(own)
                for a, b in cycles
            ]
        if errors and fmean(coverages) >= 0.8 and fmean(errors) <= 0.4:
            unevenness[label] = fmean(errors)
    # Of steps that do about equally well, the earliest is where the work begins.
    limit = min(unevenness.values(), default=0) + 0.1
    return next((label for label, own in unevenness.items() if own <= limit), None)


# --- Compares groups of recordings. Each person counts once, however much they were recorded.


def _compare(
    recordings: Sequence[Document], steps: Sequence[Steps], by: str, person: str | None
) -> Document:
    columns = [*dict.fromkeys(name for one in recordings for name in one["metadata"])]
    by = _find_column(by, columns, "by")
    if person is None:
        people = (c for c in columns if header_name(c).removesuffix("_id") in _PERSON_COLUMNS)
        person = next(people, GROUP if GROUP in columns else None)
    else:
        person = _find_column(person, columns, "person")
    if person is None:
        notice(
            "Each recording counts as a person of its own. If people were recorded more than "
            "once, name their column with `person`, or the intervals will be too narrow."
        )
    person = None if person == by else person
    for column in filter(None, (by, person)):
        report_alike((one["metadata"].get(column, "") for one in recordings), f"values of {column}")
    if blank := [one["id"] for one in recordings if not one["metadata"].get(by)]:
        if len(blank) == len(recordings):
            raise InputError(f"The column {by!r} is empty. Fill it in, or change `by`.")
        notice(
            f"The comparison leaves out {format_count(len(blank), 'recording')} with no {by!r}: "
            f"{format_list(blank, 3)}."
        )

    values: dict[tuple[str, str | None], Any] = {}  # by measure, then group, then unit
    members: dict[str, list[object]] = defaultdict(list)
    for one, own in zip(recordings, steps, strict=True):
        if group := one["metadata"].get(by):
            unit = one["metadata"].get(person) or (one["id"],)
            members[group].append(unit)
            for measure, value in _measure(one, own):
                by_group = values.setdefault(measure, defaultdict(lambda: defaultdict(list)))
                by_group[group][unit].append(value)
    if not any(one["idle"] for one in recordings):
        del values["idle", None]
    groups = sorted(members, key=_natural_order)
    return {
        "by": by,
        "person": person,
        "groups": [
            {"name": g, "recordings": len(members[g]), "n": len(set(members[g]))} for g in groups
        ],
        "measures": [
            {"measure": measure, "label": label, "groups": _estimate_groups(own, groups)}
            for (measure, label), own in values.items()
        ],
    }


def _find_column(name: str, columns: Sequence[str], argument: str) -> str:
    aliases = {header_name(column): column for column in columns}
    aliases |= {"groups": GROUP} if GROUP in columns else {}
    if found := name if name in columns else aliases.get(header_name(name)):
        return found
    raise InputError(
        f"`{argument}` names {name!r}, which is no column of {METADATA}"
        f"{suggest_spelling(name, columns)}. "
        + (
            f"Choose from: {format_list(columns, 20)}."
            if columns
            else f"Put a {METADATA} with rows under recording and {name} in the dataset's "
            f"folder, or take a group from each id with `groups` and give `{argument}='group'`."
        )
    )


def _natural_order(name: str) -> tuple[bool, int, str]:
    return not name.isdecimal(), len(name) if name.isdecimal() else 0, name


def _measure(one: Document, steps: Steps) -> Iterator[tuple[tuple[str, str | None], float]]:
    yield ("duration", None), one["duration"]
    yield ("idle", None), one["idle"]
    yield from ((("cycle", None), time) for time in one["cycles"])
    yield from ((("step", step.label), step.duration) for step in steps)


def _estimate_groups(
    values: Mapping[str, Mapping[object, Sequence[float]]], groups: Sequence[str]
) -> list[Document]:
    """Give each group's mean of its units' means, and its difference from the first group."""
    means = {
        g: {unit: fmean(own) for unit, own in values[g].items()} for g in groups if g in values
    }
    estimates = []
    for group, own in means.items():
        estimate = {"name": group, "n": len(own), **_estimate(own, {}), "difference": None}
        if group != groups[0] and groups[0] in means:
            estimate["difference"] = _estimate(own, means[groups[0]])
        estimates.append(estimate)
    return estimates


def _estimate(own: Mapping[object, float], other: Mapping[object, float]) -> Document:
    """Give a mean less another's, with its 95% interval.

    That is Student's for one mean, Welch's if no unit is in both, and the paired one if all are.
    """
    from scipy.special import stdtrit

    sides = [(sign, side) for sign, side in ((1, own), (-1, other)) if side]
    mean = sum(sign * fmean(side.values()) for sign, side in sides)
    if any(len(side) < 2 for _, side in sides):
        return {"mean": mean, "low": None, "high": None}
    influence: dict[object, float] = defaultdict(float)
    for sign, side in sides:
        middle, n = fmean(side.values()), len(side)
        for unit, value in side.items():
            influence[unit] += sign * (value - middle) / math.sqrt(n * (n - 1))
    variance = sum(value**2 for value in influence.values())
    freedom: float = min(len(side) for _, side in sides) - 1
    if variance**2 and own.keys().isdisjoint(other):
        parts = (sum(influence[u] ** 2 for u in side) ** 2 / (len(side) - 1) for _, side in sides)
        freedom = variance**2 / sum(parts)
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    return {"mean": mean, "low": mean - reach, "high": mean + reach}
