"""Reads anyone's timelines: datasets, annotation files, folders of them, or Python's own."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset, read_dataset
from actline.data.folds import draw_folds, read_splits
from actline.data.label_files import (
    LABEL_FOLDERS,
    assembly101_root,
    dataset_label_files,
    file_id,
    label_files,
    labels_by_id,
)
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.data.videos import find_videos
from actline.errors import Faults, InputError, format_count, format_list, notice
from actline.files import StrPath, read_text, unreadable, user_path, visible_files
from actline.formats.annotation import Annotation, compose_accents, report_alike
from actline.formats.media import base_name, is_media, stem
from actline.formats.table import as_rows, find_table
from actline.formats.writing import find_media
from actline.limits import check_totals
from actline.timeline import Segment, Tag, Timeline
from actline.video.probe import is_video

Source = StrPath | Dataset | Timeline | Mapping[str, Timeline]
Sources = Source | Sequence[Source]

METADATA = "recordings.csv"
_ID_COLUMNS = ("recording", "recording_id", "id", "video")
_NOT_LABELS = (".toml", ".html", ".htm", ".npy", ".npz", ".png", ".jpg", ".pdf", ".md")


@dataclass(frozen=True)
class Labelled:
    """One recording's timeline, with what else is known of it."""

    id: str
    timeline: Timeline
    in_frames: bool = False  # its file counts frames, and no rate is known
    video: Path | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    tags: tuple[Tag, ...] = ()
    overlapping: tuple[Segment, ...] = ()  # see `Annotation.overlapping`
    partial: bool = False  # its file says that nobody labelled its gaps, so they are no pauses

    @property
    def instances(self) -> Iterable[Segment]:
        """The steps as they were done: an overlap neither cuts one in two nor hides it."""
        return self.overlapping or self.timeline


@dataclass(frozen=True)
class Timelines:
    """The timelines of some inputs, all in one unit."""

    recordings: Sequence[Labelled]
    options: DataOptions
    name: str = "the timelines"
    files: Sequence[Path] = ()  # those that were read

    @property
    def in_frames(self) -> bool:
        return any(recording.in_frames for recording in self.recordings)

    @property
    def unit(self) -> str:
        return "frames" if self.in_frames else "seconds"

    @property
    def labels(self) -> set[str]:
        return {segment.label for one in self.recordings for segment in one.timeline}

    def check_spared_by(self, output: Path) -> None:
        """Refuse an output that would replace a file that was read."""
        if output.exists() and any(output.samefile(file) for file in self.files):
            raise InputError(f"{output} is an input, which would be lost. Write a new file.")
        folder = output.resolve().parent
        is_read = any(file.resolve().parent == folder for file in self.files)
        if folder.name in LABEL_FOLDERS and (output.exists() or is_read):
            raise InputError(f"{folder} holds a dataset's labels. Write a new file elsewhere.")
        if output.exists() and output.name == METADATA:
            raise InputError(f"{output} holds a dataset's metadata. Write a new file.")


def list_steps(timeline: Iterable[Segment], background: Sequence[str]) -> list[Segment]:
    """Give the segments that are work, and not pauses."""
    return [segment for segment in timeline if segment.label not in background]


def read_timelines(
    sources: Sources,
    stated: Mapping[str, Any],
    *,
    implied: Mapping[str, Any] | None = None,
    data: StrPath | None = None,
    fold: int | None = None,
    cache: dict[Any, Any] | None = None,
    keep_tags: bool = False,
) -> Timelines:
    """Read every timeline of the sources. Unlike a dataset for training, they need no rate.

    Args:
        sources: Paths, datasets, timelines or mappings of id to timeline; or one of them.
        stated: Options on how to read them, which override a dataset's own.
        implied: Options that hold where neither `stated` nor a dataset says otherwise.
        data: The dataset that the sources belong to, for its options, videos and metadata.
        fold: Keep only the training side of this fold.
        cache: Given to several calls, it saves them reading the same files again.
        keep_tags: Whether to keep a recording that has tags and no segment.
    """
    is_one = isinstance(sources, str | Dataset | Timeline) or not isinstance(sources, Sequence)
    given: Any = [sources] if is_one else sources
    root = None if data is None else user_path(data)
    if root is not None and not root.is_dir():
        raise InputError(f"{root} is not a folder. Give `data` the dataset's folder.")
    reader = _Reader(stated, implied or {}, root, fold, {} if cache is None else cache)
    parts = [reader.read(source, number) for number, source in enumerate(given, 1)]
    if not parts:
        raise InputError("There is no input. Give annotation files, their folder or a dataset.")

    recordings: dict[str, Labelled] = {}
    for one in (one for part in parts for one in part.recordings):
        if recordings.setdefault(one.id, one) is not one:
            raise InputError(f"Two inputs hold a recording named {one.id!r}. Rename one.")
    name = parts[0].name if len(parts) == 1 else format_count(len(recordings), "recording")
    kept = [one for one in recordings.values() if one.timeline or (keep_tags and one.tags)]
    if not kept:
        raise InputError(
            f"There is no segment in {name}. If its point events are the starts of steps, pass "
            "`points='starts'`."
        )
    if empty := sorted(recordings.keys() - {one.id for one in kept}):
        notice(f"Left out, having no segment: {format_list(empty)}.")
    if partial := [one.id for one in kept if one.partial]:
        notice(f"Only partly labelled, so steps may be missing: {format_list(partial)}.")
    if len(units := {one.in_frames: one.id for one in kept}) > 1:
        raise InputError(
            f"{units[True]} counts frames, and {units[False]} is in seconds. State the frames' "
            "rate with `fps`."
        )
    background = dict.fromkeys(label for part in parts for label in part.options.background)
    options = dataclasses.replace(parts[0].options, background=tuple(background))
    found = Timelines(kept, options, name, [file for part in parts for file in part.files])
    check_totals(name, len(found.labels), 0)
    report_alike(sorted(found.labels))
    return found


