"""Datavyu's .opf files and its exports. A column is a track, or one for each of several codes."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from actline.formats.annotation import Entry
from actline.formats.source import Source
from actline.formats.table import Row, Table, as_rows, find_table, header_name

_COLUMN = re.compile(r"(.+) \((MATRIX|TEXT|NOMINAL)(?:,[^)]*)?\)(?:-(.*))?")
_TIME = re.compile(r"(\d{1,9}):(\d\d):(\d\d):(\d{3})")
_CELL = re.compile(r"([\d:]+),([\d:]+),(.*)")
_VALUE = re.compile(r"((?:\\.|[^,\\])*+),")  # a comma inside one is escaped


class _Cell(NamedTuple):
    onset: float
    offset: float
    values: tuple[str, ...]  # one for each code


def _add_column(entry: Entry, name: str, codes: Sequence[str], cells: Mapping[_Cell, str]) -> None:
    """`cells` gives each one's place in the file. An empty code may be saved as <its name>."""
    n_added = 0
    for index, code in enumerate(codes):
        for cell, place in cells.items():
            if (value := cell.values[index].strip()) not in ("", f"<{code}>"):
                _add_cell(entry, cell, value, place, f"{name}.{code}" if codes[1:] else name)
                n_added += 1
    for cell, place in () if n_added else cells.items():  # a column for each behaviour
        _add_cell(entry, cell, name, place, name)


def _add_cell(entry: Entry, cell: _Cell, label: str, place: str, track: str) -> None:
    if not cell.offset and cell.onset:
        entry.doubt("cells whose offset was never set are read as point events.", track)
    entry.add(cell.onset, cell.offset or cell.onset, label, place, track)


def _parse_time(text: str) -> float:
    if (time := _TIME.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is not a time such as 00:00:01:200")
    hours, minutes, seconds, thousandths = map(int, time.groups())
    return (((hours * 60 + minutes) * 60 + seconds) * 1000 + thousandths) / 1000


# --- The text inside an .opf file, which Datavyu also saves as .csv.


def is_database(source: Source) -> bool:
    return source.text.startswith("#4") and any(_COLUMN.match(x) for _, x in source.lines(1))


def read_database(source: Source) -> list[Entry]:
    columns: list[tuple[str, list[str], dict[_Cell, str]]] = []
    is_matrix = False
    for number, line in source.lines():
        if (cell := _CELL.fullmatch(line)) and columns:
            _, codes, cells = columns[-1]
            inside = cell[3].strip().removeprefix("(").removesuffix(")")
            values = _VALUE.findall(inside + ",") if is_matrix else [cell[3]]
            if len(values) > len(codes):
                raise source.error(number, "the cell has more values than codes. Correct it.")
            plain = [re.sub(r"\\(.)", r"\1", value) for value in values] + [""] * len(codes)
            cells[_Cell(_parse_time(cell[1]), _parse_time(cell[2]), (*plain,))] = f"line {number}"
        elif column := _COLUMN.fullmatch(line.strip()[:10_000]):
            codes = [code.partition("|")[0] for code in (column[3] or "").split(",")]
            columns.append((column[1], codes, {}))
            is_matrix = column[2] == "MATRIX"
        else:
            raise source.error(number, f"{line[:40]!r} is no column and no cell. Correct it.")
    entry = Entry()
    for found in columns:
        _add_column(entry, *found)
    return [entry]


# --- The exports by cell and by frame: `column.onset`, `column.offset` and `column.code`, in ms.


def is_export(source: Source) -> bool:
    return _find_table(source) is not None


def read_export(source: Source) -> list[Entry]:
    table = _find_table(source)
    assert table is not None
    records, entry = table.list_records(), Entry()
    for name in _name_columns(table.titles):
        own = {
            title[len(name) + 1 :]: index
            for index, title in enumerate(table.titles)
            if title.startswith(f"{name}.")
        }
        times = {code.lower(): own.pop(code) for code in [*own] if code.lower() in _OWN_CODES}
        coded = [(line, cells) for line, cells in records if cells[times["onset"]]]
        body = [(line, {code: cells[n] for code, n in times.items()}) for line, cells in coded]
        rows = as_rows(source.path, body, ("onset", "offset"), ",")
        found: dict[_Cell, str] = {}  # the export by frame repeats a cell for each of its frames
        for row, (_, cells) in zip(rows, coded, strict=True):
            values = tuple(cells[index] for index in own.values())
            found.setdefault(_Cell(_read(row, "onset"), _read(row, "offset"), values), row.place)
        _add_column(entry, name, list(own), found)
    return [entry]


_OWN_CODES = ("ordinal", "onset", "offset")


def _read(row: Row, column: str) -> float:
    text = row.cells[column]
    if _TIME.fullmatch(text):
        return _parse_time(text)
    if re.fullmatch(r"\d{1,3}([,.]\d{3})+", text):  # milliseconds are whole
        return int(re.sub(r"\D", "", text)) / 1000
    return row.seconds(column, "ms")


def _name_columns(titles: Sequence[str]) -> list[str]:
    folded = {title.lower() for title in titles}
    names = (title[: -len(".onset")] for title in titles if title.lower().endswith(".onset"))
    return [name for name in names if f"{name.lower()}.offset" in folded]


def _find_table(source: Source) -> Table | None:
    table = find_table(source.path, source.text, lambda h: any(n.endswith("_onset") for n in h))
    return table if table and _name_columns(table.titles) else None


def is_in_milliseconds(titles: Sequence[str]) -> bool:
    """Whether a plain table has the three columns that Datavyu's scripts export."""
    names = set(map(header_name, titles))
    columns = (name.removesuffix("ordinal") for name in names if name.endswith("ordinal"))
    return any({column + code for code in _OWN_CODES} <= names for column in columns)
