"""Head and tail classes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.metrics.labels import Label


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
