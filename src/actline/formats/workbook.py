"""An .xlsx workbook as CSV text, so that every table format can be read from one."""

import contextlib
import csv
import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from defusedxml.ElementTree import iterparse

from actline.errors import InputError, notice
from actline.limits import MAX_CELLS, MAX_DOCUMENT_BYTES, check_limit, check_size

_RANGES = ("mergeCell", "hyperlink", "comment")
_SHEET_ROWS = 1 << 20


def sheets_as_csv(path: Path, raw: bytes) -> list[tuple[str, str]]:
    """The name and text of each sheet that isn't hidden. A row of the sheet is a line."""
    import openpyxl  # slow to import, and seldom needed

    try:
        _check_extent(path, raw)
        with warnings.catch_warnings(action="ignore"):  # about styles, which don't matter here
            book = openpyxl.load_workbook(io.BytesIO(raw), data_only=True)
    except InputError:
        raise
    except Exception:  # zipfile, the XML parser and openpyxl each raise their own kinds
        raise InputError(
            f"{path} is not a readable .xlsx workbook. If it is an archive, unpack it; "
            "otherwise save it again as .xlsx or CSV."
        ) from None
    shown = {sheet: _used(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    _check_cells(path, sum(n_rows * n_columns for n_rows, n_columns in shown.values()))
    sheets, size = [], 0
    for sheet, extent in shown.items():
        rows = _rows(path, sheet, *extent)
        size += sum(len(cell) for row in rows for cell in row)  # cells may share one long text
        check_size(path, size, MAX_DOCUMENT_BYTES, "of text")
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(rows)
        sheets.append((sheet.title, buffer.getvalue()))
    return sheets


def _check_extent(path: Path, raw: bytes) -> None:
    """Before openpyxl unpacks it, and makes an object of each cell in a range."""
    from openpyxl.utils import range_boundaries

    n_cells = 0
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        parts = archive.infolist()
        check_size(path, sum(part.file_size for part in parts), MAX_DOCUMENT_BYTES, "unpacked")
        for part in parts:
            with contextlib.suppress(ParseError), archive.open(part) as file:  # such as a picture
                for _, element in iterparse(file):
                    if element.tag.endswith(_RANGES) and (cells := element.get("ref")):
                        left, top, right, bottom = range_boundaries(cells)
                        n_cells += _span(left, right) * _span(top, bottom)
                    element.clear()
    _check_cells(path, n_cells)


def _span(first: int | None, last: int | None) -> int:
    """A whole row or column names no ends."""
    return abs(last - first) + 1 if first and last else _SHEET_ROWS


def _check_cells(path: Path, n_cells: int) -> None:
    remedy = "Delete or unmerge what lies outside the table, or save it as CSV."
    check_limit(path, n_cells, MAX_CELLS, "cells in use", remedy)


def _used(sheet: Any) -> tuple[int, int]:
    """The rows and columns up to the last value. openpyxl's own count includes bare styles."""
    filled = [place for place, cell in sheet._cells.items() if cell.value is not None]
    return max((row for row, _ in filled), default=1), max((c for _, c in filled), default=1)


def _rows(path: Path, sheet: Any, n_rows: int, n_columns: int) -> list[list[str]]:
    cells = list(sheet.iter_rows(max_row=n_rows, max_col=n_columns))
    # Excel takes a typed 1:30 for an hour and a half. The same cell in a CSV is 90 seconds.
    as_typed = any(_shows_no_seconds(cell) for row in cells for cell in row)
    if as_typed:
        notice(
            f"{path}: times shown like 1:30 are read as minutes and seconds. "
            "If they are hours and minutes, give the cells the format h:mm:ss."
        )
    rows = [[_text(cell, as_typed=as_typed) for cell in row] for row in cells]
    for merged in sheet.merged_cells.ranges:  # such as a video's name beside all its rows
        first, *rest = rows[merged.min_row - 1 : merged.max_row] or [[]]
        for row in rest if merged.min_col <= n_columns else ():
            row[merged.min_col - 1] = first[merged.min_col - 1]
    return rows


def _seconds(cell: Any) -> float | None:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    return value.total_seconds() if isinstance(value, datetime.timedelta) else None


def _shows_no_seconds(cell: Any) -> bool:
    seconds = _seconds(cell)
    return seconds is not None and seconds % 60 == 0 and "s" not in cell.number_format.lower()


def _text(cell: Any, *, as_typed: bool) -> str:
    if (whole := _seconds(cell)) is None:
        return "" if cell.value is None else str(cell.value)
    minutes, seconds = divmod(whole, 60)
    hours, minutes = divmod(int(minutes), 60)
    # From 24:00 on, Excel adds the seconds to what was typed: 25:10 is shown as 25:10:00.
    if _shows_no_seconds(cell) or (as_typed and hours >= 24 and not seconds):
        return f"{hours}:{minutes:02}"
    return f"{hours}:{minutes:02}:{seconds:09.6f}"
