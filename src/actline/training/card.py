"""What a model remembers of its training data, and the checks of new input against it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from actline.data.dataset import Dataset
from actline.data.features import Features
from actline.data.lengths import TOLERATED_FRAMES
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import StrPath
from actline.settings import Count, Positive, Whole, checked_value
from actline.timeline import BACKGROUND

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
    fps: Positive | None
    feature_width: Count | None  # None for a model that reads labels
    time_first: bool  # how the training files lay, which settles a square one
    trained_on: dict[str, int]  # each recording's frames, by id
    fold: Whole | None
    # A forecaster's fully labelled recordings, with the frame at which each one's last step ends.
    work_ends: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, train: Dataset, class_frames: Mapping[str, int], feature_width: int | None) -> Self:
        stored = [r._features.time_first for r in train if r._features is not None]
        return cls(
            classes=tuple(class_frames),
            class_frames=tuple(class_frames.values()),
            background=train.background,
            gap_label=train._options.gap_label,
            groups=train._options.groups,
            tail=train._options.tail,
            reading={name: getattr(train._options, name) for name in _READING_OPTIONS},
            fps=train.fps,
            feature_width=feature_width,
            time_first=2 * sum(stored) > len(stored),
            trained_on={recording.id: recording.n_frames for recording in train},
            fold=train._fold_number,
        )

    @classmethod
    def of_unknown_data(cls, classes: Sequence[str], feature_width: int, fps: float | None) -> Self:
        """For a network that was trained elsewhere, on the field's layout."""
        return cls(
            classes=checked_value(classes, tuple[str, ...], "The classes"),
            class_frames=(0,) * len(classes),
            background=(BACKGROUND,),
            gap_label=BACKGROUND,
            fps=checked_value(fps, Positive | None, "fps"),
            feature_width=feature_width,
            time_first=False,
            trained_on={},
            fold=None,
        )

    @property
    def background_classes(self) -> set[int]:
        return {index for index, name in enumerate(self.classes) if name in self.background}

    @property
    def mean_length(self) -> float:
        """In frames. It stands in for a recording's length wherever that is unknown."""
        return fmean(self.trained_on[name] for name in self.work_ends or self.trained_on)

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
        """A recording, feature file or array, as a recording whose features the model can read."""
        assert self.feature_width is not None
        if isinstance(source, Recording):
            features, name, fps = source._features, source.id, source.fps or fps
            if features is None:
                raise InputError(f"{name} has no features, and this model reads features.")
        else:
            if isinstance(source, str | os.PathLike):
                features, name = _feature_file(Path(source)), Path(source).stem
            else:
                features, name = Features(source), "features"
            # An array is (T, D) by convention; a file lies as the training files did.
            features.turn_to(
                self.feature_width, time_first_if_square=self.time_first or features.path is None
            )
        if features.width != self.feature_width:
            raise InputError(
                f"{features.name} has the shape {features.stored_shape}, but the model takes "
                f"features {self.feature_width} wide. Use the extractor that it was trained with."
            )
        if check:
            features.check()
        recording = Recording(name, features, fps=self.rate_for(fps, features.name))
        if isinstance(source, Recording):
            recording.n_frames = source.n_frames
        return recording


def frames_of(recording: Recording) -> NDArray[Any]:
    """The features of a recording that is known to have them."""
    features = recording.features
    assert features is not None
    return features


def _feature_file(path: Path) -> Features:
    if path.suffix.lower() != ".npy" and path.is_file():
        raise InputError(f"{path} is not a feature file. This model reads features, saved as .npy.")
    return Features(path)
