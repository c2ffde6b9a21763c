"""The cells of a line of numbers, however a program or a spreadsheet wrote them."""

import contextlib
import csv
import math
import re

_MISSING = {"", "na", "n/a", "null", "none", "#n/a", "#div/0!", "#num!", "#value!"}
_TRUTH = {"true": 1.0, "false": 0.0}
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|sep=.$")  # a spreadsheet's #N/A begins a row
_SPACED_WITH_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")  # decimal ones: 1,5 2,5


def separator_of(line: str) -> str | None:
    if _SPACED_WITH_COMMAS.fullmatch(line.strip()):
        return None
    return next((mark for mark in "\t;," if mark in line), None)


def cells_of(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    # A cell too long for the csv module is no number, and is refused as that.
    with contextlib.suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator)) or [""]]
    return [line]


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))  # a comma within a cell is a decimal one
    except ValueError:
        return math.nan if cell.casefold() in _MISSING else _TRUTH.get(cell.casefold())
