"""Finds what a table's columns mean: as the user states, by their names, or by what they hold."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from actline.errors import InputError, format_list, notice, suggest_spelling
from actline.formats.media import is_media
from actline.formats.source import Source
from actline.formats.table import (
    LABEL_HEADERS,
    UNIT_OF,
    Row,
    Table,
    header_name,
    list_possible_tables,
    parse_cell,
)
from actline.formats.times import (
    convert_spreadsheet_days,
    is_moment,
    is_spreadsheet_day,
    parse_moments,
    parse_seconds,
    unit_of_unix_time,
)

Positions = dict[str, int]  # of the columns, by their roles

# --- The names that columns go by.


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
        for parts in (
            *([word], [word, "time"], [word, "timestamp"], [word + "time"], ["time", word]),
            *([owner, word] for owner in ("segment", "step", "action", "event")),
        )
        for unit in ("", *UNIT_OF)
    }
    | {f"{word}_timecode": "" for word in words}
    | {f"t_{word}": "" for word in words}
    | {name: "frame" for word in words for name in (f"frame_{word}", f"{word}frame")}
    for column, words in _WORDS.items()
}
# The same for the one time of a row.
TIME_UNITS = {"seconds": "s"} | {
    "_".join(filter(None, (word, unit))): UNIT_OF.get(unit, "")
    for word in ("time", "timestamp")
    for unit in ("", *UNIT_OF)
    if UNIT_OF.get(unit) != "frame"
}
# Each list holds the label only where none before it does.
_LABELS = (
    LABEL_HEADERS,
    tuple(f"{n}_{part}" for n in (*LABEL_HEADERS, "step", "marker") for part in ("name", "label")),
    ("labels", "step", "phase", "gesture", "event", "state", "task", "annotation", "operation"),
)
PLAIN_LABELS = tuple(itertools.chain(*_LABELS))
VAGUE_LABELS = ("type", "category", "code", "trial_type", "name", "text", "description")
REMARKS = ("comment", "comments", "note", "notes", "remark", "remarks")
_RECORDINGS = tuple(
    f"{word}{ending}"
    for word in ("recording", "video", "file", "media", "movie", "youtube", "observation")
    for part in ("", "id", "name", "file", "file_name", "filename", "path", "url")
    for ending in (f"_{part}" if part else "", part)
    if (word, part) != ("observation", "")  # as often a remark
)
KEYS = {"recording": _RECORDINGS, "track": ("track", "tier", "subject")}
# Each may name recordings, or tracks, or only parts of one recording.
_VAGUE_KEYS = re.compile(
    "date|day|(clip|session|trial|observation|sequence|case|patient|participant|person|animal|individual|"
    "annotator|rater|coder|worker|operator|experimenter)(_?(id|name|no|number))?|id"
)


def list_time_names(header: Sequence[str], column: str) -> list[str]:
    """The header's names for a start, end or duration. Times need no rate, so they beat frames."""
    words = {word for name in header for word in name.split("_")}
    alone = {word for word, partner in _ONLY_BESIDE.items() if partner not in words}
    found = [n for n in header if n in _TIMES[column] and not alone & set(n.split("_"))]
    found = [name for name in found if _TIMES[column][name] != "frame"] or found
    return list(dict.fromkeys(found))


def list_missing_columns(header: Sequence[str]) -> list[str]:
    has = {
        "start": list_time_names(header, "start"),
        "end": list_time_names(header, "end") or list_time_names(header, "duration"),
        "label": set(header).intersection((*PLAIN_LABELS, *VAGUE_LABELS)),
    }
    return [column for column, names in has.items() if not names]


def unit_in_name(name: str) -> str:
    """The unit that a column's name states, as in `start_ms` or `Beginn (min)`, or else ""."""
    known = next((names[name] for names in (*_TIMES.values(), TIME_UNITS) if name in names), None)
    if known is not None:
        return known
    words = name.split("_")
    endings = ("_".join(words[n:]) for n in range(1, len(words)))
    stated = next((UNIT_OF[ending] for ending in endings if ending in UNIT_OF), "")
    return stated or "frame" * ("frame" in name)


# --- What the user states, and what the names say.


def find_stated(source: Source, table: Table) -> Positions:
    """The columns that `columns` gives by name or by number, as far as this table has them."""
    found = {}
    for role, name in source.columns.items():
        if name in table.titles or (header_name(name) or None) in table.header:
            own = table.titles if name in table.titles else table.header
            found[role] = own.index(name if name in table.titles else header_name(name))
        elif name.isdecimal() and 0 < int(name[:9]) <= len(table.header):
            found[role] = int(name[:9]) - 1
    return found


