"""The one table parser: any common delimiter, title rows, and either decimal mark."""

import contextlib
import csv
import functools
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from actline.errors import InputError, notice
from actline.formats.annotation import compose_accents
from actline.formats.times import (
    SECONDS_IN,
    complete_clock,
    decimal_mark,
    parse_number,
    parse_seconds,
)
from actline.limits import MAX_FRAMES, MAX_LABEL_LENGTH, MAX_ROWS, MAX_TEXT_BYTES, check_limit

# --- Splits delimited text into records of cells.


# Label Studio puts all of a task's regions in one cell. The limit is the whole process's.
csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))

_TAB_CELL = re.compile(r'(?: *"((?:[^"]|"")*)" *|([^\t]*))\t')


def split_records(
    path: Path, text: str, delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(_without_space_after_quotes(text, delimiter))
    # Strict, or one stray quote would swallow the rest of the file as a single label.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first_line + reader.line_num
    except csv.Error:
        raise InputError(
            f'{path}, line {line}: a quote (") is not closed where its cell ends. '
            "Close it, and write a quote inside a cell twice."
        ) from None


def _without_space_after_quotes(text: str, delimiter: str) -> str:
    """Padding after a quoted cell is harmless, but the strict reader would refuse it."""
    if '"' not in text:
        return text
    ends = re.escape(delimiter) + "\n"
    return re.sub(rf'(?<![^{ends}]) *("(?:[^"]|"")*+") *(?![^{ends}])', r"\1", text)


def tab_records(lines: Sequence[tuple[int, str]]) -> list[tuple[int, list[str]]]:
    """The cells of a table with tabs and no header, less any title above it.

    Tools write the quotes in a cell as they are, and spreadsheets quote the whole cell.
    """
    records = [
        (
            number,
            [
                m[1].replace('""', '"') if m[2] is None else m[2]
                for m in _TAB_CELL.finditer(line + "\t")
            ],
        )
        for number, line in lines
    ]
    stripped = [(number, [cell.strip() for cell in cells]) for number, cells in records]
    return list(itertools.dropwhile(lambda record: _is_title(record[1]), stripped))


def _is_title(cells: Sequence[str]) -> bool:
    """A row typed with spaces in place of tabs is not one."""
    return not any(cells[1:]) and not re.search(
        r"(^|\s)\d[\d:.,]*\s+\d[\d:.,]*(\s|$)|^\d", cells[0]
    )


# --- The cells of a line of numbers, however a program or a spreadsheet wrote them.


_MISSING = {"", "na", "n/a", "null", "none", "#n/a", "#div/0!", "#num!", "#value!"}
_TRUTH = {"true": 1.0, "false": 0.0}
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|sep=.$")  # a spreadsheet's #N/A begins a row
_SPACED_WITH_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")  # decimal ones: 1,5 2,5


def find_separator(line: str) -> str | None:
    if _SPACED_WITH_COMMAS.fullmatch(line.strip()):
        return None
    return next((mark for mark in "\t;," if mark in line), None)


def split_line(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    # A line that the csv module refuses is no row of numbers, and is refused as that.
    with contextlib.suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator)) or [""]]
    return [line]


def parse_cell(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))  # a comma within a cell is a decimal one
    except ValueError:
        return math.nan if cell.casefold() in _MISSING else _TRUTH.get(cell.casefold())


# --- A table's row, whose cells are read as text, numbers, frames or times.


