"""Describes each short stretch of a recording by a vector that a linear classifier can read.

No label goes into a description, so labelled and unlabelled recordings shape it alike.
"""

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy  # which loads `linalg` and `cluster` only once they are used
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from actline.timeline import Indices

Floats = NDArray[np.float32]

LOOK = 24  # the first values of a description, which owe nothing to the tokens around

_MOST_CHANNELS = 512  # wider features are mixed down to this many
_VALUES_AT_ONCE = 2_000_000
_LEVELS, _MOTIONS, _RANDOM = 64, 32, 192  # the widths of a description's parts
_MOST_ROWS = 20_000  # that set the principal axes
_OWN_MEAN = 0.9
_REACH = 5


def describe_tokens(recordings: Iterable[NDArray[Any]], pool: int) -> list[Floats]:
    """Turn each recording's features (T, D) into a row for every `pool` frames.

    A row holds the features' level, how fast they move, which way they go, and random non-linear
    mixtures of those.
    """
    rng, rows = np.random.default_rng(1), []
    for level, motion in zip(*_reduce(recordings, pool, _OWN_MEAN), strict=True):
        near = np.hstack([level[:, :_MOTIONS], motion[:, : _MOTIONS // 2]])
        around = uniform_filter1d(near, _REACH, axis=0, mode="nearest")
        padded = np.pad(around, ((_REACH // 2 + 1,) * 2, (0, 0)), mode="edge")
        before, after = padded[: len(near)], padded[-len(near) :]
        spare = np.zeros((len(near), max(0, LOOK - level.shape[1] - motion.shape[1])), np.float32)
        rows.append(np.hstack([level, motion, spare, after - before, (after + before) / 2]))
    linear = np.concatenate(rows)
    linear /= math.sqrt(np.square(linear).sum(axis=1).mean()) or 1
    weights = rng.normal(size=(linear.shape[1], _RANDOM)).astype(np.float32)
    mixed = np.maximum(linear @ weights + rng.normal(size=_RANDOM).astype(np.float32) / 2, 0)
    whole = np.hstack([linear * math.sqrt(linear.shape[1]), mixed])
    whole -= whole.mean(axis=0)
    return np.split(whole, np.cumsum([len(own) for own in rows])[:-1])


def describe_briefly(recordings: Iterable[NDArray[Any]], pool: int) -> list[Floats]:
    """As `describe_tokens`, but only the level and the motion, and with each scene's own look."""
    return [np.hstack(pair) for pair in zip(*_reduce(recordings, pool, 0), strict=True)]


def _reduce(
    recordings: Iterable[NDArray[Any]], pool: int, own_mean: float
) -> tuple[list[Floats], list[Floats]]:
    """Give the main components of each token's level and of its motion."""
    pooled, mix = [], None
    for frames in recordings:
        if mix is None and frames.shape[1] > _MOST_CHANNELS:
            scale = frames[:: math.ceil(len(frames) / 1000)].std(axis=0, dtype=np.float64)
            mix = np.random.default_rng(0).normal(size=(len(scale), _MOST_CHANNELS))
            mix = (mix / np.maximum(scale, np.median(scale) or 1)[:, None]).astype(np.float32)
        pooled.append(_pool(frames, pool, mix))
    levels, motions = zip(*pooled, strict=True)
    cuts = np.cumsum([len(own) for own in levels])[:-1]

    def project(parts: Sequence[Floats], n: int) -> list[Floats]:
        whole = _standardise(np.concatenate(parts))
        for own in np.split(whole, cuts):  # what sets a person or a scene apart
            own -= own_mean * own.mean(axis=0)
        return np.split(_project(whole, n), cuts)

    return project(levels, _LEVELS), project(motions, _MOTIONS)


def _pool(frames: NDArray[Any], pool: int, mix: NDArray[Any] | None) -> tuple[Floats, Floats]:
    """Give each token's mean, and the root of its mean change from frame to frame."""
    size, levels, motions = pool * max(1, _VALUES_AT_ONCE // (pool * frames.shape[1])), [], []
    for start in range(0, len(frames), size):
        taken = np.arange(start - 1, min(start + size, len(frames)) + 1).clip(0, len(frames) - 1)
        block = np.asarray(frames[taken], dtype=np.float32)
        block = block if mix is None else block @ mix
        change = np.abs(np.diff(block, axis=0))
        starts = np.arange(0, len(block) - 2, pool)
        counts = np.diff(starts, append=len(block) - 2)[:, None]
        levels.append(np.add.reduceat(block[1:-1], starts) / counts)
        motions.append(np.sqrt(np.add.reduceat(change[1:] + change[:-1], starts) / counts))
    return np.concatenate(levels, dtype=np.float32), np.concatenate(motions, dtype=np.float32)


def _measure_scale(rows: NDArray[Any]) -> NDArray[Any]:
    """Give each channel's deviation. That of a constant one is infinite, which silences it."""
    return np.where((rows != rows[0]).any(axis=0), rows.std(axis=0, dtype=np.float64), np.inf)


def _standardise(rows: Floats) -> Floats:
    scaled = (rows - rows.mean(axis=0, dtype=np.float64)) / _measure_scale(rows)
    return scaled.clip(-5, 5).astype(np.float32)


def _project(rows: Floats, n: int) -> Floats:
    """Give the first `n` principal components, halfway to white, with a mean variance of 1."""
    sample = rows[:: math.ceil(len(rows) / _MOST_ROWS)].astype(np.float64)
    variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
    variances, axes = variances[::-1][:n].clip(1e-6), axes[:, ::-1][:, :n]
    # Libraries differ in which way an axis points.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return rows @ (axes / variances**0.25 / math.sqrt(np.sqrt(variances).mean())).astype(np.float32)


# --- Telling tokens apart.


_LEAST_WITHIN = 0.05
_LEAST_PARTS = 6


class Classifier:
    """A linear discriminant, which scores each part of the data by the other parts' means."""

    def __init__(self, rows: Floats, bounds: Indices, shrinkage: float) -> None:
        covariance = (rows.T @ rows).astype(np.float64) / len(rows)
        covariance += (shrinkage * covariance.diagonal().mean() + 1e-6) * np.eye(rows.shape[1])
        self._rows, self._factor = rows, scipy.linalg.cho_factor(covariance)
        size = math.ceil(len(rows) / _LEAST_PARTS)
        cuts = [
            np.linspace(start, end, math.ceil((end - start) / size) + 1).round().astype(int)
            for start, end in itertools.pairwise(bounds)
        ]
        self._parts = [slice(*pair) for own in cuts for pair in itertools.pairwise(own)]

    def score(self, weights: Floats) -> Floats:
        """Give the log-likelihood (N, S) of each state, which the tokens have with `weights`."""
        rows, counts = self._rows, weights.sum(axis=0)
        sums = weights.T @ rows
        between = sums / np.sqrt((counts[:, None] + 1) * counts.sum())
        # Only the directions in which the means differ matter. Each has a share of the variance
        # between the states, and is scaled by the rest.
        directions = scipy.linalg.cho_solve(self._factor, between.T)
        shares, axes = np.linalg.eigh(between @ directions)
        shares, axes = shares[shares > 1e-6], axes[:, shares > 1e-6]
        scales = np.sqrt(shares * np.maximum(1 - shares, _LEAST_WITHIN))
        basis = (directions @ (axes / scales)).astype(np.float32)
        points, sums = rows @ basis, sums @ basis
        scores = np.empty_like(weights)
        for part in self._parts:
            own, left_out = points[part], 0.98 * weights[part]  # a class may be in no other part
            others = (counts - left_out.sum(axis=0))[:, None]
            centres = (sums - left_out.T @ own) / (others + 0.1)
            scores[part] = own @ centres.T - np.square(centres).sum(axis=1) / 2
        return scores


def cluster(rows: Floats, n: int) -> Indices:
    """Give each row's cluster among at most `n`, by k-means."""
    sample = np.unique(rows[:: math.ceil(len(rows) / _MOST_ROWS)], axis=0)
    first = np.random.default_rng(0).permutation(sample)[:n]
    with warnings.catch_warnings(action="ignore"):  # an empty cluster does no harm
        centres, _ = scipy.cluster.vq.kmeans2(sample, first, minit="matrix")
    return scipy.cluster.vq.vq(rows, centres)[0].astype(np.int64)
