"""Scores forecasters under the papers' protocol, with what the clock's protocol shares of it."""

import dataclasses
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from actline.data.dataset import Dataset
from actline.data.lengths import TOLERATED_FRAMES, length_mismatch
from actline.data.model_input import open_input, read_frames
from actline.data.recording import Recording
from actline.errors import InputError, format_list, notice
from actline.forecast.backbones import target_steps
from actline.forecast.fitting import FittedForecaster, reads_segmenter
from actline.forecast.inputs import Observation
from actline.forecast.method import PersistBaseline
from actline.forecast.result import FrameForecast, FramePlan
from actline.formats.frame_spans import Cell, Forecasts, Span, read_spans, write_forecasts
from actline.metrics.anticipation import (
    PREDICT,
    action_accuracy,
    frames_of_spans,
    mean_recall,
    score_forecasts,
    window,
)
from actline.metrics.counts import Numbers, ratio
from actline.metrics.tally import Cut, Outcome
from actline.progress import track_recordings
from actline.run_folder import ATTENTION, FORECASTS, cuts_to_draw, spans_of, write_outcomes
from actline.segment.inference import FittedSegmenter
from actline.settings import Fraction, check_value
from actline.timeline import Indices, Segment, Timeline
from actline.training.tensors import write_tensors

# --- What a forecaster, and persist beside it, are shown of a test recording.


def observe_recording(
    forecaster: FittedForecaster, recording: Recording, cut: int, recognised: Timeline | None = None
) -> tuple[Observation, Observation]:
    """Of the frames before `cut`. Persist gets the model's labels, or else the true ones."""
    forecaster.metadata.check_rate(recording.fps, recording.id)  # it counts time in its own frames
    if forecaster.settings.inputs == "labels":
        seen = _observe_labels(recording, cut, forecaster.metadata.classes, recognised)
        return seen, seen
    assert forecaster.feature_metadata is not None
    source = open_input(forecaster.feature_metadata, recording, None)
    seen = forecaster.observe_features(read_frames(source)[:cut], source.fps)
    return seen, seen if seen.is_recognised else _observe_labels(recording, cut, ())


def _observe_labels(
    recording: Recording, cut: int, classes: Sequence[str], recognised: Timeline | None = None
) -> Observation:
    if recognised is not None:
        seen = Observation.of_labels(recognised, classes, recording.fps)
        return dataclasses.replace(seen, is_recognised=True)
    assert recording.label_timeline is not None
    timeline = recording.label_timeline.until(cut / recording.rate)
    return Observation.of_labels(timeline, classes, recording.fps)


def name_baseline(forecaster: FittedForecaster) -> str:
    from_segmenter = reads_segmenter(forecaster.settings, forecaster.metadata)
    return PersistBaseline.name + (", from the segmenter's labels" if from_segmenter else "")


def check_unseen(segmenter: FittedSegmenter | None, test: Dataset) -> None:
    if segmenter and (seen := [r.id for r in test if segmenter.metadata.has_seen(r)]):
        raise InputError(
            f"The segmenter was trained on test recordings ({format_list(seen, 3)}), so a score "
            "would flatter it. Give a run with the same folds, or train with `fold='none'`."
        )


# --- What a recogniser made of the observed parts: input at test time, and never for training.


class RecognisedLabels:
    """A folder with an `observed-0.2.csv` (video,start_frame,end_frame,label) for each fraction."""

    def __init__(self, folder: Path, fractions: Sequence[float]) -> None:
        self._paths = {o: folder / f"observed-{o:g}.csv" for o in fractions}
        self._spans = {o: read_spans(path) for o, path in self._paths.items()}
        self.fingerprint = hashlib.sha256(repr(self._spans).encode()).hexdigest()[:32]

    def report_unknown(self, classes: Collection[str]) -> None:
        for observe, by_recording in self._spans.items():
            labels = {span.label for spans in by_recording.values() for span in spans}
            if unknown := sorted(labels - set(classes)):
                notice(
                    f"{self._paths[observe]} has labels that the model lacks: "
                    f"{format_list(unknown)}."
                )

    def timeline(self, recording: Recording, observe: float) -> Timeline:
        n_observed, _ = window(recording.n_label_frames, observe, 0)
        if n_observed == 0:  # too short for a recogniser to have said anything
            return Timeline(())
        path, rate = self._paths[observe], recording.rate
        spans = self._spans[observe].get(recording.id)
        if spans is None:
            raise InputError(f"{path} has no rows for {recording.id}. Add each test recording.")
        if abs(spans[-1].end - n_observed) > TOLERATED_FRAMES:
            raise length_mismatch(
                f"{recording.id} in {path}", spans[-1].end, "its observed part", n_observed
            )
        spans = [*spans[:-1], spans[-1]._replace(end=max(spans[-1].end, n_observed))]
        segments = (Segment(span.start / rate, span.end / rate, span.label) for span in spans)
        return Timeline(segments).until(n_observed / rate)


