"""How actline's own networks turn frames into tokens, and tokens back into frames.

A frame is a row of the features. A token is `pool · hop²` frames: the rate at which a network runs.
Activations are (B, T, channels), and masks (B, T, 1) floats. Given a `past`, a function is causal.
"""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import use_fast_paths
from actline.segment.network import Network, StreamState

_VALUES_IN_A_BLOCK = 500_000


class Classifier(NamedTuple):
    weight: Tensor
    bias: Tensor


class TokenNetwork(Network):
    """A network that standardises its features, and reads them at the rate that the steps need."""

    mean: Tensor
    scale: Tensor

    def __init__(self, n_features: int, pool: int, hop: int) -> None:
        super().__init__()
        self.pool, self.hop = pool, hop
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("scale", torch.ones(n_features))

    @property
    def frames_per_token(self) -> int:
        return self.pool * self.hop**2

    def _standardise_and_pool(
        self, features: Tensor, valid: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """features (B, D, T) and valid (B, T) -> the means of `pool` frames, and their mask."""

        def pool(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
            return pool_frames((x - self.mean) / self.scale, mask, self.pool)

        x = features.transpose(1, 2)
        mask = torch.ones_like(x[..., :1]) if valid is None else valid[..., None].to(x.dtype)
        if not use_fast_paths() or x.numel() <= _VALUES_IN_A_BLOCK:
            return pool(x, mask)
        # In blocks, which fit a cache and leave no second copy of the features.
        size = self.pool * max(1, _VALUES_IN_A_BLOCK // (self.pool * x.shape[2]))
        rows, masks = zip(*map(pool, x.split(size, dim=1), mask.split(size, dim=1)), strict=True)
        return torch.cat(rows, dim=1), torch.cat(masks, dim=1)

    def _at_frames(self, tokens: Tensor, mask: Tensor, n_frames: int) -> Tensor:
        """(B, N, channels) -> (B, channels, T). `mask` is that of the pooled frames."""
        _, mask = pool_frames(mask, mask, self.hop**2)
        factor = float(self.frames_per_token)
        values, share = (
            F.interpolate(z.transpose(1, 2), scale_factor=factor, mode="linear")[..., :n_frames]
            for z in (tokens * mask, mask)
        )
        return values / share.clamp(min=1e-6)  # keeps the padding out of the last real frames


def pool_frames(x: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Give the mean of the real frames in each block of `size`, and the blocks' mask."""
    if size == 1:
        return x * mask, mask
    x, real = (
        F.avg_pool1d(F.pad(z.transpose(1, 2), (0, size - 1)), size).transpose(1, 2)
        for z in (x * mask, mask)
    )
    return x / real.clamp(min=1e-6), (real > 0).to(x.dtype)


def make_filters(n_features: int, width: int, hop: int) -> nn.Conv1d | None:
    return nn.Conv1d(n_features, width, 3 * hop, hop) if hop > 1 else None


def filter_into_tokens(
    filters: nn.Conv1d | None, x: Tensor, mask: Tensor, past: StreamState | None
) -> tuple[Tensor, Tensor]:
    """Pool frames into tokens. A mean would erase a raw signal, so learnt filters go before it."""
    if filters is None:
        return x, mask
    hop = filters.stride[0]
    padded = F.pad(pad_context(x, hop, past, filters).transpose(1, 2), (0, hop - 1))
    responses = filters(padded).relu().transpose(1, 2)
    x, mask = pool_frames(x, mask, hop)
    return pool_frames(torch.cat([responses, x], dim=2), mask, hop)


def add_contrast(
    x: Tensor,
    mask: Tensor,
    past: StreamState | None,
    key: Hashable,
    *,
    radius: int,
    level: float,
    gain: float,
) -> Tensor:
    """Tokens (B, N, D) -> (B, N, 2D): less `level` of their local mean, and their rate of change.

    The local mean is what belongs to this person and this scene, and not to the step.
    """
    x = x * mask
    previous = (past or StreamState()).prepend(x, 1, (key, "previous"), repeat=True)[:, :-1]
    change = gain * (x - previous).abs()
    if level:
        x = x - level * average_locally(x, mask, radius, past, key)
    return torch.cat([x, change], dim=2)


def average_locally(
    x: Tensor, mask: Tensor, radius: int, past: StreamState | None, key: Hashable
) -> Tensor:
    """Give the mean of the real tokens within `radius` of each. `x` is zero in the padding."""
    if past is None and use_fast_paths() and x.shape[1] <= radius + 1:  # each reaches all
        return x.sum(dim=1, keepdim=True) / mask.sum(dim=1, keepdim=True).clamp(min=1)
    total, count = (
        _moving_sum(pad_context(z, radius, past, (key, name)), 2 * radius + 1)
        for name, z in (("total", x), ("count", mask))
    )
    return total / count.clamp(min=1)


def pad_context(x: Tensor, n: int, past: StreamState | None, key: Hashable) -> Tensor:
    """Add `n` rows on each side, or with a past, all of them before it."""
    return F.pad(x, (0, 0, n, n)) if past is None else past.prepend(x, 2 * n, key)


def _moving_sum(x: Tensor, size: int) -> Tensor:
    if use_fast_paths() and x.shape[1] == size:  # a live token
        return x.sum(dim=1, keepdim=True)
    # Spare channels: rows that lie a power of two apart would compete for one line of the cache.
    running = F.pad(x, (0, 16, 1, 0)).cumsum(dim=1)[..., :-16]
    return running[:, size:] - running[:, :-size]
