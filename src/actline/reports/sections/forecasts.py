"""How forecasts fade with distance, and what duration attention looked at."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from actline.errors import InputError
from actline.files import read_bytes
from actline.metrics.anticipation import action_accuracy
from actline.metrics.counts import Numbers
from actline.metrics.tally import Cut, Outcome
from actline.reports import charts
from actline.reports.measures import share_name
from actline.reports.page import Figure, Section
from actline.reports.runs import Method
from actline.reports.sections.scores import colour_of
from actline.reports.study import Row, Study, as_persist
from actline.run_folder import ATTENTION
from actline.timeline import frame_at

_STEPS = ("1", "2", "3", "4")
_MOST_ROWS = 10  # of the attention map


def forecasts(study: Study) -> Section:
    parts = [*_by_horizon(study), *_by_step(study)]
    parts += [figure for method in study.detailed for figure in _attention(study, method)]
    return Section("Looking ahead", "The further ahead, the less can be known.", parts)


def _rows(study: Study) -> list[Row]:
    return [*study.rows, study.baselines[0]]


def _cuts(study: Study) -> Iterator[tuple[str, str, str]]:
    """Each cut's key, and what it adds to a file name and a title."""
    for cut in dict.fromkeys(cell.cut for cell in study.cells):
        if study.cells[0].is_on_a_clock:
            yield cut, "", ""
        else:
            yield cut, f"-seen-{100 * float(cut):g}", f", having seen {share_name(cut)}"


def _by_horizon(study: Study) -> Iterator[Figure]:
    scale, axis = 100, "horizon (% of the recording)"
    if study.cells[0].is_on_a_clock:
        scale, axis = 1, "horizon (s)"
    for cut, suffix, seen in _cuts(study):
        cells = [cell for cell in study.cells if cell.cut == cut]
        series = [
            charts.Series(
                row.name,
                [(scale * c.reach, moc) for c in cells if (moc := row.mean(c.key)) is not None],
                colour_of(row, index),
                row.is_baseline,
            )
            for index, row in enumerate(_rows(study))
        ]
        caption = "The score over all the time from the forecast to the horizon."
        canvas = charts.lines(series, axis, "MoC")
        yield Figure(f"horizon{suffix}", f"Score by horizon{seen}", caption, canvas)


def _by_step(study: Study) -> Iterator[Figure]:
    for cut, suffix, seen in _cuts(study):
        rows = _counted_on_a_clock(study, cut) if study.cells[0].is_on_a_clock else _rows(study)
        groups = []
        for index, row in enumerate(rows):
            means = (row.mean(f"actions.{cut}.{step}") for step in _STEPS)
            values = [[] if mean is None else [mean] for mean in means]
            groups.append(charts.Group(row.name, colour_of(row, index), values))
        if any(any(group.values) for group in groups):
            caption = (
                "Whether each is named right, whatever its timing. Step 1 is the one under way."
            )
            canvas = charts.grouped_columns(_STEPS, groups, "future step", "accuracy (%)")
            yield Figure(f"future-steps{suffix}", f"Accuracy by future step{seen}", caption, canvas)


def _counted_on_a_clock(study: Study, cut_key: str) -> list[Row]:
    """Scoring stores these figures only for cuts at fractions."""

    def counted(outcomes: Sequence[Outcome]) -> Mapping[str, float]:
        true, said = [], []
        for one in outcomes:
            reach = frame_at(study.cells[-1].reach, one.fps or 1)
            for cut in one.cuts:
                labels, edge = [], cut.at  # as far as the labels go without a gap
                for start, end, label in one.truth:
                    if start <= edge < min(end, cut.at + reach):
                        labels.append(label)
                        edge = end
                true.append(labels)
                said.append([span.label for span in cut.spans])
        found = action_accuracy(true, said).items()
        return {f"actions.{cut_key}.{step}": value for step, value in found if value is not None}

    rows = [
        Row(m.name, [[counted(fold.outcomes) for fold in study.folds_of(run)] for run in m.runs])
        for m in study.methods
    ]
    folds = ([as_persist(one) for one in f.outcomes] for f in study.folds_of(study.first))
    return [*rows, study.baselines[0]._replace(scores=[[*map(counted, folds)]])]


def _attention(study: Study, method: Method) -> Iterator[Figure]:
    """Of the first fold's forecast with the most steps on both sides of its cut."""
    run = method.runs[0]
    fold = study.folds_of(run)[0]
    stored = _read_attention(fold.folder / ATTENTION)
    found = [
        (weights, one, cut)
        for one in fold.outcomes
        for cut in one.cuts
        if cut.observe and cut.attending
        if (weights := stored.get(f"{cut.observe:g}/{one.id}")) is not None
        if weights.ndim == 2 and weights.size and len(weights) == len(cut.attending)
    ]
    if not found:
        return

    def cells(weights: Numbers, outcome: Outcome, cut: Cut) -> int:
        n_seen = sum(span.start < cut.at for span in outcome.truth)
        return min(len(weights), _MOST_ROWS) * max(n_seen, 1)

    weights, outcome, cut = max(found, key=lambda one: cells(*one))
    weights = weights[:_MOST_ROWS]
    rows = [f"{n}. {label}" for n, label in enumerate(cut.attending[:_MOST_ROWS], 2)]
    names, what = [str(n + 1) for n in range(weights.shape[1])], "block"
    if run.settings.get("model") == "lstm":  # whose columns are stretches of time
        weights, names = _by_observed_step(weights, outcome, cut)
        what = "observed"
    caption = (
        f"Where the model looked to decide how long each coming step lasts, in {outcome.id}, "
        f"having seen {share_name(cut.observe or 0)}. Each row adds up to 100."
    )
    percent, (suffix, owner) = 100 * weights, study.whose(method)
    canvas = charts.heat(percent, rows, names, ("forecast", what), most=float(percent.max()))
    yield Figure(f"attention{suffix}", f"Duration attention{owner}", caption, canvas)


def _read_attention(path: Path) -> Mapping[str, Numbers]:
    try:
        return load(read_bytes(path)) if path.exists() else {}
    except SafetensorError:
        raise InputError(f"{path} is damaged. Restore it from a copy, or delete it.") from None


def _by_observed_step(weights: Numbers, outcome: Outcome, cut: Cut) -> tuple[Numbers, list[str]]:
    """Equal snippets and then the last frame, summed by the true step at each one's middle."""
    n = weights.shape[1] - 1
    middles = [*((index + 0.5) * cut.at / n for index in range(n)), cut.at - 1]
    labels = [
        next((s.label for s in outcome.truth if s.start <= middle < s.end), "(unlabelled)")
        for middle in middles
    ]
    starts = [i for i, label in enumerate(labels) if i == 0 or label != labels[i - 1]]
    return np.add.reduceat(weights, starts, axis=1), [labels[i] for i in starts]
