"""The papers' protocol: observe a fraction of each recording, and forecast a further one."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError
from actline.forecast.forecaster import Forecaster
from actline.forecast.outlook import Outlook
from actline.forecast.steps import target_steps
from actline.formats.frame_spans import Cell, Forecasts, Span, write_forecasts
from actline.metrics.anticipation import PREDICT, action_accuracy, window
from actline.runs.anticipation.kept import Asked, keep_forecasts
from actline.runs.anticipation.recognised import Recognised
from actline.runs.anticipation.shown import baseline_name, shown
from actline.runs.folder import ATTENTION, FORECASTS
from actline.runs.score_forecasts import score_forecasts
from actline.settings import Fraction, checked_value
from actline.training.tensor_files import write_tensors

Outlooks = Mapping[float, Mapping[str, Outlook]]  # by observed fraction, then by recording


def checked_fractions(observe: Any) -> tuple[float, ...]:
    fractions = tuple(sorted(set(checked_value(observe, tuple[Fraction, ...], "--observe"))))
    if not fractions or not _cells(fractions[-1]):
        raise InputError("--observe must leave something to predict. Give fractions up to 0.9.")
    return fractions


def check_fractions(test: Dataset, observe: Sequence[float], recognised: Recognised | None) -> None:
    """Find what is wrong with the test labels or the recognised ones, before any training."""
    if recognised is not None:
        for fraction, recording in itertools.product(observe, test):
            recognised.timeline(recording, fraction)
    _scored({o: {r.id: Outlook.certain([]) for r in test} for o in observe}, test, recognised)


def score_fractions(
    forecasters: Sequence[Forecaster],
    test: Dataset,
    observe: Sequence[float],
    recognised: Recognised | None,
    *,
    output: Path | None = None,
) -> dict[str, Any]:
    """Each fraction is forecast by the model that was trained nearest to it, and by persist."""
    outlooks: dict[float, dict[str, Outlook]] = {o: {} for o in observe}
    persisting: dict[float, dict[str, Outlook]] = {o: {} for o in observe}
    for o in observe:
        forecaster = min(forecasters, key=lambda model: abs(model._settings.observe - o))
        for r in test:
            outlooks[o][r.id], persisting[o][r.id] = _outlooks(forecaster, r, o, recognised)
    if recognised is not None:
        recognised.report_unknown(forecaster.classes)
    if output is not None:
        write_forecasts(output / FORECASTS, _in_cells(outlooks, test))
        weights = {
            f"{o:g}/{name}": outlook.attention
            for o, by_recording in outlooks.items()
            for name, outlook in by_recording.items()
            if outlook.attention is not None
        }
        if weights:
            write_tensors(output / ATTENTION, weights)
        asked = {
            r.id: [
                Asked(window(r._n_label_frames, o, 0)[0], o, outlooks[o][r.id], persisting[o][r.id])
                for o in observe
            ]
            for r in test
        }
        keep_forecasts(output, test, asked)

    scores, actions = _scored(outlooks, test, recognised)
    baseline, baseline_actions = _scored(persisting, test, recognised)
    return {
        "scores": scores,
        "baseline_name": baseline_name(forecaster),
        "baseline": baseline,
        "analyses": {"scores": {"actions": actions}, "baseline": {"actions": baseline_actions}},
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


def _outlooks(
    forecaster: Forecaster, recording: Recording, observe: float, recognised: Recognised | None
) -> tuple[Outlook, Outlook]:
    """The model's and persist's, up to the furthest horizon, in frames from the cut."""
    length = recording._n_label_frames
    start, end = window(length, *_cells(observe)[-1])
    if start == 0 or start == end:
        return Outlook.certain([]), Outlook.certain([])
    labels = None if recognised is None else recognised.timeline(recording, observe)
    seen, for_persist = shown(forecaster, recording, start, labels)
    [outlook] = forecaster._outlooks([seen], length, end - start)
    return outlook, Outlook.certain(for_persist.persisting(end - start))


def _scored(
    outlooks: Outlooks, test: Dataset, recognised: Recognised | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The SCORES, and for each observed fraction the accuracy of the first four actions."""
    classes = test.classes
    truth = {recording.id: recording._truth(classes) for recording in test}
    scores = score_forecasts(truth, classes, _in_cells(outlooks, test), tail=test._options.tail)
    if recognised is not None:
        scores["signature"] += "|observed:recognised"
    actions = {}
    for observe, by_recording in outlooks.items():
        futures = (y[slice(*window(len(y), *_cells(observe)[-1]))] for y in truth.values())
        true = [[classes[index] for index in target_steps(future, 1)[0]] for future in futures]
        actions[f"{observe:g}"] = action_accuracy(true, [by_recording[n].actions for n in truth])
    return scores, actions


def _cells(observe: float) -> list[Cell]:
    return [(observe, predict) for predict in PREDICT if observe + predict <= 1 + 1e-9]


def _in_cells(outlooks: Outlooks, test: Dataset) -> Forecasts:
    """Each forecast cut to each horizon, and counted from its recording's start."""
    forecasts: dict[Cell, dict[str, list[Span]]] = {c: {} for o in outlooks for c in _cells(o)}
    for cell, by_recording in forecasts.items():
        for recording in test:
            start, end = window(recording._n_label_frames, *cell)
            by_recording[recording.id] = [
                Span(start + span.start, min(start + span.end, end), span.label)
                for span in outlooks[cell[0]][recording.id].spans
                if start + span.start < end
            ]
    return forecasts
