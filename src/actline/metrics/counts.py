"""The additive counts from which every segmentation score follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from actline.timeline import UNLABELLED, Indices, runs

OVERLAPS = (10, 25, 50)  # the IoU thresholds of F1, in percent


@dataclass(frozen=True)
class Counts:
    """Of N recordings and C classes."""

    frames: Indices  # (N, C) in the truth
    correct: Indices  # (N, C)
    true_segments: Indices  # (N, C)
    predicted_segments: Indices  # (N, C)
    matched: Indices  # (N, len(OVERLAPS), C): the true positives

    def pooled(self) -> "Counts":
        """As of one recording."""
        return Counts(*(array.sum(axis=0, keepdims=True) for array in vars(self).values()))


class _Runs(NamedTuple):
    """Of recordings laid end to end, so that numpy is called once and not for each."""

    recording: Indices
    labels: Indices
    starts: Indices
    ends: Indices

    def only(self, chosen: NDArray[np.bool_] | Indices) -> "_Runs":
        return _Runs(*(column[chosen] for column in self))


def count(
    pairs: Sequence[tuple[Indices, Indices]], scored: NDArray[np.bool_], *, short_end: bool
) -> tuple[Counts, list[float]]:
    """The counts and edit scores of (truth, prediction) pairs.

    `scored` (C,) is false for background classes. With `short_end`, a segment that reaches its
    recording's last frame ends at T - 1.
    """
    edges = np.cumsum([0, *(len(truth) for truth, _ in pairs)])
    true = _laid_out([runs(truth) for truth, _ in pairs], edges)
    # Masking, unlike cutting, keeps the segments on both sides of a gap apart.
    predicted = _laid_out([runs(np.where(a == UNLABELLED, a, b)) for a, b in pairs], edges)
    is_scored = np.append(scored, False)  # UNLABELLED indexes the last

    # Cut at the boundaries of both, and each piece is one true and one predicted run's overlap.
    # np.union1d would do, but its first call imports numpy.ma, which `actline score` can't afford.
    bounds = np.sort(np.concatenate((true.starts, predicted.starts, edges[-1:])))
    spans = bounds[1:] - bounds[:-1]
    cuts, lengths = bounds[:-1][spans > 0], spans[spans > 0]
    true_run = np.searchsorted(true.starts, cuts, side="right") - 1
    run = np.searchsorted(predicted.starts, cuts, side="right") - 1
    pieces = true.only(true_run)
    agree = pieces.labels == predicted.labels[run]

    candidates = agree & is_scored[pieces.labels]
    t, p = true_run[candidates], run[candidates]
    last = edges[true.recording[t] + 1] - short_end
    starts = np.stack((true.starts[t], predicted.starts[p]))
    ends = np.minimum((true.ends[t], predicted.ends[p]), last)
    iou = (ends.min(0) - starts.max(0)) / np.maximum(ends.max(0) - starts.min(0), 1)

    # A predicted segment claims only its best true one, the earliest on a tie, and a true one
    # is matched once however many claim it.
    order = np.lexsort((t, -iou, p))
    best = order[np.diff(p[order], prepend=-1) != 0]
    best_claim = np.zeros(len(true.labels))
    np.maximum.at(best_claim, t[best], iou[best])

    def by_class(counted: _Runs, weights: Indices | None = None) -> Indices:
        cells = counted.recording * len(is_scored) + counted.labels + 1
        sums = np.bincount(cells, weights, len(pairs) * len(is_scored))
        return sums.reshape(len(pairs), -1)[:, 1:].astype(np.int64)

    true_steps, steps = (side.only(is_scored[side.labels]) for side in (true, predicted))
    counts = Counts(
        frames=by_class(pieces, lengths),
        correct=by_class(pieces.only(agree), lengths[agree]),
        true_segments=by_class(true_steps),
        predicted_segments=by_class(steps),
        matched=np.stack([by_class(true.only(best_claim >= k / 100)) for k in OVERLAPS], axis=1),
    )
    orders = (_orders(side, edges) for side in (true_steps, steps))
    return counts, [100 * edit for edit in map(Levenshtein.normalized_similarity, *orders)]


def _laid_out(found: Sequence[tuple[Indices, Indices, Indices]], edges: Indices) -> _Runs:
    labels, starts, ends = (np.concatenate(column) for column in zip(*found, strict=True))
    recording = np.arange(len(found)).repeat([len(own) for own, _, _ in found])
    return _Runs(recording, labels, starts + edges[recording], ends + edges[recording])


def _orders(steps: _Runs, edges: Indices) -> list[list[int]]:
    """Each recording's labels, one for a step."""
    return [own.tolist() for own in np.split(steps.labels, steps.starts.searchsorted(edges[1:-1]))]
