"""Opens a feature file of any kind, and fills in the values that it lacks."""

import copy
import io
import math
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_tables import numeric_columns, read_table
from actline.data.features import Features
from actline.data.label_files import file_id, files_by_id
from actline.errors import InputError, format_count, format_list, notice
from actline.files import unreadable
from actline.formats.reading import read_file
from actline.limits import MAX_FILE_BYTES, MAX_FRAMES, MAX_WIDTH, check_limit, check_size
from actline.video.probe import is_video

ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")

# The video's name, then the model's.
_DEEPLABCUT_NAME = re.compile(r"(.+?)((DLC|DeepCut)_.*shuffle\d|_superanimal_).*")


class LoadedFeatures(Features):
    """A file that is held in memory. A missing value is the last one known in its column.

    Before the first known value it is that one, and in a column with none it is 0.
    """

    def __init__(self, path: Path, values: NDArray[Any], *, rows_are_frames: bool) -> None:
        self.name, self._rows_are_frames = str(path), rows_are_frames
        self.path, self.time_first = path, True
        self._filled: dict[bool, NDArray[Any]] = {}  # by which way it lies
        self._shape = self._check_array(values).shape
        self._values = values.reshape(self._shape)
        self.n_missing = int(np.isnan(self._values).sum())

    def turn_to(self, width: int, *, time_first_if_square: bool) -> Self:
        if self._rows_are_frames:
            return self
        return super().turn_to(width, time_first_if_square=time_first_if_square)

    def first(self, n_frames: int) -> Features:
        """Cut before it is filled, so that no later value shows."""
        cut = copy.copy(self)
        cut._values = self._values[:n_frames] if self.time_first else self._values[:, :n_frames]
        cut._shape, cut._filled = cut._values.shape, {}
        vars(cut).pop("_checksum", None)
        return cut

    def _read_array(self) -> NDArray[Any]:
        if not self.n_missing:
            return self._values
        if self.time_first not in self._filled:
            filled = (
                _fill_missing(self._values) if self.time_first else _fill_missing(self._values.T).T
            )
            self._filled[self.time_first] = filled
        return self._filled[self.time_first]


def open_features(path: Path) -> Features:
    features = _open_by_suffix(path)
    shorter, longer = sorted(features.stored_shape)  # either may turn out to be time
    check_limit(path, longer, MAX_FRAMES, "frames", "Split the recording.")
    check_width(path, shorter)
    return features


def check_width(name: object, width: int) -> None:
    remedy = "Check that time is the other axis, or reduce them."
    check_limit(name, width, MAX_WIDTH, "features in a frame", remedy)


def _open_by_suffix(path: Path) -> Features:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return LoadedFeatures(path, read_archive(path), rows_are_frames=False)
    if suffix in TEXT_SUFFIXES:
        table = read_table(path)
        features = LoadedFeatures(path, table.values, rows_are_frames=table.rows_are_frames)
        features.columns = table.columns
        return features
    if suffix != ".npy" and path.is_file():
        raise InputError(
            f"{path} is not a feature file. Those end in "
            f"{format_list(ARRAY_SUFFIXES + TEXT_SUFFIXES)}."
        )
    return Features(path)


def feature_files(paths: Iterable[Path]) -> dict[str, Path]:
    """By id. Beside arrays, a text file is somebody's list or note."""
    paths = _without_by_products(list(paths))
    for suffixes in (ARRAY_SUFFIXES, TEXT_SUFFIXES):
        if found := files_by_id((p for p in paths if p.suffix.lower() in suffixes), feature_id):
            return found
    return {}


def _without_by_products(paths: list[Path]) -> list[Path]:
    """DeepLabCut writes smoothed poses and skeletons beside the poses."""
    stems = {path.stem for path in paths if feature_id(path) != file_id(path)}
    raw = {stem for stem in stems if f"{stem}_filtered" in stems}
    if raw:
        notice("Where DeepLabCut's poses are there both raw and filtered, the filtered are read.")
    skeletons = {f"{stem}_skeleton" for stem in stems}
    return [path for path in paths if path.stem not in raw and path.stem not in skeletons]


