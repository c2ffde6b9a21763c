"""What to do when two things that should have the same number of frames don't."""

import numpy as np

from actline.errors import InputError
from actline.timeline import Indices

# Extractors often lose a frame or two at the end, to optical flow or to rounding.
TOLERATED_FRAMES = 2


def length_mismatch(first: str, n_first: int, second: str, n_second: int) -> InputError:
    ratio = max(n_first, n_second) / max(min(n_first, n_second), 1)
    longer = first if n_first > n_second else second
    return InputError(
        f"{first} has {n_first} frames but {second} has {n_second}. They were probably made at "
        f"different frame rates, {longer} at {ratio:.3g} times the other's, or one is cut short. "
        "Make both at one rate."
    )


def fitted(labels: Indices, n_frames: int) -> Indices:
    """`labels` cut to `n_frames`, or with the last one repeated up to it."""
    return np.pad(labels[:n_frames], (0, max(0, n_frames - len(labels))), mode="edge")