class _Reader:
    """Reads one source at a time, and each dataset's videos and metadata only once."""

    def __init__(
        self,
        stated: Mapping[str, Any],
        implied: Mapping[str, Any],
        data: Path | None,
        fold: int | None,
        cache: dict[Any, Any],
    ) -> None:
        self._annotations = cache
        self._stated, self._implied, self._data, self._fold = stated, implied, data, fold
        self._videos: dict[Path, dict[str, Path]] = {}
        self._metadata: dict[Path, dict[str, dict[str, str]]] = {}

    def read(self, source: Source, number: int) -> Timelines:
        if isinstance(source, str | os.PathLike):
            return self._read_path(user_path(source))
        if isinstance(source, Dataset):
            return self._read_dataset(source)
        named = {f"timeline {number}": source} if isinstance(source, Timeline) else source
        if not (
            isinstance(named, Mapping) and all(isinstance(t, Timeline) for t in named.values())
        ):
            raise InputError(
                f"Got a {type(source).__name__} as an input. Give a path, a Dataset, a Timeline "
                "or a dict of timelines by id."
            )
        self._refuse_fold("A timeline")
        recordings = [Labelled(str(name), timeline) for name, timeline in named.items()]
        options = DataOptions.of(self._data, self._implied, **self._stated)
        return self._add_context(Timelines(recordings, options), self._data)

    def _refuse_fold(self, what: object) -> None:
        if self._fold is not None:
            raise InputError(f"{what} is not a dataset, so it has no folds. Leave out `fold`.")

    def _read_dataset(self, dataset: Dataset) -> Timelines:
        chosen = dataset if self._fold is None else dataset.fold(self._fold)[0]
        recordings = [
            Labelled(r.id, r.label_timeline, r.fps is None, tags=r.tags)
            for r in chosen
            if r.label_timeline is not None
        ]
        options = DataOptions.of(None, dataset.options.as_dict(), **self._stated)
        name = dataset.path.resolve().name if dataset.path else "the dataset"
        files = [r.label_file for r in dataset if r.label_file]
        found = Timelines(recordings, options, name, files)
        return self._add_context(found, self._data or dataset.path)

    def _read_path(self, path: Path) -> Timelines:
        if not path.exists():
            raise unreadable(path, FileNotFoundError())
        if is_media(path.name) and not path.is_dir():
            raise InputError(
                f"{path} is not a timeline. Label it with `actline segment`, and give the result."
            )
        if root := assembly101_root(path):
            return self._read_dataset(read_dataset(root, self._stated))
        paths = dataset_label_files(path) if path.is_dir() else []
        is_dataset = bool(paths)
        if not is_dataset:
            self._refuse_fold(path)
            paths = [*filter(_may_hold_labels, label_files(path))] if path.is_dir() else [path]
        if not paths:
            raise InputError(f"{path} holds no annotation file. Give some, or a dataset's folder.")

        root = self._data or _find_home(path)
        options = DataOptions.of(root, self._implied, **self._stated)
        if options.time_unit is not None:
            # Predictions are in seconds, whichever unit the dataset's own tables have.
            own = DataOptions.of(_find_home(path), **self._stated)
            options = dataclasses.replace(options, time_unit=own.time_unit)
        videos = self._find_videos(root)
        known = [file_id(path)] if path.is_file() and file_id(path) in videos else videos
        if (key := (*paths, options.fps, repr(options.reading))) not in self._annotations:
            self._annotations[key] = {
                name: labels.annotation(options.reading)
                for name, labels in labels_by_id(
                    paths, known, options.fps, Faults(), options.reading
                ).items()
            }
        annotations: dict[str, Annotation] = self._annotations[key]
        in_frames = {n for n, a in annotations.items() if not (a.in_seconds or options.fps)}
        if is_dataset and in_frames and in_frames <= find_videos(path).keys():
            return self._read_dataset(read_dataset(path, self._stated))  # at each video's rate
        recordings = [
            Labelled(
                name,
                a.timeline,
                name in in_frames,
                _find_own_video(a),
                tags=a.tags,
                overlapping=a.overlapping,
                partial=a.partial,
            )
            for name, a in annotations.items()
        ]
        if self._fold is not None:
            recordings = _select_training_side(path, recordings, options, self._fold)
        found = Timelines(recordings, options, path.resolve().name, paths)
        return self._add_context(found, root)

    def _find_videos(self, root: Path) -> dict[str, Path]:
        if root not in self._videos:
            self._videos[root] = _list_videos(root)
        return self._videos[root]

    def _add_context(self, found: Timelines, root: Path | None) -> Timelines:
        """Give each recording its video and its metadata from the folder `root`."""
        if root is None:
            return found
        table, videos = root / METADATA, self._find_videos(root)
        if root not in self._metadata:
            self._metadata[root] = read_metadata(table) if table.is_file() else {}
        rows = self._metadata[root]
        recordings = [
            dataclasses.replace(
                one, video=videos.get(one.id, one.video), metadata=rows.get(one.id, {})
            )
            for one in found.recordings
        ]
        files = [*found.files, table] if rows else found.files
        return dataclasses.replace(found, recordings=recordings, files=files)