_FORMULA = re.compile(r"'*(?!-\d+$)[=+\-@\t]")  # a spreadsheet would run this


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    decimal_mark: str | None  # None if the table doesn't show which it uses
    units: Mapping[str, str] = field(default_factory=dict)  # from a row under the header

    @property
    def place(self) -> str:
        return f"line {self.line}"

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def text(self, column: str) -> str:
        cell = compose_accents(self.cells[column])
        if not cell:
            raise self.error(f"the {column} is empty. Fill it in, or delete the row.")
        text = cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
        if len(text) > MAX_LABEL_LENGTH:
            raise self.error(
                f"the {column} has more than {MAX_LABEL_LENGTH:,} characters. Shorten it."
            )
        return text

    def number(self, column: str, *, signed: bool = False) -> float:
        return self._parse(column, lambda text: parse_number(text, self.decimal_mark), signed)

    def frame(self, column: str) -> int:
        value = self.number(column)
        if not value.is_integer() or value > MAX_FRAMES:
            raise self.error(
                f"the {column} is {self.cells[column]!r}. "
                f"Give a whole number of frames, up to {MAX_FRAMES:,}."
            )
        return int(value)

    def seconds(self, column: str, unit: str = "s", fps: float | None = None) -> float:
        """A time in `unit`, or on a clock. `fps` is for time codes."""
        unit = self.units.get(column, unit)
        if unit == "frame":
            raise self.error(f"the {column} is in frames. Give it in seconds.")
        if unit in SECONDS_IN and unit != "s" and ":" not in self.cells[column]:
            return round(self.number(column) * SECONDS_IN[unit], 9)
        mark = self.decimal_mark
        return self._parse(column, lambda t: parse_seconds(complete_clock(t, unit), mark, fps))

    def _parse(self, column: str, parse: Callable[[str], float], signed: bool = False) -> float:
        text = self.text(column)
        try:
            value = parse(text)
        except ValueError as error:
            raise self.error(f"the {column} {error}") from None
        if value < 0 and not signed:
            raise self.error(f"the {column} {text} is negative. Count from the recording's start.")
        return value


def as_rows(
    path: Path,
    body: Sequence[tuple[int, Mapping[str, str]]],
    numeric: Sequence[str],
    delimiter: str | None,
) -> list[Row]:
    """Rows that share the decimal mark which their numbers show; see `decimal_mark`."""
    mark = decimal_mark((cells[column] for _, cells in body for column in numeric), delimiter)
    return [Row(path, line, cells, mark) for line, cells in body]


def from_zero(path: Path, frames: list[int]) -> list[int]:
    """The numbers of a table with a row for each frame, which R and MATLAB count from 1."""
    if frames[:2] != [1, 2]:
        return frames
    notice(f"{path}: the first row is frame 1, so frames are counted from 1.")
    return [frame - 1 for frame in frames]


def as_cell(cell: str | float) -> str:
    """Text stays text: a leading ' stops a formula, and `Row.text` drops it again."""
    if isinstance(cell, str):
        return "'" + cell if _FORMULA.match(cell) else cell
    return f"{cell:.6f}".rstrip("0").rstrip(".")


# --- Tables as spreadsheets save them: any common delimiter, title rows, either decimal mark.


# For each column that a reader needs, the names that its header may go by.
Columns = Mapping[str, Sequence[str]]

LABEL_HEADERS = ("label", "action", "activity", "behavior", "behaviour", "class")
FRAME_HEADERS = (
    *("frame", "frames", "frame_index", "frame_idx", "frame_id"),
    *("frame_number", "frame_no", "frame_nr", "frame_num", "frameno", "framenumber"),
)
INDEX_HEADERS = ("index", "unnamed_0", "")  # as pandas and R name the rows' own numbers

_HEADER_WITHIN_LINES = 100
_DELIMITERS = ",;\t|"
_TOTALS = ("total", "totals", "grand_total", "sum")
_CLOCKS = tuple(
    clock + fraction
    for clock in ("hh_mm_ss", "h_mm_ss", "h_m_s", "mm_ss", "m_ss", "min_sec")
    for fraction in ("", "_ms", "_ff", "_fff", "_sss", "_mmm")
)
_UNITS = {
    "s": ("s", "sec", "secs", "second", "seconds", *_CLOCKS),
    "ms": ("ms", "msec", "millisecond", "milliseconds"),
    "us": ("us", "μs", "usec", "microseconds"),
    "ns": ("ns", "nanoseconds"),
    "min": ("min", "mins", "minute", "minutes"),
    "h": ("h", "hour", "hours"),
    "h:mm": ("hh_mm", "h_mm", "h_min"),
    "m:ss:ff": ("mm_ss_ff", "m_ss_ff", "min_sec_frame"),
    "frame": ("frame", "frames"),
}
CLOCK_UNITS = (*_CLOCKS, *_UNITS["h:mm"])
UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in names}


