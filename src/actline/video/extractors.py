"""Names an extractor and a rate, and finds an image model's files."""

import contextlib
import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from actline.errors import InputError, log, suggest_spelling
from actline.extras import require
from actline.files import read_json
from actline.limits import MAX_SAMPLE_FPS, MIN_SAMPLE_FPS
from actline.settings import Count, Rule, check_settings, check_value
from actline.video.cache import content_digest

BUILTIN = "builtin"
DEFAULT_EXTRACTOR = "facebook/dinov2-small"
# To compute features in another way, add a `Detail`. Raising this is the last resort, since old
# models are then refused new video.
VERSION = 1

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_NETWORK_FILES = ("config.json", "model*.safetensors*")
_PROCESSOR, _PREPROCESSOR = "processor_config.json", "preprocessor_config.json"
_RATES = f"a number from {MIN_SAMPLE_FPS:g} to {MAX_SAMPLE_FPS:,}"
SampleFps = Annotated[float, Rule(lambda x: MIN_SAMPLE_FPS <= x <= MAX_SAMPLE_FPS, _RATES)]
# "full" shows an image model every frame, at its own size and in float32. Stored features depend
# on what each of these names means, so another recipe needs another name.
Detail = Literal["fast", "full"]
Crop = tuple[float, ...]  # left, top, right and bottom, as shares of the upright picture
_LEAST_CROP = 0.01


def check_crop(crop: Crop | None) -> None:
    if crop is not None and (
        len(crop) != 4
        or not all(0 <= edge <= 1 for edge in crop)
        or min(crop[2] - crop[0], crop[3] - crop[1]) < _LEAST_CROP - 1e-9
    ):
        raise InputError(
            f"`crop` is {','.join(f'{edge:g}' for edge in crop)}, which is no region. Give its "
            "left, top, right and bottom edge as shares of the picture, such as 0.5,0,1,0.5 for "
            "the top right quarter."
        )


@dataclass(frozen=True)
class ModelFiles:
    """An image model's files, and how they are read."""

    folder: Path
    processor: str | None  # the file that says how pictures are prepared
    n_registers: int  # the tokens after the class token that are not patches

    @property
    def digest(self) -> str:
        """Differs whenever the features would, so it names them in models and in the cache."""
        patterns = filter(None, (*_NETWORK_FILES, self.processor))
        files = sorted(file for pattern in patterns for file in self.folder.glob(pattern))
        registers = f" less {self.n_registers} registers" if self.n_registers else ""
        parts = "".join(map(content_digest, files)) + registers
        return hashlib.sha256(parts.encode()).hexdigest()[:32]

    def read_picture_settings(self) -> dict[str, Any]:
        if self.processor is None:
            return {}
        stated = read_json(self.folder / self.processor)
        return dict(stated["image_processor"]) if self.processor == _PROCESSOR else stated


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """All that decides a video's features. Models and folders of features store it."""

    extractor: str
    sample_fps: SampleFps
    version: Count = VERSION
    weights: str | None = None  # the digest of the image model's files, once they have been found
    revision: str | None = None  # the hub's commit that holds those files
    detail: Detail = "full"  # which is what a document that doesn't say was made with
    crop: Crop | None = None

    def __post_init__(self) -> None:
        check_value(self.sample_fps, SampleFps, "`sample_fps`")
        check_crop(self.crop)

    @classmethod
    def from_document(cls, document: Mapping[str, Any], where: str) -> Self:
        try:
            return cls(**check_settings(cls, document, where))
        except TypeError:
            raise InputError(
                f"{where} names no extractor or rate. Restore it from a copy."
            ) from None

    def __str__(self) -> str:
        detail = "" if self.extractor == BUILTIN or self.detail == "fast" else " in full detail"
        region = f", cropped to {self._edges}" if self.crop else ""
        return f"{self.extractor} at {self.sample_fps:g} fps{detail}{region}"

    @property
    def _edges(self) -> str:
        return ",".join(map(str, self.crop or ()))

    @property
    def options(self) -> dict[str, Any]:
        """The dataset options that ask for this extraction."""
        options = {"extractor": self.extractor, "sample_fps": self.sample_fps, "crop": self.crop}
        return options | {"detail": None if self.extractor == BUILTIN else self.detail}

    @property
    def flags(self) -> str:
        flags = f"--extractor {self.extractor} --sample-fps {self.sample_fps!r}"
        flags += " --detail full" if self.options["detail"] == "full" else ""
        return flags + (f" --crop {self._edges}" if self.crop else "")

    @property
    def _recipe(self) -> tuple[object, ...]:
        """What decides the features besides the model. Defaults add nothing, so old keys hold."""
        fast = ("fast",) if self.detail == "fast" else ()
        return self.sample_fps, self.version, *fast, *(self.crop or ())

    def gives_same_as(self, other: "Extraction") -> bool:
        """A model's folder may have moved, so its files count for more than its name."""
        if self._recipe != other._recipe:
            return False
        if self.weights and other.weights:
            return self.weights == other.weights
        return self.extractor == other.extractor

    def pin(self) -> Self:
        """Tied to the image model's present files, which are downloaded if need be."""
        if self.extractor == BUILTIN or self.weights:
            return self
        files = self._find_files()
        revision = None if Path(self.extractor).is_absolute() else files.folder.name
        return dataclasses.replace(self, weights=files.digest, revision=revision)

    def key(self, video: Path) -> str:
        """Names the features of a video's content, wherever the video and the model lie."""
        made_by = self.pin().weights or BUILTIN
        parts = content_digest(video), made_by, *self._recipe
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def model_files(self) -> ModelFiles | None:
        """The image model's files, which must be the pinned ones. None for the built-in one."""
        if self.version != VERSION:
            remedy = "Upgrade actline" if self.version > VERSION else "Extract and train again"
            raise InputError(
                f"These features are of version {self.version}, and this actline extracts "
                f"version {VERSION}. {remedy}."
            )
        return None if self.extractor == BUILTIN else self._find_files()

    def _find_files(self) -> ModelFiles:
        """A copy on this machine comes first: it needs no network, and doesn't change."""
        name, folder = self.extractor, Path(self.extractor)
        if not folder.is_absolute():
            require("huggingface_hub", f"The extractor {name}")
            copy = _find_hub_copy(name, self.revision)
            files = self._match(copy) if copy else None
            # `AutoModel.from_pretrained` leaves a copy without the processor's settings.
            if files and (self.weights or files.processor):
                return files
            folder = _download(name, copy.name if copy else self.revision)
        if not folder.is_dir():
            raise InputError(
                f"The extractor's folder {folder} does not exist. Put the model there."
            )
        if not _is_whole(folder):
            raise InputError(
                f"The extractor {name} lacks config.json or model.safetensors. actline reads "
                "Hugging Face image models with safetensors weights, as `save_pretrained` writes "
                "them."
            )
        if (files := self._match(folder)) is None:
            raise InputError(
                f"The extractor {name} has changed since training, so its features would "
                "be misread. Put its earlier files back, or train again."
            )
        return files

    def _match(self, folder: Path) -> ModelFiles | None:
        """The way to read the folder that was pinned, or the best way if none was."""
        return next((f for f in _list_readings(folder) if self.weights in (None, f.digest)), None)


