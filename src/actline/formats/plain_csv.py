"""Plain tables of segments or of tags, which belong to no tool."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from actline.errors import format_list, notice
from actline.files import read_text
from actline.formats import datavyu
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry
from actline.formats.columns import (
    KEYS,
    PLAIN_LABELS,
    REMARKS,
    TIME_UNITS,
    VAGUE_LABELS,
    Positions,
    describe_columns,
    find_keys,
    find_label,
    find_named_times,
    find_stated,
    find_times,
    find_unnamed_table,
    is_time,
    list_missing_columns,
    read_times,
    report_unused,
    report_vague_keys,
    unit_in_name,
)
from actline.formats.source import Source
from actline.formats.table import (
    CLOCK_UNITS,
    FRAME_HEADERS,
    INDEX_HEADERS,
    LABEL_HEADERS,
    Row,
    Table,
    find_table,
    format_table,
    parse_cell,
    read_rows,
)
from actline.formats.writing import check_labels
from actline.timeline import Tag, Timeline, with_gaps_labelled

# --- Plain tables of start, end and label. A row that ends where it starts is a tag.


UNLABELLED_ROW = "(unlabelled)"  # the label of a stretch that nobody has labelled yet
_WHOLE_MINUTES = re.compile(r"\d+:\d\d:00(\.0+)?")
_LONG_STEP_S, _LONG_RECORDING_S = 300, 3600  # whole numbers beyond both may be milliseconds


def is_segments_table(source: Source) -> bool:
    return _find_segments_table(source) is not None


def read_segments_table(source: Source) -> list[Entry]:
    table = _find_segments_table(source)
    assert table is not None
    return _read_segments(source, table, find_named_times(source, table), is_guessed=False)


def is_unnamed_table(source: Source) -> bool:
    if (found := _guess_segments_table(source)) is None:
        return False
    table, times = found
    return find_label(source, table, times | find_keys(source, table))[0] is not None


def read_unnamed_table(source: Source) -> list[Entry]:
    """A table whose times are found by what its columns hold."""
    found = _guess_segments_table(source)
    assert found is not None
    table, times = found
    return _read_segments(source, table, times, is_guessed=times != find_named_times(source, table))


def _find_segments_table(source: Source) -> Table | None:
    def fits(header: Sequence[str]) -> bool:
        missing = set(list_missing_columns(header)) - {"label"}
        for role, stated in (("start", ["start"]), ("end", ["end", "duration"])):
            missing -= {role} if source.stated_names(*stated) & {*header} else set()
        return not missing and sum(map(bool, header)) > 2

    table = find_table(source.path, source.text, fits)
    # In ELAN's export a column such as `gesture` is one tier among others, and often empty.
    is_elans = table and any(title.startswith("Begin Time - ") for title in table.titles)
    return None if is_elans else table


def _guess_segments_table(source: Source) -> tuple[Table, Positions] | None:
    if (table := find_unnamed_table(source)) is None:
        return None
    times: Positions | None = find_named_times(source, table)
    if times is not None and len(times) < 2:
        times = find_times(table, times)
    return None if times is None else (table, times)


def _read_segments(
    source: Source, table: Table, times: Positions, *, is_guessed: bool
) -> list[Entry]:
    if not _is_own_output(table):
        report_unused(source, table)
    keys = {key: n for key, n in find_keys(source, table).items() if n not in times.values()}
    is_datavyus = datavyu.is_in_milliseconds(table.titles)
    if is_datavyus and "column" in table.header:
        keys.setdefault("track", table.header.index("column"))
    label, rivals = find_label(source, table, times | keys)
    if label is None:
        raise source.error(
            table.line,
            f"no column is plainly the label, of {format_list(filter(None, table.titles), 8)}. "
            "Name it 'label', or choose one with `columns='label=NAME'`.",
        )
    positions = times | keys | {"label": label}
    extra = {name: table.header.index(name) for name in ("confidence",) if name in table.header}
    rows = table.rows_at(positions | extra, [*times])
    _check_clocks(rows, [c for c, n in times.items() if table.header[n].endswith(CLOCK_UNITS)])
    stated = {column: unit_in_name(table.header[n]) for column, n in times.items()}
    stated |= rows[0].units if rows else {}
    usual = _name_unit(source) or "ms" * is_datavyus
    if not stated["start"] and not usual and stated.get("duration") in ("ms", "min"):
        _report_bare_starts(source.path, rows, stated["duration"])
    # In `start,end (ms)` the unit is meant for both. A duration's unit may be its own.
    shared = stated["start"] or stated.get("end") or usual
    units = {column: unit or shared for column, unit in stated.items()}
    in_frames = "frame" in units.values()
    if in_frames and len(set(units.values())) > 1:
        raise source.error(table.line, "one time is in frames and one is not. Use one unit.")

    # A vague name, such as `type`, is enough where nothing else could be the label.
    is_named = table.header[label] in (*PLAIN_LABELS, *VAGUE_LABELS)
    if is_guessed or rivals or not (is_named or "label" in find_stated(source, table)):
        taken = times | {"label": label} if is_guessed else {"label": label}
        _report_taken(table, taken, rivals, rows, is_unit_open=is_guessed and not shared)
    report_vague_keys(table, positions)
    if in_frames:
        spans = _read_frame_spans(source, rows, has_ends="end" in times)
    else:
        rows = _undo_spreadsheet_hours(source.path, rows, [*times]) if not shared else rows
        _report_doubtful_times(source.path, rows, units)
        spans = read_times(source, rows, units)
        if "duration" in times:
            spans = [[start, round(start + length, 9)] for start, length in spans]
    return _gather(source, rows, spans, in_frames=in_frames)


def _is_own_output(table: Table) -> bool:
    """Corrected predictions may lie among the files that `columns` is meant for."""
    titles = table.titles[table.titles[0] == "recording" :]
    return titles[:3] == ("start", "end", "label") and {*titles[3:]} <= {"confidence"}


def _name_unit(source: Source) -> str:
    return "frame" if source.time_unit == "frames" else source.time_unit or ""


def _read_frame_spans(source: Source, rows: Sequence[Row], *, has_ends: bool) -> list[list[float]]:
    first, extra = _frame_convention(source.path, rows) if has_ends else (0, 0)
    spans = []
    for row in rows:
        start = row.frame("start") - first
        end = row.frame("end") + extra - first if has_ends else start + row.frame("duration")
        spans.append([start / source.rate, end / source.rate])
    return spans


def _gather(
    source: Source, rows: Sequence[Row], spans: Sequence[Sequence[float]], *, in_frames: bool
) -> list[Entry]:
    """An entry for each recording. A span of one time is a point."""
    names_recordings = any(row.cells.get("recording") for row in rows)
    groups: dict[str | None, list[tuple[Row, Sequence[float]]]] = {}
    for row, span in zip(rows, spans, strict=True):
        groups.setdefault(row.text("recording") if names_recordings else None, []).append(
            (row, span)
        )
    entries = []
    for name, own in groups.items():
        earliest = min(span[0] for _, span in own)
        entry = Entry.in_frames(source.rate) if in_frames else Entry.starting_at(earliest)
        entry.id = name
        for row, span in own:
            start, end = span[0], span[-1]
            if entry.started is not None:
                start, end = round(start - entry.started, 6), round(end - entry.started, 6)
            track = row.cells.get("track") or DEFAULT_TRACK
            confidence = parse_cell(row.cells.get("confidence", ""))
            if row.text("label") == UNLABELLED_ROW:
                entry.partial = True
            else:
                entry.add(start, end, row.text("label"), row.place, track, confidence)
        entries.append(entry)
    return entries or [Entry()]


def write_segments_table(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, r"[\0\r]", "a control character")
    write = format_partial_table if annotation.partial else _format_rows
    return write(annotation.timeline, annotation.tags)


def format_partial_table(timeline: Timeline, tags: Sequence[Tag]) -> str:
    """Give a table that says of each gap that it is unlabelled, and so no pause."""
    marked = with_gaps_labelled(timeline, UNLABELLED_ROW, fps=1000) if timeline else timeline
    return _format_rows(marked, tags)


def _format_rows(timeline: Timeline, tags: Sequence[Tag]) -> str:
    rows = [(s.start, s.end, s.label) for s in timeline]
    rows += [(tag.time, tag.time, tag.label) for tag in tags]
    return format_table(["start", "end", "label"], sorted(rows))


def _report_taken(
    table: Table,
    taken: Positions,
    rivals: Sequence[int],
    rows: Sequence[Row],
    *,
    is_unit_open: bool,
) -> None:
    def name(index: int) -> str:
        return table.titles[index] if table.header[index] else str(index + 1)

    message = (
        f"{table.path}: by what its columns hold, actline takes {describe_columns(table, taken)}."
    )
    if rivals:
        message += f" The label could also be {format_list(repr(table.titles[n]) for n in rivals)}."
    message += f" To choose, pass `columns='label={name([*rivals, taken['label']][0])}'`."
    if is_unit_open and not any(":" in row.cells["start"] for row in rows):
        message += " Times are read as seconds, unless `time_unit` says otherwise."
    notice(message)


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


def _undo_spreadsheet_hours(path: Path, rows: list[Row], columns: Sequence[str]) -> list[Row]:
    """Excel shows a typed 23:10 as it is, but from 24:00 on adds seconds: 25:30:00."""
    clocks = [row.cells[c].split(":") for row in rows for c in columns if ":" in row.cells[c]]
    long = [parts for parts in clocks if len(parts) == 3]
    is_past_a_day = (p[0].isdecimal() and int(p[0][:9]) >= 24 and p[2] == "00" for p in long)
    if not 0 < len(long) < len(clocks) or not all(is_past_a_day):
        return rows
    notice(
        f"{path}: {':'.join(long[0])} is read as {':'.join(long[0][:2])}, in minutes and seconds "
        "like the other times, since a spreadsheet adds the :00. If all are hours and minutes, "
        "pass `time_unit='h:mm'`."
    )
    return [dataclasses.replace(row, units=dict.fromkeys(columns, "m:ss")) for row in rows]


def _report_doubtful_times(path: Path, rows: Sequence[Row], units: Mapping[str, str]) -> None:
    columns, is_stated = list(units), any(units.values())
    cells = [row.cells[column] for row in rows for column in columns]
    with_hours = [cell for cell in cells if cell.count(":") == 2]
    is_settled = {*units.values(), *(rows[0].units.values() if rows else ())} - {"", "s"}
    is_round = len(set(with_hours)) > 2 and all(map(_WHOLE_MINUTES.fullmatch, with_hours))
    if is_round and not is_settled:
        notice(
            f"{path}: times such as {with_hours[-1]} are read as hours, minutes and seconds, and "
            "none has seconds. A spreadsheet makes that of a typed 1:30: if so, pass "
            "`time_unit='m:ss'`."
        )
    is_bare = all(map(str.isdecimal, cells))
    cells = [cell.removesuffix(".0") for cell in cells]  # as pandas writes whole numbers
    if is_stated or not cells or not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return
    steps = _steps(rows, Row.number) if is_bare and "end" in columns else []
    if steps.count(1) > len(steps) / 2:
        notice(
            f"{path}: its whole numbers are read as seconds, which leaves gaps of 1 s. If they "
            "are frames, name the columns start_frame and end_frame, or pass `time_unit='frames'`."
        )
        return
    starts, lasts = ([int(cell) for cell in cells[n::2]] for n in (0, 1))
    lengths = [b - a * ("end" in columns) for a, b in zip(starts, lasts, strict=True)]
    if statistics.median(lengths) >= _LONG_STEP_S and max(*starts, *lasts) >= _LONG_RECORDING_S:
        notice(
            f"{path}: its whole numbers are read as seconds, and run to {max(*starts, *lasts):,}. "
            "If they are milliseconds or frames, pass `time_unit`."
        )


def _steps(rows: Sequence[Row], read: Callable[[Row, str], float]) -> list[float]:
    """From each row's end to the start of the next in its track."""
    spans = sorted(
        (r.cells.get("recording"), r.cells.get("track"), read(r, "start"), read(r, "end"))
        for r in rows
    )
    return [b[2] - a[3] for a, b in itertools.pairwise(spans) if a[:2] == b[:2]]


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
# In a table that gives only the start of each step.
_STARTS = ("start", "start_time", "onset", "start_frame")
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
    report_unused(source, table)
    stated, keys = find_stated(source, table), find_keys(source, table)
    names = [name for name in (*TIME_UNITS, *_STARTS, *FRAME_HEADERS) if name in table.header]
    at = stated["time"] if "time" in stated else table.position("time", names)
    if table.header[at] in _STARTS:
        notice(
            f"{source.path} has no column of ends, so its rows are point events. Add one, or pass "
            "`points='starts'` if each step lasts until the next."
        )
    label, _ = find_label(source, table, keys | {"time": at})
    if label is None:
        raise source.error(table.line, "no column is plainly the label. Name it 'label'.")
    rows = table.rows_at(keys | {"time": at, "label": label}, ["time"])
    unit = unit_in_name(table.header[at]) or _name_unit(source)
    if unit == "frame":
        times = [[row.frame("time") / source.rate] for row in rows]
    else:
        times = read_times(source, rows, {"time": unit})
    return _gather(source, rows, times, in_frames=unit == "frame")


