"""A segment's confidence: the chance that most of its frames are right.

A logistic regression makes it of three clues, and is fitted on recordings that were held out of
training. Its prior is what those clues usually mean, so a few recordings are enough, or even none.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.timeline import Indices, runs

_PRIOR = np.array([0.3, 1.6, 1.0, 0.4])  # of a constant, and of the clues of `_gather_clues`
_PRIOR_DEVIATIONS = np.array([1.0, 0.5, 0.5, 0.5])


class FrameLabels(NamedTuple):
    """What a decoder made of a recording."""

    labels: Indices
    probability: NDArray[Any]  # that the network gives each frame's label
    lead: NDArray[Any]  # the same, if the choice were only between it and its best rival
    support: NDArray[Any]  # of that label by the frame alone, over that of its best: at most 1

    @classmethod
    def of(cls, labels: Indices, probs: NDArray[Any], alone: NDArray[Any]) -> Self:
        """`probs` (T, C) are the network's, and `alone` those by each frame without its context."""
        taken, others = (np.arange(len(labels)), labels), probs.copy()
        others[taken] = 0
        own = probs[taken]
        return cls(labels, own, own / (own + others.max(axis=1)), alone[taken] / alone.max(axis=1))


class Calibration(nn.Module):
    coefficients: Tensor  # all 0 until it is fitted
    typical_frames: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("coefficients", torch.zeros(len(_PRIOR)))
        self.register_buffer("typical_frames", torch.ones(()))

    def fit(self, held_out: Iterable[tuple[FrameLabels, Indices]], typical_frames: float) -> None:
        """Fit it to a model's labels of recordings that it never saw, each with the true ones."""
        self.typical_frames.fill_(typical_frames)
        rows, outcomes = [np.empty((0, len(_PRIOR)))], [np.empty(0)]
        for decoded, truth in held_out:
            is_known, is_right = judge_segments(decoded.labels, truth)
            rows.append(self._gather_clues(decoded)[is_known])
            outcomes.append(is_right[is_known])
        fitted = _fit_logistic(np.concatenate(rows), np.concatenate(outcomes))
        self.coefficients.copy_(torch.from_numpy(fitted))

    def rate(self, decoded: FrameLabels) -> NDArray[np.float64]:
        """Give each segment's confidence. Unfitted, it is the network's mean probability."""
        if not self.coefficients.any():
            return average_by_segment(decoded.probability, decoded.labels)
        return _sigmoid(self._gather_clues(decoded) @ self.coefficients.cpu().double().numpy())

    def _gather_clues(self, decoded: FrameLabels) -> NDArray[np.float64]:
        """For each segment: 1, the log-odds of its lead, its frames' dissent, and its brevity."""
        _, starts, ends = runs(decoded.labels)
        lead = average_by_segment(decoded.lead, decoded.labels)
        support = average_by_segment(decoded.support, decoded.labels)
        odds = (lead + 1e-3) / (1 - lead + 1e-3)
        brevity = np.minimum(np.log((ends - starts) / float(self.typical_frames)), 0)
        return np.column_stack([np.ones(len(starts)), np.log(odds), support - 1, brevity])


def judge_segments(labels: Indices, truth: Indices) -> tuple[NDArray[Any], NDArray[Any]]:
    """Say of each segment whether most of it is labelled, and whether most of that is right."""
    known, right = (average_by_segment(v, labels) for v in (truth >= 0, truth == labels))
    return known > 0.5, right > known / 2


def average_by_segment(values: NDArray[Any], labels: Indices) -> NDArray[np.float64]:
    _, starts, ends = runs(labels)
    return np.add.reduceat(values, starts, dtype=np.float64) / (ends - starts)


def _sigmoid(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return (1 + np.tanh(x / 2)) / 2


def _fit_logistic(clues: NDArray[Any], is_right: NDArray[Any]) -> NDArray[np.float64]:
    """Give the likeliest coefficients under the prior. No clue may count the wrong way."""
    precision, fitted = _PRIOR_DEVIATIONS**-2, _PRIOR.copy()
    # One coefficient at a time, under a bound on the curvature, so that no step overshoots.
    curvature = (clues**2).sum(axis=0) / 4 + precision
    for index in np.tile(np.arange(len(fitted)), 300):
        errors = is_right - _sigmoid(clues @ fitted)
        slope = errors @ clues[:, index] - precision[index] * (fitted[index] - _PRIOR[index])
        fitted[index] = max(fitted[index] + slope / curvature[index], 0.1 if index else -np.inf)
    return fitted
