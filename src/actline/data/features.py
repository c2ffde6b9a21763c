"""Per-frame features, memory-mapped, whichever way round they were saved."""

import functools
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.errors import InputError, notice
from actline.files import unreadable
from actline.video.cache import Entry
from actline.video.extractors import Extraction
from actline.video.probe import Video

_VALUES_PER_READ = 4_000_000


class Features:
    """A matrix in a .npy file or in memory. `time_first` says that it is (T, D), not (D, T)."""

    columns: tuple[str, ...] | None = None  # the features' names, where a file gives them
    extraction: Extraction | None = None  # how actline made them of a video

    def __init__(self, source: Path | ArrayLike, *, time_first: bool = True) -> None:
        self.path = source if isinstance(source, Path) else None
        self.name = str(self.path or "The feature array")
        self.time_first = time_first
        self._array = None if self.path else as_array(source)
        self._shape: tuple[int, int] = self._read_array().shape

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def n_frames(self) -> int:
        return self.stored_shape[0 if self.time_first else 1]

    @property
    def width(self) -> int:
        return self.stored_shape[1 if self.time_first else 0]

    def turn_to(self, width: int, *, time_first_if_square: bool) -> Self:
        """Take the axis of that length as the features, if there is one."""
        rows, columns = self.stored_shape
        if rows == columns or width not in (rows, columns):
            self.time_first = time_first_if_square
        else:
            self.time_first = columns == width
        return self

    def frames(self) -> NDArray[Any]:
        """(T, D), as stored. A file is mapped anew each time, so thousands hold no handles."""
        stored = self._read_array()
        return stored if self.time_first else stored.T

    def first(self, n_frames: int) -> "Features":
        """The first frames, which owe nothing to later ones."""
        return Features(self.frames()[:n_frames])

    @property
    def checksum(self) -> int:
        return self._checksum

    @functools.cached_property
    def _checksum(self) -> int:
        """Reads every value once, and so also refuses those that no network can take."""
        checksum = 0
        for block in self._blocks():
            if not np.isfinite(block).all():
                raise self._not_finite()
            checksum = zlib.crc32(block.data, checksum)
        return checksum

    def check(self) -> None:
        _ = self.checksum

    def _blocks(self) -> Iterator[NDArray[np.float32]]:
        stored = self._read_array()
        rows = max(1, _VALUES_PER_READ // stored.shape[1])
        for start in range(0, len(stored), rows):
            with np.errstate(over="ignore"):
                yield np.ascontiguousarray(stored[start : start + rows], dtype=np.float32)

    def _not_finite(self) -> InputError:
        with np.errstate(over="ignore"):
            frames = np.flatnonzero(~np.isfinite(self.frames().astype(np.float32)).all(axis=1))
        return InputError(
            f"{self.name} has NaN or infinite values in {len(frames):,} of its {self.n_frames:,} "
            f"frames, first in frame {frames[0]}. Fill them in, or extract the features again."
        )

    def _read_array(self) -> NDArray[Any]:
        array = _map_file(self.path) if self.path else self._array
        assert array is not None
        return self._check_array(array)

    def _check_array(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind not in "fiub":
            raise InputError(f"{self.name} holds {array.dtype} values. Save an array of numbers.")
        if array.ndim not in (1, 2) or array.size == 0:
            raise InputError(
                f"{self.name} has the shape {array.shape}. Features must be a matrix, "
                "(frames, width) or (width, frames), with at least one frame."
            )
        return array[:, None] if array.ndim == 1 else array


def as_array(source: Any) -> NDArray[Any]:
    try:
        return np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    except (ValueError, TypeError):
        raise InputError("Features must be a matrix of numbers, with rows of one length.") from None


def _map_file(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise unreadable(path, error) from None
    except Exception:  # numpy's header parser raises many kinds, tokenize's among them
        raise InputError(
            f"{path} is not a whole .npy file of numbers: it is cut short, or of another kind. "
            "Save the features again with numpy.save."
        ) from None


# --- A video's features, which lie in the cache once they have been extracted.


class VideoFeatures(Features):
    """Its length is known at once. Nothing here extracts: `actline.extraction` does."""

    extraction: Extraction

    def __init__(self, video: Video, extraction: Extraction, n_frames: int | None = None) -> None:
        self.video, self.extraction = video, extraction
        self.path: Path | None = None
        self.name, self.time_first = str(video.path), True
        self._n_frames = n_frames or video.n_frames(extraction.sample_fps)
        self._entry: Entry | None = None

    @property
    def entry(self) -> Entry:
        if self._entry is None:
            self.extraction = made = self.extraction.pin()
            self._entry = Entry(made.key(self.video.path), self.video.n_frames(made.sample_fps))
        return self._entry

    @property
    def n_missing(self) -> int:
        return max(self._n_frames - self.entry.n_done(), 0)

    @property
    def n_frames(self) -> int:
        return self._n_frames

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self._read_array().shape

    @property
    def checksum(self) -> int:
        """Of what the features are made from, so that it needs no extraction."""
        return zlib.crc32(self.entry.path.name.encode())

    def check(self) -> None:
        self._read_array()

    def first(self, n_frames: int) -> Self:
        return type(self)(self.video, self.extraction, min(n_frames, self._n_frames))

    def _read_array(self) -> NDArray[Any]:
        if self.n_missing:
            raise InputError(
                f"The features of {self.name} haven't been extracted. Training and predicting do "
                f"that, and so does `actline extract DATA {self.extraction.flags}`."
            )
        return self.entry.rows(self._n_frames)


# --- Decides which axis of a dataset's feature files is time.


def orient(features: Mapping[str, Features], labelled_frames: Mapping[str, int]) -> None:
    """Turn every file so that they share one width. `labelled_frames` need only be roughly right.

    The width is the length that most files have along some axis. When all have one shape, time is
    the axis whose length is nearer to that of the labels.
    """
    files_with = Counter(n for f in features.values() for n in set(f.stored_shape))
    most = max(files_with.values())

    def misfit(width: int) -> float:
        return sum(
            abs(math.log((sum(f.stored_shape) - width) / max(labelled_frames[name], 1)))
            for name, f in features.items()
            if name in labelled_frames and width in f.stored_shape
        )

    width = min(
        (n for n, files in files_with.items() if files == most), key=lambda n: (misfit(n), n)
    )
    shapes = [f.stored_shape for f in features.values()]
    lean = sum((columns == width) - (rows == width) for rows, columns in shapes)
    if width > 1 and all(shape == (width, width) for shape in shapes):
        notice(
            f"Every feature file is {width} × {width}, so time could be either axis. "
            "They are read as (width, frames), as the field saves them."
        )
    for file in features.values():
        file.turn_to(width, time_first_if_square=lean > 0)
