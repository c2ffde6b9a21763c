"""MS-TCN (Abu Farha and Gall, CVPR 2019): stages of dilated convolutions, each refining the last."""

import torch
from torch import Tensor, nn

from actline.segment.backbones.output import Output
from actline.settings import Count, Probability


class MSTCN(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_stages: Count = 4,
        n_layers: Count = 10,
        width: Count = 64,
        dropout: Probability = 0.5,
    ) -> None:
        super().__init__()
        self.stage1 = _Stage(n_features, n_classes, n_layers, width, dropout)
        self.stages = nn.ModuleList(
            _Stage(n_classes, n_classes, n_layers, width, dropout) for _ in range(n_stages - 1)
        )

    @property
    def classifier(self) -> nn.Conv1d:
        return [self.stage1, *self.stages][-1].conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        logits, h = self.stage1(features, valid)
        every = [logits]
        for stage in self.stages:
            logits, h = stage(logits.softmax(dim=1), valid)
            every.append(logits)
        return Output(torch.stack(every), h)


class _Stage(nn.Module):
    def __init__(self, n_in: int, n_classes: int, n_layers: int, width: int, dropout: float):
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_in, width, 1)
        self.layers = nn.ModuleList(_Layer(width, 2**i, dropout) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        h = self.conv_1x1(x)
        for layer in self.layers:
            h = layer(h if valid is None else h * valid[:, None])
        return self.conv_out(h), h


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.conv_dilated = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, h: Tensor) -> Tensor:
        return h + self.dropout(self.conv_1x1(self.conv_dilated(h).relu()))