# --- What is kept of a fold's forecasts, for the report.


class CutForecast(NamedTuple):
    at: int
    observe: float | None
    forecast: FrameForecast
    persisting: FrameForecast


def keep_forecasts(folder: Path, test: Dataset, asked: Mapping[str, Sequence[CutForecast]]) -> None:
    """`asked` holds each recording's cuts, in order."""
    classes, outcomes = test.classes, []
    for recording in test:
        truth, own = recording.untrimmed_labels(classes), asked.get(recording.id, ())
        drawn = cuts_to_draw(len(own))
        cuts = [_to_stored_cut(one, is_drawn=index in drawn) for index, one in enumerate(own)]
        spans = spans_of(truth, classes)
        outcomes.append(Outcome(recording.id, recording.fps, len(truth), spans, cuts=cuts))
    write_outcomes(folder, outcomes)


def _to_stored_cut(asked: CutForecast, *, is_drawn: bool) -> Cut:
    at, observe, forecast, persisting = asked
    n_attending = 0 if forecast.attention is None else len(forecast.attention)
    plan = forecast.plans[0].spans if is_drawn and forecast.plans else ()
    return Cut(
        at,
        [Span(at + start, at + end, label) for start, end, label in forecast.spans],
        observe,
        next((span.label for span in persisting.spans), None),
        forecast.top.to_bins() if is_drawn and forecast.top else {},
        forecast.actions[1 : 1 + n_attending],
        [Span(at + start, at + end, label) for start, end, label in plan],
    )


# --- Scores plans, under either protocol.


def score_plans(
    asked: Iterable[tuple[Sequence[FramePlan], Indices, Mapping[Any, int]]], test: Dataset
) -> dict[str, Any]:
    """Give the mean MoC of the likeliest plans, and of those that came nearest in each window.

    For each cut, `asked` has the plans, the true future, and the frames in each cell's window.
    Where a plan has no step, it says background.
    """
    position = {name: index for index, name in enumerate(test.classes)}
    pause = next((position[name] for name in test.background if name in position), len(position))
    counts: dict[Any, Numbers] = defaultdict(lambda: np.zeros((3, len(position))))
    stated, was_nearest = [], []
    for plans, future, windows in asked:
        is_labelled = future >= 0
        if not plans or not is_labelled.any():
            continue
        said = np.array([frames_of_spans(plan.spans, 0, len(future), position) for plan in plans])
        is_right = np.where(said < 0, pause, said) == future
        for cell, n in windows.items():
            best = is_right[:, :n].sum(axis=1).argmax()
            for row, counted in enumerate((is_labelled, is_right[0], is_right[best])):
                counts[cell][row] += np.bincount(future[:n][counted[:n]], minlength=len(position))
        stated.append(plans[0].probability)
        was_nearest.append(is_right.sum(axis=1).argmax() == 0)
    cells = [own for own in counts.values() if own[0].any()]
    if not cells:
        return {}
    likeliest, best_of = (fmean(mean_recall(ratio(c[i], c[0])) for c in cells) for i in (1, 2))
    return {
        "plans": {
            "moc_mean": likeliest,
            "best_moc_mean": best_of,
            "probability": 100 * fmean(stated),
            "nearest": 100 * fmean(was_nearest),
        }
    }


# --- The papers' protocol: observe a fraction of each recording, and forecast a further one.


ByFraction = Mapping[float, Mapping[str, FrameForecast]]  # by observed fraction, then by recording


def parse_observe(observe: Any) -> tuple[float, ...]:
    fractions = tuple(sorted(set(check_value(observe, tuple[Fraction, ...], "`observe`"))))
    if not fractions or not _cells(fractions[-1]):
        raise InputError("`observe` must leave something to predict. Give fractions up to 0.9.")
    return fractions


def check_fractions(
    test: Dataset, observe: Sequence[float], recognised: RecognisedLabels | None
) -> None:
    """Find what is wrong with the test labels or the recognised ones, before any training."""
    if recognised is not None:
        for fraction, recording in itertools.product(observe, test):
            recognised.timeline(recording, fraction)
    _score_cells(
        {o: {r.id: FrameForecast.certain([]) for r in test} for o in observe}, test, recognised
    )


