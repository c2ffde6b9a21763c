"""Chooses what is most worth labelling: by a model's doubt, or without one by variety."""

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from actline.labelling.tokens import Floats, cluster
from actline.timeline import runs

_KINDS = 48  # of token, which stand in for classes while there is no model
_SURE = 0.05  # what a frame is worth when the model has no doubt of it, against 1.05 at most
_LEAST_STEP = 3  # tokens
_CHANGE_PENALTY = 1.5


class Moment(NamedTuple):
    recording: int
    frame: int


def choose_recordings(amounts: NDArray[Any], known: NDArray[Any], n: int) -> list[int]:
    """Give the `n` recordings that add most to what is scarce, each given those before it.

    `amounts` (R, C) is how much each holds of each class, and `known` (C,) how much is labelled.
    """
    known, left, chosen = known + 0.01 * amounts.mean() + 1e-9, np.ones(len(amounts), bool), []
    for _ in range(min(n, len(amounts))):
        gains = np.log1p(amounts / known).sum(axis=1)
        chosen.append(best := int(np.where(left, gains, -1).argmax()))
        known, left[best] = known + amounts[best], False
    return chosen


# --- With a model.


def weigh_by_doubt(probabilities: Floats) -> Floats:
    """Give what labelling each frame would teach of each class, (T, C).

    Doubt is how near the two likeliest classes are. A model that has seen few labels is unsure of
    nearly everything, so the likeliest's own probability says less.
    """
    # Without the power, the trifle that every class gets would add up in a long recording.
    likely = probabilities**3
    best = np.sort(probabilities, axis=1)[:, -2:]
    margin = best[:, -1:] - best[:, :1]
    return likely / likely.sum(axis=1, keepdims=True) * (_SURE + 1 - margin)


class Candidates(NamedTuple):
    """Moments of one recording that may be worth a label."""

    frames: NDArray[np.int64]
    worth: Floats  # (n, C)


def list_candidates(
    probabilities: Floats, is_open: NDArray[np.bool_], steps: NDArray[Any], reach: int
) -> Candidates:
    """Give the open frames that are worth more than any within `reach`.

    `steps` (C,) counts the labelled steps. Doubt is averaged, since at a boundary it says little.
    """
    worth = uniform_filter1d(weigh_by_doubt(probabilities), reach, axis=0) * is_open[:, None]
    value = worth @ (1 / (steps + 1))
    is_peak, starts, ends = runs(is_open & (value == maximum_filter1d(value, 2 * reach + 1)))
    frames = ((starts + ends - 1) // 2)[is_peak.astype(bool)]
    return Candidates(frames, worth[frames])


def choose_moments(candidates: Sequence[Candidates], steps: NDArray[Any], n: int) -> list[Moment]:
    """Give the `n` best. Each makes its likely classes less rare, and its recording less new."""
    owners = np.repeat(np.arange(len(candidates)), [len(own.frames) for own in candidates])
    frames, worth = map(np.concatenate, zip(*candidates, strict=True))
    steps, appeal, chosen = steps + 1.0, np.ones(len(frames)), []
    for _ in range(min(n, len(frames))):
        best = int(np.argmax(appeal * (worth @ (1 / steps) + 1e-12)))
        chosen.append(Moment(int(owners[best]), int(frames[best])))
        shares = worth / (worth.sum(axis=1, keepdims=True) + 1e-12)
        same = owners == owners[best]
        appeal[same] *= 1 - 0.5 * shares[same] @ shares[best]
        steps, appeal[best] = steps + shares[best], 0
    return chosen


# --- Without a model.


def count_kinds(rows: Sequence[Floats]) -> NDArray[Any]:
    """Cluster the tokens, and give the share of each cluster in each recording, (R, K)."""
    kinds = np.split(cluster(np.concatenate(rows), _KINDS), np.cumsum([*map(len, rows)])[:-1])
    return np.array([np.bincount(own, minlength=_KINDS) / len(own) for own in kinds])


def find_changes(rows: Floats) -> list[int]:
    """Give the tokens at which a recording changes, the clearest first, by binary segmentation."""
    totals = np.pad(rows.cumsum(axis=0, dtype=np.float64), ((1, 0), (0, 0)))
    noise = np.square(np.diff(rows, axis=0)).sum(axis=1) if len(rows) > 1 else np.zeros(1)
    least = max(_CHANGE_PENALTY * float(noise.mean()), 1e-6)
    waiting: list[tuple[float, int, int, int]] = []

    def offer(start: int, end: int) -> None:
        cuts = np.arange(start + _LEAST_STEP, end - _LEAST_STEP + 1)
        if len(cuts):
            share = (cuts - start) / (end - start)
            excess = totals[cuts] - totals[start] - share[:, None] * (totals[end] - totals[start])
            gains = np.square(excess).sum(axis=1) / (share * (end - cuts))
            if gains.max() > least:
                heapq.heappush(waiting, (-gains.max(), start, int(cuts[gains.argmax()]), end))

    offer(0, len(rows))
    changes = []
    while waiting:
        _, start, cut, end = heapq.heappop(waiting)
        changes.append(cut)
        offer(start, cut)
        offer(cut, end)
    return changes
