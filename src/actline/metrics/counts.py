"""The additive counts from which every segmentation score follows."""

import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from actline.errors import InputError
from actline.limits import MAX_CLASSES
from actline.timeline import UNLABELLED, Indices, runs

OVERLAPS = (10, 25, 50)  # the IoU thresholds of F1, in percent


Label = str | int

# One recording: a name or a class index for each frame. None or a negative index is unlabelled.
Frames = Any

Numbers = NDArray[np.float64]

Mask = NDArray[np.bool_]


def ratio(top: Any, bottom: Any) -> Numbers:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: Any, axis: int | None = None) -> Numbers:
    """As nanmean, without its warning where nothing is known."""
    return ratio(np.nansum(values, axis=axis), np.sum(~np.isnan(values), axis=axis))


@dataclass(frozen=True)
class Counts:
    """Of N recordings and C classes."""

    frames: Indices  # (N, C) in the truth
    correct: Indices  # (N, C)
    true_segments: Indices  # (N, C)
    predicted_segments: Indices  # (N, C)
    matched: Indices  # (N, len(OVERLAPS), C): the true positives

    @classmethod
    def zeros(cls, n: int, n_classes: int) -> "Counts":
        frames, correct, true, predicted = np.zeros((4, n, n_classes), dtype=np.int64)
        return cls(
            frames, correct, true, predicted, np.zeros((n, len(OVERLAPS), n_classes), np.int64)
        )

    def pool(self) -> "Counts":
        """As of one recording."""
        return Counts(*(array.sum(axis=0, keepdims=True) for array in vars(self).values()))

    def weigh(self, weights: Numbers) -> "Counts":
        """Pool the recordings B times over, with each counting `weights` (B, N) times."""
        weighed: list[Any] = [np.tensordot(weights, own, axes=1) for own in vars(self).values()]
        return Counts(*weighed)

    def compute_accuracy(self) -> Numbers:
        """Give the share of frames that are right, (N,). All four rates are in percent."""
        return ratio(100 * self.correct.sum(axis=1), self.frames.sum(axis=1))

    def compute_recalls(self) -> Numbers:
        """Give each class's accuracy, (N, C). It is NaN for a class that the truth lacks."""
        return ratio(100 * self.correct, self.frames)

    def compute_f1(self) -> Numbers:
        """Give the segmental F1 at each overlap, (N, len(OVERLAPS))."""
        # 2 TP + FP + FN is the number of true and predicted segments together.
        segments = (self.true_segments + self.predicted_segments).sum(axis=1, keepdims=True)
        return 200 * self.matched.sum(axis=2) / np.maximum(segments, 1)

    def compute_class_f1(self) -> Numbers:
        """Give each class's, (N, len(OVERLAPS), C). It is NaN for one with no true segment."""
        true = self.true_segments
        return ratio(
            200 * self.matched, np.where(true > 0, true + self.predicted_segments, 0)[:, None]
        )


class _Runs(NamedTuple):
    """Of recordings laid end to end, so that numpy is called once and not for each."""

    recording: Indices
    labels: Indices
    starts: Indices
    ends: Indices

    def only(self, chosen: NDArray[np.bool_] | Indices) -> "_Runs":
        return _Runs(*(column[chosen] for column in self))