def _find_tags_table(source: Source) -> Table | None:
    """Any other column might be an end under a name that actline doesn't know."""
    stated = source.stated_names("time")
    times = {*TIME_UNITS, *_STARTS, *FRAME_HEADERS}
    labels = {*PLAIN_LABELS, *source.stated_names("label")}
    known = {*labels, *INDEX_HEADERS, *REMARKS, *itertools.chain(*KEYS.values())}
    known |= source.stated_names("recording", "track")

    def fits(header: Sequence[str]) -> bool:
        rest = [name for name in header if name not in known]
        is_plain = len(rest) == 1 and rest[0] in times and not labels.isdisjoint(header)
        return is_plain or not stated.isdisjoint(header)

    table = find_table(source.path, source.text, fits)
    if table is None or not table.has(FRAME_HEADERS) or table.has(KEYS["recording"]) or stated:
        return table
    # Rows at even steps give each frame's label, which another reader takes.
    at = table.frame_position()
    cells = [cells[at] for _, cells in itertools.islice(table.records(), 50)]
    frames = [int(cell) for cell in cells if cell.isdecimal() and is_time(cell)]
    steps = [after - before for before, after in itertools.pairwise(frames)]
    is_even = not steps or 2 * steps.count(steps[0]) > len(steps)
    return None if is_even else table
