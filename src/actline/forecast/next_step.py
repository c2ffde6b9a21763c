"""Which step comes next, pauses aside: one rule for what is learnt and for what is scored."""

from collections.abc import Collection

import numpy as np

from actline.metrics.planning import may_hide_steps
from actline.timeline import Indices, runs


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
