"""The two CSV exports of the VGG Image Annotator, whose cells hold JSON."""

import contextlib
import csv
import json
import re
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
    table = table_with(source.path, text, _NEEDED)
    attributes = _attributes(source)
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
            for text in (line, *(_before_a_spreadsheet(line, mark) for mark in ",;\t")):
                with contextlib.suppress(json.JSONDecodeError):
                    return json.loads(text.partition(" = ")[2].rstrip(",; \t"))
            raise source.error(number, "the attributes are not JSON. Export it from VIA again.")
    return {}


def _before_a_spreadsheet(line: str, delimiter: str) -> str:
    """It cuts the line at every comma, and takes the quotes off the key that begins each piece."""
    with contextlib.suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=delimiter))
        return ",".join(re.sub(r'^([^":]+):', r'"\1":', cell) for cell in cells)
    return line


def _json(row: Row, column: str) -> Any:
    try:
        return json.loads(row.cells[column])
    except json.JSONDecodeError:
        raise row.error(f"the {column} cell is not JSON. Export it from VIA again.") from None