def feature_id(path: Path) -> str:
    name = file_id(path)
    by_deeplabcut = path.suffix.lower() == ".csv" and _DEEPLABCUT_NAME.fullmatch(name)
    return by_deeplabcut[1] if by_deeplabcut else name


def holds_features(path: Path, *, if_unsure: bool) -> bool:
    """Whether a file is a video or features, and not annotations, which may be numbers too."""
    if is_video(path) or path.suffix.lower() in ARRAY_SUFFIXES:
        return True
    n_columns = numeric_columns(path) if path.suffix.lower() in TEXT_SUFFIXES else 0
    if not n_columns:
        return False
    try:
        format = read_file(path, None).format
    except InputError:
        return True
    # Any lines pass for a label a frame, and Audacity's are three cells with no header.
    if format == "frames":
        return n_columns > 1
    return format == "audacity" and (n_columns > 3 or if_unsure)


def check_columns(features: Features, expected: tuple[str, ...] | None, whose: str) -> None:
    """Columns in another order would be misread, and nothing else would show it."""
    for n, (own, wanted) in enumerate(zip(features.columns or (), expected or (), strict=False)):
        if own != wanted:
            raise InputError(
                f"{features.name} has {own!r} as feature {n + 1}, where {whose} {wanted!r}. "
                "Give every file the same columns, in the same order."
            )


def report_missing(files: Iterable[Features]) -> None:
    shares = {
        Path(f.name).name: f.n_missing / (f.n_frames * f.width)
        for f in files
        if isinstance(f, LoadedFeatures) and f.n_missing
    }
    if shares:
        worst = (f"{n} ({shares[n]:.1%})" for n in sorted(shares, key=lambda n: -shares[n]))
        notice(
            f"Values are missing or unreliable in {format_count(len(shares), 'feature file')}, and "
            f"the last known value stands in for each: {format_list(worst, 3)}."
        )


def _fill_missing(values: NDArray[Any]) -> NDArray[Any]:
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known, np.arange(len(values))[:, None], 0), axis=0)
    filled = np.take_along_axis(values, np.maximum(latest, known.argmax(axis=0)), axis=0)
    return np.where(np.isnan(filled), 0, filled)


# --- Reads features from a .npz file.


_ARRAY_NAMES = ("features", "feats")
_HEADER_BYTES = 10_000  # numpy reads no longer one


def read_archive(path: Path) -> NDArray[Any]:
    """The array called `features`, or else the only one, or the only matrix."""
    try:
        archive_file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from None
    try:
        with (
            archive_file,
            zipfile.ZipFile(archive_file) as archive,
            archive.open(_choose_array(path, archive)) as file,
        ):
            return np.lib.format.read_array(file, allow_pickle=False)
    except (InputError, MemoryError):
        raise
    except Exception:  # zipfile and numpy's header parser raise many kinds
        raise InputError(
            f"{path} is not a whole .npz file of numbers: it is cut short, or of another kind. "
            "Save the features again with numpy.savez."
        ) from None


def _choose_array(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """By the headers alone, since numpy sets aside as much memory as one promises."""
    parts = {part.filename.removesuffix(".npy"): part for part in archive.infolist()}
    names = [name for name in _ARRAY_NAMES if name in parts][:1] or list(parts)
    headers = {name: _header(archive, parts[name]) for name in names}
    found = [name for name, (shape, _) in headers.items() if len(shape) == 2 or len(names) == 1]
    if len(found) != 1:
        raise InputError(
            f"{path} holds {format_count(len(names), 'array')} ({format_list(names)}), and which "
            "has the features isn't plain. Save that one under the name 'features'."
        )
    shape, item_size = headers[found[0]]
    check_size(path, size := math.prod(shape) * item_size, MAX_FILE_BYTES, "unpacked")
    if size > parts[found[0]].file_size:
        raise EOFError
    return parts[found[0]]


def _header(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> tuple[tuple[int, ...], int]:
    """The shape, and the bytes of one value."""
    npy = np.lib.format
    with archive.open(part) as file:
        start = io.BytesIO(file.read(_HEADER_BYTES))
    is_first = npy.read_magic(start) == (1, 0)
    shape, _, kind = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)
    return shape, kind.itemsize
