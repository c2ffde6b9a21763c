"""Training examples for the planner: any recording, at any pace, cut at any moment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.forecast.next_step import next_steps, possible_steps
from actline.metrics.planning import may_hide_steps
from actline.timeline import UNLABELLED, Indices, runs

_TIMES_PER_CUT = 8
_RECOGNISED_SHARE = 0.35


@dataclass(frozen=True)
class Labelled:
    """What is visible of one recording. The labels of a weak one stop at its tag."""

    labels: Indices
    length: int | None  # None where that is hidden too
    group: str | None  # None if it may not calibrate: it is weak, or a segmenter labelled it
    is_whole: bool


class Cuts(NamedTuple):
    """The network's inputs, then its targets. A class of -1 or a time below 0 is unknown."""

    labels: Tensor  # (B, S)
    durations: Tensor  # (B, S)
    context: Tensor  # (B, 3)
    times: Tensor  # (B, K)
    future: Tensor  # (B, K)
    next: Tensor  # (B,)
    remaining: Tensor  # (B, 2)


class Cutter:
    """Holds R recordings as rows of segments, in units of the mean length, padded with -1."""

    def __init__(
        self,
        recordings: Sequence[Labelled],
        mean_length: float,
        n_classes: int,
        background: Collection[int],
    ) -> None:
        self.n_classes = n_classes
        self.is_whole = np.array([r.is_whole for r in recordings])
        self._has_length = np.array([r.length is not None for r in recordings])
        # The hidden rest of a weak recording is one unlabelled segment.
        found = [runs(r.labels) for r in recordings]
        shape = (len(found), max(len(classes) for classes, _, _ in found) + 1)
        self.labels, self.durations = np.full(shape, UNLABELLED), np.zeros(shape)
        self._hides = np.zeros(shape, dtype=bool)
        self._n_visible = np.array([len(classes) for classes, _, _ in found])
        self._last_step = np.full(len(found), -1)
        # After the last step comes the end of a whole recording, and of a weak one who knows what.
        self._next = np.where(self.is_whole, n_classes, UNLABELLED)[:, None].repeat(shape[1], 1)
        for row, (one, (classes, starts, ends)) in enumerate(zip(recordings, found, strict=True)):
            n, rest = len(classes), (one.length or ends[-1]) - ends[-1]
            self.labels[row, :n], self._hides[row, :n] = classes, may_hide_steps(one.labels)
            self.durations[row, : n + 1] = np.append(ends - starts, rest)
            self._last_step[row] = possible_steps(one.labels, background).max(initial=-1)
            or_the_end = np.append(classes, self._next[row, -1])
            self._next[row, :n] = or_the_end[next_steps(one.labels, background)]
        self.durations /= mean_length

    def draw(
        self,
        rows: Indices,
        rng: np.random.Generator,
        *,
        jitter: float,
        shortest: float,
        known: bool | None = None,
        recognised: bool | None = None,
    ) -> Cuts:
        """A cut of each of `rows`. `known` and `recognised` are drawn unless given."""
        n, n_segments = len(rows), self._n_visible[rows].max() + 1
        labels, whole = self.labels[rows, :n_segments], self.is_whole[rows, None]
        pace = rng.normal(size=labels.shape) * (labels >= 0) + rng.normal(size=(n, 1)) / 4
        durations = self.durations[rows, :n_segments] * np.exp(jitter * pace - jitter**2 / 2)
        ends = durations.cumsum(axis=1)
        length, visible = ends[:, -1:], _at(ends, self._n_visible[rows, None] - 1)
        # A weak recording teaches the protocol that cut it, and no other.
        drawn = rng.random((n, 1)) < 0.5 if known is None else known
        is_known = np.where(whole, drawn, self._has_length[rows, None])
        unit = np.where(is_known, length, 1.0)

        labelled = (durations * (labels >= 0)).cumsum(axis=1)
        # Only benchmarks know the length, and they cut early.
        share = np.where(is_known & whole, rng.beta(1.5, 3.5, (n, 1)), rng.random((n, 1)))
        current = _holding(labelled, share * labelled[:, -1:])
        cut = _at(ends, current) - (_at(labelled, current) - share * labelled[:, -1:])
        # How far to look must not depend on the length where that is hidden.
        reach = np.where(is_known | ~whole, (visible - cut) / unit, 1.5)
        share = rng.random((n, _TIMES_PER_CUT))
        near = shortest * np.expm1(share * np.log1p(reach / shortest))
        times = np.where(np.arange(_TIMES_PER_CUT) % 3, near, share * reach)
        moments = cut + times * unit
        future = _at(labels, _holding(ends, moments))
        future = np.where(whole & (moments >= length), self.n_classes, future)

        work_end = _at(ends, self._last_step[rows, None]) * (self._last_step[rows, None] >= 0)
        remaining = np.maximum(np.hstack([_at(ends, current), work_end]) - cut, 0) / unit
        step_is_cut_off = _at(self._hides[rows], np.minimum(current + 1, n_segments - 1))
        work_is_cut_off = _at(self._hides[rows], self._last_step[rows, None])
        is_timed = whole & ~np.hstack([step_is_cut_off, work_is_cut_off])
        following = _at(self._next[rows], current)[:, 0]

        drawn = rng.random((n, 1)) < _RECOGNISED_SHARE if recognised is None else recognised
        is_recognised = np.broadcast_to(drawn, (n, 1))
        level = rng.random((n, 1)) ** 2 * is_recognised  # most recognisers are fair
        labels, ends = _misrecognised(labels, durations, cut, level, whole, rng)
        observed = np.diff(np.minimum(ends, cut), axis=1, prepend=0) / unit
        n_observed = (ends < cut).sum(axis=1).max() + 1
        return Cuts(
            torch.from_numpy(labels[:, :n_observed]),
            torch.from_numpy(observed[:, :n_observed]).float(),
            torch.from_numpy(np.hstack([is_known, is_recognised, np.log(unit)])).float(),
            torch.from_numpy(times).float(),
            torch.from_numpy(future),
            torch.from_numpy(following),
            torch.from_numpy(np.where(is_timed, remaining, -1)).float(),
        )


