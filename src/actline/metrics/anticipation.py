"""Mean over classes (MoC) of dense forecasts (Abu Farha, Richard and Gall, CVPR 2018)."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from actline.errors import InputError
from actline.metrics.labels import Frames, encoded
from actline.metrics.segmentation import Scores
from actline.settings import Fraction, checked_value
from actline.timeline import UNLABELLED, Indices

OBSERVE = (0.2, 0.3)
PREDICT = (0.1, 0.2, 0.3, 0.5)


def window(n_frames: int, observe: float, predict: float) -> tuple[int, int]:
    """The scored frames [n, e). Published figures rest on exactly this float arithmetic."""
    return int(observe * n_frames), min(int((observe + predict) * n_frames), n_frames)


def mean_over_classes(
    truth: Sequence[Frames],
    forecasts: Sequence[Frames],
    *,
    observe: float,
    predict: float,
    covered_only: bool = False,
) -> float:
    """The mean class recall, in percent, over the `predict` fraction that follows `observe`.

    `truth` holds whole recordings, and each forecast starts at the first unobserved frame. A
    frame that its forecast doesn't reach is wrong, or with `covered_only` is skipped, as in
    the published scorers.

    >>> mean_over_classes([["a", "a", "a", "b"]], [["a", "a"]], observe=0.5, predict=0.5)
    50.0
    """
    checked_value(observe, Fraction, "observe")
    checked_value(predict, Fraction, "predict")
    true, guessed, names = encoded(truth, forecasts, None)
    correct, frames = window_counts(true, guessed, len(names), observe, predict, covered_only)
    if not frames.any():
        raise InputError(
            f"No labelled frame lies in the window at observe {observe:g}, predict {predict:g}, "
            "so there is nothing to score. The recordings are too short, or unlabelled there."
        )
    return 100 * fmean(correct[frames > 0] / frames[frames > 0])  # exact, whatever the class order


def window_counts(
    truth: Sequence[Indices],
    forecasts: Sequence[Indices],
    n_classes: int,
    observe: float,
    predict: float,
    covered_only: bool,
) -> tuple[Indices, Indices]:
    """The correct and the true frames of each class."""
    correct, frames = np.zeros((2, n_classes), dtype=np.int64)
    for labels, forecast in zip(truth, forecasts, strict=True):
        start, end = window(len(labels), observe, predict)
        future = labels[start:end]
        reached = np.full(len(future), UNLABELLED)
        reached[: len(forecast)] = forecast[: len(future)]
        counted = (future >= 0) & ((reached >= 0) | (not covered_only))
        frames += np.bincount(future[counted], minlength=n_classes)
        correct += np.bincount(future[counted & (future == reached)], minlength=n_classes)
    return correct, frames


def action_accuracy(
    truth: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]], n_actions: int = 4
) -> dict[str, float | None]:
    """How often the first, second, ... action after the cut is right, where there is one.

    Each recording is its actions in order. The first is the one under way at the cut.
    """
    accuracy: dict[str, float | None] = {}
    for m in range(n_actions):
        pairs = [(t, p) for t, p in zip(truth, predicted, strict=True) if m < len(t)]
        right = sum(m < len(p) and p[m] == t[m] for t, p in pairs)
        accuracy[str(m + 1)] = 100 * right / len(pairs) if pairs else None
    return accuracy


def anticipation_scores(
    cells: Mapping[tuple[float, float], float], *, covered_only: bool = False
) -> Scores:
    """The SCORES document, from the MoC of each (observe, predict) cell."""
    moc: dict[str, dict[str, float]] = {}
    for (observe, predict), value in cells.items():
        moc.setdefault(f"{observe:g}", {})[f"{predict:g}"] = value
    observed = ",".join(moc)
    predicted = ",".join(dict.fromkeys(name for row in moc.values() for name in row))
    unreached = "skipped" if covered_only else "wrong"
    return {
        "moc": moc,
        "moc_mean": float(np.mean(list(cells.values()))),
        "signature": f"moc|v1|observe:{observed}|predict:{predicted}|unreached:{unreached}",
    }
