"""`start,end,label` tables, in seconds. A row that ends where it starts is a tag."""

import dataclasses
import itertools
from pathlib import Path

from actline.formats.annotation import Annotation
from actline.formats.table import LABEL_HEADERS, format_table, has_columns, read_rows
from actline.timeline import Segment, Tag, Timeline

_UNITS = ("", "_s", "_sec", "_seconds", "_time", "_time_s")
_COLUMNS = {
    "start": [name + unit for name in ("start", "begin") for unit in _UNITS],
    "end": [name + unit for name in ("end", "stop") for unit in _UNITS],
    "label": LABEL_HEADERS,
}
_ROUNDING_S = 0.0011  # times written to the millisecond can overlap by one


def recognises(text: str) -> bool:
    return has_columns(text, _COLUMNS)


def read(path: Path, text: str, fps: float) -> Annotation:
    spans, tags = [], []
    for row in read_rows(path, text, _COLUMNS, numeric=("start", "end")):
        start, end, label = row.seconds("start"), row.seconds("end"), row.text("label")
        if end < start:
            raise row.error(f"{label!r} ends at {end:g} s, before its start at {start:g}. Fix one.")
        if end == start:
            tags.append(Tag(start, label))
        else:
            spans.append((Segment(start, end, label), row))

    spans.sort(key=lambda span: span[0])
    segments = [segment for segment, _ in spans]
    for index, ((before, earlier), (after, row)) in enumerate(itertools.pairwise(spans)):
        if after.start >= before.end:
            continue
        if before.end - after.start > _ROUNDING_S or after.start == before.start:
            raise row.error(
                f"{after.label!r} starts at {after.start:g} s, while {before.label!r} (line "
                f"{earlier.line}) goes on to {before.end:g} s. A moment has one label: move a "
                "boundary or delete a row."
            )
        segments[index] = dataclasses.replace(before, end=after.start)
    return Annotation(Timeline(segments), tuple(sorted(tags)), path=path)


def write(timeline: Timeline, fps: float) -> str:
    return format_table(list(_COLUMNS), ((s.start, s.end, s.label) for s in timeline))
