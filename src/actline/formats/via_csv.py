"""The two CSV exports of the VGG Image Annotator, whose cells hold JSON."""

import json
from typing import Any

from actline.formats.entry import Entry
from actline.formats.rows import Row
from actline.formats.source import Source
from actline.formats.table import has_columns, table_with
from actline.formats.via import add_region, entry_for

_NEEDED = {"files": ["file_list"], "metadata": ["metadata"]}
_TIMES = {
    "times": ["temporal_coordinates"],
    "shape": ["spatial_coordinates"],
    "start": ["temporal_segment_start"],
    "end": ["temporal_segment_end"],
}


def recognises(source: Source) -> bool:
    return has_columns(source.text, _NEEDED)


def read(source: Source) -> list[Entry]:
    # Where quotes were escaped with backslashes, none are doubled.
    text = source.text.replace('\\"', '""') if '"{\\"' in source.text else source.text
    attributes = _attributes(source)
    table = table_with(source.path, text, _NEEDED)
    entries: dict[str, Entry] = {}
    for row in table.rows(_NEEDED | _TIMES, ["start", "end"]):
        files = _json(row, "files") if row.text("files").startswith("[") else [row.text("files")]
        entry = entries.setdefault(files[0], entry_for(files))
        if row.cells.get("shape") and _json(row, "shape"):
            continue
        if "times" in row.cells:
            times = _json(row, "times")
        else:
            times = [row.seconds("start"), *([row.seconds("end")] if row.cells["end"] else [])]
        add_region(source, entry, times, _json(row, "metadata"), attributes, row.place)
    return list(entries.values()) or [Entry()]


def _attributes(source: Source) -> Any:
    for number, line in enumerate(source.text.split("\n"), 1):
        if "# ATTRIBUTE = " in line:
            try:
                return json.loads(line.partition(" = ")[2].rstrip(",; \t"))
            except json.JSONDecodeError:
                raise source.error(
                    number,
                    "the attributes are not JSON, as happens when a spreadsheet saves "
                    "the file. Export it from VIA again.",
                ) from None
    return {}


def _json(row: Row, column: str) -> Any:
    try:
        return json.loads(row.cells[column])
    except json.JSONDecodeError:
        raise row.error(f"the {column} cell is not JSON. Export it from VIA again.") from None
