"""Whole futures that could really happen, for the planner.

The planner's network gives each later moment's probabilities apart, and the likeliest labels
need not join up into a possible order. So a plan is the way that a training recording went on
from a like moment, which is called an analogue:

1. Every training step with the current label is an analogue. It weighs more if the same steps led
   up to it, and if the network expects the step that followed it.
2. Each is played at three paces, so that the work ends at the network's 10th, 50th and 90th
   percentile. No step gets shorter or longer than its class ever was. These are the futures.
3. They are weighed to agree with the network's probabilities, and a few stand for them all.

Times are in frames. N counts the training steps, F the futures, M their steps and K moments.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.data.metadata import CONFIG, ModelMetadata
from actline.errors import InputError
from actline.forecast.result import FramePlan, NextAndRemaining
from actline.formats.annotation import UNSTATED_FPS
from actline.formats.frame_spans import Span
from actline.metrics.planning import may_hide_steps
from actline.timeline import UNLABELLED, Indices, Timeline, runs
from actline.training.model import WithConstants

Floats = NDArray[np.float64]

N_PLANS = 5

_CONTEXT = 3  # steps before the current one that an analogue is compared on
_PACES = (0.3, 0.4, 0.3)  # the weights of the three percentiles (Swanson's rule)
_DRAWN = 32  # analogues for each pace, at most
_MOMENTS = 48  # at which two futures are compared
_RAKINGS = 6
_MOST_KEPT, _MOST_LOOPED = (
    50_000,
    20_000,
)  # steps: of the analogues, and added to a future by looping
_GOES_ON, _FINISHED, _CUT_OFF = range(3)  # what follows a training step


class PlanSource(WithConstants):
    """The part of a planner that plans come from: the training timelines in its metadata."""

    def __init__(self, metadata: ModelMetadata) -> None:
        super().__init__()
        self._metadata = metadata
        self.constants = {
            "plan_context": 1.0,  # what a different previous step costs, in log weight
            "plan_done": 0.3,  # what each step costs that only one of two recordings has had
            "plan_stretch": 0.25,  # the usual log ratio of a future's length to its analogue's
            "plan_agreement": 1.5,  # how far each raking moves to the network's probabilities
        }

    @functools.cached_property
    def analogues(self) -> "Analogues":
        metadata, rate = self._metadata, self._metadata.fps or UNSTATED_FPS
        tables = []
        for name, timeline in zip(metadata.work_ends, metadata.unpack_timelines(), strict=False):
            duration = max(timeline.duration, metadata.trained_on[name] / rate)
            tables.append(
                _tabulate(Timeline(timeline, duration).to_indices(rate, metadata.classes))
            )
        if not any((table[:, 0] >= 0).any() for table in tables):
            raise InputError(f"The model's {CONFIG} is damaged. Restore it from a copy.")
        table = np.concatenate(tables[:: math.ceil(sum(map(len, tables)) / _MOST_KEPT)])
        return Analogues(table, len(metadata.classes), metadata.background_classes, self.constants)


def _tabulate(labels: Indices) -> Indices:
    """Give each step's class, its frames, and what follows it, (N, 3).

    A short unlabelled stretch is a pause. A long one may hide steps, so it parts the others.
    """
    classes, starts, ends = runs(labels)
    hides = may_hide_steps(labels)
    follows = np.append(np.where(hides[1:], _CUT_OFF, _GOES_ON), _FINISHED)
    return np.stack([classes, ends - starts, follows], axis=1)[~hides]


@dataclass
class Past:
    """All that plans need of the recording so far. It never grows."""

    pauses: Collection[int]
    counts: Indices  # (C,): how often each class has begun
    before: list[int] = field(default_factory=lambda: [UNLABELLED] * _CONTEXT)  # latest first
    label: int = UNLABELLED  # of the current step or pause
    n_steps: int = 0  # with pauses
    in_step: int = 0
    elapsed: int = 0
    worked: int = 0  # until the end of the latest step

    def add(self, label: int, n_frames: int) -> None:
        self.elapsed += n_frames
        if label == UNLABELLED:
            return
        if label != self.label:
            if self.label != UNLABELLED and self.label not in self.pauses:
                self.before = [self.label, *self.before[:-1]]
            self.label, self.in_step = label, 0
            self.counts[label] += 1
            self.n_steps += 1
        self.in_step += n_frames
        if label not in self.pauses:
            self.worked = self.elapsed


class Beliefs(NamedTuple):
    """What the network makes of a moment."""

    times: NextAndRemaining
    next: Floats  # (C + 1,), where class C is the end
    edges: Indices  # (S + 1,), up to the horizon
    future: Floats  # (S, C + 1): the probabilities between those edges


class Futures(NamedTuple):
    """The current step and then M more. Padding lasts no time."""

    labels: Indices  # (F, M + 1)
    frames: Indices  # (F, M + 1)
    is_finished: NDArray[np.bool_]  # (F,): the work ends with it, and not just the labels


class Analogues:
    """Finds the training steps that are like a moment, and makes plans of what followed them."""

    def __init__(
        self,
        table: Indices,
        n_classes: int,
        background: Collection[int],
        constants: Mapping[str, float],
    ) -> None:
        self._labels, frames, follows = table.T
        self._n_classes, self._constants = n_classes, constants
        self._is_pause = np.isin(np.arange(n_classes + 1), [*background, n_classes])  # and at -1
        self._by_class = [np.flatnonzero(self._labels == c) for c in (*range(n_classes), -1)]
        self._longest_ever = [int(frames[own].max(initial=1)) for own in self._by_class]
        # A pause after the work says nothing of the pauses within it.
        is_within = (follows == _GOES_ON) | ~self._is_pause[self._labels]
        within = (frames[own[is_within[own]]] for own in self._by_class)
        spans = [np.percentile(own if len(own) else 1, [0, 50, 100]) for own in within]
        self._shortest, usual, self._longest = np.array(spans).T
        # Half of what was unusual about a step's duration is taken to be chance.
        self._frames = np.sqrt(frames * usual[self._labels])
        self._ends = self._frames.cumsum()
        self.usual_step = float(np.median(frames))

        self._before = np.empty((len(table), _CONTEXT), np.int64)
        self._done = np.empty((len(table), n_classes), np.int8)
        self._last, self._next, self._recurs = np.empty((3, len(table)), np.int64)
        self._is_finished = np.empty(len(table), bool)
        self._most_steps = self._longest_work = 0
        stops = (np.flatnonzero(follows) + 1).tolist()
        for start, stop in zip([0, *stops], stops, strict=False):
            self._index(start, frames[start:stop], is_finished=follows[stop - 1] == _FINISHED)

    def start_past(self) -> Past:
        pauses = set(np.flatnonzero(self._is_pause).tolist())
        return Past(pauses, np.zeros(self._n_classes, np.int64))

    def _index(self, start: int, frames: Indices, *, is_finished: bool) -> None:
        """Note what came before and after each step of one recording."""
        past, own = self.start_past(), np.arange(start, start + len(frames))
        labels, contexts = self._labels[own].tolist(), []
        for row, label, n_frames in zip(own.tolist(), labels, frames.tolist(), strict=True):
            past.add(label, n_frames)
            self._before[row], self._done[row] = past.before, past.counts.clip(max=2)
            contexts.append((label, *past.before[:1]))
        steps = own[~self._is_pause[labels]]
        after = np.append(self._labels[steps], self._n_classes if is_finished else UNLABELLED)
        self._next[own] = after[np.searchsorted(steps, own, side="right")]
        self._last[own], self._is_finished[own] = steps.max(initial=-1), is_finished
        latest = dict(zip(contexts, own.tolist(), strict=True))
        self._recurs[own] = [latest[context] for context in contexts]
        self._most_steps = max(self._most_steps, past.n_steps)
        self._longest_work = max(self._longest_work, past.worked)

    # --- Beyond what training saw.

    def widen(self, times: NextAndRemaining, past: Past) -> NextAndRemaining:
        """Widen the intervals by how far the step, or the work, has outlasted all in training.

        The network knows nothing of such times, and would say that the end is at hand.
        """
        overdue = max(past.in_step - self._longest_ever[past.label], 0)
        excess = max(past.worked - self._longest_work, 0)
        if not (overdue or excess) or times.step_remaining is None:
            return times
        added = np.array([0.1, 0.5, 3.0])
        step_remaining = np.add(times.step_remaining, overdue * added).tolist()
        remaining = times.remaining
        if remaining is not None and not self._is_pause[past.label]:
            remaining = np.add(remaining, overdue * added).tolist()
        # Slow work may be at its end, as it seems. Work with more cycles than any has no known end.
        if remaining is not None and not (self._is_pause[past.label] and overdue):
            extra = excess * added * (1 if self._repeats(past) else np.array([0, 0, 1]))
            remaining = np.add(remaining, extra).tolist()
        return NextAndRemaining(next=times.next, step_remaining=step_remaining, remaining=remaining)

    def _repeats(self, past: Past) -> bool:
        return past.worked > self._longest_work and past.n_steps > self._most_steps

    # --- From a moment to its plans.

    def make_plans(
        self, past: Past, beliefs: Beliefs, names: Sequence[str], n_kept: int = N_PLANS
    ) -> list[FramePlan]:
        """Give the likeliest `n_kept` of the plans, each in another order, up to the horizon."""
        horizon = int(beliefs.edges[-1])
        analogues, weights = self._weigh_analogues(past, beliefs)
        rows, paces, weights = self._draw(analogues, weights, past, beliefs)
        futures = self._play(rows, paces, past, beliefs.times, horizon)

        reach = min(horizon, max(int(futures.frames.sum(axis=1).max()), 1))
        moments = ((np.arange(_MOMENTS) + 0.5) * reach / _MOMENTS).astype(np.int64)
        shown = self._label_moments(futures, moments)  # (F, K)
        probs = beliefs.future[np.searchsorted(beliefs.edges, moments, side="right") - 1]
        probs[:, -1] += probs[:, :-1] @ self._is_pause[:-1]  # a pause and the end look alike
        seen_as = np.where(self._is_pause[shown], self._n_classes, shown)
        cells = np.arange(_MOMENTS) * probs.shape[1] + seen_as  # places in `probs`
        following = self._next[rows]
        weights = self._reweigh(weights, cells, probs.ravel(), paces, following, beliefs.next)

        orders = _number_orders(futures, reach)
        distances = (shown[:, None] != shown).mean(axis=2)
        # The first plan agrees with the rest of the forecast: its median times, and its next step.
        chances = beliefs.next[following] * (paces == 1)
        first = int(np.where(chances == chances.max(), distances @ weights, np.inf).argmin())
        chosen = _summarise(distances, weights, orders, first)[:n_kept]
        return [_to_plan(futures, row, share, horizon, names) for row, share in chosen]

    def _reweigh(
        self,
        weights: Floats,
        cells: Indices,
        probs: Floats,
        paces: Indices,
        following: Indices,
        next_probs: Floats,
    ) -> Floats:
        """Bring the futures' shares near to the network's probabilities, by raking.

        Merely favouring those that agree with it would count its evidence twice.
        """
        for _ in range(_RAKINGS):
            shares = np.bincount(
                cells.ravel(), np.repeat(weights / weights.sum(), _MOMENTS), len(probs)
            )
            lacking = np.log((probs + 0.01) / (shares + 0.01))[cells].mean(axis=1)
            weights = weights * np.exp(self._constants["plan_agreement"] * lacking)
            weights *= np.take(_PACES, paces) / np.bincount(paces, weights)[paces]
            weights *= next_probs[following] / np.bincount(following + 1, weights)[following + 1]
        return weights / weights.sum()

    def _weigh_analogues(self, past: Past, beliefs: Beliefs) -> tuple[Indices, Floats]:
        rows = self._by_class[past.label] if past.label != UNLABELLED else np.empty(0, np.int64)
        if not len(rows):  # no training timeline has it, so the network says what it is like
            has_rows = [len(own) > 0 for own in self._by_class[:-1]]
            rows = self._by_class[np.where(has_rows, beliefs.future[0, :-1], -1).argmax()]
        differs = self._before[rows] != past.before
        if self._is_pause[past.label] and not differs[:, 0].all():
            # Any step may follow a pause. What can come next depends on the step before it.
            rows, differs = rows[~differs[:, 0]], differs[~differs[:, 0]]
        cost = self._constants["plan_context"] * differs @ (0.5 ** np.arange(_CONTEXT))
        cost += self._constants["plan_done"] * abs(self._done[rows] - past.counts.clip(max=2)).sum(
            1
        )
        weights = np.exp(-(cost - cost.min()).clip(max=50))
        following = self._next[rows]  # where it is unknown, -1 is taken for the end
        totals = np.bincount(following + 1, weights)[following + 1]
        return rows, weights * beliefs.next[following] / totals

    def _draw(
        self, rows: Indices, weights: Floats, past: Past, beliefs: Beliefs
    ) -> tuple[Indices, Indices, Floats]:
        """Give analogues, with a pace and a weight each. They need little stretching to that."""
        times, horizon = beliefs.times, int(beliefs.edges[-1])
        drawn, paces, shares, slack = [], [], [], self.usual_step / 2
        for pace in range(len(_PACES)):
            at_pace = np.full(len(rows), pace)
            now, later, wanted, _ = self._measure(rows, at_pace, past, times, horizon)
            stretch = np.log((now + later + slack) / (wanted + slack))
            cost = np.square(stretch / self._constants["plan_stretch"]) / 2
            cost += 5 * ~self._is_finished[rows]  # it shows less than the whole future
            own = (weights + 1e-100) * np.exp(cost.min() - cost)
            own, kept = own / own.sum(), np.arange(len(rows))
            if len(rows) > _DRAWN:  # evenly by weight, so that a forecast needs no random numbers
                picks = np.searchsorted(own.cumsum(), (np.arange(_DRAWN) + 0.5) / _DRAWN)
                kept, own = np.unique(picks, return_counts=True)
            else:
                kept = kept[own > 1e-3 * own.max()]
                own = own[kept]
            drawn += [rows[kept]]
            paces += [at_pace[kept]]
            shares += [own / own.sum()]
        return np.concatenate(drawn), np.concatenate(paces), np.concatenate(shares)

    def _measure(
        self, rows: Indices, paces: Indices, past: Past, times: NextAndRemaining, horizon: int
    ) -> tuple[Floats, Floats, Floats, Indices]:
        """Give each future's frames in the current step, after it, and wanted in all; and its
        loops, which repeat the steps up to where its recording last came round to this one."""
        assert times.step_remaining is not None
        last, recurs = np.maximum(self._last[rows], rows), self._recurs[rows]
        now = np.take(times.step_remaining, paces) * (self._last[rows] >= rows)
        later = self._ends[last] - self._ends[rows]
        wanted = now + later if times.remaining is None else np.take(times.remaining, paces)
        loops = np.zeros(len(rows), np.int64)
        if times.remaining is None or self._repeats(past):
            lacking = (horizon if times.remaining is None else wanted) - now - later
            cycle = self._ends[recurs] - self._ends[rows]
            most = _MOST_LOOPED // np.maximum(recurs - rows, 1) * (recurs > rows) * (recurs <= last)
            loops = np.ceil(lacking / np.maximum(cycle, 1)).clip(0, most).astype(np.int64)
            later = later + loops * cycle
        return now, later, now + later if times.remaining is None else wanted, loops

    def _play(
        self, rows: Indices, paces: Indices, past: Past, times: NextAndRemaining, horizon: int
    ) -> Futures:
        """Give what followed each analogue, timed to one of the percentiles of `times`."""
        now, later, wanted, loops = self._measure(rows, paces, past, times, horizon)
        cycle = np.maximum(self._recurs[rows] - rows, 1)[:, None]
        looped = loops[:, None] * cycle
        n_later = looped + np.maximum(self._last[rows] - rows, 0)[:, None]
        number = np.arange(n_later.max())
        is_step = number < n_later
        steps = (
            rows[:, None]
            + (1 + np.where(number < looped, number % cycle, number - looped)) * is_step
        )
        labels, frames = self._labels[steps], self._frames[steps] * is_step

        current = self._labels[rows]
        now = np.where(later > 0, now, wanted)
        longest = np.maximum(self._longest[current] - past.in_step, 0)
        longest = np.where(past.in_step > self._longest[current], now, longest)
        now = np.clip(now, self._shortest[current] - past.in_step, longest).round().clip(min=1)
        now *= self._last[rows] >= rows
        least, most = self._shortest[labels] * is_step, self._longest[labels] * is_step
        for _ in range(4):  # what one step can't take, the others must
            stretch = (wanted - now) / np.maximum(frames.sum(axis=1), 1)
            frames = np.clip(frames * stretch[:, None], least, most)
        # Rounding the sums would push a duration out of its range, and rounding each would add up.
        frames = np.diff(frames.cumsum(axis=1).round(), axis=1, prepend=0).clip(least, most)
        return Futures(
            np.column_stack([current, labels]),
            np.column_stack([now, frames]).astype(np.int64),
            self._is_finished[rows],
        )

    def _label_moments(self, futures: Futures, moments: Indices) -> Indices:
        """Give each future's class at each moment, which is C once it has ended."""
        ends = futures.frames.cumsum(axis=1)
        steps = np.array([own.searchsorted(moments, side="right") for own in ends])
        labels = np.column_stack([futures.labels, np.full(len(ends), self._n_classes)])
        return np.take_along_axis(labels, steps, axis=1)


