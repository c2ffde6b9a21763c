"""Parses a text file of features into columns, in time and memory that grow with its length."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, notice
from actline.files import read_text
from actline.formats.columns import PLAIN_LABELS, list_missing_columns
from actline.formats.table import (
    COMMENT,
    find_separator,
    header_name,
    is_total,
    is_units,
    parse_cell,
    split_line,
)
from actline.formats.times import (
    decimal_mark,
    is_moment,
    parse_moments,
    parse_number,
    parse_seconds,
    parse_time_of_day,
    puts_day_first,
)
from actline.limits import MAX_FILE_BYTES, MAX_WIDTH, check_limit

Line = tuple[int, str]  # with its number in the file

COUNTER = re.compile(
    r"(frame|index|idx|unnamed)[\s_:]*(n|no\.?|nr|num|number|id|idx|index|0|#)?|frames|scorer|"
)
CLOCK = re.compile(r"(time|time_?stamp|seconds)([\s_]*[(\[]?(s|ms|sec|seconds)[)\]]?)?")

_HEADER_WITHIN_LINES = 100
_LONGEST_UNIT = 6  # letters
_MOST_COLUMNS_OF_LABELS = 5000  # of a table that may be annotations
_CHARACTERS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class NumberTable:
    """A table's columns. Those of text hold nothing, apart from SLEAP's tracks."""

    path: Path
    names: tuple[str, ...] | None  # None without a header
    header_line: int
    values: NDArray[np.float32]  # (N, W), with NaN where a value is missing
    exact: dict[int, NDArray[np.float64]]  # the columns that may be clocks, by position
    lines: NDArray[np.int32]  # of the rows
    is_empty: NDArray[np.bool_]  # for each row, whether it has nothing but separators
    text: list[int]  # the columns that hold no number
    timed: list[int]  # those written as dates or on a clock, and held as seconds
    units: tuple[str, ...]  # from a row under the header
    tracks: tuple[str, ...]  # the column `track` holds positions among these
    is_deeplabcuts: bool


def is_header(cells: list[str]) -> bool:
    """A mistyped number must not make a header of the first frame."""
    values = [parse_cell(cell) for cell in cells]
    words = [cell for cell, value in zip(cells, values, strict=True) if value is None]
    if any(map(is_clock_text, words)):
        return False
    if not any(character.isalpha() for word in words for character in word):
        return is_by_pandas(cells)
    numbers = [value for value in values if value is not None and not math.isnan(value)]
    return (
        not numbers
        or (
            numbers[0] in (0, 1)
            and numbers[1:] == [n + 1 for n in numbers[:-1]]
            and len(numbers) > 1
        )
        or any(pattern.fullmatch(words[0].casefold()) for pattern in (COUNTER, CLOCK))
    )


def is_by_pandas(cells: Sequence[str]) -> bool:
    """It names unnamed columns 0, 1, 2 and so on, after an empty cell if it writes its index."""
    numbered = [str(n) for n in range(len(cells))]
    return len(cells) > 2 and list(cells) in (numbered, ["", *numbered[:-1]])


def is_clock_text(cell: str) -> bool:
    return is_moment(cell) or re.match(r"(0 days )?\d+:\d\d", cell) is not None


def parse_clock_text(cell: str) -> float:
    """Seconds of a time that has no date."""
    if cell.count(":") == 1 and not cell[-1].isalpha():
        return parse_seconds(cell)
    with contextlib.suppress(ValueError):
        return parse_time_of_day(cell)
    return parse_seconds(cell)


def check_names(names: Sequence[str], where: str) -> None:
    if names.count("") > 1:
        raise InputError(
            f"{where}: column {names.index('', names.index('') + 1) + 1} has no name. Name every "
            "column, or delete the line if it is a title."
        )


def join_deeplabcut_header(rows: Sequence[Sequence[str]]) -> list[str]:
    """A name for each column, such as 'rat1\tnose\tx', from the rows of individuals to coords."""
    at = rows[-1].index("coords")
    names = ["\t".join(parts) if all(parts) else "note" for parts in zip(*rows, strict=True)]
    return [*names[:at], "frame", *names[at + 1 :]]


@np.errstate(all="ignore")  # what is infinite is refused, and needs no warning as well
def read_table(path: Path) -> NumberTable:
    text = read_text(path, MAX_FILE_BYTES)
    head = _read_head(path, text)
    parser = _Parser(path, head, most_rows=text.count("\n") + 1, n_characters=len(text))
    for first_line, lines in _split_text(text):
        skipped = max(head.first_line - first_line, 0)
        if lines[skipped:]:
            parser.parse(first_line + skipped, lines[skipped:])
    return parser.finish()


@np.errstate(all="ignore")
def count_numeric_columns(path: Path) -> int:
    """How many columns a text file has, if its rows begin as a table of numbers does. Else 0."""
    with contextlib.suppress(InputError):
        text = read_text(path, MAX_FILE_BYTES)
        head = _read_head(path, text)
        if head.width > _MOST_COLUMNS_OF_LABELS:
            return head.width
        parser = _Parser(path, head, most_rows=10, n_characters=len(text))
        parser.parse(head.first_line, next(_split_text(text))[1][head.first_line - 1 :][:10])
        table = parser.finish()
        return table.values.shape[1] - len(table.text)
    return 0


def _split_text(text: str) -> Iterator[tuple[int, list[str]]]:
    """Pieces of the text as lines, each with the number of its first."""
    start, number, last = 0, 1, len(text)
    while last and text[last - 1] in " \n":
        last -= 1
    while start < last:
        end = text.find("\n", start + _CHARACTERS_AT_ONCE)
        end = end if 0 <= end < last else last
        lines = text[start:end].split("\n")
        yield number, lines
        start, number = end + 1, number + len(lines)


# --- What stands above the numbers: titles, a header, units, or DeepLabCut's rows of names.


class _Head(NamedTuple):
    separator: str | None
    width: int
    first_line: int  # of the numbers
    names: list[str] | None = None
    header_line: int = 0
    units: Sequence[str] = ()
    is_deeplabcuts: bool = False


def _read_head(path: Path, text: str) -> _Head:
    numbered = (pair for first, lines in _split_text(text) for pair in enumerate(lines, first))
    kept = (pair for pair in numbered if pair[1].strip() and not COMMENT.match(pair[1]))
    lines = list(itertools.islice(kept, _HEADER_WITHIN_LINES))
    if not lines:
        raise InputError(f"{path} is empty. Give it a row of numbers for each frame.")
    # Below any title, the rows show the separator. In a single column, a comma is a decimal one.
    separator = find_separator(lines[0][1]) or _find_separator_below_title(lines)
    if separator == "," and all(";" in line or "\t" in line for _, line in lines[-3:]):
        separator = find_separator(lines[-1][1])
    rows = [split_line(line, separator) for _, line in lines]
    n_spare = min(
        len(row) - len(_without_last_empty(row)) for row in rows if any(row) or not rows[1:]
    )
    rows = [row[: len(row) - n_spare] for row in rows]  # separators that end every line
    check_limit(path, max(map(len, rows)), 100 * MAX_WIDTH, "columns", "Check the file.")

    if any(marks := [n for n, row in enumerate(rows) if "bodyparts" in row or "coords" in row]):
        return _read_deeplabcut_head(path, lines, rows, separator, marks[0])
    at = _find_header(rows)
    if at is None:
        start = next((n for n, row in enumerate(rows) if any(row[1:]) or _is_number(row)), 0)
        return _Head(separator, len(rows[start]), lines[start][0])
    names, (number, _) = rows[at], lines[at]
    check_names(names, f"{path}, line {number}")
    names = _spell_as_sleap(names)
    below = rows[at + 1] if rows[at + 2 :] else []
    if 2 * below.count("") < len(below) and not any(c and _is_number([c]) for c in below):
        if is_units(below) or max(map(len, below)) <= _LONGEST_UNIT:
            return _Head(separator, len(names), lines[at + 1][0] + 1, names, number, below)
        if len(below) == len(names) and below.count("") < 2:  # the row above names their groups
            names, number = below, lines[at + 1][0]
    return _Head(separator, len(names), number + 1, names, number)


def _spell_as_sleap(names: list[str]) -> list[str]:
    """SLEAP's header, if a spreadsheet's user has changed its case or its marks."""
    plain = [*map(header_name, names)]
    if "frame_idx" in names or not {"track", "frame_idx", "instance_score"} <= {*plain}:
        return names
    return [re.sub(r"_(x|y|z|score)$", r".\1", name) for name in plain]


def _find_separator_below_title(lines: Sequence[Line]) -> str | None:
    separator = find_separator(lines[-1][1])
    rows = (split_line(line, separator) for _, line in lines[1:] if find_separator(line))
    first = next(rows, [])
    is_table = len(first) > 2 or any(not _is_number([cell]) or "." in cell for cell in first)
    return separator if is_table and not _is_number(lines[0][1].split()) else None


def _without_last_empty(cells: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda cell: not cell, cells[::-1]))[::-1]


def _is_number(cells: Sequence[str]) -> bool:
    return bool(cells) and (parse_cell(cells[0]) is not None or is_clock_text(cells[0]))


def _find_header(rows: Sequence[list[str]]) -> int | None:
    """The first line, or else under a title or a logger's notes, one as wide as the numbers."""
    width = len(rows[-1])
    if is_by_pandas(rows[0]):
        return 0
    for index, row in enumerate(rows):
        if len(row) == width > 1 and all(_is_number([cell]) for cell in row) and any(row):
            break
        if len(row) == width and row.count("") <= (width > 1) and is_header(row):
            is_note = index + 1 < len(rows) and width == 2 and not any(rows[index][1:])
            if not is_note:
                return index
    return 0 if is_header(rows[0]) and any(rows[0][1:]) else None


