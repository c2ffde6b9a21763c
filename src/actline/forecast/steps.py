"""A future as steps, each a class and a duration, and the ways between steps and frames.

Step 0 is the current action. Durations are fractions of a unit: the recording's length.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from actline.timeline import Indices, runs

FUTURE_STEPS = 25
TRAINED_HORIZON = 0.5  # of a recording's length; one model serves every shorter horizon


class Steps(NamedTuple):
    """What a backbone emits for a batch: step 0 and M more, attending to N rows."""

    log_probs: Tensor  # (B, M + 1, C)
    durations: Tensor  # (B, M + 1); may be negative
    attention: Tensor  # (B, M, N); N is 0 without duration attention

    def select(self, rows: slice) -> "Steps":
        return Steps(*(part[rows] for part in self))

    def first(self, n_future: int) -> "Steps":
        return Steps(
            self.log_probs[:, : n_future + 1],
            self.durations[:, : n_future + 1],
            self.attention[:, :n_future],
        )


def target_steps(future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
    """The classes and durations of a window's segments, as far as it is labelled."""
    classes, starts, ends = runs(future)
    known = min([*np.flatnonzero(classes < 0), len(classes), FUTURE_STEPS + 1])
    return classes[:known], (ends - starts)[:known] / unit


def step_ends(durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
    """The frame at which each step ends, counted from the cut, so that they fill `n_frames`."""
    ends = np.rint(unit * np.cumsum(np.maximum(durations, 0), dtype=np.float64))
    ends = np.minimum(ends, n_frames).astype(np.int64)
    # The first step to reach the furthest frame is the last that has one, or else step 0.
    ends[np.argmax(ends) :] = n_frames
    return ends
