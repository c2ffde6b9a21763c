"""Opens a feature file of any kind as it stands, with whatever it says of its clock and poses."""

import io
import math
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.clocks import Clock, Ticks
from actline.data.feature_tables import (
    CLOCK,
    COUNTER,
    NumberTable,
    count_numeric_columns,
    is_by_pandas,
    read_table,
)
from actline.data.features import Features, LoadedFeatures, map_file
from actline.data.label_files import file_id, files_by_id
from actline.data.pose_files import (
    POSE_SUFFIXES,
    PoseFile,
    Poses,
    is_sleap_table,
    name_video,
    read_deeplabcut_table,
    read_pose_file,
    read_sleap_table,
)
from actline.errors import Faults, InputError, format_count, format_list, notice
from actline.files import unreadable
from actline.formats.reading import read_file
from actline.formats.table import UNIT_OF, header_name
from actline.formats.times import convert_spreadsheet_days, is_spreadsheet_day
from actline.limits import MAX_FILE_BYTES, MAX_FRAMES, MAX_WIDTH, check_limit, check_size
from actline.video.probe import is_video

ARRAY_SUFFIXES = (".npy", ".npz")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
FEATURE_SUFFIXES = ARRAY_SUFFIXES + TEXT_SUFFIXES + POSE_SUFFIXES

_SPREADSHEET_DAYS_A_ROW = 5e-5  # as seconds, this would be 20,000 rows a second
_MOST_SKIPPED = 10  # frames for each row of values


@dataclass
class FeatureFile:
    """A file's rows, before any column is chosen or any clock is followed."""

    features: Features  # less the columns that are clocks by their very names
    ticks: list[Ticks] = field(default_factory=list)
    lines: NDArray[Any] | None = None  # of the rows, in a text file
    poses: Poses | None = None
    # Once its clock has been read: either that, or what its frame numbers showed.
    clock: Clock | None = None
    first_frame: int = 0
    skipped: list[tuple[int, int]] = field(default_factory=list)  # runs of frames with no row

    @property
    def name(self) -> str:
        return self.features.name

    def extend_unseen(self, n_frames: int) -> None:
        """Add frames in which nobody was found, up to that many."""
        assert self.poses is not None and isinstance(self.features, LoadedFeatures)

        def pad(array: NDArray[Any]) -> NDArray[Any]:
            widths = [(0, n_frames - len(array))] + [(0, 0)] * (array.ndim - 1)
            return np.pad(array, widths, constant_values=np.nan)

        poses, features = self.poses, self.features
        self.poses = replace(poses, points=pad(poses.points), landmarks=pad(poses.landmarks))
        self.features = features.with_values(pad(features.unfilled()), features.columns)

    def place_on_frames(self, ticks: Ticks) -> None:
        """Put each row at its number. A frame that the numbers skip has no values."""
        assert self.lines is not None and self.features.path is not None
        order = np.arange(len(ticks.values))
        order = order[::-1] if ticks.values[0] > ticks.values[-1] else order  # newest first
        numbers = ticks.values[order]
        steps = np.diff(numbers)
        step = min(
            [float(np.median(steps)) if len(steps) else 1.0, steps[steps > 0].min(initial=np.inf)]
        )
        wrong = np.flatnonzero(~(steps > 0) | (steps % step != 0))
        if len(wrong) or not np.isfinite(numbers[0]):
            raise InputError(
                f"{self.name}, line {self.lines[order[wrong[0] + 1 if len(wrong) else 0]]}: the "
                "frame numbers don't rise evenly. Give each frame one row, in order, or pass "
                "`clock='none'` to ignore them."
            )
        if not (numbers[-1] - numbers[0]) / step <= _MOST_SKIPPED * len(numbers):
            raise InputError(
                f"{self.name} has {len(numbers):,} rows, but its frame numbers run to "
                f"{numbers[-1]:,.0f}. Correct them, or delete that column."
            )
        rows = ((numbers - numbers[0]) / step).astype(np.int64)
        self.first_frame = int(numbers[0] / step) if abs(numbers[0]) > step else 0
        before = np.flatnonzero(steps > step)
        self.skipped = [*zip((rows[before] + 1).tolist(), rows[before + 1].tolist(), strict=True)]
        if self.skipped or order[0]:
            assert isinstance(self.features, LoadedFeatures)
            placed = np.full((rows[-1] + 1, self.features.width), np.nan, dtype=np.float32)
            placed[rows] = self.features.unfilled()[order]
            self.features = self.features.with_values(placed, self.features.columns)


