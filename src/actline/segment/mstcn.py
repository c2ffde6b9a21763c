"""MS-TCN (Abu Farha and Gall, CVPR 2019): stages of dilated convolutions, each refining the last.

The network comes first, then its causal form, then its loss and its training. Parameters have the
names and shapes of the authors' checkpoints.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import at_least_float32, use_fast_paths
from actline.segment import kernels
from actline.segment.inference import SegmentationModel
from actline.segment.kernels import dropout
from actline.segment.losses import CrossEntropyLoss
from actline.segment.network import Causal, Network, Output, StreamState, call_network
from actline.segment.training import Example, Training, TrainingSet
from actline.settings import Layers, Probability, Repeats, Width

_SMOOTHING_WEIGHT = 0.15  # the paper's λ
_SMOOTHING_LIMIT = 16.0  # the paper's τ²: a real boundary may cost no more than this


class MSTCN(Network):
    """MS-TCN: stages of dilated convolutions, each of which refines the labels of the one before.

    Its weights have the authors' names, so their checkpoints load into it.

    Args:
        n_features: The width of a frame's features, D.
        n_classes: How many classes there are, C.
        n_stages: How many stages there are, the first included.
        n_layers: The layers of each stage. The dilation doubles with each.
        width: The channels of each layer, H.
        dropout: The share of activations that training drops.

    Example:
        >>> MSTCN(8, 3, n_stages=2)(torch.zeros(1, 8, 50)).logits.shape
        torch.Size([2, 1, 3, 50])
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_stages: Repeats = 4,
        n_layers: Layers = 10,
        width: Width = 64,
        dropout: Probability = 0.5,
    ) -> None:
        super().__init__()
        self.stage1 = Stage(n_features, n_classes, n_layers, width, dropout)
        self.stages = nn.ModuleList(
            Stage(n_classes, n_classes, n_layers, width, dropout) for _ in range(n_stages - 1)
        )

    @property
    def classifier(self) -> nn.Conv1d:
        """The last stage's output layer."""
        last = [self.stage1, *self.stages][-1]
        assert isinstance(last, Stage)
        return last.conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """Label every frame of a batch of recordings.

        Args:
            features: The recordings, (B, D, T).
            valid: A mask (B, T) that is False in the padding at a recording's end.

        Returns:
            The `logits` of every stage, (stages, B, C, T), and the last `embedding`, (B, H, T).
        """
        logits, embedding = self.stage1(features, valid)
        by_stage = [logits]
        for stage in self.stages:
            logits, embedding = stage(logits.softmax(dim=1), valid)
            by_stage.append(logits)
        return Output(torch.stack(by_stage), embedding)


class Stage(nn.Module):
    """The paper's single-stage TCN: dilated residual layers between two 1 × 1 convolutions."""

    def __init__(
        self, n_inputs: int, n_classes: int, n_layers: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(
            DilatedResidualLayer(width, 2**i, dropout) for i in range(n_layers)
        )
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """x (B, inputs, T) -> logits (B, C, T), embedding (B, H, T)."""
        if use_fast_paths():
            return kernels.run_mstcn_stage(self, x, valid)
        mask = 1 if valid is None else valid[:, None].to(x.device)  # keeps the padding at zero
        h = self.conv_1x1(x) * mask
        for layer in self.layers:
            h = layer(h) * mask
        return self.conv_out(h), h


class DilatedResidualLayer(nn.Module):
    """Computes H_l = H_(l−1) + W_2 * ReLU(W_1 * H_(l−1) + b_1) + b_2, where W_1 is dilated."""

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.conv_dilated = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, h: Tensor) -> Tensor:
        return h + self.dropout(self.conv_1x1(self.conv_dilated(h).relu()))


class CausalMSTCN(Causal, MSTCN):
    """MS-TCN whose convolutions read only earlier frames, as in TeCNO (Czempiel et al., 2020)."""

    def advance(self, features: Tensor, past: StreamState) -> Output:
        by_stage = []
        x = features.transpose(1, 2)  # (B, T, channels), as all that follows
        for stage in (self.stage1, *self.stages):
            logits, embedding = self._stage(stage, x, past)
            by_stage.append(logits.transpose(1, 2))
            x = logits.softmax(dim=2)
        return Output(torch.stack(by_stage), embedding.transpose(1, 2))

    def _stage(self, stage: Any, x: Tensor, past: StreamState) -> tuple[Tensor, Tensor]:
        h = _apply_conv(stage.conv_1x1, x)
        for layer in stage.layers:
            d = layer.conv_dilated.dilation[0]
            z = past.prepend(h, 2 * d, layer)
            taps = torch.stack([z[:, : -2 * d], z[:, d:-d], h], dim=3).flatten(2)
            update = _apply_conv(layer.conv_1x1, _apply_conv(layer.conv_dilated, taps).relu())
            h = h + dropout(update, layer.dropout.p if self.training else 0)
        return _apply_conv(stage.conv_out, h), h


def _apply_conv(conv: nn.Conv1d, taps: Tensor) -> Tensor:
    """On a single frame, a product costs far less than a convolution."""
    return F.linear(taps, conv.weight.flatten(1), conv.bias)


def multi_stage_loss(logits: Tensor, labels: Tensor, last_stage_loss: nn.Module) -> Tensor:
    """Sum the paper's loss, L_cls + λ·L_T-MSE, over the stages.

    logits are (S, B, C, T) and labels (B, T). The last stage's L_cls is `last_stage_loss`, and
    the earlier stages keep plain cross-entropy.
    """
    n_earlier, _, n_classes, _ = logits[:-1].shape
    total = last_stage_loss(logits[-1], labels)
    if n_earlier:
        plain = CrossEntropyLoss((), n_classes)
        total = total + n_earlier * plain(logits[:-1].flatten(0, 1), labels.repeat(n_earlier, 1))
    return total + _SMOOTHING_WEIGHT * smoothing_loss(logits, labels >= 0)


def smoothing_loss(logits: Tensor, valid: Tensor | None = None) -> Tensor:
    """Compute L_T-MSE: the truncated squared change of the log-probabilities between frames.

    logits are (..., B, C, T) and valid (B, T). Leading axes are stages, whose terms add up.
    """
    log_probs = at_least_float32(logits).log_softmax(dim=-2)
    jumps = (log_probs[..., 1:] - log_probs[..., :-1].detach()).square().clamp(max=_SMOOTHING_LIMIT)
    batch, n_classes, n_frames = logits.shape[-3:]
    if valid is None:
        return jumps.sum() / (n_classes * max(batch * (n_frames - 1), 1))
    pairs = (valid[:, 1:] & valid[:, :-1]).to(jumps.dtype)  # (B, T - 1)
    return (jumps.sum(dim=-2) * pairs).sum() / (n_classes * pairs.sum().clamp(min=1))


@dataclass(frozen=True, kw_only=True)
class MultiStageTraining(Training):
    """Trains on whole recordings under `multi_stage_loss`. ASFormer is trained in the same way."""

    def compute_loss(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        example: Example,
        stride: int,
    ) -> Tensor:
        logits, _ = call_network(network, example.features)
        return multi_stage_loss(logits, example.labels, loss)


MODEL = SegmentationModel(MSTCN, MultiStageTraining(epochs=50), causal_network=CausalMSTCN)
