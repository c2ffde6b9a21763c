"""BORIS's "tabular events" export: a row for each start, stop and point."""

from actline.formats.boris_events import (
    OBSERVATION_COLUMNS,
    Mark,
    add_marks,
    observations,
    offset_of,
)
from actline.formats.entry import Entry
from actline.formats.records import split_records
from actline.formats.rows import Row
from actline.formats.source import Source
from actline.formats.table import Table, has_columns, header_name, table_with

_COLUMNS = {"time": ["time"], "label": ["behavior"], "status": ["behavior_type", "status"]}


def recognises(source: Source) -> bool:
    return has_columns(source.text, _COLUMNS)


def read(source: Source) -> list[Entry]:
    table = table_with(source.path, source.text, _COLUMNS)
    modifiers = {name: [name] for name in table.header if name.startswith("modifier")}
    rows = table.rows(_COLUMNS | OBSERVATION_COLUMNS | modifiers, ["time"], grouped=False)
    stated, in_turn = _preamble(table, rows[0].decimal_mark if rows else ".")
    entries = []
    for entry, own in observations(rows, stated.cells.get("observation")):
        marks = []
        for row in own:
            if (kind := row.text("status").lower()) not in ("start", "stop", "point"):
                raise row.error(
                    f"the status is {row.cells['status']!r}. Give START, STOP or POINT."
                )
            modified = [row.cells[name] for name in modifiers]
            subject, label = row.cells.get("subject", ""), row.text("label")
            marks.append(Mark(row.seconds("time"), subject, label, modified, kind, row.place))
        if len(in_turn) > 1:  # even if all the events fall in one of them
            entry.media, entry.playlist = (), dict.fromkeys(in_turn)
        add_marks(entry, marks, offset_of(own[0]) or offset_of(stated))
        entries.append(entry)
    return entries or [Entry(stated.cells.get("observation"))]


def _preamble(table: Table, decimal_mark: str | None) -> tuple[Row, list[str]]:
    """Older versions state the observation, its offset and its videos above the header."""
    text = "\n".join(table.text.split("\n", table.line)[: table.line - 1])
    wanted = {"observation_id": "observation", "time_offset_s": "offset"}
    cells, line, videos = {}, 1, []
    for number, record in split_records(table.path, text, table.delimiter):
        title = header_name(record[0]) if record[1:] else ""
        if title in wanted:
            cells[wanted[title]], line = record[1], number
        elif title == "player_1":
            videos.append(record[1])
    return Row(table.path, line, cells, decimal_mark), videos
