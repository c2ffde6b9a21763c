"""One recording's additive counts, from which every segmentation score follows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from actline.timeline import UNLABELLED, Indices, runs

OVERLAPS = (10, 25, 50)  # the IoU thresholds of F1, in percent


@dataclass(frozen=True)
class Counts:
    """Each array's last axis is the class."""

    frames: Indices  # (C,) in the truth
    correct: Indices  # (C,)
    true_segments: Indices  # (C,)
    predicted_segments: Indices  # (C,)
    matched: Indices  # (len(OVERLAPS), C): the true positives


def count(
    truth: Indices, predicted: Indices, scored: NDArray[np.bool_], *, short_end: bool
) -> tuple[Counts, float]:
    """The counts and the edit score. `scored` (C,) is false for background classes.

    With `short_end`, a segment that reaches the last frame ends at T - 1.
    """
    n_classes = len(scored)
    # Masking, unlike cutting, keeps the segments on both sides of a gap apart.
    predicted = np.where(truth == UNLABELLED, UNLABELLED, predicted)
    true_labels, true_starts, true_ends = runs(truth)
    labels, starts, ends = runs(predicted)
    is_scored = np.append(scored, False)  # UNLABELLED indexes the last

    # Cut at the boundaries of both, and each piece is one true and one predicted run's overlap.
    # np.union1d would do, but its first call imports numpy.ma, which `actline score` can't afford.
    bounds = np.sort(np.concatenate((true_starts, starts, [len(truth)])))
    spans = bounds[1:] - bounds[:-1]
    cuts, lengths = bounds[:-1][spans > 0], spans[spans > 0]
    true_run = np.searchsorted(true_starts, cuts, side="right") - 1
    run = np.searchsorted(starts, cuts, side="right") - 1
    piece_labels = true_labels[true_run]
    agree = piece_labels == labels[run]

    def by_class(classes: Indices, weights: Indices | None = None) -> Indices:
        return np.bincount(classes + 1, weights, n_classes + 1)[1:].astype(np.int64)

    if short_end:
        true_ends, ends = np.minimum(true_ends, len(truth) - 1), np.minimum(ends, len(truth) - 1)
    candidates = agree & is_scored[piece_labels]
    t, p = true_run[candidates], run[candidates]
    overlap = np.minimum(true_ends[t], ends[p]) - np.maximum(true_starts[t], starts[p])
    union = np.maximum(true_ends[t], ends[p]) - np.minimum(true_starts[t], starts[p])
    iou = overlap / np.maximum(union, 1)

    # A predicted segment claims only its best true one, the earliest on a tie, and a true one
    # is matched once however many claim it.
    order = np.lexsort((t, -iou, p))
    best = order[np.diff(p[order], prepend=-1) != 0]
    best_claim = np.zeros(len(true_labels))
    np.maximum.at(best_claim, t[best], iou[best])
    matched = [by_class(true_labels[best_claim >= k / 100]) for k in OVERLAPS]

    true_steps, steps = true_labels[is_scored[true_labels]], labels[is_scored[labels]]
    counts = Counts(
        frames=by_class(piece_labels, lengths),
        correct=by_class(piece_labels[agree], lengths[agree]),
        true_segments=by_class(true_steps),
        predicted_segments=by_class(steps),
        matched=np.stack(matched),
    )
    return counts, 100 * Levenshtein.normalized_similarity(true_steps.tolist(), steps.tolist())


def total(counts: list[Counts]) -> Counts:
    by_field = zip(*(vars(c).values() for c in counts), strict=True)
    return Counts(*(np.sum(arrays, axis=0) for arrays in by_field))