def find_keys(source: Source, table: Table) -> Positions:
    """The columns, if any, that name a row's recording and its track."""
    stated = find_stated(source, table)
    found = {
        key: table.header.index(name)
        for key, names in KEYS.items()
        for name in reversed(names)
        if name in table.header and table.header.index(name) not in stated.values()
    }
    if "recording" not in found:  # a column of videos' names is one, whatever it is called
        rows = [cells for _, cells in itertools.islice(table.records(), 3)]
        for index, name in reversed(list(enumerate(table.header))):
            if name not in ("", *LABEL_HEADERS) and any(is_media(row[index]) for row in rows):
                found["recording"] = index
    return found | {key: stated[key] for key in KEYS if key in stated}


def find_named_times(source: Source, table: Table) -> Positions:
    """The start, and the end or else the duration, as far as they are stated or well named."""
    stated, found = find_stated(source, table), {}
    for role in ("start", "duration" if "duration" in stated else "end", "duration"):
        if role in stated:
            found[role] = stated[role]
        elif (names := list_time_names(table.header, role)) and "end" not in found:
            found[role] = table.position(role, [role, *names] if role not in names else [role])
    return {
        role: index for role, index in found.items() if role != "duration" or "end" not in found
    }


def report_unused(source: Source, table: Table) -> None:
    found = find_stated(source, table)
    for role, name in source.columns.items():
        if role not in found:
            raise source.error(
                max(table.line, 1),
                f"`columns` names {name!r} as the {role}, and there is no such column"
                f"{suggest_spelling(name, table.titles)}. Choose from "
                f"{format_list(filter(None, table.titles), 10)}, or give its number.",
            )


def report_vague_keys(table: Table, used: Positions) -> None:
    for index, name in enumerate(table.header):
        if _VAGUE_KEYS.fullmatch(name) and not used.keys() & KEYS and index not in used.values():
            values = {cells[index] for _, cells in table.records()} - {""}
            numbers_rows = name == "id" and len(values) == sum(1 for _ in table.records())
            if len(values) > 1 and not numbers_rows:
                notice(
                    f"{table.path}: the rows of {len(values)} values of {table.titles[index]!r} "
                    "are read as one timeline. If that column names videos, pass "
                    f"`columns='recording={table.titles[index]}'`; if it names people, track=."
                )


# --- Finding columns by what they hold.


_ROWS_TO_JUDGE = 500
_GROUPED = re.compile(r"0|[1-9]\d{0,2}([.,]\d{3})*")
_WHOLE = re.compile(r"-?\d+([.,]0+)?")


def is_time(cell: str) -> bool:
    return _roughly_seconds(cell) is not None


def _roughly_seconds(cell: str) -> float | None:
    """Good enough to put times in order, whatever their unit and decimal mark."""
    if not cell[:1].isdecimal() and cell[:1] not in (".", ","):
        return None
    for mark in ",." if cell.rfind(",") > cell.rfind(".") else ".,":
        with contextlib.suppress(ValueError):
            return parse_seconds(cell, mark, 100)
    with contextlib.suppress(ValueError):
        return parse_moments([cell])[0]
    return None


