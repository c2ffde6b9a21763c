"""Tables with a row for each frame or tick of a clock, which say what goes on in it."""

import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from actline.errors import format_list, notice, silence_notices
from actline.formats.annotation import DEFAULT_TRACK, Entry, compose_accents
from actline.formats.columns import (
    KEYS,
    PLAIN_LABELS,
    REMARKS,
    TIME_UNITS,
    find_stated,
    is_time,
    read_times,
    unit_in_name,
)
from actline.formats.source import Source
from actline.formats.table import (
    FRAME_HEADERS,
    INDEX_HEADERS,
    UNIT_OF,
    Row,
    Table,
    as_rows,
    find_table,
    from_zero,
    header_name,
    is_units,
    parse_cell,
)

Records = Sequence[tuple[int, list[str]]]

_NUMBERING = (*FRAME_HEADERS, *INDEX_HEADERS, "scorer")  # SimBA may keep DeepLabCut's first cell
_ROWS_TO_RECOGNISE = 200


class _Grid(NamedTuple):
    """When each row starts and ends."""

    entry: Entry
    starts: list[float]
    ends: list[float]
    rows: list[Row]

    def add_runs(self, labels: Iterable[str], track: str = DEFAULT_TRACK) -> None:
        """Add a segment for each run of rows with one label. An empty label adds none."""
        first, labels = 0, [*map(compose_accents, labels)]
        for index, label in enumerate(labels):
            after = index + 1
            if labels[after : after + 1] != [label] or self.starts[after] != self.ends[index]:
                if label:
                    place = self.rows[first].place
                    self.entry.add(self.starts[first], self.ends[index], label, place, track)
                first = after


def _read_frames(source: Source, records: Records, at: int) -> _Grid:
    rows = [Row(source.path, line, {"frame": cells[at]}, ".") for line, cells in records]
    frames = [row.frame("frame") for row in rows]
    for (before, frame), row in zip(itertools.pairwise(frames), rows[1:], strict=True):
        if frame <= before:
            raise row.error(f"frame {frame} follows {before}. Give each frame once, in order.")
    frames = from_zero(source.path, frames)
    steps = {after - before for before, after in itertools.pairwise(frames)}
    step = min(steps) if len(steps) == 1 and len(frames) > 2 else 1  # a row for every nth frame
    entry = Entry.in_frames(source.rate, per_frame=len(frames) == frames[-1] + 1)
    entry.duration = (frames[-1] + step) / source.rate
    entry.partial = len(frames) * step != frames[-1] + step
    starts, ends = ([(frame + more) / source.rate for frame in frames] for more in (0, step))
    return _Grid(entry, starts, ends, rows)


def _read_ticks(source: Source, table: Table, records: Records, at: int) -> _Grid:
    """A row lasts until the next, unless rows are missing between them."""
    body = [(line, {"time": cells[at]}) for line, cells in records]
    rows = as_rows(source.path, body, ["time"], None)
    times = _read_row_times(source, table, rows, at)
    if len(rows) < 2:
        raise source.error(table.line, "one row doesn't show how long a row lasts. Add the rest.")
    if times[0] > times[-1]:
        raise rows[-1].error("the times run backwards. Sort the rows by time, earliest first.")
    for (before, time), row in zip(itertools.pairwise(times), rows[1:], strict=True):
        if time <= before:
            raise row.error("the time is not after that of the row above. Sort the rows by time.")
    entry = Entry.starting_at(times[0])
    starts = [round(time - (entry.started or 0), 6) for time in times]
    step = statistics.median(b - a for a, b in itertools.pairwise(starts))
    following = [*starts[1:], float("inf")]
    ends = [
        after if after - start < 2.5 * step else round(start + step, 6)
        for start, after in zip(starts, following, strict=True)
    ]
    entry.frame_s = step
    holes = zip([0.0, *ends], [*starts, float("inf")], strict=True)
    entry.unlabelled = tuple((a, b) for a, b in holes if b - a > 1.5 * step)
    return _Grid(entry, starts, ends, rows)


def _read_row_times(source: Source, table: Table, rows: Sequence[Row], at: int) -> list[float]:
    under = next((cells for _, cells in table.records()), [])
    unit = UNIT_OF.get(header_name(under[at])) if is_units(under) else None
    unit = unit or unit_in_name(table.header[at]) or source.time_unit or ""
    return [time for (time,) in read_times(source, rows, {"time": unit})]


def _find_time(source: Source, table: Table) -> int | None:
    known = (n for n, name in enumerate(table.header) if name in TIME_UNITS)
    return find_stated(source, table).get("time", next(known, None))


