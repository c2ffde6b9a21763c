"""Reads features from text: plain tables of numbers, and DeepLabCut's poses."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.data.deeplabcut import is_deeplabcuts, read_poses, with_scorer_first
from actline.data.feature_columns import is_by_pandas, is_header, sort_columns, text_columns
from actline.data.number_cells import cells_of, number_in, separator_of
from actline.data.number_lines import (
    Line,
    check_even,
    counts_frames,
    filled_rows,
    lines_of,
    on_frames,
    values_of,
    with_empty_rows,
    without_columns,
    without_last_separators,
)
from actline.errors import InputError, listed, notice
from actline.files import read_text
from actline.limits import MAX_FILE_BYTES


class Table(NamedTuple):
    values: NDArray[np.float32]  # NaN where one is missing
    columns: tuple[str, ...] | None
    rows_are_frames: bool  # False where nothing shows which way it lies


@np.errstate(all="ignore")  # what is infinite is refused, and needs no warning as well
def read_table(path: Path) -> Table:
    lines = lines_of(read_text(path, MAX_FILE_BYTES))
    if not lines:
        raise InputError(f"{path} is empty. Give it a row of numbers for each frame.")
    separator = separator_of(lines[0][1])
    lines = with_scorer_first(without_last_separators(lines, separator), separator)
    if text := _text_columns(lines, separator):
        names = cells_of(lines[0][1], separator)
        notice(f"Features' columns of text are left out: {listed(repr(names[n]) for n in text)}.")
        lines = [(number, without_columns(text, line, separator)) for number, line in lines]
    if is_deeplabcuts(lines):
        return Table(*read_poses(path, filled_rows(lines, separator), separator), True)
    if is_header(first := cells_of(lines[0][1], separator)):
        return _named(path, lines, separator)
    filled = filled_rows(lines, separator)
    values = values_of(path, filled, separator, len(first))
    if counts_frames(values):
        return Table(on_frames(path, filled, values), None, True)
    values = with_empty_rows(path, values, filled, lines)
    return Table(values.astype(np.float32), None, bool(np.isnan(values).any()))


def _named(path: Path, lines: list[Line], separator: str | None) -> Table:
    (number, header), *lines = lines
    names, filled = cells_of(header, separator), filled_rows(lines, separator)
    values = values_of(path, filled, separator, len(names))
    kept, counter, clock = sort_columns(
        names, f"{path}, line {number}", lambda n: all(values[1:, n] > values[:-1, n])
    )
    by_pandas = is_by_pandas(names)
    if counter is None and by_pandas and counts_frames(values):  # as with no header
        counter, *kept = kept
    if not kept:
        raise InputError(f"{path} has only frame numbers or times. Add the features' columns.")
    columns = None if by_pandas else tuple(names[n] for n in kept)
    if counter is not None:
        return Table(on_frames(path, filled, values[:, [counter, *kept]]), columns, True)
    if clock is None:
        values = with_empty_rows(path, values, filled, lines)
    else:
        check_even(path, filled, values[:, clock])
    return Table(values[:, kept].astype(np.float32), columns, True)


def numeric_columns(path: Path) -> int:
    """How many columns a text file has, if its rows begin as a table of numbers does. Else 0."""
    with contextlib.suppress(InputError):
        if not (lines := lines_of(read_text(path, MAX_FILE_BYTES))[:10]):
            return 0
        separator = separator_of(lines[0][1])
        text = _text_columns(lines, separator)
        kept = (without_columns(text, line, separator) for _, line in lines[4:] or lines[-1:])
        rows = [cells_of(line, separator) for line in kept]
        if all(number_in(cell) is not None for row in rows for cell in row):
            return len(rows[0])
    return 0


def _text_columns(lines: list[Line], separator: str | None) -> list[int]:
    """Under a header. The first rows spare a large file of numbers from being split twice."""
    names = cells_of(lines[0][1], separator)
    body = lines[4 if is_deeplabcuts(lines) else 1 :]

    def found(rows: list[Line]) -> list[int]:
        return text_columns(names, [cells_of(line, separator) for _, line in rows])

    return found(body) if is_header(names) and found(body[:20]) else []
