"""The VGG Image Annotator's projects and CSV exports. An attribute is a track."""

import contextlib
import csv
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from actline.errors import InputError, notice
from actline.formats.annotation import Entry
from actline.formats.media import base_name
from actline.formats.source import Source
from actline.formats.table import Row, has_columns, table_with
from actline.formats.times import json_seconds

# --- Projects of the VGG Image Annotator, version 3. An attribute is a track.


_TEXT, _CHECKBOX = "1", "2"


def is_project(source: Source) -> bool:
    return source.json_has("attribute", "file", "metadata") or source.json_has("_via_img_metadata")


def read_project(source: Source) -> list[Entry]:
    project = source.json
    if "_via_img_metadata" in project:
        raise InputError(f"{source.path} is from VIA 2, which marks images only. Use VIA 3.")
    entries = {}
    for key, view in project["view"].items():
        files = [project["file"][str(fid)] for fid in view["fid_list"]]
        entries[str(key)] = entry_for([file["fname"] or file["src"] for file in files])
    for key, region in project["metadata"].items():
        if not region.get("xy"):
            entry = entries[str(region["vid"])]
            add_region(
                source, entry, region["z"], region["av"], project["attribute"], f"entry {key}"
            )
    return list(entries.values())


def entry_for(files: Sequence[str]) -> Entry:
    return Entry(base_name(files[0]), tuple(files))


def add_region(
    source: Source,
    entry: Entry,
    times: Sequence[Any],
    values: Mapping[str, Any],
    attributes: Mapping[str, Any],
    place: str,
) -> None:
    """Two times are a segment and one is a tag. With none, the values are about the whole file."""
    if len(times) > 2:
        entry.fault(place, f"it has {len(times)} times. Give a start and an end.")
    if len(times) not in (1, 2):
        return
    filled = {key: str(value) for key, value in values.items() if value not in (None, "")}
    if not filled:
        notice(f"{source.path}: segments with no label are left out.")
    for key, value in filled.items():
        attribute = attributes.get(key, {})
        kind, options = str(attribute.get("type", _TEXT)), attribute.get("options") or {}
        ticked = [part.strip() for part in value.split(",")] if kind == _CHECKBOX else [value]
        known = kind != _TEXT and all(choice in options for choice in ticked)
        label = ",".join(options[choice] for choice in ticked) if known else value
        start, end = json_seconds(times[0]), json_seconds(times[-1])
        entry.add(start, end, label, place, attribute.get("aname", key))


# --- The two CSV exports of the VGG Image Annotator, whose cells hold JSON.


_NEEDED = {"files": ["file_list"], "metadata": ["metadata"]}
_TIMES = {
    "times": ["temporal_coordinates"],
    "shape": ["spatial_coordinates"],
    "start": ["temporal_segment_start"],
    "end": ["temporal_segment_end"],
}


def is_csv_export(source: Source) -> bool:
    return has_columns(source.text, _NEEDED)


def read_csv_export(source: Source) -> list[Entry]:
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
