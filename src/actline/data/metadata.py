"""A saved model's config.json: its settings, and what it remembers of its training data."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from actline._version import __version__
from actline.data.dataset import Dataset
from actline.data.lengths import TOLERATED_FRAMES
from actline.data.options import FEATURE_OPTIONS
from actline.data.recording import Recording
from actline.data.stream_spec import StreamSpec
from actline.errors import InputError
from actline.files import read_versioned, write_json
from actline.formats.annotation import DEFAULT_TRACK
from actline.formats.boris import NO_SUBJECT
from actline.limits import MAX_CLASSES, MAX_WIDTH
from actline.settings import (
    NonNegative,
    Positive,
    Rate,
    Whole,
    between,
    check_settings,
    check_value,
)
from actline.timeline import BACKGROUND, Segment, Timeline
from actline.video.extractors import Extraction

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
HELD = "segmenter"  # the folder of a model that this one holds

UNKNOWN_END = -1  # the labels stop early, and the work may have gone on

_READING_OPTIONS = ("track", "overlaps", "points")
_KEPT_IF_SET = ("columns", "time_unit", *FEATURE_OPTIONS)
_RATE_TOLERANCE = 0.01  # 29.97 passes for 30


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """What a model remembers of its training data. It is `data` in config.json."""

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
    # A `StreamSpec` for each stream. None where one file's columns are the features as they stand.
    streams: tuple[dict[str, Any], ...] | None = None

    # For a segmenter, each recording's kind of labels and a checksum of them, by id.
    labelled_with: dict[str, str] = field(default_factory=dict)
    seen_before: dict[str, int] = field(default_factory=dict)  # by the models that it went on from
    tag_delay: NonNegative = 0.0  # how many seconds late the tags were found to be

    @functools.cached_property
    def stream_specs(self) -> tuple[StreamSpec, ...]:
        if not self.streams:
            return (StreamSpec(width=self.feature_width, columns=self.feature_names),)
        return tuple(map(StreamSpec.from_document, self.streams))

    # What `check` and plans learn from, for a forecaster in the order of `work_ends`: see
    # `pack_timelines`.
    timelines: tuple[str, ...] = field(default=(), repr=False)

    @property
    def frames_by_class(self) -> dict[str, int]:
        return dict(zip(self.classes, self.class_frames, strict=True))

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
        return Extraction.from_document(self.extraction, "The model's config.json")

    @property
    def origin(self) -> Any:
        return self.reading.get("origin")

    @property
    def label_fps(self) -> float | None:
        """The rate of annotation files that count frames, as in training."""
        return self.reading.get("fps", self.fps)

    def unpack_timelines(self, rate: float = 1) -> list[Timeline]:
        """Give the training timelines, with their times divided by `rate`."""
        try:
            return [
                Timeline(
                    Segment(float(start) / rate, float(end) / rate, self.classes[int(index)])
                    for index, start, end in map(str.split, filter(None, packed.split(",")))
                )
                for packed in self.timelines
            ]
        except (ValueError, IndexError):
            raise InputError(f"The model's {CONFIG} is damaged. Restore it from a copy.") from None

    def has_seen(self, recording: Recording) -> bool:
        """Another dataset may use the same ids, so the length must agree as well."""
        return any(
            math.isclose(seen[recording.id], recording.n_frames, abs_tol=TOLERATED_FRAMES)
            for seen in (self.trained_on, self.seen_before)
            if recording.id in seen
        )

    def check_rate(self, fps: float | None, name: str) -> float | None:
        """The rate of an input: its own if it states one, which must then be the model's."""
        if fps and self.fps and not math.isclose(fps, self.fps, rel_tol=_RATE_TOLERANCE):
            raise InputError(
                f"{name} is at {fps:g} fps, but the model was trained at {self.fps:g} fps, and "
                f"`fps` never resamples. Give it frames at {self.fps:g} fps."
            )
        return fps or self.fps

    def check_one_stream(self, source: str) -> None:
        if len(self.stream_specs) > 1:
            raise InputError(
                f"{source} is one stream, and the model reads {len(self.stream_specs)}. Watch a "
                "recording's files, or train a model on that stream alone."
            )

    def require_extraction(self, video: str) -> Extraction:
        if (made := self.made_with) is None:
            raise InputError(
                f"{video} is a video, but the model was trained on feature files, and can't know "
                "how they were made. Give features made the same way, or train on videos."
            )
        return made