def _read_deeplabcut_head(
    path: Path, lines: Sequence[Line], rows: list[list[str]], separator: str | None, at: int
) -> _Head:
    first = at - ("individuals" in rows[at - 1])
    names = rows[first : at + 2]
    if "bodyparts" not in rows[at] or "coords" not in names[-1] or len({*map(len, names)}) > 1:
        raise InputError(
            f"{path} begins like DeepLabCut's poses, but lacks whole rows of bodyparts and coords. "
            "Export it again."
        )
    joined, number = join_deeplabcut_header(names), lines[at + 1][0]
    return _Head(separator, len(joined), number + 1, joined, number, is_deeplabcuts=True)


# --- The rows of numbers, a piece at a time.


class _Parser:
    def __init__(self, path: Path, head: _Head, most_rows: int, n_characters: int) -> None:
        self._path, self._head, self._n_rows = path, head, 0
        # Every cell takes a character, so a long header sets no memory aside by itself.
        most_rows = min(most_rows, n_characters // max(head.width - 1, 1) + 1)
        self._values = np.empty((most_rows, head.width), dtype=np.float32)
        self._lines = np.empty(most_rows, dtype=np.int32)
        self._is_empty = np.zeros(most_rows, dtype=bool)
        self._exact: dict[int, NDArray[np.float64]] | None = None
        self._first_text: dict[int, Line] = {}
        self._has_numbers = np.zeros(head.width, dtype=bool)
        self._timed: dict[int, bool] = {}  # and whether its dates put the day first
        self._mark: str | None = None
        self._tracks: dict[str, int] = {}
        self._names = [name.casefold() for name in head.names or [""] * head.width]
        self._is_sleaps = "frame_idx" in self._names and any(n.endswith(".x") for n in self._names)

    def parse(self, first_line: int, lines: list[str]) -> None:
        if not (lines and self._head.width):
            return
        values = None if self._is_sleaps else self._parse_plain(lines)
        numbers: Any = np.arange(first_line, first_line + len(lines))
        is_empty: Any = False
        if values is None:
            numbers, rows = self._split(first_line, lines)
            if not rows:
                return
            is_empty = [not any(row) for row in rows]
            columns = enumerate(zip(*rows, strict=True))
            values = np.stack([self._parse_column(n, cells, numbers) for n, cells in columns], 1)
        else:
            self._has_numbers |= ~np.isnan(values).all(axis=0)
        if self._exact is None:
            self._exact = {
                n: np.empty(len(self._lines)) for n in self._list_possible_clocks(values)
            }
        own = slice(self._n_rows, self._n_rows + len(values))
        if own.stop > len(self._lines):
            raise InputError(f"{self._path} is mostly rows with no value. Delete them.")
        self._values[own], self._lines[own], self._is_empty[own] = values, numbers, is_empty
        for n, column in self._exact.items():
            column[own] = values[:, n]
        self._n_rows = own.stop

    def finish(self) -> NumberTable:
        head, own = self._head, slice(self._n_rows)
        is_timed_table = "start" not in list_missing_columns([*map(header_name, self._names)])
        text = sorted(self._first_text)
        for n in sorted(text, key=self._first_text.__getitem__):
            may_mix = header_name(self._names[n]) in PLAIN_LABELS
            is_clock = CLOCK.fullmatch(self._names[n]) and self._has_numbers[n]
            if (self._has_numbers[n] and not may_mix) or is_timed_table or is_clock:
                raise self._not_a_number(*self._first_text[n])
        if text and len(text) == head.width:
            raise self._not_a_number(*self._first_text[0])
        if self._is_empty[own].all():
            raise InputError(
                f"{self._path} is not a feature file: it has no row of numbers. Check the file."
            )
        return NumberTable(
            self._path,
            None if head.names is None else tuple(head.names),
            head.header_line,
            self._values[own],
            {n: column[own] for n, column in (self._exact or {}).items() if n not in text},
            self._lines[own],
            self._is_empty[own],
            text,
            [n for n in self._timed if n not in text],
            tuple(head.units),
            tuple(self._tracks),
            head.is_deeplabcuts,
        )

    def _not_a_number(self, line: int, cell: str) -> InputError:
        return InputError(
            f"{self._path}, line {line}: {cell[:40]!r} is not a number, so this is not a feature "
            "file. Give a row of numbers for each frame, under at most one row of names."
        )

    def _list_possible_clocks(self, values: NDArray[np.float64]) -> list[int]:
        """Those columns that are named as clocks, or whose first rows run one way."""
        steps = np.diff(values[:500], axis=0)
        n_up, n_down = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        runs_one_way = (10 * np.minimum(n_up, n_down) <= n_up + n_down) & (n_up + n_down > 0)
        runs_one_way &= len(values) >= 3
        return [
            n
            for n, name in enumerate(self._names)
            if runs_one_way[n]
            or n in self._timed
            or n == 0
            or (self._head.names and (COUNTER.fullmatch(name) or "time" in name or name == "t"))
            or CLOCK.fullmatch(name)
        ]

    def _parse_plain(self, lines: list[str]) -> NDArray[np.float64] | None:
        """Many times faster, where every cell is a plain number."""
        if self._mark == "," or not lines[0].strip():
            return None
        with contextlib.suppress(ValueError):
            values = np.loadtxt(lines, delimiter=self._head.separator, comments=None, ndmin=2)
            if values.shape == (len(lines), self._head.width):
                return values
        return None

    def _split(self, first_line: int, lines: list[str]) -> tuple[list[int], list[list[str]]]:
        """The cells of each row, and its line. With one column, a blank line is an empty cell."""
        separator, width = self._head.separator, self._head.width
        numbers, rows = [], []
        for number, line in enumerate(lines, first_line):
            if (line[:1] in ("#", "s") and COMMENT.match(line)) or (
                width > 1 and not line.strip(" ")
            ):
                continue
            if '"' in line or separator is None:
                cells = [cell.strip('"') for cell in split_line(line, separator)] or [""]
            else:
                cells = line.split(separator)
            if len(cells) != width:
                if any(cell.strip() for cell in cells[width if len(cells) > width else 0 :]):
                    raise InputError(
                        f"{self._path}, line {number}: the row has {len(cells)} cells, and the "
                        f"first has {width}. Give every row as many, with nan or an empty cell for "
                        "a missing value."
                    )
                cells = (cells + [""] * width)[:width]
            if cells != self._head.names or is_by_pandas(cells):  # two tables were pasted together
                numbers.append(number)
                rows.append(cells)
        if rows and is_total([cell.strip() for cell in rows[-1]]):
            notice(f"{self._path}, line {numbers.pop()}: the row of totals is left out.")
            rows.pop()
        if self._mark is None or self._mark == ".":
            sample = (cell.strip() for row in rows[:2000] for cell in row)
            numeric = (cell for cell in sample if cell[-1:].isdecimal() and cell.count(".") < 2)
            numeric = (cell for cell in numeric if not any(map(str.isalpha, cell[:1])))
            self._mark = decimal_mark(numeric, separator)
        return numbers, rows

    def _parse_column(self, n: int, cells: Sequence[str], lines: list[int]) -> NDArray[np.float64]:
        if self._is_sleaps and self._names[n] == "track":
            return np.array([self._tracks.setdefault(c.strip(), len(self._tracks)) for c in cells])
        values = None
        if self._mark != "," or not any("." in cell for cell in cells):
            plain = [c.replace(",", ".") for c in cells] if self._mark == "," else cells
            with contextlib.suppress(ValueError):
                values = np.array([float(cell) if cell else math.nan for cell in plain])
        if values is None:
            stripped = [cell.strip() for cell in cells]
            if n in self._timed or is_clock_text(next(filter(None, stripped), "")):
                values = self._parse_times(n, stripped, lines)
            else:
                values = self._parse_cells(n, stripped, lines)
        self._has_numbers[n] |= not np.isnan(values).all()
        return values

    def _parse_cells(self, n: int, cells: list[str], lines: list[int]) -> NDArray[np.float64]:
        known: dict[str, float] = {}
        for cell, line in zip(cells, lines, strict=True):
            if cell not in known:
                try:
                    value = _parse_number(cell, self._mark)
                except ValueError as error:
                    if "could mean" in str(error):
                        raise InputError(f"{self._path}, line {line}: {error}") from None
                    value = None
                if value is None:
                    self._first_text.setdefault(n, (line, cell))
                known[cell] = math.nan if value is None else value
        return np.array([known[cell] for cell in cells])

    def _parse_times(self, n: int, cells: list[str], lines: list[int]) -> NDArray[np.float64]:
        filled = [index for index, cell in enumerate(cells) if cell]
        texts, values = [cells[index] for index in filled], np.full(len(cells), np.nan)
        is_dated = bool(texts) and is_moment(texts[0])
        try:
            if n not in self._timed:
                self._timed[n] = is_dated and puts_day_first(texts[:: max(len(texts) // 50, 1)])
            if is_dated:
                values[filled] = parse_moments(texts, self._timed[n])
            else:
                values[filled] = [*map(parse_clock_text, texts)]
        except ValueError:
            wrong = next((index for index in filled if not _is_time(cells[index])), filled[0])
            raise InputError(
                f"{self._path}, line {lines[wrong]}: {cells[wrong][:40]!r} is not a time like the "
                "others in its column. Correct it, or delete the row."
            ) from None
        return values


def _is_time(cell: str) -> bool:
    with contextlib.suppress(ValueError):
        _ = parse_moments([cell]) if is_moment(cell) else parse_clock_text(cell)
        return is_clock_text(cell)
    return False


def _parse_number(cell: str, mark: str | None) -> float | None:
    """In a table whose decimal mark is the other, 1,250 and 1.250 mark thousands."""
    may_be_grouped = ("." if mark == "," else ",") in cell or not cell.isascii()
    return parse_number(cell, mark) if may_be_grouped and cell[-1].isdecimal() else parse_cell(cell)
