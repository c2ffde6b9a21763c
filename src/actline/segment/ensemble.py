"""The model `ensemble`: a few small dilated networks, trained on recordings as they are.

It learns the usual routine, which raises its accuracy and hides departures from it.
Activations are (B, T, channels), and masks (B, T, 1) floats.
"""

import torch
from torch import Tensor, nn

from actline.segment.network import Causal, Output, StreamState
from actline.segment.tokens import (
    Classifier,
    TokenNetwork,
    add_contrast,
    filter_into_tokens,
    make_filters,
    pad_context,
)
from actline.settings import Count, Frames, Layers, Repeats, Unit, Width
from actline.training.model import WithConstants


class Ensemble(TokenNetwork):
    """Training derives each option that is None from the data."""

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
        super().__init__(n_features, pool or 1, hop or 1)
        self.distrust = distrust or 0.0
        self.members = nn.ModuleList(
            Member(n_features, n_classes, n_layers, width, self.hop, radius or 0, self.distrust)
            for _ in range(n_members or 1)
        )

    @property
    def classifier(self) -> Classifier:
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
        x, mask = self._standardise_and_pool(features, valid)
        return (self.each()[0].add_contrast(x, mask, past) if self.hop == 1 else x), mask

    def _tokens(self, x: Tensor, mask: Tensor, past: StreamState | None) -> tuple[Tensor, Tensor]:
        """Logits (B, N, C) and embedding (B, N, H)."""
        outputs = []
        for member in self.each():
            tokens, real = filter_into_tokens(member.filters, x, mask, past)
            if self.hop > 1:
                tokens = member.add_contrast(tokens, real, past)
            outputs.append(member(tokens, real, past))
        logits = torch.stack([logits for logits, _ in outputs]).mean(dim=0)
        return logits, torch.cat([hidden for _, hidden in outputs], dim=2)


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
        self.radius, self.distrust = radius, distrust
        self.constants = {"change_gain": 2, "level_removed": 0.7}
        self.filters = make_filters(n_features, width, hop)
        self.project = nn.Linear(2 * (n_features + (width if hop > 1 else 0)), width)
        self.layers = nn.ModuleList(_Layer(width, 2**i) for i in range(n_layers))
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, n_classes)

    def add_contrast(self, x: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        """Tokens (B, N, D) -> (B, N, 2D), as far as it distrusts the features' level."""
        level, gain = (self.constants[n] * self.distrust for n in ("level_removed", "change_gain"))
        return add_contrast(x, mask, past, self, radius=self.radius, level=level, gain=gain)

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
        z = pad_context(self.norm(h) * mask, d, past, self)
        taps = torch.cat([z[:, : -2 * d], z[:, d:-d], z[:, 2 * d :]], dim=2)
        return h + self.mix(self.dilated(taps).relu())
