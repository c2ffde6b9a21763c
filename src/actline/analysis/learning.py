"""Learns a procedure from timelines, which may hold mistakes and several different tasks.

The recordings are sorted into tasks by the steps that they have. Every pattern in a task is then a
candidate rule, and is weighed: is it a rule, which mostly careless recordings break, or a habit?
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist, fmean, median, median_low
from typing import Any

import numpy as np

from actline.analysis.inputs import list_steps
from actline.analysis.procedure import (
    CARELESS,
    CARELESS_SHARE,
    Length,
    Procedure,
    Rule,
    Task,
    compute_careful_rate,
    find_first_places,
    infer_carelessness,
    weigh_tasks,
)
from actline.errors import InputError
from actline.limits import MAX_TASK_STEPS, check_limit
from actline.metrics.counts import Numbers
from actline.timeline import Indices, Segment

Steps = Sequence[Segment]  # of one recording
Observation = tuple[int, tuple[str, Any], bool]  # a recording, a candidate rule, and if it broke it


def learn_procedure(
    timelines: Iterable[Iterable[Segment]], background: Sequence[str], *, in_frames: bool = False
) -> Procedure:
    """Learn the tasks and rules that the timelines show. Time grows in step with their number."""
    recordings = [steps for one in timelines if (steps := list_steps(one, background))]
    if not recordings:
        raise InputError(
            "The timelines to learn from have only background. Give some with steps, or check "
            "`background`."
        )
    most_steps = max(len({step.label for step in steps}) for steps in recordings)
    remedy = "Check that its labels are steps, and not free text."
    check_limit("A timeline to learn from", most_steps, MAX_TASK_STEPS, "different steps", remedy)
    examples = [_Examples([recordings[i] for i in own]) for own in find_tasks(recordings)]
    order = _weigh_rules([own.observe_order() for own in examples], n_directions=2)
    least = _weigh_rules([own.observe_least() for own in examples])
    most = _weigh_rules([own.observe_most() for own in examples])
    tasks = []
    for index, own in enumerate(examples):
        successors, new_successor_score = own.learn_successors()
        tasks.append(
            Task(
                name=f"task {index + 1}",
                shares=own.compute_shares(),
                order=order[index],
                least=least[index],
                most=most[index],
                lengths=learn_lengths(step for steps in own.recordings for step in steps),
                successors=successors,
                n_recordings=len(own.recordings),
                new_step_score=own.score_new_step(),
                new_successor_score=new_successor_score,
            )
        )
    return Procedure(tasks, background, in_frames)


# --- Sorts recordings into tasks, by the steps that they have.


_CLEAR_SPLIT = 5  # nats of evidence that two steps exclude each other


def find_tasks(recordings: Sequence[Steps]) -> list[list[int]]:
    """Give the indices of each task's recordings, the commonest task first.

    Tasks differ by having steps of their own. So recordings that only lack some steps never become
    a task, however many they are.
    """
    labels = sorted({step.label for steps in recordings for step in steps})
    column = {label: index for index, label in enumerate(labels)}
    has = np.zeros((len(recordings), len(labels)), dtype=np.float32)
    for row, steps in zip(has, recordings, strict=True):
        row[[column[step.label] for step in steps]] = 1

    waiting, tasks = _reassign(has, np.arange(len(has)), _gather(has)), []
    while waiting:
        members = waiting.pop()
        halves = _split(has, members)
        waiting += halves if len(halves) == 2 else []
        tasks += [] if len(halves) == 2 else [members]
    tasks = _reassign(has, np.arange(len(has)), tasks)
    return sorted((own.tolist() for own in tasks), key=lambda own: (-len(own), own[0]))


def _gather(has: Any) -> list[Indices]:
    """From the fullest recording down, each joins the group that knows half of its steps."""
    counts, sizes = np.zeros((0, has.shape[1])), np.zeros(0)
    groups: list[list[int]] = []
    for index in np.argsort(-has.sum(axis=1), kind="stable").tolist():
        done = np.flatnonzero(has[index])
        known = (3 * counts[:, done] / sizes[:, None]).clip(max=1).mean(axis=1)
        if not (known >= 0.5).any():
            counts, sizes = np.vstack([counts, np.zeros(has.shape[1])]), np.append(sizes, 0)
            groups.append([])
            known = np.append(known, 1)
        best = int(known.argmax())
        counts[best, done] += 1
        sizes[best] += 1
        groups[best].append(index)
    return [np.array(group) for group in groups]


def _reassign(has: Any, members: Indices, groups: Sequence[Indices]) -> list[Indices]:
    """Move each of the members to the group that explains it best, a few times over."""
    for _ in range(3):
        shares = np.array([has[group].mean(axis=0) for group in groups])
        weights, biases = weigh_tasks(shares, np.array([len(group) for group in groups]))
        best = (has[members] @ weights.T + biases).argmax(axis=1)
        groups = [members[best == index] for index in sorted(set(best.tolist()))]
    return list(groups)


def _split(has: Any, members: Indices) -> list[Indices]:
    """Part a group by the two common steps that most clearly never come together, if any do."""
    n, own = len(members), has[members]
    own = own[:, own.sum(axis=0) >= max(3, n / 10)]
    both = (own.T @ own).astype(float)
    a, b = np.meshgrid(both.diagonal(), both.diagonal(), indexing="ij")
    cells = [(both, a * b), (a - both, a * (n - b)), (b - both, (n - a) * b)]
    cells.append((n - a - b + both, (n - a) * (n - b)))
    evidence = sum(x * np.log(np.maximum(n * x, 1) / np.maximum(e, 1)) for x, e in cells)
    evidence = np.where((10 * n * both <= a * b) & (2 * (a + b) >= n), evidence, 0)
    if not (evidence >= _CLEAR_SPLIT).any():
        return []
    i, j = np.unravel_index(evidence.argmax(), evidence.shape)
    return _reassign(has, members, [members[own[:, i] > own[:, j]], members[own[:, j] > own[:, i]]])


# --- The patterns in one task's recordings.


class _Examples:
    def __init__(self, recordings: Sequence[Steps]) -> None:
        self.recordings = recordings
        self._counts = [Counter(step.label for step in steps) for steps in recordings]
        times = defaultdict(list)
        for counts in self._counts:
            for label, count in counts.items():
                times[label].append(count)
        self._n_with = {label: len(own) for label, own in times.items()}
        self._usual = {label: median_low(own) for label, own in times.items()}
        # Where work goes in cycles, the steps that recur are ruled by their neighbours alone.
        is_cyclic = median(counts.total() / len(counts) for counts in self._counts) >= 2
        self._recurring = {label for label, n in self._usual.items() if is_cyclic and n > 1}

    def compute_shares(self) -> dict[str, float]:
        places = defaultdict(list)
        for steps in self.recordings:
            for label, place in find_first_places(steps).items():
                places[label].append((place + 0.5) / len(steps))
        ordered = sorted(places, key=lambda label: fmean(places[label]))
        return {label: self._n_with[label] / len(self.recordings) for label in ordered}

    def observe_order(self) -> Iterator[Observation]:
        orders = [
            [label for label in find_first_places(steps) if label not in self._recurring]
            for steps in self.recordings
        ]
        seen = Counter(pair for order in orders for pair in itertools.combinations(order, 2))
        for index, order in enumerate(orders):
            for a, b in itertools.combinations(order, 2):
                is_usual = (seen[a, b], b) > (seen[b, a], a)
                yield index, (a, b) if is_usual else (b, a), not is_usual

    def observe_least(self) -> Iterator[Observation]:
        candidates = [(label, 1) for label in self._usual if not self._is_rare(label)]
        for label, _ in list(candidates):
            if self._usual[label] > 1 and label not in self._recurring:
                candidates.append((label, self._usual[label]))
        for index, counts in enumerate(self._counts):
            for label, times in candidates:
                yield index, (label, times), counts[label] < times

    def observe_most(self) -> Iterator[Observation]:
        rare = [*filter(self._is_rare, self._usual)]
        for index, counts in enumerate(self._counts):
            yield from ((index, (label, 0), label in counts) for label in rare)
            for label, count in counts.items():
                if label not in self._recurring:
                    yield index, (label, self._usual[label]), count > self._usual[label]

    def _is_rare(self, label: str) -> bool:
        return 4 * self._n_with[label] <= len(self.recordings)

    def score_new_step(self) -> float:
        """Score lower where many recordings have a step that no other has (Good and Turing)."""
        if len(self.recordings) == 1:
            return 0.5
        novelty = fmean(any(self._n_with[label] == 1 for label in own) for own in self._counts)
        return 0.25 / (0.25 + novelty)

    def learn_successors(self) -> tuple[dict[str, dict[str, float]], float]:
        """Give what follows each recurring step, and the score of anything else that does."""
        changes: dict[str, Counter[str]] = defaultdict(Counter)
        for steps in self.recordings:
            for a, b in itertools.pairwise(steps):
                if a.label in self._recurring:
                    changes[a.label][b.label] += 1
        successors, n_odd, n_all = {}, 0, 0
        for label, counts in changes.items():
            total = counts.total()
            usual = {b: n for b, n in counts.most_common() if self._is_usual_change(b, n, total)}
            successors[label] = {b: n / total for b, n in usual.items()}
            n_odd, n_all = n_odd + total - sum(usual.values()), n_all + total
        return successors, 0.05 / (0.05 + (n_odd + 1) / (n_all + 1))

    def _is_usual_change(self, successor: str, count: int, total: int) -> bool:
        """A change that is rare for the first step may still be the usual way into the second."""
        n_successor = self._n_with[successor] * self._usual[successor]
        return count >= 0.1 * min(total, n_successor)


# --- Rule or habit?


_HABIT_PRIOR = 1.5  # of the symmetric beta distribution of how often a habit is followed
_MOST_BROKEN = 1.25  # a rule may be broken up to this many times as often as the average one
_ROUNDS = 8


def _weigh_rules(
    by_task: Sequence[Iterable[Observation]], n_directions: int = 1
) -> list[dict[Any, Rule]]:
    """Weigh each task's candidate rules of one kind, by expectation and maximisation.

    It alternates between how likely each candidate is a rule, and how likely each recording is
    careless. The share of candidates that are rules is learnt across the tasks. `n_directions` is
    the number of rules that a candidate was picked from.
    """
    keys: dict[tuple[int, Any], int] = {}
    owners: dict[tuple[int, int], int] = {}
    rows = [
        (owners.setdefault((task, i), len(owners)), keys.setdefault((task, key), len(keys)), broken)
        for task, observations in enumerate(by_task)
        for i, key, broken in observations
    ]
    weighed: list[dict[Any, Rule]] = [{} for _ in by_task]
    if not rows:
        return weighed
    recording, rule, flags = np.array(rows).T
    broken, seen, n_broken = flags > 0, np.bincount(rule), np.bincount(rule, flags)

    prior = _HABIT_PRIOR
    as_habit = _log_beta(seen - n_broken + prior, n_broken + prior) - _log_beta(prior, prior)
    # A recording is judged by what the others show, or its own mistakes would excuse themselves.
    others_habit = (n_broken[rule] - flags + prior) / (seen[rule] - 1 + 2 * prior)
    own_as_habit = np.log(np.where(broken, others_habit, 1 - others_habit))
    careless, share = np.full(len(owners), CARELESS_SHARE), 0.5
    careful = compute_careful_rate(recording)
    for _ in range(_ROUNDS):
        rate = careful + careless[recording] * (CARELESS - careful)
        rate *= np.minimum((n_broken + 1) / (np.bincount(rule, rate) + 1), _MOST_BROKEN)[rule]
        own_as_rule = np.log(np.where(broken, rate, 1 - rate))
        logits = np.bincount(rule, own_as_rule) - as_habit
        logits += math.log(share / (1 - share) / n_directions)
        belief = _sigmoid(logits)
        share = (belief.sum() + 0.2) / (len(belief) + 0.4)  # never quite 0 or 1
        others_belief = _sigmoid(logits[rule] - own_as_rule + own_as_habit)
        careless = infer_carelessness(others_belief, others_habit, broken, recording, len(owners))

    habit = (n_broken + prior) / (seen + 2 * prior)
    columns = (belief, habit, (seen - n_broken).astype(int), seen)
    for (task, key), *values in zip(keys, *(column.tolist() for column in columns), strict=True):
        weighed[task][key] = Rule(*values)
    return weighed


def _log_beta(a: Any, b: Any) -> Numbers:
    log_gamma = np.vectorize(math.lgamma)  # scipy's takes longer to import than this does to run
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def _sigmoid(logits: Numbers) -> Numbers:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))


# --- How long steps take.


_DEVIATIONS = 3.3
_PRIOR_SPREAD = 0.35  # of a length's logarithm, where nothing else is known


def learn_lengths(steps: Iterable[Segment]) -> dict[str, Length]:
    """Give each step's usual length and its limits, which a few extreme instances don't move.

    The limits lie some deviations from the median, on a logarithmic scale. Each side has its own
    deviation. A step with few instances borrows that of the others, and gets wider limits.
    """
    logs = defaultdict(list)
    for step in steps:
        logs[step.label].append(math.log(step.duration))
    spreads = {label: _measure_spreads(sorted(own)) for label, own in logs.items()}
    freedom = {label: len(own) - 1 for label, own in logs.items()}
    pooled = sum(freedom[label] * fmean(x**2 for x in own) for label, own in spreads.items())
    pooled = (pooled + 2 * _PRIOR_SPREAD**2) / (sum(freedom.values()) + 2)
    lengths = {}
    for label, own in logs.items():
        n, middle = freedom[label], median(own)
        variances = ((n * spread**2 + 4 * pooled) / (n + 4) for spread in spreads[label])
        down, up = (
            max(_DEVIATIONS * math.sqrt(variance * (1 + 4 / (n + 1))), math.log(1.25))
            for variance in variances
        )
        lengths[label] = Length(*map(math.exp, (middle - down, middle + up, middle)))
    return lengths


def _measure_spreads(ordered: Sequence[float]) -> tuple[float, float]:
    """Give the deviation below and above the median, leaving out the outer tenth on each side."""
    n, middle = len(ordered), median(ordered)
    outer = math.ceil(n / 10) if n > 4 else 0
    deviations = NormalDist().inv_cdf((n - outer - 0.375) / (n + 0.25)) or 1  # Blom's formula
    return (middle - ordered[outer]) / deviations, (ordered[-1 - outer] - middle) / deviations
