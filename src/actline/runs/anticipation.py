"""Training and scoring forecasters on a fold, under the papers' protocol of fractions."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError
from actline.forecast.forecaster import Forecaster
from actline.forecast.observation import Observation
from actline.forecast.outlook import Outlook
from actline.forecast.settings import PERSIST, ForecasterSettings
from actline.forecast.steps import target_steps
from actline.formats.frame_spans import Cell, Forecasts, Span, write_forecasts
from actline.metrics.anticipation import OBSERVE, PREDICT, action_accuracy, window
from actline.runs.folder import RunFolder
from actline.runs.job import fit_into
from actline.runs.load import load_folder
from actline.runs.recognised import Recognised
from actline.runs.score_forecasts import score_forecasts
from actline.settings import Fraction, checked, checked_value
from actline.training.card import frames_of
from actline.training.tensor_files import write_tensors

Outlooks = Mapping[float, Mapping[str, Outlook]]  # by observed fraction, then by recording


class AnticipationJob:
    kind = "forecast"
    scoring_settings: tuple[str, ...] = ("observed_from", "observed_fingerprint")

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        own = {name.replace("-", "_"): value for name, value in settings.items()}
        self._device = device
        self._observe = checked_fractions(own.pop("observe", OBSERVE))
        folder = checked_value(own.pop("observed_from", None), str | None, "observed_from")
        self._recognised = None if folder is None else Recognised(Path(folder), self._observe)
        own = checked(ForecasterSettings, own, where)
        if folder is not None:
            own.setdefault("inputs", "labels")

        # persist is the same model whatever is observed.
        fractions = self._observe[-1:] if own.get("model") == PERSIST else self._observe
        self._forecasters = [Forecaster(**own, observe=o, device=device) for o in fractions]
        self.settings = self._forecasters[0].settings | {
            "observe": self._observe,
            "observed_from": folder,
            "observed_fingerprint": self._recognised and self._recognised.fingerprint,
        }
        self.reads_features = own.get("inputs") != "labels" and own.get("model") != PERSIST
        check_reads_labels(self._recognised, reads_features=self.reads_features)

    def check(self, train: Dataset, test: Dataset | None) -> dict[str, Any]:
        for forecaster in self._forecasters:
            _, card = forecaster._prepare(train)
        if test is not None:
            if card.feature_width is not None:
                train._subset([*train._labelled(), *test])._checked_width()
            # Scoring the baseline finds what is wrong with the test labels or the recognised ones.
            _scored(_persist(test, self._observe, self._recognised), test, self._recognised)
        used = forecaster.settings | {"observe": self._observe}
        return {"fully_labelled": forecaster._fully_labelled(train), "settings_used": used}

    def describe(self) -> str:
        used = self._forecasters[0].settings
        if used["model"] == PERSIST:
            return PERSIST
        return "{model} ({supervision} supervision, from {inputs})".format(**used)

    def train(self, train: Dataset, folder: Path, title: str, shared: Path | None) -> None:
        for forecaster in self._forecasters:
            place, name = folder, title
            if forecaster.settings["model"] != PERSIST:
                observe = f"{forecaster.settings['observe']:g}"
                place, name = folder / f"observe-{observe}", f"{title} observe {observe},"
            fit_into(forecaster, train, place, name, shared)

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        models = [load_folder(path, self._device) for path in RunFolder(folder).models(None)]
        forecasters = by_observed_fraction(models, self._observe)
        output = folder if keep_output else None
        return score_forecasters(forecasters, test, self._recognised, output=output)


def checked_fractions(observe: Any) -> tuple[float, ...]:
    fractions = tuple(sorted(set(checked_value(observe, tuple[Fraction, ...], "--observe"))))
    if not fractions or not _cells(fractions[-1]):
        raise InputError("--observe must leave something to predict. Give fractions up to 0.9.")
    return fractions


def check_reads_labels(recognised: Recognised | None, *, reads_features: bool) -> None:
    if recognised is not None and reads_features:
        raise InputError(
            "--observed-from gives labels to a forecaster, and this one reads features. "
            "Leave it out, or train with --inputs labels."
        )


def by_observed_fraction(
    models: Sequence[Any], observe: Sequence[float]
) -> dict[float, Forecaster]:
    """The model for each fraction: the one that was trained nearest to it."""
    return {o: min(models, key=lambda model: abs(model.settings["observe"] - o)) for o in observe}


def score_forecasters(
    forecasters: Mapping[float, Forecaster],
    test: Dataset,
    recognised: Recognised | None,
    *,
    output: Path | None = None,
) -> dict[str, Any]:
    """Their scores beside those of persist, which always reads labels."""
    outlooks = {
        observe: {r.id: _outlook(forecaster, r, observe, recognised) for r in test}
        for observe, forecaster in forecasters.items()
    }
    forecaster = next(iter(forecasters.values()))
    if recognised is not None:
        recognised.report_unknown(forecaster.classes)
    if output is not None:
        write_forecasts(output / "forecasts.csv", _in_cells(outlooks, test))
        weights = {
            f"{observe:g}/{name}": outlook.attention
            for observe, by_recording in outlooks.items()
            for name, outlook in by_recording.items()
            if outlook.attention is not None
        }
        if weights:
            write_tensors(output / "attention.safetensors", weights)

    scores, actions = _scored(outlooks, test, recognised)
    baseline, baseline_actions = _scored(_persist(test, outlooks, recognised), test, recognised)
    return {
        "scores": scores,
        "baseline_name": PERSIST,
        "baseline": baseline,
        "analyses": {"scores": {"actions": actions}, "baseline": {"actions": baseline_actions}},
        "parameters": sum(p.numel() for p in forecaster._state.parameters()),
    }


def _persist(test: Dataset, fractions: Iterable[float], recognised: Recognised | None) -> Outlooks:
    return {
        observe: {
            r.id: Outlook.certain(
                _labels_seen(r, observe, (), recognised).persisting(r._n_label_frames)
            )
            for r in test
        }
        for observe in fractions
    }


def _scored(
    outlooks: Outlooks, test: Dataset, recognised: Recognised | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The SCORES, and for each observed fraction the accuracy of the first four actions."""
    classes = test.classes
    truth = {recording.id: recording._truth(classes) for recording in test}
    scores = score_forecasts(truth, classes, _in_cells(outlooks, test))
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


def _outlook(
    forecaster: Forecaster, recording: Recording, observe: float, recognised: Recognised | None
) -> Outlook:
    """The forecast up to the furthest horizon, in frames from the cut."""
    card, length = forecaster._card, recording._n_label_frames
    start, end = window(length, *_cells(observe)[-1])
    if start == 0 or start == end:
        return Outlook.certain([])
    if card.feature_width is None:
        seen = _labels_seen(recording, observe, card.classes, recognised)
    else:
        source = card.recording_of(recording, None)
        seen = Observation(frames_of(source)[:start], card.classes, source.fps)
    return forecaster._outlook(seen, length, end - start)


def _labels_seen(
    recording: Recording, observe: float, classes: Sequence[str], recognised: Recognised | None
) -> Observation:
    n_observed, _ = window(recording._n_label_frames, observe, 0)
    if recognised is None:
        assert recording._timeline is not None
        timeline = recording._timeline.until(n_observed / recording._rate)
    else:
        timeline = recognised.timeline(recording, observe, n_observed)
    return Observation.of_labels(timeline, classes, recording.fps)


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
