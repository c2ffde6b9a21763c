"""Accuracy, edit and segmental F1 (Lea et al., CVPR 2017), overall, by class and by group."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, format_list
from actline.metrics.counts import (
    OVERLAPS,
    Counts,
    Frames,
    Label,
    correct_transition_frames,
    count_segmentation,
    encode_labels,
    tail_mask,
    transition_frames,
)
from actline.settings import check_value
from actline.timeline import BACKGROUND, Gaps, Indices, runs

Scores = dict[str, Any]

End = Literal["T", "T-1"]
Aggregation = Literal["pooled", "per-recording"]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The choices on which published scorers differ.

    Attributes:
        end: Where the last segment ends. "T" is MS-TCN's rule, and "T-1", a frame earlier, is
            ASFormer's and DiffAct's.
        aggregation: "pooled" sums the counts of all recordings. "per-recording" averages each
            recording's accuracy and F1.
        background: The labels that edit and F1 leave out. Accuracy still counts them.
        gaps: What the stretches with no annotation were taken as. It only goes into the signature,
            which without it says "unlabelled" if any frame of the truth is.
    """

    end: End = "T"
    aggregation: Aggregation = "pooled"
    background: Collection[Label] = (BACKGROUND,)
    gaps: Gaps | None = None

    def __post_init__(self) -> None:
        check_value(self.end, End, "end")
        check_value(self.aggregation, Aggregation, "aggregation")
        check_value(self.gaps, Gaps | None, "gaps")
        background = sorted(set(_labels(self.background)), key=str)
        object.__setattr__(self, "background", tuple(background))

    @property
    def signature(self) -> str:
        """The choices as one line. Scores of the same data compare if their signatures agree."""
        background = ",".join(map(str, self.background)) or "none"
        gaps = "|gaps:unlabelled" if self.gaps == "unlabelled" else ""
        return f"segmentation|v1|{self.aggregation}|end:{self.end}|background:{background}{gaps}"


def score_segmentation(
    truth: Sequence[Frames],
    predicted: Sequence[Frames],
    *,
    classes: Sequence[str] | None = None,
    protocol: Protocol | None = None,
    train_frames: Mapping[Any, int] | None = None,
    tail: Collection[Label] | None = None,
    details: bool = False,
) -> Scores:
    """Score the labels that a model gave the frames of some recordings.

    Args:
        truth: For each recording, the class name or index of each frame. A frame with None or a
            negative index is unlabelled, and counts for nothing.
        predicted: The model's labels for the same frames.
        classes: The names of the indices.
        protocol: The variant of the scores. By default it is MS-TCN's.
        train_frames: The training frames of each class. Classes with fewer than the mean are the
            tail, and the others the head.
        tail: The tail classes, if they are not to be found from `train_frames`.
        details: Whether to add the scores of each class and each transition.

    Returns:
        Percentages under `accuracy`, `edit`, `f1` and `per_class`, and the protocol's `signature`.
        With `train_frames` or `tail`, there are `head` and `tail` too. Either is None if it has no
        class in the truth.

    Example:
        >>> score_segmentation([["a", "a", "b", "b"]], [["a", "b", "b", "b"]])["accuracy"]
        75.0
    """
    protocol, tail = protocol or Protocol(), None if tail is None else _labels(tail)
    true, guessed, names = encode_labels(truth, predicted, classes)
    for index, (a, b) in enumerate(zip(true, guessed, strict=True)):
        if len(a) != len(b):
            raise InputError(f"Recording {index} has {len(a)} true labels but {len(b)} predicted.")
    pairs = [(a, b) for a, b in zip(true, guessed, strict=True) if (a >= 0).any()]
    if not pairs:
        raise InputError("No frame of the truth is labelled, so there is nothing to score.")
    if train_frames and all(isinstance(k, str) != isinstance(names[0], str) for k in train_frames):
        raise InputError(
            f"No key of train_frames ({format_list(train_frames, 3)}) is a class "
            f"({format_list(names, 3)}). Key it by name where the classes have names, and else by "
            "index."
        )

    scored = np.array([name not in protocol.background for name in names], dtype=bool)
    counts, edits = count_segmentation(pairs, scored, short_end=protocol.end == "T-1")
    pooled = counts.pool()
    parts = pooled if protocol.aggregation == "pooled" else counts

    scores: Scores = {
        "accuracy": float(np.mean(parts.compute_accuracy())),
        "edit": float(np.mean(edits)),
        "f1": _by_overlap(parts.compute_f1().mean(axis=0)),
        "per_class": _class_mean(pooled, np.ones(len(names), dtype=bool)),
    }
    is_tail = tail_mask(names, train_frames, tail)
    if is_tail is not None:
        scores |= {"head": _class_mean(pooled, ~is_tail), "tail": _class_mean(pooled, is_tail)}
    if protocol.gaps is None and any((labels < 0).any() for labels in true):
        protocol = replace(protocol, gaps="unlabelled")
    scores["signature"] = protocol.signature
    if tail is not None:
        listing = "\n".join(sorted(map(str, tail)))
        scores["signature"] += f"|tail:{zlib.crc32(listing.encode()):08x}"
    if details:
        scores["classes"] = _class_scores(pooled, names, is_tail)
        scores["transitions"] = _transition_scores(pairs, names)
    return scores