def _misrecognised(
    labels: Indices,
    durations: NDArray[np.float64],
    cut: NDArray[np.float64],
    level: NDArray[np.float64],
    whole: NDArray[np.bool_],
    rng: np.random.Generator,
) -> tuple[Indices, NDArray[np.float64]]:
    """The labels and ends that a recogniser might give, from faultless at `level` 0 to poor at 1.

    Boundaries move, a step is taken for one that another recording has at that point, or the whole
    recording is taken for another. Nothing here is fitted to any real recogniser.
    """
    ends = durations.cumsum(axis=1)
    length, after = ends[:, -1:], np.pad(durations[:, 1:], ((0, 0), (0, 1)))
    # Each boundary moves into one of its two segments: errors of time don't add up.
    shift = np.tanh(0.5 * level * rng.normal(size=durations.shape)) * (after > 0)
    ends = np.maximum.accumulate(ends + shift * np.where(shift > 0, after, durations), axis=1)
    if not whole.any():
        return labels, ends
    other = rng.choice(np.flatnonzero(whole), len(labels))
    other_ends = ends[other] / length[other] * length
    there = _at(labels[other], _holding(other_ends, np.minimum(ends - durations / 2, cut)))
    confused = np.where((rng.random(labels.shape) < level / 2) & (labels >= 0), there, labels)
    mistaken = rng.random(level.shape) < level / 2
    return np.where(mistaken, labels[other], confused), np.where(mistaken, other_ends, ends)


def _holding(ends: NDArray[np.float64], moments: NDArray[np.float64]) -> Indices:
    """The segment that holds each moment, or the last: ends (B, S), moments (B, K) -> (B, K)."""
    found = torch.searchsorted(torch.from_numpy(ends), torch.from_numpy(moments), right=True)
    return np.minimum(found.numpy(), ends.shape[1] - 1)


def _at(table: NDArray[Any], columns: Indices) -> NDArray[Any]:
    return table[np.arange(len(table))[:, None], columns]
