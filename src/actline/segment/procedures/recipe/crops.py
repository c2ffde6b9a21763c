"""Training windows, each at its own speed, and the noise that keeps a network from copying."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from actline.segment.procedures.recipe.profile import CROP_STEPS, least_deviation, smoothed
from actline.segment.training_set import TrainingSet
from actline.training.devices import sent
from actline.training.scratch import scratch_array

_WARP = 0.3  # speeds lie within a factor of e^0.3
_NOISE_RANK = 64


class Crops:
    """Holds the smoothed features of all recordings end to end: on disk, if they are large."""

    def __init__(self, data: TrainingSet, stride: int, pool: int, hop: int, causal: bool) -> None:
        self._device, self._hop = data.device, hop
        self._labelled_input = hop**2 - 1 if causal else hop**2 // 2  # within a step
        grain = max(1, pool // 4)  # smoothed frames nearer together than this say the same
        self._pace = pool / grain
        labels = [recording[::stride][::grain] for recording in data.labels]
        self._labels = np.concatenate(labels)
        self._labelled = np.flatnonzero(self._labels >= 0)
        self._bounds = np.cumsum([0, *map(len, labels)])
        longest = math.ceil(max(map(len, labels)) / (self._pace * hop**2))
        self._length = hop**2 * min(CROP_STEPS, longest)

        assert data.card.feature_width is not None
        self._frames = scratch_array((len(self._labels), data.card.feature_width))
        self.mean, self.scale = _moments(data, stride)
        for index, (start, end) in enumerate(itertools.pairwise(self._bounds)):
            for channels, block in data.blocks(index, stride):
                frames = smoothed(block, pool, causal=causal)[::grain]
                mean, scale = self.mean[channels], self.scale[channels]
                self._frames[start:end, channels] = (frames - mean) / scale

    def draw(self, size: int, rng: np.random.Generator) -> list[Tensor]:
        """Around random labelled frames: inputs (B, L, D), mask (B, L, 1), step labels (B, N)."""
        centres = rng.choice(self._labelled, (size, 1))
        recording = np.searchsorted(self._bounds, centres, side="right")
        first, end = self._bounds[recording - 1], self._bounds[recording]
        speed = self._pace * np.exp(rng.uniform(-_WARP, _WARP, (size, 1)))
        span = (speed * self._length).astype(np.int64)
        start = np.maximum(np.minimum(centres - span // 2, end - span), first)
        phase = rng.uniform(0, self._pace, (size, 1))
        taken = start + (speed * np.arange(self._length) + phase).astype(np.int64)

        real, taken, per_step = taken < end, np.minimum(taken, end - 1), self._hop**2
        labels = np.where(real, self._labels[taken], -1)[:, self._labelled_input :: per_step]
        mask = real[..., None].astype(np.float32)
        inputs = self._frames[taken]
        inputs *= mask
        return [sent(array, self._device) for array in (inputs, mask, labels)]


def corrupted(x: Tensor, mask: Tensor, strength: float, typical_steps: int, width: int) -> Tensor:
    """Steps (B, N, D) as a confused extractor would give them: under noise that has the data's
    covariance and lasts about a segment, and with channels dropped."""
    batch, n_steps, n_channels = x.shape
    # Random sums of centred steps have the batch's covariance, at any width.
    steps, real = x.detach().flatten(0, 1), mask.flatten()
    mean = real @ steps / real.sum().clamp(min=1)
    chosen = torch.multinomial(real + 1e-12, _NOISE_RANK, replacement=True)
    basis = (steps[chosen] - mean) / math.sqrt(_NOISE_RANK)

    knots = torch.randn(batch, _NOISE_RANK, n_steps // typical_steps + 3, device=x.device)
    start = typical_steps // 2 + int(torch.randint(typical_steps, ()))
    drift = F.interpolate(knots, scale_factor=typical_steps, mode="linear")
    drift = drift[..., start : start + n_steps].transpose(1, 2) * 1.22  # back to unit variance
    level = strength * (0.2 + 1.6 * torch.rand(batch, 1, 1, device=x.device))  # some stay clean
    dropped = min(strength, 1) * 0.4 * min(1, width / 128)  # few channels have none to spare
    kept = (torch.rand(batch, 1, n_channels, device=x.device) >= dropped) / (1 - dropped)
    return (x + (level * drift) @ basis) * kept


def _moments(data: TrainingSet, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation, read one recording at a time.

    A constant channel gets an infinite one, which silences it: its weights are never trained.
    """
    sizes = [len(labels[::stride]) for labels in data.labels]
    means, variances = np.empty((2, len(data), data.card.feature_width or 0))
    for index in range(len(data)):
        for channels, block in data.blocks(index, stride):
            means[index, channels] = block.mean(axis=0, dtype=np.float64)
            variances[index, channels] = block.var(axis=0, dtype=np.float64)
    mean = np.average(means, axis=0, weights=sizes)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=sizes))
    scale = np.where(deviation > least_deviation(deviation), deviation, np.inf)
    return mean.astype(np.float32), scale.astype(np.float32)
