"""A procedure, and how a timeline departs from it.

A procedure holds one task or several, and a task holds rules. A written rule is certain. A learnt
one may be only a habit, which people are free to break, so a breach is scored by the chance that
it is a mistake. That chance is higher in a recording that breaks many rules.
"""

import bisect
import dataclasses
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from actline.analysis.inputs import list_steps
from actline.drawing import format_length, time_text
from actline.errors import format_list
from actline.metrics.counts import Mask, Numbers
from actline.timeline import Indices, Segment

Kind = Literal["skipped", "order", "repeated", "unexpected", "slow", "fast"]

THRESHOLD = 0.5  # the least score that is reported; docs/results-checks.md says how it was chosen
CARELESS, CARELESS_SHARE = 0.15, 0.25  # how often careless work breaks a rule, and its share
UNSURE = 0.5  # below this confidence, a model thinks its label likelier wrong than right

_SLIPS = 0.2  # the rules of one kind that a careful recording breaks, however many there are
_ORDINARY = 0.05  # how often the average recording breaks a rule
_INDEPENDENCE = 0.5  # one misplaced step breaks many rules, so each counts for less
_FLICKER = 0.2  # of a step's usual length: a model's shorter segment may be noise
_SURE = 0.85  # a repeat needs this of both segments, since models often break a step in pieces
_BOUNDARY_ERROR = 1.25  # the factor by which a model may mistake a step's length


@dataclass(frozen=True)
class Finding:
    """One departure from a procedure.

    Attributes:
        kind: "skipped", "order", "repeated", "unexpected", "slow" or "fast".
        label: The step that it is about.
        start: When the step starts. For a skipped step, when the pause starts where it belonged.
        end: When that step or pause ends.
        score: From 0 to 1: how surely this is a departure. Breaking a written rule scores 1.
        message: The finding as a sentence.
    """

    kind: Kind
    label: str
    start: float
    end: float
    score: float
    message: str


class Checked(NamedTuple):
    task: str  # the one that the timeline was held against
    findings: list[Finding]
    doubtful: list[Finding]  # those that a model's own errors could explain


class Rule(NamedTuple):
    """How sure a rule is. The defaults are those of a written one."""

    belief: float = 1.0  # the chance that it is a rule, and not a habit
    habit: float = 0.0  # how often it is broken if it is only a habit
    kept: int = 0  # by this many of the recordings
    seen: int = 0  # to which it applied

    @property
    def is_firm(self) -> bool:
        """Whether to break it is a finding, in work that is otherwise ordinary."""
        mistakes = self.belief * _ORDINARY
        return mistakes >= THRESHOLD * (mistakes + (1 - self.belief) * self.habit)

    def explain(self, learnt: str, written: str) -> str:
        """Give the reason for a finding, which for a learnt rule is its evidence."""
        return f"{self.kept:,} of {self.seen:,} recordings {learnt}." if self.seen else written


class Length(NamedTuple):
    """How long a step may take. Only a learnt one has a usual length."""

    shortest: float = 0.0
    longest: float = math.inf
    usual: float | None = None


@dataclass(frozen=True)
class Task:
    """One kind of work, such as a recipe."""

    name: str
    shares: Mapping[str, float]  # of its recordings that have each step, in the steps' usual order
    order: Mapping[tuple[str, str], Rule]  # the first begins before the second does
    least: Mapping[tuple[str, int], Rule]  # the step is done at least this often
    most: Mapping[tuple[str, int], Rule]  # and at most this often, which may be never
    lengths: Mapping[str, Length]
    # Where work repeats: what may come straight after a step, with the share that each has.
    successors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    n_recordings: int = 0  # that it was learnt from
    new_step_score: float = 1.0  # of a step that the task lacks
    new_successor_score: float = 1.0