def _may_hold_labels(path: Path) -> bool:
    is_other = path.name == METADATA or path.suffix.lower() in _NOT_LABELS
    return not (is_other or is_media(path.name))


def _find_home(path: Path) -> Path:
    """Give the dataset that a file or folder of labels lies in, or else its own folder."""
    folder = path if path.is_dir() else path.parent
    return folder.resolve().parent if folder.resolve().name in LABEL_FOLDERS else folder


def _list_videos(root: Path) -> dict[str, Path]:
    beside = {file_id(path): path for path in visible_files(root) if is_video(path)}
    return beside | find_videos(root)


def find_videos_of(annotations: Mapping[str, Annotation], data: Path | None) -> dict[str, Path]:
    """Find the videos of some annotations: in their dataset, beside them, or where they say."""
    folders = {annotation.path.parent for annotation in annotations.values() if annotation.path}
    found = {name: video for name, a in annotations.items() if (video := _find_own_video(a))}
    for root in [data] if data else map(_find_home, folders):
        found |= _list_videos(root)
    return found


def _find_own_video(annotation: Annotation) -> Path | None:
    files = (find_media(annotation, location) for location in annotation.media)
    return next((file for file in files if file and is_video(file)), None)


def _select_training_side(
    root: Path, recordings: Iterable[Labelled], options: DataOptions, fold: int
) -> list[Labelled]:
    by_id = {one.id: one for one in recordings if one.timeline}
    sides: dict[int, list[str]] = {}
    if (root / "splits").is_dir():  # a list may name recordings that have no labels
        splits = read_splits(root / "splits", by_id, Faults(listing=True))
        sides = {number: train for number, (train, _) in splits.items()}
    if not sides:
        stand_ins = [Recording(name, labels=["step"]) for name in sorted(by_id)]
        drawn = draw_folds(stand_ins, options.groups)
        sides = {number: [r.id for r in own.train] for number, own in drawn.items()}
    if fold not in sides:
        raise InputError(
            f"{root} has no fold {fold}. "
            + (f"Its folds are {format_list(sides, 10)}." if sides else "Leave out `fold`.")
        )
    return [by_id[name] for name in sides[fold]]


def read_metadata(path: Path) -> dict[str, dict[str, str]]:
    """Read `recordings.csv`: each row's other cells, under the id, file name or path in it."""
    table = find_table(path, read_text(path), lambda names: not set(names).isdisjoint(_ID_COLUMNS))
    if table is None:
        notice(f"{path} is not read, since it needs a column 'recording' and at least one more.")
        return {}
    key = table.position("recording", _ID_COLUMNS)
    columns = {i: compose_accents(t) for i, t in enumerate(table.titles) if t and i != key}
    if len(set(columns.values())) < len(columns):
        raise InputError(f"{path}, line {table.line}: two columns have one name. Rename one.")
    found: dict[str, dict[str, str]] = {}
    for line, cells in table.records():
        [row] = as_rows(path, [(line, {"recording": cells[key]})], (), None)
        own = {title: compose_accents(cells[i]) for i, title in columns.items()}
        if found.setdefault(name := row.text("recording"), own) != own:
            raise row.error(f"{name} has a second row, which differs. Keep one of them.")
    return {spell(name): row for spell in (stem, base_name, str) for name, row in found.items()}
