"""Cholec80's phases, and other tables of a frame number and its label, at even steps."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

from actline.formats.entry import Entry
from actline.formats.records import tab_records
from actline.formats.rows import Row, as_rows, from_zero
from actline.formats.source import Source
from actline.formats.table import FRAME_HEADERS, INDEX_HEADERS, LABEL_HEADERS, Table, find_table

_LABELS = (*LABEL_HEADERS, "phase")
_TIMES = ("time", "time_s", "timestamp", "seconds")
_NUMBER = re.compile(r"\d+(\.0)?|\d(\.\d+)?[eE]\+\d\d")  # whole, or as numpy.savetxt writes one


def recognises(source: Source) -> bool:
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


def read(source: Source) -> list[Entry]:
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
