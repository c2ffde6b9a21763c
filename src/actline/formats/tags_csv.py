"""`tags.csv`: weak labels, as `recording,time,label` with times in seconds."""

from pathlib import Path

from actline.files import read_text
from actline.formats.table import LABEL_HEADERS, Row, read_rows
from actline.timeline import Tag

_COLUMNS = {
    "recording": ["recording", "video", "id"],
    "time": ["time", "time_s", "seconds"],
    "label": LABEL_HEADERS,
}


def read_tags(path: Path) -> list[tuple[str, Tag, Row]]:
    """Each tag with its recording's name, and its row for messages."""
    rows = read_rows(path, read_text(path), _COLUMNS, numeric=("time",))
    return [(r.text("recording"), Tag(r.seconds("time"), r.text("label")), r) for r in rows]
