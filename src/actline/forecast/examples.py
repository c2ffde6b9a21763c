"""Cuts training recordings into examples. What supervision hides is dropped here, so that
nothing later can read it."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.dataset import Dataset
from actline.data.folds import shuffled
from actline.data.recording import Recording, tag_frame
from actline.forecast.steps import TRAINED_HORIZON
from actline.metrics.anticipation import window
from actline.timeline import UNLABELLED, Indices
from actline.training.card import frames_of


@dataclass(frozen=True)
class Example:
    id: str
    n_observed: int
    observed_labels: Indices | None  # None where the inputs are features
    tag: int  # the class of the first unobserved frame
    future: Indices | None  # the window's labels; None for a weak example
    length: int
    feature_source: Recording | None  # without its labels

    def inputs(self, n_classes: int) -> NDArray[Any]:
        """(n, D)."""
        if self.observed_labels is not None:
            return one_hot(self.observed_labels, n_classes)
        assert self.feature_source is not None
        return frames_of(self.feature_source)[: self.n_observed]


def one_hot(labels: Indices, n_classes: int) -> NDArray[np.float32]:
    """(n, C). An unlabelled frame, or one of a class that the model lacks, is all zeros."""
    return (labels[:, None] == np.arange(n_classes)).astype(np.float32)


def draw_fully_labelled(train: Dataset, fraction: float | None, draw: int) -> list[str]:
    """The recordings that keep their labels. With one `draw`, a larger share holds a smaller."""
    labelled = [recording.id for recording in train._labelled()]
    kept = len(labelled) if fraction is None else max(1, round(fraction * len(labelled)))
    return sorted(shuffled(labelled, draw)[:kept])


def cut_examples(
    train: Dataset, full: Collection[str], observe: float, *, from_labels: bool, with_weak: bool
) -> tuple[list[Example], dict[str, int]]:
    """The examples, and the classes with their frames among the labels that stay visible."""
    all_names = train.classes
    cut = [
        example
        for recording in train
        if with_weak or recording.id in full
        for example in _cut(recording, all_names, observe, recording.id in full, from_labels)
    ]
    # Without a mapping, a label that is hidden must not become a class either.
    visible = Counter({all_names[i]: n for i, n in _visible_frames(cut, len(all_names)).items()})
    visible |= train._subset(r for r in train if r.id in full).frame_counts()
    classes = train._classes_with(visible)
    position = [classes.index(name) if name in classes else UNLABELLED for name in all_names]
    renumber = np.array([*position, UNLABELLED])
    return [_renumbered(e, renumber) for e in cut], {name: visible[name] for name in classes}


def _cut(
    recording: Recording, classes: Sequence[str], observe: float, full: bool, from_labels: bool
) -> list[Example]:
    length, source = recording._n_label_frames, None
    if not from_labels and recording._features is not None:
        source = Recording(recording.id, recording._features, fps=recording.fps)
    if not recording._timeline:
        # A real weak label lies where it was made, not at the observed fraction.
        tags = [(tag_frame(tag, recording), classes.index(tag.label)) for tag in recording.tags]
        return [
            Example(recording.id, frame, None, label, None, length, source)
            for frame, label in tags
            if frame > 0 and source is not None
        ]
    labels = recording._truth(classes)
    start, end = window(length, observe, TRAINED_HORIZON)
    if start == 0 or start == end or labels[start] == UNLABELLED:
        return []
    observed = labels[:start].copy() if from_labels else None
    future = labels[start:end].copy() if full else None
    return [Example(recording.id, start, observed, int(labels[start]), future, length, source)]


def _visible_frames(examples: Iterable[Example], n_classes: int) -> dict[int, int]:
    frames = np.zeros(n_classes, dtype=np.int64)
    for example in examples:
        frames[example.tag] += 1
        if (observed := example.observed_labels) is not None:
            frames += np.bincount(observed[observed >= 0], minlength=n_classes)
    return {index: n for index, n in enumerate(frames.tolist()) if n}


def _renumbered(example: Example, renumber: Indices) -> Example:
    observed, future = example.observed_labels, example.future
    return dataclasses.replace(
        example,
        observed_labels=None if observed is None else renumber[observed],
        tag=int(renumber[example.tag]),
        future=None if future is None else renumber[future],
    )