@dataclass(frozen=True)
class Procedure:
    """How work should go, in one task or several."""

    tasks: Sequence[Task]
    background: Sequence[str]
    in_frames: bool = False

    @functools.cached_property
    def labels(self) -> dict[str, int]:
        """Every step of any task, with a number."""
        steps = dict.fromkeys(label for task in self.tasks for label in task.shares)
        return {label: index for index, label in enumerate(steps)}

    def without_lengths(self) -> "Procedure":
        tasks = [dataclasses.replace(task, lengths={}) for task in self.tasks]
        return dataclasses.replace(self, tasks=tasks)

    def choose_task(self, labels: Iterable[str], *, is_finished: bool = True) -> Task:
        """Give the task that best explains which steps were done."""
        done = sorted({self.labels[label] for label in labels if label in self.labels})
        shares, weights, biases = self._task_weights
        if is_finished:
            fits = weights[:, done].sum(axis=1) + biases
        else:  # what is missing may yet come
            fits = np.log(shares[:, done].clip(0.005)).sum(axis=1)
        # Or work that was broken off early would go to the shortest task, whatever that is.
        n_known = np.count_nonzero(shares[:, done], axis=1)
        return self.tasks[int(np.argmax(np.where(2 * n_known >= n_known.max(), fits, -np.inf)))]

    @functools.cached_property
    def _task_weights(self) -> tuple[Numbers, Numbers, Numbers]:
        shares = np.zeros((len(self.tasks), len(self.labels)))
        for row, task in zip(shares, self.tasks, strict=True):
            row[[self.labels[label] for label in task.shares]] = [*task.shares.values()]
        return shares, *weigh_tasks(shares, np.array([task.n_recordings for task in self.tasks]))

    def check(self, timeline: Iterable[Segment], *, threshold: float = THRESHOLD) -> Checked:
        """Find a whole recording's departures. A timeline with confidences is a model's."""
        segments = list(timeline)
        steps = list_steps(segments, self.background)
        task = self.choose_task(step.label for step in steps)
        found = self.find(task, steps, threshold=threshold)
        if all(step.confidence is None for step in steps):
            return Checked(task.name, found, [])

        # A finding is firm if it stands both with and without what may be the model's noise.
        cleaned = self.find(task, remove_noise(steps, task), threshold=threshold)
        again = defaultdict(list)
        for finding in cleaned:
            again[finding.kind, finding.label].append(finding)

        sure = [step for step in steps if step.confidence is None or step.confidence >= _SURE]
        first = find_first_places(sure)
        sure_repeats = {step.start for i, step in enumerate(sure) if i > first[step.label]}

        def is_firm(finding: Finding) -> bool:
            if finding.kind == "repeated" and finding.start not in sure_repeats:
                return False
            if finding.kind in ("slow", "fast") and is_near_limit(finding, task):
                return False
            if finding.kind == "fast" and finding.start in (segments[0].start, segments[-1].start):
                return False  # the recording may have cut it short
            others = again[finding.kind, finding.label]
            if finding.kind == "skipped" and finding.label not in task.successors:
                return bool(others)  # wherever it then seems to belong
            index = bisect.bisect_right(others, finding.start, key=lambda other: other.start)
            return index > 0 and finding.start <= others[index - 1].end

        firm, doubtful = [*filter(is_firm, found)], [*itertools.filterfalse(is_firm, found)]
        skipped = {finding.label for finding in found if finding.kind == "skipped"}
        doubtful += [f for f in cleaned if f.kind == "skipped" and f.label not in skipped]
        return Checked(task.name, firm, sorted(doubtful, key=lambda finding: finding.start))

    def find(
        self,
        task: Task,
        steps: Sequence[Segment],
        *,
        threshold: float = THRESHOLD,
        is_finished: bool = True,
    ) -> list[Finding]:
        """List the departures of some steps from a task, in order of time."""
        search = _Search(self, task, steps, threshold)
        found: dict[tuple[str, str, float], Finding] = {}
        for finding in itertools.chain(
            search.find_skipped(is_finished),
            search.find_extra(),
            search.find_misordered(),
            search.find_broken_cycles(is_finished),
            search.find_mistimed(),
        ):
            if finding.score >= threshold:
                found.setdefault((finding.kind, finding.label, finding.start), finding)
        return sorted(found.values(), key=lambda finding: (finding.start, finding.end))


