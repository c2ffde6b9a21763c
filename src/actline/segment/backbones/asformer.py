"""ASFormer (Yi, Wen and Jiang, BMVC 2021): MS-TCN's stages, with local attention in each layer.

Parameters have the names and shapes of the authors' checkpoints. Recordings are run one at a
time, with activations (T, H).
"""

import math

import torch
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.backbones.block_attention import BlockAttention
from actline.segment.backbones.dilated import dilated_conv
from actline.segment.backbones.dropout import dropout_mask
from actline.segment.backbones.exporting import exporting
from actline.segment.backbones.output import Output
from actline.segment.backbones.pointwise import bias, matrix, on_columns, on_rows
from actline.segment.backbones.recordings import padded, unpadded
from actline.settings import Count, Probability, Whole

_EPSILON = 1e-5


class ASFormer(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_decoders: Whole = 3,
        n_layers: Count = 10,  # the dilation and the attention's block double with each
        width: Count = 64,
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
        attentions = [BlockAttention(2**i, features) for i in range(len(self.encoder.layers))]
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
        self.layers = nn.ModuleList(
            _Layer(width, 2**i, dropout, attention_weight) for i in range(n_layers)
        )
        self.conv_out = nn.Conv1d(width, n_classes, 1)
        self.channel_dropout = channel_dropout

    def forward(
        self, x: Tensor, previous: Tensor | None, attentions: list[BlockAttention]
    ) -> tuple[Tensor, Tensor]:
        """x (inputs, T) and the previous stage's embedding -> logits (C, T), embedding (T, H)."""
        weight = matrix(self.conv_1x1)
        if self.training and self.channel_dropout:
            # Dropping a feature's weights drops the feature, without a copy of the recording.
            weight = weight * dropout_mask(weight[0], self.channel_dropout)
        h = torch.addmm(bias(self.conv_1x1), x.T, weight.T)
        for layer, attention in zip(self.layers, attentions, strict=True):
            h = layer(h, previous, attention)
        return on_columns(h.T, self.conv_out), h


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float, attention_weight: float) -> None:
        super().__init__()
        self.feed_forward = _FeedForward(width, dilation)
        self.att_layer = _Projections(width)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = dropout
        self.attention_weight = attention_weight

    def forward(self, h: Tensor, previous: Tensor | None, attention: BlockAttention) -> Tensor:
        u = self.feed_forward(h)
        attended = attention(*self.att_layer(_normalised(u), previous)).relu()  # (T, H/2)

        # mix(u + α·widen(attended)), with the two matrices multiplied first: one pass less over T.
        mix, widen, alpha = matrix(self.conv_1x1), self.att_layer.conv_out, self.attention_weight
        offset = torch.addmv(bias(self.conv_1x1), mix, bias(widen), alpha=alpha)
        update = torch.addmm(offset, u, mix.T).addmm_(attended, (alpha * mix @ matrix(widen)).T)

        if self.training and self.dropout:
            return torch.addcmul(h, update, dropout_mask(h, self.dropout))
        return update.add_(h)


class _FeedForward(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.layer = nn.Sequential(nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation))

    def forward(self, h: Tensor) -> Tensor:
        (conv,) = self.layer
        assert isinstance(conv, nn.Conv1d)
        return dilated_conv(h, conv).relu_()


class _Projections(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_conv = nn.Conv1d(width, width // 2, 1)
        self.key_conv = nn.Conv1d(width, width // 2, 1)
        self.value_conv = nn.Conv1d(width, width // 2, 1)
        self.conv_out = nn.Conv1d(width // 2, width, 1)

    def forward(self, x: Tensor, previous: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values (T, H/2). A decoder's values are of the previous stage."""
        return (
            on_rows(x, self.query_conv),
            on_rows(x, self.key_conv),
            on_rows(x if previous is None else previous, self.value_conv),
        )


def _normalised(x: Tensor) -> Tensor:
    """Instance normalisation of (T, H), which is batch normalisation with frames as the batch."""
    if exporting():
        centred = x - x.mean(dim=0)
        return centred * (centred.square().mean(dim=0) + _EPSILON).rsqrt()
    # Unlike its wrapper in nn.functional, this takes a single frame.
    return torch.native_batch_norm(x, None, None, None, None, True, 0.0, _EPSILON)[0]