def count_segmentation(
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


# --- Frames counted by the action before theirs. Tables are (C + 1, C): [previous action, class].


def previous_actions(labels: Indices, n_classes: int) -> Indices:
    """For each frame, the label of the segment before its own.

    That is `n_classes`, meaning "start", in the first segment and after an unlabelled stretch.
    """
    run_labels, starts, ends = runs(labels)
    before = np.concatenate(([UNLABELLED], run_labels))[:-1]
    return np.repeat(np.where(before < 0, n_classes, before), ends - starts)


def transition_frames(truth: Iterable[Indices], n_classes: int) -> Indices:
    """The labelled frames of each transition."""
    return correct_transition_frames(((labels, labels) for labels in truth), n_classes)


def correct_transition_frames(pairs: Iterable[tuple[Indices, Indices]], n_classes: int) -> Indices:
    """The rightly predicted frames of each transition, from (truth, prediction) pairs."""
    counts = np.zeros((n_classes + 1) * n_classes, dtype=np.int64)
    for labels, predicted in pairs:
        cells = previous_actions(labels, n_classes) * n_classes + labels
        counts += np.bincount(cells[(labels >= 0) & (labels == predicted)], minlength=len(counts))
    return counts.reshape(n_classes + 1, n_classes)


# --- Head and tail classes.


def tail_mask(
    classes: Sequence[Label], train_frames: Mapping[Any, int] | None, tail: Collection[Label] | None
) -> NDArray[np.bool_] | None:
    """Which classes are tail: those listed, or else those with under the mean training frames.

    The mean is over the classes seen in training. None if neither is known.
    """
    if tail is not None:
        return np.array([name in tail for name in classes], dtype=bool)
    if train_frames is None:
        return None
    seen = [frames for frames in train_frames.values() if frames > 0]
    return np.array([train_frames.get(name, 0) * len(seen) < sum(seen) for name in classes], bool)


# --- Turns the label sequences that callers pass into class indices.


def encode_labels(
    truth: Sequence[Frames], predicted: Sequence[Frames], classes: Sequence[str] | None
) -> tuple[list[Indices], list[Indices], list[Label]]:
    """Both sides as indices into one list of classes, and that list."""
    if len(truth) != len(predicted) or len(truth) == 0:
        raise InputError(
            f"Got the truth for {len(truth)} recordings and predictions for {len(predicted)}. "
            "Pass two lists, each with one label sequence for each recording."
        )
    arrays = [_as_array(frames) for frames in (*truth, *predicted)]
    numbered = [a for a in arrays if a.size and a.dtype.kind in "iu" and a.max() >= 0]
    highest = max((int(array.max()) for array in numbered), default=-1)
    if classes is not None and highest >= len(classes):
        raise InputError(f"Got the class index {highest}, but only {len(classes)} classes.")
    if classes is None and highest >= MAX_CLASSES:
        raise InputError(
            f"Got the class index {highest}, and actline's limit is {MAX_CLASSES:,} classes. "
            "Number them from 0, or pass names."
        )
    if classes is None and numbered and any(a.size and a.dtype.kind == "O" for a in arrays):
        raise InputError("Some labels are names and some are indices. Pass classes= to join them.")

    names: Sequence[Label] = range(highest + 1) if classes is None else classes
    position = {name: index for index, name in enumerate(names)}

    def encode(array: Any) -> Indices:
        if array.dtype.kind in "iu":
            return np.maximum(array.astype(np.int64, copy=False), UNLABELLED)
        labels, starts, ends = runs(array)  # one look-up for a segment, not for each frame
        indices = [
            UNLABELLED if label is None else position.setdefault(label, len(position))
            for label in labels.tolist()
        ]
        return np.array(indices, dtype=np.int64).repeat(ends - starts)

    sequences = [encode(array) for array in arrays]
    return sequences[: len(truth)], sequences[len(truth) :], list(position)


def _as_array(frames: Frames) -> NDArray[Any]:
    """Integers for indices, or objects for names, with None where there is none."""
    array = np.asarray(frames, dtype=object if isinstance(frames, list | tuple) else None)
    if array.ndim == 1 and array.dtype.kind in "iu":
        return array
    if array.ndim == 1:
        labels = frames if isinstance(frames, list) else array.tolist()
        kinds = set(map(type, labels)) - {type(None)}
        if all(issubclass(kind, str) for kind in kinds):
            return array.astype(object, copy=False) if kinds else np.full(len(labels), UNLABELLED)
        if all(issubclass(kind, numbers.Integral) for kind in kinds):
            return np.array([UNLABELLED if label is None else label for label in labels])
    raise InputError(
        "Each recording must be a sequence with a class name for each frame, or one with class "
        "indices; for a Timeline, pass its to_frames(fps). Pass a list of them, even for one."
    )
