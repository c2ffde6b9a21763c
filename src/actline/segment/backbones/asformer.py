"""ASFormer (Yi, Wen and Jiang, BMVC 2021): MS-TCN's stages, with local attention in each layer.

Parameters have the names and shapes of the authors' checkpoints. Recordings are run one at a
time, with activations (T, H).
"""

import math
from operator import attrgetter
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.backbones.block_attention import BlockAttention
from actline.segment.backbones.dilated import dilated_conv
from actline.segment.backbones.dropout import dropout_mask
from actline.segment.backbones.exporting import exporting
from actline.segment.backbones.output import Output
from actline.segment.backbones.pointwise import bias, matrix, on_columns
from actline.segment.backbones.recordings import padded, unpadded
from actline.segment.precision import at_least_float32
from actline.settings import Layers, Probability, Width, between

_EPSILON = 1e-5
_LONGEST_FUSED = 4096  # frames; the fused normalisation's running sums lose digits with length


class ASFormer(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_decoders: Annotated[int, between(0, 100)] = 3,
        n_layers: Layers = 10,  # the dilation and the attention's block double with each
        width: Width = 64,
        dropout: Probability = 0.5,
        channel_dropout: Probability = 0.3,  # of whole features, for a whole recording
    ) -> None:
        super().__init__()
        if width < 2:
            raise InputError(
                f"ASFormer's width must be 2 or more, not {width}: its attention has half of it."
            )
        self.encoder = _Stage(n_features, n_classes, n_layers, width, dropout, 1.0, channel_dropout)
        self.decoders = nn.ModuleList(
            _Stage(n_classes, n_classes, n_layers, width, dropout, math.exp(-3 * i), 0.0)
            for i in range(n_decoders)
        )

    @property
    def classifier(self) -> nn.Conv1d:
        """The last stage's output layer."""
        last = [self.encoder, *self.decoders][-1]
        assert isinstance(last, _Stage)
        return last.conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T); valid (B, T) is False in the padding at a recording's end."""
        logits, embeddings = zip(*map(self._one, unpadded(features, valid)), strict=True)
        n_frames = features.shape[2]
        return Output(padded(logits, n_frames).transpose(0, 1), padded(embeddings, n_frames))

    def _one(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(D, T) -> logits (S, C, T), embedding (H, T)."""
        attentions = [
            BlockAttention(2**i, features) if i else None for i in range(len(self.encoder.layers))
        ]
        logits, h = self.encoder(features, None, attentions)
        by_stage = [logits]
        for decoder in self.decoders:
            logits, h = decoder(logits.softmax(dim=0), h, attentions)
            by_stage.append(logits)
        return torch.stack(by_stage), h.T


class _Stage(nn.Module):
    def __init__(
        self,
        n_inputs: int,
        n_classes: int,
        n_layers: int,
        width: int,
        dropout: float,
        attention_weight: float,
        channel_dropout: float,
    ) -> None:
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(_Layer(width, 2**i, dropout) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)
        self.attention_weight, self.channel_dropout = attention_weight, channel_dropout

    def forward(
        self, x: Tensor, previous: Tensor | None, attentions: list[BlockAttention | None]
    ) -> tuple[Tensor, Tensor]:
        """x (inputs, T) and the previous stage's embedding -> logits (C, T), embedding (T, H)."""
        weight = matrix(self.conv_1x1)
        if self.training and self.channel_dropout:
            # Dropping a feature's weights drops the feature, without a copy of the recording.
            weight = weight * dropout_mask(weight[0], self.channel_dropout)
        h = torch.addmm(bias(self.conv_1x1), x.T, weight.T)
        matrices = _matrices(self.layers, self.attention_weight)
        for layer, attention, its_matrices in zip(self.layers, attentions, matrices, strict=True):
            h = layer(h, previous, attention, its_matrices)
        return on_columns(h.T, self.conv_out), h


class _Matrices(NamedTuple):
    """A layer's convolutions of kernel 1, as matrices (in, out). A is the attention's width."""

    query_key: Tensor  # (H, 2A)
    query_key_bias: Tensor
    value: Tensor  # (H, A)
    value_bias: Tensor
    mix: Tensor  # (H, H)
    mix_attended: Tensor  # (A, H)
    mix_bias: Tensor


def _matrices(layers: nn.ModuleList, alpha: float) -> list[_Matrices]:
    """Prepared for all L layers at once, as such small operations cost mostly their overhead."""

    def stacked(name: str) -> tuple[Tensor, Tensor]:
        convs = list(map(attrgetter(name), layers))
        weights = torch.stack([conv.weight for conv in convs]).squeeze(3).transpose(1, 2)
        return weights, torch.stack([conv.bias for conv in convs])[:, None]  # (L, in or 1, out)

    query, key = stacked("att_layer.query_conv"), stacked("att_layer.key_conv")
    (widen, widen_bias), (mix, mix_bias) = stacked("att_layer.conv_out"), stacked("conv_1x1")
    # mix(u + α·widen(attended)), with the two matrices multiplied first: one pass less over time.
    fields = (
        *(torch.cat(pair, dim=2) for pair in zip(query, key, strict=True)),
        *stacked("att_layer.value_conv"),
        mix,
        torch.bmm(alpha * widen, mix),
        torch.baddbmm(mix_bias, widen_bias, mix, alpha=alpha),
    )
    return [_Matrices(*one) for one in zip(*(field.unbind() for field in fields), strict=True)]


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        conv = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.feed_forward = nn.ModuleDict({"layer": nn.ModuleDict({"0": conv})})
        self.att_layer = nn.ModuleDict(
            {
                "query_conv": nn.Conv1d(width, width // 2, 1),
                "key_conv": nn.Conv1d(width, width // 2, 1),
                "value_conv": nn.Conv1d(width, width // 2, 1),
                "conv_out": nn.Conv1d(width // 2, width, 1),
            }
        )
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = dropout

    def forward(
        self, h: Tensor, previous: Tensor | None, attention: BlockAttention | None, m: _Matrices
    ) -> Tensor:
        """h (T, H) -> (T, H). No `attention` means blocks of one frame, which sees itself."""
        u = dilated_conv(h, attrgetter("feed_forward.layer.0")(self)).relu_()
        normalised = _normalised(u)
        attended = torch.addmm(m.value_bias, normalised if previous is None else previous, m.value)
        if attention is not None:
            q, k = torch.addmm(m.query_key_bias, normalised, m.query_key).chunk(2, dim=1)
            attended = attention(q, k, attended)  # (T, A)
        update = torch.addmm(m.mix_bias, u, m.mix).addmm_(attended.relu(), m.mix_attended)
        if self.training and self.dropout:
            return torch.addcmul(h, update, dropout_mask(h, self.dropout))
        return update.add_(h)


def _normalised(x: Tensor) -> Tensor:
    """Instance normalisation of (T, H), which is batch normalisation with frames as the batch."""
    if exporting() or len(x) > _LONGEST_FUSED:
        x = at_least_float32(x)
        centred = x - x.mean(dim=0)
        return centred * (centred.square().mean(dim=0) + _EPSILON).rsqrt()
    # Unlike its wrapper in nn.functional, this takes a single frame.
    return torch.native_batch_norm(x, None, None, None, None, True, 0.0, _EPSILON)[0]
