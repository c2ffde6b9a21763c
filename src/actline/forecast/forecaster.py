"""Forecaster = method × supervision × inputs, and perhaps a segmenter."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import nn

from actline.data.dataset import Dataset
from actline.errors import InputError, notice, suggestion
from actline.forecast import recognition
from actline.forecast.backbones import BACKBONES
from actline.forecast.method import Method
from actline.forecast.observation import Observation
from actline.forecast.outlook import Outlook
from actline.forecast.paper import Paper
from actline.forecast.planner.method import Planner
from actline.forecast.preparation import needs_segmenter, prepared
from actline.forecast.result import Forecast
from actline.forecast.settings import PERSIST, PLANNER, ForecasterSettings
from actline.forecast.supervision import SUPERVISIONS
from actline.forecast.user_input import features_before, holds_labels, labels_before
from actline.forecast.visible import Visible
from actline.limits import MAX_FRAMES
from actline.metrics.planning import UNKNOWN_END
from actline.segment.segmenter import Segmenter
from actline.settings import NonNegative, Positive, Rate, checked, checked_value, choose
from actline.timeline import Timeline, frame_count
from actline.training.card import Card, Source
from actline.training.devices import pick_device
from actline.training.loop import Trainer
from actline.training.model import Model
from actline.training.model_folder import CONFIG, HELD, Stored, read_model

METHODS: dict[str, Method] = {
    PLANNER: Planner(),
    PERSIST: Method(),
    **{name: Paper(backbone) for name, backbone in BACKBONES.items()},
}

_SETTLED_IN_TRAINING = ("model", "supervision", "inputs", "attention")


class Forecaster(Model):
    """Forecasts which steps come next, and how long they last.

    With none of `model`, `supervision` and `attention` it is the project's best recipe, which on
    features trains and holds a segmenter, unless it is given one. Name any, and the rest is as in
    the paper. With `full_fraction`, only that share of the recordings (chosen by `draw`) keeps its
    labels, and the rest keep one tag, at the fraction `observe`. A `causal` one holds a causal
    segmenter, and so can be watched live.
    """

    _kind = "forecaster"
    _settings: ForecasterSettings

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
        min_updates: int = ForecasterSettings.min_updates,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        duration_weight: float = ForecasterSettings.duration_weight,
        model_options: Mapping[str, Any] | None = None,
        device: str = "auto",
    ) -> None:
        super().__init__(device)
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
            "min_updates": min_updates,
            "learning_rate": learning_rate,
            "batch_size": batch_size,
            "duration_weight": duration_weight,
            "model_options": model_options or {},
        }
        settings = ForecasterSettings(**checked(ForecasterSettings, given, "Forecaster")).named()
        assert settings.model is not None
        choose("supervision", settings.supervision or "full", SUPERVISIONS)
        self._method = choose("model", settings.model, METHODS)
        self._given = self._settings = self._method.completed(settings)
        self._given_segmenter = self._held = recognition.holdable(segmenter)

    def __repr__(self) -> str:
        s = self._settings
        return f"Forecaster(model={s.model!r}, supervision={s.supervision!r}, inputs={s.inputs!r})"

    @property
    def segmenter(self) -> Segmenter | None:
        """The segmenter that it holds, if it holds one."""
        assert self._held is None or isinstance(self._held, Segmenter)
        return self._held

    @property
    def network(self) -> nn.Module:
        """The trained module."""
        _ = self._card
        return self._state.get_submodule("network")

    def predict(
        self,
        source: Source | Timeline,
        *,
        at: float | None = None,
        horizon: float,
        fps: float | None = None,
    ) -> Forecast:
        """The `horizon` seconds after `at`, which is by default the input's end.

        `source` is a recording, a feature file or array, or for a model that reads labels an
        annotation file or a Timeline. Nothing after `at` is read, not even the length.
        """
        horizon = checked_value(horizon, Positive, "--horizon")
        at = checked_value(at, NonNegative | None, "--at")
        fps = checked_value(fps, Rate | None, "--fps")
        if known_rate := self.fps or fps:
            _horizon_frames(horizon, known_rate)  # before a long input is read
        seen, at = self._observe(source, at, fps)
        rate, reach = seen.fps, self._method.reach(self._card)
        assert rate is not None
        n_frames = _horizon_frames(horizon, rate)
        if reach is not None and horizon * rate > reach + 1:
            notice(
                f"The model was trained to look about {reach / rate:.0f} s ahead. "
                "What it says of later times is a guess."
            )

        [outlook] = self._outlooks([seen], None, n_frames)
        return outlook.in_seconds(
            at, horizon, rate, seen.timeline() if seen.is_recognised else None
        )

    def _observe(
        self, source: Source | Timeline, at: float | None, fps: float | None
    ) -> tuple[Observation, float]:
        card, feature_card = self._card, self._feature_card
        prefers_labels = self._settings.inputs == "labels"
        if feature_card is not None and not (
            card.feature_width is None and holds_labels(source, prefers_labels)
        ):
            frames, rate, at = features_before(source, feature_card, at, fps, str(self._device))
            return self._seen_in(frames, rate), at
        seen, at = labels_before(source, card, at, fps)
        for label in seen.names[len(card.classes) :] if self._settings.model != PERSIST else ():
            raise InputError(
                f"The input has the label {label!r}, which the model wasn't trained with"
                f"{suggestion(label, card.classes)}. Correct it, or train with that class."
            )
        return seen, at

    @property
    def _feature_card(self) -> Card | None:
        """That of the part which reads features: the network, or else the segmenter."""
        if self._card.feature_width is not None:
            return self._card
        if self.segmenter is None:
            return None
        card = self.segmenter._card
        return dataclasses.replace(card, fps=card.fps or self._card.fps)

    def _seen_in(self, frames: NDArray[Any], fps: float | None) -> Observation:
        """What the network is shown of the features (n, D) before a cut."""
        if self._card.feature_width is not None:
            return Observation(frames, self.classes, fps)
        assert self.segmenter is not None
        labels = recognition.recognised(self.segmenter, frames)
        return Observation.of_recognised(labels, self.segmenter.classes, self.classes, fps)

    @torch.inference_mode()
    def _outlooks(
        self, seen: Sequence[Observation], length: int | None, n_frames: int
    ) -> list[Outlook]:
        length = length if self._method.takes_length(self._settings) else None
        return self._method.outlooks(self.network.eval(), self._card, seen, length, n_frames)

    def _prepare(self, train: Dataset) -> tuple[list[Visible], Card]:
        given = self._given_segmenter
        settings = self._settings = self._given.for_data(train, has_segmenter=given is not None)
        self._fitted_card, self._held = None, given
        return prepared(train, settings, self._method, given)

    def _check(self, train: Dataset) -> Card:
        _, card = self._prepare(train)
        if (needed := self._segmenter_to_train(train, card)) is not None:
            needed[0]._prepare(needed[1])
        return card

    def _segmenter_to_train(self, train: Dataset, card: Card) -> tuple[Segmenter, Dataset] | None:
        """An untrained one with the labels that it may see, if one is needed and none is given."""
        settings = self._settings
        if self._held is not None or not needs_segmenter(settings, card):
            return None
        segmenter = Segmenter(
            causal=settings.causal,
            seed=settings.seed,
            epochs=settings.epochs,
            device=str(self._device),
        )
        return segmenter, train._subset(r for r in train if r.id in card.work_ends)

    def _fit(self, train: Dataset, trainer: Trainer) -> None:
        recordings, card = self._prepare(train)
        settings, self.history = self._settings, []
        if (needed := self._segmenter_to_train(train, card)) is not None:
            self._held = recognition.trained(*needed, trainer)
        if needs_segmenter(settings, card):
            recordings = self._pseudo_labelled(recordings, card)
        network = self._method.build(card, settings, self._device)
        self.history = self._method.train(network, recordings, card, settings, trainer)
        self._state, self._fitted_card = nn.ModuleDict({"network": network}), card

    def _pseudo_labelled(self, recordings: Sequence[Visible], card: Card) -> list[Visible]:
        segmenter, whole = self.segmenter, self._settings.uses_unlabelled
        assert segmenter is not None
        return [
            one
            if one.is_full
            else recognition.pseudo_labelled(one, segmenter, card.classes, whole=whole)
            for one in recordings
        ]

    @classmethod
    def _restore(cls, stored: Stored, device: str) -> Self:
        _check_whole(stored)
        config, folder = stored.folder / CONFIG, stored.folder / HELD
        settings = checked(ForecasterSettings, stored.settings, str(config))
        pick_device(device)  # whose faults are not the file's
        try:
            forecaster = cls(**settings, device=device)
            network = forecaster._method.build(
                stored.card, forecaster._settings, forecaster._device
            )
        except InputError as error:
            raise InputError(f"{config}: {error}") from None
        if folder.exists() or needs_segmenter(forecaster._settings, stored.card):
            forecaster._held = Segmenter._restore(read_model(folder), device, None)
        forecaster._state = nn.ModuleDict({"network": network})
        stored.fill(forecaster._state)
        forecaster._fitted_card = stored.card
        return forecaster


def _check_whole(stored: Stored) -> None:
    """Training left no choice open, and recorded the lengths in whose units the network counts."""
    ends, lengths = stored.card.work_ends, stored.card.trained_on
    is_settled = all(stored.settings.get(name) is not None for name in _SETTLED_IN_TRAINING)
    are_frames = all(
        type(n) is int and least <= n <= MAX_FRAMES
        for frames, least in ((lengths, 0), (ends, UNKNOWN_END))
        for n in frames.values()
    )
    is_measured = ends.keys() <= lengths.keys() and any(lengths[name] for name in ends)
    if not (is_settled and are_frames and is_measured):
        raise InputError(
            f"{stored.folder / CONFIG} is not a whole actline model. Restore it from a copy."
        )


def _horizon_frames(horizon: float, fps: float) -> int:
    if horizon * fps > MAX_FRAMES:
        raise InputError(
            f"--horizon {horizon:g} at {fps:g} fps is more than {MAX_FRAMES:,} frames. "
            "Give a shorter one, in seconds."
        )
    return max(frame_count(horizon, fps), 1)
