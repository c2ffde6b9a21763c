"""Annotation files in and out. A format is one module and one line of `FORMATS`."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from actline.errors import InputError, listed, log, notice
from actline.files import StrPath, write_text
from actline.formats import (
    activitynet,
    audacity,
    boris,
    boris_aggregated,
    boris_tabular,
    breakfast,
    cholec80,
    cvat,
    elan,
    elan_tab,
    epic_kitchens,
    frame_labels,
    jigsaws,
    label_studio,
    mstcn_results,
    one_hot,
    salads,
    segments_csv,
    srt,
    tags_csv,
    timeline_json,
    via,
    via_csv,
    webvtt,
)
from actline.formats.annotation import Annotation
from actline.formats.annotation_file import AnnotationFile, Reading
from actline.formats.entry import Entry
from actline.formats.source import Source, open_sources
from actline.formats.table import find_table
from actline.formats.writing import report_lost_tags
from actline.settings import Positive, checked_value, choose
from actline.timeline import Timeline, rate_needed


@dataclass(frozen=True)
class Format:
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[Entry]]
    write: Callable[[Annotation, Path, float | None], str] | None = None
    suffix: str | None = None  # of the files that we write
    own_fps: float | None = None  # of the dataset that the format comes from


# Tried in order, so the formats that are surest of themselves come first.
_DOCUMENTS = {
    "elan": Format(elan.recognises, elan.read, elan.write, ".eaf"),
    "cvat": Format(cvat.recognises, cvat.read),
    "boris": Format(boris.recognises, boris.read, boris.write, ".boris"),
    "via": Format(via.recognises, via.read),
    "json": Format(timeline_json.recognises, timeline_json.read, timeline_json.write, ".json"),
    "label-studio": Format(label_studio.recognises, label_studio.read, label_studio.write, ".json"),
    "activitynet": Format(activitynet.recognises, activitynet.read),
}
FORMATS = _DOCUMENTS | {
    "webvtt": Format(webvtt.recognises, webvtt.read, webvtt.write, ".vtt"),
    "srt": Format(srt.recognises, srt.read, srt.write, ".srt"),
    "mstcn": Format(mstcn_results.recognises, mstcn_results.read),
    "via-csv": Format(via_csv.recognises, via_csv.read),
    "boris-aggregated": Format(boris_aggregated.recognises, boris_aggregated.read),
    "boris-tabular": Format(boris_tabular.recognises, boris_tabular.read),
    "epic-kitchens": Format(epic_kitchens.recognises, epic_kitchens.read),
    "csv": Format(segments_csv.recognises, segments_csv.read, segments_csv.write, ".csv"),
    "tags": Format(tags_csv.recognises, tags_csv.read),
    "cholec80": Format(cholec80.recognises, cholec80.read, own_fps=25),
    "one-hot": Format(one_hot.recognises, one_hot.read),
    "elan-tab": Format(elan_tab.recognises, elan_tab.read),
    "breakfast": Format(breakfast.recognises, breakfast.read, own_fps=15),
    "jigsaws": Format(jigsaws.recognises, jigsaws.read, own_fps=30),
    "50salads": Format(salads.recognises, salads.read, own_fps=30),
    "audacity": Format(audacity.recognises, audacity.read),
    "frames": Format(frame_labels.recognises, frame_labels.read, frame_labels.write, ".txt"),
}
WRITABLE = {name: chosen for name, chosen in FORMATS.items() if chosen.write}


def read_timeline(
    path: StrPath,
    *,
    fps: float | None = None,
    track: str | Sequence[str] | None = None,
    recording: str | None = None,
    overlaps: str | None = None,
    points: str | None = None,
) -> Timeline:
    """Read an annotation file, recognised by its content. `fps` is for files that count frames.

    `track` and `recording` choose within a file that has several. `overlaps` is "later",
    "earlier" or "combine". With `points` "starts", each point event starts a step.
    """
    reading = Reading.of(track=track, overlaps=overlaps, points=points)
    file = read_file(Path(path), fps)
    entry = file.entry(recording)
    check_in_seconds(file, entry, fps)
    return file.annotation(entry, reading).timeline


def write_timeline(
    timeline: Timeline, path: StrPath, *, fps: float | None = None, to: str | None = None
) -> None:
    """Write the format named `to`, or that of the file's suffix. `.txt` is a label a frame."""
    write_annotation(Annotation(timeline), Path(path), fps, to)


def read_annotation(path: Path, fps: float | None) -> Annotation:
    """The only timeline in a file. With no rate, one that counts frames stays in frames."""
    file = read_file(path, fps)
    return file.annotation(file.entry(None), Reading())