def pack_timelines(recordings: Iterable[Recording], classes: Iterable[str]) -> tuple[str, ...]:
    """Give each timeline as one line of text, with "class start end" for each segment."""
    index = {name: number for number, name in enumerate(classes)}
    return tuple(
        ",".join(f"{index[s.label]} {s.start} {s.end}" for s in timeline if s.label in index)
        for recording in recordings
        if (timeline := recording.label_timeline)
    )


def describe_training_data(
    train: Dataset, class_frames: Mapping[str, int], feature_width: int | None
) -> ModelMetadata:
    files = [r.feature_source for r in train if r.feature_source is not None]
    stored = [features.time_first for features in files]
    reading = {name: getattr(train.options, name) for name in _READING_OPTIONS}
    reading |= {k: v for k, v in train.options.as_dict().items() if k in _KEPT_IF_SET}
    made = next((features.extraction for features in files if features.extraction), None)
    if made is not None:
        # The model's rate is not that at which its annotations count frames.
        reading["fps"] = train.options.fps if train.options.sample_fps else None
        reading |= {"extractor": made.extractor, "sample_fps": made.sample_fps}
    if feature_width is None:
        made, files = None, []
    tracks = Counter(r.track for r in train if r.track not in (None, DEFAULT_TRACK, NO_SUBJECT))
    return ModelMetadata(
        classes=tuple(class_frames),
        class_frames=tuple(class_frames.values()),
        background=train.background,
        gap_label=train.options.gap_label,
        groups=train.options.groups,
        tail=train.options.tail,
        reading=reading,
        fps=train.fps,
        feature_width=feature_width,
        time_first=2 * sum(stored) > len(stored),
        trained_on={recording.id: recording.n_frames for recording in train},
        fold=train.fold_number,
        extraction=dataclasses.asdict(made.pin()) if made else None,
        feature_names=next((features.columns for features in files if features.columns), None),
        streams=_describe_streams(next((f.streams for f in files if f.streams), ())),
        track=max(tracks, key=tracks.__getitem__, default=None),
        timelines=pack_timelines(train, class_frames),
    )


def _describe_streams(specs: Sequence[StreamSpec]) -> tuple[dict[str, Any], ...] | None:
    documents = tuple(spec.to_document() for spec in specs)
    said_elsewhere = {"name", "is_video", "width", "columns"}
    return documents if documents[1:] or any(d.keys() - said_elsewhere for d in documents) else None


def describe_unknown_data(
    classes: Sequence[str], feature_width: int, fps: float | None
) -> ModelMetadata:
    """For a network that was trained elsewhere, on the field's layout."""
    classes = check_value(classes, tuple[str, ...], "The classes")
    if repeated := [name for name, times in Counter(classes).items() if times > 1]:
        raise InputError(f"The classes name {repeated[0]!r} twice. Name each once.")
    return ModelMetadata(
        classes=tuple(classes),
        class_frames=(0,) * len(classes),
        background=(BACKGROUND,),
        gap_label=BACKGROUND,
        fps=check_value(fps, Rate | None, "fps"),
        feature_width=feature_width,
        time_first=False,
        trained_on={},
        fold=None,
    )


@dataclass(frozen=True)
class ModelConfig:
    """A model folder's config.json. Reading it needs no torch."""

    folder: Path
    kind: str
    settings: dict[str, Any]
    metadata: ModelMetadata
    constants: dict[str, float]  # see `training.model.WithConstants`
    actline_version: str | None = __version__

    def write(self) -> None:
        document = {
            "format_version": FORMAT_VERSION,
            "actline_version": self.actline_version,
            "kind": self.kind,
            "settings": self.settings,
            "constants": self.constants,
            "data": dataclasses.asdict(self.metadata),
        }
        write_json(self.folder / CONFIG, document)


def is_model(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    stored = read_versioned(path, FORMAT_VERSION)
    try:
        metadata = ModelMetadata(**check_settings(ModelMetadata, stored["data"], str(path)))
        constants = {
            name: check_value(value, Positive, f"{path}: {name}")
            for name, value in stored.get("constants", {}).items()
        }
        kind, settings = stored["kind"], dict(stored["settings"])
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise damaged_model(folder) from None
    classes = metadata.classes
    if not 0 < len(classes) == len(set(classes)) == len(metadata.class_frames) <= MAX_CLASSES:
        raise damaged_model(folder)
    return ModelConfig(folder, kind, settings, metadata, constants, stored.get("actline_version"))


def damaged_model(folder: Path) -> InputError:
    return InputError(f"{folder / CONFIG} is not a whole actline model. Restore it from a copy.")
