"""Reads features from text: plain tables of numbers, and DeepLabCut's poses."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_columns import is_by_pandas, is_header, sort_columns, text_columns
from actline.data.number_cells import (
    COMMENT,
    cells_of,
    number_in,
    separator_of,
)
from actline.errors import InputError, counted, listed, notice
from actline.files import read_text
from actline.formats.times import decimal_mark, parse_number
from actline.limits import MAX_FILE_BYTES

Line = tuple[int, str]  # with its number in the file

_LEAST_LIKELIHOOD = 0.5  # below it, DeepLabCut's point is a guess at something hidden
_MOST_SKIPPED = 10  # frames for each row of values


class Table(NamedTuple):
    values: NDArray[np.float32]  # NaN where one is missing
    columns: tuple[str, ...] | None
    rows_are_frames: bool  # False where nothing shows which way it lies


@np.errstate(all="ignore")  # what is infinite is refused, and needs no warning as well
def read_table(path: Path) -> Table:
    lines = _lines(read_text(path, MAX_FILE_BYTES))
    if not lines:
        raise InputError(f"{path} is empty. Give it a row of numbers for each frame.")
    separator = separator_of(lines[0][1])
    lines = _without_last_separators(lines, separator)
    if text := _text_columns(lines, separator):
        names = cells_of(lines[0][1], separator)
        notice(f"Features' columns of text are left out: {listed(repr(names[n]) for n in text)}.")
        lines = [(number, _without(text, line, separator)) for number, line in lines]
    if _is_deeplabcuts(lines):
        return _poses(path, _filled_rows(lines, separator), separator)
    if is_header(first := cells_of(lines[0][1], separator)):
        return _named(path, lines, separator)
    filled = _filled_rows(lines, separator)
    values = _values(path, filled, separator, len(first))
    if _counts_frames(values):
        return Table(_on_frames(path, filled, values), None, True)
    values = _with_empty_rows(path, values, filled, lines)
    return Table(values.astype(np.float32), None, bool(np.isnan(values).any()))


def _named(path: Path, lines: list[Line], separator: str | None) -> Table:
    (number, header), *lines = lines
    names, filled = cells_of(header, separator), _filled_rows(lines, separator)
    values = _values(path, filled, separator, len(names))
    kept, counter, clock = sort_columns(
        names, f"{path}, line {number}", lambda n: all(values[1:, n] > values[:-1, n])
    )
    by_pandas = is_by_pandas(names)
    if counter is None and by_pandas and _counts_frames(values):  # as with no header
        counter, *kept = kept
    if not kept:
        raise InputError(f"{path} has only frame numbers or times. Add the features' columns.")
    columns = None if by_pandas else tuple(names[n] for n in kept)
    if counter is not None:
        return Table(_on_frames(path, filled, values[:, [counter, *kept]]), columns, True)
    if clock is None:
        values = _with_empty_rows(path, values, filled, lines)
    else:
        _check_even(path, filled, values[:, clock])
    return Table(values[:, kept].astype(np.float32), columns, True)


def numeric_columns(path: Path) -> int:
    """How many columns a text file has, if its rows begin as a table of numbers does. Else 0."""
    with contextlib.suppress(InputError):
        if not (lines := _lines(read_text(path, MAX_FILE_BYTES))[:10]):
            return 0
        separator = separator_of(lines[0][1])
        text = _text_columns(lines, separator)
        kept = (_without(text, line, separator) for _, line in lines[4:] or lines[-1:])
        rows = [cells_of(line, separator) for line in kept]
        if all(number_in(cell) is not None for row in rows for cell in row):
            return len(rows[0])
    return 0


def _is_deeplabcuts(lines: list[Line]) -> bool:
    return lines[0][1].lstrip('"').casefold().startswith("scorer")


def _text_columns(lines: list[Line], separator: str | None) -> list[int]:
    """Under a header. The first rows spare a large file of numbers from being split twice."""
    names = cells_of(lines[0][1], separator)
    body = lines[4 if _is_deeplabcuts(lines) else 1 :]

    def found(rows: list[Line]) -> list[int]:
        return text_columns(names, [cells_of(line, separator) for _, line in rows])

    return found(body) if is_header(names) and found(body[:20]) else []


def _without(columns: list[int], line: str, separator: str | None) -> str:
    if not columns:
        return line
    cells = (cell for n, cell in enumerate(cells_of(line, separator)) if n not in columns)
    return (separator or " ").join(f'"{c}"' if separator and separator in c else c for c in cells)


def _poses(path: Path, lines: list[Line], separator: str | None) -> Table:
    """x, y and likelihood of each body part. An unlikely point counts as missing."""
    head = [cells_of(line, separator) for _, line in lines[:4]]
    n_head = next((n for n, row in enumerate(head, 1) if row[:1] == ["coords"]), 0)
    if not n_head or len({len(row) for row in head[:n_head]}) > 1:
        raise InputError(
            f"{path} begins like DeepLabCut's poses, but lacks whole rows of bodyparts and coords. "
            "Export it again."
        )
    names = tuple(" ".join(parts) for parts in zip(*head[1:n_head], strict=True))[1:]
    lines = lines[n_head:]
    values = _on_frames(path, lines, _values(path, lines, separator, len(names) + 1))
    for n, name in enumerate(names):
        if name.endswith(" likelihood"):
            point = name.removesuffix("likelihood")
            place = [m for m, other in enumerate(names) if other[:-1] == point]
            values[:, n] = np.nan_to_num(values[:, n])
            values[:, place] = np.where(
                values[:, [n]] < _LEAST_LIKELIHOOD, np.nan, values[:, place]
            )
    return Table(values, names, True)


def _lines(text: str) -> list[Line]:
    lines = [pair for pair in enumerate(text.split("\n"), 1) if not COMMENT.match(pair[1])]
    filled = [(n, line) for n, line in lines if line.strip(" ")]
    if filled and len(cells_of(filled[0][1], separator_of(filled[0][1]))) == 1:
        # With one column, a blank line is an empty cell.
        inside = (pair for pair in lines if filled[0][0] <= pair[0] <= filled[-1][0])
        return [(n, line.strip(' "') or "nan") for n, line in inside]
    return filled


def _without_last_separators(lines: list[Line], separator: str | None) -> list[Line]:
    """Those that end every line make no column."""
    ends = (line.rstrip(" ") for _, line in lines)
    if separator and (n := min(len(end) - len(end.rstrip(separator)) for end in ends)):
        return [(number, line.rstrip(" ")[:-n]) for number, line in lines]
    return lines


def _filled_rows(lines: list[Line], separator: str | None) -> list[Line]:
    """Less the rows of bare separators that spreadsheets leave."""
    return [
        pair for pair in lines if pair[1].replace(separator or " ", "").replace('"', "").strip()
    ]


def _with_empty_rows(
    path: Path, values: NDArray[np.float64], filled: list[Line], lines: list[Line]
) -> NDArray[np.float64]:
    """With no column of frames or times, an empty row may be a frame in which nothing was seen."""
    if len(filled) == len(lines):
        return values
    if len(lines) > _MOST_SKIPPED * len(filled):
        raise InputError(f"{path} is mostly rows with no value. Delete them.")
    notice(
        f"{path} has {counted(len(lines) - len(filled), 'row')} with no value, each read as a "
        "frame. Delete any that are not frames."
    )
    placed = np.full((len(lines), values.shape[1]), np.nan)
    placed[np.isin([n for n, _ in lines], [n for n, _ in filled])] = values
    return placed


def _values(
    path: Path, lines: list[Line], separator: str | None, width: int
) -> NDArray[np.float64]:
    if not lines:
        raise InputError(f"{path} is not a feature file: it has no row of numbers. Check the file.")
    with contextlib.suppress(ValueError):  # many times faster, where every cell is a plain number
        values = np.loadtxt(
            [line for _, line in lines], delimiter=separator, comments=None, ndmin=2
        )
        if values.shape == (len(lines), width):
            return values
    every_cell = (cell for _, line in lines for cell in cells_of(line, separator))
    mark, rows = decimal_mark(every_cell, separator), []
    for number, line in lines:
        cells = cells_of(line, separator)
        try:
            numbers = [_number(cell, mark) for cell in cells]
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        if None in numbers:
            raise InputError(
                f"{path}, line {number}: {cells[numbers.index(None)][:40]!r} is not a number, so "
                "this is not a feature file. Give a row of numbers for each frame, under at most "
                "one row of names, and delete any column of text."
            )
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: the row has {len(cells)} cells, and the first has {width}."
                " Give every row as many, with nan or an empty cell for a missing value."
            )
        rows.append(np.array(numbers))
    return np.array(rows)


def _number(cell: str, mark: str | None) -> float | None:
    """In a table whose decimal mark is the other, 1,250 and 1.250 mark thousands."""
    may_be_grouped = ("." if mark == "," else ",") in cell or not cell.isascii()
    return parse_number(cell, mark) if may_be_grouped and cell[-1].isdecimal() else number_in(cell)


def _counts_frames(values: NDArray[np.float64]) -> bool:
    """Whether the first column rises by a whole number, nearly always the same one."""
    first = values[:, 0]
    if min(values.shape) < 2 or len(first) < 3 or not np.all(np.isfinite(first)):
        return False
    steps = np.diff(first)
    least = steps.min()
    is_whole = least > 0 and not np.any(first % 1) and not np.any(steps % least)
    return bool(is_whole and np.mean(steps == least) >= 0.5)


def _on_frames(path: Path, lines: list[Line], values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Without the first column, which numbers the frames. One that it skips is missing."""
    numbers = values[:, 0]
    steps = np.diff(numbers)
    step = float(np.median(steps)) if len(steps) else 1.0
    step = min([step, *steps[steps > 0].tolist()])
    wrong = np.flatnonzero(~(steps > 0) | (steps % step != 0))
    if len(wrong) or not np.isfinite(numbers[0]):
        raise InputError(
            f"{path}, line {lines[wrong[0] + 1 if len(wrong) else 0][0]}: the frame numbers don't "
            "rise evenly. Give each frame one row, in order."
        )
    if numbers[0] > step:
        notice(
            f"{path.parent}: some frame numbers start above 1. The first row is taken as the "
            "recording's start all the same."
        )
    rows = ((numbers - numbers[0]) / step).astype(np.int64)
    if not (numbers[-1] - numbers[0]) / step <= _MOST_SKIPPED * len(rows):
        raise InputError(
            f"{path} has {len(rows):,} rows, but its frame numbers run to {numbers[-1]:,.0f}. "
            "Correct them, or delete that column."
        )
    placed = np.full((rows[-1] + 1, values.shape[1] - 1), np.nan, dtype=np.float32)
    placed[rows] = values[:, 1:]
    return placed


def _check_even(path: Path, lines: list[Line], times: NDArray[np.float64]) -> None:
    even = np.linspace(times[0], times[-1], len(times))
    off = np.nan_to_num(np.abs(times - even), nan=np.inf)
    if len(times) > 2 and not off.max() <= even[1] - even[0] < np.inf:
        raise InputError(
            f"{path}, line {lines[int(off.argmax())][0]}: the times are not evenly spaced, but "
            "each row is taken as one frame. Resample the table to one rate."
        )
