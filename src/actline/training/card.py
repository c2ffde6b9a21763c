"""What a model remembers of its training data, and the checks of new input against it."""

import dataclasses
import functools
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Self

from numpy.typing import ArrayLike, NDArray

from actline.data.dataset import Dataset
from actline.data.feature_files import check_columns, feature_id, open_features, report_missing
from actline.data.features import Features
from actline.data.lengths import TOLERATED_FRAMES
from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.data.videos import recorded_extraction
from actline.errors import InputError
from actline.files import StrPath, user_path
from actline.formats.annotation import DEFAULT_TRACK
from actline.formats.boris_events import NO_SUBJECT
from actline.limits import MAX_WIDTH
from actline.metrics.planning import UNKNOWN_END
from actline.settings import Rate, Whole, between, checked_value
from actline.timeline import BACKGROUND
from actline.video.extractors import Extraction
from actline.video.probe import is_video, probe, report_hdr

Source = Recording | StrPath | ArrayLike

_READING_OPTIONS = ("track", "overlaps", "points")
_RATE_TOLERANCE = 0.01  # 29.97 passes for 30


@dataclass(frozen=True, kw_only=True)
class Card:
    classes: tuple[str, ...]
    class_frames: tuple[Whole, ...]  # the labelled frames that training saw
    background: tuple[str, ...]
    gap_label: str | None
    groups: str | None = None
    tail: tuple[str, ...] | None = None
    reading: dict[str, Any] = field(default_factory=dict)  # the options that annotations needed
    fps: Rate | None
    feature_width: Annotated[int, between(1, MAX_WIDTH)] | None  # None where it reads labels
    time_first: bool  # how the training files lay, which settles a square one
    trained_on: dict[str, int]  # each recording's frames, by id
    fold: Whole | None
    # A forecaster's fully labelled recordings, with the frame at which each one's last step ends.
    work_ends: dict[str, int] = field(default_factory=dict)
    extraction: dict[str, Any] | None = None  # how its features were made of videos
    feature_names: tuple[str, ...] | None = None  # where the training files had a header
    track: str | None = None  # the commonest name that the training annotations gave their track

    @classmethod
    def of(cls, train: Dataset, class_frames: Mapping[str, int], feature_width: int | None) -> Self:
        files = [r._features for r in train if r._features is not None]
        stored = [features.time_first for features in files]
        reading = {name: getattr(train._options, name) for name in _READING_OPTIONS}
        made = next((features.extraction for features in files if features.extraction), None)
        if made is not None:
            # The model's rate is not that at which its annotations count frames.
            reading["fps"] = train._options.fps if train._options.sample_fps else None
            reading |= {"extractor": made.extractor, "sample_fps": made.sample_fps}
        if feature_width is None:
            made, files = None, []
        tracks = Counter(
            r._track for r in train if r._track not in (None, DEFAULT_TRACK, NO_SUBJECT)
        )
        return cls(
            classes=tuple(class_frames),
            class_frames=tuple(class_frames.values()),
            background=train.background,
            gap_label=train._options.gap_label,
            groups=train._options.groups,
            tail=train._options.tail,
            reading=reading,
            fps=train.fps,
            feature_width=feature_width,
            time_first=2 * sum(stored) > len(stored),
            trained_on={recording.id: recording.n_frames for recording in train},
            fold=train._fold_number,
            extraction=dataclasses.asdict(made.pinned()) if made else None,
            feature_names=next((features.columns for features in files if features.columns), None),
            track=max(tracks, key=tracks.__getitem__, default=None),
        )

    @classmethod
    def of_unknown_data(cls, classes: Sequence[str], feature_width: int, fps: float | None) -> Self:
        """For a network that was trained elsewhere, on the field's layout."""
        classes = checked_value(classes, tuple[str, ...], "The classes")
        if repeated := [name for name, times in Counter(classes).items() if times > 1]:
            raise InputError(f"The classes name {repeated[0]!r} twice. Name each once.")
        return cls(
            classes=tuple(classes),
            class_frames=(0,) * len(classes),
            background=(BACKGROUND,),
            gap_label=BACKGROUND,
            fps=checked_value(fps, Rate | None, "fps"),
            feature_width=feature_width,
            time_first=False,
            trained_on={},
            fold=None,
        )

    @functools.cached_property
    def background_classes(self) -> set[int]:
        return {index for index, name in enumerate(self.classes) if name in self.background}

    @functools.cached_property
    def mean_length(self) -> float:
        """In frames. It stands in for a recording's length wherever that is unknown."""
        return fmean(self.trained_on[name] for name in self.work_ends or self.trained_on)

    @functools.cached_property
    def knows_work_ends(self) -> bool:
        """Whether any recording was labelled far enough to show when its work ended."""
        return any(end != UNKNOWN_END for end in self.work_ends.values())

    @property
    def made_with(self) -> Extraction | None:
        if self.extraction is None:
            return None
        return Extraction.stored(self.extraction, "The model's config.json")

    @property
    def label_fps(self) -> float | None:
        """The rate of annotation files that count frames, as in training."""
        return self.reading.get("fps", self.fps)

    def has_seen(self, recording: Recording) -> bool:
        """Another dataset may use the same ids, so the length must agree as well."""
        n_frames = self.trained_on.get(recording.id)
        return n_frames is not None and math.isclose(
            n_frames, recording.n_frames, abs_tol=TOLERATED_FRAMES
        )

    def rate_for(self, fps: float | None, name: str) -> float | None:
        """The rate of an input: its own if it states one, which must then be the model's."""
        if fps and self.fps and not math.isclose(fps, self.fps, rel_tol=_RATE_TOLERANCE):
            raise InputError(
                f"{name} is at {fps:g} fps, but the model was trained at {self.fps:g} fps, and "
                f"--fps never resamples. Give it frames at {self.fps:g} fps."
            )
        return fps or self.fps

    def recording_of(self, source: Source, fps: float | None, *, check: bool = True) -> Recording:
        """A recording, video, feature file or array, as a recording that the model can read.

        A video's features are yet to be extracted.
        """
        assert self.feature_width is not None
        fps = checked_value(fps, Rate | None, "--fps")
        if isinstance(source, Recording):
            features, name, fps = source._features, source.id, source.fps or fps
            if features is None:
                raise InputError(f"{name} has no features, and this model reads features.")
        elif isinstance(source, str | os.PathLike):
            features, name = self._file(user_path(source)), feature_id(Path(source))
        else:
            # An array is (T, D) by convention; a file lies as the training files did.
            features = Features(source).turn_to(self.feature_width, time_first_if_square=True)
            name = "features"

        made = self.made_with
        if made and features.extraction and not made.gives_same_as(features.extraction):
            raise InputError(
                f"{features.name} is read with {features.extraction}, but the model was trained "
                f"with {made}, or other weights of it. Give the video itself, or use {made.flags}."
            )
        if isinstance(features, VideoFeatures):
            made = self.made_with_for(features.name)
            features, fps = VideoFeatures(features.video, made), made.sample_fps
        else:
            self._check_shape(features)
            if check:
                features.check()
        recording = Recording(name, features, fps=self.rate_for(fps, features.name))
        if isinstance(source, Recording):
            recording.n_frames = source.n_frames
        return recording

    def _file(self, path: Path) -> Features:
        assert self.feature_width is not None
        if is_video(path):
            made = self.made_with_for(str(path))
            video = probe(path)
            report_hdr([path] if video.is_hdr else [])
            return VideoFeatures(video, made)
        features = open_features(path)
        features.turn_to(self.feature_width, time_first_if_square=self.time_first)
        features.extraction = recorded_extraction(path.parent)
        report_missing([features])
        return features

    def made_with_for(self, video: str) -> Extraction:
        if (made := self.made_with) is None:
            raise InputError(
                f"{video} is a video, but the model was trained on feature files, and can't know "
                "how they were made. Give features made the same way, or train on videos."
            )
        return made

    def _check_shape(self, features: Features) -> None:
        if features.width != self.feature_width:
            raise InputError(
                f"{features.name} has the shape {features.stored_shape}, but the model takes "
                f"features {self.feature_width} wide. Use the extractor that it was trained with."
            )
        check_columns(features, self.feature_names, "the model was trained with")


def frames_of(recording: Recording) -> NDArray[Any]:
    """The features of a recording that is known to have them."""
    features = recording.features
    assert features is not None
    return features
