"""The users' protocol: cuts on a clock and horizons in seconds, so no length is given away."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from actline.data.dataset import Dataset
from actline.data.metadata import UNKNOWN_END, ModelMetadata
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import write_text
from actline.forecast.fitting import FittedForecaster
from actline.forecast.result import FrameForecast
from actline.formats.table import format_table
from actline.metrics.anticipation import class_recalls, frames_of_spans, group_means, mean_recall
from actline.metrics.planning import (
    calibration_error,
    interval_scores,
    may_hide_steps,
    next_steps,
    work_end,
)
from actline.progress import track_recordings
from actline.run_folder import CLOCK_FORECASTS
from actline.runs.protocols import (
    CutForecast,
    keep_forecasts,
    name_baseline,
    observe_recording,
    score_plans,
)
from actline.timeline import Indices, frame_at, rate_needed, runs

HORIZONS = (1, 3, 6, 12)  # in ticks of the clock
_LONG_TICKS = (30.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 1800.0, 3600.0, 7200.0, 21600.0)


class ClockCut(NamedTuple):
    recording: Recording
    frame: int
    future: Indices  # the true labels from there to the furthest horizon
    next: str | None  # the first step after the current one, pauses aside
    is_next_known: bool  # not if it may lie in an unlabelled stretch
    step_remaining: int | None  # None where the labels don't show it
    remaining: int | None


def choose_tick(metadata: ModelMetadata, test: Dataset, *, suits_long_work: bool = True) -> float:
    """Give the seconds between cuts, so that the horizons suit the length of a usual recording.

    Up to ten minutes, that is ten seconds, or less to give it four cuts. Longer work gets the
    longest round tick that gives it 16, so that the last horizon is over a third of it.
    """
    if test.fps is None:
        raise rate_needed("`length_unknown` cuts on a clock, so it")
    usual = median({**metadata.trained_on, **{r.id: r.n_frames for r in test}}.values()) / test.fps
    if suits_long_work and usual > 600:
        return max(tick for tick in _LONG_TICKS if 16 * tick <= usual)
    most = math.floor(math.log10(usual / 4))
    return 10.0 ** max(min(1, most), most - 1)


def clock_cuts(test: Dataset, tick: float) -> Iterator[ClockCut]:
    classes = test.classes
    background = {index for index, name in enumerate(classes) if name in test.background}
    for recording in test:
        labels, rate = recording.untrimmed_labels(classes), recording.rate
        steps, _, ends = runs(labels)
        hides, following = may_hide_steps(labels), next_steps(labels, background)
        end, reach = work_end(labels, background), frame_at(HORIZONS[-1] * tick, rate)
        ticks = range(1, math.ceil(len(labels) / rate / tick))
        for frame in sorted({frame_at(k * tick, rate) for k in ticks} - {0, len(labels)}):
            current = int(np.searchsorted(ends, frame - 1, side="right"))
            later = [following[current]] if following[current] < len(steps) else []
            is_timed = steps[current] >= 0 and not hides[current + 1 : current + 2].any()
            is_next_known = not hides[[current, *later]].any()
            yield ClockCut(
                recording,
                frame,
                labels[frame : frame + reach],
                classes[steps[later[0]]] if later and is_next_known else None,
                is_next_known,
                int(ends[current]) - frame if is_timed else None,
                None if end == UNKNOWN_END else max(end - frame, 0),
            )


# --- The users' protocol: cuts on a clock and horizons in seconds, so no length is given away.


_CUTS_PER_PASS = 16


def place_cuts(test: Dataset, tick: float) -> list[ClockCut]:
    cuts = list(clock_cuts(test, tick))
    if not any((cut.future >= 0).any() for cut in cuts):
        raise InputError("No test recording has a label after the clock's first cut. Label more.")
    return cuts


def score_on_a_clock(
    forecaster: FittedForecaster,
    test: Dataset,
    *,
    tick: float | None = None,
    output: Path | None = None,
) -> dict[str, Any]:
    """Beside persist, whose time remaining is that of the training recordings that ran as long."""
    metadata = forecaster.metadata
    tick = tick or choose_tick(metadata, test)
    cuts, forecasts, persisting = place_cuts(test, tick), [], []
    usual = {frame: _usually_remaining(metadata, frame) for frame in {cut.frame for cut in cuts}}
    for recording, frames in _batches(cuts):
        n_frames = max(frame_at(HORIZONS[-1] * tick, recording.rate), 1)
        seen, for_persist = zip(
            *(observe_recording(forecaster, recording, f) for f in frames), strict=True
        )
        forecasts += forecaster.forecast(seen, None, n_frames)
        persisting += [
            FrameForecast.certain(labels.persist(n_frames), remaining=usual[frame])
            for frame, labels in zip(frames, for_persist, strict=True)
        ]
    if output is not None:
        write_text(output / CLOCK_FORECASTS, _format_clock_table(cuts, forecasts))
        asked: dict[str, list[CutForecast]] = {}
        for cut, *answers in zip(cuts, forecasts, persisting, strict=True):
            asked.setdefault(cut.recording.id, []).append(CutForecast(cut.frame, None, *answers))
        keep_forecasts(output, test, asked)
    return {
        "scores": clock_scores(cuts, forecasts, test, tick),
        "baseline_name": name_baseline(forecaster),
        "baseline": clock_scores(cuts, persisting, test, tick),
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


def _batches(cuts: Sequence[ClockCut]) -> Iterator[tuple[Recording, list[int]]]:
    """Each is of one recording, so that not even rounding depends on which others are scored."""
    grouped = itertools.groupby(cuts, lambda cut: cut.recording)
    by_recording = [(recording, [cut.frame for cut in own]) for recording, own in grouped]
    for recording, frames in track_recordings("Scoring", by_recording):
        for start in range(0, len(frames), _CUTS_PER_PASS):
            yield recording, frames[start : start + _CUTS_PER_PASS]


def _usually_remaining(metadata: ModelMetadata, frame: int) -> list[float] | None:
    """Percentiles over the training recordings that ran as long, if any shows its work's end."""
    ends = {name: end for name, end in metadata.work_ends.items() if end != UNKNOWN_END}
    left = [max(end - frame, 0) for name, end in ends.items() if metadata.trained_on[name] > frame]
    return np.percentile(left or [0], [10, 50, 90]).tolist() if ends else None


