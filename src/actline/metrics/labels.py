"""Turns the label sequences that callers pass into class indices."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.limits import MAX_CLASSES
from actline.timeline import UNLABELLED, Indices, runs

Label = str | int
# One recording: a name or a class index for each frame. None or a negative index is unlabelled.
Frames = Any


def encoded(
    truth: Sequence[Frames], predicted: Sequence[Frames], classes: Sequence[str] | None
) -> tuple[list[Indices], list[Indices], list[Label]]:
    """Both sides as indices into one list of classes, and that list."""
    if len(truth) != len(predicted) or len(truth) == 0:
        raise InputError(
            f"Got the truth for {len(truth)} recordings and predictions for {len(predicted)}. "
            "Pass two lists, each with one label sequence for each recording."
        )
    arrays = [_as_array(frames) for frames in (*truth, *predicted)]
    numbered = [a for a in arrays if a.size and a.dtype.kind in "iu"]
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
