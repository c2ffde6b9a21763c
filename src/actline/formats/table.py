"""Tables as spreadsheets save them: any common delimiter, title rows, either decimal mark."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from actline.errors import InputError
from actline.timeline import MAX_FRAMES

# For each column that a reader needs, the names that its header may go by.
Columns = Mapping[str, Sequence[str]]

LABEL_HEADERS = ("label", "action", "activity", "behavior", "behaviour", "class")

_HEADER_WITHIN_LINES = 30
_DELIMITERS = ",;\t|"
_FORMULA = re.compile(r"'*(?!-\d+$)[=+\-@\t]")  # a spreadsheet would run this
_THOUSANDS = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: Mapping[str, str]
    decimal_mark: str | None  # None if the table doesn't show which it uses

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")

    def text(self, column: str) -> str:
        cell = self.cells[column]
        if not cell:
            raise self.error(f"the {column} is empty. Fill it in, or delete the row.")
        return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

    def number(self, column: str) -> float:
        return self._number(self.text(column), column)

    def frame(self, column: str) -> int:
        value = self.number(column)
        if not value.is_integer() or value > MAX_FRAMES:
            raise self.error(
                f"the {column} is {self.cells[column]!r}. "
                f"Give a whole number of frames, up to {MAX_FRAMES:,}."
            )
        return int(value)

    def seconds(self, column: str) -> float:
        """A number of seconds, or a clock time such as 1:02.5 or 01:01:02.5."""
        cell = self.text(column)
        if clock := re.fullmatch(r"(?:(\d+):)?(\d+):([0-5]\d(?:[.,]\d+)?)", cell):
            hours, minutes, seconds = clock.groups("0")
            return int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
        return self._number(cell, column)

    def _number(self, cell: str, column: str) -> float:
        if self.decimal_mark is None and _THOUSANDS[","].fullmatch(cell):
            raise self.error(
                f"the {column} {cell!r} could mean {cell.replace(',', '')} or "
                f"{cell.replace(',', '.')}. Write one of those."
            )
        mark = self.decimal_mark or "."
        grouping = "," if mark == "." else "."
        whole, point, fraction = cell.partition(mark)
        if _THOUSANDS[grouping].fullmatch(whole):
            whole = whole.replace(grouping, "")
        plain = whole + "." * len(point) + fraction
        if not _DECIMAL.fullmatch(plain) or not math.isfinite(float(plain)):
            raise self.error(f"the {column} {cell!r} is not a number. Write one such as 12.5.")
        if float(plain) < 0:
            raise self.error(f"the {column} {cell} is negative. Count from the recording's start.")
        return float(plain)


def has_columns(text: str, columns: Columns) -> bool:
    return _find_header(text, columns) is not None


def read_rows(path: Path, text: str, columns: Columns, numeric: Sequence[str]) -> list[Row]:
    """The rows under the header that names `columns`; `numeric` are those that hold numbers."""
    found = _find_header(text, columns)
    if found is None:
        raise InputError(
            f"{path} has no header row naming its columns. "
            f"Begin it with: {','.join(names[0] for names in columns.values())}"
        )
    header_line, delimiter, header = found
    positions = {}
    for column, names in columns.items():
        name, *others = (name for name in names if name in header)
        if others and name != names[0]:
            raise InputError(
                f"{path}, line {header_line}: {name!r} and {others[0]!r} could each be the "
                f"{column}. Rename the right one to {names[0]!r}."
            )
        if header.count(name) > 1:
            raise InputError(f"{path}, line {header_line}: two columns are {name!r}. Rename one.")
        positions[column] = header.index(name)

    body = []
    for line, cells in _records(path, text, delimiter, header_line):
        if not any(cells) or [_header_name(cell) for cell in cells] == header:
            continue
        if cells[0].startswith("#") and not any(cells[1:]):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} column names. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
        body.append((line, {column: cells[index] for column, index in positions.items()}))
    mark = _decimal_mark((cells[column] for _, cells in body for column in numeric), delimiter)
    return [Row(path, line, cells, mark) for line, cells in body]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    """CSV in which text stays text: a leading ' stops a formula, and `Row.text` drops it again."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_format_cell(cell) for cell in row] for row in rows)
    return buffer.getvalue()


def _format_cell(cell: str | float) -> str:
    if isinstance(cell, str):
        return "'" + cell if _FORMULA.match(cell) else cell
    return f"{cell:.6f}".rstrip("0").rstrip(".")


def _header_name(cell: str) -> str:
    """'Start time (s)' as 'start_time_s'."""
    return "_".join(re.findall(r"[^\W_]+", cell.casefold()))


def _find_header(text: str, columns: Columns) -> tuple[int, str, list[str]] | None:
    lines = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            if delimiter in line and len(line) < csv.field_size_limit():
                header = [_header_name(c) for c in next(csv.reader([line], delimiter=delimiter))]
                if all(any(name in header for name in names) for names in columns.values()):
                    return number, delimiter, header
    return None


def _records(
    path: Path, text: str, delimiter: str, header_line: int
) -> Iterator[tuple[int, list[str]]]:
    body = text.split("\n", header_line)[header_line:]
    lines = io.StringIO(_without_space_after_quotes("".join(body), delimiter))
    # Strict, or one stray quote would swallow the rest of the file as a single label.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header_line + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f'{path}, line {line}: a quote (") is not closed where its cell ends. '
            "Close it, and write a quote inside a cell twice."
        ) from None


def _without_space_after_quotes(text: str, delimiter: str) -> str:
    """Padding after a quoted cell is harmless, but the strict reader would refuse it."""
    ends = re.escape(delimiter) + "\n"
    return re.sub(rf'(?<![^{ends}]) *("(?:[^"]|"")*+") *(?![^{ends}])', r"\1", text)


def _decimal_mark(numbers: Iterable[str], delimiter: str) -> str | None:
    """The mark that the table's own numbers prove to be decimal, as 0,5 does and 1,500 doesn't."""
    marks = set()
    for number in numbers:
        mark = max(".,", key=number.rfind)
        if mark in number and ":" not in number:
            if not _THOUSANDS[mark].fullmatch(number):
                return mark
            marks.add(mark)
    if "," not in marks:
        return "."
    # Spreadsheets separate with semicolons just where the comma is the decimal mark.
    return "," if delimiter == ";" and marks == {","} else None
