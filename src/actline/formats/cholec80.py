"""Cholec80's phases, and other tables of a frame number and its label, at even steps."""

import itertools
import re

from actline.formats.entry import Entry
from actline.formats.records import tab_records
from actline.formats.rows import Row, as_rows, from_zero
from actline.formats.source import Source
from actline.formats.table import LABEL_HEADERS, find_table, naming

_COLUMNS = {"frame": ["frame", "frame_index", "frame_number"], "label": [*LABEL_HEADERS, "phase"]}


def recognises(source: Source) -> bool:
    if table := find_table(source.path, source.text, naming(_COLUMNS)):
        return sum(map(bool, table.header)) == 2
    rows = [cells for _, cells in tab_records(source.lines(6))[:2]]
    if len(rows) < 2 or not all(cells[1:] and cells[1] and not any(cells[2:]) for cells in rows):
        return False
    first, second = (cells[0].removesuffix(".0") for cells in rows)
    # Audacity's labels may have no text, but its second column is then a time.
    return (
        first == "0" != second
        and second.isdecimal()
        and not re.fullmatch(r"\d+[.,]\d+", rows[0][1])
    )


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


def _rows(source: Source) -> list[Row]:
    if table := find_table(source.path, source.text, naming(_COLUMNS)):
        return table.rows(_COLUMNS, ["frame"])
    body = []
    for number, cells in tab_records(source.lines()):
        if len(cells) < 2 or any(cells[2:]):
            raise source.error(number, "expected a frame, a tab and a label. Correct the line.")
        body.append((number, dict(zip(_COLUMNS, cells, strict=False))))
    return as_rows(source.path, body, ["frame"], "\t")
