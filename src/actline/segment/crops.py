"""What the recipes of actline's own networks share: what they measure, and what they train on."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from torch import Tensor
from torch.nn import functional as F

from actline.segment.decoders import durations_by_class
from actline.segment.tokens import TokenNetwork
from actline.segment.training import TrainingSet
from actline.timeline import Indices
from actline.training.tensors import scratch_array

# --- What a recipe measures of a training set, and the settings that follow from it.


CROP_TOKENS = 128

_TOKENS_IN_A_SHORT_SEGMENT = 5
_LEAST_TOKENS_IN_A_RECORDING = 32
_LONGEST_POSE_TOKEN_S = 1.0
_RAW_VALUES_PER_TOKEN = 160  # features too wide to fill a token with several frames aren't raw
_PROBE_FRAMES = 20_000


def derive_options(
    data: TrainingSet, stride: int, given: Mapping[str, Any]
) -> tuple[dict[str, Any], float]:
    """Fill in `hop`, `pool`, `radius` and `distrust`, and count the tokens that the data makes."""
    assert data.metadata.feature_width is not None
    labels = [recording[::stride] for recording in data.labels]
    durations = durations_by_class(labels).values()
    options = {name: value for name, value in given.items() if value is not None}

    # The median is over frames, so that slivers of a class with real segments force no fine rate.
    short = np.percentile([np.median(np.repeat(found, found)) for found in durations], 10)
    length = np.median([len(recording) for recording in labels])
    wanted = max(
        1, int(min(short / _TOKENS_IN_A_SHORT_SEGMENT, length / _LEAST_TOKENS_IN_A_RECORDING))
    )
    if data.metadata.fps and any(stream.poses for stream in data.metadata.stream_specs):
        # Bouts of behaviour vary so much in length that most are far below that median.
        wanted = min(wanted, max(1, int(_LONGEST_POSE_TOKEN_S * data.metadata.fps / stride)))
    raw_frames = min(wanted, _RAW_VALUES_PER_TOKEN // data.metadata.feature_width)
    hop = options.setdefault("hop", max(1, math.isqrt(raw_frames)))
    pool = options.setdefault("pool", max(1, round(wanted / hop**2)))
    options.setdefault(
        "radius", min(4 * typical_tokens(data, stride, pool * hop**2), CROP_TOKENS // 2)
    )
    if "distrust" not in options:
        # Where single frames give their labels away, a network learns to copy them, and then
        # fails on recordings that the extractor wasn't fitted to. Raw signals are far from that.
        accuracy = _linear_accuracy(*_probe(data, stride, pool), len(data.metadata.classes))
        options["distrust"] = round(float(np.clip((accuracy - 0.6) / 0.3, 0, 1)), 2)
    return {**given, **options}, sum(found.sum() for found in durations) / (pool * hop**2)


def typical_tokens(data: TrainingSet, stride: int, frames_per_token: int) -> int:
    """How long the median class's median segment lasts."""
    durations = durations_by_class([recording[::stride] for recording in data.labels]).values()
    frames = np.median([np.median(found) for found in durations])
    return round(float(np.clip(frames / frames_per_token, 2, CROP_TOKENS / 4)))


