"""Reads the file, array or recording that a user forecasts from, as far as the cut."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_files import holds_features
from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.errors import InputError
from actline.files import user_path
from actline.forecast.observation import Observation
from actline.formats import read_timeline
from actline.timeline import Timeline, frame_count, rate_needed, with_gaps_labelled
from actline.training.card import Card, Source
from actline.training.extraction import extract_one
from actline.video.probe import is_video


def holds_labels(source: Source | Timeline, prefer_labels: bool) -> bool:
    """Whether to read a user's input as labels. A recording may have features as well."""
    if isinstance(source, Recording):
        return source.is_labelled and (prefer_labels or source._features is None)
    if isinstance(source, str | os.PathLike):
        return not holds_features(user_path(source), if_unsure=not prefer_labels)
    return isinstance(source, Timeline)


def features_before(
    source: Source | Timeline,
    card: Card,
    at: float | None,
    fps: float | None,
    device: str,
) -> tuple[NDArray[Any], float, float]:
    """The frames of a user's input before `at` seconds (by default all), their rate, and `at`."""
    if isinstance(source, Timeline):
        raise InputError("This forecaster reads features, not labels. Give it a video or features.")
    recording = card.recording_of(source, fps, check=False)
    rate = _stated(recording.fps)
    features = recording._features
    assert features is not None
    if at is None and isinstance(features, VideoFeatures):
        at = max(features.video.duration, 1 / rate)
    at = _checked_cut(at, recording.duration, rate, recording.id)
    seen = features.first(min(frame_count(at, rate), recording.n_frames))
    extract_one(seen, device)  # of a video, no more than is seen
    seen.name = f"{features.name}, up to {at:g} s,"
    seen.check()
    return seen.frames(), rate, at


def labels_before(
    source: Source | Timeline, card: Card, at: float | None, fps: float | None
) -> tuple[Observation, float]:
    """The labels of a user's input before `at` seconds (by default all), and `at`."""
    timeline, own_rate, name = _labels_of(source, card, fps)
    # Labels are in seconds by now, so they are read at the rate that the model knows.
    rate = _stated(card.fps or own_rate)
    at = _checked_cut(at, timeline.duration, rate, name)
    timeline = timeline.until(at)
    if card.gap_label in card.classes:
        timeline = with_gaps_labelled(timeline, card.gap_label, rate)
    observation = Observation.of_labels(timeline, card.classes, rate)
    if not np.any(observation.frames >= 0):
        raise InputError(f"{name} has no label before {at:g} s. Forecast from a later moment.")
    return observation, at


def _labels_of(
    source: Source | Timeline, card: Card, fps: float | None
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
        rate = fps or card.label_fps
        return read_timeline(source, fps=rate), rate, str(source)
    raise InputError(
        "This forecaster reads labels, and the input has none. Give it an annotation file or a "
        "timeline, such as the one that `actline segment` writes."
    )


def _stated(fps: float | None) -> float:
    if fps is None:
        raise rate_needed("A forecast in seconds")
    return fps


def _checked_cut(at: float | None, duration: float, fps: float, name: str) -> float:
    at = duration if at is None else at
    if at > duration + 0.5 / fps:
        raise InputError(
            f"{name} ends at {duration:g} s, before --at {at:g}. Give an earlier time."
        )
    if frame_count(at, fps) < 1:
        raise InputError(
            f"Nothing of {name} has been seen at {at:g} s. Give --at {1 / fps:.3g} or later."
        )
    return at
