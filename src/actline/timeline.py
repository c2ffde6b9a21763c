"""Labelled stretches of time, and the one rule that turns seconds into frames."""

import bisect
import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from actline.drawing import Canvas, Palette, draw_strips
from actline.errors import InputError
from actline.limits import MAX_FPS, MAX_FRAMES, MIN_FPS

Indices = NDArray[np.int64]  # a class index for each frame
Stretch = tuple[float, float]  # a start and an end, in seconds
Gaps = Literal["background", "unlabelled"]  # what a stretch with no annotation means

UNLABELLED = -1
BACKGROUND = "background"

# A timeline doesn't know its dataset's classes, so each label keeps the colour that it first got.
_IN_NOTEBOOK = Palette((), [BACKGROUND])


def frame_at(seconds: float, fps: float) -> int:
    """The number of frames whose middle lies before `seconds`.

    Frame i covers [i / fps, (i + 1) / fps) and takes the label at its middle, so a time that
    was rounded when it was written still lands on its frame.
    """
    # The margin keeps rounding error from deciding a boundary that lies on a frame's middle.
    return math.ceil(seconds * fps - 0.5 - 1e-6)


def runs(labels: Indices) -> tuple[Indices, Indices, Indices]:
    """The maximal runs of one label: their labels, starts and exclusive ends."""
    if len(labels) == 0:
        return labels, labels, labels
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    starts = np.concatenate(([0], changes))
    return labels[starts], starts, np.concatenate((changes, [len(labels)]))


def label_text(label: Any) -> str:
    """Return a label as plain text. An integer, as class numbers are, becomes its digits."""
    if type(label) is str and label:
        return label
    if isinstance(label, bool) or not isinstance(label, str | numbers.Integral) or label == "":
        raise InputError(f"A label must be text or an integer, not {label!r}.")
    return str(label)


@dataclass(frozen=True, order=True)
class Segment:
    """One step's stretch of time. It includes its start and excludes its end.

    Attributes:
        start: When it starts, in seconds.
        end: When it ends, in seconds.
        label: The name of the step.
        confidence: How sure a model is of it, from 0 to 1. It is None for a person's label.
    """

    start: float
    end: float
    label: str
    confidence: float | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end < math.inf:
            raise InputError(
                f"A segment must start at 0 or later and end after it starts, but {self.label!r} "
                f"runs from {self.start} to {self.end}."
            )
        object.__setattr__(self, "label", label_text(self.label))

    @property
    def duration(self) -> float:
        """How long it lasts, in seconds."""
        return self.end - self.start


@dataclass(frozen=True, order=True)
class Tag:
    """A label at one instant, which says that a step was going on then.

    Attributes:
        time: The instant, in seconds.
        label: The name of the step.
    """

    time: float
    label: str

    def __post_init__(self) -> None:
        if not 0 <= self.time < math.inf:
            raise InputError(f"A tag's time must be 0 or later, not {self.time}.")
        object.__setattr__(self, "label", label_text(self.label))