def extractor_named(name: str, beside: Path) -> str:
    """`builtin`, a folder as an absolute path, or a name on the Hugging Face hub."""
    if name == BUILTIN:
        return name
    folder = beside / Path(name).expanduser()
    if name and (folder.is_dir() or Path(name).is_absolute()):  # a model may remember a lost one
        return str(folder.resolve())
    if not _HUB_NAME.fullmatch(name):
        raise InputError(
            "There is no extractor "
            f"{name!r}{suggest_spelling(name, [BUILTIN, DEFAULT_EXTRACTOR])}. Give {BUILTIN}, a "
            f"Hugging Face name such as {DEFAULT_EXTRACTOR}, or a model's folder."
        )
    return name


def _list_readings(folder: Path) -> list[ModelFiles]:
    """The right way to read the folder, and then those that stored features may have been made by.

    Such features may have lacked the processor's settings, or counted registers as patches.
    """
    processors: list[str | None] = []  # in the order that transformers prefers
    if (folder / _PROCESSOR).is_file() and "image_processor" in read_json(folder / _PROCESSOR):
        processors.append(_PROCESSOR)
    if (folder / _PREPROCESSOR).is_file():
        processors.append(_PREPROCESSOR)
    counts = dict.fromkeys([_count_registers(read_json(folder / "config.json")), 0])
    return [ModelFiles(folder, file, n) for file in (*processors, None) for n in counts]


def _count_registers(config: Mapping[str, Any]) -> int:
    if isinstance(vision := config.get("vision_config"), Mapping):
        config = vision
    if config.get("model_type") == "deit":  # its distillation token lies where registers do
        return 1
    stated = config.get("num_register_tokens")
    return stated if isinstance(stated, int) else 0


def _find_hub_copy(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import snapshot_download

    with contextlib.suppress(OSError, ValueError):
        found = snapshot_download(
            name, revision=revision, allow_patterns=list(_NETWORK_FILES), local_files_only=True
        )
        if _is_whole(Path(found)):
            return Path(found)
    return None


@functools.cache  # or a model that has no processor's settings would be asked for at every video
def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError

    log.info("Downloading %s from Hugging Face", name)
    patterns = [*_NETWORK_FILES, _PROCESSOR, _PREPROCESSOR]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except GatedRepoError:
        raise InputError(
            f"The extractor {name} is gated. Ask for access on its page at Hugging Face, and then "
            "log in with `hf auth login`, or set HF_TOKEN."
        ) from None
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise InputError(
            f"The extractor {name} is no folder, and can't be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name and the connection, and for a private "
            f"model log in with `hf auth login`. Or train with `extractor='{BUILTIN}'`, which "
            "needs no download."
        ) from None


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))
