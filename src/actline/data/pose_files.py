"""Reads the poses that DeepLabCut and SLEAP save, under the names that they give their files."""

import contextlib
import io
import json
import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_tables import NumberTable
from actline.errors import InputError, format_count, format_list, notice
from actline.extras import require
from actline.files import unreadable
from actline.formats.media import as_id
from actline.limits import MAX_FILE_BYTES, MAX_WIDTH, check_limit, check_size

POSE_SUFFIXES = (".h5", ".hdf5", ".slp")

Array = NDArray[Any]

# Each holds the name of the video.
_FILE_NAMES = (
    re.compile(r"(.+?)(?:(?:DLC|DeepCut)_.*shuffle\d|_superanimal_|_DLC_3D).*"),
    re.compile(r".+?\.\d{3}_(.+)\.analysis"),  # after the name of SLEAP's project
    re.compile(r"(.+?)(?:\.\d{6}_\d{6})?(?:\.predictions|\.tracked|\.analysis)+"),
)
_LEAST_LIKELIHOOD = 0.5  # below it, DeepLabCut's point is left out of the file's plain columns
_LEAST_SLEAP_SCORE = 0.2  # SLEAP itself has left out the points that it doubts
_COORDINATES = ("\tx", "\ty", "\tz", "\tlikelihood")
_UNIQUE = "single"  # DeepLabCut's name for what belongs to no individual
_MOST_VALUES_UNSEEN = 20_000_000


@dataclass(frozen=True)
class Poses:
    """Each point's coordinates and then its likelihood, with NaN where it wasn't found."""

    points: NDArray[np.float32]  # (T, I, P, C + 1)
    individuals: tuple[str, ...]
    point_names: tuple[str, ...]
    landmarks: NDArray[np.float32]  # (T, L, C + 1)
    landmark_names: tuple[str, ...] = ()
    may_end_early: bool = False  # its file has no row for a frame in which nobody was found


class PoseFile(NamedTuple):
    poses: Poses
    values: NDArray[np.float32]  # (T, W): the file's own columns, with individuals side by side
    names: tuple[str, ...]


def name_video(stem: str, suffix: str) -> str:
    """The id of the video that a pose tool's file is for, or else the name as it is."""
    if suffix.lower() not in (".csv", *POSE_SUFFIXES):
        return stem
    found = next(filter(None, (pattern.fullmatch(stem) for pattern in _FILE_NAMES)), None)
    return as_id(found[1] if found else stem) if found or suffix == ".slp" else stem


def _place(path: Path, frames: Array, values: Array) -> NDArray[np.float32]:
    """Rows at their frame numbers, which are the video's and count from 0."""
    if not (len(frames) and np.all((frames >= 0) & (frames % 1 == 0))):
        raise InputError(f"{path} has no poses with whole frame numbers. Export it again.")
    if (frames.max() + 1 - 10 * len(frames)) * values[0].size > _MOST_VALUES_UNSEEN:
        raise InputError(
            f"{path} has {len(frames):,} poses, but its frame numbers run to {frames.max():,.0f}. "
            "Give the poses that were predicted for the whole video."
        )
    placed = np.full((int(frames.max()) + 1, *values.shape[1:]), np.nan, dtype=np.float32)
    placed[frames.astype(np.int64)] = values
    return placed


# --- DeepLabCut: a column for each individual, body part and coordinate.


def read_deeplabcut_table(table: NumberTable) -> PoseFile:
    assert table.names is not None
    kept = [n for n, name in enumerate(table.names) if name.endswith(_COORDINATES)]
    at, rows = table.names.index("frame"), ~table.is_empty
    if at in table.text or not set(kept).isdisjoint(table.text):
        raise InputError(
            f"{table.path} has text among its numbers, as DeepLabCut's labelled pictures do. Give "
            "the poses that it predicted for a video."
        )
    frames = table.exact[at][rows]
    if len(np.unique(frames)) < len(frames):
        raise InputError(f"{table.path} has some frame numbers twice. Give each frame one row.")
    columns = [tuple(table.names[n].split("\t")) for n in kept]
    return _from_deeplabcut(table.path, columns, frames, table.values[rows][:, kept])


