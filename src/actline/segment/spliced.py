"""The default network, which is built to report what happened and not what usually happens.

It joins two kinds of member. A few small dilated networks read each token in its context; they are
trained on spliced recordings, so that they expect departures. One linear member reads each token
alone, and so cannot learn a routine. `spliced_training` trains both.

B batch, M members, N tokens, D features, H width, C classes.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import at_least_float32, use_fast_paths
from actline.segment import kernels
from actline.segment.network import Causal, Output, StreamState
from actline.segment.tokens import (
    Classifier,
    TokenNetwork,
    add_contrast,
    average_locally,
    filter_into_tokens,
    make_filters,
    pad_context,
)
from actline.settings import Count, Frames, Layers, Repeats, Unit, Width
from actline.training.model import WithConstants

_LINEAR_MARGIN = 3.5  # how far its logit for a class's mean lies above the others, up to 18 classes
_LINEAR_SHRINKAGE = 0.05
_NEVER = -20.0  # the logit of a class that training never showed


class SplicedEnsemble(TokenNetwork, WithConstants):
    """Training derives each option that is None from the data."""

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        vigilance: Unit = 0.7,  # at 0 it expects the usual routine, and at 1 any departure
        n_members: Repeats | None = None,
        n_layers: Layers = 6,
        width: Width | None = None,
        pool: Count | None = None,  # frames averaged before anything is learnt
        hop: Repeats | None = None,  # above 1, learnt filters pool hop² times more
        radius: Frames | None = 64,  # of the local mean, in tokens
        distrust: Unit | None = None,  # of the features' level, which a new recording may shift
    ) -> None:
        super().__init__(n_features, pool or 1, hop or 1)
        self.vigilance, self.radius, self.distrust = vigilance, radius or 0, distrust or 0.0
        self.constants = {
            "change_gain": 2,
            "spliced_level_removed": 0.3,
            "soft_limit": 3,
            "linear_share": 1.1,
        }
        width = width or 48
        self.filters = make_filters(n_features, width, self.hop)
        n_inputs = 2 * (n_features + (width if self.hop > 1 else 0))
        self.members = Members(n_members or 1, n_inputs, n_classes, n_layers, width)
        self.linear = LinearMember(n_features, n_classes)

    @property
    def classifier(self) -> Classifier:
        """All output layers, as one over the embedding. That ends in the linear member's logits."""
        out, share = self.members.out, self.linear_share
        weight, bias = out.weight.flatten(0, 1).T / len(out.weight), out.bias.mean(dim=(0, 1))
        passed = torch.eye(len(bias), dtype=bias.dtype, device=bias.device)
        return Classifier(torch.cat([(1 - share) * weight, share * passed], 1), (1 - share) * bias)

    @property
    def linear_share(self) -> float:
        """Single tokens get a say as far as they tell the classes apart, as `distrust` measures."""
        return min(self.constants["linear_share"] * self.vigilance, 0.9) * self.distrust

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T), valid (B, T). The logits are the members' mean, as one stage."""
        x, mask = self._standardise_and_pool(features, valid)
        logits, embedding = (
            self._at_frames(tokens, mask, features.shape[2])
            for tokens in self.classify(x, mask, None, is_padded=valid is not None)
        )
        return Output(logits[None], embedding)

    def classify(
        self, x: Tensor, mask: Tensor, past: StreamState | None, *, is_padded: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Pooled frames (B, L, D) -> logits (B, N, C) and embedding (B, N, M·H + C)."""
        tokens, mask = filter_into_tokens(self.filters, x, mask, past)
        inputs = self.add_contrast(tokens, mask, past)
        each, hidden = self.members(inputs, mask if is_padded else None, past)
        in_context, share = each.mean(dim=0), self.linear_share
        alone = self.linear(tokens[..., -x.shape[2] :], in_context.softmax(dim=2), mask, past)
        embedding = torch.cat([hidden.permute(1, 2, 0, 3).flatten(2), alone], dim=2)
        return (1 - share) * in_context + share * alone, embedding

    def add_contrast(self, tokens: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        """Tokens (B, N, D) -> what the members read, (B, N, 2D). Outliers are drawn in."""
        limit, gain = self.constants["soft_limit"], self.constants["change_gain"]
        level = self.constants["spliced_level_removed"] * self.distrust
        tokens = limit * torch.tanh(tokens / limit)
        return add_contrast(tokens, mask, past, self, radius=self.radius, level=level, gain=gain)


class CausalSplicedEnsemble(SplicedEnsemble, Causal):
    """Each window ends at its token, where the other's is centred on it.

    It also learns to label a few earlier tokens again, with hindsight, for use with a lag.
    """

    RECALLED = (1, 2, 4, 8)  # how many tokens back

    def __init__(self, n_features: int, n_classes: int, **options: Any) -> None:
        super().__init__(n_features, n_classes, **options)
        n_members, width, _ = self.members.out.weight.shape
        self.hindsight = nn.ModuleList(
            StackedLinear(n_members, width, n_classes) for _ in self.RECALLED
        )

    def recall(self, embedding: Tensor, past: StreamState) -> Tensor:
        """Each token's embedding (B, N, M·H + C) -> the logits of those before it, (B, N, K, C)."""
        n_members, width, _ = self.members.out.weight.shape
        hidden, alone = embedding.tensor_split([n_members * width], dim=2)
        hidden = hidden.unflatten(2, (n_members, width)).permute(2, 0, 1, 3)
        alone, share = past.prepend(alone, max(self.RECALLED), self.hindsight), self.linear_share
        earlier = [alone[:, max(self.RECALLED) - n_back : -n_back] for n_back in self.RECALLED]
        in_context = torch.stack([head(hidden).mean(dim=0) for head in self.hindsight], dim=2)
        return (1 - share) * in_context + share * torch.stack(earlier, dim=2)

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        return Causal.forward(self, features, valid)

    def advance(self, features: Tensor, past: StreamState) -> Output:
        logits, embedding = self.classify(*self._standardise_and_pool(features, None), past)
        return Output(logits.transpose(1, 2)[None], embedding.transpose(1, 2))


# --- The members that read the context. Their weights are stacked, so that they run as one.


class Members(nn.Module):
    """M networks of dilated residual layers, which all read the same input."""

    def __init__(
        self, n_members: int, n_inputs: int, n_classes: int, n_layers: int, width: int
    ) -> None:
        super().__init__()
        self.project = StackedLinear(n_members, n_inputs, width)
        self.layers = nn.ModuleList(Layer(n_members, width, 2**i) for i in range(n_layers))
        self.out = StackedLinear(n_members, width, n_classes)

    def each_layer(self) -> list["Layer"]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def forward(
        self, x: Tensor, mask: Tensor | None, past: StreamState | None
    ) -> tuple[Tensor, Tensor]:
        """x (B, N, inputs) -> each member's logits (M, B, N, C) and embedding (M, B, N, H)."""
        # A past in training is empty: it only asks for causal layers.
        if use_fast_paths() and mask is None and (past is None or self.training):
            return kernels.run_members(self, x, is_causal=past is not None)
        h = self.project(x[None])
        for layer in self.layers:
            h = layer(h, mask, past)
        h = F.layer_norm(h, [self.out.weight.shape[1]])
        return self.out(h), h


class Layer(nn.Module):
    def __init__(self, n_members: int, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.dilated = StackedLinear(n_members, 3 * width, width)  # a convolution of kernel 3
        self.mix = StackedLinear(n_members, width, width)

    def forward(self, h: Tensor, mask: Tensor | None, past: StreamState | None) -> Tensor:
        d = self.dilation
        z = pad_context((h if mask is None else h * mask).flatten(0, 1), d, past, self)
        taps = torch.cat([z[:, : -2 * d], z[:, d:-d], z[:, 2 * d :]], dim=2)
        taps = taps.reshape(h.shape[0], h.shape[1], -1, taps.shape[2])
        return h + self.mix(self.dilated(taps).relu())


class StackedLinear(nn.Module):
    """An `nn.Linear` for each member: (M, B, N, inputs) -> (M, B, N, outputs)."""

    def __init__(self, n_members: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(n_members, n_inputs, n_outputs))
        self.bias = nn.Parameter(torch.empty(n_members, 1, n_outputs))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -1 / math.sqrt(n_inputs), 1 / math.sqrt(n_inputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight[:, None] + self.bias[:, None]


# --- The member that reads each token alone.


class LinearMember(WithConstants):
    """A linear discriminant, on tokens from which the recording's own offset and gain are removed.

    A recording's mean also depends on which steps it holds. So the part of it that the other
    members' labels explain is partly kept, and a long stall is not taken for a change of scene.
    """

    centres: Tensor  # (C, D): each class's mean token
    variances: Tensor  # (2, D): within a class and recording, and between the classes
    weight: Tensor  # (D, C)
    bias: Tensor  # (C,)

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.constants = {"linear_radius": 448, "explained_kept": 0.35, "least_variance": 0.02}
        self.register_buffer("centres", torch.zeros(n_classes, n_features))
        self.register_buffer("variances", torch.ones(2, n_features))
        self.register_buffer("weight", torch.zeros(n_features, n_classes))
        self.register_buffer("bias", torch.zeros(n_classes))

    def forward(self, x: Tensor, probs: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        """Tokens (B, N, D), and the other members' probabilities (B, N, C) -> logits (B, N, C)."""
        return self.adapt(x, probs, mask, past) @ self.weight + self.bias

    def adapt(self, x: Tensor, probs: Tensor, mask: Tensor, past: StreamState | None) -> Tensor:
        """Give the tokens as if the usual person had done this work, and all of one length."""
        least_kept, least = self.constants["explained_kept"], self.constants["least_variance"]
        x, radius = at_least_float32(x), int(self.constants["linear_radius"])
        mean, squares, shares = (
            average_locally(values * mask, mask, radius, past, (self, name))
            for name, values in (("mean", x), ("squares", x * x), ("shares", probs))
        )
        # The fewer steps a recording holds, the less its mean says of the scene.
        kept = least_kept + (1 - least_kept) * shares.square().sum(dim=2, keepdim=True)
        explained = shares @ self.centres
        between = shares @ self.centres.square() - explained.square()
        expected = self.variances[0] + kept * between.relu() + (1 - kept) * self.variances[1]
        gain = ((expected + least) / ((squares - mean.square()).relu() + least)).sqrt()
        x = gain * (x - mean) + kept * explained
        return x / (x.square().mean(dim=2, keepdim=True) + 1e-3).sqrt()

    def fit_discriminant(self, x: Tensor, labels: Tensor) -> None:
        """Set the weights from adapted tokens (N, D) and their labels (N,)."""
        counts = torch.bincount(labels, minlength=len(self.bias))
        seen, shares = counts > 0, counts / len(labels)
        means = x.new_zeros(self.centres.shape).index_add_(0, labels, x)
        means /= counts.clamp(min=1)[:, None]
        rest = x - means[labels]
        covariance = rest.T @ rest / len(x) + _LINEAR_SHRINKAGE * torch.eye(x.shape[1])
        weight = torch.linalg.solve(covariance, means.T)
        bias = -(means.T * weight).sum(dim=0) / 2
        # Its own logits are far too sure, and the more so the cleaner the training data.
        logits = means @ weight + bias
        margin = float(shares @ (logits.diagonal() - logits[:, seen].mean(dim=1)))
        wanted = _LINEAR_MARGIN + max(0, math.log(int(seen.sum()) / 18))
        scale = min(1.0, wanted / max(margin, 1e-6))
        self.weight.copy_(scale * weight)
        self.bias.copy_(torch.where(seen, scale * bias, _NEVER))
