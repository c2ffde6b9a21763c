"""Finds the streams of a dataset folder, and the files of each recording in them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actline.data.feature_files import feature_files, feature_id
from actline.data.label_files import file_id, files_by_id, labels_by_id
from actline.data.options import DataOptions
from actline.data.videos import recorded_extraction, uses_feature_files
from actline.errors import (
    Faults,
    InputError,
    format_list,
    notice,
    silence_notices,
    suggest_spelling,
)
from actline.files import visible_files
from actline.settings import Rate, check_value
from actline.video.extractors import Extraction
from actline.video.probe import is_video

# By id: the files that all folds share, under None, and those of each fold that has its own.
FileSets = dict[int | None, dict[str, Path]]

_MARK = re.compile(r"(?<=.)[-_. ]")
# Such endings tell apart recordings, or parts of one, and not cameras.
_IN_SEQUENCE = re.compile(r"[-_. ]*(part|pt|seg|segment|clip|take|trial|day|session|run)?[-_ ]*\d+")


@dataclass(frozen=True)
class StreamFiles:
    name: str  # its folder, such as videos/left, and after a colon any ending of its files' names
    sets: FileSets
    is_video: bool
    recorded: Extraction | None = None  # how its feature files were made of videos
    fps: float | None = None  # as the user stated it

    @property
    def short_name(self) -> str:
        return shorten_name(self.name)

    @property
    def ids(self) -> set[str]:
        return {name for files in self.sets.values() for name in files}

    def for_fold(self, number: int | None) -> dict[str, Path]:
        return self.sets.get(number) or self.sets.get(None) or {}


@dataclass(frozen=True)
class FoundStreams:
    used: list[StreamFiles]
    unused: list[StreamFiles]
    videos: dict[str, Path]  # of the first camera, whether or not it is used

    @property
    def feature_ids(self) -> set[str]:
        """The recordings that have a feature file."""
        own = (files for stream in self.used for files in stream.sets.values())
        return {name for files in own for name, path in files.items() if not is_video(path)}


def shorten_name(name: str) -> str:
    """'left' for videos/left, and 'capture1' for videos:_capture1."""
    return name.partition(":")[2].lstrip("-_. ") or name.partition(":")[0].rpartition("/")[2]


def find_streams(
    root: Path,
    label_files: Collection[Path],
    options: DataOptions,
    faults: Faults,
    *,
    from_videos: bool = False,
) -> FoundStreams:
    """With `from_videos`, no feature file takes a video's place."""
    found = [
        part
        for folder in _list_folders(root)
        if (stream := _read_folder(root, folder, faults))
        for part in _split_by_ending(stream, label_files, options)
    ]
    cameras = [stream for stream in found if stream.name.startswith("videos")]
    if options.streams:
        used = _choose_stated(root, options.streams, found)
        used = [s for s in used if s in cameras] if from_videos else used
    else:
        used = _choose_usual(root, found, options, from_videos=from_videos)
    names = {stream.name for stream in used}
    extracted = {s.name.replace("features", "videos", 1) for s in used if s.recorded}
    unused = [stream for stream in found if stream.name not in names | extracted]
    first = next((s for s in cameras if s.name in names), next(iter(cameras), None))
    if not options.streams and first and "/" in first.name:
        first = None
    return FoundStreams(used, unused, first.for_fold(None) if first else {})


def _list_folders(root: Path) -> list[Path]:
    tops = [root / name for name in ("videos", "features") if (root / name).is_dir()]
    inner = (p for top in tops for p in sorted(top.glob("[!._@]*/")) if p.is_dir())
    return [*tops, *(folder for folder in inner if not re.fullmatch(r"split\d+", folder.name))]


def _read_folder(root: Path, folder: Path, faults: Faults) -> StreamFiles | None:
    name = folder.relative_to(root).as_posix()
    if name.startswith("videos"):
        videos = files_by_id(filter(is_video, visible_files(folder)), faults=faults)
        return StreamFiles(name, {None: videos}, True) if videos else None
    own = {int(p.name[5:]): p for p in folder.iterdir() if re.fullmatch(r"split\d+", p.name)}
    places = [(None, folder), *sorted(own.items())]
    sets = {n: files for n, p in places if (files := feature_files(visible_files(p), faults))}
    made = recorded_extraction(folder) if sets else None
    return StreamFiles(name, sets, made is not None, made) if sets else None


