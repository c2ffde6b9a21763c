"""Projects of the VGG Image Annotator, version 3. An attribute is a track."""

from collections.abc import Mapping, Sequence
from typing import Any

from actline.errors import InputError, notice
from actline.formats.entry import Entry
from actline.formats.media import base_name
from actline.formats.source import Source
from actline.formats.times import json_seconds

_TEXT, _CHECKBOX = "1", "2"


def recognises(source: Source) -> bool:
    return source.json_has("attribute", "file", "metadata") or source.json_has("_via_img_metadata")


def read(source: Source) -> list[Entry]:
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
