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
            rows = ([_text(path, cell) for cell in row] for row in sheet.iter_rows())
            csv.writer(buffer, lineterminator="\n").writerows(rows)
            sheets.append((sheet.title, buffer.getvalue()))
    return sheets


def _text(path: Path, cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if not isinstance(value, datetime.timedelta):
        return "" if value is None else str(value)
    minutes, seconds = divmod(value.total_seconds(), 60)
    hours, minutes = divmod(int(minutes), 60)
    if "s" in cell.number_format.lower() or seconds:
        return f"{hours}:{minutes:02}:{seconds:09.6f}"
    # Excel takes a typed 1:30 for an hour and a half. The same cell in a CSV is 90 seconds.
    notice(
        f"{path}: times shown like 1:30 are read as minutes and seconds. "
        "If they are hours and minutes, give the cells the format h:mm:ss."
    )
    return f"{hours}:{minutes:02}"
