"""An .xlsx workbook as CSV text, so that every table format can be read from one."""

import csv
import datetime
import io
import warnings
from pathlib import Path
from typing import Any

from actline.errors import InputError, notice


def sheets_as_csv(path: Path, raw: bytes) -> list[tuple[str, str]]:
    """The name and text of each sheet that isn't hidden. A row of the sheet is a line."""
    import openpyxl  # slow to import, and seldom needed

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which don't matter here
            book = openpyxl.load_workbook(io.BytesIO(raw), data_only=True)
    except Exception:  # zipfile, the XML parser and openpyxl each raise their own kinds
        raise InputError(
            f"{path} is not a readable .xlsx workbook. If it is an archive, unpack it; "
            "otherwise save it again as .xlsx or CSV."
        ) from None
    sheets = []
    for sheet in book.worksheets:
        if sheet.sheet_state == "visible":
            buffer = io.StringIO()
            rows = _rows(path, sheet)
            csv.writer(buffer, lineterminator="\n").writerows(rows)
            sheets.append((sheet.title, buffer.getvalue()))
    return sheets


def _rows(path: Path, sheet: Any) -> list[list[str]]:
    cells = list(sheet.iter_rows())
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
        for row in rest:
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
