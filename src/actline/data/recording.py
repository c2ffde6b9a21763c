"""One recording: its features, and whatever is known of its labels."""

import copy
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from actline.data.feature_files import FeatureFile, read_feature_file
from actline.data.features import Features, LoadedFeatures, as_array, orient
from actline.data.lengths import TOLERATED_FRAMES, LabelFrames, length_mismatch
from actline.data.options import DataOptions
from actline.data.stream_spec import StreamSpec
from actline.data.training_files import open_together
from actline.errors import Faults, InputError, format_count, notice
from actline.files import StrPath, user_path
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.media import leads_outside
from actline.limits import MAX_SECONDS
from actline.settings import Rate, check_value
from actline.timeline import (
    Indices,
    Stretch,
    Tag,
    Timeline,
    frame_at,
    frame_count,
    rate_needed,
    with_gaps_labelled,
    with_holes,
)


class Recording:
    """One recording: its features, its labels, or both.

    Args:
        id: Its name, which is unique in a dataset.
        features: A feature file or an array, (T, D). It may be (D, T) if the labels show that.
        labels: A `Timeline`, or a label for each frame, with None where there is none.
        tags: Labels at single instants, where there is no timeline. One in each step is enough.
        fps: The frames a second. Without it, whatever needs seconds is refused. A file with a
            clock is brought to this rate.
        poses: Says that the columns are poses, as "2x5x2+1": individuals, points and coordinates,
            with +1 if a likelihood follows each point. A pose tool's file needs none.

    Example:
        >>> Recording("tea", [[0, 1]] * 4, labels=["cut", "cut", "mix", None], fps=2).duration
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
        poses: str | None = None,
    ) -> None:
        if leads_outside(str(id)):  # outputs are named by it
            raise InputError(f"The recording id {id!r} is a path. Give a plain name.")
        self.id = id
        self.fps: float | None = check_value(fps, Rate | None, "fps")
        self.tags = tuple(sorted(tags))
        self.class_numbers: frozenset[int] = frozenset()  # the labels, if they came as integers
        self.label_frames: LabelFrames | None = None
        self.feature_source, annotation = self._open(features, self._as_annotation(labels), poses)
        if annotation is not None and self.fps is None and annotation.in_seconds:
            raise rate_needed(f"{annotation.path or id} is in seconds, so matching it to frames")
        self.label_timeline = None if annotation is None else annotation.timeline
        self.label_file = None if annotation is None else annotation.path
        self.track = None if annotation is None else annotation.track

        if self.feature_source is not None:
            self.n_frames = self.feature_source.n_frames
            if annotation is not None:
                self._align(annotation, self.feature_source)
        elif annotation is not None:
            self.n_frames = self.n_label_frames
        else:
            raise InputError(f"The recording {id!r} needs features, labels or both.")
        recorded = () if self.feature_source is None else self.feature_source.holes
        holes = (*(annotation.unlabelled if annotation else ()), *recorded)
        within = ((start, min(end, self.n_frames / self.rate)) for start, end in holes)
        self.holes: tuple[Stretch, ...] = tuple(
            (a, b) for a, b in within if frame_at(a, self.rate) < frame_at(b, self.rate)
        )
        if self.label_timeline is not None:
            self.label_timeline = with_holes(self.label_timeline, self.holes)
        for tag in self.tags:
            if self.fps is None:
                raise rate_needed(f"The tags of {id} are in seconds, so matching them to frames")
            if features is not None and tag.time > (self.n_frames + TOLERATED_FRAMES) / self.fps:
                raise InputError(
                    f"{id} ends at {self.duration:g} s, but has the tag {tag.label!r} at "
                    f"{tag.time:g} s. Check `fps`, and that tags are in seconds."
                )

    def __repr__(self) -> str:
        features = self.feature_source
        width = "" if features is None or features.videos else f" × {features.as_read.width}"
        rate = "" if self.fps is None else f" at {self.fps:g} fps"
        return f"<Recording {self.id!r}: {self.n_frames} frames{width}{rate}>"

    @property
    def features(self) -> NDArray[Any] | None:
        """Its features, (T, D), or None if it has none. A `.npy` file is memory-mapped.

        Poses are as their file has them. See `inputs` for what is derived from them.
        """
        source = self.feature_source
        return None if source is None else source.as_read.frames()[: self.n_frames]

    @property
    def inputs(self) -> NDArray[Any] | None:
        """What a model reads, (T, D): its `features`, or for poses those derived from them."""
        source = self.feature_source
        return None if source is None else source.frames()[: self.n_frames]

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
            filled = with_gaps_labelled(self.label_timeline, label, self.rate)
            changed.label_timeline = with_holes(filled, self.holes)
        return changed

    def with_labels(self, timeline: Timeline | None, tags: Iterable[Tag] = ()) -> Self:
        """Return a copy that has these labels, and no trace of its own."""
        changed = copy.copy(self)
        changed.label_timeline, changed.tags = timeline, tuple(sorted(tags))
        changed.label_frames, changed.class_numbers = None, frozenset()
        return changed

    def fit_prediction(self, timeline: Timeline) -> Timeline:
        """Leave its holes unlabelled, and put it on the clock if the model's labels were on one."""
        source, timeline = self.feature_source, with_holes(timeline, self.holes)
        if source is None or not any(spec.labels_on_clock for spec in source.streams):
            return timeline
        if not 0 < (start := source.clock_start) < MAX_SECONDS:
            return timeline
        moved = (dataclasses.replace(s, start=s.start + start, end=s.end + start) for s in timeline)
        return Timeline(moved, timeline.duration + start)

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
        return labels

    def _open(
        self, source: Any, annotation: Annotation | None, poses: str | None
    ) -> tuple[Features | None, Annotation | None]:
        """Give the features, and the labels in their time. A file's clock may give the rate."""
        if source is None or isinstance(source, Features):
            return source, annotation
        if isinstance(source, str | os.PathLike):
            file = read_feature_file(user_path(source).absolute(), may_lack_values=bool(poses))
        elif poses:
            file = FeatureFile(LoadedFeatures("The array", as_array(source), is_nested=True))
        else:
            features = Features(source)
            if annotation is not None and len(set(features.stored_shape)) > 1:
                orient({"": features}, {"": round(annotation.timeline.duration * self.rate)})
            return features, annotation
        labels = {} if annotation is None else {self.id: annotation}
        options = DataOptions.of(None, fps=self.fps, poses=poses, gaps="unlabelled")
        streams = [(StreamSpec(), {self.id: file})]
        opened = open_together(streams, labels, options, Faults(), is_dataset=False)
        self.fps, self.label_frames = opened.fps, opened.label_frames.get(self.id)
        return opened.features[self.id], opened.annotations.get(self.id)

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
