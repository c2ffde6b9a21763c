"""What BORIS's project and its two exports share: events that switch states on and off."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from actline.formats.entry import Entry
from actline.formats.labels import composed
from actline.formats.rows import Row
from actline.limits import MAX_AT_ONCE

NO_SUBJECT = "No focal subject"
_FIX = "Pair its start and stop events in BORIS."

# Of both exports, in their several versions.
OBSERVATION_COLUMNS = {
    "observation": ["observation_id"],
    "subject": ["subject"],
    "media": ["media_file_name", "media_file_path", "media_file"],
    "lengths": ["media_duration_s", "total_length"],
    "offset": ["time_offset_s"],
}


class Mark(NamedTuple):
    time: float
    subject: str
    label: str
    modifiers: object
    kind: str  # start, stop, point, or state if the file doesn't say which end it is
    place: str


def add_marks(entry: Entry, marks: Iterable[Mark], offset: float) -> None:
    """Pair starts with stops. `offset` is what BORIS added to the video's own time."""
    begun: dict[tuple[str, str, str], Mark] = {}
    by_time: dict[tuple[float, str, str, str], list[Mark]] = {}
    for mark in marks:
        subject = composed(mark.subject) or NO_SUBJECT
        mark = mark._replace(
            time=round(mark.time - offset, 9), subject=subject, label=composed(mark.label)
        )
        key = (mark.time, mark.subject, mark.label, repr(mark.modifiers))
        by_time.setdefault(key, []).append(mark)
    for (time, subject, label, modifiers), together in sorted(by_time.items()):
        state = (subject, label, modifiers)
        if len(together) > MAX_AT_ONCE:
            problem = f"{label!r} has more than {MAX_AT_ONCE:,} events at one moment."
            entry.fault(together[0].place, f"{problem} Delete the copies.")
            continue
        while together:
            # Where a state stops and starts again at one instant, the rows come in either order.
            wanted = "stop" if state in begun else "start"
            mark = next((m for m in together if m.kind == wanted), together[0])
            together.remove(mark)
            if mark.kind == "point":
                entry.add(time, time, label, mark.place, subject)
            elif mark.kind == "stop" and state not in begun:
                entry.fault(mark.place, f"{label!r} stops at {time:g} s, but never started. {_FIX}")
            elif state not in begun:
                begun[state] = mark
            elif mark.kind == "start":
                _left_open(entry, begun[state])
                begun[state] = mark
            else:
                first = begun.pop(state)
                entry.add(first.time, time, label, first.place, subject)
    for mark in begun.values():
        _left_open(entry, mark)


def _left_open(entry: Entry, mark: Mark) -> None:
    entry.fault(mark.place, f"{mark.label!r} starts at {mark.time:g} s and never stops. {_FIX}")


def set_media(entry: Entry, files: Mapping[str, float | None]) -> None:
    """`files` are those of the first player, with their lengths."""
    if len(files) > 1:
        entry.playlist = dict(files)
    else:
        entry.media = tuple(files)
    if files and all(files.values()):
        entry.media_s = sum(filter(None, files.values()))


def observations(rows: Sequence[Row], name: str | None = None) -> list[tuple[Entry, list[Row]]]:
    """An export's rows by observation, each with an empty entry that knows its media."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        written = composed(row.cells.get("observation", ""))
        groups.setdefault(written or name, []).append(row)
    found = []
    for own_name, own in groups.items():
        entry = Entry(own_name)
        files = {row.cells.get("media", ""): None for row in own}
        files = {file: None for file in files if file not in ("", "NA")}
        set_media(entry, files)
        lengths = own[0].cells.get("lengths", "")
        if re.search(r"\d;\s*\d", lengths):  # more files, with no events
            entry.media, entry.playlist = (), dict(files)
        elif re.fullmatch(r"\d{1,7}([.,]\d+)?", lengths):
            entry.media_s = float(lengths.replace(",", ".")) or None
        found.append((entry, own))
    return found


def offset_of(row: Row) -> float:
    if row.cells.get("offset", "") in ("", "NA"):
        return 0.0
    # It may be the table's only number with a comma.
    mark = "," if "," in row.cells["offset"] else "."
    return dataclasses.replace(row, decimal_mark=mark).number("offset", signed=True)
