"""Recognises an annotation file by its content, and reads it."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from actline.errors import InputError, format_list, notice
from actline.files import StrPath, user_path
from actline.formats import frame_labels
from actline.formats.annotation import (
    SURROGATE,
    Entry,
    TooManySegments,
    compose_accents,
    report_alike,
)
from actline.formats.annotation_file import AnnotationFile, Reading
from actline.formats.catalogue import DOCUMENTS, FORMATS
from actline.formats.columns import list_missing_columns
from actline.formats.media import base_name
from actline.formats.source import Source, open_sources
from actline.formats.table import Table, find_table
from actline.limits import MAX_SEGMENTS
from actline.settings import Rate, check_value
from actline.timeline import Timeline, rate_needed


def read_timeline(
    path: StrPath,
    *,
    fps: float | None = None,
    track: str | Sequence[str] | None = None,
    recording: str | None = None,
    overlaps: str | None = None,
    points: str | None = None,
    columns: Mapping[str, str | int] | str | None = None,
    time_unit: str | None = None,
) -> Timeline:
    """Read an annotation file of any supported tool. Its format is recognised from its content.

    Args:
        path: The file.
        fps: The frames a second, for a file that counts frames.
        track: The tier or subject to read from a file that has several, or a list of them to join.
        recording: The recording to read from a file that has several.
        overlaps: What to do where segments overlap: keep the "later" or the "earlier" one, or
            "combine" their labels. By default an overlap is refused.
        points: With "starts", each point event starts a step that lasts until the next one.
        columns: What a plain table's columns are, by name or number, such as
            `{"start": "Beginn", "label": 3}`. By default they are found by their names and cells.
        time_unit: The unit of a table's times, where it states none: "s", "ms", "us", "ns", "min",
            "h", "frames", "h:mm", "m:ss" or "m:ss:ff".

    Example:
        `actline.read_timeline("tea.eaf", track="steps")`
    """
    reading = Reading.of(
        track=track, overlaps=overlaps, points=points, columns=columns, time_unit=time_unit
    )
    file = read_file(user_path(path), fps, reading)
    entry = file.entry(recording)
    check_in_seconds(file, entry, fps)
    return file.annotation(entry, reading).timeline


def read_file(path: Path, fps: float | None, reading: Reading | None = None) -> AnnotationFile:
    """Every recording and track in a file, as it stands."""
    sources = open_sources(path, check_value(fps, Rate | None, "`fps`"))
    if reading is not None:
        columns, unit = reading.columns or {}, reading.time_unit
        sources = [dataclasses.replace(s, columns=columns, time_unit=unit) for s in sources]
    named = [(source, name) for source in sources if (name := format_of(source))]
    if not named:
        raise _explain_unknown_format(sources[0])
    if skipped := [s.sheet for s in sources if all(s is not source for source, _ in named)]:
        notice(
            f"{path}: sheets with no table of annotations are left out ({format_list(skipped)})."
        )
    entries = []
    for source, name in named:
        for entry in _entries(source, name):
            entry.id = entry.id or (source.sheet if named[1:] else None)
            entry.id = entry.id and compose_accents(entry.id)
            entries.append(entry)
    report_alike((entry.id for entry in entries if entry.id), f"recordings of {path}")
    report_alike((track for entry in entries for track in entry.tracks), f"tracks of {path}")
    seen: Counter[str | None] = Counter()
    for entry in entries:  # so that --recording can tell any two apart
        if entries[1:] and not entry.id:
            entry.id = base_name(entry.media[0]) if entry.media else "unnamed"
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


def format_of(source: Source) -> str | None:
    if frame_labels.is_obvious(source):  # a dataset may have thousands
        return "frames"
    is_document = source.xml is not None or source.json is not None
    candidates = DOCUMENTS if is_document else FORMATS
    return next((name for name, chosen in candidates.items() if chosen.recognises(source)), None)


def _entries(source: Source, name: str) -> list[Entry]:
    try:
        entries = FORMATS[name].read(source)
        for entry in entries:
            _check(entry, source.path)
    except InputError:
        raise
    except TooManySegments:
        raise InputError(
            f"{source.path} has more than {MAX_SEGMENTS:,} segments in one track, which is "
            "actline's limit. Split the recording."
        ) from None
    # Readers take a tool's own structure for granted, which an edit by hand can break anywhere.
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{source.path} looks like {name}, but isn't as that tool writes it: {_cause(error)}. "
            "Export it again."
        ) from None
    return entries


def _cause(error: Exception) -> str:
    if isinstance(error, TypeError | AttributeError):  # whose words are for programmers
        return "a value is empty, or of the wrong kind"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


def _check(entry: Entry, path: Path) -> None:
    """What `Entry.add` doesn't see."""
    labels = {event.label for events in entry.tracks.values() for event in events}
    names = (entry.id or "", *entry.media, *entry.playlist, *entry.tracks, *sorted(labels))
    if broken := next(filter(SURROGATE.search, names), None):
        raise InputError(f"{path}: {broken!a} holds half a character. Type it again.")
    for end in filter(None, (entry.duration, entry.media_s, *entry.playlist.values())):
        if not end > 0:
            entry.fault("", f"it says that the recording lasts {end:g} s. Correct that.")
        elif problem := entry.beyond_limits(end):
            entry.fault("", f"it says that the recording ends {problem}")


def _explain_unknown_format(source: Source) -> InputError:
    first_line = source.text.strip().partition("\n")[0][:60]
    if first_line.startswith(("scorer", "track,frame_idx")):
        tool = "DeepLabCut" if first_line.startswith("scorer") else "SLEAP"
        return InputError(
            f"{source.path} holds {tool} poses, which are features, not annotations. "
            "Give the file that names the behaviours."
        )
    table = _nearest_table(source)
    if table and source.xml is None and source.json is None:
        missing = " or ".join(map(repr, list_missing_columns(table.header) or ["start"]))
        titles = format_list(filter(None, table.titles), 8)
        return source.error(
            table.line,
            f"it is in no format that actline reads: of the columns {titles}, "
            f"none is known as {missing}. Name them start, end and label, or say which they "
            "are, as in `columns='start=2,end=3,label=1'`.",
        )
    return InputError(
        f"{source.path} is in no format that actline reads: it begins {first_line!r}. Give an "
        "annotation tool's own file, a table with the header start,end,label (in seconds) or "
        "start_frame,end_frame,label, or a .txt file with one label for each frame."
    )


def _nearest_table(source: Source) -> Table | None:
    """Under the first line that has several names, one of them known: not under a title."""

    def fits(header: Sequence[str]) -> bool:
        return sum(map(bool, header)) > 1 and len(list_missing_columns(header)) < 3

    return find_table(source.path, source.text, fits)
