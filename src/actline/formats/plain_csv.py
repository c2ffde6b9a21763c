"""Plain tables of segments or of tags, which belong to no tool."""

import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from actline.errors import notice
from actline.files import read_text
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry
from actline.formats.media import is_media
from actline.formats.source import Source
from actline.formats.table import (
    CLOCK_UNITS,
    INDEX_HEADERS,
    LABEL_HEADERS,
    UNIT_OF,
    Row,
    Table,
    find_table,
    format_table,
    match_header,
    parse_cell,
    read_rows,
)
from actline.formats.writing import check_labels
from actline.timeline import Tag

# --- Plain tables of start, end and label. A row that ends where it starts is a tag.


_WORDS = {
    "start": ("start", "begin", "onset", "from", "in", "tmin"),
    "end": ("end", "stop", "offset", "to", "finish", "out", "tmax"),
    "duration": ("duration", "length"),
}
# Alone, these mean something else.
_ONLY_BESIDE = {"offset": "onset", "to": "from", "in": "out", "out": "in"}
# For each time column, the unit that each of its names states; "" if it states none.
_TIMES = {
    column: {
        "_".join(filter(None, (*parts, unit))): UNIT_OF.get(unit, "")
        for word in words
        for parts in ([word], [word, "time"], [word, "timestamp"], [word + "time"], ["time", word])
        for unit in ("", *UNIT_OF)
    }
    | {f"{word}_timecode": "" for word in words}
    | {f"t_{word}": "" for word in words}
    | {name: "frame" for word in words for name in (f"frame_{word}", f"{word}frame")}
    for column, words in _WORDS.items()
}
# These hold the label only where nothing is named more plainly.
_VAGUER_LABELS = (
    (
        "label",
        *(f"{n}_{part}" for n in (*LABEL_HEADERS, "step", "marker") for part in ("name", "label")),
    ),
    ("label", "labels", "step", "phase", "gesture", "event", "state", "task", "annotation"),
    ("label", "name", "category", "code", "text", "description", "trial_type"),
)
_RECORDINGS = tuple(
    f"{word}{ending}"
    for word in ("recording", "video", "file", "media", "movie", "youtube", "observation")
    for part in ("", "id", "name", "file", "file_name", "filename", "path", "url")
    for ending in (f"_{part}" if part else "", part)
    if (word, part) != ("observation", "")  # as often a remark
)
KEYS = {"recording": _RECORDINGS, "track": ("track", "tier", "subject")}
# Each may name recordings, or tracks, or only parts of one recording.
_VAGUER_KEYS = re.compile(
    "(clip|session|trial|observation|sequence|case|patient|participant|person|animal|individual|"
    "annotator|rater|coder)(_?(id|name|no|number))?|id"
)
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00(\.0+)?")


def is_segments_table(source: Source) -> bool:
    return _find_segments_table(source) is not None


def read_segments_table(source: Source) -> list[Entry]:
    table = _find_segments_table(source)
    assert table is not None
    last = "end" if _time_names(table.header, "end") else "duration"
    times = {column: _time_names(table.header, column) for column in ("start", last)}
    label = next(names for names in (LABEL_HEADERS, *_VAGUER_LABELS) if table.has(names))
    others = {"label": label, "confidence": ["confidence"]}
    rows = table.rows(times | key_columns(table) | others, [*times])
    titles = {c: table.header[table.position(c, names)] for c, names in times.items()}
    _check_clocks(rows, [c for c, title in titles.items() if title.endswith(CLOCK_UNITS)])
    units = {column: _TIMES[column][title] for column, title in titles.items()}
    units |= rows[0].units if rows else {}
    is_stated = any(units.values())
    if not units["start"] and units.get("duration") in ("ms", "min"):
        _report_bare_starts(source.path, rows, units["duration"])
    # In `start,end (ms)` the unit is meant for both. A duration's unit may be its own.
    shared = units["start"] or units.get("end") or "s"
    units = {column: unit or shared for column, unit in units.items()}
    in_frames = "frame" in units.values()
    if in_frames and len(set(units.values())) > 1:
        raise source.error(table.line, "one time is in frames and one is not. Use one unit.")
    if label is not LABEL_HEADERS and _only_numbers_rows(rows):
        raise source.error(table.line, "no column is plainly the label. Name it 'label'.")

    first, extra = _frame_convention(source.path, rows) if in_frames and last == "end" else (0, 0)
    if not in_frames:
        _report_doubtful_times(source.path, rows, [*times], is_stated=is_stated)
    _report_vague_keys(table)
    names_recordings = any(row.cells.get("recording") for row in rows)
    entries: dict[str | None, Entry] = {}
    for row in rows:
        if in_frames:
            frames = row.frame("start") - first
            until = row.frame(last) + (extra - first if last == "end" else frames)
            start, end = frames / source.rate, until / source.rate
        else:
            start, end = (row.seconds(column, units[column], source.fps) for column in times)
            end = end if last == "end" else round(start + end, 9)
        name = row.text("recording") if names_recordings else None
        if name not in entries:
            entries[name] = Entry.in_frames(source.rate) if in_frames else Entry()
            entries[name].id = name
        track = row.cells.get("track") or DEFAULT_TRACK
        confidence = parse_cell(row.cells.get("confidence", ""))
        entries[name].add(start, end, row.text("label"), row.place, track, confidence)
    return list(entries.values()) or [Entry()]


