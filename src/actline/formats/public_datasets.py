"""The label files of public datasets, as they are published."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from actline.errors import InputError
from actline.files import read_numbered_lines
from actline.formats.annotation import Entry
from actline.formats.source import Source
from actline.formats.table import (
    FRAME_HEADERS,
    INDEX_HEADERS,
    LABEL_HEADERS,
    Row,
    Table,
    as_rows,
    find_table,
    from_zero,
    has_columns,
    read_rows,
    tab_records,
)
from actline.formats.times import json_seconds

# --- Lines of two whole numbers and a label, as several public datasets have them.


def begins_with(source: Source, pattern: re.Pattern[str]) -> bool:
    """A first line that is repeated is a frame's label, whatever it looks like."""
    lines = [line.strip() for _, line in source.lines(2)]
    return bool(lines) and pattern.fullmatch(lines[0]) is not None and lines[:1] != lines[1:]


def read_numbered_spans(
    source: Source, pattern: re.Pattern[str], example: str
) -> Iterator[tuple[int, int, str, str]]:
    """The two numbers, the label and the place of each line."""
    for number, line in source.lines():
        match = pattern.fullmatch(line.strip())
        if match is None:
            raise source.error(
                number, f"{line.strip()[:40]!r} is not like {example!r}. Correct it."
            )
        yield int(match[1]), int(match[2]), match[3], f"line {number}"


def read_inclusive(source: Source, pattern: re.Pattern[str], example: str) -> list[Entry]:
    """For frames that count from 1, with inclusive ends."""
    entry = Entry.in_frames(source.rate)
    for first, last, label, place in read_numbered_spans(source, pattern, example):
        if first == 0 or last < first:
            entry.fault(place, f"frames {first} to {last} are no range. Count upwards from 1.")
        else:
            entry.add((first - 1) / source.rate, last / source.rate, label, place)
    return [entry]


# --- Breakfast's own label files: `1-30 SIL`.


_BREAKFAST_LINE = re.compile(r"(\d+)-(\d+)\s+(\S.*)")


def is_breakfast(source: Source) -> bool:
    return begins_with(source, _BREAKFAST_LINE)


def read_breakfast(source: Source) -> list[Entry]:
    return read_inclusive(source, _BREAKFAST_LINE, "1-30 SIL")


# --- JIGSAWS' transcriptions: `80 219 G1`.


_JIGSAWS_LINE = re.compile(r"(\d{1,6})\s+(\d{1,6})\s+(G\d+)")


def is_jigsaws(source: Source) -> bool:
    return begins_with(source, _JIGSAWS_LINE)


def read_jigsaws(source: Source) -> list[Entry]:
    return read_inclusive(source, _JIGSAWS_LINE, "80 219 G1")


# --- 50 Salads' own annotations, in ticks of a clock that a second file relates to frames.


_SALADS_LINE = re.compile(r"(\d+)\s+(\d+)\s+(\S+)")
_FIRST_LINE = re.compile(r"\d+\s+[1-9]\d{6,}\s+[a-z_]+")  # too large for a frame number
_FINE = ("_prep", "_core", "_post")


def is_salads(source: Source) -> bool:
    return begins_with(source, _FIRST_LINE)


def read_salads(source: Source) -> list[Entry]:
    name = source.path.stem.removesuffix("-activityAnnotation")
    ticks = _ticks(source, name)
    entry = Entry.in_frames(source.rate)
    entry.id, entry.aliases, entry.tracks = name, (f"rgb-{name}",), {"coarse": [], "fine": []}
    for first, last, label, place in read_numbered_spans(
        source, _SALADS_LINE, "53704269 268768513 cut_tomato_core"
    ):
        if last < ticks[0] or first > ticks[-1]:
            entry.fault(place, f"{label!r} lies outside the video. Check the timestamps file.")
        start, end = (bisect.bisect_left(ticks, tick) / source.rate for tick in (first, last))
        entry.add(start, end, label, place, "fine" if label.endswith(_FINE) else "coarse")
    return [entry]


def _ticks(source: Source, name: str) -> list[int]:
    folder, file = source.path.absolute().parent, f"timestamps-{name}.txt"
    places = (folder / file, folder.parent / "timestamps" / file)
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise InputError(
            f"{source.path} looks like 50 Salads' clock ticks, which can't be read without {file}. "
            "Put that beside it, or in ../timestamps/."
        )
    ticks: list[int] = []
    for number, line in read_numbered_lines(path):
        tick = line.split()[0]
        if not tick.isdecimal() or (ticks and int(tick) < ticks[-1]):
            raise InputError(f"{path}, line {number}: {tick!r} is not the next tick. Restore it.")
        ticks.append(int(tick))
    if not ticks:
        raise InputError(f"{path} is empty. Restore it from the dataset.")
    return ticks


# --- EPIC-KITCHENS' CSV. Its frame columns are passed over, since its videos differ in rate.


_TRACKS = ("verb", "noun", "narration")
_COLUMNS = {
    "recording": ["video_id"],
    "start": ["start_timestamp"],
    "end": ["stop_timestamp"],
} | {track: [track] for track in _TRACKS}


