"""A one-shot backbone, after Ke, Fritz and Schiele (CVPR 2019): told a future time, it gives the
action at that time directly. No code was released, so the layers are ours."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from actline.forecast.backbones.base import Backbone
from actline.forecast.snippets import Frames, SnippetCount, snippets_and_last_frame
from actline.forecast.steps import TRAINED_HORIZON, Steps
from actline.settings import Probability, Width
from actline.timeline import Indices

_KERNELS = (1, 3, 7, 15)
_N_TIMES = 100  # evenly spaced over the horizon; they are its steps


class OneShotBackbone(Backbone):
    n_future = _N_TIMES - 1
    is_recursive = False

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        attention: bool = False,
        *,
        width: Width = 256,
        n_snippets: SnippetCount = 32,
        dropout: Probability = 0.3,
    ) -> None:
        super().__init__()
        self.n_snippets = n_snippets
        shares = [(width + i) // len(_KERNELS) for i in range(len(_KERNELS))]  # they sum to width
        self.scales = nn.ModuleList(
            nn.Conv1d(n_features, share, kernel, padding=kernel // 2)
            for share, kernel in zip(shares, _KERNELS, strict=True)
            if share
        )
        self.time = nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width))
        self.last_frame, self.embed = nn.Linear(n_features, width), nn.Embedding(n_classes, width)
        self.gate = nn.Linear(width, width)
        self.classify = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, n_classes)
        )

    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        return snippets_and_last_frame(observed, self.n_snippets)

    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        batch, n_steps = len(summary), (n_future or self.n_future) + 1
        snippets = summary[:, :-1].mT
        encoding = torch.cat([scale(snippets) for scale in self.scales], dim=1).relu()  # (B, H, K)
        numbers = torch.arange(n_steps, dtype=summary.dtype, device=summary.device)
        time = self.time(numbers[:, None] / _N_TIMES)  # (M, H)
        weights = (time @ encoding / math.sqrt(time.shape[1])).softmax(dim=2)  # (B, M, K)
        skip = self.last_frame(summary[:, -1])
        skip = skip if tag is None else skip + self.embed(tag)
        gated = self.gate(time).sigmoid() * skip[:, None]  # (B, M, H)
        # Mixed precision casts nothing for a product in place.
        joined = gated.baddbmm_(weights.to(gated), encoding.mT.to(gated))
        # The first layer reads [joined; time], and the time's half is the same for every recording.
        weight, bias = self.classify[0].parameters()
        w_joined, w_time = weight.chunk(2, dim=1)
        hidden = F.linear(joined, w_joined).add_(F.linear(time, w_time, bias)).relu_()
        logits = self.classify[2:](hidden)
        return Steps(
            logits.log_softmax(dim=2, dtype=summary.dtype),
            summary.new_full((batch, n_steps), TRAINED_HORIZON / _N_TIMES),
            summary.new_zeros(batch, n_steps - 1, 0),
        )

    def targets(self, future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
        frames = np.floor(_times(unit)[:-1]).astype(np.int64)
        classes = future[frames[frames < len(future)]]
        return classes, np.full(len(classes), TRAINED_HORIZON / _N_TIMES)

    def ends(self, durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
        """A frame takes the prediction of the latest time that is not after it."""
        ends = np.minimum(np.ceil(_times(unit)[1:]), n_frames).astype(np.int64)
        ends[-1] = n_frames
        return ends


def _times(unit: float) -> NDArray[np.float64]:
    """In frames after the cut, with the horizon as the last."""
    return np.arange(_N_TIMES + 1) * (TRAINED_HORIZON * unit) / _N_TIMES