def score_fractions(
    forecasters: Sequence[FittedForecaster],
    test: Dataset,
    observe: Sequence[float],
    recognised: RecognisedLabels | None,
    *,
    output: Path | None = None,
) -> dict[str, Any]:
    """Each fraction is forecast by the model that was trained nearest to it, and by persist."""
    by_fraction: dict[float, dict[str, FrameForecast]] = {o: {} for o in observe}
    persisting: dict[float, dict[str, FrameForecast]] = {o: {} for o in observe}
    for o in observe:
        forecaster = min(forecasters, key=lambda model: abs(model.settings.observe - o))
        for r in track_recordings(f"Scoring, having observed {o:g}", test):
            by_fraction[o][r.id], persisting[o][r.id] = _forecast_recording(
                forecaster, r, o, recognised
            )
    if recognised is not None:
        recognised.report_unknown(forecaster.metadata.classes)
    if output is not None:
        write_forecasts(output / FORECASTS, _in_cells(by_fraction, test))
        weights = {
            f"{o:g}/{name}": forecast.attention
            for o, by_recording in by_fraction.items()
            for name, forecast in by_recording.items()
            if forecast.attention is not None
        }
        if weights:
            write_tensors(output / ATTENTION, weights)
        asked = {
            r.id: [
                CutForecast(
                    window(r.n_label_frames, o, 0)[0], o, by_fraction[o][r.id], persisting[o][r.id]
                )
                for o in observe
            ]
            for r in test
        }
        keep_forecasts(output, test, asked)

    scores, actions = _score_cells(by_fraction, test, recognised)
    baseline, baseline_actions = _score_cells(persisting, test, recognised)
    return {
        "scores": scores,
        "baseline_name": name_baseline(forecaster),
        "baseline": baseline,
        "analyses": {"scores": {"actions": actions}, "baseline": {"actions": baseline_actions}},
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


def _forecast_recording(
    forecaster: FittedForecaster,
    recording: Recording,
    observe: float,
    recognised: RecognisedLabels | None,
) -> tuple[FrameForecast, FrameForecast]:
    """The model's and persist's, up to the furthest horizon, in frames from the cut."""
    length = recording.n_label_frames
    start, end = window(length, *_cells(observe)[-1])
    if start == 0 or start == end:
        return FrameForecast.certain([]), FrameForecast.certain([])
    labels = None if recognised is None else recognised.timeline(recording, observe)
    seen, for_persist = observe_recording(forecaster, recording, start, labels)
    [forecast] = forecaster.forecast([seen], length, end - start)
    return forecast, FrameForecast.certain(for_persist.persist(end - start))


def _score_cells(
    by_fraction: ByFraction, test: Dataset, recognised: RecognisedLabels | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The SCORES, and for each observed fraction the accuracy of the first four actions."""
    classes = test.classes
    truth = {recording.id: recording.untrimmed_labels(classes) for recording in test}
    scores = score_forecasts(truth, classes, _in_cells(by_fraction, test), tail=test.options.tail)
    if recognised is not None:
        scores["signature"] += "|observed:recognised"
    actions, asked = {}, []
    for observe, by_recording in by_fraction.items():
        for name, labels in truth.items():
            start, end = window(len(labels), *_cells(observe)[-1])
            windows = {cell: window(len(labels), *cell)[1] - start for cell in _cells(observe)}
            asked.append((by_recording[name].plans or (), labels[start:end], windows))
        futures = (y[slice(*window(len(y), *_cells(observe)[-1]))] for y in truth.values())
        true = [[classes[index] for index in target_steps(future, 1)[0]] for future in futures]
        actions[f"{observe:g}"] = action_accuracy(true, [by_recording[n].actions for n in truth])
    return scores | score_plans(asked, test), actions


def _cells(observe: float) -> list[Cell]:
    return [(observe, predict) for predict in PREDICT if observe + predict <= 1 + 1e-9]


def _in_cells(by_fraction: ByFraction, test: Dataset) -> Forecasts:
    """Each forecast cut to each horizon, and counted from its recording's start."""
    forecasts: dict[Cell, dict[str, list[Span]]] = {c: {} for o in by_fraction for c in _cells(o)}
    for cell, by_recording in forecasts.items():
        for recording in test:
            start, end = window(recording.n_label_frames, *cell)
            by_recording[recording.id] = [
                Span(start + span.start, min(start + span.end, end), span.label)
                for span in by_fraction[cell[0]][recording.id].spans
                if start + span.start < end
            ]
    return forecasts
