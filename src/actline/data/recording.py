"""One recording: its features, and whatever is known of its labels."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.data.feature_files import open_features, report_missing
from actline.data.features import Features, VideoFeatures, orient
from actline.data.lengths import TOLERATED_FRAMES, length_mismatch
from actline.errors import InputError, format_count, notice
from actline.files import StrPath, user_path
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.media import leads_outside
from actline.settings import Rate, check_value
from actline.timeline import (
    Indices,
    Tag,
    Timeline,
    frame_at,
    frame_count,
    rate_needed,
    with_gaps_labelled,
)


class LabelFrames(NamedTuple):
    """A file with a label for each frame, whose frames are not those that the video is read at."""

    timeline: Timeline
    rate: float  # of that timeline
    middles: NDArray[np.float64]  # of its frames, in seconds


class Recording:
    """One recording: its features, its labels, or both.

    Args:
        id: Its name, which is unique in a dataset.
        features: A feature file or an array, (T, D). It may be (D, T) if the labels show that.
        labels: A `Timeline`, or a label for each frame, with None where there is none.
        tags: Labels at single instants, for a recording that has no timeline.
        fps: The frames a second. Without it, whatever needs seconds is refused.

    Example:
        >>> Recording("tea", np.zeros((4, 3)), labels=["cut", "cut", "mix", None], fps=2).duration
        2.0
    """

    def __init__(
        self,
        id: str,
        features: StrPath | ArrayLike | Features | None = None,
        *,
        labels: Timeline | Iterable[str | int | None] | Annotation | None = None,
        tags: Iterable[Tag] = (),
        fps: float | None = None,
    ) -> None:
        if leads_outside(str(id)):  # outputs are named by it
            raise InputError(f"The recording id {id!r} is a path. Give a plain name.")
        self.id = id
        self.fps: float | None = check_value(fps, Rate | None, "fps")
        self.tags = tuple(sorted(tags))
        self.class_numbers: frozenset[int] = frozenset()  # the labels, if they came as integers
        annotation = self._as_annotation(labels)
        self.label_timeline = None if annotation is None else annotation.timeline
        self.label_file = None if annotation is None else annotation.path
        self.track = None if annotation is None else annotation.track
        self.feature_source = self._as_features(features)
        self.label_frames: LabelFrames | None = None

        if self.feature_source is not None:
            self.n_frames = self.feature_source.n_frames
            if annotation is not None:
                self._align(annotation, self.feature_source)
        elif annotation is not None:
            self.n_frames = self.n_label_frames
        else:
            raise InputError(f"The recording {id!r} needs features, labels or both.")
        for tag in self.tags:
            if self.fps is None:
                raise rate_needed(f"The tags of {id} are in seconds, so matching them to frames")
            if features is not None and tag.time > (self.n_frames + TOLERATED_FRAMES) / self.fps:
                raise InputError(
                    f"{id} ends at {self.duration:g} s, but has the tag {tag.label!r} at "
                    f"{tag.time:g} s. Check `fps`, and that tags are in seconds."
                )

    def __repr__(self) -> str:
        features = None if isinstance(self.feature_source, VideoFeatures) else self.feature_source
        width = "" if features is None else f" × {features.width}"
        rate = "" if self.fps is None else f" at {self.fps:g} fps"
        return f"<Recording {self.id!r}: {self.n_frames} frames{width}{rate}>"

    @property
    def features(self) -> NDArray[Any] | None:
        """Its features, (T, D), or None if it has none. A `.npy` file is memory-mapped."""
        return (
            None if self.feature_source is None else self.feature_source.frames()[: self.n_frames]
        )

    @property
    def is_labelled(self) -> bool:
        """Whether it has a timeline, whole or partial."""
        return self.label_timeline is not None

    @property
    def timeline(self) -> Timeline | None:
        """Its labels as a timeline, or None if it has none."""
        if self.label_timeline is not None and self.fps is None:
            raise rate_needed(f"The timeline of {self.id} in seconds")
        return self.label_timeline

    @property
    def duration(self) -> float:
        """Its length in seconds."""
        if self.fps is None:
            raise rate_needed(f"The duration of {self.id}")
        return self.n_frames / self.fps

    def frame_labels(self, classes: Sequence[str]) -> Indices:
        """Give each frame's label as its position in `classes`, (T,). An unlabelled frame is -1."""
        return self.untrimmed_labels(classes)[: self.n_frames]

    # The rest is for actline's own use.

    @property
    def rate(self) -> float:
        return self.fps or UNSTATED_FPS

    @property
    def label_source(self) -> str:
        return str(self.label_file or f"the label list of {self.id}")

    @property
    def n_label_frames(self) -> int:
        """A frame or two above `n_frames` where the labels were trimmed to the features."""
        if self.label_timeline is None:
            return self.n_frames
        try:
            return frame_count(self.label_timeline.duration, self.rate)
        except InputError as error:
            raise InputError(f"{self.label_source}: {error}") from None

    @property
    def label_names(self) -> tuple[str, ...]:
        in_timeline = () if self.label_timeline is None else self.label_timeline.labels
        return (*in_timeline, *(tag.label for tag in self.tags))

    def untrimmed_labels(self, classes: Sequence[str]) -> Indices:
        """The labels untrimmed, since scores count every labelled frame."""
        timeline = self.label_timeline or Timeline((), self.n_frames / self.rate)
        return timeline.to_indices(self.rate, classes)

    def label_gaps(self, label: str) -> Self:
        changed = copy.copy(self)
        if self.label_timeline is not None:
            changed.label_timeline = with_gaps_labelled(self.label_timeline, label, self.rate)
        return changed

    def name_classes(self, classes: Sequence[str]) -> Self:
        """Return a copy in which each integer label is the class at that position."""
        named = copy.copy(self)
        if self.label_timeline is not None and self.class_numbers:
            segments = (
                dataclasses.replace(s, label=classes[int(s.label)]) for s in self.label_timeline
            )
            named.label_timeline = Timeline(segments, self.label_timeline.duration)
            named.class_numbers = frozenset()
        return named

    def _as_annotation(self, labels: Any) -> Annotation | None:
        if labels is None:
            return None
        if isinstance(labels, str | os.PathLike):
            raise InputError("labels= takes labels, not a path. Pass actline.read_timeline(path).")
        if isinstance(labels, Timeline):
            labels = Annotation(labels)
        elif not isinstance(labels, Annotation):
            frames = labels.tolist() if hasattr(labels, "tolist") else list(labels)
            labels = Annotation(Timeline.from_frames(frames, self.rate), per_frame=True)
            if not any(isinstance(label, str) for label in frames):
                self.class_numbers = frozenset(map(int, labels.timeline.labels))
        if self.fps is None and labels.in_seconds:
            raise rate_needed(f"{labels.path or self.id} is in seconds, so matching it to frames")
        return labels

    def _as_features(self, source: Any) -> Features | None:
        if source is None or isinstance(source, Features):
            return source
        is_path = isinstance(source, str | os.PathLike)
        features = open_features(user_path(source).absolute()) if is_path else Features(source)
        report_missing([features])
        rows, columns = features.stored_shape
        if self.label_timeline is not None and rows != columns:
            orient({self.id: features}, {self.id: self.n_label_frames})
        return features

    def _align(self, annotation: Annotation, features: Features) -> None:
        n_labels = self.n_label_frames
        if annotation.per_frame:
            if abs(n_labels - features.n_frames) > TOLERATED_FRAMES:
                raise length_mismatch(features.name, self.n_frames, self.label_source, n_labels)
            self.n_frames = min(n_labels, features.n_frames)
            if n_labels != features.n_frames and annotation.path is None:  # a folder has one notice
                notice(f"{self.id}: features and labels trimmed to {self.n_frames} frames.")
            return
        if n_labels - features.n_frames > TOLERATED_FRAMES:
            end = annotation.timeline.duration
            raise InputError(
                f"{self.label_source} runs to {end:g} s ({n_labels} frames at {self.rate:g} "
                f"fps), but {features.name} has {format_count(features.n_frames, 'frame')}. The "
                f"rate is probably wrong (they would fit at {features.n_frames / end:.3g} fps): "
                "check `fps`, and that the times are in seconds."
            )
        self.label_timeline = annotation.timeline.until(features.n_frames / self.rate)


def tag_frame(tag: Tag, recording: Recording) -> int:
    return min(frame_at(tag.time, recording.rate), recording.n_frames - 1)
