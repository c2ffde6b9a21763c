"""What to do when two things that should have the same number of frames don't."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, format_count, format_list, notice
from actline.timeline import Indices, Timeline

# Extractors often lose a frame or two at the end, to optical flow or to rounding.
TOLERATED_FRAMES = 2


class LabelFrames(NamedTuple):
    """A file with a label for each frame, whose frames are not those that a model reads."""

    timeline: Timeline
    rate: float  # of that timeline
    middles: NDArray[np.float64]  # of its frames, in seconds


def explain_shared_mismatch(
    lengths: Mapping[str, tuple[int, int]], shape: tuple[int, int], fps: float | None
) -> InputError | None:
    """Where every recording's features miss its labels in the same way, say how.

    `lengths` gives the frames of each one's features and labels, and `shape` is the first's.
    """
    if len(lengths) < 2 or any(abs(a - b) <= TOLERATED_FRAMES for a, b in lengths.values()):
        return None
    name, (n_rows, n_labels) = next(iter(lengths.items()))
    lacking, times = n_labels - n_rows, round(n_labels / n_rows)
    if times > 1 and all(abs(b - times * a) <= TOLERATED_FRAMES for a, b in lengths.values()):
        rate = fps or 30
        return InputError(
            f"{name} has the shape {shape}, and neither axis fits its {n_labels} labels. As "
            f"{n_rows} frames of {sum(shape) - n_rows} features, every recording has labels at "
            f"{times} times their rate. Make both at one rate, or state the two, as in "
            f"`fps={rate:g}` with `streams='features@{rate / times:.10g}'`."
        )
    if (
        lacking > 0
        and len({*lengths.values()}) > 1
        and {b - a for a, b in lengths.values()} == {lacking}
    ):
        return InputError(
            f"Every recording's features are exactly {lacking} frames short of its labels, as a "
            f"window of {lacking + 1} frames leaves them: {name} has {n_rows} and {n_labels}. The "
            f"rates are equal. Pad each array with {lacking // 2} copies of its first frame and "
            f"{lacking - lacking // 2} of its last, or trim as many labels from each end."
        )
    return None


def length_mismatch(first: str, n_first: int, second: str, n_second: int) -> InputError:
    ratio = max(n_first, n_second) / max(min(n_first, n_second), 1)
    longer = first if n_first > n_second else second
    return InputError(
        f"{first} has {n_first} frames but {second} has {n_second}. They were probably made at "
        f"different frame rates, {longer} at {ratio:.3g} times the other's, or one is cut short. "
        "Make both at one rate."
    )


def report_early_ends(frames: Mapping[str, tuple[int, int]]) -> None:
    """`frames` gives, for each table of segments, where it ends and where its recording does.

    One that ends early has a pause at its end. When all do, the rate is the likelier cause.
    """
    share = {name: end / max(length, 1) for name, (end, length) in frames.items()}
    if share and max(share.values()) < 0.75:
        name = max(share, key=lambda name: share[name])
        end, length = frames[name]
        notice(
            f"The labels end long before the recordings do: {name} covers {end} of {length} "
            f"frames. If they should reach the end, the frame rate is {length / max(end, 1):.3g} "
            "times too low: check `fps`, and that times are in seconds."
        )


def report_mostly_gaps(shares: Mapping[str, float], label: str) -> None:
    """`shares` gives how much of each recording has no annotation, and so is taken as `label`."""
    most = sorted((name for name in shares if shares[name] > 0.5), key=lambda name: -shares[name])
    if most:
        named = format_list((f"{name} ({shares[name]:.0%})" for name in most), 3)
        notice(
            f"Most of {format_count(len(most), 'recording')} is a gap between annotations, which "
            f"counts as {label!r}: {named}. If nobody labelled those stretches, pass "
            "`gaps='unlabelled'`."
        )


def fit_to_length(labels: Indices, n_frames: int) -> Indices:
    """`labels` cut to `n_frames`, or with the last one repeated up to it."""
    return np.pad(labels[:n_frames], (0, max(0, n_frames - len(labels))), mode="edge")