def read_feature_file(path: Path, *, may_lack_values: bool = False) -> FeatureFile:
    """With `may_lack_values`, as for poses, a .npy may hold NaN, and so is read into memory."""
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        file = _from_table(read_table(path))
    elif suffix in POSE_SUFFIXES:
        file = _from_poses(path, read_pose_file(path))
    elif suffix == ".npz":
        file = FeatureFile(LoadedFeatures(path, read_archive(path), is_nested=may_lack_values))
    elif suffix != ".npy" and path.is_file():
        raise InputError(
            f"{path} is not a feature file. Those end in {format_list(FEATURE_SUFFIXES, 10)}."
        )
    elif may_lack_values:
        file = FeatureFile(LoadedFeatures(path, np.array(map_file(path)), is_nested=True))
    else:
        file = FeatureFile(Features(path))
    shorter, longer = sorted(file.features.stored_shape)  # either may turn out to be time
    check_limit(path, longer, MAX_FRAMES, "frames", "Split the recording.")
    check_width(path, shorter)
    return file


def check_width(name: object, width: int) -> None:
    remedy = "Check that time is the other axis, or reduce them."
    check_limit(name, width, MAX_WIDTH, "features in a frame", remedy)


def _from_poses(path: Path, found: PoseFile) -> FeatureFile:
    features = LoadedFeatures(path, found.values, rows_are_frames=True)
    features.columns = found.names
    return FeatureFile(features, poses=found.poses)


@np.errstate(all="ignore")
def _from_table(table: NumberTable) -> FeatureFile:
    path = table.path
    if table.is_deeplabcuts:
        return _from_poses(path, read_deeplabcut_table(table))
    if is_sleap_table(table):
        return _from_poses(path, read_sleap_table(table))
    has_names = table.names is not None and not is_by_pandas(table.names)
    names = table.names if table.names and has_names else None
    titles = names or [f"column {n + 1}" for n in range(table.values.shape[1])]
    if table.text:
        shown = format_list(repr(titles[n]) for n in table.text)
        notice(f"Features' columns of text are left out: {shown}.")

    filled = ~table.is_empty if table.is_empty.any() else slice(None)
    kinds = {n: _name_kind(table, n, values[filled]) for n, values in table.exact.items()}
    kept = [
        n for n in range(len(titles)) if n not in table.text and kinds.get(n, "other") == "other"
    ]
    if not kept:
        raise InputError(
            f"{path} is not a feature file: it has only frame numbers, times or text. Check it."
        )
    rows = filled if {*kinds.values()} - {"other"} else _keep_empty_rows(table)
    ticks = [
        _make_ticks(table, n, titles[n], values[rows], kinds[n])._replace(
            column=kept.index(n) if kinds[n] == "other" else None
        )
        for n, values in table.exact.items()
    ]
    is_in_a_row = kept == list(range(kept[0], kept[-1] + 1))  # and so needs no copy
    values = table.values[rows][:, slice(kept[0], kept[-1] + 1) if is_in_a_row else kept]
    has_clock = any(t.kind != "other" or (t.is_first and t.rises_steadily()) for t in ticks)
    rows_are_frames = bool(table.names or table.text or has_clock or np.isnan(values).any())
    features = LoadedFeatures(path, values, rows_are_frames=rows_are_frames)
    features.columns = names and tuple(names[n] for n in kept)
    return FeatureFile(features, ticks, table.lines[rows])


def _make_ticks(
    table: NumberTable, n: int, title: str, values: NDArray[np.float64], kind: Any
) -> Ticks:
    stated = UNIT_OF.get(header_name(table.units[n])) if n < len(table.units) else None
    ticks = Ticks(title, values, kind, unit="s" if n in table.timed else stated, is_first=n == 0)
    is_date = ticks.unit is None and ticks.is_named_as_time and is_spreadsheet_day(values[0])
    if is_date and 0 < np.ptp(values[:100]) < _SPREADSHEET_DAYS_A_ROW * len(values[:100]):
        return ticks._replace(values=convert_spreadsheet_days(values), unit="s")
    return ticks


