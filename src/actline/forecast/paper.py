"""The method of Zhang, Chen and Yao (BMVC 2021): any backbone, under any supervision."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from actline.errors import InputError, counted, listed, notice
from actline.forecast.backbones.base import Backbone
from actline.forecast.example_table import ExampleTable
from actline.forecast.examples import Example, cut_examples
from actline.forecast.lessons import Lessons
from actline.forecast.method import Method
from actline.forecast.observation import Observation
from actline.forecast.outlook import Outlook
from actline.forecast.settings import ForecasterSettings
from actline.forecast.snippets import OneHot
from actline.forecast.step_reading import outlook_of
from actline.forecast.steps import TRAINED_HORIZON, Steps
from actline.forecast.supervision import SUPERVISIONS
from actline.forecast.visible import Visible
from actline.settings import completed
from actline.timeline import rate_needed
from actline.training.card import Card
from actline.training.checkpoints import History
from actline.training.loop import Trainer
from actline.training.seeds import seeded
from actline.training.weight_limit import limited_weights


@dataclass(frozen=True)
class Paper(Method):
    backbone: type[Backbone]

    def reads_features(self) -> bool:
        return True

    def completed(self, settings: ForecasterSettings) -> ForecasterSettings:
        if not self.backbone.is_recursive:
            if settings.attention:
                raise InputError(
                    f"{settings.model} predicts no durations, so it has no duration attention. "
                    "Leave out --attention."
                )
            settings = dataclasses.replace(settings, attention=False)
        options = completed(self.backbone, settings.model_options, "model_options")
        return dataclasses.replace(settings, model_options=options)

    def check(
        self, recordings: Sequence[Visible], card: Card, settings: ForecasterSettings
    ) -> None:
        if self.backbone.needs_rate and card.fps is None:
            raise rate_needed(f"{settings.model} pools the last seconds of a recording, so it")
        examples = _examples(recordings, card, settings)
        if all(example.future is None for example in examples):
            none = f"No fully labelled recording (of {len(card.work_ends)}) has a label"
            if settings.length_unknown:
                raise InputError(f"{none} where the clock cuts it. Label more.")
            raise InputError(
                f"{none} at {settings.observe:.0%} of its length with a frame before it. "
                "Try another --observe, or label more."
            )
        used = {example.id for example in examples}
        unused = [r.id for r in recordings if r.id not in used]
        if unused and not settings.uses_unlabelled:
            notice(
                f"Left out: {counted(len(unused), 'recording')} ({listed(unused, 3)}). Each needs "
                "frames before its cut, and a label or tag at it."
            )

    def build(
        self, card: Card, settings: ForecasterSettings, device: torch.device, role: str = "primary"
    ) -> Backbone:
        assert settings.attention is not None
        n_classes = len(card.classes)
        with seeded(device, settings.seed, "weights", role), limited_weights():
            network = self.backbone(
                card.feature_width or n_classes,
                n_classes,
                settings.attention,
                **settings.model_options,
            )
        return network.to(device)

    def train(
        self,
        network: nn.Module,
        recordings: Sequence[Visible],
        card: Card,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, Backbone) and settings.supervision is not None
        table = ExampleTable(_examples(recordings, card, settings), network, card)
        lessons = Lessons(table, settings, trainer)

        def conditional() -> Backbone:
            module = self.build(card, settings, trainer.device, "conditional")
            module.start_for(table.summaries)
            return module

        network.start_for(table.summaries)
        SUPERVISIONS[settings.supervision](lessons, network, conditional)
        return lessons.history

    def takes_length(self, settings: ForecasterSettings) -> bool:
        return not settings.length_unknown  # or its durations are in units of the mean length

    def reach(self, card: Card) -> float:
        return TRAINED_HORIZON * card.mean_length

    def outlooks(
        self,
        network: nn.Module,
        card: Card,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[Outlook]:
        assert isinstance(network, Backbone)
        n_classes, unit = len(card.classes), length or card.mean_length
        inputs = (OneHot(x.frames, n_classes) if x.frames.ndim == 1 else x.frames for x in seen)
        summaries = np.stack([network.summarise(frames, seen[0].fps) for frames in inputs])
        steps = network(torch.tensor(summaries, device=network.device))
        each = zip(*(part.cpu() for part in steps), strict=True)
        return [outlook_of(Steps(*one), network, card, unit, n_frames) for one in each]


def _examples(
    recordings: Sequence[Visible], card: Card, settings: ForecasterSettings
) -> list[Example]:
    unit = card.mean_length if settings.length_unknown else None
    return cut_examples(recordings, settings.observe, unit, from_labels=card.feature_width is None)
