"""EPIC-KITCHENS' CSV. Its frame columns are passed over, since its videos differ in rate."""

from actline.formats.entry import Entry
from actline.formats.source import Source
from actline.formats.table import has_columns, read_rows

_TRACKS = ("verb", "noun", "narration")
_COLUMNS = {
    "recording": ["video_id"],
    "start": ["start_timestamp"],
    "end": ["stop_timestamp"],
} | {track: [track] for track in _TRACKS}


def recognises(source: Source) -> bool:
    return has_columns(source.text, _COLUMNS)


def read(source: Source) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for row in read_rows(source.path, source.text, _COLUMNS, ["start", "end"]):
        name, start, end = row.text("recording"), row.seconds("start"), row.seconds("end")
        entry = entries.setdefault(name, Entry(name))
        for track in _TRACKS:
            entry.add(start, end, row.cells[track], row.place, track)
    return list(entries.values()) or [Entry()]
