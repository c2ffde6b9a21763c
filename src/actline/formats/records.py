"""Splits delimited text into records of cells."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from actline.errors import InputError

_TAB_CELL = re.compile(r'(?: *"((?:[^"]|"")*)" *|([^\t]*))\t')


def split_records(
    path: Path, text: str, delimiter: str, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(_without_space_after_quotes(text, delimiter))
    # Strict, or one stray quote would swallow the rest of the file as a single label.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first_line + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{path}, line {line}: a cell has more than {csv.field_size_limit():,} characters. "
                'Shorten it, or close any quote (") that is left open.'
            ) from None
        raise InputError(
            f'{path}, line {line}: a quote (") is not closed where its cell ends. '
            "Close it, and write a quote inside a cell twice."
        ) from None


def _without_space_after_quotes(text: str, delimiter: str) -> str:
    """Padding after a quoted cell is harmless, but the strict reader would refuse it."""
    if '"' not in text:
        return text
    ends = re.escape(delimiter) + "\n"
    return re.sub(rf'(?<![^{ends}]) *("(?:[^"]|"")*+") *(?![^{ends}])', r"\1", text)


def tab_records(lines: Sequence[tuple[int, str]]) -> list[tuple[int, list[str]]]:
    """The cells of a table with tabs and no header, less any title above it.

    Tools write the quotes in a cell as they are, and spreadsheets quote the whole cell.
    """
    records = [
        (
            number,
            [
                m[1].replace('""', '"') if m[2] is None else m[2]
                for m in _TAB_CELL.finditer(line + "\t")
            ],
        )
        for number, line in lines
    ]
    stripped = [(number, [cell.strip() for cell in cells]) for number, cells in records]
    return list(itertools.dropwhile(lambda record: _is_title(record[1]), stripped))


def _is_title(cells: Sequence[str]) -> bool:
    """A row typed with spaces in place of tabs is not one."""
    return not any(cells[1:]) and not re.search(
        r"(^|\s)\d[\d:.,]*\s+\d[\d:.,]*(\s|$)|^\d", cells[0]
    )
