"""Mean over classes (MoC) of dense forecasts (Abu Farha, Richard and Gall, CVPR 2018)."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.formats.frame_spans import Forecasts, Span
from actline.metrics.counts import Frames, encode_labels, ratio, tail_mask
from actline.metrics.segmentation import Scores
from actline.settings import Fraction, check_value
from actline.timeline import UNLABELLED, Indices

OBSERVE = (0.2, 0.3)
PREDICT = (0.1, 0.2, 0.3, 0.5)

Recalls = NDArray[np.float64]  # of each class, from 0 to 1; NaN for one with no true frame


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
    """Compute MoC: the share of each class's future frames that is forecast rightly, averaged.

    Args:
        truth: For each whole recording, the class name or index of each frame.
        forecasts: For each recording, the labels forecast from its first unobserved frame on.
        observe: The fraction of each recording that the forecaster saw.
        predict: The fraction that is scored, which follows the observed one.
        covered_only: Whether to skip the frames that a forecast doesn't reach, as the published
            scorers do. By default they are wrong.

    Returns:
        A percentage.

    Example:
        >>> mean_over_classes([["a", "a", "a", "b"]], [["a", "a"]], observe=0.5, predict=0.5)
        50.0
    """
    check_value(observe, Fraction, "observe")
    check_value(predict, Fraction, "predict")
    true, guessed, names = encode_labels(truth, forecasts, None)
    return mean_recall(window_recalls(true, guessed, len(names), observe, predict, covered_only))


def window_recalls(
    truth: Sequence[Indices],
    forecasts: Sequence[Indices],
    n_classes: int,
    observe: float,
    predict: float,
    covered_only: bool,
) -> Recalls:
    futures = [labels[slice(*window(len(labels), observe, predict))] for labels in truth]
    recalls = class_recalls(futures, forecasts, n_classes, covered_only=covered_only)
    if np.isnan(recalls).all():
        raise InputError(
            f"No labelled frame lies in the window at observe {observe:g}, predict {predict:g}, "
            "so there is nothing to score. The recordings are too short, or unlabelled there."
        )
    return recalls


def count_future_frames(
    futures: Sequence[Indices],
    forecasts: Sequence[Indices],
    n_classes: int,
    *,
    covered_only: bool = False,
) -> Indices:
    """Count frames by true class and forecast class, (C, C + 1). The last column is "neither".

    Each future starts where its forecast does.
    """
    confusion = np.zeros(n_classes * (n_classes + 1), dtype=np.int64)
    for future, forecast in zip(futures, forecasts, strict=True):
        reached = np.full(len(future), UNLABELLED)
        reached[: len(forecast)] = forecast[: len(future)]
        counted = (future >= 0) & ((reached >= 0) | (not covered_only))
        columns = np.where((reached < 0) | (reached > n_classes), n_classes, reached)
        np.add.at(confusion, (future * (n_classes + 1) + columns)[counted], 1)
    return confusion.reshape(n_classes, n_classes + 1)


def class_recalls(
    futures: Sequence[Indices],
    forecasts: Sequence[Indices],
    n_classes: int,
    *,
    covered_only: bool = False,
) -> Recalls:
    confusion = count_future_frames(futures, forecasts, n_classes, covered_only=covered_only)
    return ratio(confusion.diagonal(), confusion.sum(axis=1))


def mean_recall(recalls: Recalls) -> float:
    return 100 * fmean(recalls[~np.isnan(recalls)])  # exact, whatever the class order


def group_means(
    cells: Sequence[Recalls], classes: Sequence[str], tail: Collection[str] | None
) -> Scores:
    """The mean MoC of the head and of the tail, where the tail classes are named."""
    is_tail = tail_mask(classes, None, tail)
    if is_tail is None:
        return {}
    means = {}
    for name, members in (("head", ~is_tail), ("tail", is_tail)):
        found = [mean_recall(r[members]) for r in cells if not np.isnan(r[members]).all()]
        means[name] = {"moc_mean": fmean(found) if found else None}
    return means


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
    recalls: Mapping[tuple[float, float], Recalls], *, covered_only: bool = False
) -> Scores:
    """The SCORES document, from the recalls in each (observe, predict) cell."""
    cells = {cell: mean_recall(found) for cell, found in recalls.items()}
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


# --- Scores forecasts that are given as frame ranges.


def score_forecasts(
    truth: Mapping[str, Indices],
    classes: Sequence[str],
    forecasts: Forecasts,
    *,
    covered_only: bool = False,
    tail: Collection[str] | None = None,
) -> Scores:
    """`truth` holds whole recordings, as indices into `classes`."""
    position = {name: index for index, name in enumerate(classes)}
    recalls = {}
    for cell, by_recording in forecasts.items():
        frames = [
            frames_of_spans(by_recording.get(name, ()), *window(len(labels), *cell), position)
            for name, labels in truth.items()
        ]
        recalls[cell] = window_recalls(
            list(truth.values()), frames, len(classes), *cell, covered_only
        )
    scores = anticipation_scores(recalls, covered_only=covered_only)
    return scores | group_means(list(recalls.values()), classes, tail)


def frames_of_spans(
    spans: Sequence[Span], start: int, end: int, position: Mapping[str, int]
) -> Indices:
    frames = np.full(end - start, UNLABELLED)
    for span in spans:
        taken = slice(max(span.start - start, 0), max(span.end - start, 0))
        frames[taken] = position.get(span.label, len(position))  # unknown is wrong, not missing
    return frames
