"""`tags.csv`: weak labels, as `recording,time,label` with times in seconds."""

from pathlib import Path

from actline.files import read_text
from actline.formats.table import LABEL_HEADERS, Row, read_rows, split_units
from actline.timeline import Tag

_COLUMNS = {
    "recording": ["recording", "video", "id"],
    "time": ["time", "time_s", "seconds"],
    "label": LABEL_HEADERS,
}


def read_tags(path: Path) -> list[tuple[str, Tag, Row]]:
    """Each tag with its recording's name, and its row for messages."""
    all_rows = read_rows(path, read_text(path), _COLUMNS, numeric=("time",))
    units, rows = split_units(all_rows, ["time"])
    unit = units.get("time", "s")
    if unit == "frame":
        raise all_rows[0].error("the times of tags can't be frames. Give them in seconds.")
    return [(r.text("recording"), Tag(r.seconds("time", unit), r.text("label")), r) for r in rows]
