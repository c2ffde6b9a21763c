"""A file as readers see it: text, which is parsed as JSON or XML at most once."""

import contextlib
import csv
import datetime
import gzip
import io
import itertools
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree
from defusedxml.ElementTree import iterparse

from actline.errors import InputError, format_list, notice
from actline.files import decode_text, read_bytes
from actline.formats.annotation import UNSTATED_FPS
from actline.formats.media import base_name, is_media
from actline.formats.table import header_name
from actline.limits import (
    MAX_CELLS,
    MAX_DOCUMENT_BYTES,
    MAX_TEXT_BYTES,
    check_depth,
    check_limit,
    check_size,
    too_deep,
)

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_XML = re.compile(r"\s*<(\?xml|!|ANNOTATION_DOCUMENT|annotations\b)")
# A row that begins with a spreadsheet's error, such as #REF! or #N/A, is no comment.
_BLANK_OR_COMMENT = re.compile(r'[\s,;"]*|\s*#(?![A-Z/0]+[!?]|N/A).*')


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    fps: float | None  # as the user stated it
    raw: bytes = b""
    sheet: str | None = None
    # What the user states about plain tables.
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None

    @property
    def is_explained(self) -> bool:
        """Whether the user says what a table means. One with no header is then no tool's."""
        return bool(self.columns or self.time_unit)

    def stated_names(self, *roles: str) -> set[str]:
        """The names that `columns` gives for those roles, as a table's header spells them."""
        names = {header_name(self.columns[role]) for role in roles if role in self.columns} - {""}
        if "0" in self.columns.values():  # no column's number, so pandas's name for one
            return names
        return {name for name in names if not name.isdecimal()}  # a row of times may hold those

    @property
    def rate(self) -> float:
        return self.fps or UNSTATED_FPS

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")

    def lines(self, most: int | None = None) -> list[tuple[int, str]]:
        """The lines that are neither blank nor # comments, each with its number."""
        lines = enumerate((self.text if most is None else self.text[:20_000]).split("\n"), 1)
        kept = (pair for pair in lines if not _BLANK_OR_COMMENT.fullmatch(pair[1]))
        return list(itertools.islice(kept, most))

    @cached_property
    def json(self) -> Any:
        """None if it is not JSON."""
        if not _JSON.match(self.text) and self.path.suffix.lower() not in (".json", ".boris"):
            return None
        check_size(self.path, len(self.raw), MAX_DOCUMENT_BYTES, "of JSON")
        try:
            document = json.loads(self.text)
        except json.JSONDecodeError as error:
            problem = f"not valid JSON ({error.msg}). Correct it, or export the file again."
            raise self.error(error.lineno, problem) from None
        except RecursionError:
            raise too_deep(self.path) from None
        except ValueError:
            raise InputError(
                f"{self.path} has a number of thousands of digits. Correct it."
            ) from None
        check_depth(self.path, document)
        return document

    def json_has(self, *keys: str) -> bool:
        return isinstance(self.json, dict) and all(key in self.json for key in keys)

    @cached_property
    def xml(self) -> Element | None:
        """The root, or None if it is not XML."""
        if not _XML.match(self.text):
            return None
        check_size(self.path, len(self.raw), MAX_DOCUMENT_BYTES, "of XML")
        root = self._parsed_xml()
        check_depth(self.path, root)
        return root

    def _parsed_xml(self) -> Element:
        try:
            return ElementTree.fromstring(self.text.lstrip())
        except DefusedXmlException:
            raise InputError(
                f"{self.path} declares XML entities, which actline doesn't expand. "
                "Write out their text, and delete the DOCTYPE."
            ) from None
        except ParseError as error:
            problem = f"not valid XML ({str(error).partition(':')[0]}). Export the file again."
            raise self.error(error.position[0], problem) from None


def open_sources(path: Path, fps: float | None) -> list[Source]:
    """One source, or one for each sheet of a workbook."""
    _check_kind(path)
    raw = read_bytes(path, MAX_TEXT_BYTES)
    if raw.startswith(b"\x1f\x8b"):
        raw = _unzip(path, raw)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or locked Excel file. Save it as plain .xlsx or CSV.")
    if raw.startswith(b"PK\x03\x04"):
        raw = _take_from_archive(path, raw)
    if raw.startswith(b"PK\x03\x04"):
        sources = [Source(path, text, fps, sheet=name) for name, text in sheets_as_csv(path, raw)]
    else:
        sources = [Source(path, decode_text(path, raw), fps, raw)]
    if filled := [source for source in sources if source.text.strip()]:
        return filled
    raise InputError(f"{path} is empty. Fill it in, or remove it.")


def _check_kind(path: Path) -> None:
    """Before a file of gigabytes is read whole."""
    if is_media(path.name) or path.suffix.lower() in (".npy", ".npz"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            if b"\0" in file.read(4096):
                raise InputError(
                    f"{path} is a recording or its features, not an annotation file. Give the file "
                    "that labels it, or the dataset's folder."
                )


def _take_from_archive(path: Path, raw: bytes) -> bytes:
    """The annotations inside CVAT's zip or Datavyu's .opf. A workbook is left as it is."""
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
            if any(name.startswith("xl/") for name in names):
                return raw
            found = [name for name in names if base_name(name) in ("annotations.xml", "db")]
            if len(found) != 1:
                raise InputError(
                    f"{path} is an archive of {format_list(names, 3) or 'nothing'}. actline reads "
                    "those with one annotations.xml, which CVAT exports as 'CVAT for images' or "
                    "'for video', and Datavyu's. Unpack any other, and save a workbook as .xlsx."
                )
            check_size(path, archive.getinfo(found[0]).file_size, MAX_DOCUMENT_BYTES, "unpacked")
            return archive.read(found[0])
    except InputError:
        raise
    except Exception:  # zipfile and its decompressors raise many kinds
        raise InputError(
            f"{path} is not a readable .xlsx workbook or zip archive: it is cut short, or locked. "
            "Save it again."
        ) from None


def _unzip(path: Path, raw: bytes) -> bytes:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(io.BytesIO(raw)) as file:
        check_size(path, file.seek(MAX_DOCUMENT_BYTES + 1), MAX_DOCUMENT_BYTES, "unpacked")
        file.seek(0)
        return file.read()
    raise InputError(f"{path} is a damaged gzip file. Save it again, uncompressed.")


# --- An .xlsx workbook as CSV text, so that every table format can be read from one.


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
    shown = {
        sheet: _measure_used_range(sheet)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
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


def _measure_used_range(sheet: Any) -> tuple[int, int]:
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