def _choose_usual(
    root: Path, found: Sequence[StreamFiles], options: DataOptions, *, from_videos: bool
) -> list[StreamFiles]:
    """The files in features/, or else the videos. Videos that lack extracted features join them."""
    own = {top: [s for s in found if s.name.partition(":")[0] == top] for top in _TOPS}
    cameras, features = own["videos"], own["features"]
    if from_videos or not features:
        return cameras
    if not uses_feature_files(root, cameras[0].ids if cameras else (), options) and cameras:
        return cameras
    videos = {s.name.replace("videos", "features", 1): s.for_fold(None) for s in cameras}
    return [
        replace(s, sets={n: videos.get(s.name, {}) | files for n, files in s.sets.items()})
        if s.recorded
        else s
        for s in features
    ]


_TOPS = ("videos", "features")


def _choose_stated(
    root: Path, stated: Sequence[str], found: Sequence[StreamFiles]
) -> list[StreamFiles]:
    used: dict[str, StreamFiles] = {}
    for text in stated:
        name, rate = text, None
        if at_a_rate := re.fullmatch(r"(.+)@(\d+(?:\.\d+)?)", text):
            name = at_a_rate[1]
            rate = check_value(float(at_a_rate[2]), Rate, f"The rate of the stream {name}")
        name = name.replace("\\", "/").strip("/")
        own = [s for s in found if name in (s.name, s.name.partition(":")[0])]
        if not own and name in _TOPS:  # it has only folders
            own = [s for s in found if s.name.startswith(f"{name}/")]
        if not own:
            own = [s for s in found if name in (s.short_name, shorten_name(s.name.split(":")[0]))]
            if len(places := {s.name.partition(":")[0] for s in own}) > 1:
                raise InputError(
                    f"The stream {name!r} could be {format_list(sorted(places))}. Write it in full."
                )
        if not own:
            known = [stream.short_name for stream in found]
            raise InputError(
                f"{root} has no stream {name!r}{suggest_spelling(name, known)}. A stream is "
                "videos, features, or a folder of files inside either. It has "
                f"{format_list(known, 10) or 'none'}."
            )
        used |= {stream.name: replace(stream, fps=rate) for stream in own}
    return list(used.values())


# --- Files whose names are a recording's, and then an ending.


def _split_by_ending(
    stream: StreamFiles, label_files: Collection[Path], options: DataOptions
) -> list[StreamFiles]:
    """Read `a_cam1` and `a_cam2` as two streams of `a`, if no labels match the names as they are.

    One ending that all files share, as in `a-New.txt`, is simply dropped.
    """
    names, labelled = stream.ids, set(map(file_id, label_files))
    if not label_files or names & labelled or not all(map(_MARK.search, names)):
        return [stream]
    endings = _find_endings(names, labelled)
    if endings or len(label_files) < len(names):
        # A label file may also name its recordings inside, and that comes first.
        starts = {name[: mark.start()] for name in names for mark in _MARK.finditer(name)}
        if names & _list_labelled(label_files, names, options):
            return [stream]
        endings = endings or _find_endings(names, _list_labelled(label_files, starts, options))
    if not endings:
        return [stream]

    def strip(ending: str) -> FileSets:
        return {
            number: {n[: -len(ending)]: path for n, path in files.items() if n.endswith(ending)}
            for number, files in stream.sets.items()
        }

    if len(endings) > 1:
        return [replace(stream, name=f"{stream.name}:{e}", sets=strip(e)) for e in endings]
    kind = "video" if stream.name.startswith("videos") else "feature file"
    if "/" not in stream.name:
        notice(
            f"Every {kind}'s name ends in {endings[0]!r}, so they are matched to the labels "
            "without that ending."
        )
    return [replace(stream, sets=strip(endings[0]))]


def _list_labelled(
    label_files: Collection[Path], known: Collection[str], options: DataOptions
) -> set[str]:
    with silence_notices():  # they are given when the labels are read
        faults = Faults(listing=True)
        return set(labels_by_id(label_files, known, options.fps, faults, options.reading))


def _find_endings(names: Collection[str], labelled: Collection[str]) -> list[str]:
    """The endings that turn every file's name into a recording's: one, or one for each camera."""
    counts: Counter[str] = Counter()
    for name in names:
        cuts = [mark.start() for mark in _MARK.finditer(name) if name[: mark.start()] in labelled]
        counts.update(name[cut:] for cut in cuts[-1:])
    endings = sorted(counts)
    if not endings or not all(name.endswith(tuple(endings)) for name in names):
        return []
    n_recordings = max(counts.values())
    is_shared = all(2 * count > n_recordings for count in counts.values())
    is_sequence = any(_IN_SEQUENCE.fullmatch(ending.lower()) for ending in endings)
    n_labelled = len({n.removesuffix(e) for n in names for e in endings} & set(labelled))
    is_alike = is_shared and 2 * n_recordings > n_labelled
    return endings if len(endings) == 1 or (is_alike and not is_sequence) else []


# --- Sorts the files that are given to a trained model into recordings.