def weigh_tasks(shares: Numbers, sizes: Any) -> tuple[Numbers, Numbers]:
    """Give naive Bayes' weights (K, C) and biases (K,) for the steps that a recording has."""
    shares = shares.clip(0.005, 0.8)  # any step may be skipped, and any may stray in
    return np.log(shares / (1 - shares)), np.log(1 - shares).sum(axis=1) + np.log1p(sizes)


# --- The chance that a breach is a mistake.


def compute_careful_rate(recording: Indices) -> Numbers:
    """Give how often careful work breaks a rule. `recording` has an entry for each that applies."""
    return np.minimum(_SLIPS / np.bincount(recording), _ORDINARY)[recording]


def infer_carelessness(
    belief: Numbers, habit: Numbers, broken: Mask, recording: Indices, n_recordings: int
) -> Numbers:
    """Give the chance that each recording is careless, from the rules that it kept and broke."""
    rates = compute_careful_rate(recording), CARELESS
    careful, careless = (belief * rate + (1 - belief) * habit for rate in rates)
    ratios = np.where(broken, careless / careful, (1 - careless) / (1 - careful))
    evidence = _INDEPENDENCE * np.bincount(recording, np.log(ratios), n_recordings)
    odds = CARELESS_SHARE / (1 - CARELESS_SHARE) * np.exp(evidence.clip(-50, 50))
    return odds / (1 + odds)


def _score_breaches(
    rules: Mapping[Any, Rule], broken: Mapping[Any, bool]
) -> Iterator[tuple[Any, float]]:
    """Give each broken rule's key and score. `broken` has all those that applied."""
    if not any(broken.values()):
        return
    belief, habit = np.array([rules[key][:2] for key in broken]).T
    flags, recording = np.array([*broken.values()]), np.zeros(len(broken), np.int64)
    [careless] = infer_carelessness(belief, habit, flags, recording, 1)
    scores: Any = sum(
        weight * belief * rate / (belief * rate + (1 - belief) * habit)
        for weight, rate in ((1 - careless, compute_careful_rate(recording)), (careless, CARELESS))
    )
    yield from itertools.compress(zip(broken, scores.tolist(), strict=True), flags)


def find_first_places(steps: Sequence[Segment]) -> dict[str, int]:
    """Give where each step is first done, in that order."""
    first: dict[str, int] = {}
    for index, step in enumerate(steps):
        first.setdefault(step.label, index)
    return first


# --- What may be only a model's doubt.


def is_noise(step: Segment, lengths: Mapping[str, Length]) -> bool:
    """Whether a model's segment is too unsure or too brief to be taken for a step."""
    usual = lengths.get(step.label, Length()).usual or 0
    is_unsure = step.confidence is not None and step.confidence < UNSURE
    return is_unsure or step.duration < _FLICKER * usual


def remove_noise(steps: Sequence[Segment], task: Task) -> list[Segment]:
    """Leave out the noise, and join the pieces that a step was broken into."""
    kept = (step for step in steps if not is_noise(step, task.lengths))
    runs = (list(run) for _, run in itertools.groupby(kept, lambda step: step.label))
    return [dataclasses.replace(run[0], end=run[-1].end) for run in runs]


def is_near_limit(finding: Finding, task: Task) -> bool:
    """Whether misplaced boundaries could account for a slow or a fast step."""
    shortest, longest, _ = task.lengths[finding.label]
    return shortest / _BOUNDARY_ERROR <= finding.end - finding.start <= longest * _BOUNDARY_ERROR


# --- Each kind of finding.