def is_epic_kitchens(source: Source) -> bool:
    return has_columns(source.text, _COLUMNS)


def read_epic_kitchens(source: Source) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for row in read_rows(source.path, source.text, _COLUMNS, ["start", "end"]):
        name, start, end = row.text("recording"), row.seconds("start"), row.seconds("end")
        entry = entries.setdefault(name, Entry(name))
        for track in _TRACKS:
            entry.add(start, end, row.cells[track], row.place, track)
    return list(entries.values()) or [Entry()]


# --- ActivityNet's JSON, and the datasets and prediction files that borrow its layout.


def is_activitynet(source: Source) -> bool:
    return any(
        isinstance(segments := _segments(video), list)
        and any(isinstance(item, dict) and "segment" in item for item in segments)
        for video in _videos(source).values()
    ) or (source.json_has("database") and bool(_videos(source)))


def read_activitynet(source: Source) -> list[Entry]:
    entries = []
    for name, video in _videos(source).items():
        if not isinstance(video, dict | list):
            continue  # such as "version", in a file with no database level
        entry = Entry(name, aliases=(name[2:] if name.startswith("v_") else f"v_{name}",))
        for number, item in enumerate(_segments(video) or (), 1):
            start, end = map(json_seconds, item["segment"])
            label = "" if item["label"] is None else str(item["label"])
            entry.add(start, end, label, f"annotation {number}")
        entries.append(entry)
    return entries


def _videos(source: Source) -> dict[str, Any]:
    document = source.json if isinstance(source.json, dict) else {}
    videos = document.get("database", document.get("results", document))
    return videos if isinstance(videos, dict) else {}


def _segments(video: Any) -> Any:
    return video.get("annotations") if isinstance(video, dict) else video


# --- Cholec80's phases, and other tables of a frame number and its label, at even steps.


_LABELS = (*LABEL_HEADERS, "phase")
_TIMES = ("time", "time_s", "timestamp", "seconds")
_NUMBER = re.compile(r"\d+(\.0)?|\d(\.\d+)?[eE]\+\d\d")  # whole, or as numpy.savetxt writes one


def is_cholec80(source: Source) -> bool:
    if _table(source):
        return True
    rows = [cells for _, cells in tab_records(source.lines(6))[:2]]
    if len(rows) < 2 or not all(cells[1:] and cells[1] and not any(cells[2:]) for cells in rows):
        return False
    if not all(_NUMBER.fullmatch(cells[0]) for cells in rows):
        return False
    first, second = (float(cells[0]) for cells in rows)
    # Audacity's labels may have no text, but its second column is then a time.
    is_time = re.fullmatch(r"\d+[.,]\d+", rows[0][1])
    return (first == 0 < second or (first, second) == (1, 2)) and not is_time


def read_cholec80(source: Source) -> list[Entry]:
    rows = _rows(source)
    frames = [row.frame("frame") for row in rows]
    step = max(frames[1] - frames[0], 1) if len(frames) > 1 else 1
    for (before, frame), row in zip(itertools.pairwise(frames), rows[1:], strict=True):
        if frame != before + step:
            raise row.error(
                f"frame {frame} follows {before}, where {before + step} is due. Give rows at even "
                "steps, or a table of start_frame, end_frame and label."
            )
    frames = from_zero(source.path, frames)
    # With a row for every 25th frame, the last may reach past the recording's end.
    entry = Entry.in_frames(source.rate, per_frame=step == 1 and frames[:1] == [0])
    entry.aliases = (source.path.stem.removesuffix("-phase"),)
    for label, run in itertools.groupby(
        zip(frames, rows, strict=True), lambda p: p[1].text("label")
    ):
        (start, row), *rest = run
        end = start + step * (1 + len(rest))
        entry.add(start / source.rate, end / source.rate, label, row.place)
    return [entry]


def _table(source: Source) -> Table | None:
    def fits(header: Sequence[str]) -> bool:
        names_frames = any(name in FRAME_HEADERS for name in header)
        # Beside a bare index, times are those of events, and the rows are no frames.
        known = (*FRAME_HEADERS, *INDEX_HEADERS, *(_TIMES if names_frames else ()))
        others = [name for name in header if name not in known]
        is_numbered = names_frames or header[0] in INDEX_HEADERS
        return is_numbered and len(others) == 1 and others[0] in _LABELS

    return find_table(source.path, source.text, fits)


def _rows(source: Source) -> list[Row]:
    if table := _table(source):
        # A trailing separator makes a second column with no name.
        header = (table.header[0] or "index", *table.header[1:])
        named = dataclasses.replace(table, header=header)
        frame = [header[named.frame_position()]]
        return named.rows({"frame": frame, "label": _LABELS}, ["frame"])
    body = []
    for number, cells in tab_records(source.lines()):
        if len(cells) < 2 or any(cells[2:]):
            raise source.error(number, "expected a frame, a tab and a label. Correct the line.")
        body.append((number, dict(zip(("frame", "label"), cells, strict=False))))
    return as_rows(source.path, body, ["frame"], "\t")