def write_segments_table(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, r"[\0\r]", "a control character")
    rows = [(s.start, s.end, s.label) for s in annotation.timeline]
    rows += [(tag.time, tag.time, tag.label) for tag in annotation.tags]
    return format_table(["start", "end", "label"], sorted(rows))


def missing_columns(header: Sequence[str]) -> list[str]:
    has = {
        "start": _time_names(header, "start"),
        "end": _time_names(header, "end") or _time_names(header, "duration"),
        "label": set(header).intersection(itertools.chain(LABEL_HEADERS, *_VAGUER_LABELS)),
    }
    return [column for column, names in has.items() if not names]


def _find_segments_table(source: Source) -> Table | None:
    table = find_table(source.path, source.text, lambda header: not missing_columns(header))
    # In ELAN's export a column such as `gesture` is one tier among others, and often empty.
    is_elans = table and any(title.startswith("Begin Time - ") for title in table.titles)
    return None if is_elans else table


def _time_names(header: Sequence[str], column: str) -> list[str]:
    """The names that `column` may have, if the header has one. Times, which need no rate, are
    preferred to frames."""
    words = {word for name in header for word in name.split("_")}
    alone = {word for word, partner in _ONLY_BESIDE.items() if partner not in words}
    found = [n for n in header if n in _TIMES[column] and not alone & set(n.split("_"))]
    found = [name for name in found if _TIMES[column][name] != "frame"] or found
    return list(dict.fromkeys([column, *found])) if found else []


def key_columns(table: Table) -> dict[str, list[str]]:
    """The columns, if any, that name a row's recording and its track."""
    found = {key: [n for n in names if n in table.header][:1] for key, names in KEYS.items()}
    if not found["recording"]:  # a column of videos' names is one, whatever it is called
        rows = [cells for _, cells in itertools.islice(table.records(), 3)]
        named = (n for i, n in enumerate(table.header) if n and any(is_media(r[i]) for r in rows))
        found["recording"] = [name for name in named if name not in LABEL_HEADERS][:1]
    return found


def _report_vague_keys(table: Table) -> None:
    for index, name in enumerate(table.header):
        if _VAGUER_KEYS.fullmatch(name) and not any(key_columns(table).values()):
            values = {cells[index] for _, cells in table.records()} - {""}
            numbers_rows = name == "id" and len(values) == sum(1 for _ in table.records())
            if len(values) > 1 and not numbers_rows:
                notice(
                    f"{table.path}: the rows of {len(values)} values of {table.titles[index]!r} "
                    "are read as one timeline. If that column names videos, rename it "
                    "'recording'; if it names people, 'track'."
                )