def find_label(source: Source, table: Table, used: Positions) -> tuple[int | None, list[int]]:
    """The label's column, and if its name leaves a doubt, the others that could be it."""
    if (stated := find_stated(source, table).get("label")) is not None:
        return stated, []
    free = [n for n in range(len(table.header)) if n not in used.values()]
    records = [cells for _, cells in table.list_records(_ROWS_TO_JUDGE)]
    values = {n: [cells[n] for cells in records] for n in free}
    counts = [[str(first + n) for n in range(len(records))] for first in (0, 1)]

    def is_unlikely(n: int) -> bool:
        name = table.header[n]
        return name in REMARKS or bool(_VAGUE_KEYS.fullmatch(name)) or not all(values[n])

    def rank(n: int) -> tuple[int, ...]:
        """Steps change from row to row, more often than people or places do."""
        name, cells = table.header[n], values[n]
        known = VAGUE_LABELS.index(name) if name in VAGUE_LABELS else len(VAGUE_LABELS)
        n_changes = sum(a != b for a, b in itertools.pairwise(cells))
        is_prose = name in ("text", "description") or max(map(len, cells), default=0) > 60
        weight = 2 if name in VAGUE_LABELS else 1
        return is_unlikely(n), not n_changes, is_prose, -weight * n_changes, known, -n

    def is_text(cells: Sequence[str]) -> bool:
        n_numbers = sum(is_time(cell.lstrip("-")) for cell in cells)
        return sum(map(bool, cells)) > 1.25 * n_numbers

    texts = [n for n in free if is_text(values[n])]
    changing = [n for n in texts if len({*values[n]}) > 1 and not is_unlikely(n)]
    for names in _LABELS:
        own = [n for n in free if table.header[n] in names]
        if names is not LABEL_HEADERS and changing:  # it may only number the rows
            own = [n for n in own if values[n] not in counts]
        own = [n for n in own if table.header[n] != "step" or values[n] != counts[1] or not records]
        if own:
            at = table.position("label", ["label", *(table.header[n] for n in own)])
            is_doubtful = names is _LABELS[-1] and len({*values[at]}) == 1  # as `state`, all "done"
            return at, sorted(changing, key=rank) if is_doubtful else []

    named = [n for n in free if table.header[n] in VAGUE_LABELS and n not in texts]
    # Numbered classes recur, which a row's own number doesn't.
    numbers = [n for n in free if all(map(_WHOLE.fullmatch, values[n])) and values[n]]
    numbers = [n for n in numbers if len(free) == 1 or n in named]
    numbers = [n for n in numbers if values[n] != counts[1] or not any(table.header)]
    if not (found := sorted([*texts, *numbers] if records else named, key=rank)):
        return None, []
    return found[0], [n for n in found[1:] if not is_unlikely(n)]


def find_times(table: Table, named: Positions) -> Positions | None:
    """The two columns that best lay the rows end to end: as start and end, or duration."""
    records = [cells for _, cells in table.list_records(_ROWS_TO_JUDGE)]
    columns = {}
    for index in (n for n, name in enumerate(table.header[:50]) if not name.endswith("ordinal")):
        times = [_roughly_seconds(cells[index]) for cells in records]
        if 10 * times.count(None) <= len(times) + 7 and any(time is not None for time in times):
            columns[index] = times
    fits = {}
    for (first, second), last in itertools.product(
        itertools.permutations(columns, 2), ("end", "duration")
    ):
        found = {"start": first, last: second}
        if any(found.get(role) != index for role, index in named.items()):
            continue
        pairs = zip(columns[first], columns[second], strict=True)
        both = [(a, b) for a, b in pairs if a is not None and b is not None]
        spans = both if last == "end" else [(a, a + b) for a, b in both]
        apart, touching = max(_measure_order(spans), _measure_order(sorted(spans)))
        is_forwards = sum(a < b for a, b in spans) >= 0.8 * len(spans) > 0
        if is_forwards and apart >= 0.5 and (last == "end" or touching >= 0.5 or last in named):
            in_frames = "frame" in (unit_in_name(table.header[n]) for n in (first, second))
            is_whole = all(a % 1 == b % 1 == 0 for a, b in both)
            is_count = [a for a, _ in both[1:]] == [a + 1 for a, _ in both[:-1]] and is_whole
            is_count &= len(both) > 1 or both[0][0] == 1  # a lone row may have its number
            if is_count and len(both) > 3 and not named:  # a row for each frame is no step
                continue
            fit = (not is_count, not in_frames, round(apart + touching, 1), last == "end")
            fits[first, second, last] = (*fit, not is_whole, -first, -second)
    if not fits:
        return None
    first, second, last = max(fits, key=fits.__getitem__)
    return {"start": first, last: second}


