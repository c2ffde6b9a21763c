"""How a dataset's files are to be understood: `actline.toml`, and the flags that override it."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from actline.data.clocks import ClockUnit, Origin
from actline.data.poses import NO_POSES, PoseLayout
from actline.errors import InputError
from actline.files import check_version
from actline.formats.annotation import compose_accents
from actline.formats.annotation_file import Points, Reading, Rule, parse_columns
from actline.formats.times import TimeUnit
from actline.settings import Rate, check_settings, read_toml
from actline.timeline import BACKGROUND, Gaps
from actline.video.extractors import Crop, Detail, SampleFps, check_crop, extractor_named

_FILE_NAME = "actline.toml"
FORMAT_VERSION = 1

# Those on how feature files are read.
FEATURE_OPTIONS = ("streams", "poses", "feature_columns", "clock", "clock_unit", "origin")
VIDEO_OPTIONS = ("extractor", "sample_fps", "detail", "crop")


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    fps: Rate | None = None
    background: tuple[str, ...] = (BACKGROUND,)
    gaps: Gaps = "background"
    groups: str | None = None
    tail: tuple[str, ...] | None = None
    track: tuple[str, ...] | None = None
    overlaps: Rule | None = None
    points: Points | None = None
    # The rest stay out of what names a run unless they are set: see `as_dict`.
    columns: dict[str, str] | None = field(default=None, repr=False, hash=False)
    time_unit: TimeUnit | None = field(default=None, repr=False)
    streams: tuple[str, ...] | None = field(default=None, repr=False)
    poses: str | None = field(default=None, repr=False)
    feature_columns: tuple[str, ...] | None = field(default=None, repr=False)
    clock: str | None = field(default=None, repr=False)
    clock_unit: ClockUnit | None = field(default=None, repr=False)
    origin: Origin | None = field(default=None, repr=False)
    skip_bad: bool = field(default=False, repr=False)
    # For videos. Once a dataset is open, they are set if its features come from videos, and
    # only then.
    extractor: str | None = field(default=None, repr=False)
    sample_fps: SampleFps | None = field(default=None, repr=False)
    detail: Detail | None = field(default=None, repr=False)
    crop: Crop | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_crop(self.crop)
        if self.poses not in (None, NO_POSES):
            PoseLayout.parse(self.poses or "")
        try:
            re.compile(self.groups or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(
                f"groups {self.groups!r} is not a regular expression: {error}. "
                r"Write one that matches the person in an id, such as 'user\d+'."
            ) from None

    @property
    def gap_label(self) -> str | None:
        """What a stretch with no annotation is labelled as."""
        if self.gaps == "unlabelled":
            return None
        return self.background[0] if self.background else BACKGROUND

    @property
    def reading(self) -> Reading:
        return Reading(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Reading)})

    @property
    def of_videos(self) -> dict[str, Any]:
        """The options on how videos are read, as far as they are set."""
        return {name: value for name in VIDEO_OPTIONS if (value := getattr(self, name))}

    def as_dict(self) -> dict[str, Any]:
        unset = {f.name for f in dataclasses.fields(self) if not (f.repr or getattr(self, f.name))}
        unset |= {"detail"} if self.detail == "full" else set()  # as in runs that had no choice
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in unset}

    @classmethod
    def of(
        cls, folder: Path | None, implied: Mapping[str, Any] | None = None, /, **overrides: Any
    ) -> Self:
        """Those `implied` by a layout, under the folder's, under each override that isn't None."""
        given = {name: value for name, value in overrides.items() if value is not None}
        stated = {} if folder is None else stated_options(folder)
        options = check_data_options({**(implied or {}), **stated, **given}, "Dataset options")
        if "extractor" in given:
            options["extractor"] = extractor_named(options["extractor"], Path())
        for name in ("background", "tail"):  # as the files' labels are
            if options.get(name):
                options[name] = tuple(map(compose_accents, options[name]))
        if options.get("groups"):
            options["groups"] = compose_accents(options["groups"])
        return cls(**options)


def check_data_options(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """As `check_settings`, for options that may also be written as their flags are."""
    parsed: dict[str, Any] = {}
    for written, value in given.items():
        if written == "columns":
            parsed[written] = parse_columns(value)
        elif written.replace("-", "_") in ("streams", "feature_columns") and isinstance(value, str):
            parsed[written] = [part.strip() for part in value.split(",")]
    return check_settings(DataOptions, {**given, **parsed}, where)


def stated_options(folder: Path) -> dict[str, Any]:
    """What the folder's actline.toml says, if it has one."""
    path = folder / _FILE_NAME
    stated = read_toml(path) if path.exists() else {}
    check_version(path, stated.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    options = check_data_options(stated, str(path))
    if "extractor" in options:
        try:
            options["extractor"] = extractor_named(options["extractor"], folder)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return options
