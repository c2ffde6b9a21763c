"""What a Forecaster asks of a way to forecast, and the trivial baseline."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from torch import nn

from actline.data.dataset import Dataset
from actline.data.metadata import ModelMetadata
from actline.errors import InputError
from actline.forecast.inputs import Observation
from actline.forecast.result import FrameForecast, FramePlan, NextAndRemaining
from actline.forecast.samples import TrainingSample
from actline.forecast.settings import ForecasterSettings
from actline.timeline import Indices
from actline.training.loop import History, Trainer

DEFAULT_FULL_FRACTION = 0.2

# Takes the labels of the frames that have come since it was last called.
Follower = Callable[[Indices], tuple[NextAndRemaining, FramePlan | None]]


class Method(abc.ABC):
    """A way to forecast. It has no state: what it learns lies in the network that it builds."""

    learns: ClassVar[bool] = True
    reads_features: ClassVar[bool] = False  # one that can't is given a segmenter's labels
    is_live: ClassVar[bool] = False  # whether it has `make_follower`
    ignored_settings: ClassVar[tuple[str, ...]] = ()
    recipes: ClassVar[tuple[str, ...]] = ()
    first_recipe: ClassVar[str | None] = None  # that of a stored model or run which names none

    @abc.abstractmethod
    def resolve(self, settings: ForecasterSettings) -> ForecasterSettings:
        """Fill in the `model_options`, and refuse settings that contradict the method."""

    @abc.abstractmethod
    def choose_defaults(self, settings: ForecasterSettings, train: Dataset) -> ForecasterSettings:
        """Make every choice that depends on the training data. `inputs` is already chosen."""

    def serves_any_fraction(self, settings: ForecasterSettings) -> bool:
        """Say whether training takes no notice of `observe`."""
        return True

    def serves_both_protocols(self, settings: ForecasterSettings) -> bool:
        """Say whether `length_unknown` only changes how a trained model is scored."""
        return False

    def takes_length(self, settings: ForecasterSettings) -> bool:
        """Say whether it was trained to be told a recording's length."""
        return True

    def check(  # noqa: B027
        self,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
    ) -> None:
        """Refuse data that it can't learn from. Labels that a segmenter will add are missing."""

    def build(
        self, metadata: ModelMetadata, settings: ForecasterSettings, device: torch.device
    ) -> nn.Module:
        """Make the untrained network."""
        return nn.Module()

    def train(
        self,
        network: nn.Module,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        return []

    def measure_reach(self, network: nn.Module, metadata: ModelMetadata) -> float | None:
        """Give how many frames ahead it was trained to look, if there is a limit."""
        return None

    @abc.abstractmethod
    def forecast(
        self,
        network: nn.Module,
        metadata: ModelMetadata,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[FrameForecast]:
        """Forecast the `n_frames` after each of a recording's cuts, in one pass of the network.

        `length` is the recording's, where the protocol gives that away.
        """

    def make_follower(self, network: nn.Module, metadata: ModelMetadata) -> Follower | None:
        """For live use, give a function that tells what is next at a cost that never grows."""
        return None


def fill_supervision(
    settings: ForecasterSettings, implied: str, *, has_weak: bool
) -> ForecasterSettings:
    """Take the `implied` supervision unless one is named. Simulate weak labels if need be."""
    supervision, fraction = settings.supervision or implied, settings.full_fraction
    if fraction is None and supervision != "full" and not has_weak:
        fraction = DEFAULT_FULL_FRACTION
    return dataclasses.replace(settings, supervision=supervision, full_fraction=fraction)


def has_weak_recordings(train: Dataset, settings: ForecasterSettings, *, untagged: bool) -> bool:
    """Say whether a recording has features but no timeline. It needs tags, unless `untagged`."""
    weak = ((r.tags or untagged) and not r.label_timeline for r in train)
    return settings.inputs == "features" and any(weak)


class PersistBaseline(Method):
    """The trivial baseline: the last label seen goes on."""

    learns = False
    name = "persist"

    def resolve(self, settings: ForecasterSettings) -> ForecasterSettings:
        if (
            settings.supervision not in (None, "full")
            or settings.attention
            or settings.model_options
        ):
            raise InputError(
                "persist learns nothing, so it takes no supervision, attention or model_options. "
                "Leave them out."
            )
        return settings

    def choose_defaults(self, settings: ForecasterSettings, train: Dataset) -> ForecasterSettings:
        return dataclasses.replace(
            settings, supervision="full", attention=False, full_fraction=None
        )

    def forecast(
        self,
        network: nn.Module,
        metadata: ModelMetadata,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[FrameForecast]:
        return [FrameForecast.certain(one.persist(n_frames)) for one in seen]