def _measure_order(spans: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The shares of rows that start once the row above has ended, and just where it did."""
    gaps = [(c - b) / max(b - a, 1e-9) for (a, b), (c, _) in itertools.pairwise(spans)]
    if not gaps:
        return 1.0, 0.0
    return sum(g > -0.1 for g in gaps) / len(gaps), sum(abs(g) < 0.02 for g in gaps) / len(gaps)


def find_unnamed_table(source: Source) -> Table | None:
    """The table whose first row has two times. Its header is the line above, or it has none."""
    tables = list_possible_tables(source.path, source.text)

    def count_times(table: Table) -> int:
        return sum(map(is_time, table.titles))

    rows = (t for t in tables if count_times(t) >= 2 and sum(map(bool, t.titles)) >= 3)
    if (first := next(rows, None)) is None:
        return None
    # With decimal commas, a row splits at them too.
    rivals = (t for t in tables if t.line == first.line and count_times(t) >= 2)
    first = max(rivals, key=lambda table: table.delimiter != ",")
    above = [t for t in tables if t.line < first.line and t.delimiter == first.delimiter]
    for table in reversed(above):
        names = [name for name in table.header if name]
        if len(names) >= 3 and not all(name in UNIT_OF for name in names):
            if not count_times(table):
                return table
            first = table  # a row with a fault, which must not pass for the header
    titles = tuple(f"column {n}" for n in range(1, len(first.titles) + 1))
    return replace(first, line=first.line - 1, titles=titles, header=("",) * len(titles))


def describe_columns(table: Table, positions: Positions) -> str:
    def name(index: int) -> str:
        return repr(table.titles[index]) if table.header[index] else f"column {index + 1}"

    return ", ".join(f"{name(index)} as the {role}" for role, index in positions.items())


# --- Reading times, which may be dates.


def read_times(source: Source, rows: Sequence[Row], units: Mapping[str, str]) -> list[list[float]]:
    """Each row's seconds in the columns of `units`. Dates and Unix times give those since 1970."""
    rows = _without_thousands(source, rows, units)
    if days := _read_spreadsheet_days(source, rows, units):
        return days
    by_column: list[Iterable[float]] = []
    dated = [column for column in units if rows and is_moment(rows[0].cells[column])]
    moments = _read_moments(source, rows, dated)
    for column, unit in units.items():
        if column in dated:
            by_column.append(moments[dated.index(column) :: len(dated)])
            continue
        cell = rows[0].cells[next(iter(units))] if rows else ""
        if not unit and ":" not in cell:
            unit = unit_of_unix_time(_roughly_seconds(cell) or 0) or ""
        by_column.append([row.seconds(column, unit or "s", source.fps) for row in rows])
    return [list(times) for times in zip(*by_column, strict=True)]


def _without_thousands(
    source: Source, rows: Sequence[Row], units: Mapping[str, str]
) -> Sequence[Row]:
    """In milliseconds, 21.200 is a whole number if every time is written in that way."""
    cells = [row.cells[column] for row in rows for column in units]
    marked = [cell for cell in cells if not cell.isdecimal()]
    if {*units.values()} != {"ms"} or not marked or not all(map(_GROUPED.fullmatch, cells)):
        return rows
    notice(f"{source.path}: in milliseconds, {marked[0]} is read as a whole number.")
    plain = ({c: re.sub(r"\D", "", row.cells[c]) for c in units} for row in rows)
    return [replace(row, cells={**row.cells, **own}) for row, own in zip(rows, plain, strict=True)]


def _read_spreadsheet_days(
    source: Source, rows: Sequence[Row], units: Mapping[str, str]
) -> list[list[float]] | None:
    """A spreadsheet's dates, where their cells have lost their format, are days since 1900."""
    cells = [row.cells[column] for row in rows[:1] for column in units]
    first = [parse_cell(cell) for cell in cells]  # 12:00:05 is as many seconds, and no such day
    if any(units.values()) or not first or not all(d and is_spreadsheet_day(d) for d in first):
        return None
    days = [[row.number(column) for column in units] for row in rows]
    values = [day for own in days for day in own]
    if max(values) - min(values) > 1 or not any(round(day, 3) != day for day in values):
        return None
    notice(f"{source.path}: times such as {values[0]} are read as a spreadsheet's dates.")
    return [[round(convert_spreadsheet_days(day), 3) for day in own] for own in days]


def _read_moments(source: Source, rows: Sequence[Row], columns: Sequence[str]) -> list[float]:
    cells = [row.cells[column] for row in rows for column in columns]
    try:
        moments = parse_moments(cells)
    except ValueError as error:
        for row, column in itertools.product(rows, columns):
            try:
                parse_moments([row.text(column)])
            except InputError:
                raise
            except ValueError as own:
                raise row.error(f"the {column} {own}") from None
        raise InputError(f"{source.path}: {error}") from None
    if cells and all(cell.count(":") == 1 for cell in cells):
        notice(
            f"{source.path}: times such as {cells[0]} have no seconds. A spreadsheet drops them "
            "when it saves a CSV: if it did, use the original file."
        )
    return moments
