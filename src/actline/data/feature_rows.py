"""Reads features that come a line at a time, as from a pipe."""

import codecs
import io
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from actline.data.feature_columns import Columns, is_by_pandas, is_header, sort_columns
from actline.data.number_cells import (
    COMMENT,
    cells_of,
    number_in,
    separator_of,
)
from actline.errors import InputError, counted, listed, notice
from actline.limits import MAX_LINE_LENGTH

_REMEDY = "Send a row of numbers for each frame."


def feature_rows(
    file: io.BufferedIOBase, name: str, width: int, columns: Sequence[str] | None
) -> Iterator[NDArray[np.float32]]:
    """A row (width,) for each line, with NaN where a value is missing.

    A first line of names says where the model's `columns` are. Each line is one frame, whatever
    a column of frame numbers or times says.
    """
    kept: list[int] | None = None
    wanted, counter, numbering, n_rows = width, None, _Numbering(), 0
    for number, line in enumerate(_lines(file, name), 1):
        line, where = line.strip(" "), f"{name}, line {number}"
        if not line or COMMENT.match(line):
            continue
        if kept is None and is_header(names := _cells(line, where, is_single=False)):
            names = names[:-1] if names[-1] == "" else names  # a separator may end the line
            (kept, counter, _), wanted = _places(names, where, width, columns), len(names)
            continue
        cells = _cells(line, where, is_single=wanted == 1)
        values = [number_in(cell) for cell in cells]
        # A column that the model doesn't read may hold text.
        if wrong := [n for n, v in enumerate(values) if v is None and (not kept or n in kept)]:
            raise InputError(f"{where}: {cells[wrong[0]][:40]!r} is not a number. {_REMEDY}")
        if len(cells) != wanted and cells[wanted:] != [""]:  # a separator may end the line
            raise InputError(
                f"{where} has {counted(len(cells), 'number')}, where {wanted} are needed. Send "
                "the features that the model was trained with, and nan for a missing one. A column "
                "of times or frame numbers needs a first line that names the columns."
            )
        kept = kept or list(range(width))
        if counter is not None:
            numbering.check(values[counter] or 0, where)
        with np.errstate(over="ignore"):
            row = np.array(values, dtype=np.float32)[kept]
        if np.isinf(row).any():
            raise InputError(f"{where} has an infinite value. Send nan for a missing one.")
        n_rows += 1
        yield row
    if not n_rows:
        raise InputError(f"{name} ended before its first row. {_REMEDY}")


class _Numbering:
    """Says once that frame numbers don't rise evenly."""

    def __init__(self) -> None:
        self._last: list[float] = []
        self._has_said = False

    def check(self, number: float, where: str) -> None:
        self._last = [*self._last[-2:], number]
        if len(set(np.diff(self._last))) > 1 and not self._has_said:
            self._has_said = True
            notice(
                f"{where}: the frame numbers don't rise evenly, but each row is taken as one "
                "frame, so the times are off. Send a row of nan for each frame that is lost."
            )


def _lines(file: io.BufferedIOBase, name: str) -> Iterator[str]:
    """Each as soon as it has come, however it ends."""
    chunk, pending = file.read(2), ""
    encoding = "utf-16" if chunk in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    while chunk:
        *whole, pending = (pending + decoder.decode(chunk)).split("\n")
        yield from whole
        if len(pending) > MAX_LINE_LENGTH:
            raise InputError(f"{name} has a line that never ends. {_REMEDY}")
        chunk = file.read1()
    yield from (pending + decoder.decode(b"", True)).split("\n")


def _cells(line: str, where: str, *, is_single: bool) -> list[str]:
    """In a single column, a comma is a decimal one."""
    if line[0] + line[-1] in ("[]", "()"):  # a printed list, tuple or array
        line = line[1:-1]
    return cells_of(line, None if is_single else separator_of(line))


def _places(header: list[str], where: str, width: int, columns: Sequence[str] | None) -> Columns:
    # No later row is here to show which columns count, so the model's width decides.
    found = sort_columns(header, where, lambda _: False)
    if len(found.features) > width:
        found = sort_columns(header, where, lambda _: True)
    if columns is not None and not is_by_pandas(header):
        if lacking := [name for name in columns if name not in header]:
            raise InputError(
                f"{where} lacks the columns {listed(lacking)}, which the model was trained with. "
                "Name them, or send their numbers in that order with no header."
            )
        if len(set(columns)) == width:
            return found._replace(features=[header.index(name) for name in columns])
    if len(found.features) != width:
        raise InputError(
            f"{where} is no row of numbers, and no header of {counted(width, 'feature')}. "
            "Send the features that the model was trained with."
        )
    return found
