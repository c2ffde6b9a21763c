"""Names an extractor and a rate, and finds an image model's files."""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from actline.errors import InputError, log, suggestion
from actline.extras import require
from actline.limits import MAX_SAMPLE_FPS, MIN_SAMPLE_FPS
from actline.settings import Count, Rule, checked, checked_value
from actline.video.cache import content_digest

BUILTIN = "builtin"
DEFAULT_EXTRACTOR = "facebook/dinov2-small"
# Raise it with any change to what a frame's features are. Old cache entries then go unused,
# and old models are refused new video, instead of misreading it.
VERSION = 1

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MODEL_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors*")
_RATES = f"a number from {MIN_SAMPLE_FPS:g} to {MAX_SAMPLE_FPS:,}"
SampleFps = Annotated[float, Rule(lambda x: MIN_SAMPLE_FPS <= x <= MAX_SAMPLE_FPS, _RATES)]


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """All that decides a video's features. Models and folders of features store it."""

    extractor: str
    sample_fps: SampleFps
    version: Count = VERSION
    weights: str | None = None  # a digest of the image model's files, once they have been found
    revision: str | None = None  # the hub's commit that holds those files

    def __post_init__(self) -> None:
        checked_value(self.sample_fps, SampleFps, "--sample-fps")

    @classmethod
    def stored(cls, document: Mapping[str, Any], where: str) -> Self:
        try:
            return cls(**checked(cls, document, where))
        except TypeError:
            raise InputError(
                f"{where} names no extractor or rate. Restore it from a copy."
            ) from None

    def __str__(self) -> str:
        return f"{self.extractor} at {self.sample_fps:g} fps"

    @property
    def flags(self) -> str:
        return f"--extractor {self.extractor} --sample-fps {self.sample_fps!r}"

    def gives_same_as(self, other: "Extraction") -> bool:
        """A model's folder may have moved, so its files count for more than its name."""
        if (self.sample_fps, self.version) != (other.sample_fps, other.version):
            return False
        if self.weights and other.weights:
            return self.weights == other.weights
        return self.extractor == other.extractor

    def pinned(self) -> Self:
        """Tied to the image model's present files, which are downloaded if need be."""
        if self.extractor == BUILTIN or self.weights:
            return self
        folder = _folder_of(self.extractor, None)
        revision = None if Path(self.extractor).is_absolute() else folder.name
        return dataclasses.replace(self, weights=_digest(folder), revision=revision)

    def key(self, video: Path) -> str:
        """Names the features of a video's content, wherever the video and the model lie."""
        made_by = self.pinned().weights or BUILTIN
        parts = content_digest(video), made_by, self.sample_fps, self.version
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def model_folder(self) -> Path | None:
        """The image model's files, which must be the pinned ones. None for the built-in one."""
        if self.version != VERSION:
            remedy = "Upgrade actline" if self.version > VERSION else "Extract and train again"
            raise InputError(
                f"These features are of version {self.version}, and this actline extracts "
                f"version {VERSION}. {remedy}."
            )
        if self.extractor == BUILTIN:
            return None
        folder = _folder_of(self.extractor, self.revision)
        if self.weights not in (None, _digest(folder)):
            raise InputError(
                f"The extractor {self.extractor} has changed since training, so its features would "
                "be misread. Put its earlier files back, or train again."
            )
        return folder


def extractor_named(name: str, beside: Path) -> str:
    """`builtin`, a folder as an absolute path, or a name on the Hugging Face hub."""
    if name == BUILTIN:
        return name
    folder = beside / Path(name).expanduser()
    if name and (folder.is_dir() or Path(name).is_absolute()):  # a model may remember a lost one
        return str(folder.resolve())
    if not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"There is no extractor {name!r}{suggestion(name, [BUILTIN, DEFAULT_EXTRACTOR])}. Give "
            f"{BUILTIN}, a Hugging Face name such as {DEFAULT_EXTRACTOR}, or a model's folder."
        )
    return name


def _folder_of(name: str, revision: str | None) -> Path:
    folder = Path(name) if Path(name).is_absolute() else _from_hub(name, revision)
    if not folder.is_dir():
        raise InputError(f"The extractor's folder {folder} does not exist. Put the model there.")
    if not _is_whole(folder):
        raise InputError(
            f"The extractor {name} lacks config.json or model.safetensors. actline reads Hugging "
            "Face image models with safetensors weights, as `save_pretrained` writes them."
        )
    return folder


def _from_hub(name: str, revision: str | None) -> Path:
    """A copy on this machine comes first: it needs no network, and doesn't change."""
    require("huggingface_hub", f"The extractor {name}")
    from huggingface_hub import snapshot_download

    def snapshot(**options: Any) -> Path:
        patterns = list(_MODEL_FILES)
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, **options))

    try:
        if _is_whole(folder := snapshot(local_files_only=True)):
            return folder
    except (OSError, ValueError):
        pass
    log.info("Downloading %s from Hugging Face", name)
    try:
        return snapshot()
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise InputError(
            f"The extractor {name} is no folder, and can't be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, or train with "
            f"--extractor {BUILTIN}, which needs no download."
        ) from None


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))


def _digest(folder: Path) -> str:
    files = sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern))
    return hashlib.sha256("".join(map(content_digest, files)).encode()).hexdigest()[:32]
