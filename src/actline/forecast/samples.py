"""What training may see of each recording.

The labels that a benchmark hides are dropped here, so that nothing later can read them.
"""

import dataclasses
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from actline.data.dataset import Dataset
from actline.data.folds import group_of, shuffle_names
from actline.data.recording import Recording, tag_frame
from actline.forecast.settings import ForecasterSettings
from actline.metrics.anticipation import window
from actline.timeline import UNLABELLED, Indices


class FrameTag(NamedTuple):
    frame: int
    label: int


@dataclass(frozen=True)
class TrainingSample:
    """A full recording has all its labels. A weak one has tags, and labels at most before them."""

    id: str
    length: int
    is_full: bool
    labels: Indices | None
    tags: tuple[FrameTag, ...] = ()
    features: Recording | None = None  # without its labels
    group: str | None = None  # only for a recording that people labelled in full


def draw_fully_labelled(train: Dataset, fraction: float | None, draw: int) -> list[str]:
    """The recordings that keep their labels. With one `draw`, a larger share holds a smaller."""
    labelled = [recording.id for recording in train.select_labelled()]
    kept = len(labelled) if fraction is None else max(1, round(fraction * len(labelled)))
    return sorted(shuffle_names(labelled, draw)[:kept])


def make_samples(
    train: Dataset, settings: ForecasterSettings
) -> tuple[list[TrainingSample], dict[str, int]]:
    """Those that the supervision uses, and the classes with their visible frames."""
    names = train.classes
    full = set(draw_fully_labelled(train, settings.full_fraction, settings.draw))
    found = []
    for recording in train:
        features = None
        if settings.inputs == "features" and recording.feature_source is not None:
            features = Recording(recording.id, recording.feature_source, fps=recording.fps)
        bare = TrainingSample(recording.id, recording.n_label_frames, False, None, (), features)
        if recording.id in full:
            group, labels = (
                group_of(recording.id, train.options.groups),
                recording.untrimmed_labels(names),
            )
            found.append(dataclasses.replace(bare, is_full=True, labels=labels, group=group))
        elif settings.uses_weak:
            weak = _hide_labels(bare, recording, names, settings)
            found += [weak] if weak.tags or (features and settings.uses_unlabelled) else []

    frames = np.zeros(len(names), dtype=np.int64)
    for one in found:
        labels = np.array([tag.label for tag in one.tags], dtype=np.int64)
        labels = labels if one.labels is None else np.append(one.labels, labels)
        frames += np.bincount(labels[labels >= 0], minlength=len(names))
    counts = {name: n for name, n in zip(names, frames.tolist(), strict=True) if n}
    # Without a mapping, a label that is hidden must not become a class either.
    classes = train.extend_classes(counts)
    renumber = map_classes(names, classes)
    return [_renumber(v, renumber) for v in found], {n: counts.get(n, 0) for n in classes}


def map_classes(old: Sequence[str], new: Sequence[str]) -> Indices:
    """Indexed by a position in `old` or by -1, it gives the position in `new`, or -1."""
    return np.array([*(new.index(name) if name in new else UNLABELLED for name in old), UNLABELLED])


def hash_to_fraction(name: str) -> float:
    """A number from 0 to below 1 that depends on a recording's id alone."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) / 2**32


def _hide_labels(
    bare: TrainingSample, recording: Recording, names: Sequence[str], settings: ForecasterSettings
) -> TrainingSample:
    if not recording.label_timeline:
        # A real weak label lies where it was made, and is of use only beside features.
        tags = (FrameTag(tag_frame(t, recording), names.index(t.label)) for t in recording.tags)
        return dataclasses.replace(bare, tags=tuple(tags) if bare.features else ())
    labels = recording.untrimmed_labels(names)
    # A cut at a fixed fraction would give the length away.
    fraction = hash_to_fraction(recording.id) if settings.length_unknown else settings.observe
    cut, _ = window(bare.length, fraction, 0)
    if labels[cut] == UNLABELLED:
        return bare
    observed = labels[:cut].copy() if settings.inputs == "labels" else None
    return dataclasses.replace(bare, labels=observed, tags=(FrameTag(cut, int(labels[cut])),))


def _renumber(visible: TrainingSample, renumber: Indices) -> TrainingSample:
    return dataclasses.replace(
        visible,
        labels=None if visible.labels is None else renumber[visible.labels],
        tags=tuple(FrameTag(frame, int(renumber[label])) for frame, label in visible.tags),
    )
