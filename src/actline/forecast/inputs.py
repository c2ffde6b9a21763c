"""What a forecaster is shown of a recording: its frames before the cut, and nothing later."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_files import holds_features
from actline.data.metadata import ModelMetadata
from actline.data.model_input import Source, open_input
from actline.data.recording import Recording
from actline.errors import InputError
from actline.extraction import extract_one
from actline.files import user_path
from actline.forecast.samples import map_classes
from actline.formats.annotation import UNSTATED_FPS
from actline.formats.frame_spans import Span
from actline.formats.reading import read_timeline
from actline.timeline import (
    Indices,
    Segment,
    Timeline,
    frame_at,
    frame_count,
    rate_needed,
    runs,
    with_gaps_labelled,
)
from actline.video.probe import is_video


@dataclass(frozen=True)
class Observation:
    """Features (n, D), or labels (n,) that index `names`: the model's classes, then any others."""

    frames: NDArray[Any]
    names: Sequence[str]
    fps: float | None
    is_recognised: bool = False  # the labels are a model's, and may be wrong
    # What else that model may have seen: for each reading, its segments' labels and frames.
    readings: Sequence[tuple[Indices, Indices]] = ()

    @classmethod
    def of_labels(cls, timeline: Timeline, classes: Sequence[str], fps: float | None) -> Self:
        names = tuple(dict.fromkeys((*classes, *timeline.labels)))
        return cls(timeline.to_indices(fps or UNSTATED_FPS, names), names, fps)

    @classmethod
    def of_recognised(
        cls,
        labels: Indices,
        label_names: Sequence[str],
        classes: Sequence[str],
        fps: float | None,
        readings: Sequence[tuple[Indices, Indices]] = (),
    ) -> Self:
        names = tuple(dict.fromkeys((*classes, *label_names)))
        renumber = map_classes(label_names, names)
        readings = [(renumber[steps], frames) for steps, frames in readings]
        return cls(renumber[labels], names, fps, is_recognised=True, readings=readings)

    def timeline(self) -> Timeline:
        rate, spans = self.fps, zip(*(p.tolist() for p in runs(self.frames)), strict=True)
        assert rate is not None
        return Timeline(Segment(a / rate, b / rate, self.names[i]) for i, a, b in spans if i >= 0)

    def persist(self, n_frames: int) -> list[Span]:
        """The baseline: the last label seen goes on. Nothing, if none was seen."""
        last = self.frames[self.frames >= 0][-1:]
        return [Span(0, n_frames, self.names[index]) for index in last.tolist()]


# --- Reads the file, array or recording that a user forecasts from, as far as the cut.


def holds_labels(source: Source | Timeline, prefer_labels: bool) -> bool:
    """Whether to read a user's input as labels. A recording may have features as well."""
    if isinstance(source, Recording):
        return source.is_labelled and (prefer_labels or source.feature_source is None)
    if isinstance(source, str | os.PathLike):
        return not holds_features(user_path(source), if_unsure=not prefer_labels)
    return isinstance(source, Timeline)


def read_features_before(
    source: Source | Timeline,
    metadata: ModelMetadata,
    at: float | None,
    fps: float | None,
    device: str,
) -> tuple[NDArray[Any], float, float]:
    """The frames of a user's input before `at` seconds (by default all), their rate, and `at`."""
    if isinstance(source, Timeline):
        raise InputError("This forecaster reads features, not labels. Give it a video or features.")
    recording = open_input(metadata, source, fps, check=False)
    rate = _require_rate(recording.fps)
    features = recording.feature_source
    assert features is not None
    if at is None and features.videos:
        at = max(*(own.video.duration for own in features.videos), 1 / rate)
    at = _check_cut(at, recording.duration, rate, recording.id)
    seen = features.first(min(frame_count(at, rate), recording.n_frames))
    extract_one(seen, device)  # of a video, no more than is seen
    seen.name = f"{features.name}, up to {at:g} s,"
    seen.check()
    return seen.frames(), rate, at


def read_labels_before(
    source: Source | Timeline,
    metadata: ModelMetadata,
    at: float | None,
    fps: float | None,
    *,
    keeps_latest: bool,
) -> tuple[Observation, float]:
    """The labels of a user's input before `at` seconds (by default all), and `at`.

    With `keeps_latest`, a step that began less than half a frame ago gets a frame too.
    """
    timeline, own_rate, name = _read_labels(source, metadata, fps)
    # Labels are in seconds by now, so they are read at the rate that the model knows.
    rate = _require_rate(metadata.fps or own_rate)
    at = _check_cut(at, timeline.duration, rate, name)
    timeline = timeline.until(at)
    if metadata.gap_label in metadata.classes:
        timeline = with_gaps_labelled(timeline, metadata.gap_label, rate)
    observation = Observation.of_labels(timeline, metadata.classes, rate)
    if not np.any(observation.frames >= 0):
        raise InputError(f"{name} has no label before {at:g} s. Forecast from a later moment.")
    if keeps_latest and frame_at(timeline[-1].start, rate) >= len(observation.frames):
        frames = np.append(observation.frames, observation.names.index(timeline[-1].label))
        observation = dataclasses.replace(observation, frames=frames)
    return observation, at


def _read_labels(
    source: Source | Timeline, metadata: ModelMetadata, fps: float | None
) -> tuple[Timeline, float | None, str]:
    if isinstance(source, Timeline):
        return source, fps, "The timeline"
    if isinstance(source, Recording) and source.timeline is not None:
        return source.timeline, source.fps, source.id
    if isinstance(source, str | os.PathLike) and is_video(Path(source)):
        raise InputError(
            f"{source} is a video, and this forecaster reads labels. Give it an annotation file, "
            "such as the one that `actline segment` writes."
        )
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() != ".npy":
        # Annotations that count frames don't count them at the rate that videos are read at.
        rate = fps or metadata.label_fps
        return read_timeline(source, fps=rate), rate, str(source)
    raise InputError(
        "This forecaster reads labels, and the input has none. Give it an annotation file or a "
        "timeline, such as the one that `actline segment` writes."
    )


def _require_rate(fps: float | None) -> float:
    if fps is None:
        raise rate_needed("A forecast in seconds")
    return fps


def _check_cut(at: float | None, duration: float, fps: float, name: str) -> float:
    at = duration if at is None else at
    if at > duration + 0.5 / fps:
        raise InputError(
            f"{name} ends at {duration:g} s, before `at={at:g}`. Give an earlier time."
        )
    if frame_count(at, fps) < 1:
        raise InputError(
            f"Nothing of {name} has been seen at {at:g} s. Give `at={1 / fps:.3g}` or later."
        )
    return at