def _name_kind(table: NumberTable, n: int, values: NDArray[np.float64]) -> Any:
    """`t`, or a second `index`, may be a measurement, which then doesn't rise."""
    if n in table.timed:
        return "time"
    if table.names is None or is_by_pandas(table.names):
        is_index = table.names is not None and not table.names[n]
        is_first = n == 0 and table.values.shape[1] > 1
        return "counter" if is_index or (is_first and _counts_frames(values)) else "other"
    rises = bool(np.all(values[1:] > values[:-1]))
    folded = [name.casefold() for name in table.names]
    if CLOCK.fullmatch(folded[n]) or (table.names[n] == "t" and rises):
        return "time"
    counters = [
        m for m, name in enumerate(folded) if COUNTER.fullmatch(name) and m not in table.text
    ]
    chosen = min(counters, key=lambda m: "frame" not in folded[m], default=None)
    return "counter" if n == chosen or (n in counters and rises) else "other"


def _counts_frames(values: NDArray[np.float64]) -> bool:
    """Whether a column rises by a whole number, nearly always the same one."""
    if len(values) < 3 or not np.all(np.isfinite(values)):
        return False
    steps = np.diff(values)
    least = steps.min()
    is_whole = least > 0 and not np.any(values % 1) and not np.any(steps % least)
    return bool(is_whole and np.mean(steps == least) >= 0.5)


def _keep_empty_rows(table: NumberTable) -> slice:
    """With no column of frames or times, an empty row may be a frame in which nothing was seen."""
    n_empty = int(table.is_empty.sum())
    if n_empty and table.values.shape[1] > 1:
        if len(table.lines) > _MOST_SKIPPED * (len(table.lines) - n_empty):
            raise InputError(f"{table.path} is mostly rows with no value. Delete them.")
        notice(
            f"{table.path} has {format_count(n_empty, 'row')} with no value, each read as a frame. "
            "Delete any that are not frames."
        )
    return slice(None)


# --- Which files of a folder are features, and of which recording.


def feature_files(paths: Iterable[Path], faults: Faults | None = None) -> dict[str, Path]:
    """By id. Beside arrays, a text file is somebody's list or note."""
    paths = _without_by_products([p for p in paths if p.suffix.lower() in FEATURE_SUFFIXES])
    for suffixes in (ARRAY_SUFFIXES, TEXT_SUFFIXES + POSE_SUFFIXES):
        own = (path for path in paths if path.suffix.lower() in suffixes)
        if found := files_by_id(own, feature_id, faults):
            return found
    return {}


def _without_by_products(paths: list[Path]) -> list[Path]:
    """Pose tools write each video's poses in several forms, and DeepLabCut skeletons as well."""
    by_video = defaultdict(list)
    for path in paths:
        is_poses = feature_id(path) != file_id(path) or path.suffix.lower() in POSE_SUFFIXES
        is_beside = any(path.with_suffix(s).exists() for s in POSE_SUFFIXES)
        if is_poses or (path.suffix.lower() == ".csv" and is_beside):
            by_video[feature_id(path)].append(path)
    left_out = set()
    for own in by_video.values():
        stems = {path.stem for path in own}
        left_out |= {p for p in own if p.stem.endswith("_skeleton") and p.stem[:-9] in stems}
        if raw := {path for path in own if f"{path.stem}_filtered" in stems}:
            notice(
                "Where DeepLabCut's poses are there both raw and filtered, the filtered are read."
            )
        own = [path for path in own if path not in left_out | raw]
        # A CSV needs no extra, and SLEAP's exports come after its proofreading.
        first = min((_rank_suffix(path) for path in own), default=0)
        left_out |= raw | {path for path in own if _rank_suffix(path) > first}
    return [path for path in paths if path not in left_out]


def _rank_suffix(path: Path) -> int:
    return (".csv", *POSE_SUFFIXES).index(path.suffix.lower())


def feature_id(path: Path) -> str:
    return name_video(file_id(path), path.suffix)


def holds_features(path: Path, *, if_unsure: bool) -> bool:
    """Whether a file is a video or features, and not annotations, which may be numbers too."""
    if is_video(path) or path.suffix.lower() in ARRAY_SUFFIXES + POSE_SUFFIXES:
        return True
    n_columns = count_numeric_columns(path) if path.suffix.lower() in TEXT_SUFFIXES else 0
    if not n_columns:
        return False
    try:
        file = read_file(path, None)
    except InputError:
        return True
    # Any lines pass for a label a frame, and Audacity's are three cells with no header.
    if file.format == "frames":
        return n_columns > 1
    if file.format in ("audacity", "table"):
        return n_columns > 2 and ((n_columns > 3 and file.format == "audacity") or if_unsure)
    return file.entries[0].has_features and if_unsure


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