def _format_clock_table(cuts: Sequence[ClockCut], forecasts: Sequence[FrameForecast]) -> str:
    rows = (
        (
            cut.recording.id,
            *(round((cut.frame + n) / cut.recording.rate, 6) for n in (0, span.start, span.end)),
            span.label,
            "" if probability is None else round(probability, 4),
        )
        for cut, forecast in zip(cuts, forecasts, strict=True)
        for span, probability in zip(forecast.spans, forecast.probabilities, strict=True)
    )
    return format_table(["recording", "at", "start", "end", "label", "probability"], rows)


# --- Scores forecasts on a clock: their frames, their probabilities and their intervals.


def clock_scores(
    cuts: Sequence[ClockCut], forecasts: Sequence[FrameForecast], test: Dataset, tick: float
) -> dict[str, Any]:
    classes, rate = test.classes, cuts[0].recording.rate
    pairs = list(zip(cuts, forecasts, strict=True))
    position = {name: index for index, name in enumerate(classes)}
    guessed = [frames_of_spans(o.spans, 0, len(cut.future), position) for cut, o in pairs]
    windows = {f"{ticks * tick:g}s": max(frame_at(ticks * tick, rate), 1) for ticks in HORIZONS}
    recalls = {
        name: class_recalls([cut.future[:n] for cut in cuts], guessed, len(classes))
        for name, n in windows.items()
    }
    moc = {name: mean_recall(r) for name, r in recalls.items() if np.isfinite(r).any()}
    scores: dict[str, Any] = {"moc": {f"{tick:g}s": moc}, "moc_mean": fmean(moc.values())}
    scores |= group_means(list(recalls.values()), classes, test.options.tail)
    scores |= score_plans(((o.plans or (), cut.future, windows) for cut, o in pairs), test)

    judged = [step for cut, o in pairs for step in _judge_steps(cut, o, position)]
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
        times = [(getattr(o, name), getattr(cut, name), cut.recording.id) for cut, o in pairs]
        if times := [row for row in times if None not in row]:
            intervals, truth, ids = map(np.array, zip(*times, strict=True))
            scores[name] = interval_scores(intervals / rate, truth / rate, slack=0.5 / rate)
            # Papers on surgery give this mean, in which every recording counts alike.
            errors, owners = abs(intervals[:, 1] - truth), np.unique(ids, return_inverse=True)[1]
            by_recording = np.bincount(owners, errors) / np.bincount(owners)
            scores[name]["error_by_recording"] = fmean(by_recording) / rate
    horizons = ",".join(recalls)
    return scores | {"signature": f"moc|v1|length:unknown|every:{tick:g}s|predict:{horizons}"}


def _judge_steps(
    cut: ClockCut, forecast: FrameForecast, position: Mapping[str, int]
) -> Iterator[tuple[float, float]]:
    """Each step's probability, and the share of its time for which it came true.

    Past a recording's end, its last label counts as going on.
    """
    for span, probability in zip(forecast.spans, forecast.probabilities, strict=True):
        frames = cut.future.take(np.arange(span.start, span.end), mode="clip")
        if probability is not None and (frames >= 0).any():
            yield probability, float(np.mean(frames[frames >= 0] == position.get(span.label)))
