"""What a Forecaster asks of a way to forecast, and the trivial one."""

from collections.abc import Callable, Sequence

import torch
from torch import nn

from actline.forecast.observation import Observation
from actline.forecast.outlook import Outlook, Prospect
from actline.forecast.settings import ForecasterSettings
from actline.forecast.visible import Visible
from actline.timeline import Indices
from actline.training.card import Card
from actline.training.checkpoints import History
from actline.training.loop import Trainer

# Takes the labels of the frames that have come since it was last called.
Follower = Callable[[Indices], Prospect]


class Method:
    """As it stands this is persist: the last label seen goes on. Others override what differs."""

    def reads_features(self) -> bool:
        """Whether its network can. One that can't is given a segmenter's labels."""
        return False

    def completed(self, settings: ForecasterSettings) -> ForecasterSettings:
        """With its `model_options` filled in. Refuses the settings that it has no use for."""
        return settings

    def check(
        self, recordings: Sequence[Visible], card: Card, settings: ForecasterSettings
    ) -> None:
        """Refuse data that it can't learn from. Labels that a segmenter will add are missing."""

    def build(self, card: Card, settings: ForecasterSettings, device: torch.device) -> nn.Module:
        """The untrained network."""
        return nn.Module()

    def train(
        self,
        network: nn.Module,
        recordings: Sequence[Visible],
        card: Card,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        return []

    def takes_length(self, settings: ForecasterSettings) -> bool:
        """Whether it was trained to be told a recording's length."""
        return True

    def reach(self, card: Card) -> float | None:
        """How many frames ahead it was trained to look, if there is a limit."""
        return None

    def outlooks(
        self,
        network: nn.Module,
        card: Card,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[Outlook]:
        """The `n_frames` after each of a recording's cuts, from one pass of the network.

        `length` is the recording's, where the protocol gives that away.
        """
        return [Outlook.certain(one.persisting(n_frames)) for one in seen]

    def follower(self, network: nn.Module, card: Card) -> Follower | None:
        """For live use, if it can tell what is next at a cost that doesn't grow with time."""
        return None