def _labels(given: Label | Collection[Label]) -> Collection[Label]:
    """One name is not a collection of letters."""
    return [given] if isinstance(given, str | int) else given


def _by_overlap(values: Any) -> dict[str, float | None]:
    return {str(k): None if values is None else float(values[i]) for i, k in enumerate(OVERLAPS)}


def _class_mean(pooled: Counts, chosen: NDArray[np.bool_]) -> Scores:
    """The mean recall and F1 of the chosen classes that the truth holds."""
    present = chosen & (pooled.frames[0] > 0)
    stepped = chosen & (pooled.true_segments[0] > 0)  # never background
    recall = pooled.compute_recalls()[0, present]
    f1 = pooled.compute_class_f1()[0][:, stepped]
    return {
        "accuracy": fmean(recall) if present.any() else None,
        "f1": _by_overlap([fmean(row) for row in f1] if stepped.any() else None),
    }


def _class_scores(
    pooled: Counts, names: Sequence[Label], is_tail: NDArray[np.bool_] | None
) -> list[Scores]:
    return [
        {"label": names[index], "frames": int(pooled.frames[0, index])}
        | ({} if is_tail is None else {"group": "tail" if is_tail[index] else "head"})
        | _class_mean(pooled, np.arange(len(names)) == index)
        for index in np.flatnonzero(pooled.frames[0]).tolist()
    ]


def _transition_scores(pairs: list[tuple[Indices, Indices]], names: list[Label]) -> list[Scores]:
    frames = transition_frames((truth for truth, _ in pairs), len(names))
    correct = correct_transition_frames(pairs, len(names))
    previous = [*names, None]  # None is the start
    return [
        {
            "previous": previous[k],
            "label": names[i],
            "frames": int(frames[k, i]),
            "accuracy": float(100 * correct[k, i] / frames[k, i]),
        }
        for k, i in np.argwhere(frames)
    ]


# --- How soon a causal model notices a new step.


def step_delays(
    truth: Sequence[Indices],
    predicted: Sequence[Indices],
    background: Collection[int],
    rates: Sequence[float],
) -> dict[str, float | None]:
    """From a step's start to the end of its first frame that is labelled rightly, in seconds.

    A step that never gets its label counts against `noticed`, and in no time. A recording's first
    step is left out, since nothing changed there.

    >>> step_delays([np.array([0, 1, 1, 1, 2])], [np.array([0, 0, 1, 1, 1])], (), [2])
    {'noticed': 50.0, 'median': 1.0, 'p90': 1.0}
    """
    delays, n_steps = [], 0
    for true, guess, fps in zip(truth, predicted, rates, strict=True):
        for label, start, end in list(zip(*runs(true), strict=True))[1:]:
            if label >= 0 and label not in background:
                n_steps += 1
                delays += ((np.flatnonzero(guess[start:end] == label)[:1] + 1) / fps).tolist()
    median, p90 = np.percentile(delays, [50, 90]).tolist() if delays else (None, None)
    noticed = 100 * len(delays) / n_steps if n_steps else None
    return {"noticed": noticed, "median": median, "p90": p90}