def moving_average(frames: NDArray[Any], pool: int, *, causal: bool = False) -> NDArray[np.float32]:
    """(T, D): a moving average, which at any phase stands for the network's first pooling."""
    frames = np.asarray(frames, dtype=np.float32)
    if pool == 1:
        return frames
    if causal:
        return uniform_filter1d(frames, pool, axis=0, mode="nearest", origin=(pool - 1) // 2)
    return uniform_filter1d(frames, pool, axis=0)


def least_deviation(deviations: NDArray[Any]) -> float:
    """A channel that varies by no more than this is constant, however small the features' unit."""
    return 1e-8 * min(1.0, float(deviations.max()) or 1.0)


def _probe(data: TrainingSet, stride: int, pool: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Evenly spaced labelled frames, and their labels."""
    labels = [recording[::stride] for recording in data.labels]
    spacing = math.ceil(sum(int((found >= 0).sum()) for found in labels) / _PROBE_FRAMES)
    taken = [np.flatnonzero(found >= 0)[::spacing] for found in labels]
    rows = [
        np.hstack([moving_average(block, pool)[frames] for _, block in data.blocks(index, stride)])
        for index, frames in enumerate(taken)
    ]
    return (
        np.concatenate(rows),
        np.concatenate([found[frames] for found, frames in zip(labels, taken, strict=True)]),
    )


def _linear_accuracy(x: NDArray[Any], labels: NDArray[Any], n_classes: int) -> float:
    """The training accuracy of a linear discriminant."""
    deviations = x.std(axis=0)
    x = (x - x.mean(axis=0)) / np.maximum(deviations, least_deviation(deviations))
    counts = np.bincount(labels, minlength=n_classes)
    means = np.eye(n_classes, dtype=x.dtype)[labels].T @ x / np.maximum(counts, 1)[:, None]
    rest = x - means.astype(x.dtype)[labels]
    weights = np.linalg.solve(rest.T @ rest / len(x) + 0.01 * np.eye(x.shape[1]), means.T)
    offsets = np.log(np.maximum(counts, 1e-30)) - (means.T * weights).sum(axis=0) / 2
    return float(np.mean((x @ weights + offsets).argmax(axis=1) == labels))


# --- The frames that crops are cut from, and the noise that keeps a network from copying them.


_NOISE_RANK, _JITTER_RANK = 64, 16


class Tape:
    """The smoothed and standardised features of all recordings, end to end: on disk, if large."""

    def __init__(self, data: TrainingSet, stride: int, network: TokenNetwork, causal: bool) -> None:
        pool, self.hop = network.pool, network.hop
        self.labelled_row = self.hop**2 - 1 if causal else self.hop**2 // 2  # within a token
        grain = max(1, pool // 4)  # smoothed frames nearer together than this say the same
        self.pace = pool / grain  # the rows from one of the network's pooled frames to the next
        labels = [recording[::stride][::grain] for recording in data.labels]
        self.labels = np.concatenate(labels)
        self.labelled = np.flatnonzero(self.labels >= 0)
        self.bounds = np.cumsum([0, *map(len, labels)])
        self.recordings = [slice(*pair) for pair in itertools.pairwise(self.bounds.tolist())]
        self.most_tokens = math.ceil(max(map(len, labels)) / (self.pace * self.hop**2))

        assert data.metadata.feature_width is not None
        self.frames = scratch_array((len(self.labels), data.metadata.feature_width))
        self.mean, self.scale = _measure_moments(data, stride)
        for index, rows in enumerate(self.recordings):
            for channels, block in data.blocks(index, stride):
                frames = moving_average(block, pool, causal=causal)[::grain]
                mean, scale = self.mean[channels], self.scale[channels]
                self.frames[rows, channels] = (frames - mean) / scale

    def label_tokens(self, rows: Indices) -> Indices:
        """Rows (..., L) -> the label of each token that they make, (..., N)."""
        return self.labels[rows[..., self.labelled_row :: self.hop**2]]


def corrupt(
    x: Tensor, mask: Tensor, lasting: int, *, strength: float, dropped: float, jitter: float = 0.0
) -> Tensor:
    """Give tokens (B, N, D) as a confused extractor would.

    They get noise that has the data's covariance and lasts about `lasting` tokens, and `jitter`
    times as much that is new in each token. A share of the channels is `dropped`.
    """
    batch, n_tokens, n_channels = x.shape
    # Random sums of centred tokens have the batch's covariance, at any width.
    tokens, real = x.detach().flatten(0, 1), mask.flatten()
    mean = real @ tokens / real.sum().clamp(min=1)
    chosen = torch.multinomial(real + 1e-12, _NOISE_RANK, replacement=True)
    basis = (tokens[chosen] - mean) / math.sqrt(_NOISE_RANK)

    knots = torch.randn(batch, _NOISE_RANK, n_tokens // lasting + 3, device=x.device)
    start = lasting // 2 + int(torch.randint(lasting, ()))
    drift = F.interpolate(knots, scale_factor=lasting, mode="linear")
    drift = drift[..., start : start + n_tokens].transpose(1, 2) * 1.22  # back to unit variance
    level = strength * (0.2 + 1.6 * torch.rand(batch, 1, 1, device=x.device))  # some stay clean
    if jitter:
        fresh = torch.randn(batch, n_tokens, _JITTER_RANK, device=x.device)
        drift[..., :_JITTER_RANK] += jitter * math.sqrt(_NOISE_RANK / _JITTER_RANK) * fresh
    kept = (torch.rand(batch, 1, n_channels, device=x.device) >= dropped) / (1 - dropped)
    return (x + (level * drift) @ basis) * kept


def _measure_moments(data: TrainingSet, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation, read one recording at a time.

    A constant channel gets an infinite one, which silences it: its weights are never trained.
    """
    sizes = [len(labels[::stride]) for labels in data.labels]
    means, variances = np.empty((2, len(data), data.metadata.feature_width or 0))
    for index in range(len(data)):
        for channels, block in data.blocks(index, stride):
            means[index, channels] = block.mean(axis=0, dtype=np.float64)
            variances[index, channels] = block.var(axis=0, dtype=np.float64)
    mean = np.average(means, axis=0, weights=sizes)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=sizes))
    scale = np.where(deviation > least_deviation(deviation), deviation, np.inf)
    return mean.astype(np.float32), scale.astype(np.float32)
