"""Turns the label sequences that callers pass into class indices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actline.errors import InputError
from actline.timeline import UNLABELLED, Indices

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
    arrays = [np.asarray(frames) for frames in (*truth, *predicted)]
    for array in arrays:
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iuUO"):
            raise InputError(
                f"A recording must be a sequence of class names or indices, but one is "
                f"{array.dtype} of shape {array.shape}. Pass a list of recordings, even for one."
            )
    numbered = [a for a in arrays if a.size and a.dtype.kind in "iu"]
    highest = max((int(array.max()) for array in numbered), default=-1)
    if classes is not None and highest >= len(classes):
        raise InputError(f"Got the class index {highest}, but only {len(classes)} classes.")
    if classes is None and numbered and any(a.size and a.dtype.kind == "U" for a in arrays):
        raise InputError("Some labels are names and some are indices. Pass classes= to join them.")

    names: Sequence[Label] = range(highest + 1) if classes is None else classes
    position = {name: index for index, name in enumerate(names)}

    def encode(array: Any) -> Indices:
        if array.dtype.kind in "iu":
            return np.maximum(array.astype(np.int64, copy=False), UNLABELLED)
        indices = [
            UNLABELLED if label is None else position.setdefault(label, len(position))
            for label in array.tolist()
        ]
        return np.array(indices, dtype=np.int64)

    sequences = [encode(array) for array in arrays]
    return sequences[: len(truth)], sequences[len(truth) :], list(position)