def _ticks_evenly(source: Source, table: Table, records: Records, at: int) -> float | None:
    """The step of the rows' times, if most of them have the same."""
    n_records, records = len(records), [pair for pair in records if is_time(pair[1][at])]
    if len(records) < max(3, 0.8 * n_records):  # a mistyped time is later named with its line
        return None
    rows = as_rows(source.path, [(n, {"time": cells[at]}) for n, cells in records], ["time"], None)
    with silence_notices():
        times = _read_row_times(source, table, rows, at)
    steps = [abs(b - a) for a, b in itertools.pairwise(times)]
    step = statistics.median(steps)
    n_even = sum(abs(other - step) < 0.3 * step for other in steps)
    return step if n_even >= 0.7 * len(steps) else None


def _first_records(table: Table) -> Records:
    return table.list_records(_ROWS_TO_RECOGNISE)


# --- A column of 0 and 1 for each behaviour: DeepEthogram, SimBA, daart, and BORIS's binary table.


_FLAG = re.compile(r"(-1|0|1)(?:[.,]0+)?|(true)|false", re.IGNORECASE)
# What SimBA calls its measurements, of which some hold only 0 and 1.
_MEASUREMENT = re.compile(
    r".*_[xyp]|low_prob_.*|probability_.*|sum_probabilities.*|.*_(in_zone|facing)(_.*)?"
)


def is_one_hot(source: Source) -> bool:
    return _find_one_hot(source) is not None


def read_one_hot(source: Source) -> list[Entry]:
    found = _find_one_hot(source)
    assert found is not None
    table, at = found
    records = table.list_records()
    counts_frames = table.header[at] in _NUMBERING
    if counts_frames:
        grid = _read_frames(source, records, at)
    else:
        grid = _read_ticks(source, table, records, at)
    # As DeepEthogram and BORIS name their files.
    grid.entry.aliases = (re.sub("_(labels|No focal subject)$", "", source.path.stem),)
    behaviours = _find_behaviours(source, table, records, at, counts_points=not counts_frames)
    grid.entry.has_features = sum(map(bool, table.titles)) > len(behaviours) + 1
    for label, flags in behaviours.items():
        grid.entry.partial |= -1 in flags
        grid.add_runs(label * (flag == 1) for flag in flags)
    return [grid.entry]


def _find_one_hot(source: Source) -> tuple[Table, int] | None:
    """The table, and the position of its frames or times."""

    def fits(header: Sequence[str]) -> bool:
        # In a title row, most cells have no name.
        names = [name for name in header if any(map(str.isalpha, name))]
        is_numbered = any(name in _NUMBERING or name in TIME_UNITS for name in names)
        return len(names) > 1 if is_numbered else header.count("") <= 2 and _is_indexed(header)

    if (table := find_table(source.path, source.text, fits)) is None:
        return None
    if not (records := _first_records(table)):
        return None
    first = records[0][1]
    positions = (n for name in _NUMBERING for n, own in enumerate(table.header) if own == name)
    at = next((n for n in positions if first[n][:1].isdecimal()), None)
    if at is not None:
        return (table, at) if any(map(_FLAG.fullmatch, first[:at] + first[at + 1 :])) else None
    if (at := _find_time(source, table)) is None or table.has(PLAIN_LABELS):
        return None
    columns = [[cells[n] for _, cells in records] for n in range(len(first)) if n != at]
    numbers = [cell for cells in columns for cell in cells if _is_measurement(cell)]
    n_flags = sum(_FLAG.fullmatch(cell) is not None for cells in columns for cell in cells)
    is_binary = n_flags > 0.9 * max(len(numbers), len(records))
    return (table, at) if is_binary and _ticks_evenly(source, table, records, at) else None


def _is_indexed(header: Sequence[str]) -> bool:
    """Whether a column with no name stands before a named one, or after several."""
    if "" not in header:
        return False
    at = header.index("")
    return any(map(str.isalpha, "".join(header[at + 1 : at + 2]))) or at == len(header) - 1 > 1