def group_inputs(paths: Iterable[Path], streams: Mapping[str, bool]) -> dict[str, list[Path]]:
    """For each recording, its file of each stream. `streams` says of each name if it is video.

    A file's stream is known by its folder, the ending of its name or its kind, or else by the order
    in which they are given. A file that is not given is looked for where a dataset would have it.
    """
    paths = list(dict.fromkeys(paths))
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    unknown = []
    for path in paths:
        if (stream := _recognise(path, streams)) is None or groups[
            _name_recording(path, stream)
        ].setdefault(stream, path) != path:
            unknown.append(path)
    is_one_recording = len(paths) == len(streams)
    if is_one_recording and len(groups) > 1:  # such as clip.mp4 and imu.csv
        joined = {stream: path for group in groups.values() for stream, path in group.items()}
        if len(joined) + len(unknown) == len(paths) and not _have_siblings(groups, streams):
            groups = defaultdict(dict, {next(iter(groups)): joined})
    for path in unknown:
        name = next(iter(groups), feature_id(path)) if is_one_recording else feature_id(path)
        free = [s for s in streams if s not in groups[name] and streams[s] >= is_video(path)]
        if not free:
            raise InputError(f"{path} is one file too many for {name}. {_explain(streams)}")
        groups[name][min(free, key=lambda s: streams[s] != is_video(path))] = path
    for name, group in groups.items():
        for stream in (stream for stream in streams if stream not in group):
            if (sibling := _find_sibling(name, group, stream)) is None:
                given = format_list(group.values())
                raise InputError(
                    f"{given}: there is no file of the stream {shorten_name(stream)!r} for {name}. "
                    f"{_explain(streams)}"
                )
            group[stream] = sibling
    return {name: [group[stream] for stream in streams] for name, group in groups.items()}


def list_stream_inputs(root: Path, streams: Iterable[str]) -> list[Path]:
    """The files of those streams, in a folder that is laid out as a dataset or its videos/ is."""
    places = {name.partition(":")[0] for name in streams}
    folders = [root / place for place in places] + [root / p.partition("/")[2] for p in places]
    own = (folder for folder in dict.fromkeys(sorted(folders)) if folder.is_dir())
    return [path for folder in own for path in _list_files(folder)]


def _list_files(folder: Path) -> list[Path]:
    inside = visible_files(folder)
    return [*filter(is_video, inside), *feature_files(inside).values()]


def _explain(streams: Iterable[str]) -> str:
    return (
        f"The model reads the streams {format_list(map(shorten_name, streams), 10)}. Give a file "
        "of each, in that order, or a folder that is laid out as its dataset was."
    )


def _recognise(path: Path, streams: Mapping[str, bool]) -> str | None:
    def count_signs(stream: str) -> int:
        folder, _, ending = stream.partition(":")
        if (ending and not feature_id(path).endswith(ending)) or is_video(path) > streams[stream]:
            return -1
        own = folder.rpartition("/")[2]
        words = re.split(r"[-_. ]", feature_id(path))
        is_named = path.absolute().parent.name == own or (own not in _TOPS and own in words)
        return 2 * is_named + (is_video(path) == streams[stream])

    signs = {stream: count_signs(stream) for stream in streams}
    best = [stream for stream, count in signs.items() if count == max(signs.values()) >= 0]
    return best[0] if len(best) == 1 else None


def _name_recording(path: Path, stream: str) -> str:
    name, own = feature_id(path), re.escape(shorten_name(stream))
    return re.sub(rf"(?<=.)[-_. ]{own}$", "", name)


def _have_siblings(groups: Mapping[str, Mapping[str, Path]], streams: Iterable[str]) -> bool:
    return all(
        stream in group or _find_sibling(name, group, stream)
        for name, group in groups.items()
        for stream in streams
    )


def _find_sibling(name: str, group: Mapping[str, Path], stream: str) -> Path | None:
    known, path = next(iter(group.items()))
    own, wanted = (Path(s.partition(":")[0]) for s in (known, stream))
    folder = path.absolute().parent
    shared = [a == b for a, b in zip(own.parts, wanted.parts, strict=False)].count(True)
    if len(folder.parts) > len(own.parts) - shared:
        folder = Path(*folder.parts[: len(folder.parts) - len(own.parts) + shared])
    for place in (folder.joinpath(*wanted.parts[shared:]), path.parent):
        for other in _list_files(place) if place.is_dir() else ():
            is_same_kind = is_video(other) == stream.startswith("videos")
            is_taken = any(other.samefile(taken) for taken in group.values() if taken.exists())
            ending = stream.partition(":")[2]
            is_own = _name_recording(other, stream) == name and feature_id(other).endswith(ending)
            if is_same_kind and is_own and not is_taken:
                return other
    return None