def _from_deeplabcut(
    path: Path, columns: Sequence[tuple[str, ...]], frames: Array, rows: Array
) -> PoseFile:
    """Each column is (individual, body part, coordinate), or with one animal the last two."""
    values = _place(path, frames, rows)
    at = {("", *column)[-3:]: n for n, column in enumerate(columns)}
    coordinates = (*"xyz"[: 2 + any(key[2] == "z" for key in at)], "likelihood")
    individuals = list(dict.fromkeys(key[0] for key in at))
    unique = [_UNIQUE] if _UNIQUE in individuals and individuals[1:] else []
    individuals = [name for name in individuals if name not in unique]
    if not any(key[2] == "x" for key in at) or len(at) < len(columns):
        raise InputError(f"{path} doesn't name x and y once for each body part. Export it again.")

    def gather(owners: list[str]) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        parts = tuple(dict.fromkeys(key[1] for key in at if key[0] in owners))
        check_limit(path, len(owners) * len(parts), MAX_WIDTH, "points", "Keep fewer.")
        index = [at.get((i, p, c), -1) for i in owners for p in parts for c in coordinates]
        taken = np.where(np.less(index, 0), np.float32(np.nan), values[:, np.array(index, int)])
        return parts, taken.reshape(len(values), len(owners), len(parts), len(coordinates))

    (point_names, points), (landmark_names, landmarks) = gather(individuals), gather(unique)
    landmarks = landmarks.reshape(len(values), len(landmark_names), len(coordinates))
    poses = Poses(points, tuple(individuals), point_names, landmarks, landmark_names)
    for (individual, part, coordinate), n in at.items():
        if coordinate == "likelihood":
            values[:, n] = np.nan_to_num(values[:, n])
            place = [at[key] for c in "xyz" if (key := (individual, part, c)) in at]
            values[:, place] = np.where(
                values[:, [n]] < _LEAST_LIKELIHOOD, np.nan, values[:, place]
            )
    return PoseFile(poses, values, tuple(" ".join(column) for column in columns))


class _PlainData(pickle.Unpickler):
    """pandas pickles its columns' names. They are lists of text, so nothing need be imported."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name}")


def _unpickle(attribute: Any) -> Any:
    return _PlainData(io.BytesIO(bytes(attribute))).load()


def _read_deeplabcut_hdf5(path: Path, group: Any) -> PoseFile:
    """From either of pandas's layouts. pandas itself would run any code that is pickled there."""
    columns, blocks = [], []
    if "table" in group:
        table = _load(path, group["table"])
        frames = table["index"]
        for block in (table.dtype.names or ())[1:]:
            columns += _unpickle(group["table"].attrs[f"{block}_kind"])
            blocks.append(table[block].reshape(len(table), -1))
    else:
        frames = _load(path, group["axis1"])
        for block in (f"block{n}" for n in range(group.attrs["nblocks"])):
            levels = [
                np.take(
                    _load_names(path, group[f"{block}_items_level{n}"]),
                    _load(path, group[f"{block}_items_label{n}"]),
                ).tolist()
                for n in range(group.attrs[f"{block}_items_nlevels"])
            ]
            columns += zip(*levels, strict=True)
            blocks.append(_load(path, group[f"{block}_values"]))
    named = [tuple(map(str, column[1:])) for column in columns]  # less the scorer
    if not all(len(column) in (2, 3) for column in named):
        raise ValueError
    return _from_deeplabcut(path, named, frames, np.concatenate(blocks, axis=1))


# --- SLEAP: a row for each instance, which may belong to a track.


def is_sleap_table(table: NumberTable) -> bool:
    names = table.names or ()
    return "frame_idx" in names and any(name.endswith(".x") for name in names)


def read_sleap_table(table: NumberTable) -> PoseFile:
    assert table.names is not None
    names: Sequence[str] = table.names
    rows = ~table.is_empty
    kept = [n for n, name in enumerate(names) if name not in ("track", "frame_idx", "")]
    kept = [n for n in kept if n not in table.text]
    frames, values = table.exact[names.index("frame_idx")][rows], table.values[rows]
    if "track" in names:
        tracks, track_names = values[:, names.index("track")].astype(np.int64), table.tracks
    else:
        tracks, track_names = np.zeros(len(values), dtype=np.int64), ("",)
    own_names = [names[n] for n in kept]
    return _from_sleap(table.path, frames, tracks, track_names, values[:, kept], own_names)


