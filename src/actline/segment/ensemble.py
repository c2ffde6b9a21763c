"""actline's own backbone: a few small dilated networks, run at the rate that the steps need.

A frame is a row of the features. A token is `pool · hop²` frames: the rate of the networks.
Activations are (B, T, channels), and masks (B, T, 1) floats.
"""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import use_fast_paths
from actline.segment.network import Causal, Network, Output, StreamState
from actline.settings import Count, Frames, Layers, Repeats, Unit, Width
from actline.training.model import WithConstants

_VALUES_IN_A_BLOCK = 500_000


class Classifier(NamedTuple):
    weight: Tensor
    bias: Tensor


class Ensemble(Network):
    """Training derives each option that is None from the data."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_members: Repeats | None = None,
        n_layers: Layers = 6,
        width: Width = 64,
        pool: Count | None = None,  # frames averaged before anything is learnt
        hop: Repeats | None = None,  # above 1, learnt filters pool hop² times more
        radius: Frames | None = None,  # of the local mean, in tokens
        distrust: Unit | None = None,  # see `Member.add_contrast`
    ) -> None:
        super().__init__()
        self.pool, self.hop, self.distrust = pool or 1, hop or 1, distrust or 0.0
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("scale", torch.ones(n_features))
        self.members = nn.ModuleList(
            Member(n_features, n_classes, n_layers, width, self.hop, radius or 0, self.distrust)
            for _ in range(n_members or 1)
        )

    @property
    def frames_per_token(self) -> int:
        return self.pool * self.hop**2

    @property
    def classifier(self) -> "Classifier":
        """The members' output layers, as one over their joined embeddings."""
        layers = [member.out for member in self.each()]
        weight = torch.cat([layer.weight for layer in layers], dim=1) / len(layers)
        return Classifier(weight, torch.stack([layer.bias for layer in layers]).mean(dim=0))

    def each(self) -> list["Member"]:
        return [member for member in self.members if isinstance(member, Member)]

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T), valid (B, T). The logits are the members' mean, as one stage."""
        x, mask = self._preprocess(features, valid, None)
        logits, embedding = self._tokens(x, mask, None)
        n_frames = features.shape[2]
        return Output(
            self._at_frames(logits, mask, n_frames)[None],
            self._at_frames(embedding, mask, n_frames),
        )

    def preprocess(self, features: Tensor) -> Tensor:
        """Unpadded features (B, D, T), as far as they can be taken without any weight."""
        return self._preprocess(features, None, None)[0]

    def classify_preprocessed(self, x: Tensor, n_frames: int) -> Tensor:
        """(B, C, T), as `forward` gives them."""
        mask = torch.ones_like(x[..., :1])
        return self._at_frames(self._tokens(x, mask, None)[0], mask, n_frames)

    def _preprocess(
        self, features: Tensor, valid: Tensor | None, past: StreamState | None
    ) -> tuple[Tensor, Tensor]:
        """What all members have in common, and its mask."""
        x = features.transpose(1, 2)
        mask = torch.ones_like(x[..., :1]) if valid is None else valid[..., None].to(x.dtype)
        if not use_fast_paths() or x.numel() <= _VALUES_IN_A_BLOCK:
            x, mask = self._pool(x, mask)
        else:  # in blocks, which fit a cache and leave no second copy of the features
            size = self.pool * max(1, _VALUES_IN_A_BLOCK // (self.pool * x.shape[2]))
            blocks = map(self._pool, x.split(size, dim=1), mask.split(size, dim=1))
            x, mask = (torch.cat(parts, dim=1) for parts in zip(*blocks, strict=True))
        return (self.each()[0].add_contrast(x, mask, past) if self.hop == 1 else x), mask

    def _pool(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return pool_frames((x - self.mean) / self.scale, mask, self.pool)

    def _tokens(self, x: Tensor, mask: Tensor, past: StreamState | None) -> tuple[Tensor, Tensor]:
        """Logits (B, N, C) and embedding (B, N, H)."""
        outputs = []
        for member in self.each():
            tokens, real = member.stem(x, mask, past)
            if self.hop > 1:
                tokens = member.add_contrast(tokens, real, past)
            outputs.append(member(tokens, real, past))
        logits = torch.stack([logits for logits, _ in outputs]).mean(dim=0)
        return logits, torch.cat([hidden for _, hidden in outputs], dim=2)

    def _at_frames(self, tokens: Tensor, mask: Tensor, n_frames: int) -> Tensor:
        _, mask = pool_frames(mask, mask, self.hop**2)
        factor = float(self.frames_per_token)
        values, share = (
            F.interpolate(z.transpose(1, 2), scale_factor=factor, mode="linear")[..., :n_frames]
            for z in (tokens * mask, mask)
        )
        return values / share.clamp(min=1e-6)  # keeps the padding out of the last real frames


class CausalEnsemble(Ensemble, Causal):
    """Each window ends at its token, where the other's is centred on it."""

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        return Causal.forward(self, features, valid)

    def advance(self, features: Tensor, past: StreamState) -> Output:
        logits, embedding = self._tokens(*self._preprocess(features, None, past), past)
        return Output(logits.transpose(1, 2)[None], embedding.transpose(1, 2))

    def preprocess(self, features: Tensor) -> Tensor:
        return self._preprocess(self.pad_start(features), None, StreamState())[0]

    def classify_preprocessed(self, x: Tensor, n_frames: int) -> Tensor:
        logits, _ = self._tokens(x, torch.ones_like(x[..., :1]), StreamState())
        return self.repeat_tokens(logits.transpose(1, 2), n_frames)


class Member(WithConstants):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        n_layers: int,
        width: int,
        hop: int,
        radius: int,
        distrust: float,
    ) -> None:
        super().__init__()
        self.hop, self.radius, self.distrust = hop, radius, distrust
        self.constants = {"change_gain": 2, "level_removed": 0.7}
        self.filters = nn.Conv1d(n_features, width, 3 * hop, hop) if hop > 1 else None
        self.project = nn.Linear(2 * (n_features + (width if hop > 1 else 0)), width)
        self.layers = nn.ModuleList(_Layer(width, 2**i) for i in range(n_layers))
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, n_classes)

    def stem(self, x: Tensor, mask: Tensor, past: StreamState | None) -> tuple[Tensor, Tensor]:
        """Pool frames into tokens. A mean would erase a raw signal, so filters go beside it."""
        if self.filters is None:
            return x, mask
        padded = F.pad(
            _pad_context(x, self.hop, past, self.filters).transpose(1, 2), (0, self.hop - 1)
        )
        responses = self.filters(padded).relu().transpose(1, 2)
        x, mask = pool_frames(x, mask, self.hop)
        return pool_frames(torch.cat([responses, x], dim=2), mask, self.hop)

    def add_contrast(self, x: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        """Tokens (B, N, D) -> (B, N, 2D). With a `past`, causally.

        As far as it distrusts the features' level, it removes their local mean (this person, this
        scene) and reads how fast they change.
        """
        x = x * mask
        previous = (past or StreamState()).prepend(x, 1, (self, "previous"), repeat=True)[:, :-1]
        change = self.constants["change_gain"] * self.distrust * (x - previous).abs()
        if self.distrust:
            total, count = (
                _moving_sum(_pad_context(z, self.radius, past, (self, name)), 2 * self.radius + 1)
                for name, z in (("total", x), ("count", mask))
            )
            x = x - self.constants["level_removed"] * self.distrust * (total / count.clamp(min=1))
        return torch.cat([x, change], dim=2)

    def forward(self, x: Tensor, mask: Tensor, past: StreamState | None) -> tuple[Tensor, Tensor]:
        """Contrasted tokens -> logits (B, N, C) and embedding (B, N, H)."""
        h = self.project(x)
        for layer in self.layers:
            h = layer(h, mask, past)
        h = self.norm(h)
        return self.out(h), h


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.dilated = nn.Linear(3 * width, width)  # a convolution of kernel 3, as one product
        self.mix = nn.Linear(width, width)

    def forward(self, h: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        d = self.dilation
        z = _pad_context(self.norm(h) * mask, d, past, self)
        taps = torch.cat([z[:, : -2 * d], z[:, d:-d], z[:, 2 * d :]], dim=2)
        return h + self.mix(self.dilated(taps).relu())


def pool_frames(x: Tensor, mask: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The mean of the real frames in each block of `size`, and the blocks' mask."""
    if size == 1:
        return x * mask, mask
    x, real = (
        F.avg_pool1d(F.pad(z.transpose(1, 2), (0, size - 1)), size).transpose(1, 2)
        for z in (x * mask, mask)
    )
    return x / real.clamp(min=1e-6), (real > 0).to(x.dtype)


def _pad_context(x: Tensor, n: int, past: StreamState | None, key: Hashable) -> Tensor:
    """With `n` rows on each side, or with a past, all of them before it."""
    return F.pad(x, (0, 0, n, n)) if past is None else past.prepend(x, 2 * n, key)


def _moving_sum(x: Tensor, size: int) -> Tensor:
    if use_fast_paths() and x.shape[1] == size:  # a live token
        return x.sum(dim=1, keepdim=True)
    # Spare channels: rows that lie a power of two apart would compete for one line of the cache.
    running = F.pad(x, (0, 16, 1, 0)).cumsum(dim=1)[..., :-16]
    return running[:, size:] - running[:, :-size]
