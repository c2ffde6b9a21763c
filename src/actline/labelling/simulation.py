"""Hides a benchmark's labels, as if people had labelled less.

What is hidden is dropped here, before training is prepared, so that nothing later can read it.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from actline.data.dataset import Dataset
from actline.data.folds import shuffle_names
from actline.data.recording import Recording
from actline.settings import NonNegative, Probability, Whole
from actline.timeline import Tag


@dataclass(frozen=True, kw_only=True)
class Hiding:
    """The table `hide` of a training's settings."""

    timelines: Whole = 0  # how many recordings keep theirs
    rest: Literal["tags", "unlabelled"] = "tags"  # what becomes of the others
    missed: Probability = 0.0  # the share of steps that get no tag
    late: NonNegative = 0.0  # seconds
    jitter: NonNegative = 0.0  # the standard deviation of `late`
    pauses: bool = True  # whether background is tagged too
    draw: Whole | None = None  # chooses the recordings and the moments; None is the seed


def hide_labels(train: Dataset, hiding: Hiding, seed: int) -> Dataset:
    """Give the dataset as it would be with fewer labels. More `timelines` keep the same ones."""
    draw = seed if hiding.draw is None else hiding.draw
    hidden = set(shuffle_names((r.id for r in train.select_labelled()), draw)[hiding.timelines :])
    untagged = () if hiding.pauses else train.background

    def hide(recording: Recording) -> Recording:
        tags = _click(recording, hiding, draw) if hiding.rest == "tags" else []
        return recording.with_labels(None, (tag for tag in tags if tag.label not in untagged))

    return train.with_recordings(hide(r) if r.id in hidden else r for r in train)


def _click(recording: Recording, hiding: Hiding, draw: int) -> list[Tag]:
    """Give a tag at a random moment of each step. Missing or delaying some moves no other."""
    rng = np.random.default_rng([*hashlib.sha256(f"{draw}:{recording.id}".encode()).digest()])
    tags = []
    for step in recording.timeline or ():
        place, chance, error = rng.random(), rng.random(), rng.normal()
        time = step.start + place * step.duration + max(0, hiding.late + error * hiding.jitter)
        if chance >= hiding.missed:
            tags.append(Tag(min(time, recording.duration), step.label))
    return tags