def _number_orders(futures: Futures, horizon: int) -> Indices:
    """Give futures the same number if the same steps begin within the horizon."""
    begins = (futures.frames > 0) & (futures.frames.cumsum(axis=1) - futures.frames < horizon)
    numbers: dict[bytes, int] = {}
    orders = (labels[own].tobytes() for labels, own in zip(futures.labels, begins, strict=True))
    return np.array([numbers.setdefault(order, len(numbers)) for order in orders])


def _summarise(
    distances: Floats, weights: Floats, orders: Indices, first: int
) -> list[tuple[int, float]]:
    """Choose the futures that stand for all, and give each the weight of those nearest to it.

    Each in turn brings the futures nearest to a plan, so long as `first` stays the likeliest.
    """
    # A future belongs to the plan with its own order, if there is one, whatever their times.
    distances = np.where(orders[:, None] == orders, distances / 100, distances + 0.01)
    chosen, owners, nearest = [first], np.zeros(len(weights), np.int64), distances[first]
    while len(chosen) < N_PLANS:
        takes = distances < nearest  # (F, F): were the row's future a plan, it would take these
        shares = ~takes @ (weights[:, None] * (owners[:, None] == np.arange(len(chosen))))
        gains = np.where(takes, nearest - distances, 0) @ weights
        is_allowed = shares[:, 0] >= np.maximum(takes @ weights, shares.max(axis=1))
        is_allowed &= ~np.isin(orders, orders[chosen]) & (takes @ weights >= 0.005)
        if not is_allowed.any():
            break
        best = int(np.where(is_allowed, gains, -1).argmax())
        owners[takes[best]], nearest = len(chosen), np.minimum(nearest, distances[best])
        chosen.append(best)
    totals = np.bincount(owners, weights, len(chosen)).clip(max=1)
    totals[0] = totals.max()  # against rounding
    return sorted(zip(chosen, totals.tolist(), strict=True), key=lambda plan: -plan[1])


def _to_plan(
    futures: Futures, row: int, probability: float, horizon: int, names: Sequence[str]
) -> FramePlan:
    ends = futures.frames[row].cumsum()
    shown = slice(int(ends.searchsorted(horizon)) + 1)
    steps = zip(futures.labels[row, shown].tolist(), ends[shown].tolist(), strict=True)
    spans, start = [], 0
    for label, end in steps:
        if end > start and label != UNLABELLED:
            spans.append(Span(start, min(end, horizon), names[label]))
        start = end
    return FramePlan(probability, spans, bool(futures.is_finished[row] and ends[-1] <= horizon))
