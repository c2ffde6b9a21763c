"""Tables as spreadsheets save them: any common delimiter, title rows, either decimal mark."""

import csv
import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from actline.errors import InputError, notice
from actline.formats.records import split_records
from actline.formats.rows import Row, as_cell, as_rows
from actline.limits import MAX_ROWS, check_limit

# For each column that a reader needs, the names that its header may go by.
Columns = Mapping[str, Sequence[str]]

LABEL_HEADERS = ("label", "action", "activity", "behavior", "behaviour", "class")
FRAME_HEADERS = ("frame", "frames", "frame_index", "frame_idx", "frame_id", "frame_number")
INDEX_HEADERS = ("index", "unnamed_0", "")  # as pandas and R name the rows' own numbers

_HEADER_WITHIN_LINES = 100
_DELIMITERS = ",;\t|"
_TOTALS = ("total", "totals", "grand_total", "sum")
CLOCK_UNITS = tuple(
    clock + fraction
    for clock in ("hh_mm_ss", "h_mm_ss", "h_m_s", "mm_ss", "m_ss", "min_sec")
    for fraction in ("", "_ms", "_ff", "_fff", "_sss", "_mmm")
)
_UNITS = {
    "s": ("s", "sec", "secs", "second", "seconds", *CLOCK_UNITS),
    "ms": ("ms", "msec", "millisecond", "milliseconds"),
    "min": ("min", "mins", "minute", "minutes"),
    "frame": ("frame", "frames"),
}
UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in names}


@dataclass(frozen=True)
class Table:
    path: Path
    text: str
    line: int  # of the header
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
                f"Rename the right one to {names[0]!r}."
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

    def rows(self, columns: Columns, numeric: Sequence[str], *, grouped: bool = True) -> list[Row]:
        """`numeric` are the columns that hold numbers. One that the table lacks has no cell.

        Without `grouped` the table's maker never marks thousands, so that 1,250 is a decimal.
        """
        positions = {c: self.position(c, names) for c, names in columns.items() if self.has(names)}
        numeric = [column for column in numeric if column in positions]
        records, units = list(self.records()), {}
        if records and (stated := _units_in(records[0][1], [positions[c] for c in numeric])):
            units = {column: unit for column, unit in zip(numeric, stated, strict=True) if unit}
            del records[0]
        body = [(line, {c: cells[i] for c, i in positions.items()}) for line, cells in records]
        if body and is_total(records[-1][1]):
            # Unless "total" is the label of an ordinary row.
            cells = body[-1][1]
            if not cells.get("label") or not all(cells[c][:1].isdigit() for c in numeric):
                notice(f"{self.path}, line {body.pop()[0]}: the row of totals is left out.")
        rows = as_rows(self.path, body, numeric, self.delimiter if grouped else None)
        return [replace(row, units=units) for row in rows] if units else rows


def is_total(cells: Sequence[str]) -> bool:
    first, *rest = [cell for cell in cells if cell] or [""]
    return header_name(first) in _TOTALS and not any(re.search(r"[A-Za-z]{2}", c) for c in rest)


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


def naming(columns: Columns) -> Callable[[Sequence[str]], bool]:
    return lambda header: all(any(n in header for n in names) for names in columns.values())


def has_columns(text: str, columns: Columns) -> bool:
    return find_table(Path(), text, naming(columns)) is not None


def table_with(path: Path, text: str, columns: Columns) -> Table:
    table = find_table(path, text, naming(columns))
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
            if delimiter in line and len(line) < csv.field_size_limit():
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                titles = tuple(cell.strip() for cell in cells)
                found.append((number, delimiter, titles, tuple(map(header_name, titles))))
    return found
