"""The Forecaster, which joins a method, a supervision and perhaps a segmenter."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from actline.data.dataset import Dataset
from actline.data.model_input import Source
from actline.data.recording import Recording
from actline.devices import pick_device
from actline.errors import InputError, notice, suggest_spelling
from actline.forecast.fitting import (
    FittedForecaster,
    PreparedForecaster,
    prepare_forecaster,
    resolve_forecaster_settings,
)
from actline.forecast.inputs import (
    Observation,
    holds_labels,
    read_features_before,
    read_labels_before,
)
from actline.forecast.planner_training import PLANS_RECIPE
from actline.forecast.result import Forecast
from actline.forecast.settings import ForecasterSettings
from actline.limits import MAX_FRAMES
from actline.progress import Listener, report_to
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import CUSTOM, Segmenter
from actline.settings import NonNegative, Positive, Rate, check_value
from actline.timeline import Timeline, frame_count
from actline.training.model import Model


class Forecaster(Model[FittedForecaster]):
    """Forecasts which steps come next, and how long they last.

    With none of `model`, `supervision` and `attention` named, it is actline's default, the
    planner. That reads the labels so far, so on features it also trains a segmenter and holds it.
    Name any of the three, and the rest is as in the weakly supervised anticipation paper.

    Args:
        model: "planner", the baseline "persist", or one of the paper's backbones: "lstm",
            "one-shot" or "aggregates".
        supervision: How weakly labelled recordings, which have tags but no timeline, are used:
            "full", "subset", "weak-labels", "pseudo", "linear", "adaptive" or "segmenter".
        inputs: "features" or "labels". By default it reads features where the data have any.
        segmenter: A trained `Segmenter` to hold, in place of training one.
        attention: Whether the backbone has duration attention. By default it has wherever
            there are pseudo-labels.
        observe: The fraction of each recording that is seen before the forecast, in training.
        length_unknown: Train on cuts made on a clock, as in real use, and not at a fraction.
        causal: Hold a causal segmenter, so that a `Watcher` can forecast live.
        full_fraction: Keep the labels of only this share of the recordings. Each of the others
            keeps one tag, at `observe`. This simulates weak labels for a benchmark.
        draw: Chooses which recordings keep their labels.
        seed: Fixes the first weights and every random choice of training.
        epochs: The epochs of every stage of training. By default each stage has its own.
        recipe: How one of the paper's backbones is trained: "many-cuts", which is the default,
            "paper" for the paper's literal schedule, or "paper-lengthened". The planner has
            "plans", and "moments" for a stored run that gives no plans.
        min_updates: Under "paper-lengthened", the paper's schedule waits for this many updates
            before its rate drops. Changing it chooses that recipe.
        learning_rate: Adam's learning rate. By default it is the model's own.
        batch_size: How many fully labelled recordings, or cuts of them, make one update.
        duration_weight: The weight of the durations in the paper's loss.
        attention_weight: The weight of the regulariser of duration attention. By default it is 1.
        model_options: Keyword arguments of the network, such as `{"width": 64}`.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Example:
        `actline.Forecaster().fit(dataset).predict("new.mp4", at=60, horizon=120)`
    """

    _given_segmenter: FittedSegmenter | None = None

    def __init__(
        self,
        model: str | None = None,
        supervision: str | None = None,
        inputs: str | None = None,
        *,
        segmenter: Segmenter | None = None,
        attention: bool | None = None,
        observe: float = ForecasterSettings.observe,
        length_unknown: bool = False,
        causal: bool = False,
        full_fraction: float | None = None,
        draw: int = 0,
        seed: int = 0,
        epochs: int | None = None,
        recipe: str | None = None,
        min_updates: int = ForecasterSettings.min_updates,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        duration_weight: float = ForecasterSettings.duration_weight,
        attention_weight: float | None = None,
        model_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        given = {
            "model": model,
            "supervision": supervision,
            "inputs": inputs,
            "attention": attention,
            "observe": observe,
            "length_unknown": length_unknown,
            "causal": causal,
            "full_fraction": full_fraction,
            "draw": draw,
            "seed": seed,
            "epochs": epochs,
            "recipe": recipe,
            "min_updates": min_updates,
            "learning_rate": learning_rate,
            "batch_size": batch_size,
            "duration_weight": duration_weight,
            "attention_weight": attention_weight,
            "model_options": model_options or {},
        }
        super().__init__(resolve_forecaster_settings(given, "Forecaster"), pick_device(device))
        self._given_segmenter = check_holdable(segmenter)

    def __repr__(self) -> str:
        return "Forecaster(model={model!r}, supervision={supervision!r}, inputs={inputs!r})".format(
            **self.settings
        )

    @property
    def segmenter(self) -> Segmenter | None:
        """The segmenter that turns features into labels for it, if it holds one."""
        held = self._fitted.segmenter if self._fitted else self._given_segmenter
        return None if held is None else Segmenter.wrap(held)

    def predict(
        self,
        source: Source | Timeline,
        *,
        at: float | None = None,
        horizon: float,
        fps: float | None = None,
        progress: Listener = False,
    ) -> Forecast:
        """Forecast the `horizon` seconds that follow the moment `at`.

        Nothing after `at` is read, not even the recording's length.

        Args:
            source: A `Recording`, the path of a video or a feature file, or an array (T, D). A
                forecaster that reads labels also takes an annotation file or a `Timeline`.
            at: The moment to forecast from, in seconds. By default it is the input's end.
            horizon: How many seconds ahead to look.
            fps: The rate of the input's frames, if the model has none. It never resamples.
            progress: Whether to show a video's extraction on stderr, or a function that takes a
                `Progress`.
        """
        horizon = check_value(horizon, Positive, "`horizon`")
        at = check_value(at, NonNegative | None, "`at`")
        fps = check_value(fps, Rate | None, "`fps`")
        if known_rate := self.fps or fps:
            _horizon_frames(horizon, known_rate)  # before a long input is read
        fitted = self.fitted
        with report_to(progress):
            seen, at, unfamiliar = self._observe(source, at, fps)
        rate, reach = seen.fps, fitted.method.measure_reach(fitted.network, fitted.metadata)
        assert rate is not None
        n_frames = _horizon_frames(horizon, rate)
        if reach is not None and horizon * rate > reach + 1:
            notice(
                f"The model was trained to look about {reach / rate:.0f} s ahead. "
                "What it says of later times is a guess."
            )

        [forecast] = fitted.forecast([seen], None, n_frames)
        so_far = seen.timeline() if seen.is_recognised else None
        result = forecast.in_seconds(at, horizon, rate, so_far)
        outrun = fitted.check_outrun(len(seen.frames), rate)
        return dataclasses.replace(result, unfamiliar=unfamiliar, outrun=outrun)

    def _observe(
        self, source: Source | Timeline, at: float | None, fps: float | None
    ) -> tuple[Observation, float, Timeline | None]:
        """Give what the network reads, the moment of the forecast, and any unfamiliar stretches."""
        fitted = self.fitted
        metadata, feature_metadata = fitted.metadata, fitted.feature_metadata
        prefers_labels = fitted.settings.inputs == "labels"
        if feature_metadata is not None and not (
            metadata.feature_width is None and holds_labels(source, prefers_labels)
        ):
            frames, rate, at = read_features_before(
                source, feature_metadata, at, fps, str(self._device)
            )
            seen, unfamiliar = fitted.observe_features(frames, rate), None
            if fitted.segmenter is not None:
                unfamiliar = fitted.segmenter.find_unfamiliar(
                    Recording("The input", frames, fps=rate)
                )
            return seen, at, unfamiliar
        gives_plans = fitted.settings.recipe == PLANS_RECIPE  # which begin with the current step
        seen, at = read_labels_before(source, metadata, at, fps, keeps_latest=gives_plans)
        for label in seen.names[len(metadata.classes) :] if fitted.method.learns else ():
            raise InputError(
                f"The input has the label {label!r}, which the model wasn't trained with"
                f"{suggest_spelling(label, metadata.classes)}. Correct it, or train with that "
                "class."
            )
        return seen, at, None

    # The rest is for actline's own use.

    def prepare(self, train: Dataset) -> PreparedForecaster:
        return prepare_forecaster(self._requested, train, self._device, self._given_segmenter)

    def _select_needing_features(self, train: Dataset) -> Dataset:
        return train[:0] if self._requested.inputs == "labels" else train


def check_holdable(segmenter: object) -> FittedSegmenter | None:
    if segmenter is None:
        return None
    if not isinstance(segmenter, Segmenter):
        raise InputError(
            f"segmenter= takes a trained Segmenter, not a {type(segmenter).__name__}. "
            "Pass actline.load(path)."
        )
    if segmenter.settings["model"] == CUSTOM:
        raise InputError(
            "A forecaster can't hold a segmenter built on your own module, since a saved model "
            "holds no code. Forecast from the timelines that it predicts instead."
        )
    return segmenter.fitted  # which training the caller's again leaves as it is


def _horizon_frames(horizon: float, fps: float) -> int:
    if horizon * fps > MAX_FRAMES:
        raise InputError(
            f"`horizon={horizon:g}` at {fps:g} fps is more than {MAX_FRAMES:,} frames. "
            "Give a shorter one, in seconds."
        )
    return max(frame_count(horizon, fps), 1)
