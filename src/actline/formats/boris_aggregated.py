"""BORIS's "aggregated events" export: a row for each segment or point."""

from actline.formats.boris_events import NO_SUBJECT, OBSERVATION_COLUMNS, observations, offset_of
from actline.formats.entry import Entry
from actline.formats.source import Source
from actline.formats.table import has_columns, table_with

_COLUMNS = {
    "start": ["start_s"],
    "end": ["stop_s"],
    "label": ["behavior"],
    "kind": ["behavior_type"],
}


def recognises(source: Source) -> bool:
    return has_columns(source.text, _COLUMNS)


def read(source: Source) -> list[Entry]:
    table = table_with(source.path, source.text, _COLUMNS)
    entries = []
    for entry, rows in observations(
        table.rows(_COLUMNS | OBSERVATION_COLUMNS, ["start", "end"], grouped=False)
    ):
        for row in rows:
            last = "start" if row.cells["kind"].upper() == "POINT" else "end"
            if row.cells[last] in ("", "NA", "UNPAIRED"):
                entry.fault(row.place, "a state has no stop. Pair its events in BORIS.")
                continue
            start, end = (round(row.seconds(c) - offset_of(row), 9) for c in ("start", last))
            subject = row.cells.get("subject") or NO_SUBJECT
            entry.add(start, end, row.text("label"), row.place, subject)
        entries.append(entry)
    return entries or [Entry()]
