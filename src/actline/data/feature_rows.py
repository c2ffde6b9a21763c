"""Reads features that come a line at a time, as from a pipe."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from actline.data.number_cells import CLOCK, COMMENT, COUNTER, cells_of, number_in, separator_of
from actline.errors import InputError, counted, listed


def feature_rows(
    lines: Iterable[bytes], name: str, width: int, columns: Sequence[str] | None
) -> Iterator[NDArray[np.float32]]:
    """A row (width,) for each line, with NaN where a value is missing.

    A first line of names says where the model's `columns` are. Each line is one frame, whatever
    a column of frame numbers or times says.
    """
    header: list[str] | None = None
    kept: list[int] | None = None
    for number, raw in enumerate(lines, 1):
        line, where = raw.decode("utf-8-sig", "replace").strip(" \r\n"), f"{name}, line {number}"
        if not line or COMMENT.match(line):
            continue
        cells = cells_of(line, separator_of(line) if width > 1 or header else None)
        values = [number_in(cell) for cell in cells]
        if kept is None and None in values and all(v is None or np.isnan(v) for v in values):
            header, kept = cells, _places(cells, where, width, columns)
            continue
        if None in values:
            raise InputError(
                f"{where}: {cells[values.index(None)][:40]!r} is not a number. "
                "Send a row of numbers for each frame."
            )
        if len(cells) != (wanted := len(header) if header else width):
            raise InputError(
                f"{where} has {counted(len(cells), 'number')}, where {wanted} are needed. Send "
                "the features that the model was trained with, and nan for a missing one."
            )
        kept = kept or list(range(width))
        with np.errstate(over="ignore"):
            row = np.array(values, dtype=np.float32)[kept]
        if np.isinf(row).any():
            raise InputError(f"{where} has an infinite value. Send nan for a missing one.")
        yield row


def _places(header: list[str], where: str, width: int, columns: Sequence[str] | None) -> list[int]:
    if columns is not None:
        if lacking := [name for name in columns if name not in header]:
            raise InputError(
                f"{where} lacks the columns {listed(lacking)}, which the model was trained with. "
                "Name them, or send their numbers in that order with no header."
            )
        if len(set(columns)) == width:
            return [header.index(name) for name in columns]
    folded = [name.casefold() for name in header]
    kept = [
        n for n, name in enumerate(folded) if not (COUNTER.fullmatch(name) or CLOCK.fullmatch(name))
    ]
    if len(kept) != width:
        raise InputError(
            f"{where} is no row of numbers, and no header of {counted(width, 'feature')}. "
            "Send the features that the model was trained with."
        )
    return kept
