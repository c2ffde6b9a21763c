"""What networks that never read ahead have in common."""

import abc
from collections.abc import Hashable

import torch
from torch import Tensor, nn

from actline.segment.backbones.output import Output


class Past:
    """All that a causal model keeps of the frames that it has read. Its size is fixed."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, Tensor] = {}

    def before(self, x: Tensor, n: int, key: Hashable, *, repeat: bool = False) -> Tensor:
        """x (B, T, H) after the `n` rows that last came under `key`: (B, n + T, H).

        Before the start there are zeros, or with `repeat` copies of the first row.
        """
        if (kept := self.kept.get(key)) is None:
            kept = (x[:, :1] if repeat else torch.zeros_like(x[:, :1])).expand(-1, n, -1)
        joined = torch.cat([kept, x], dim=1)
        self.kept[key] = joined[:, x.shape[1] :]
        return joined


class Causal(nn.Module, abc.ABC):
    """A whole recording is read as a stream is, in one piece, so the two can't differ.

    A step's output labels its last frame, and those after it until the next step is whole.
    """

    @property
    def frames_per_step(self) -> int:
        return 1

    @abc.abstractmethod
    def advance(self, features: Tensor, past: Past) -> Output:
        """Whole steps (B, D, T) that follow `past` -> an output for each step."""

    def led_in(self, features: Tensor) -> Tensor:
        """A recording's first frames, after enough copies to make the very first end a step."""
        lead = features[..., :1].expand(-1, -1, self.frames_per_step - 1)
        return torch.cat([lead, features], dim=2) if self.frames_per_step > 1 else features

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T). Padding lies at the end, so no real frame can read it."""
        steps = self.advance(self.led_in(features), Past())
        return Output(*(self.held(values, features.shape[2]) for values in steps))

    def held(self, steps: Tensor, n_frames: int) -> Tensor:
        """(..., N) -> (..., T)."""
        if self.frames_per_step == 1:
            return steps
        return steps[..., torch.arange(n_frames, device=steps.device) // self.frames_per_step]
