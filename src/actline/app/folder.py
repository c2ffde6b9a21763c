"""A dataset folder as the page reads and edits it. Its files are the only state."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit

from actline.data.dataset import Dataset
from actline.data.features import Features
from actline.data.folder import Contents, read_mapping
from actline.data.folds import id_of
from actline.data.label_files import (
    CORRECTED,
    dataset_label_files,
    file_id,
    is_correction,
    labels_by_id,
)
from actline.data.options import DataOptions, check_data_options
from actline.data.stream_files import find_streams
from actline.data.videos import read_footage
from actline.errors import Faults, InputError, format_count, format_list, silence_notices
from actline.files import read_text, sole_writer, visible_files, write_text
from actline.formats.annotation import Annotation, compose_accents
from actline.formats.plain_csv import UNLABELLED_ROW, format_partial_table, read_tags
from actline.timeline import (
    BACKGROUND,
    Segment,
    Tag,
    Timeline,
    rate_needed,
    with_gaps_labelled,
    with_holes,
)
from actline.video.cache import cache_folder
from actline.video.probe import Video, is_video, probe

SETTINGS = ("extractor", "fps", "track")  # the options of actline.toml that the page can set
_LONGEST_NAME = 100


class Conflict(InputError):
    """The labels on disk are no longer those that an edit began from."""


@dataclass(frozen=True)
class Opened:
    """One recording, in seconds. Time that no segment covers is unlabelled."""

    timeline: Timeline  # which lasts as long as the recording
    tags: Sequence[Tag]
    fps: float
    video: Video | None
    features: Features | None
    version: str
    source: Path | None  # another tool's file, which holds or held the labels


@dataclass(frozen=True)
class _File:
    """What a file of labels held when it was last read."""

    stamp: object
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    digests: Mapping[str, str] = field(default_factory=dict)
    faults: Mapping[str, str] = field(default_factory=dict)  # by recording
    is_plain: bool = False  # whether writing it anew would lose nothing


class LabelFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.options = DataOptions()
        self.inputs: dict[str, Path] = {}  # by id, the file to give a model
        self.videos: dict[str, Path] = {}
        self._lock = threading.RLock()
        self._paths: list[Path] = []  # of labels
        self._files: dict[Path, _File] = {}
        self._read_with: object = None
        self._tags: tuple[object, dict[str, list[tuple[Tag, int]]]] = (None, {})  # with their lines
        self._feature_paths: list[Path] = []
        self._dataset: tuple[set[Any], Dataset, Contents, Faults] | None = None
        self._late: set[str] = set()  # the opened recordings whose clock doesn't start at 0
        self._broken: dict[str, object] = {}  # the stamps of videos that failed to open

    # --- Reading.

    @contextlib.contextmanager
    def _look(self) -> Iterator[None]:
        """List the folder again, and keep other threads from it for the block."""
        with self._lock, silence_notices():
            self.options = DataOptions.of(self.root)
            self._paths = dataset_label_files(self.root)
            streams = find_streams(self.root, self._paths, self.options, Faults(listing=True))
            used = [next(iter(stream.sets.values())) for stream in streams.used]
            self.videos, self.inputs = streams.videos, streams.videos | (used[0] if used else {})
            self._feature_paths = [p for files in used for p in files.values() if not is_video(p)]
            if (read_with := (repr(self.options), [*self.inputs])) != self._read_with:
                self._files, self._tags, self._dataset = {}, (None, {}), None
                self._read_with = read_with
            self._files = {path: self._files[path] for path in self._paths if path in self._files}
            self._read_tags()
            yield

    def survey(self, seconds: float) -> dict[str, Any]:
        """Describe the folder, reading changed files for no longer than `seconds`."""
        with self._look():
            return self._survey(seconds)

    def _survey(self, seconds: float) -> dict[str, Any]:
        unread = {file_id(path) for path in self._read(self._paths, seconds)}
        sources, recordings = self._index(), []
        for name in sorted(self.inputs):
            own = sources.get(name, [])
            state = "unread" if name in unread else self._describe(name, own)
            recordings.append({"id": name, "state": state, "version": self._version(name, own)})
        of_files = (pair for file in self._files.values() for pair in file.faults.items())
        faults = [fault for name, fault in of_files if name not in self.inputs]
        if aside := [p.name for p in visible_files(self.root) if p.suffix in (".eaf", ".boris")]:
            faults.append(
                f"Not shown: {format_list(aside, 3)}. Labels are read from a folder named "
                "“annotations” inside this one."
            )
        return {
            "recordings": recordings,
            "unread": len(unread),
            "steps": self._list_steps(),
            "pause": self.pause,
            "loose": len(self._list_loose()),
            "faults": faults,
            "writable": all(
                os.access(path, os.W_OK) or not path.exists()
                for path in (self.root, self.root / "annotations")
            ),
            "settings": {name: getattr(self.options, name) for name in SETTINGS},
            "filmed": bool(self.videos) and not self._feature_paths,
        }

    @property
    def pause(self) -> str:
        """The label for time in which no step is going on."""
        return next(iter(self.options.background), BACKGROUND)

    def open(self, name: str) -> Opened:
        with self._look():
            self._forget_faults()
            return self._open(name)

    def find_video(self, name: str) -> Path:
        with self._look():
            if name not in self.videos:
                raise InputError(f"{self.root} has no video named {name!r}.")
            return self.videos[name]

    def _open(self, name: str) -> Opened:
        sources = self._find_sources(name)
        annotation, video, features = self._get_annotation(name, sources), None, None
        if name in self.videos:
            try:
                video = probe(self.videos[name])
            except InputError:
                self._broken[name] = _stamp(self.videos[name])
                raise
        if video is not None and is_video(self.inputs[name]):
            duration, fps = video.duration, video.fps
            if annotation is not None:
                paths, given = {name: video.path}, {name: annotation}
                annotation = read_footage(paths, given, self.options, Faults()).annotations[name]
        else:
            dataset, contents = self._read_dataset(name)
            if dataset.fps is None:
                raise rate_needed(f"Showing {self.inputs[name].name} in seconds")
            duration, features = dataset[name].duration, dataset[name].feature_source
            fps = video.fps if video else dataset.fps
            if features is not None and features.clock_start:
                self._late.add(name)
            if annotation is not None and not self._is_own(sources[0], name):
                annotation = contents.annotations[name]  # which follows the features' clock

        timeline = (annotation.timeline if annotation else Timeline()).until(duration)
        if annotation and timeline and not annotation.partial and self.options.gap_label:
            timeline = with_gaps_labelled(timeline, self.options.gap_label, fps)
            timeline = with_holes(timeline, annotation.unlabelled)
        tags = {*(annotation.tags if annotation else ()), *self._get_listed_tags(name)}
        source = next((path for path in sources if not self._is_own(path, name)), None)
        version = self._version(name, sources)
        return Opened(timeline, sorted(tags), fps, video, features, version, source)

    def _read(self, paths: Iterable[Path], seconds: float = math.inf) -> list[Path]:
        """Read those files that have changed. Give those for which there was no time."""
        deadline, left = time.monotonic() + seconds, []
        for path in paths:
            stamp = _stamp(path)
            if path in self._files and self._files[path].stamp == stamp:
                continue
            if time.monotonic() > deadline:
                left.append(path)
            else:
                self._files[path] = self._read_file(path, stamp)
        return left

    def _forget_faults(self) -> None:
        """A file that another program had locked is readable again without having changed."""
        self._files = {path: file for path, file in self._files.items() if not file.faults}

    def _read_file(self, path: Path, stamp: object) -> _File:
        own, reading = file_id(path), self.options.reading
        known = [own] if own in self.inputs else self.inputs
        try:
            found = labels_by_id([path], known, self.options.fps, Faults(), reading)
            is_plain = path.suffix == ".csv" and read_text(path).startswith("start,end,label\n")
        except InputError as error:
            return _File(stamp, faults={own: str(error)})
        annotations, faults = {}, {}
        for name, labels in found.items():
            try:
                annotations[name] = labels.annotation(reading, ends_later=True, has_clock=True)
            except InputError as error:
                faults[name] = str(error)
        digests = {name: _digest(a.timeline.segments, a.tags) for name, a in annotations.items()}
        return _File(stamp, annotations, digests, faults, is_plain)

    def _read_tags(self) -> None:
        path = self.root / "tags.csv"
        if (stamp := _stamp(path)) != self._tags[0]:
            found = defaultdict(list)
            for written, tag, row in read_tags(path) if stamp else ():
                found[id_of(written, self.inputs) or written].append((tag, row.line))
            self._tags = stamp, dict(found)

    def _read_dataset(self, name: str) -> tuple[Dataset, Contents]:
        """Feature files are understood only together: which axis is time, and at what rate."""
        others = [path for path in self._find_sources(name)[:1] if not self._is_own(path, name)]
        needed = {(path, _stamp(path)) for path in (*self._feature_paths, *others)}
        if self._dataset is None or not needed <= self._dataset[0]:
            stamps = needed | {(path, _stamp(path)) for path in self._paths}
            faults = Faults(listing=True)
            self._dataset = stamps, *Dataset.read(self.root, {}, faults), faults
        _, dataset, contents, faults = self._dataset
        is_usable = any(r.id == name and r.feature_source is not None for r in dataset)
        if not is_usable or (others and name not in contents.annotations):
            raise InputError(next((f for f in faults.found if name in f), " ".join(faults.found)))
        return dataset, contents

    def _index(self) -> dict[str, list[Path]]:
        """Give the files that speak of each recording. A correction comes first."""
        sources = defaultdict(list)
        for path in sorted(self._files, key=lambda path: not is_correction(path)):
            for name in (*self._files[path].annotations, *self._files[path].faults):
                sources[name].append(path)
        return sources

    def _find_sources(self, name: str) -> list[Path]:
        """A file that is named for another recording needn't be read for this one."""
        if name not in self.inputs:
            raise InputError(f"{self.root} has no recording {name!r}. Reload the page.")
        self._read(p for p in self._paths if file_id(p) == name or file_id(p) not in self.inputs)
        return self._index().get(name, [])

    def _get_annotation(self, name: str, sources: Sequence[Path]) -> Annotation | None:
        if not sources:
            return None
        if sources[1:] and not is_correction(sources[0]):
            raise InputError(f"{sources[0]} and {sources[1]} are both for {name}. Keep one.")
        if fault := self._files[sources[0]].faults.get(name):
            raise InputError(fault)
        return self._files[sources[0]].annotations[name]

    def _get_listed_tags(self, name: str) -> list[Tag]:
        return [tag for tag, _ in self._tags[1].get(name, ())]

    def _version(self, name: str, sources: Sequence[Path]) -> str:
        digests = [self._files[path].digests.get(name) for path in sources[:1]]
        return _digest(digests, self._get_listed_tags(name))

    def _describe(self, name: str, sources: Sequence[Path]) -> str:
        if name in self._broken and self._broken[name] == _stamp(self.inputs[name]):
            return "fault"
        try:
            annotation = self._get_annotation(name, sources)
        except InputError:
            return "fault"
        if annotation is not None and annotation.timeline:
            return "partial" if annotation.partial else "labelled"
        return "tagged" if (annotation and annotation.tags) or name in self._tags[1] else "empty"

    def _is_own(self, path: Path, name: str) -> bool:
        """Say whether the page may write a file: it must be a table of the page's own kind."""
        is_named = path.parent.name == "annotations" and file_id(path) == name
        is_literal = is_correction(path) or self._is_literal(name)
        return is_named and self._files[path].is_plain and is_literal

    def _is_literal(self, name: str) -> bool:
        """Say whether a plain table would be read as seconds from the start, with its tags."""
        options = self.options
        is_changed = options.time_unit or options.overlaps or options.points == "starts"
        is_anothers = is_correction(Path(f"{name}.csv"))  # a video named "a.corrected.mp4"
        return not (is_changed or is_anothers) and name not in self._late

    def _list_labels(self) -> dict[str, list[str]]:
        """Give the recordings that use each label."""
        users = defaultdict(list)
        for name, sources in self._index().items():
            annotation = self._files[sources[0]].annotations.get(name)
            for label in annotation.labels if annotation else ():
                users[label].append(name)
        for name in self._tags[1]:
            for label in {tag.label for tag in self._get_listed_tags(name)}:
                users[label].append(name)
        return users

    def _list_declared(self) -> list[str]:
        mapping = self.root / "mapping.txt"
        return list(read_mapping(mapping)) if mapping.exists() else []

    def _list_steps(self) -> list[str]:
        steps = dict.fromkeys((*self._list_declared(), *sorted(self._list_labels())))
        return [step for step in steps if step != self.pause]

    def _list_loose(self) -> list[Path]:
        return [path for path in visible_files(self.root) if is_video(path)]

    # --- Writing.

    @contextlib.contextmanager
    def _write(self) -> Iterator[None]:
        """Keep other servers from the folder too. The lock lies in the cache, out of sight."""
        with sole_writer(cache_folder() / "locks" / _digest(self.root.resolve())), self._look():
            try:
                yield
            except OSError as error:
                raise InputError(explain_unwritable(error, self.root)) from None

    def save(self, name: str, version: str, timeline: Timeline, tags: Sequence[Tag]) -> str:
        """Replace a recording's labels, if they are still those of `version`. Give the new one."""
        with self._write():
            if self._version(name, self._find_sources(name)) != version:
                raise Conflict(f"The labels of {name} were changed in another tab or program.")
            used = {*timeline.labels, *(tag.label for tag in tags)}
            if not used <= {*self._list_steps(), self.pause}:
                self._read(self._paths)
            if unknown := used - {*self._list_steps(), self.pause}:
                raise Conflict(f"There is no longer a step named {format_list(sorted(unknown))}.")
            if (declared := self._list_declared()) and not used <= set(declared):
                self._write_steps([*declared, *sorted(used - set(declared))])
            self._write_labels(name, timeline, tags)
            return self._version(name, self._find_sources(name))

    def _write_labels(self, name: str, timeline: Timeline, tags: Sequence[Tag]) -> None:
        sources = self._find_sources(name)
        self._get_annotation(name, sources)  # a file that can't be read is never replaced
        if sources and self._is_own(sources[0], name):
            path = sources[0]
        elif sources and is_correction(sources[0]):
            raise InputError(
                f"{sources[0]} has been given other columns, which saving would lose. Keep only "
                "start,end,label."
            )
        else:
            ending = CORRECTED if sources or not self._is_literal(name) else ".csv"
            path = self.root / "annotations" / f"{name}{ending}"
            if path.exists():
                raise InputError(f"{path} holds something else, which would be lost. Rename it.")
        path.parent.mkdir(exist_ok=True)
        if timeline or tags or is_correction(path):
            write_text(path, format_partial_table(timeline, tags))
        else:
            path.unlink(missing_ok=True)
        self._drop_listed_tags(name)
        self._paths = [*(p for p in self._paths if p != path), *[path] * path.exists()]
        self._files.pop(path, None)

    def _drop_listed_tags(self, name: str) -> None:
        """A recording's tags move from tags.csv to its own file, so that an edit is one write."""
        if dropped := {line for _, line in self._tags[1].get(name, ())}:
            path = self.root / "tags.csv"
            lines = read_text(path).split("\n")
            if not (copy := path.with_name("tags.csv~")).exists():
                write_text(copy, "\n".join(lines))
            starts = sorted(line for own in self._tags[1].values() for _, line in own)
            for start, end in itertools.pairwise([*starts, len(lines) + bool(lines[-1])]):
                if start in dropped and lines[start - 1].count('"') % 2:  # a cell of several lines
                    dropped.update(range(start, end))
            write_text(path, "\n".join(s for n, s in enumerate(lines, 1) if n not in dropped))
            self._read_tags()

    def _write_steps(self, steps: Sequence[str]) -> None:
        path = self.root / "mapping.txt"
        lines = read_text(path).split("\n") if path.exists() else []
        remarks = [line for line in lines if line.startswith("#")]
        if steps:
            numbered = (f"{number} {step}" for number, step in enumerate(steps))
            write_text(path, "\n".join([*remarks, *numbered, ""]))
        else:
            path.unlink(missing_ok=True)

    def _list_all_steps(self) -> list[str]:
        """Give what mapping.txt must hold: every label in use, and what it holds already."""
        self._read(self._paths)
        return list(dict.fromkeys((*self._list_declared(), *sorted(self._list_labels()))))

    def _check_all_read(self, refusal: str) -> None:
        """Labels that can't be read may use any step, and would keep a name that is gone."""
        self._forget_faults()
        self._read(self._paths)
        for name, sources in self._index().items():
            try:
                self._get_annotation(name, sources)
            except InputError as error:
                raise InputError(
                    f"{refusal} until all labels can be read, since they may use it. {error}"
                ) from None

    def add_steps(self, names: Iterable[str]) -> None:
        with self._write():
            added = [_check_name(name) for name in names]
            self._write_steps(list(dict.fromkeys((*self._list_all_steps(), *added))))

    def remove_step(self, step: str) -> None:
        with self._write():
            self._check_all_read(f"“{step}” can't be removed")
            steps = self._list_all_steps()
            if users := self._list_labels().get(step):
                raise InputError(
                    f"“{step}” is used in {format_count(len(users), 'recording')} "
                    f"({format_list(users, 3)}). Relabel it there first."
                )
            self._write_steps([other for other in steps if other != step])

    def rename_step(self, old: str, new: str) -> str:
        """Rename a step in every recording. Onto another step's name, the two become one.

        Both names are listed until the last file is written, so a kill leaves a sound dataset.
        """
        with self._write():
            self._check_all_read(f"“{old}” can't be renamed")
            new, steps = _check_name(new), self._list_all_steps()
            users = self._list_labels().get(old, ())
            if absent := [name for name in users if name not in self.inputs]:
                raise InputError(
                    f"“{old}” is used in the labels of {format_list(absent, 3)}, and this folder "
                    "has no such recording. Put the recording back, or take its labels away."
                )
            opened = {name: self._open(name) for name in users}
            for name in opened:
                for path in self._find_sources(name)[:1]:
                    if not self._is_own(path, name):
                        raise InputError(
                            f"“{old}” is used in {path.name}, which this page never changes. "
                            "Rename it in the program that wrote that file."
                        )

            def rename(item: Any) -> Any:
                return dataclasses.replace(item, label=new) if item.label == old else item

            self._write_steps(list(dict.fromkeys((*steps, new))))
            for name, one in opened.items():
                segments: Iterable[Segment] = map(rename, one.timeline)
                timeline = Timeline(segments, one.timeline.duration)
                self._write_labels(name, timeline, [*map(rename, one.tags)])
            self._write_steps(list(dict.fromkeys(new if s == old else s for s in steps)))
            return new

    def set_options(self, changes: Mapping[str, Any]) -> None:
        """Change actline.toml, keeping its comments. None removes an option."""
        if unknown := changes.keys() - set(SETTINGS):
            raise InputError(f"The page can't set {format_list(unknown)}.")
        check_data_options({k: v for k, v in changes.items() if v is not None}, "Settings")
        with self._write():
            path = self.root / "actline.toml"
            document = tomlkit.parse(read_text(path) if path.exists() else "")
            for name, value in changes.items():
                if value is None:
                    document.pop(name, None)
                else:
                    document[name] = value
            write_text(path, tomlkit.dumps(document))

    def gather_videos(self) -> None:
        """Move the videos that lie in the folder itself into videos/, where a dataset has them."""
        with self._write():
            moves = {path: self.root / "videos" / path.name for path in self._list_loose()}
            if taken := [path.name for path in moves.values() if os.path.lexists(path)]:
                raise InputError(f"videos/ already has {format_list(taken)}. Rename one of each.")
            (self.root / "videos").mkdir(exist_ok=True)
            for path, target in moves.items():
                if path.is_symlink():  # a relative link would break
                    target.symlink_to(path.resolve())
                    path.unlink()
                else:
                    path.rename(target)


def explain_unwritable(error: OSError, root: Path) -> str:
    return (
        f"{error.filename} can't be written: {error.strerror}. Allow changes to {root}, make room "
        "on its disk, or work on a copy of it."
    )


def _check_name(name: str) -> str:
    name = compose_accents(" ".join(name.split()))
    if not 0 < len(name) <= _LONGEST_NAME or any(ord(letter) < 32 for letter in name):
        raise InputError(f"Give the step a name of 1 to {_LONGEST_NAME} ordinary characters.")
    if name[0] in ",;" or name == UNLABELLED_ROW:  # which the files would read as something else
        raise InputError(f"A step can't be named “{name}”. Choose another name.")
    return name


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _digest(*things: object) -> str:
    return hashlib.sha256(ascii(things).encode()).hexdigest()[:16]