def _from_sleap(
    path: Path,
    frames: Array,
    tracks: Array,
    track_names: Sequence[str],
    rows: Array,
    names: Sequence[str],
) -> PoseFile:
    """A row for each instance, with columns named as in SLEAP's CSV. A track "" is no track."""
    nodes = tuple(name[:-2] for name in names if name.endswith(".x"))
    is_found = ~np.isnan(rows[:, [names.index(f"{node}.x") for node in nodes]]).all(axis=1)
    if not is_found.any():
        raise InputError(f"{path} holds no poses. Give the file that SLEAP's prediction wrote.")
    _place(path, frames, rows[:, :1])  # refuses the frame numbers before any are trusted
    n_frames = int(frames.max()) + 1
    frames, tracks, rows = frames[is_found].astype(np.int64), tracks[is_found], rows[is_found]
    slots, individuals = _assign_individuals(path, frames, tracks, track_names)
    check_size(path, 4 * n_frames * len(individuals) * len(names), MAX_FILE_BYTES, "of poses")
    values = np.full((n_frames, len(individuals), len(names) + 1), np.nan, dtype=np.float32)
    values[frames[slots >= 0], slots[slots >= 0], :-1] = rows[slots >= 0]

    parts = ("x", "y", *(["z"] if f"{nodes[0]}.z" in names else []), "score")
    at = {name: n for n, name in enumerate(names)}
    points = values[:, :, [[at.get(f"{node}.{part}", -1) for part in parts] for node in nodes]]
    points[..., -1] = np.maximum(points[..., -1], _LEAST_SLEAP_SCORE)
    poses = Poses(points, individuals, nodes, points[:, 0, :0], may_end_early=True)
    side_by_side = (
        [f"{i} {name}" for i in individuals for name in names] if individuals[1:] else names
    )
    return PoseFile(poses, values[..., :-1].reshape(n_frames, -1), tuple(side_by_side))


def _assign_individuals(
    path: Path, frames: Array, tracks: Array, track_names: Sequence[str]
) -> tuple[Array, tuple[str, ...]]:
    """Each instance's individual, or -1, and their names.

    A tracker that loses an animal starts a new track. That takes the place of one that has ended.
    """
    is_untracked = np.array([name in ("", "None", "nan") for name in track_names])[tracks]
    at_once = np.bincount(frames)
    n_individuals = int(np.quantile(at_once[at_once > 0], 0.98, method="higher"))
    used = sorted(np.unique(tracks).tolist(), key=lambda n: _in_natural_order(track_names[n]))
    slots = np.full(len(frames), -1)
    if len(used) <= n_individuals and not is_untracked.any():
        places = np.zeros(len(track_names), dtype=np.int64)
        places[used] = range(len(used))
        return places[tracks], tuple(track_names[n] for n in used)

    is_taken = np.zeros((len(at_once), n_individuals), dtype=bool)
    # An instance with no track is a track of its own.
    tracks = np.where(is_untracked, len(track_names) + np.arange(len(tracks)), tracks)
    order = np.lexsort((frames, tracks))
    pieces = np.split(order, np.flatnonzero(np.diff(tracks[order])) + 1)
    for rows in sorted(pieces, key=lambda rows: (len(rows) == 1, frames[rows[0]])):
        slot = int(is_taken[frames[rows]].sum(axis=0).argmin())
        free = rows[~is_taken[frames[rows], slot]]
        slots[free], is_taken[frames[free], slot] = slot, True
    if n_individuals > 1:
        found = "instances with no track" if is_untracked.any() else f"{len(used)} tracks"
        notice(
            f"{path} has {found}, for {format_count(n_individuals, 'individual')} at a time. They "
            "are joined in order, and may swap. If it matters who is who, proofread the tracks."
        )
    return slots, tuple(f"track_{n}" for n in range(n_individuals))


def _in_natural_order(name: str) -> list[str]:
    return [part.zfill(20) for part in re.split(r"(\d+)", name)]


def _from_sleap_array(
    path: Path, points: Array, track_names: Sequence[str], nodes: Sequence[str]
) -> PoseFile:
    """`points` is (T, tracks, nodes, 2), or 3 with their scores."""
    n_tracks = points.shape[1]
    names = [f"{node}.{part}" for node in nodes for part in ("x", "y", "score")[: points.shape[3]]]
    is_kept = np.asarray(~np.isnan(points[..., 0]).all(axis=2))
    is_kept[-1, 0] = True  # so that the length is the file's
    frames, tracks = np.nonzero(is_kept)
    rows = points[frames, tracks].reshape(len(frames), len(names))
    track_names = track_names if len(track_names) == n_tracks else [""] * n_tracks
    return _from_sleap(path, frames, tracks, track_names, rows, names)


