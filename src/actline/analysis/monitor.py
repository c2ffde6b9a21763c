"""Checks work against a procedure while it goes on, at a cost that doesn't grow with its length."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from actline.analysis.procedure import Finding, Length, Procedure, is_noise
from actline.timeline import Segment

_RECENT = 6  # steps, which is as far as a rule about neighbours reaches


class Monitor:
    """Takes a causal model's current segment after each frame, and gives each finding once."""

    def __init__(self, procedure: Procedure, lengths: Mapping[str, Length]) -> None:
        """`lengths` are those in the model's training, by which a flicker is told from a step."""
        self._lengths = lengths
        self._glimpsed: set[str] = set()  # labels that were last given only as noise
        self._procedure, self._task = procedure, procedure.tasks[0]
        self._steps: list[Segment] = []  # those that have lasted too long to be noise
        self._taken: float | None = None  # the start of the last segment that became a step
        self._is_overlong = False
        self._given: dict[tuple[str, str, float | None], None] = {}

    def follow(self, current: Segment) -> list[Finding]:
        """`current` runs from when its label began until now."""
        if current.label in self._procedure.background:
            return []
        is_new = current.start != self._taken
        if is_new and is_noise(current, self._lengths):
            self._glimpsed.add(current.label)
            return []
        self._taken = current.start
        self._glimpsed.discard(current.label)
        if not self._steps or self._steps[-1].label != current.label:
            self._steps.append(current)
            labels = (step.label for step in self._steps)
            self._task = self._procedure.choose_task(labels, is_finished=False)
            self._is_overlong = False
            return self._search()
        # It goes on, perhaps after a pause or a flicker.
        step = self._steps[-1] = dataclasses.replace(self._steps[-1], end=current.end)
        longest = self._task.lengths.get(step.label, Length()).longest
        if step.duration > longest and not self._is_overlong:
            self._is_overlong = True
            return self._search()
        return []

    def is_doubtful(self, finding: Finding) -> bool:
        """Whether the model did give a skipped step's label, but briefly or unsurely."""
        return finding.kind == "skipped" and finding.label in self._glimpsed

    def _search(self) -> list[Finding]:
        self._forget()
        now, recent = self._steps[-1].start, self._steps[-_RECENT + 2 :][0].start
        new = []
        for finding in self._procedure.find(self._task, self._steps, is_finished=False):
            # A step that is wholly missing is reported once, wherever it now seems to belong.
            is_missing = finding.kind == "skipped" and finding.label not in self._task.successors
            key = (finding.kind, finding.label, None if is_missing else finding.start)
            is_premature = finding.kind == "fast" and finding.start == now
            if key not in self._given and not is_premature and (is_missing or finding.end > recent):
                self._given[key] = None
                new.append(finding)
        if len(self._given) > 1000:
            del self._given[next(iter(self._given))]
        return new

    def _forget(self) -> None:
        """Keep the recent steps, and as many early ones of each kind as any rule counts."""
        most = max((times for _, times in (*self._task.most, *self._task.least)), default=1)
        counts: Counter[str] = Counter()
        early = []
        for step in self._steps[:-_RECENT]:
            counts[step.label] += 1
            early += [step] if counts[step.label] <= max(most, 1) else []
        self._steps = early + self._steps[-_RECENT:]
