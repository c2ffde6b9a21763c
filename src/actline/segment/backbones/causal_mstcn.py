"""MS-TCN whose convolutions read only earlier frames, as in TeCNO (Czempiel et al., 2020)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.segment.backbones.causal import Causal, Past
from actline.segment.backbones.dropout import dropout
from actline.segment.backbones.mstcn import MSTCN
from actline.segment.backbones.output import Output


class CausalMSTCN(Causal, MSTCN):
    def advance(self, features: Tensor, past: Past) -> Output:
        by_stage = []
        x = features.transpose(1, 2)  # (B, T, channels), as all that follows
        for stage in (self.stage1, *self.stages):
            logits, embedding = self._stage(stage, x, past)
            by_stage.append(logits.transpose(1, 2))
            x = logits.softmax(dim=2)
        return Output(torch.stack(by_stage), embedding.transpose(1, 2))

    def _stage(self, stage: Any, x: Tensor, past: Past) -> tuple[Tensor, Tensor]:
        h = _applied(stage.conv_1x1, x)
        for layer in stage.layers:
            d = layer.conv_dilated.dilation[0]
            z = past.before(h, 2 * d, layer)
            taps = torch.stack([z[:, : -2 * d], z[:, d:-d], h], dim=3).flatten(2)
            update = _applied(layer.conv_1x1, _applied(layer.conv_dilated, taps).relu())
            h = h + dropout(update, layer.dropout if self.training else 0)
        return _applied(stage.conv_out, h), h


def _applied(conv: nn.Conv1d, taps: Tensor) -> Tensor:
    """On a single frame, a product costs far less than a convolution."""
    return F.linear(taps, conv.weight.flatten(1), conv.bias)