class _Search:
    """One recording's steps, held against one task."""

    def __init__(
        self, procedure: Procedure, task: Task, steps: Sequence[Segment], threshold: float
    ) -> None:
        self._procedure, self._task, self._threshold = procedure, task, threshold
        self._steps, self._first = steps, find_first_places(steps)
        self._instances: dict[str, list[Segment]] = defaultdict(list)
        for step in steps:
            self._instances[step.label].append(step)
        self._counts = Counter(step.label for step in steps)

    def _format_length(self, time: float) -> str:
        return format_length(time, in_frames=self._procedure.in_frames)

    def _format_time(self, time: float) -> str:
        return f"frame {time:,.0f}" if self._procedure.in_frames else time_text(time)

    def _report(self, kind: Kind, step: Segment, score: float, words: str) -> Finding:
        message = f"“{step.label}” at {self._format_time(step.start)} {words}"
        return Finding(kind, step.label, step.start, step.end, round(score, 4), message)

    def _report_skip(self, label: str, place: int, score: float, what: str, why: str) -> Finding:
        """`place` is the index of the step before which it belonged."""
        before, after = self._steps[:place][-1:], self._steps[place : place + 1]
        start = before[0].end if before else 0.0
        end = after[0].start if after else start
        start = min(start, end)  # steps may overlap
        sides = [*(f"after “{s.label}”" for s in before), *(f"before “{s.label}”" for s in after)]
        where = ", ".join([f"at {self._format_time(end)}", *sides[-1:]])
        message = f"“{label}” {what}: it belongs {where}. {why}"
        return Finding("skipped", label, start, end, round(score, 4), message)

    def find_skipped(self, is_finished: bool) -> Iterator[Finding]:
        """In unfinished work, a step is skipped once one that must follow it has begun."""
        rules, counts = self._task.least, self._counts
        broken = {(label, times): counts[label] < times for label, times in rules}
        if not is_finished:
            broken = {
                (label, times): is_broken
                for (label, times), is_broken in broken.items()
                if not is_broken or (times == 1 and self._is_overdue(label))
            }
        for (label, times), score in _score_breaches(rules, broken):
            if score < self._threshold:
                continue
            if done := counts[label]:
                what = f"was done only {_format_times(done)}"
                learnt = f"have it at least {_format_times(times)}"
                written = f"The procedure needs it {_format_times(times)}."
                place = self._steps.index(self._instances[label][-1]) + 1
            else:
                what, learnt, written = "was skipped", "have it", "The procedure needs it."
                times, place = 1, self._find_place(label)
            why = rules[label, times].explain(learnt, written)
            yield self._report_skip(label, place, score, what, why)

    def _is_overdue(self, label: str) -> bool:
        rules = (self._task.order.get((label, other)) for other in self._first)
        return any(rule and rule.is_firm for rule in rules)

    def _find_place(self, label: str) -> int:
        """Give the last place at which a missing step would break the fewest rules of order."""
        order, absent = self._task.order, Rule(belief=0)
        cost, least, best = 0.0, math.inf, 0
        for other, place in [*self._first.items(), ("", len(self._steps))]:
            if cost <= least + 1e-9:
                least, best = cost, place
            cost += order.get((label, other), absent).belief
            cost -= order.get((other, label), absent).belief
        return best

    def find_extra(self) -> Iterator[Finding]:
        task, counts = self._task, self._counts
        broken = {
            (label, times): counts[label] > times
            for label, times in task.most
            if counts[label] or not times
        }
        for (label, times), score in _score_breaches(task.most, broken):
            rule, extra = task.most[label, times], self._instances[label][times:]
            if times:
                often = _format_times(times) if times == 1 else f"{_format_times(times)} or less"
                why = rule.explain(f"with it have it {often}", f"It may be done {often}.")
                yield from (
                    self._report("repeated", s, score, f"was done again. {why}") for s in extra
                )
            else:
                words = f"is unexpected. {rule.explain('do without it', '')}"
                yield from (self._report("unexpected", step, score, words) for step in extra)
        for step in self._steps:
            if step.label in task.shares:
                continue
            if step.label in self._procedure.labels:
                score, why = task.new_step_score, "It belongs to another task."
            else:
                score, why = max(task.new_step_score, 0.9), "The procedure has no such step."
            yield self._report("unexpected", step, score, f"is unexpected. {why}")

    def find_misordered(self) -> Iterator[Finding]:
        """Both steps of a pair are reported, since nothing tells which of them moved."""
        rules, broken = self._task.order, {}
        for a, b in itertools.combinations(filter(self._task.shares.__contains__, self._first), 2):
            if (a, b) in rules:
                broken[a, b] = False
            elif (b, a) in rules:
                broken[b, a] = True
        breaches = defaultdict(list)
        for pair, score in _score_breaches(rules, broken):
            for label in pair if score >= self._threshold else ():
                breaches[label].append((score, pair))
        for label, own in breaches.items():
            score, pair = max(own)
            side = pair.index(label)  # 0 if it came too late, and 1 if too early
            others = [f"“{p[1 - side]}”" for _, p in sorted(own)[::-1] if p[side] == label]
            why = rules[pair].explain(
                f"with both have “{pair[0]}” first", f"“{pair[0]}” must come first."
            )
            words = f"came {('after', 'before')[side]} {format_list(others, 1)}. {why}"
            yield self._report("order", self._steps[self._first[label]], score, words)

    def find_broken_cycles(self, is_finished: bool) -> Iterator[Finding]:
        """Explain each unknown change of step by the likeliest single edit that would mend it."""
        steps, score = self._steps, self._task.new_successor_score
        mended_until = 0
        for i in range(1, len(steps) - (0 if is_finished else 2)):
            before, step = steps[i - 1], steps[i]
            if i < mended_until or self._chance(before.label, step.label):
                continue
            if step.label not in self._task.shares:  # it is reported as unexpected
                continue
            edit, what, mended_until = self._find_edit(i)
            if edit == "insert":
                why = f"“{step.label}” doesn't come straight after “{before.label}”."
                yield self._report_skip(what, i, score, "was skipped", why)
            elif edit == "swap":
                a, b = steps[what : what + 2]
                why = "In the cycle they come the other way round."
                yield self._report("order", a, score, f"came before “{b.label}”. {why}")
                yield self._report("order", b, score, f"came after “{a.label}”. {why}")
            elif step.label == before.label:
                yield self._report("repeated", step, score, "was done twice in a row.")
            else:
                words = f"came straight after “{before.label}”, which it should not follow."
                yield self._report("order", step, score, words)

    def _chance(self, label: str, successor: str) -> float:
        allowed = self._task.successors.get(label)
        if allowed is None:
            return 0.5
        return allowed.get(successor, 0.0)

    def _find_edit(self, i: int) -> tuple[str, Any, int]:
        """Give the edit for the change into step `i`, its subject, and where the search goes on."""
        start = max(i - 3, 0)
        labels, at = [step.label for step in self._steps[start : i + 3]], i - start
        edits: list[tuple[tuple[str, Any, int], list[str]]] = []
        for j in range(max(at - 1, 0), min(at + 1, len(labels) - 1)):
            swapped = [*labels[:j], labels[j + 1], labels[j], *labels[j + 2 :]]
            edits.append((("swap", start + j, start + j + 3), swapped))
        edits.append((("delete", i, i + 2), labels[:at] + labels[at + 1 :]))
        successors = self._task.successors
        for label in filter(successors.__contains__, successors[labels[at - 1]]):
            edits.append((("insert", label, i + 1), [*labels[:at], label, *labels[at:]]))

        def judge(edited: Sequence[str]) -> float:
            return sum(math.log(self._chance(*p) or 1e-4) for p in itertools.pairwise(edited))

        edit, edited = max(edits, key=lambda pair: judge(pair[1]))
        return edit if judge(edited) > judge(labels) + 2 else ("none", None, i + 1)

    def find_mistimed(self) -> Iterator[Finding]:
        for label, instances in self._instances.items():
            shortest, longest, usual = self._task.lengths.get(label, Length())
            # A step that was done in pieces is not hurried, unless it is one that recurs.
            is_whole = label in self._task.successors or usual is None
            total = sum(step.duration for step in instances)
            for step in instances:
                if step.duration > longest:
                    kind: Kind = "slow"
                    limit, excess = (
                        f"may take {self._format_length(longest)}",
                        longest / step.duration,
                    )
                elif (step.duration if is_whole else total) < shortest:
                    kind = "fast"
                    limit, excess = (
                        f"needs {self._format_length(shortest)}",
                        step.duration / shortest,
                    )
                else:
                    continue
                why = limit if usual is None else f"usually takes {self._format_length(usual)}"
                score = 1.0 if usual is None else 1 - (1 - THRESHOLD) * excess**2
                words = f"was {kind}: it took {self._format_length(step.duration)}, and {why}."
                yield self._report(kind, step, score, words)


def _format_times(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number} times")
