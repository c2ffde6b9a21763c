"""Frames counted by the action before theirs. Tables are (C + 1, C): [previous action, class]."""

from collections.abc import Iterable

import numpy as np

from actline.timeline import UNLABELLED, Indices, runs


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
