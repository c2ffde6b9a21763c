"""The cells of a line of numbers, however a program or a spreadsheet wrote them."""

import csv
import math
import re

_MISSING = {"", "na", "n/a", "null", "none", "#n/a", "#div/0!", "#num!", "#value!"}
_TRUTH = {"true": 1.0, "false": 0.0}
COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|sep=.$")  # a spreadsheet's #N/A begins a row
COUNTER = re.compile(
    r"(frame|index|idx|unnamed)[\s_:]*(n|no\.?|nr|num|number|id|idx|index|0|#)?|frames|"
)
CLOCK = re.compile(r"(time|time_?stamp|seconds)([\s_]*[(\[]?(s|ms|sec|seconds)[)\]]?)?")
_SPACED_WITH_COMMAS = re.compile(r"-?\d+(,\d+)?( +-?\d+(,\d+)?)+")  # decimal ones: 1,5 2,5


def separator_of(line: str) -> str | None:
    if _SPACED_WITH_COMMAS.fullmatch(line.strip()):
        return None
    return next((mark for mark in "\t;," if mark in line), None)


def cells_of(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator))]


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))  # a comma within a cell is a decimal one
    except ValueError:
        return math.nan if cell.casefold() in _MISSING else _TRUTH.get(cell.casefold())


def is_by_pandas(cells: list[str]) -> bool:
    """It names unnamed columns 0, 1, 2 and so on, after an empty cell if it writes its index."""
    numbered = [str(n) for n in range(len(cells))]
    return len(cells) > 2 and cells in (numbered, ["", *numbered[:-1]])
