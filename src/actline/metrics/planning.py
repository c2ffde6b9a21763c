"""How far a forecast can be planned by: its probabilities, and its intervals of time remaining."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.data.metadata import UNKNOWN_END
from actline.timeline import Indices, runs

_BINS = 10
_LONGEST_PAUSE = 0.2  # of a recording


def may_hide_steps(labels: Indices) -> NDArray[np.bool_]:
    """For each run of `labels`: whether it is unlabelled, and too long to be taken for a pause.

    >>> may_hide_steps(np.array([0, 0, -1, 1, 1, -1, -1])).tolist()
    [False, False, False, True]
    """
    classes, starts, ends = runs(labels)
    return (classes < 0) & (ends - starts > _LONGEST_PAUSE * len(labels))


def work_end(labels: Indices, background: Collection[int]) -> int:
    """The frame at which the last step that isn't background ends, or `UNKNOWN_END`."""
    classes, _, ends = runs(labels)
    hides = may_hide_steps(labels)
    steps = np.flatnonzero(hides | ((classes >= 0) & ~np.isin(classes, list(background))))
    if not len(steps):
        return 0
    return UNKNOWN_END if hides[steps[-1]] else int(ends[steps[-1]])


def calibration_error(probabilities: ArrayLike, right: ArrayLike) -> float:
    """In points: how far stated probabilities lie from how often they come true, in ten bins.

    >>> calibration_error([0.75, 0.75, 0.75, 0.75], [1, 1, 0, 0])
    25.0
    """
    stated = np.asarray(probabilities, dtype=np.float64)
    bins = np.minimum((stated * _BINS).astype(np.int64), _BINS - 1)
    gaps = np.bincount(bins, stated - np.asarray(right, dtype=np.float64))
    return 100 * float(np.abs(gaps).sum()) / len(stated)


def interval_scores(intervals: ArrayLike, truth: ArrayLike, slack: float) -> dict[str, float]:
    """How often p10 to p90 (N, 3) holds the truth (N,), and the mean error of p50.

    `slack` is half a frame, since the truth is in whole frames.

    >>> interval_scores([[1, 2, 3], [1, 2, 3]], [3, 6], slack=0.1)
    {'coverage': 50.0, 'error': 2.5}
    """
    (low, middle, high), true = np.asarray(intervals, dtype=np.float64).T, np.asarray(truth)
    inside = (low - slack <= true) & (true <= high + slack)
    return {"coverage": 100 * float(inside.mean()), "error": float(np.abs(middle - true).mean())}


# --- Which step comes next, pauses aside: one rule for what is learnt and for what is scored.


def possible_steps(labels: Indices, background: Collection[int]) -> Indices:
    """The runs of `labels` that are no pause. One that may hide steps is a step of unknown class.

    >>> possible_steps(np.array([1, 1, 0, 2, -1, -1]), background={0}).tolist()
    [0, 2, 3]
    """
    classes, _, _ = runs(labels)
    is_step = (classes >= 0) & ~np.isin(classes, list(background))
    return np.flatnonzero(is_step | may_hide_steps(labels))


def next_steps(labels: Indices, background: Collection[int]) -> Indices:
    """For each run: the first later one that is no pause, or else the number of runs.

    >>> next_steps(np.array([1, 1, 0, 2, 0]), background={0}).tolist()
    [2, 2, 4, 4]
    """
    n_runs, steps = len(runs(labels)[0]), possible_steps(labels, background)
    return np.append(steps, n_runs)[np.searchsorted(steps, np.arange(n_runs), side="right")]
