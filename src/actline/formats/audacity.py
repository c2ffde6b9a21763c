"""Audacity's label files: start, end and label, separated by tabs, in seconds."""

import re

from actline.errors import notice
from actline.formats.annotation import Entry
from actline.formats.source import Source
from actline.formats.table import as_rows, tab_records

_UNNAMED = "unnamed"

# Numbers padded with zeros are some dataset's frames.
_TIME = re.compile(r"-?(?!0\d)\d[\d.,]*(e-\d+)?", re.IGNORECASE)
_COLUMNS = ("start", "end", "label")


def is_audacity(source: Source) -> bool:
    rows = [cells for _, cells in tab_records(source.lines(5))[:1]]
    return not source.is_explained and any(
        len(cells) > 1
        and all(map(_TIME.fullmatch, cells[:2]))
        and not any(cells[3:])
        and (any(cells[2:]) or not (cells[0] + cells[1]).isdecimal())
        for cells in rows
    )


def read_audacity(source: Source) -> list[Entry]:
    body = []
    for number, written in tab_records(source.lines()):
        cells = [*written, "", ""]
        if any(cells[3:]):
            raise source.error(number, "there is more than a start, an end and a label. Delete it.")
        if not cells[0].startswith("\\"):  # the frequencies of the label above
            body.append((number, dict(zip(_COLUMNS, cells, strict=False))))
    if all((cells["start"] + cells["end"]).isdecimal() for _, cells in body):
        notice(
            f"{source.path} has no header, and its whole numbers are read as seconds. If they are "
            "frames or milliseconds, pass `time_unit`."
        )
    if not all(cells["label"] for _, cells in body):
        notice(f"{source.path}: labels with no text are called {_UNNAMED!r}.")
    entry = Entry()
    for row in as_rows(source.path, body, _COLUMNS[:2], None):
        label = row.cells["label"] or _UNNAMED
        entry.add(row.seconds("start"), row.seconds("end"), label, row.place)
    return [entry]
