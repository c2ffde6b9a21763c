"""Scores forecasts on a clock: their frames, their probabilities and their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from actline.data.dataset import Dataset
from actline.forecast.outlook import Outlook
from actline.metrics.anticipation import class_recalls, group_means, mean_recall
from actline.metrics.planning import calibration_error, interval_scores
from actline.runs.anticipation.clock_cuts import HORIZONS, ClockCut
from actline.runs.score_forecasts import frames_of_spans
from actline.timeline import frame_at


def clock_scores(
    cuts: Sequence[ClockCut], outlooks: Sequence[Outlook], test: Dataset, tick: float
) -> dict[str, Any]:
    classes, rate = test.classes, cuts[0].recording._rate
    pairs = list(zip(cuts, outlooks, strict=True))
    position = {name: index for index, name in enumerate(classes)}
    guessed = [frames_of_spans(o.spans, 0, len(cut.future), position) for cut, o in pairs]
    recalls = {
        f"{ticks * tick:g}s": class_recalls(
            [cut.future[: max(frame_at(ticks * tick, rate), 1)] for cut in cuts],
            guessed,
            len(classes),
        )
        for ticks in HORIZONS
    }
    moc = {name: mean_recall(r) for name, r in recalls.items() if np.isfinite(r).any()}
    scores: dict[str, Any] = {"moc": {f"{tick:g}s": moc}, "moc_mean": fmean(moc.values())}
    scores |= group_means(list(recalls.values()), classes, test._options.tail)

    judged = [step for cut, o in pairs for step in _judged_steps(cut, o, position)]
    likeliest = [
        (o.next[0].probability, o.next[0].label == c.next)
        for c, o in pairs
        if o.next and c.is_next_known
    ]
    for name, found in (("segments", judged), ("next", likeliest)):
        if found:
            stated, right = zip(*found, strict=True)
            error = calibration_error(stated, right)
            scores[name] = {"accuracy": 100 * fmean(right), "calibration_error": error}
    for name in ("step_remaining", "remaining"):
        times = [(getattr(o, name), getattr(cut, name)) for cut, o in pairs]
        if times := [pair for pair in times if None not in pair]:
            intervals, truth = (np.array(side) / rate for side in zip(*times, strict=True))
            scores[name] = interval_scores(intervals, truth, slack=0.5 / rate)
    horizons = ",".join(recalls)
    return scores | {"signature": f"moc|v1|length:unknown|every:{tick:g}s|predict:{horizons}"}


def _judged_steps(
    cut: ClockCut, outlook: Outlook, position: Mapping[str, int]
) -> Iterator[tuple[float, float]]:
    """Each step's probability, and the share of its time for which it came true.

    Past a recording's end, its last label counts as going on.
    """
    for span, probability in zip(outlook.spans, outlook.probabilities, strict=True):
        frames = cut.future.take(np.arange(span.start, span.end), mode="clip")
        if probability is not None and (frames >= 0).any():
            yield probability, float(np.mean(frames[frames >= 0] == position.get(span.label)))