def _find_behaviours(
    source: Source, table: Table, records: Records, at: int, *, counts_points: bool
) -> dict[str, list[int]]:
    """The columns that hold only 0, 1 and -1, unless their names show them to be measurements."""
    columns = [n for n, title in enumerate(table.titles) if title and n != at]
    columns = [n for n in columns if table.header[n] not in (*_NUMBERING, *TIME_UNITS)]
    chosen = [n for n in columns if not _MEASUREMENT.fullmatch(table.header[n])]
    stated = source.columns.get("label", "").split("+")
    if named := [n for n in columns if table.titles[n] in stated]:
        chosen = named
    elif not any(name.endswith("_x") for name in table.header):
        chosen = [n for n in columns if not table.header[n].startswith("probability_")]

    flags: dict[int, list[re.Match[str] | None]] = {}
    strays: dict[int, list[tuple[int, str]]] = {}
    for n in chosen:
        cells = (cells[n] for _, cells in records)
        # BORIS counts the point events in each row.
        counted = ("1" if counts_points and c.isdecimal() and c.strip("0") else c for c in cells)
        flags[n] = [*map(_FLAG.fullmatch, counted)]
        pairs = zip(records, flags[n], strict=True)
        strays[n] = [(line, cells[n]) for (line, cells), flag in pairs if not flag]
    measured = {n for n in chosen if len({cell for _, cell in strays[n]}) > 1 or not any(flags[n])}
    has_measurements = len(chosen) < len(columns) or any(
        parse_cell(strays[n][0][1] or "?") is not None for n in measured
    )

    found: dict[str, list[int]] = {}
    for n in (n for n in chosen if named or n not in measured):
        title = table.titles[n]
        if strays[n]:
            line, cell = strays[n][0]
            if has_measurements and not named and parse_cell(cell or "?") is not None:
                continue
            problem = f"{title!r} is {cell!r}. Give 1, 0, or -1 for not yet labelled."
            raise source.error(line, problem)
        if title in found:
            raise source.error(table.line, f"two columns are {title!r}. Rename one.")
        values = [int(flag[1] or bool(flag[2])) for flag in flags[n] if flag]
        if named or not (has_measurements and set(values) == {1}):
            found[title] = values
    if not found:
        raise source.error(table.line, "no column holds only 0 and 1. Give one for each behaviour.")
    if not named and (others := [table.titles[n] for n in columns if table.titles[n] not in found]):
        used = [title for title, values in found.items() if 1 in values]
        notice(
            f"{source.path}: the behaviours are taken to be {format_list(used or found, 10)}, and "
            f"other columns are left out ({format_list(others, 3)}). To choose, pass "
            f"`columns='label={'+'.join([*found][:2])}'`."
        )
    return found


# --- A column of labels for each track: Solomon Coder, and a sensor's file with a column of labels.


_SAMPLED_WITHIN_S = 1.0  # slower rows of `time,label` are tags, unless some are empty


def is_sampled_labels(source: Source) -> bool:
    if (table := _find_timed(source)) is None:
        return False
    at, records = _find_time(source, table), _first_records(table)
    assert at is not None
    step = _ticks_evenly(source, table, records, at)
    tracks = _find_tracks(source, table, records, at, keep_empty=True)
    if step is None or not tracks or table.has(KEYS["recording"]):
        return False
    labels = [[cells[n] for n in tracks] for _, cells in records]
    n_repeats = sum(a == b for a, b in itertools.pairwise(labels))
    has_empty = any(not any(row) for row in labels)
    return has_empty or (step <= _SAMPLED_WITHIN_S + 1e-6 and 2 * n_repeats >= len(labels) - 1)


def read_sampled_labels(source: Source) -> list[Entry]:
    table = _find_timed(source)
    assert table is not None
    at, records = _find_time(source, table), table.list_records()
    assert at is not None
    grid, tracks = _read_ticks(source, table, records, at), _find_tracks(source, table, records, at)
    for n in tracks:
        track = table.titles[n] if tracks[1:] or table.header[n] not in PLAIN_LABELS else ""
        grid.add_runs((cells[n] for _, cells in records), track)
        if table.header[n] in PLAIN_LABELS and tracks[1:]:
            grid.entry.default_track = grid.entry.default_track or track
    others = (cell for n, cell in enumerate(records[0][1]) if n != at and n not in tracks)
    grid.entry.has_features = any(others)
    return [grid.entry]


def _find_timed(source: Source) -> Table | None:
    stated = source.stated_names("time")
    return find_table(
        source.path,
        source.text,
        lambda names: any(n in TIME_UNITS or n in stated for n in names) and all(names[:2]),
    )


def _find_tracks(
    source: Source, table: Table, records: Records, at: int, *, keep_empty: bool = False
) -> list[int]:
    """The columns of text. Beside measurements, only one that is named as a label will do."""
    if (stated := find_stated(source, table).get("label")) is not None:
        return [stated]
    columns = [n for n, name in enumerate(table.header) if name and n != at and name not in REMARKS]
    values = {n: {cells[n] for _, cells in records} - {""} for n in columns}
    named = [n for n in columns if table.header[n] in PLAIN_LABELS]
    text = [n for n in columns if n in named or not (values[n] and all(map(is_time, values[n])))]
    text = [n for n in text if n in named or not any(map(_is_measurement, values[n]))]
    return [n for n in (text if text == columns else named) if values[n] or keep_empty]


def _is_measurement(cell: str) -> bool:
    return parse_cell(cell) is not None and any(map(str.isdecimal, cell))
