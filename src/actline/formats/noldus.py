"""Event logs of Noldus's The Observer XT and EthoVision XT: rows that start and stop states."""

from actline.formats.annotation import Entry, compose_accents
from actline.formats.boris import Mark, add_marks
from actline.formats.source import Source
from actline.formats.table import has_columns, split_records, table_with

_COLUMNS = {
    "time": ["time_relative_sf", "recording_time"],
    "label": ["behavior"],
    "kind": ["event_type", "event"],
}
_KEYS = {"observation": ["observation"], "subject": ["subject"]}
_KINDS = {
    "state start": "start",
    "state stop": "stop",
    "state point": "point",
    "point": "point",
    "point event": "point",
}


def is_event_log(source: Source) -> bool:
    return has_columns(source.text, _COLUMNS)


def read_event_log(source: Source) -> list[Entry]:
    table = table_with(source.path, source.text, _COLUMNS)
    marks: dict[str, list[Mark]] = {}
    for row in table.rows(_COLUMNS | _KEYS, ["time"], grouped=False):
        if (kind := _KINDS.get(" ".join(row.cells["kind"].lower().split()))) is None:
            raise row.error(
                f"in this Noldus export, the event is {row.cells['kind']!r}. Give state start, "
                "state stop or point, or delete the row."
            )
        subject, label = row.cells.get("subject", ""), row.text("label")
        mark = Mark(row.seconds("time"), subject, label, None, kind, row.place)
        marks.setdefault(compose_accents(row.cells.get("observation", "")), []).append(mark)
    above = "\n".join(table.text.split("\n", table.line)[: table.line - 1])
    records = (cells for _, cells in split_records(table.path, above, table.delimiter))
    videos = tuple(cells[1] for cells in records if cells[:1] == ["Video file"] and any(cells[1:2]))
    entries = []
    for name, own in marks.items():
        entries.append(entry := Entry(name or None, videos[:1]))
        add_marks(entry, own, 0, "Noldus")
        entry.doubt(
            "it is read as an export of Noldus's Observer or EthoVision, whose time need not start "
            "with the video's. Check a segment against the video."
        )
    return entries or [Entry()]