def read_file(path: Path, fps: float | None) -> AnnotationFile:
    """Every recording and track in a file, as it stands."""
    sources = open_sources(path, checked_value(fps, Positive | None, "--fps"))
    named = [(source, name) for source in sources if (name := _format_of(source))]
    if not named:
        raise _unknown(sources[0])
    if skipped := [s.sheet for s in sources if all(s is not source for source, _ in named)]:
        notice(f"{path}: sheets with no table of annotations are left out ({listed(skipped)}).")
    entries = []
    for source, name in named:
        for entry in _entries(source, name):
            entry.id = entry.id or (source.sheet if named[1:] else None)
            entries.append(entry)
    seen: Counter[str | None] = Counter()
    for entry in entries:  # so that --recording can tell any two apart
        seen[entry.id] += 1
        if seen[entry.id] > 1:
            entry.id = f"{entry.id} #{seen[entry.id]}"
    return AnnotationFile(path, named[0][1], tuple(entries or [Entry()]))


def check_in_seconds(file: AnnotationFile, entry: Entry, fps: float | None) -> None:
    if entry.counts_frames and fps is None:
        own = FORMATS[file.format].own_fps
        hint = f" In the {file.format} dataset it is {own:g}." if own else ""
        raise InputError(
            f"{rate_needed(f'{file.path} counts frames, so reading it in seconds')}{hint}"
        )


def write_annotation(annotation: Annotation, path: Path, fps: float | None, to: str | None) -> None:
    """With no rate, labels that count frames can still be written as frames, and nothing else."""
    name = format_to_write(path, to)
    if checked_value(fps, Positive | None, "--fps") is None:
        if name == "frames" and annotation.in_seconds:
            raise rate_needed(f"Writing a label for each frame to {path}")
        if name != "frames" and not annotation.in_seconds:
            raise rate_needed(f"Writing seconds to {path}")
    if path.is_file():
        _check_replaceable(path)
    if name == "frames":
        report_lost_tags(annotation.tags, path, "it has only a label for each frame")
    write = FORMATS[name].write
    assert write is not None
    write_text(path, write(annotation, path, fps))


def format_to_write(path: Path, to: str | None) -> str:
    suffix = path.suffix.lower()
    implied = next((name for name, chosen in WRITABLE.items() if chosen.suffix == suffix), None)
    if to is not None:
        own = choose("format to write", to, WRITABLE).suffix
        if implied not in (None, "frames") and own != suffix:
            raise InputError(f"--to {to} writes {own} files, and {path} is not one. Change either.")
        return to
    if implied is None:
        suffixes = ", ".join(sorted({str(chosen.suffix) for chosen in WRITABLE.values()}))
        raise InputError(
            f"{path}: can't tell which format to write. End the name in one of {suffixes}, "
            "or name the format with --to."
        )
    return implied


def _format_of(source: Source) -> str | None:
    if frame_labels.is_obvious(source):  # a dataset may have thousands
        return "frames"
    is_document = source.xml is not None or source.json is not None
    candidates = _DOCUMENTS if is_document else FORMATS
    return next((name for name, chosen in candidates.items() if chosen.recognises(source)), None)


def _entries(source: Source, name: str) -> list[Entry]:
    try:
        return FORMATS[name].read(source)
    except InputError:
        raise
    # Readers take a tool's own structure for granted, which an edit by hand can break anywhere.
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{source.path} looks like {name}, but isn't as that tool writes it: {cause}. "
            "Export it again."
        ) from None


def _unknown(source: Source) -> InputError:
    first_line = source.text.strip().partition("\n")[0][:60]
    if first_line.startswith("scorer"):
        return InputError(
            f"{source.path} holds DeepLabCut poses, which are features, not annotations. "
            "Give the file that names the behaviours."
        )
    table = find_table(source.path, source.text, lambda h: len(segments_csv.missing_columns(h)) < 3)
    if table and source.xml is None and source.json is None:
        missing = " or ".join(map(repr, segments_csv.missing_columns(table.header)))
        return source.error(
            table.line,
            f"it is in no format that actline reads: of the columns {listed(table.titles, 8)}, "
            f"none is known as {missing}. Name them start, end and label (in seconds), or "
            "start_frame, end_frame and label.",
        )
    return InputError(
        f"{source.path} is in no format that actline reads: it begins {first_line!r}. Give an "
        "annotation tool's own file, a table with the header start,end,label (in seconds) or "
        "start_frame,end_frame,label, or a .txt file with one label for each frame."
    )


def _check_replaceable(path: Path) -> None:
    """actline writes one track of one recording, so a file with more is somebody's project."""
    entries: Sequence[Entry] = ()
    was_disabled, log.disabled = log.disabled, True  # its notices are about a file that will go
    try:
        with contextlib.suppress(InputError):
            entries = read_file(path, 24).entries  # any rate will do
    finally:
        log.disabled = was_disabled
    if sum(bool(entry.tracks[name]) for entry in entries for name in entry.main_tracks) > 1:
        raise InputError(
            f"{path} holds several recordings or tracks, which would be lost. Write a new file."
        )
