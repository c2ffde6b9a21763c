"""A table's row, whose cells are read as text, numbers, frames or times."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actline.errors import InputError, notice
from actline.formats.labels import composed
from actline.formats.times import decimal_mark, parse_number, parse_seconds
from actline.limits import MAX_FRAMES, MAX_LABEL_LENGTH

_FORMULA = re.compile(r"'*(?!-\d+$)[=+\-@\t]")  # a spreadsheet would run this
_SECONDS_IN = {"ms": 0.001, "min": 60.0}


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
        cell = composed(self.cells[column])
        if not cell:
            raise self.error(f"the {column} is empty. Fill it in, or delete the row.")
        text = cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
        if len(text) > MAX_LABEL_LENGTH:
            raise self.error(
                f"the {column} has more than {MAX_LABEL_LENGTH:,} characters. Shorten it."
            )
        return text

    def number(self, column: str, *, signed: bool = False) -> float:
        return self._parsed(column, lambda text: parse_number(text, self.decimal_mark), signed)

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
        if unit in _SECONDS_IN and ":" not in self.cells[column]:
            return round(self.number(column) * _SECONDS_IN[unit], 9)
        return self._parsed(column, lambda text: parse_seconds(text, self.decimal_mark, fps))

    def _parsed(self, column: str, parse: Callable[[str], float], signed: bool = False) -> float:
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
