"""The users' protocol: cuts on a clock and horizons in seconds, so no length is given away."""

import math
from collections.abc import Iterator, Sequence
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
from actline.metrics.planning import calibration_error, interval_scores, work_end
from actline.runs.anticipation.shown import baseline_name, shown
from actline.runs.score_forecasts import frames_of_spans
from actline.timeline import Indices, frame_at, rate_needed, runs
from actline.training.card import Card

_HORIZONS = (1, 3, 6, 12)  # in ticks of the clock


class _Cut(NamedTuple):
    recording: Recording
    frame: int
    future: Indices  # the true labels from there to the furthest horizon
    next: str | None  # the first step after the current one, pauses aside
    step_remaining: int | None  # None where no step is known to be going on
    remaining: int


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
    lengths, ends = np.array([(card.trained_on[n], end) for n, end in card.work_ends.items()]).T
    for cut in cuts:
        n_frames = max(frame_at(_HORIZONS[-1] * tick, cut.recording._rate), 1)
        seen, for_persist = shown(forecaster, cut.recording, cut.frame)
        outlooks.append(forecaster._outlook(seen, None, n_frames))
        left = np.maximum(ends[lengths > cut.frame] - cut.frame, 0)
        usual = np.percentile(left if len(left) else [0], [10, 50, 90]).tolist()
        persisting.append(Outlook.certain(for_persist.persisting(n_frames), remaining=usual))
    if output is not None:
        write_text(output / "forecasts-on-a-clock.csv", _table(cuts, outlooks))
    return {
        "scores": _scored(cuts, outlooks, test, tick),
        "baseline_name": baseline_name(forecaster),
        "baseline": _scored(cuts, persisting, test, tick),
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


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
        end, reach = work_end(labels, background), frame_at(_HORIZONS[-1] * tick, rate)
        ticks = range(1, math.ceil(len(labels) / rate / tick))
        for frame in sorted({frame_at(k * tick, rate) for k in ticks} - {0, len(labels)}):
            current = int(np.searchsorted(ends, frame - 1, side="right"))
            later = (s for s in steps[current + 1 :].tolist() if s >= 0 and s not in background)
            yield _Cut(
                recording,
                frame,
                labels[frame : frame + reach],
                next((classes[step] for step in later), None),
                int(ends[current]) - frame if steps[current] >= 0 else None,
                max(end - frame, 0),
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

    # Time past a recording's end has no label, so a step is judged on the frames that exist.
    judged = [
        (probability, float(np.mean(frames[frames >= 0] == position.get(span.label))))
        for cut, o in pairs
        for span, probability in zip(o.spans, o.probabilities, strict=True)
        if probability is not None and ((frames := cut.future[span.start : span.end]) >= 0).any()
    ]
    likeliest = [(o.next[0].probability, o.next[0].label == c.next) for c, o in pairs if o.next]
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
