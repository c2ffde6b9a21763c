"""Tables of `time,label`, in seconds: a dataset's `tags.csv`, and point events of any kind."""

from collections.abc import Sequence
from pathlib import Path

from actline.errors import notice
from actline.files import read_text
from actline.formats.annotation import DEFAULT_TRACK
from actline.formats.entry import Entry
from actline.formats.rows import Row
from actline.formats.segments_csv import KEYS, key_columns
from actline.formats.source import Source
from actline.formats.table import INDEX_HEADERS, LABEL_HEADERS, Table, find_table, naming, read_rows
from actline.timeline import Tag

_COLUMNS = {"time": ["time", "time_s", "seconds"], "label": LABEL_HEADERS}
# A table that gives only the start of each step.
_POINTS = _COLUMNS | {"time": [*_COLUMNS["time"], "timestamp", "start", "start_time", "onset"]}
_REMARKS = ("comment", "note", "notes")
_RECORDING = {"recording": ["recording", "video", "id"]}


def read_tags(path: Path) -> list[tuple[str, Tag, Row]]:
    """Each tag with its recording's name, and its row for messages."""
    rows = read_rows(path, read_text(path), _RECORDING | _COLUMNS, numeric=("time",))
    for row in rows:
        if problem := Entry().beyond_limits(row.seconds("time")):
            raise row.error(f"the tag is {problem}")
    return [(r.text("recording"), Tag(r.seconds("time"), r.text("label")), r) for r in rows]


def recognises(source: Source) -> bool:
    return _table(source) is not None


def read(source: Source) -> list[Entry]:
    table = _table(source)
    assert table is not None
    if not table.has(_COLUMNS["time"]):
        notice(
            f"{source.path} has no column of ends, so its rows are point events. Add one, or pass "
            "--points starts if each step lasts until the next."
        )
    entries: dict[str | None, Entry] = {}
    for row in table.rows(_POINTS | key_columns(table), ["time"]):
        name = row.text("recording") if "recording" in row.cells else None
        time, track = row.seconds("time", fps=source.fps), row.cells.get("track") or DEFAULT_TRACK
        entries.setdefault(name, Entry(name)).add(time, time, row.text("label"), row.place, track)
    return list(entries.values()) or [Entry()]


def _table(source: Source) -> Table | None:
    """Any other column might be an end under a name that actline doesn't know."""
    known = {name for names in (*_POINTS.values(), *KEYS.values()) for name in names}

    def fits(header: Sequence[str]) -> bool:
        return naming(_POINTS)(header) and set(header) <= {*known, *INDEX_HEADERS, *_REMARKS}

    return find_table(source.path, source.text, fits)
