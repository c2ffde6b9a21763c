"""The users' protocol: cuts on a clock and horizons in seconds, so no length is given away."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import write_text
from actline.forecast.forecaster import Forecaster
from actline.forecast.outlook import Outlook
from actline.formats.table import format_table
from actline.metrics.anticipation import class_recalls, group_means, mean_recall
from actline.metrics.planning import (
    UNKNOWN_END,
    calibration_error,
    interval_scores,
    may_hide_steps,
    work_end,
)
from actline.runs.anticipation.kept import Asked, keep_forecasts
from actline.runs.anticipation.shown import baseline_name, shown
from actline.runs.folder import CLOCK_FORECASTS
from actline.runs.score_forecasts import frames_of_spans
from actline.timeline import Indices, frame_at, rate_needed, runs
from actline.training.card import Card

_HORIZONS = (1, 3, 6, 12)  # in ticks of the clock
_CUTS_PER_PASS = 16


class _Cut(NamedTuple):
    recording: Recording
    frame: int
    future: Indices  # the true labels from there to the furthest horizon
    next: str | None  # the first step after the current one, pauses aside
    is_next_known: bool  # not if it may lie in an unlabelled stretch
    step_remaining: int | None  # None where the labels don't show it
    remaining: int | None


def check_clock(card: Card, test: Dataset) -> None:
    if not any((cut.future >= 0).any() for cut in _cuts(test, _tick(card, test))):
        raise InputError("No test recording has a label after the clock's first cut. Label more.")


def score_on_a_clock(
    forecaster: Forecaster, test: Dataset, *, output: Path | None = None
) -> dict[str, Any]:
    """Beside persist, whose time remaining is that of the training recordings that ran as long."""
    card = forecaster._card
    check_clock(card, test)
    tick = _tick(card, test)
    cuts, outlooks, persisting = list(_cuts(test, tick)), [], []
    usual = {frame: _usually_remaining(card, frame) for frame in {cut.frame for cut in cuts}}
    for recording, frames in _batches(cuts):
        n_frames = max(frame_at(_HORIZONS[-1] * tick, recording._rate), 1)
        seen, for_persist = zip(*(shown(forecaster, recording, f) for f in frames), strict=True)
        outlooks += forecaster._outlooks(seen, None, n_frames)
        persisting += [
            Outlook.certain(labels.persisting(n_frames), remaining=usual[frame])
            for frame, labels in zip(frames, for_persist, strict=True)
        ]
    if output is not None:
        write_text(output / CLOCK_FORECASTS, _table(cuts, outlooks))
        asked: dict[str, list[Asked]] = {}
        for cut, *answers in zip(cuts, outlooks, persisting, strict=True):
            asked.setdefault(cut.recording.id, []).append(Asked(cut.frame, None, *answers))
        keep_forecasts(output, test, asked)
    return {
        "scores": _scored(cuts, outlooks, test, tick),
        "baseline_name": baseline_name(forecaster),
        "baseline": _scored(cuts, persisting, test, tick),
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


def _batches(cuts: Sequence[_Cut]) -> Iterator[tuple[Recording, list[int]]]:
    """Each is of one recording, so that not even rounding depends on which others are scored."""
    for recording, own in itertools.groupby(cuts, lambda cut: cut.recording):
        frames = [cut.frame for cut in own]
        for start in range(0, len(frames), _CUTS_PER_PASS):
            yield recording, frames[start : start + _CUTS_PER_PASS]


def _usually_remaining(card: Card, frame: int) -> list[float] | None:
    """Percentiles over the training recordings that ran as long, if any shows its work's end."""
    ends = {name: end for name, end in card.work_ends.items() if end != UNKNOWN_END}
    left = [max(end - frame, 0) for name, end in ends.items() if card.trained_on[name] > frame]
    return np.percentile(left or [0], [10, 50, 90]).tolist() if ends else None


def _tick(card: Card, test: Dataset) -> float:
    """Ten seconds, or the power of ten nearest to it that gives a usual recording 4 to 400 cuts."""
    if test.fps is None:
        raise rate_needed("--length-unknown cuts on a clock, so it")
    usual = median({**card.trained_on, **{r.id: r.n_frames for r in test}}.values()) / test.fps
    most = math.floor(math.log10(usual / 4))
    return 10.0 ** max(min(1, most), most - 1)


def _cuts(test: Dataset, tick: float) -> Iterator[_Cut]:
    classes = test.classes
    background = {index for index, name in enumerate(classes) if name in test.background}
    for recording in test:
        labels, rate = recording._truth(classes), recording._rate
        steps, _, ends = runs(labels)
        hides = may_hide_steps(labels)
        possible_steps = [
            i for i, s in enumerate(steps) if hides[i] or (s >= 0 and s not in background)
        ]
        end, reach = work_end(labels, background), frame_at(_HORIZONS[-1] * tick, rate)
        ticks = range(1, math.ceil(len(labels) / rate / tick))
        for frame in sorted({frame_at(k * tick, rate) for k in ticks} - {0, len(labels)}):
            current = int(np.searchsorted(ends, frame - 1, side="right"))
            later = [i for i in possible_steps if i > current][:1]
            is_timed = steps[current] >= 0 and not hides[current + 1 : current + 2].any()
            is_next_known = not hides[[current, *later]].any()
            yield _Cut(
                recording,
                frame,
                labels[frame : frame + reach],
                classes[steps[later[0]]] if later and is_next_known else None,
                is_next_known,
                int(ends[current]) - frame if is_timed else None,
                None if end == UNKNOWN_END else max(end - frame, 0),
            )


def _scored(
    cuts: Sequence[_Cut], outlooks: Sequence[Outlook], test: Dataset, tick: float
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
        for ticks in _HORIZONS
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
    cut: _Cut, outlook: Outlook, position: Mapping[str, int]
) -> Iterator[tuple[float, float]]:
    """Each step's probability, and the share of its time for which it came true.

    Past a recording's end, its last label counts as going on.
    """
    for span, probability in zip(outlook.spans, outlook.probabilities, strict=True):
        frames = cut.future.take(np.arange(span.start, span.end), mode="clip")
        if probability is not None and (frames >= 0).any():
            yield probability, float(np.mean(frames[frames >= 0] == position.get(span.label)))


def _table(cuts: Sequence[_Cut], outlooks: Sequence[Outlook]) -> str:
    rows = (
        (
            cut.recording.id,
            *(round((cut.frame + n) / cut.recording._rate, 6) for n in (0, span.start, span.end)),
            span.label,
            "" if probability is None else round(probability, 4),
        )
        for cut, outlook in zip(cuts, outlooks, strict=True)
        for span, probability in zip(outlook.spans, outlook.probabilities, strict=True)
    )
    return format_table(["recording", "at", "start", "end", "label", "probability"], rows)
