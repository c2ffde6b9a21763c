"""Forecaster = backbone × supervision × inputs."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from actline.data.dataset import Dataset
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.forecast.backbones import BACKBONES
from actline.forecast.backbones.base import Backbone
from actline.forecast.examples import (
    Example,
    cut_examples,
    draw_fully_labelled,
    one_hot,
)
from actline.forecast.lessons import Lessons
from actline.forecast.observation import Observation, observe
from actline.forecast.outlook import Outlook
from actline.forecast.result import Forecast, Step
from actline.forecast.settings import PERSIST, ForecasterSettings
from actline.forecast.steps import TRAINED_HORIZON
from actline.forecast.supervision import SUPERVISIONS
from actline.settings import NonNegative, Positive, checked, checked_value, choose, completed
from actline.timeline import Timeline, frame_count, rate_needed
from actline.training.card import Card, Source
from actline.training.loop import Trainer
from actline.training.model import Model
from actline.training.model_folder import Stored
from actline.training.seeds import seeded


class Forecaster(Model):
    """Forecasts which steps come next, and how long they last.

    It trains on each recording cut at the fraction `observe`. With `full_fraction`, only that
    share of the recordings (chosen by `draw`) keeps its future, and the rest keep one tag.
    Settings left as None follow from the training data and the paper.
    """

    _kind = "forecaster"
    _settings: ForecasterSettings

    def __init__(
        self,
        model: str | None = None,
        supervision: str | None = None,
        inputs: str | None = None,
        *,
        attention: bool | None = None,
        observe: float = ForecasterSettings.observe,
        full_fraction: float | None = None,
        draw: int = 0,
        seed: int = 0,
        epochs: int | None = None,
        min_updates: int = ForecasterSettings.min_updates,
        learning_rate: float = ForecasterSettings.learning_rate,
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
        settings = ForecasterSettings(**checked(ForecasterSettings, given, "Forecaster"))
        choose("supervision", settings.supervision or "full", SUPERVISIONS)
        self._backbone = choose("model", settings.model or "lstm", {PERSIST: None, **BACKBONES})
        if self._backbone is not None:
            options = completed(self._backbone, settings.model_options, "model_options")
            settings = dataclasses.replace(settings, model_options=options)
            if not self._backbone.is_recursive:
                if attention:
                    raise InputError(
                        f"{model} predicts no durations, so it has no duration attention. "
                        "Leave out --attention."
                    )
                settings = dataclasses.replace(settings, attention=False)
        self._given = self._settings = settings

    def __repr__(self) -> str:
        s = self._settings
        return f"Forecaster(model={s.model!r}, supervision={s.supervision!r}, inputs={s.inputs!r})"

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
        card = self._card
        observation, at = observe(source, card, at, checked_value(fps, Positive | None, "--fps"))
        rate = observation.fps
        assert rate is not None
        # The paper's durations are fractions of the recording, whose length a user doesn't know.
        unit = float(np.mean(list(card.trained_on.values())))
        if self._backbone is not None:
            self._check_known(observation)
            if horizon * rate > TRAINED_HORIZON * unit + 1:
                notice(
                    f"The model was trained to look about {TRAINED_HORIZON * unit / rate:.0f} s "
                    "ahead. What it says of later times is a guess."
                )

        outlook = self._outlook(observation, unit, max(frame_count(horizon, rate), 1))
        edges = [*(at + span.start / rate for span in outlook.spans), at + horizon]
        segments = tuple(
            Step(span.label, *times, probability)
            for span, times, probability in zip(
                outlook.spans, itertools.pairwise(edges), outlook.probabilities, strict=True
            )
        )
        return Forecast(at=at, horizon=horizon, segments=segments, next=outlook.next)

    def _check_known(self, observation: Observation) -> None:
        for label in observation.names[len(self.classes) :]:
            raise InputError(
                f"The input has the label {label!r}, which the model wasn't trained with"
                f"{suggestion(label, self.classes)}. Correct it, or train with that class."
            )

    @torch.no_grad()
    def _outlook(self, observation: Observation, unit: float, n_frames: int) -> Outlook:
        frames, classes = observation.frames, self.classes
        if self._backbone is None:
            return Outlook.certain(observation.persisting(n_frames))
        inputs = one_hot(frames, len(classes)) if frames.ndim == 1 else frames
        network = self._state.network
        assert isinstance(network, Backbone)
        summary = torch.from_numpy(network.summarise(inputs, observation.fps))
        steps = network.eval()(summary[None].to(self._device))
        return Outlook.of(steps, network, classes, unit, n_frames)

    def _fully_labelled(self, train: Dataset) -> list[str]:
        settings = self._given.for_data(train)
        return draw_fully_labelled(train, settings.full_fraction, settings.draw)

    def _prepare(self, train: Dataset) -> tuple[list[Example], Card]:
        """All that can refuse the data or the settings."""
        settings = self._settings = self._given.for_data(train)
        assert settings.supervision is not None
        self._fitted_card = None
        full = set(self._fully_labelled(train))
        if not full:
            raise InputError(
                f"{train._name}: no training recording has a timeline. "
                "Label at least a few in full, in groundTruth/ or annotations/."
            )
        if self._backbone is None:
            return [], Card.of(train._labelled(), train._labelled().frame_counts(), None)

        if self._backbone.needs_rate and train.fps is None:
            raise rate_needed(f"{settings.model} pools the last seconds of a recording, so it")
        from_labels = settings.inputs == "labels"
        uses_weak = SUPERVISIONS[settings.supervision].uses_weak
        known = train._subset(r for r in train if r._timeline or r.tags)
        width = None if from_labels else known._checked_width()
        examples, class_frames = cut_examples(
            known, full, settings.observe, from_labels=from_labels, with_weak=uses_weak
        )
        n_weak = sum(example.future is None for example in examples)
        if n_weak == len(examples):
            raise InputError(
                f"{train._name}: none of {counted(len(full), 'fully labelled recording')} has a "
                f"label at {settings.observe:.0%} of its length with a frame before it. "
                "Try another --observe, or label more."
            )
        if uses_weak and n_weak == 0:
            raise InputError(
                f"--supervision {settings.supervision} learns from weakly labelled recordings, and "
                "there are none. Lower --full-fraction, add a tags.csv, or use --supervision full."
            )
        used = {example.id for example in examples}
        if unused := [r.id for r in known if r.id not in used and (uses_weak or r.id in full)]:
            notice(
                f"Left out: {counted(len(unused), 'recording')} ({listed(unused, 3)}). Each needs "
                f"{'labels' if from_labels else 'frames'} before its cut, and a label or tag at it."
            )
        return examples, Card.of(known, class_frames, width)

    def _fit(self, train: Dataset, trainer: Trainer) -> None:
        examples, card = self._prepare(train)
        if self._backbone is not None:
            primary, conditional = self._build(card, "primary"), self._build(card, "conditional")
            lessons = Lessons(examples, primary, card, self._settings, trainer)
            for module in (primary, conditional):
                module.start_for(lessons.summaries)
            assert self._settings.supervision is not None
            SUPERVISIONS[self._settings.supervision].train(lessons, primary, conditional)
            self._state, self.history = nn.ModuleDict({"network": primary}), lessons.history
        self._fitted_card = card

    def _build(self, card: Card, role: str) -> Backbone:
        settings, n_classes = self._settings, len(card.classes)
        assert self._backbone is not None and settings.attention is not None
        with seeded(self._device, settings.seed, "weights", role):
            width = card.feature_width or n_classes
            network = self._backbone(width, n_classes, settings.attention, **settings.model_options)
        return network.to(self._device)

    @classmethod
    def _restore(cls, stored: Stored, device: str) -> Self:
        settings = checked(ForecasterSettings, stored.settings, str(stored.folder))
        forecaster = cls(**settings, device=device)
        if forecaster._backbone is not None:
            forecaster._state = nn.ModuleDict(
                {"network": forecaster._build(stored.card, "primary")}
            )
        stored.fill(forecaster._state)
        forecaster._fitted_card = stored.card
        return forecaster
