"""How far two labellings of the same frames agree: Cohen's kappa, precision and recall."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from actline.errors import InputError
from actline.metrics.counts import Frames, Label, encode_labels


def score_agreement(
    truth: Sequence[Frames], predicted: Sequence[Frames], *, classes: Sequence[str] | None = None
) -> dict[str, Any]:
    """Compare two labellings frame by frame, such as a model's with the truth, or two people's.

    Args:
        truth: For each recording, a class name or index for each frame. A frame with None or a
            negative index counts for nothing.
        predicted: The other labelling, in the same form. There, no label is a disagreement.
        classes: The names of the indices.

    Returns:
        `kappa` is Cohen's, over all frames: 1 is full agreement, and 0 is what chance gives.
        `classes` has each one's `label`, its `frames` in the truth, its `predicted_frames`, and its
        `precision` and `recall` in percent. `confusions` has the `frames` of each pair of a `label`
        and another that was `predicted`, most first. A figure that isn't defined is None.

    Example:
        >>> score_agreement([["a", "a", "b", "b"]], [["a", "b", "b", "b"]])["kappa"]
        0.5
    """
    true, guessed, names = encode_labels(truth, predicted, classes)
    pairs: Counter[tuple[int, int]] = Counter()
    for index, (a, b) in enumerate(zip(true, guessed, strict=True)):
        if len(a) != len(b):
            raise InputError(f"Recording {index} has {len(a)} true labels but {len(b)} predicted.")
        starts = np.flatnonzero(np.diff(a, prepend=-2) | np.diff(b, prepend=-2))
        columns = (a[starts], b[starts], np.diff(starts, append=len(a)))
        for label, guess, n_frames in zip(*(column.tolist() for column in columns), strict=True):
            if label >= 0:
                pairs[label, guess] += n_frames
    if not pairs:
        raise InputError("No frame of the truth is labelled, so there is nothing to score.")

    in_truth: Counter[int] = Counter()
    in_guess: Counter[int] = Counter()
    for (label, guess), n_frames in pairs.items():
        in_truth[label] += n_frames
        in_guess[guess] += n_frames
    total, agreed = pairs.total(), sum(pairs[label, label] for label in in_truth)
    by_chance = sum(in_truth[label] * in_guess[label] for label in in_truth)
    named: list[Label | None] = [*names, None]  # an unlabelled frame indexes the last
    return {
        "kappa": _divide(total * agreed - by_chance, total**2 - by_chance),
        "classes": [
            {
                "label": name,
                "frames": in_truth[index],
                "predicted_frames": in_guess[index],
                "precision": _divide(100 * pairs[index, index], in_guess[index]),
                "recall": _divide(100 * pairs[index, index], in_truth[index]),
            }
            for index, name in enumerate(names)
            if in_truth[index] or in_guess[index]
        ],
        "confusions": [
            {"label": named[label], "predicted": named[guess], "frames": n_frames}
            for (label, guess), n_frames in pairs.most_common()
            if label != guess
        ],
    }


def _divide(top: int, bottom: int) -> float | None:
    return top / bottom if bottom else None
