"""What the training and the Forecaster ask of a backbone."""

import abc
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.forecast.snippets import Frames
from actline.forecast.steps import FUTURE_STEPS, Steps, step_ends, target_steps
from actline.timeline import Indices


class Backbone(nn.Module, abc.ABC):
    """Built as `Backbone(n_features, n_classes, attention, **options)`."""

    n_future: int = FUTURE_STEPS
    needs_rate: ClassVar[bool] = False
    # If not, its steps are fixed times: it has no durations to learn, and so no duration attention.
    is_recursive: ClassVar[bool] = True

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abc.abstractmethod
    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        """Observed frames (n, D) -> the input of `forward`, (N, D). Pool them with `snippets`."""

    @abc.abstractmethod
    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        """summary (B, N, D). Given each recording's `tag` (B,), it is the conditional module."""

    def start_for(self, summaries: Tensor) -> None:
        """Suit the untrained weights to the training inputs (E, N, D), where that matters.

        They are on the host, and may be too large to copy.
        """

    def targets(self, future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
        """The class and duration that each step should give for a window's labels."""
        return target_steps(future, unit)

    def ends(self, durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
        return step_ends(durations, unit, n_frames)