def _read_sleap_analysis(path: Path, file: Any) -> PoseFile:
    axes = ["track", "xy", "node", "frame"]
    if "dims" in file["tracks"].attrs:
        axes = json.loads(file["tracks"].attrs["dims"])
    elif not file.attrs.get("transpose", True):
        axes = ["frame", "node", "xy", "track"]
    points = _load(path, file["tracks"])
    if "point_scores" in file:
        scores = np.expand_dims(_load(path, file["point_scores"]), axes.index("xy"))
        points = np.concatenate([points, scores], axis=axes.index("xy"))
    points = points.transpose([axes.index(name) for name in ("frame", "track", "node", "xy")])
    track_names = _load_names(path, file["track_names"]) if "track_names" in file else []
    return _from_sleap_array(path, points, track_names, _load_names(path, file["node_names"]))


def _read_sleap_project(path: Path) -> PoseFile:
    require("sleap_io", f"Reading {path}")
    import sleap_io

    labels = sleap_io.load_slp(path.absolute(), open_videos=False)
    videos = {id(frame.video): frame.video for frame in labels.labeled_frames}
    if len(videos) > 1:
        raise InputError(
            f"{path} holds the poses of {len(videos)} videos. In SLEAP, export an analysis file "
            "for each."
        )
    # A person's instance replaces the prediction that it corrects.
    instances = [
        (frame.frame_idx, instance)
        for frame in labels.labeled_frames
        for instance in (*frame.user_instances, *frame.unused_predictions)
    ]
    names = [f"{n}.{part}" for n in labels.skeletons[0].node_names for part in ("x", "y", "score")]
    rows = np.full((len(instances), len(names) // 3, 3), np.nan, dtype=np.float32)
    for row, (_, instance) in zip(rows, instances, strict=True):
        row[:, :2] = instance.numpy()
        if isinstance(instance, sleap_io.PredictedInstance):
            row[:, 2] = instance.points["score"]
    owners = [instance.track.name if instance.track else "" for _, instance in instances]
    track_names, tracks = np.unique(np.array(owners, dtype=str), return_inverse=True)
    frames = np.array([frame for frame, _ in instances], dtype=np.int64)
    flat = rows.reshape(len(rows), len(names))
    return _from_sleap(path, frames, tracks, track_names.tolist(), flat, names)


# --- HDF5, in which both tools save.


def read_pose_file(path: Path) -> PoseFile:
    require("h5py", f"Reading {path}")
    import h5py

    with _blame_contents(path), h5py.File(path, "r") as file:
        if "node_names" in file and "tracks" in file:
            return _read_sleap_analysis(path, file)
        if "instances" in file and "frames" in file:
            return _read_sleap_project(path)
        tables = [group for group in file.values() if "pandas_type" in group.attrs]
        if not tables:
            raise InputError(
                f"{path} is HDF5, but holds neither DeepLabCut's poses nor SLEAP's: it has "
                f"{format_list(file) or 'nothing'}. Save the features with numpy.save, or as CSV."
            )
        return _read_deeplabcut_hdf5(path, tables[0])


@contextlib.contextmanager
def _blame_contents(path: Path) -> Iterator[None]:
    try:
        path.open("rb").close()
    except OSError as error:
        raise unreadable(path, error) from None
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception:  # h5py, pickle and sleap-io raise many kinds
        raise InputError(
            f"{path} is not a whole file of DeepLabCut's or SLEAP's poses: it is cut short, or of "
            "another kind. Export it again, perhaps as CSV."
        ) from None


def _load(path: Path, dataset: Any) -> Array:
    if dataset.external or dataset.is_virtual or dataset.file.filename != str(path):
        raise InputError(f"{path} points to other files for its poses. Export it as one file.")
    check_size(path, dataset.size * dataset.dtype.itemsize, MAX_FILE_BYTES, "unpacked")
    return dataset[()]


def _load_names(path: Path, dataset: Any) -> list[str]:
    return [name.decode() if isinstance(name, bytes) else name for name in _load(path, dataset)]