@dataclass(frozen=True, init=False)
class Timeline:
    """The steps of one recording, as a sequence of segments that are in order and don't overlap.

    Time that no segment covers is unlabelled. Neighbours with the same label stay apart, since they
    are repetitions of the step.

    Args:
        segments: The segments.
        duration: The length of the recording in seconds. By default it ends with its last segment.

    Example:
        >>> Timeline([Segment(0, 1, "cut"), Segment(1.5, 2, "mix")]).to_frames(fps=2)
        ['cut', 'cut', None, 'mix']
    """

    segments: tuple[Segment, ...]
    duration: float

    def __init__(self, segments: Iterable[Segment] = (), duration: float | None = None) -> None:
        ordered = tuple(sorted(segments, key=lambda segment: segment.start))
        for before, after in itertools.pairwise(ordered):
            if after.start < before.end:
                raise InputError(
                    f"{before.label!r} ({before.start:g} to {before.end:g} s) overlaps "
                    f"{after.label!r} ({after.start:g} to {after.end:g} s). "
                    "A timeline has one label at a time."
                )
        end = ordered[-1].end if ordered else 0.0
        if duration is not None and not end <= duration < math.inf:
            raise InputError(f"A timeline that reaches {end:g} s can't last {duration:g} s.")
        object.__setattr__(self, "segments", ordered)
        object.__setattr__(self, "duration", end if duration is None else duration)

    def __iter__(self) -> Iterator[Segment]:
        return iter(self.segments)

    def __len__(self) -> int:
        return len(self.segments)

    def __getitem__(self, index: int) -> Segment:
        return self.segments[index]

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        _IN_NOTEBOOK.add(self.labels)
        canvas = Canvas(width=900)
        steps = [(segment.start, segment.end, segment.label) for segment in self]
        draw_strips(canvas, [("", steps)], self.duration, _IN_NOTEBOOK)
        canvas.legend([(label, _IN_NOTEBOOK[label]) for label in self.labels], left=0)
        # The classes keep Jupyter's and Sphinx's MathJax from reading a label's $ as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{canvas.svg("Timeline")}</div>'

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels that it uses, each once, in the order of their first use."""
        return tuple(dict.fromkeys(segment.label for segment in self))

    def label_at(self, seconds: float) -> str | None:
        """Give the label at a moment, or None if no segment covers it."""
        index = bisect.bisect_right(self.segments, seconds, key=lambda segment: segment.start) - 1
        return self[index].label if index >= 0 and seconds < self[index].end else None

    def until(self, seconds: float) -> Self:
        """Give a timeline that lasts `seconds`: this one cut off there, or followed by a gap."""
        kept = (segment for segment in self if segment.start < seconds)
        cut = (s if s.end <= seconds else dataclasses.replace(s, end=seconds) for s in kept)
        return type(self)(cut, seconds)

    @classmethod
    def from_frames(cls, labels: Iterable[str | int | None], fps: float) -> Self:
        """Make a timeline from a label for each frame.

        Args:
            labels: The labels. None or a negative integer is an unlabelled frame.
            fps: How many frames there are in a second.
        """
        _check_rate(fps)
        segments, start = [], 0
        for label, frames in itertools.groupby(
            labels.tolist() if hasattr(labels, "tolist") else labels
        ):
            end = start + len(list(frames))
            if label is not None and not (isinstance(label, numbers.Integral) and label < 0):
                segments.append(Segment(start / fps, end / fps, label_text(label)))
            start = end
        return cls(segments, start / fps)

    def to_frames(self, fps: float) -> list[str | None]:
        """Give the label at the middle of each frame, at the rate `fps`. A gap gives None."""
        names = [*self.labels, None]  # UNLABELLED indexes the last
        return [names[index] for index in self.to_indices(fps, self.labels).tolist()]

    def to_indices(self, fps: float, classes: Sequence[str]) -> Indices:
        """Give each frame's label as its position in `classes`. A gap gives -1."""
        position = {label_text(name): index for index, name in enumerate(classes)}
        indices = np.full(frame_count(self.duration, fps), UNLABELLED, dtype=np.int64)
        for segment in self:
            if segment.label not in position:
                raise InputError(f"The label {segment.label!r} is not among the classes given.")
            frames = slice(frame_at(segment.start, fps), frame_at(segment.end, fps))
            indices[frames] = position[segment.label]
        return indices


def frame_count(seconds: float, fps: float) -> int:
    """The frames in a duration, refusing one too long to be meant."""
    _check_rate(fps)
    if not seconds * fps <= MAX_FRAMES:
        raise InputError(
            f"{seconds:g} s at {fps:g} fps is more than {MAX_FRAMES:,} frames. "
            "Check that times are in seconds, and that the rate is right."
        )
    return frame_at(seconds, fps)


def with_gaps_labelled(timeline: Timeline, label: str, fps: float) -> Timeline:
    """The timeline with `label` in every gap that is wide enough to hold a frame."""
    starts = [0.0, *(segment.end for segment in timeline)]
    ends = [*(segment.start for segment in timeline), timeline.duration]
    gaps = [
        Segment(start, end, label)
        for start, end in zip(starts, ends, strict=True)
        if frame_at(start, fps) < frame_at(end, fps)
    ]
    return Timeline([*timeline, *gaps], timeline.duration) if gaps else timeline


def with_holes(timeline: Timeline, holes: Iterable[Stretch]) -> Timeline:
    """The timeline with no label inside the holes."""
    ordered = sorted(holes)
    if not ordered:
        return timeline
    reached = list(itertools.accumulate((end for _, end in ordered), max))
    kept = []
    for segment in timeline:
        start = segment.start
        for first, last in itertools.islice(ordered, bisect.bisect_right(reached, start), None):
            if first >= segment.end:
                break
            if start < first:
                kept.append(dataclasses.replace(segment, start=start, end=first))
            start = max(start, last)
        if start < segment.end:
            kept.append(dataclasses.replace(segment, start=start))
    return Timeline(kept, timeline.duration)


def rate_needed(purpose: str) -> InputError:
    return InputError(f"{purpose} needs a frame rate, and none is known. State it with `fps`.")


def _check_rate(fps: float) -> None:
    if not MIN_FPS <= fps <= MAX_FPS:
        raise InputError(f"A frame rate must be from {MIN_FPS:f} to {MAX_FPS:,}, not {fps!r}.")