@dataclass(frozen=True)
class Table:
    path: Path
    text: str
    line: int  # of the header, or the one before the first row where there is none
    delimiter: str
    titles: tuple[str, ...]  # the header as written
    header: tuple[str, ...]  # and as `header_name` spells it

    def has(self, names: Sequence[str]) -> bool:
        return any(name in self.header for name in names)

    def position(self, column: str, names: Sequence[str]) -> int:
        name, *others = (name for name in names if name in self.header)
        where = f"{self.path}, line {self.line}"
        if others and name != names[0]:
            raise InputError(
                f"{where}: {name!r} and {others[0]!r} could each be the {column}. "
                f"Rename the right one to {names[0]!r}, or pass `columns='{column}={name}'`."
            )
        if self.header.count(name) > 1:
            raise InputError(f"{where}: two columns are {name!r}. Rename one.")
        return self.header.index(name)

    def frame_position(self) -> int:
        """Of the column that numbers frames, in a table with a row for each."""
        names = (*FRAME_HEADERS, *INDEX_HEADERS)
        return next(self.header.index(name) for name in names if name in self.header)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each row under the header, less blank rows and comments."""
        check_limit(self.path, self.text.count("\n"), MAX_ROWS, "rows", "Split it by recording.")
        width = len(self.header)
        body = "".join(self.text.split("\n", self.line)[self.line :])
        for line, cells in split_records(self.path, body, self.delimiter, self.line + 1):
            if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if tuple(cells) == self.titles:  # two tables were pasted together
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells under {width} column names. "
                    f"Put quotes around a cell that holds {self.delimiter!r}."
                )
            yield line, (cells + [""] * width)[:width]

    def list_records(self, most: int | None = None) -> list[tuple[int, list[str]]]:
        """The first `most` records, less a first row of units and a last row of totals."""
        records = list(itertools.islice(self.records(), most))
        if records and is_units(records[0][1]):
            del records[0]
        if records and is_total(records[-1][1]):
            line, _ = records.pop()
            if most is None:
                notice(f"{self.path}, line {line}: the row of totals is left out.")
        return records

    def rows(self, columns: Columns, numeric: Sequence[str], *, grouped: bool = True) -> list[Row]:
        """`numeric` are the columns that hold numbers. One that the table lacks has no cell.

        Without `grouped` the table's maker never marks thousands, so that 1,250 is a decimal.
        """
        positions = {c: self.position(c, names) for c, names in columns.items() if self.has(names)}
        return self.rows_at(positions, numeric, grouped=grouped)

    def rows_at(
        self, positions: Mapping[str, int], numeric: Sequence[str], *, grouped: bool = True
    ) -> list[Row]:
        """As `rows`, for columns whose positions are known."""
        numeric = [column for column in numeric if column in positions]
        records, units = list(self.records()), {}
        if records and (stated := _units_in(records[0][1], [positions[c] for c in numeric])):
            units = {column: unit for column, unit in zip(numeric, stated, strict=True) if unit}
            del records[0]
        body = [(line, {c: cells[i] for c, i in positions.items()}) for line, cells in records]
        if body and is_total(records[-1][1]):
            # Unless "total" is the label of an ordinary row.
            cells = body[-1][1]
            is_label = header_name(cells.get("label", "")) in _TOTALS
            if not is_label or not all(cells[c][:1].isdigit() for c in numeric):
                notice(f"{self.path}, line {body.pop()[0]}: the row of totals is left out.")
        rows = as_rows(self.path, body, numeric, self.delimiter if grouped else None)
        return [replace(row, units=units) for row in rows] if units else rows


def is_total(cells: Sequence[str]) -> bool:
    first, *rest = [cell for cell in cells if cell] or [""]
    return header_name(first) in _TOTALS and not any(re.search(r"[A-Za-z]{2}", c) for c in rest)


def is_units(cells: Sequence[str]) -> bool:
    """Whether a row holds no number, and mostly units or dashes."""
    filled = [cell for cell in cells if cell]
    marks = (c[0] in "([" or header_name(c) in ("", *UNIT_OF) for c in filled)
    return 3 * sum(marks) >= len(filled) > 0 and not any(
        c.lstrip("-")[:1].isdecimal() for c in filled
    )


def _units_in(cells: Sequence[str], numeric: Sequence[int]) -> list[str]:
    """If the row states units, that of each numeric column: "" where it has a dash or nothing."""
    names = [header_name(cell) for cell in cells]
    units = [UNIT_OF.get(names[index], "") for index in numeric]
    is_units = (units and all(units)) or all(not name or name in UNIT_OF for name in names)
    return units if is_units else []


def find_table(path: Path, text: str, fits: Callable[[Sequence[str]], bool]) -> Table | None:
    """The table under the first line whose names, as `header_name` spells them, `fits` accepts."""
    for line, delimiter, titles, header in _possible_headers(text[:200_000]):
        if fits(header):
            return Table(path, text, line, delimiter, titles, header)
    return None


def list_possible_tables(path: Path, text: str) -> list[Table]:
    """A table for each of the first lines, with each delimiter that the line holds."""
    return [Table(path, text, *header) for header in _possible_headers(text[:200_000])]


def match_header(columns: Columns) -> Callable[[Sequence[str]], bool]:
    return lambda header: all(any(n in header for n in names) for names in columns.values())


def has_columns(text: str, columns: Columns) -> bool:
    return find_table(Path(), text, match_header(columns)) is not None


def table_with(path: Path, text: str, columns: Columns) -> Table:
    table = find_table(path, text, match_header(columns))
    if table is None:
        raise InputError(
            f"{path} has no header row naming its columns. "
            f"Begin it with: {','.join(names[0] for names in columns.values())}"
        )
    return table


def read_rows(path: Path, text: str, columns: Columns, numeric: Sequence[str]) -> list[Row]:
    """The rows under the header that names `columns`; `numeric` are those that hold numbers."""
    return table_with(path, text, columns).rows(columns, numeric)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """CSV that a spreadsheet can open without running any cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([as_cell(cell) for cell in row] for row in rows)
    return buffer.getvalue()


def header_name(cell: str) -> str:
    """'Start time (s)' and 'startTime [s]' as 'start_time_s'."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).casefold()))


@functools.lru_cache(maxsize=1)  # every table format looks for its header in turn
def _possible_headers(head: str) -> list[tuple[int, str, tuple[str, ...], tuple[str, ...]]]:
    found = []
    for number, line in enumerate(head.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES], 1):
        for delimiter in _DELIMITERS:
            if delimiter in line:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                titles = tuple(cell.strip() for cell in cells)
                found.append((number, delimiter, titles, tuple(map(header_name, titles))))
    return found


# --- Markdown in which users' text stays text.


def markdown_text(text: str) -> str:
    special = r"([\\`*<>\[\]|&$~]|(?<![^\W_])_|_(?![^\W_]))"
    return re.sub(special, r"\\\1", " ".join(text.split()))


def markdown_table(rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    """The first row is the header. Columns that aren't text are set to the right."""
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in rows)
    rule = "|" + "".join("---|" if text else "--:|" for text in is_text)
    return "\n".join([header, rule, *body])
