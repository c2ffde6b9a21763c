"""The edit test: does a segmenter report a departure from the usual work?

Take a step of a test recording that the model labels mostly rightly. Edit the features, label them
again, and see whether the labels follow the edit.

| edit | what is done | it is reported if |
|---|---|---|
| skipped | the step's frames are cut out | its label appears nowhere |
| swapped | it changes places with the next step | most frames of both are right |
| slowed | each of its frames is repeated five times | most of them are right |

A swap needs the next step to be right too. A skip needs a step that occurs once, and that the model
hardly gives elsewhere.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from actline.progress import track
from actline.timeline import Indices, runs

KINDS = ("skipped", "swapped", "slowed")

_SLOWING = 5
_HARDLY = 0.1  # of the step's length
_MOST_OF_A_KIND = 200  # each edit costs a prediction


class Step(NamedTuple):
    label: int
    start: int
    end: int

    def is_right(self, labels: Indices, frames: Indices) -> bool:
        """Say whether most of it has its label, where `labels` are those of `frames`."""
        return bool(
            np.mean(labels[(self.start <= frames) & (frames < self.end)] == self.label) > 0.5
        )


class Edit(NamedTuple):
    kind: str
    recording: int
    steps: tuple[Step, ...]

    def arrange(self, n_frames: int, context: int) -> Indices:
        """Give the frames of the edited recording, as far as `context` frames to either side."""
        first, last = self.steps[0], self.steps[-1]
        if self.kind == "swapped":
            middle = np.r_[last.start : last.end, first.end : last.start, first.start : first.end]
        else:
            middle = np.arange(first.start, first.end).repeat(_SLOWING * (self.kind == "slowed"))
        start, end = max(first.start - context, 0), min(last.end + context, n_frames)
        return np.r_[start : first.start, middle, last.end : end]

    def applies_to(self, labels: Indices) -> bool:
        """Say whether the labels of the unedited recording are right enough to test."""
        if not all(step.is_right(labels, np.arange(len(labels))) for step in self.steps):
            return False
        label, start, end = self.steps[0]
        elsewhere = np.count_nonzero(np.delete(labels, np.s_[start:end]) == label)
        return self.kind != "skipped" or bool(elsewhere <= _HARDLY * (end - start))

    def is_reported(self, before: Indices, after: Indices, frames: Indices) -> bool:
        """`before` labels the unedited recording, and `after` the `frames` that `arrange` gave."""
        if self.kind != "skipped":
            return all(step.is_right(after, frames) for step in self.steps)
        label, start, end = self.steps[0]
        beyond = np.delete(before, np.r_[frames, start:end])  # too far off for the edit to change
        return label not in after and label not in beyond


def score_departures(
    truth: Sequence[Indices],
    predictions: Sequence[Sequence[Indices]],
    relabel: Callable[[int, Indices], Sequence[Indices]],
    background: Collection[int],
    context: int,
) -> list[dict[str, float | None]]:
    """Run the edit test for several decoders of one network.

    Args:
        truth: Each recording's labels, -1 where there is none.
        predictions: For each decoder, its labels of each recording.
        relabel: Takes a recording's position and some of its frames in a new order, and gives
            each decoder's labels of them.
        background: The classes that are no step.
        context: How many frames the model can see to either side.

    Returns:
        For each decoder: the percentage of each kind of edit that it reports, or None if there
        was none to try; and under `n_skipped` and so on, how many were tried.
    """
    edits = _choose_edits(truth, background)
    outcomes: list[dict[str, list[bool]]] = [{kind: [] for kind in KINDS} for _ in predictions]
    with track("Scoring edited work", len(edits), "recording") as report:
        for done, edit in enumerate(edits, 1):
            before = [own[edit.recording] for own in predictions]
            if tested := [index for index, labels in enumerate(before) if edit.applies_to(labels)]:
                frames = edit.arrange(len(truth[edit.recording]), context)
                after = relabel(edit.recording, frames)
                for index in tested:
                    reported = edit.is_reported(before[index], after[index], frames)
                    outcomes[index][edit.kind].append(reported)
            report(done, None)
    return [
        {kind: 100 * sum(found) / len(found) if found else None for kind, found in own.items()}
        | {f"n_{kind}": len(found) for kind, found in own.items()}
        for own in outcomes
    ]


def _choose_edits(truth: Sequence[Indices], background: Collection[int]) -> list[Edit]:
    """Give all that the truth allows, or where they are too many, a fixed draw of each kind."""
    possible = [
        edit
        for index, labels in enumerate(truth)
        for edit in _list_edits(index, labels, background)
    ]
    chosen = []
    for kind in KINDS:
        own = [edit for edit in possible if edit.kind == kind]
        # Even spacing could fall in step with cyclic work. This generator's stream never changes.
        chosen += [own[i] for i in np.random.RandomState(0).permutation(len(own))[:_MOST_OF_A_KIND]]
    return sorted(chosen, key=lambda edit: edit.recording)


def _list_edits(recording: int, labels: Indices, background: Collection[int]) -> Iterator[Edit]:
    segments = map(Step, *(part.tolist() for part in runs(labels)))
    steps = [step for step in segments if step.label >= 0 and step.label not in background]
    times = Counter(step.label for step in steps)
    for step in steps:
        yield Edit("slowed", recording, (step,))
        if times[step.label] == 1 and step.end - step.start < len(labels):
            yield Edit("skipped", recording, (step,))
    for pair in itertools.pairwise(steps):
        if pair[0].label != pair[1].label:
            yield Edit("swapped", recording, pair)
