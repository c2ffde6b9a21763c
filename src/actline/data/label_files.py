"""Finds the annotation files in a folder, and which recording each part of them is for."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from actline.errors import Faults, InputError, format_list, notice
from actline.files import visible_files
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry, compose_accents
from actline.formats.annotation_file import AnnotationFile, Reading, id_names, media_names
from actline.formats.boris import NO_SUBJECT
from actline.formats.media import as_id, base_name, is_media, leads_outside, stem
from actline.formats.reading import read_file

LABEL_FOLDERS = ("groundTruth", "annotations")
# The ending of a table that takes the place of any other labels of its recording, so that the
# labelling page need never write another tool's file. No option changes how it is read.
CORRECTED = ".corrected.csv"

# ELAN's settings, templates and backups, other tools' backups, and 50 Salads' clocks.
_COMPANION = re.compile(r".*\.(pfsx?|etf|eaf\.\d+|bak|backup)|timestamps-\d+-\d+\.txt", re.I)


@dataclass(frozen=True)
class Labels:
    """One recording's part of a file."""

    file: AnnotationFile
    entry: Entry

    @property
    def shares_file(self) -> bool:
        return len(self.file.entries) > 1

    def annotation(
        self, reading: Reading, *, ends_later: bool = False, has_clock: bool = False
    ) -> Annotation:
        """One choice of tracks serves many files, and not each of them has every track."""
        if is_correction(self.file.path):
            reading = Reading()
        elif wanted := reading.track:
            known = self.file.track_names()
            present = tuple(name for name in wanted if name in known)
            if known in ([DEFAULT_TRACK], [NO_SUBJECT]):
                reading = dataclasses.replace(reading, track=None)
            elif present:
                for name in sorted(set(wanted) - set(present)):
                    notice(f"Some annotation files have no track {name!r}.")
                reading = dataclasses.replace(reading, track=present)
        return self.file.annotation(self.entry, reading, ends_later=ends_later, has_clock=has_clock)


def assembly101_root(path: Path) -> Path | None:
    """The Assembly101 dataset, if `path` is its folder or that of its labels."""
    root = path.parent if path.name == "coarse_labels" else path
    return root if (root / "coarse_labels").is_dir() else None


def dataset_label_files(root: Path) -> list[Path]:
    """Less any media, which ELAN likes to have beside its files."""
    folders = (root / name for name in LABEL_FOLDERS if (root / name).is_dir())
    return [path for folder in folders for path in label_files(folder) if not is_media(path.name)]


def label_files(folder: Path) -> list[Path]:
    return [p for p in visible_files(folder) if not (_is_note(p) or _COMPANION.fullmatch(p.name))]


def is_correction(path: Path | None) -> bool:
    return path is not None and path.name.endswith(CORRECTED)


def file_id(path: Path) -> str:
    if is_correction(path):
        return compose_accents(path.name.removesuffix(CORRECTED))
    path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    # Prediction files often have no extension, and their ids may hold dots.
    has_extension = re.fullmatch(r"\.([A-Za-z][A-Za-z0-9]{1,5}|3gp)", path.suffix)
    return compose_accents(path.stem if has_extension else path.name)


def files_by_id(
    paths: Iterable[Path], id_of: Callable[[Path], str] = file_id, faults: Faults | None = None
) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if _is_note(path):
            continue
        if (name := id_of(path)) in files:
            both = f"{files[name]} and {path} are both for {name}. Keep one of them."
            (faults or Faults()).add(InputError(both), name)
        files.setdefault(name, path)
    return files


def labels_by_id(
    paths: Iterable[Path],
    known: Collection[str],
    fps: float | None,
    faults: Faults,
    reading: Reading | None = None,
) -> dict[str, Labels]:
    """Each recording in the files, under the `known` id that it matches, or else its own name.

    A file for one recording goes by its own name first. Then come the media's name, and the id.
    """
    found: dict[str, Labels] = {}
    alike = defaultdict(list)
    for name in known:
        alike[_plain(name)].append(name)
    nearly = {plain: names[0] for plain, names in alike.items() if plain and not names[1:]}
    for path in sorted(paths, key=lambda path: not is_correction(path)):
        with faults.collect(file_id(path)):
            file = read_file(path, fps, None if is_correction(path) else reading)
            for name, labels in _name_entries(file, known, nearly):
                if name in found and is_correction(found[name].file.path):
                    notice(f"{found[name].file.path} is read in place of {path.name}.")
                elif name in found:
                    both = " and ".join(x.file.where(x.entry) for x in (found[name], labels))
                    faults.add(InputError(f"{both} are both for {name}. Keep one of them."), name)
                found.setdefault(name, labels)
    return found


def _name_entries(
    file: AnnotationFile, known: Collection[str], nearly: Mapping[str, str]
) -> Iterator[tuple[str, Labels]]:
    own = [] if file.entries[1:] else [file_id(file.path), as_id(file_id(file.path))]
    for entry in file.entries:
        if entry.is_empty and not own:
            continue  # such as a task that nobody has started
        names = [*own, *media_names(entry), *id_names(entry)]
        if match := next((name for name in names if name in known), None):
            _report_other_video(file, entry, match, known)
            yield match, Labels(file, entry)
        elif any(stem(video) in known for video in entry.playlist):
            for video, part in _cut_by_video(file, entry):
                yield stem(video), Labels(file, part)
        elif match := next(filter(None, map(nearly.get, map(_plain, names))), None):
            notice(
                f"{file.where(entry)} is taken to be for {match}, whose name is nearly the same."
            )
            yield match, Labels(file, entry)
        else:
            name = own[0] if own else as_id(entry.id or file_id(file.path))
            yield base_name(name) if leads_outside(name) else name, Labels(file, entry)


def _report_other_video(
    file: AnnotationFile, entry: Entry, match: str, known: Collection[str]
) -> None:
    """A file that was copied as a template, or renamed by mistake, still names its own video."""
    inside = [*media_names(entry), *id_names(entry)]
    if match not in inside and (other := next((n for n in inside if n in known), None)):
        notice(
            f"{file.path} is read for {match}, by its name, but says inside that it is for "
            f"{other}. If it is, rename the file."
        )


def _plain(name: str) -> str:
    """Windows ignores case, and Label Studio stores 'my clip (1)' as 'my_clip_1'."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_")).casefold()


def _cut_by_video(file: AnnotationFile, entry: Entry) -> Iterator[tuple[str, Entry]]:
    """Time runs on across videos that play in turn, and each of them is a recording."""
    start = 0.0
    for video, length in entry.playlist.items():
        if not length:
            raise InputError(
                f"{file.where(entry)} runs across several videos ({format_list(entry.playlist)}), "
                "and doesn't give their lengths. Use the BORIS project, or join the videos into "
                f"one named {entry.id}."
            )
        end = start + length
        tracks = {
            track: [
                e._replace(start=max(e.start - start, 0.0), end=min(e.end, end) - start)
                for e in events
                if e.start < end and (e.end > start or e.start == start)
            ]
            for track, events in entry.tracks.items()
        }
        part = dataclasses.replace(
            entry, media=(video,), playlist={}, tracks=tracks, media_s=length
        )
        yield video, part
        start = end


def _is_note(path: Path) -> bool:
    return path.stem.upper() in ("README", "LICENSE", "LICENCE")
