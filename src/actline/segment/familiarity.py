"""Finds stretches of a recording that are unlike all the training data.

A network names some step for any input, often with confidence. So this reads the features alone,
and serves every kind of network. A recording is cut into blocks, and each is measured four ways:

| measure | what it is | what gives it away |
|---|---|---|
| distance | from short means to the nearest class's mean | noise, swapped columns, other units |
| change | from each frame to the next | noise, frames out of order |
| smallness | how near the values are to zero | a black picture, smaller units |
| stillness | the share of channels that never change | a frozen sensor |

A window of blocks is unfamiliar if three quarters of them lie beyond the most that training showed.
A short window finds gross faults, and a long one those that are slight but last.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.segment.decoders import durations_by_class
from actline.timeline import Indices, runs

Floats = NDArray[np.float64]

UNFAMILIAR = "unfamiliar"  # the label of such a stretch
ADVICE = "Check the camera or sensor, the units, and the order of the columns."

# A stored model's limits depend on these two, so they never change.
_MOST_CHANNELS = 256  # of wider features, an even sample is read
_MEANS_IN_A_BLOCK = 8

_MEANS_IN_A_STEP = 6
_WINDOWS = (3, 12)  # in blocks
_MOST_VALUES = 1_000_000  # that are read at once
_MOST_BLOCKS = 20_000  # that set the limits
_SHRINKAGE = 0.05  # of each covariance, towards its diagonal
_LEAST_VARIANCE = 0.05**2  # or after noiseless training data, any trifle would be unfamiliar
# How far a limit lies beyond the most that training showed, for each window and measure: a share of
# the way from the usual to that most, and no less than a fixed amount.
_MARGINS = (0.4, 0.15)
_LEAST_MARGINS = ((0.8, 0.8, 0.8, 0.25), (0.2, 0.2, 0.6, 0.1))


class Gaussians(NamedTuple):
    """What is usual in scaled features. A whitener turns a difference into deviations."""

    centres: Floats  # (C, D), of the classes; infinite for one that has no frame
    whitener: Floats  # (D, D), within a class
    change_whitener: Floats  # (D, D)


class Familiarity(nn.Module):
    """The usual range of a training set's features."""

    span: Tensor  # the frames of a short mean; 0 if training had too few to say what is usual
    scale: Tensor  # (D,), infinite for a channel that was constant
    centres: Tensor
    whitener: Tensor
    change_whitener: Tensor
    windows: Tensor  # (2,), in blocks
    limits: Tensor  # (2, 4), for each window and measure

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self._channels = slice(None, None, math.ceil(n_features / _MOST_CHANNELS))
        width = len(range(n_features)[self._channels])
        self.register_buffer("span", torch.zeros((), dtype=torch.int64))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("centres", torch.zeros(n_classes, width))
        self.register_buffer("whitener", torch.zeros(width, width))
        self.register_buffer("change_whitener", torch.zeros(width, width))
        self.register_buffer("windows", torch.tensor(_WINDOWS))
        self.register_buffer("limits", torch.zeros(len(_WINDOWS), 4))

    @property
    def block_frames(self) -> int:
        return int(self.span) * _MEANS_IN_A_BLOCK

    def fit(self, read: Callable[[int], NDArray[Any]], labels: Sequence[Indices]) -> None:
        """Measure a training set, of which `read` gives each recording's features (T, D)."""
        lengths = np.array([len(own) for own in labels])
        typical = np.median([np.median(found) for found in durations_by_class(labels).values()])
        most = np.median(lengths) // (_WINDOWS[0] * _MEANS_IN_A_BLOCK)
        self.span.fill_(max(1, min(round(typical / _MEANS_IN_A_STEP), int(most))))
        blocks, classes = self._sample(read, labels)
        if np.count_nonzero((classes >= 0).any(axis=1)) < 4:
            self.span.zero_()
            return
        varies = (blocks != blocks[0, 0]).any(axis=(0, 1))
        self._store(scale=np.where(varies, blocks.std(axis=(0, 1)), np.inf))
        blocks /= self.scale.cpu().numpy()
        whole = _describe(blocks, classes, np.full(self.centres.shape, np.inf))
        self._store(**whole._asdict())

        # Each recording is measured against the other half of the data, as if it were new.
        halves = zip(np.array_split(blocks, 2), np.array_split(classes, 2), strict=True)
        first, second = (_describe(*half, whole.centres) for half in halves)
        is_early = lengths.cumsum() - lengths / 2 < lengths.sum() / 2
        spacing = math.ceil(lengths.sum() / self.block_frames / _MOST_BLOCKS)
        measures = [
            self.measure(read(index), second if is_early[index] else first)
            for index in np.flatnonzero(lengths >= self.block_frames)[::spacing].tolist()
        ]
        windows = np.minimum(_WINDOWS, int(np.percentile([len(own) for own in measures], 25)))
        levels = [np.concatenate([_sustain(own, n) for own in measures]) for n in windows.tolist()]
        limits = list(map(_choose_limits, levels, _MARGINS, _LEAST_MARGINS))
        self._store(windows=windows, limits=np.array(limits))

    def find(self, frames: NDArray[Any]) -> list[tuple[int, int]]:
        """Give the first frame and the end of each unfamiliar stretch of features (T, D)."""
        size = self.block_frames
        if not 0 < size <= len(frames):
            return []
        is_odd = self.judge(self.measure(frames))
        return [
            (start * size, len(frames) if end == len(is_odd) else end * size)
            for odd, start, end in zip(*(part.tolist() for part in runs(is_odd)), strict=True)
            if odd
        ]

    def measure(self, frames: NDArray[Any], usual: Gaussians | None = None) -> Floats:
        """Features (T, D) -> the measures (N, 4) of each whole block. It needs at least one."""
        stored = {name: buffer.cpu().double().numpy() for name, buffer in self.named_buffers()}
        usual = usual or Gaussians(*(stored[name] for name in Gaussians._fields))
        shape = self.block_frames, len(self.scale)
        whole = frames[: len(frames) // shape[0] * shape[0], self._channels]
        at_once = shape[0] * max(1, _MOST_VALUES // math.prod(shape))
        pieces = (whole[at : at + at_once] for at in range(0, len(whole), at_once))
        return np.concatenate(
            [_measure(piece.reshape(-1, *shape) / stored["scale"], usual) for piece in pieces]
        )

    def judge(self, measures: Floats) -> NDArray[Any]:
        """Measures (N, 4) -> whether each block lies in an unfamiliar stretch."""
        is_odd = np.zeros(len(measures), dtype=bool)
        # A brief recording is one window. A slight fault needs more than half of the long one.
        (short, long), n_blocks = self.windows.tolist(), len(measures)
        windows = min(short, n_blocks), min(long, max(n_blocks, long // 2 + 1))
        for window, limits in zip(windows, self.limits.cpu().numpy(), strict=True):
            for start, which in np.argwhere(_sustain(measures, window) > limits).tolist():
                beyond = start + np.flatnonzero(measures[start:, which][:window] > limits[which])
                is_odd[beyond[0] : beyond[-1] + 1] = True
        return is_odd

    def _store(self, **arrays: NDArray[Any]) -> None:
        for name, values in arrays.items():
            self.get_buffer(name).copy_(torch.from_numpy(values))

    def _sample(
        self, read: Callable[[int], NDArray[Any]], labels: Sequence[Indices]
    ) -> tuple[Floats, Indices]:
        """Give evenly spaced blocks (N, T, D), and the class in the middle of each short mean."""
        size, span = self.block_frames, int(self.span)
        most = max(64, _MOST_VALUES // (size * len(self.scale)))
        spacing = max(size // 2, sum(map(len, labels)) // most)

        def take() -> Iterator[tuple[NDArray[Any], Indices]]:
            passed = 0
            for index, own in enumerate(labels):
                starts = np.arange(-passed % spacing, len(own) - size + 1, spacing)
                frames, passed = starts[:, None] + np.arange(size), passed + len(own)
                yield read(index)[:, self._channels][frames], own[frames[:, span // 2 :: span]]

        blocks, classes = zip(*take(), strict=True)
        return np.concatenate(blocks, dtype=np.float64), np.concatenate(classes)


class FamiliarityStream:
    """Follows frames as they come. It knows that a stretch is unfamiliar a few blocks into it."""

    def __init__(self, familiarity: Familiarity) -> None:
        self._familiarity, self._size = familiarity, familiarity.block_frames
        self._waiting: list[NDArray[Any]] = []  # the frames of a block that isn't whole
        self._measures = np.empty((0, 4))
        self._is_odd = False

    def feed(self, frames: NDArray[Any]) -> bool:
        """Take features (n, D), and say whether the last whole block is unfamiliar."""
        if not self._size:
            return False
        self._waiting += list(np.array(frames))
        if whole := len(self._waiting) // self._size * self._size:
            latest = self._familiarity.measure(np.stack(self._waiting[:whole]))
            n_kept = int(self._familiarity.windows.max())
            self._measures = np.concatenate([self._measures, latest])[-n_kept:]
            self._is_odd = bool(self._familiarity.judge(self._measures)[-1])
            del self._waiting[:whole]
        return self._is_odd


def _shorten(blocks: Floats) -> Floats:
    """(N, T, D) -> the short means of each block, (N, 8, D)."""
    span = blocks.shape[1] // _MEANS_IN_A_BLOCK
    return blocks.reshape(len(blocks), _MEANS_IN_A_BLOCK, span, blocks.shape[2]).mean(axis=2)


def _describe(blocks: Floats, classes: Indices, centres: Floats) -> Gaussians:
    """Fit the Gaussians to blocks. A class that they lack keeps its row of `centres`."""
    means, classes, centres = _shorten(blocks)[classes >= 0], classes[classes >= 0], centres.copy()
    for label in np.unique(classes):
        centres[label] = means[classes == label].mean(axis=0)
    changes = np.diff(blocks, axis=1).reshape(-1, blocks.shape[2])
    return Gaussians(centres, _whiten(means - centres[classes]), _whiten(changes))


def _whiten(differences: Floats) -> Floats:
    """Give the matrix that turns rows like these into independent ones of variance 1."""
    covariance = differences.T @ differences / max(len(differences), 1)
    variances = np.diag(covariance)
    floor = _SHRINKAGE * (variances + 0.1 * variances.mean()) + _LEAST_VARIANCE
    return np.linalg.inv(np.linalg.cholesky(covariance + np.diag(floor))).T


def _measure(blocks: Floats, usual: Gaussians) -> Floats:
    """Scaled blocks (N, T, D) -> their four measures (N, 4). The first three are logarithms."""
    centres = usual.centres[np.isfinite(usual.centres[:, 0])]
    origin = centres.mean(axis=0)  # or a large offset would leave no digits for the distances
    means, centres = ((rows - origin) @ usual.whitener for rows in (_shorten(blocks), centres))
    squares = (centres**2).sum(axis=1) - 2 * means @ centres.T
    # Medians, so that a boundary between two steps, or one jolt, counts for nothing.
    distance = np.median(squares.min(axis=2) + (means**2).sum(axis=2), axis=1)
    changes = np.diff(blocks, axis=1)
    sampled = changes[:, :: max(1, changes.shape[1] // 16)] @ usual.change_whitener
    change = np.median((sampled**2).sum(axis=2), axis=1)
    size = np.einsum("ntd,ntd->n", blocks, blocks) / blocks.shape[1]
    # Below 1, a distance or a change is too small to matter.
    logs = np.log([np.maximum(distance, 1), np.maximum(change, 1), 1 / np.maximum(size, 1e-9)])
    return np.column_stack([*logs, 1 - changes.any(axis=1).mean(axis=1)])


def _sustain(measures: Floats, window: int) -> Floats:
    """(N, 4) -> for each window of blocks, the level that three quarters of them reach."""
    if len(measures) < window:
        return measures[:0]
    return np.sort(sliding_window_view(measures, window, axis=0))[..., window // 4]


def _choose_limits(levels: Floats, margin: float, least: Sequence[float]) -> Floats:
    usual, most = np.median(levels, axis=0), levels.max(axis=0)
    limits = most + np.maximum(least, margin * (most - usual))
    if most[3] < 1:  # however patchy the training data, it never stood quite still for so long
        limits[3] = min(limits[3], 0.9999)
    return limits
