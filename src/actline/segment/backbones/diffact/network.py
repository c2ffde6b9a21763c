"""DiffAct's encoder and denoiser, under the names and shapes of the authors' checkpoints.

Both take one recording, with activations (H, T). Dropout is asked for by argument, so that
sampling is free of it in either mode. R is the width of the condition.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.segment.backbones.diffact.attention import neighbour_attention
from actline.segment.backbones.dilated import dilated_conv
from actline.segment.backbones.dropout import dropout, dropout_mask
from actline.segment.backbones.pointwise import bias, matrix, on_columns
from actline.training.devices import sent


class Projection(NamedTuple):
    """A layer's queries, keys and values as a function of its input h: offset + weight · h."""

    offset: Tensor  # (3H, 1); with a condition (3H, T), as it holds the condition's share
    weight: Tensor  # (3H, H)


class Layer(nn.Module):
    def __init__(
        self, width: int, kernel: int, dilation: int, dropout: float, condition_width: int = 0
    ) -> None:
        super().__init__()
        padding = kernel // 2 * dilation
        self.conv_block = nn.Sequential(
            nn.Conv1d(width, width, kernel, padding=padding, dilation=dilation)
        )
        self.att_linear_q = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_k = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_v = nn.Conv1d(width, width, 1)
        self.ffn_block = nn.Sequential(
            nn.Conv1d(width, width, 1), nn.ReLU(), nn.Conv1d(width, width, 1)
        )
        self.width, self.dropout = width, dropout

    def projection(self, condition: Tensor | None, *, train: bool) -> Projection:
        """The part of the work that is the same at every step of sampling. condition (R, T)."""
        q, k, v = self.att_linear_q, self.att_linear_k, self.att_linear_v
        if condition is None:
            offset = torch.cat([bias(q), bias(k), bias(v)])[:, None]
            return Projection(offset, torch.cat([matrix(q), matrix(k), matrix(v)]))
        qk = torch.cat([matrix(q), matrix(k)])
        of_input, of_condition = qk.split([self.width, condition.shape[0]], dim=1)
        condition = dropout(condition, self.dropout if train else 0)
        offset = torch.addmm(torch.cat([bias(q), bias(k)])[:, None], of_condition, condition)
        return Projection(
            torch.cat([offset, bias(v)[:, None].expand(-1, condition.shape[1])]),
            torch.cat([of_input, matrix(v)]),
        )

    def forward(self, h: Tensor, projection: Projection, *, train: bool) -> Tensor:
        (conv,), (first, _, second) = self.conv_block, self.ffn_block
        assert isinstance(conv, nn.Conv1d)
        assert isinstance(first, nn.Conv1d) and isinstance(second, nn.Conv1d)
        x = dropout(h, self.dropout if train else 0)
        qkv = torch.addmm(projection.offset, projection.weight, x)
        mixed = neighbour_attention(qkv, conv.kernel_size[0], conv.dilation[0])
        mixed = mixed + dilated_conv(x.T, conv).T
        normalised = F.layer_norm(mixed, mixed.shape[1:])  # each channel over time
        return on_columns(on_columns(normalised, first).relu_(), second).add_(h)


class _Layers(nn.Module):
    def __init__(
        self, n_layers: int, width: int, kernel: int, dropout: float, condition_width: int = 0
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(width, kernel, 2**i, dropout, condition_width) for i in range(n_layers)
        )

    def projections(self, condition: Tensor | None, *, train: bool) -> list[Projection]:
        layers = (layer for layer in self.layers if isinstance(layer, Layer))
        return [layer.projection(condition, train=train) for layer in layers]


class Encoder(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_layers: int,
        width: int,
        kernel: int,
        condition_layers: Sequence[int],
        dropout: float,
        channel_dropout: float,
        temporal_dropout: float,
    ) -> None:
        super().__init__()
        self.conv_in = nn.Conv1d(n_features, width, 1)
        self.encoder = _Layers(n_layers, width, kernel, dropout)
        self.conv_out = nn.Conv1d(width, n_classes, 1)
        self.condition_layers = frozenset(condition_layers)
        self.channel_dropout, self.temporal_dropout = channel_dropout, temporal_dropout

    def forward(self, features: Tensor, *, train: bool) -> tuple[Tensor, Tensor]:
        """features (D, T) -> logits (C, T), condition (R, T)."""
        # Both input dropouts commute with conv_in's matrix, so the features are never copied.
        weight = matrix(self.conv_in)
        if train and self.channel_dropout:
            weight = weight * dropout_mask(weight[0], self.channel_dropout)
        h = weight @ features
        if train and self.temporal_dropout:
            h = h * dropout_mask(h[0], self.temporal_dropout)
        h = h + bias(self.conv_in)[:, None]

        chosen = []
        projections = self.encoder.projections(None, train=train)
        for i, (layer, projection) in enumerate(zip(self.encoder.layers, projections, strict=True)):
            h = layer(h, projection, train=train)
            if i in self.condition_layers:
                chosen.append(h)
        return on_columns(h, self.conv_out), torch.cat(chosen)


class _TimedLayers(_Layers):
    time_proj: nn.Linear


class Denoiser(nn.Module):
    def __init__(
        self,
        condition_width: int,
        n_classes: int,
        *,
        n_layers: int,
        width: int,
        kernel: int,
        dropout: float,
        step_width: int,
    ) -> None:
        super().__init__()
        self.time_in = nn.ModuleList(nn.Linear(step_width, step_width) for _ in range(2))
        self.conv_in = nn.Conv1d(n_classes, width, 1)
        self.module = _TimedLayers(n_layers, width, kernel, dropout, condition_width)
        self.module.time_proj = nn.Linear(step_width, width)
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def embed_steps(self, steps: Sequence[int]) -> Tensor:
        """What each diffusion step adds to every frame: (len(steps), H)."""
        like, half = self.conv_in.weight, self.module.time_proj.in_features // 2
        exponents = torch.arange(half, dtype=like.dtype, device=like.device)
        frequencies = (exponents * (-math.log(10_000) / (half - 1))).exp()
        angles = sent(torch.tensor(steps, dtype=like.dtype), like.device)[:, None] * frequencies
        e = torch.cat([angles.sin(), angles.cos()], dim=1)
        for linear in self.time_in:
            e = F.silu(linear(e))
        return self.module.time_proj(e)

    def conditioned_on(self, condition: Tensor, *, train: bool) -> list[Projection]:
        """All that the layers need of the condition (R, T). Sampling computes it only once."""
        return self.module.projections(condition, train=train)

    def forward(
        self, noisy: Tensor, step: Tensor, projections: list[Projection], *, train: bool
    ) -> tuple[Tensor, Tensor]:
        """noisy labels (C, T), an embedded step (H,) -> logits (C, T), embedding (H, T)."""
        h = torch.addmm((bias(self.conv_in) + step)[:, None], matrix(self.conv_in), noisy)
        for layer, projection in zip(self.module.layers, projections, strict=True):
            h = layer(h, projection, train=train)
        return on_columns(h, self.conv_out), h
