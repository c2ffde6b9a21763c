"""Per-frame features, memory-mapped, whichever way round they were saved."""

import functools
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.data.poses import PoseFeatures, PoseLayout
from actline.data.stream_spec import StreamSpec
from actline.errors import InputError, notice
from actline.files import unreadable
from actline.timeline import Stretch
from actline.video.cache import Entry
from actline.video.extractors import Extraction
from actline.video.probe import Video

_VALUES_PER_READ = 4_000_000


class Features:
    """A matrix in a .npy file or in memory. `time_first` says that it is (T, D), not (D, T)."""

    columns: tuple[str, ...] | None = None  # the features' names, where a file gives them
    extraction: Extraction | None = None  # how actline made them of a video
    # Where they were opened from a recording's files: which, and how.
    paths: tuple[Path, ...] = ()
    streams: tuple[StreamSpec, ...] = ()
    holes: tuple[Stretch, ...] = ()  # in which nothing was recorded
    clock_start: float = 0.0  # what the files' clock showed at the first frame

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

    @property
    def videos(self) -> list["VideoFeatures"]:
        """The parts that must be extracted before they are read."""
        return []

    @property
    def as_read(self) -> "Features":
        """The file's own columns, before anything is derived from them."""
        return self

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
            f"frames, first in frame {frames[0]}. Fill them in, or extract the features again. "
            "If they are missing points, state the layout of the poses with `poses`."
        )

    def _read_array(self) -> NDArray[Any]:
        array = map_file(self.path) if self.path else self._array
        assert array is not None
        return self._check_array(array)

    def _check_array(self, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind not in "fiub":
            raise InputError(f"{self.name} holds {array.dtype} values. Save an array of numbers.")
        if array.ndim not in (1, 2) or array.size == 0:
            raise InputError(
                f"{self.name} has the shape {array.shape}. Features must be a matrix, "
                "(frames, width) or (width, frames), with at least one frame. If they are poses, "
                "state their layout with `poses`."
            )
        return array[:, None] if array.ndim == 1 else array


def as_array(source: Any) -> NDArray[Any]:
    try:
        return np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    except (ValueError, TypeError):
        raise InputError("Features must be a matrix of numbers, with rows of one length.") from None


def map_file(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise unreadable(path, error) from None
    except Exception:  # numpy's header parser raises many kinds, tokenize's among them
        raise InputError(
            f"{path} is not a whole .npy file of numbers: it is cut short, or of another kind. "
            "Save the features again with numpy.save."
        ) from None


# --- Features in memory, which may lack values.


class LoadedFeatures(Features):
    """A missing value is the last one known in its column.

    Before the first known value it is that one, and in a column with none it is 0.
    With `is_nested`, an array of more axes is taken as one row for each entry of its first.
    """

    def __init__(
        self,
        source: Path | str,
        values: NDArray[Any],
        *,
        rows_are_frames: bool = False,
        is_nested: bool = False,
    ) -> None:
        self.frame_shape = values.shape[1:]  # as stored, before poses are flattened
        if is_nested and values.ndim > 2 and values.size:
            values, rows_are_frames = values.reshape(len(values), -1), True
        self.name, self._rows_are_frames = str(source), rows_are_frames
        self.path, self.time_first = source if isinstance(source, Path) else None, True
        self._filled: dict[bool, NDArray[Any]] = {}  # by which way it lies
        self._shape = self._check_array(values).shape
        self._values = values.reshape(self._shape)
        self.n_missing = int(np.isnan(self._values).sum())

    def turn_to(self, width: int, *, time_first_if_square: bool) -> Self:
        if self._rows_are_frames:
            return self
        return super().turn_to(width, time_first_if_square=time_first_if_square)

    def unfilled(self) -> NDArray[Any]:
        """(T, D), with NaN where a value is missing."""
        return self._values if self.time_first else self._values.T

    def with_values(self, values: NDArray[Any], columns: tuple[str, ...] | None) -> Self:
        """Other frames (T, D) of the same file."""
        changed = type(self)(self.path or self.name, values, rows_are_frames=True)
        changed.columns = columns
        return changed

    def first(self, n_frames: int) -> Features:
        """Cut before it is filled, so that no later value shows."""
        return self.with_values(self.unfilled()[:n_frames], self.columns)

    def _read_array(self) -> NDArray[Any]:
        if not self.n_missing:
            return self._values
        if self.time_first not in self._filled:
            filled = np.nan_to_num(
                fill_forward(fill_forward(self.unfilled())[::-1])[::-1],
                posinf=np.inf,
                neginf=-np.inf,
            )
            self._filled[self.time_first] = filled if self.time_first else filled.T
        return self._filled[self.time_first]


def fill_forward(values: NDArray[Any]) -> NDArray[Any]:
    """(T, D), with each NaN replaced by the last value before it, if there is one."""
    columns = np.flatnonzero(np.isnan(values).any(axis=0))
    filled = values.copy() if len(columns) else values
    for column in columns:
        known = np.where(np.isnan(values[:, column]), 0, np.arange(len(values)))
        filled[:, column] = values[np.maximum.accumulate(known), column]
    return filled


class DerivedFeatures(Features):
    """The features of poses, which are computed when they are first read."""

    def __init__(
        self, as_read: Features, rows: NDArray[Any], layout: PoseLayout, fps: float | None
    ) -> None:
        self._as_read, self._rows, self._layout, self._fps = as_read, rows, layout, fps
        self.path, self.name, self.time_first = as_read.path, as_read.name, True
        self._shape, self._array = (len(rows), PoseFeatures.measure_width(layout)), None

    @property
    def as_read(self) -> Features:
        return self._as_read

    @property
    def checksum(self) -> int:
        """Of the poses, since another processor may round the features in another way."""
        return zlib.crc32(np.nan_to_num(np.ascontiguousarray(self._rows, dtype=np.float32)).data)

    def check(self) -> None:
        """Any poses give finite features."""

    def _read_array(self) -> NDArray[Any]:
        if self._array is None:
            self._array = PoseFeatures(self._layout, self._fps).advance(self._rows)
        return self._array


class JoinedFeatures(Features):
    """Several streams at one rate, side by side. One that ends early holds its last frame."""

    def __init__(self, parts: Sequence[Features], n_frames: int) -> None:
        self._parts, self._n_frames = parts, n_frames
        self.path, self.time_first = None, True
        self.name = " with ".join(part.name for part in parts)
        self.extraction = next((part.extraction for part in parts if part.extraction), None)

    @property
    def videos(self) -> list["VideoFeatures"]:
        return [video for part in self._parts for video in part.videos]

    @property
    def n_frames(self) -> int:
        return self._n_frames

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self._n_frames, sum(part.width for part in self._parts)

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr([part.checksum for part in self._parts]).encode())

    def check(self) -> None:
        """Videos are checked when they are extracted."""
        for part in self._parts:
            if not part.videos:
                part.check()

    def first(self, n_frames: int) -> Features:
        return JoinedFeatures([part.first(n_frames) for part in self._parts], n_frames)

    def _read_array(self) -> NDArray[Any]:
        joined, start = np.empty(self.stored_shape, dtype=np.float32), 0
        for part in self._parts:
            frames, own = part.frames()[: self._n_frames], joined[:, start : start + part.width]
            own[: len(frames)], own[len(frames) :] = frames, frames[-1]
            start += part.width
        return joined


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
    def videos(self) -> list["VideoFeatures"]:
        return [self]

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


def orient(
    features: Mapping[str, Features], labelled_frames: Mapping[str, int], *, are_exact: bool = False
) -> None:
    """Turn every file so that they share one width. `labelled_frames` need only be roughly right.

    The width is the length that most files have along some axis. When all have one shape, time is
    the axis whose length is nearer to that of the labels. If those `are_exact`, a whole multiple
    of it is near too, as where each row stands for a clip.
    """
    files_with = Counter(n for f in features.values() for n in set(f.stored_shape))
    most = max(files_with.values())

    def measure_distance(n_frames: int, n_labels: int) -> float:
        distance = abs(math.log(n_frames / n_labels))
        is_multiple = are_exact and max(n_frames, n_labels) % min(n_frames, n_labels) == 0
        return min(distance, 0.5 + distance / 100) if is_multiple else distance

    def misfit(width: int) -> float:
        return sum(
            measure_distance(sum(f.stored_shape) - width, max(labelled_frames[name], 1))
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