def _check_clocks(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """Under `start (mm.ss)`, 1.30 is not 1.3 s."""
    for row, column in itertools.product(rows, columns):
        if ":" not in (cell := row.cells[column]) and cell.strip("0.,"):
            raise row.error(
                f"the {column} is {cell!r}, but its header promises a clock. Write times such as "
                f"1:30, or name the column {column!r} if they are seconds."
            )


def _report_bare_starts(path: Path, rows: Sequence[Row], unit: str) -> None:
    if not any(":" in row.cells["start"] for row in rows):
        notice(
            f"{path}: durations are in {unit}, and starts, which state no unit, are read as "
            f"seconds. If they are in {unit} too, name their column start_{unit}."
        )


def _report_doubtful_times(
    path: Path, rows: Sequence[Row], columns: Sequence[str], *, is_stated: bool
) -> None:
    cells = [row.cells[column] for row in rows for column in columns]
    with_hours = [cell for cell in cells if cell.count(":") == 2]
    if len(set(with_hours)) > 2 and all(map(_WHOLE_MINUTES.fullmatch, with_hours)):
        notice(
            f"{path}: times such as {with_hours[-1]} are read as hours, minutes and seconds, and "
            "none has seconds. A spreadsheet makes that of a typed 1:30: if so, type 0:01:30."
        )
    if not is_stated and "end" in columns and all(cell.isdecimal() for cell in cells):
        steps = _steps(rows, Row.number)
        if steps.count(1) > len(steps) / 2:
            notice(
                f"{path}: its whole numbers are read as seconds, which leaves gaps of 1 s. If they "
                "are frames, name the columns start_frame and end_frame."
            )


def _steps(rows: Sequence[Row], read: Callable[[Row, str], float]) -> list[float]:
    """From each row's end to the start of the next in its track."""
    spans = sorted(
        (r.cells.get("recording"), r.cells.get("track"), read(r, "start"), read(r, "end"))
        for r in rows
    )
    return [b[2] - a[3] for a, b in itertools.pairwise(spans) if a[:2] == b[:2]]


def _only_numbers_rows(rows: Sequence[Row]) -> bool:
    """As a column named `step` may."""
    labels = [row.cells["label"] for row in rows]
    return bool(rows) and labels == [str(number) for number in range(1, len(rows) + 1)]


def _frame_convention(path: Path, rows: Sequence[Row]) -> tuple[int, int]:
    """The number of the first frame, and 1 if ends are inclusive, as neighbouring rows show."""
    steps = _steps(rows, Row.frame)
    if steps.count(1) > steps.count(0):
        first = int(min(row.frame("start") for row in rows) == 1)
        notice(
            f"{path}: rows start one frame after others end, so an end is read as the step's last "
            f"frame. Frames are counted from {first}."
        )
        return first, 1
    if rows and 0 not in steps:
        notice(f"{path}: frames are counted from 0, and an end is the first frame after its step.")
    return 0, 0


# --- Tables of `time,label`, in seconds: a dataset's `tags.csv`, and point events of any kind.


_TAG_COLUMNS = {"time": ["time", "time_s", "seconds"], "label": LABEL_HEADERS}
# A table that gives only the start of each step.
_POINTS = _TAG_COLUMNS | {
    "time": [*_TAG_COLUMNS["time"], "timestamp", "start", "start_time", "onset"]
}
_REMARKS = ("comment", "note", "notes")
_RECORDING = {"recording": ["recording", "video", "id"]}


def read_tags(path: Path) -> list[tuple[str, Tag, Row]]:
    """Each tag with its recording's name, and its row for messages."""
    rows = read_rows(path, read_text(path), _RECORDING | _TAG_COLUMNS, numeric=("time",))
    for row in rows:
        if problem := Entry().beyond_limits(row.seconds("time")):
            raise row.error(f"the tag is {problem}")
    return [(r.text("recording"), Tag(r.seconds("time"), r.text("label")), r) for r in rows]


def is_tags_table(source: Source) -> bool:
    return _find_tags_table(source) is not None


def read_tags_table(source: Source) -> list[Entry]:
    table = _find_tags_table(source)
    assert table is not None
    if not table.has(_TAG_COLUMNS["time"]):
        notice(
            f"{source.path} has no column of ends, so its rows are point events. Add one, or pass "
            "`points='starts'` if each step lasts until the next."
        )
    entries: dict[str | None, Entry] = {}
    for row in table.rows(_POINTS | key_columns(table), ["time"]):
        name = row.text("recording") if "recording" in row.cells else None
        time, track = row.seconds("time", fps=source.fps), row.cells.get("track") or DEFAULT_TRACK
        entries.setdefault(name, Entry(name)).add(time, time, row.text("label"), row.place, track)
    return list(entries.values()) or [Entry()]


def _find_tags_table(source: Source) -> Table | None:
    """Any other column might be an end under a name that actline doesn't know."""
    known = {name for names in (*_POINTS.values(), *KEYS.values()) for name in names}

    def fits(header: Sequence[str]) -> bool:
        return match_header(_POINTS)(header) and set(header) <= {*known, *INDEX_HEADERS, *_REMARKS}

    return find_table(source.path, source.text, fits)
