"""Reads features from text: tables of numbers, DeepLabCut's poses, and rows from a pipe."""

import codecs
import contextlib
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, format_count, format_list, notice
from actline.files import detect_encoding, read_text
from actline.formats.columns import list_missing_columns
from actline.formats.table import COMMENT, find_separator, header_name, parse_cell, split_line
from actline.formats.times import decimal_mark, parse_number
from actline.limits import MAX_FILE_BYTES, MAX_LINE_LENGTH

# --- From the lines of a text file to a row of numbers for each frame.


Line = tuple[int, str]  # with its number in the file

_MOST_SKIPPED = 10  # frames for each row of values


def join_cells(cells: Iterable[str], separator: str | None) -> str:
    return (separator or " ").join(f'"{c}"' if separator and separator in c else c for c in cells)


def without_columns(columns: list[int], line: str, separator: str | None) -> str:
    if not columns:
        return line
    cells = (cell for n, cell in enumerate(split_line(line, separator)) if n not in columns)
    return join_cells(cells, separator)


def lines_of(text: str) -> list[Line]:
    lines = [pair for pair in enumerate(text.split("\n"), 1) if not COMMENT.match(pair[1])]
    filled = [(n, line) for n, line in lines if line.strip(" ")]
    if filled and len(split_line(filled[0][1], find_separator(filled[0][1]))) == 1:
        # With one column, a blank line is an empty cell.
        inside = (pair for pair in lines if filled[0][0] <= pair[0] <= filled[-1][0])
        return [(n, line.strip(' "') or "nan") for n, line in inside]
    return filled


def without_last_separators(lines: list[Line], separator: str | None) -> list[Line]:
    """Those that end every line make no column."""
    ends = (line.rstrip(" ") for _, line in lines)
    if separator and (n := min(len(end) - len(end.rstrip(separator)) for end in ends)):
        return [(number, line.rstrip(" ")[:-n]) for number, line in lines]
    return lines


def filled_rows(lines: list[Line], separator: str | None) -> list[Line]:
    """Less the rows of bare separators that spreadsheets leave."""
    return [
        pair for pair in lines if pair[1].replace(separator or " ", "").replace('"', "").strip()
    ]


def with_empty_rows(
    path: Path, values: NDArray[np.float64], filled: list[Line], lines: list[Line]
) -> NDArray[np.float64]:
    """With no column of frames or times, an empty row may be a frame in which nothing was seen."""
    if len(filled) == len(lines):
        return values
    if len(lines) > _MOST_SKIPPED * len(filled):
        raise InputError(f"{path} is mostly rows with no value. Delete them.")
    notice(
        f"{path} has {format_count(len(lines) - len(filled), 'row')} with no value, each read as a "
        "frame. Delete any that are not frames."
    )
    placed = np.full((len(lines), values.shape[1]), np.nan)
    placed[np.isin([n for n, _ in lines], [n for n, _ in filled])] = values
    return placed


def values_of(
    path: Path, lines: list[Line], separator: str | None, width: int
) -> NDArray[np.float64]:
    if not lines:
        raise InputError(f"{path} is not a feature file: it has no row of numbers. Check the file.")
    with contextlib.suppress(ValueError):  # many times faster, where every cell is a plain number
        values = np.loadtxt(
            [line for _, line in lines], delimiter=separator, comments=None, ndmin=2
        )
        if values.shape == (len(lines), width):
            return values
    every_cell = (cell for _, line in lines for cell in split_line(line, separator))
    mark, rows = decimal_mark(every_cell, separator), []
    for number, line in lines:
        cells = split_line(line, separator)
        try:
            numbers = [_number(cell, mark) for cell in cells]
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        if None in numbers:
            raise InputError(
                f"{path}, line {number}: {cells[numbers.index(None)][:40]!r} is not a number, so "
                "this is not a feature file. Give a row of numbers for each frame, under at most "
                "one row of names, and delete any column of text."
            )
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: the row has {len(cells)} cells, and the first has {width}."
                " Give every row as many, with nan or an empty cell for a missing value."
            )
        rows.append(np.array(numbers))
    return np.array(rows)


def _number(cell: str, mark: str | None) -> float | None:
    """In a table whose decimal mark is the other, 1,250 and 1.250 mark thousands."""
    may_be_grouped = ("." if mark == "," else ",") in cell or not cell.isascii()
    return parse_number(cell, mark) if may_be_grouped and cell[-1].isdecimal() else parse_cell(cell)


def counts_frames(values: NDArray[np.float64]) -> bool:
    """Whether the first column rises by a whole number, nearly always the same one."""
    first = values[:, 0]
    if min(values.shape) < 2 or len(first) < 3 or not np.all(np.isfinite(first)):
        return False
    steps = np.diff(first)
    least = steps.min()
    is_whole = least > 0 and not np.any(first % 1) and not np.any(steps % least)
    return bool(is_whole and np.mean(steps == least) >= 0.5)


def on_frames(path: Path, lines: list[Line], values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Without the first column, which numbers the frames. One that it skips is missing."""
    numbers = values[:, 0]
    steps = np.diff(numbers)
    step = float(np.median(steps)) if len(steps) else 1.0
    step = min([step, *steps[steps > 0].tolist()])
    wrong = np.flatnonzero(~(steps > 0) | (steps % step != 0))
    if len(wrong) or not np.isfinite(numbers[0]):
        raise InputError(
            f"{path}, line {lines[wrong[0] + 1 if len(wrong) else 0][0]}: the frame numbers don't "
            "rise evenly. Give each frame one row, in order."
        )
    if numbers[0] > step:
        notice(
            f"{path.parent}: some frame numbers start above 1. The first row is taken as the "
            "recording's start all the same."
        )
    rows = ((numbers - numbers[0]) / step).astype(np.int64)
    if not (numbers[-1] - numbers[0]) / step <= _MOST_SKIPPED * len(rows):
        raise InputError(
            f"{path} has {len(rows):,} rows, but its frame numbers run to {numbers[-1]:,.0f}. "
            "Correct them, or delete that column."
        )
    placed = np.full((rows[-1] + 1, values.shape[1] - 1), np.nan, dtype=np.float32)
    placed[rows] = values[:, 1:]
    return placed


def check_even(path: Path, lines: list[Line], times: NDArray[np.float64]) -> None:
    even = np.linspace(times[0], times[-1], len(times))
    off = np.nan_to_num(np.abs(times - even), nan=np.inf)
    if len(times) > 2 and not off.max() <= even[1] - even[0] < np.inf:
        raise InputError(
            f"{path}, line {lines[int(off.argmax())][0]}: the times are not evenly spaced, but "
            "each row is taken as one frame. Resample the table to one rate."
        )


# --- A header above features: how it is told from numbers, and which of its columns are features.


_COUNTER = re.compile(
    r"(frame|index|idx|unnamed)[\s_:]*(n|no\.?|nr|num|number|id|idx|index|0|#)?|frames|"
)
_CLOCK = re.compile(r"(time|time_?stamp|seconds)([\s_]*[(\[]?(s|ms|sec|seconds)[)\]]?)?")


class Columns(NamedTuple):
    """Positions in a row."""

    features: list[int]
    counter: int | None  # of frames
    clock: int | None


def is_header(cells: list[str]) -> bool:
    """A mistyped number must not make a header of the first frame."""
    values = [parse_cell(cell) for cell in cells]
    words = [cell for cell, value in zip(cells, values, strict=True) if value is None]
    if not any(character.isalpha() for word in words for character in word):
        return is_by_pandas(cells)
    numbers = [value for value in values if value is not None and not math.isnan(value)]
    return (
        not numbers
        or (
            numbers[0] in (0, 1)
            and numbers[1:] == [n + 1 for n in numbers[:-1]]
            and len(numbers) > 1
        )
        or any(pattern.fullmatch(words[0].casefold()) for pattern in (_COUNTER, _CLOCK))
    )


def is_by_pandas(cells: list[str]) -> bool:
    """It names unnamed columns 0, 1, 2 and so on, after an empty cell if it writes its index."""
    numbered = [str(n) for n in range(len(cells))]
    return len(cells) > 2 and cells in (numbered, ["", *numbered[:-1]])


def text_columns(names: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Those with no number, such as a video's name. None in what may be a table of annotations."""
    filled = [{cell for row in rows for cell in row[n : n + 1] if cell} for n in range(len(names))]
    found = [
        n
        for n, (name, cells) in enumerate(zip(names, filled, strict=True))
        if cells
        and all(cell[0].isalpha() and parse_cell(cell) is None for cell in cells)
        and not (_COUNTER.fullmatch(name.casefold()) or _CLOCK.fullmatch(name.casefold()))
    ]
    is_timed = "start" not in list_missing_columns([*map(header_name, names)])
    return [] if is_timed or 2 * len(found) >= len(names) else found


def sort_columns(names: Sequence[str], where: str, is_counting: Callable[[int], bool]) -> Columns:
    """`t`, or a second `index`, may be a measurement: `is_counting` says when it is not."""
    if "" in names[1:]:
        raise InputError(
            f"{where}: column {names.index('', 1) + 1} has no name. Name every column, or delete "
            "the line if it is a title."
        )
    folded = [name.casefold() for name in names]
    counters = [n for n, name in enumerate(folded) if _COUNTER.fullmatch(name)]
    # Beside pandas's own index, it is the frames' column that shows which were skipped.
    counter = min(counters, key=lambda n: "frame" not in folded[n], default=None)
    clocks = [n for n, name in enumerate(folded) if _CLOCK.fullmatch(name)]
    clocks += [n for n, name in enumerate(names) if name == "t" and is_counting(n)]
    dropped = {counter, *clocks, *filter(is_counting, counters)}
    features = [n for n in range(len(names)) if n not in dropped]
    return Columns(features, counter, clocks[0] if clocks else None)


# --- Reads features from text: plain tables of numbers, and DeepLabCut's poses.


class FeatureTable(NamedTuple):
    values: NDArray[np.float32]  # NaN where one is missing
    columns: tuple[str, ...] | None
    rows_are_frames: bool  # False where nothing shows which way it lies


@np.errstate(all="ignore")  # what is infinite is refused, and needs no warning as well
def read_table(path: Path) -> FeatureTable:
    lines = lines_of(read_text(path, MAX_FILE_BYTES))
    if not lines:
        raise InputError(f"{path} is empty. Give it a row of numbers for each frame.")
    separator = find_separator(lines[0][1])
    lines = with_scorer_first(without_last_separators(lines, separator), separator)
    if text := _text_columns(lines, separator):
        names = split_line(lines[0][1], separator)
        notice(
            f"Features' columns of text are left out: {format_list(repr(names[n]) for n in text)}."
        )
        lines = [(number, without_columns(text, line, separator)) for number, line in lines]
    if is_deeplabcuts(lines):
        return FeatureTable(*read_poses(path, filled_rows(lines, separator), separator), True)
    if is_header(first := split_line(lines[0][1], separator)):
        return _read_named_table(path, lines, separator)
    filled = filled_rows(lines, separator)
    values = values_of(path, filled, separator, len(first))
    if counts_frames(values):
        return FeatureTable(on_frames(path, filled, values), None, True)
    values = with_empty_rows(path, values, filled, lines)
    return FeatureTable(values.astype(np.float32), None, bool(np.isnan(values).any()))


def _read_named_table(path: Path, lines: list[Line], separator: str | None) -> FeatureTable:
    (number, header), *lines = lines
    names, filled = split_line(header, separator), filled_rows(lines, separator)
    values = values_of(path, filled, separator, len(names))
    kept, counter, clock = sort_columns(
        names, f"{path}, line {number}", lambda n: all(values[1:, n] > values[:-1, n])
    )
    by_pandas = is_by_pandas(names)
    if counter is None and by_pandas and counts_frames(values):  # as with no header
        counter, *kept = kept
    if not kept:
        raise InputError(f"{path} has only frame numbers or times. Add the features' columns.")
    columns = None if by_pandas else tuple(names[n] for n in kept)
    if counter is not None:
        return FeatureTable(on_frames(path, filled, values[:, [counter, *kept]]), columns, True)
    if clock is None:
        values = with_empty_rows(path, values, filled, lines)
    else:
        check_even(path, filled, values[:, clock])
    return FeatureTable(values[:, kept].astype(np.float32), columns, True)


def numeric_columns(path: Path) -> int:
    """How many columns a text file has, if its rows begin as a table of numbers does. Else 0."""
    with contextlib.suppress(InputError):
        if not (lines := lines_of(read_text(path, MAX_FILE_BYTES))[:10]):
            return 0
        separator = find_separator(lines[0][1])
        text = _text_columns(lines, separator)
        kept = (without_columns(text, line, separator) for _, line in lines[4:] or lines[-1:])
        rows = [split_line(line, separator) for line in kept]
        if all(parse_cell(cell) is not None for row in rows for cell in row):
            return len(rows[0])
    return 0


def _text_columns(lines: list[Line], separator: str | None) -> list[int]:
    """Under a header. The first rows spare a large file of numbers from being split twice."""
    names = split_line(lines[0][1], separator)
    body = lines[4 if is_deeplabcuts(lines) else 1 :]

    def found(rows: list[Line]) -> list[int]:
        return text_columns(names, [split_line(line, separator) for _, line in rows])

    return found(body) if is_header(names) and found(body[:20]) else []


# --- DeepLabCut's CSV of poses.


_LEAST_LIKELIHOOD = 0.5  # below it, DeepLabCut's point is a guess at something hidden


def is_deeplabcuts(lines: list[Line]) -> bool:
    return lines[0][1].lstrip('"').casefold().startswith("scorer")


def with_scorer_first(lines: list[Line], separator: str | None) -> list[Line]:
    """DeepLabCut's column of frame numbers, wherever a spreadsheet's user moved it."""
    heads = [split_line(line, separator) for _, line in lines[:4]]
    if "scorer" not in heads[0][1:]:
        return lines
    n = heads[0].index("scorer", 1)
    if ["coords"] not in (head[n : n + 1] for head in heads):
        return lines
    rows = ((number, split_line(line, separator)) for number, line in lines)
    return [
        (number, join_cells([*cells[n : n + 1], *cells[:n], *cells[n + 1 :]], separator))
        for number, cells in rows
    ]


def read_poses(
    path: Path, lines: list[Line], separator: str | None
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """x, y and likelihood of each body part, with names. An unlikely point counts as missing."""
    head = [split_line(line, separator) for _, line in lines[:4]]
    n_head = next((n for n, row in enumerate(head, 1) if row[:1] == ["coords"]), 0)
    if not n_head or len({len(row) for row in head[:n_head]}) > 1:
        raise InputError(
            f"{path} begins like DeepLabCut's poses, but lacks whole rows of bodyparts and coords. "
            "Export it again."
        )
    names = tuple(" ".join(parts) for parts in zip(*head[1:n_head], strict=True))[1:]
    lines = lines[n_head:]
    values = on_frames(path, lines, values_of(path, lines, separator, len(names) + 1))
    for n, name in enumerate(names):
        if name.endswith(" likelihood"):
            point = name.removesuffix("likelihood")
            place = [m for m, other in enumerate(names) if other[:-1] == point]
            values[:, n] = np.nan_to_num(values[:, n])
            values[:, place] = np.where(
                values[:, [n]] < _LEAST_LIKELIHOOD, np.nan, values[:, place]
            )
    return values, names


# --- Reads features that come a line at a time, as from a pipe.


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
        values = [parse_cell(cell) for cell in cells]
        # A column that the model doesn't read may hold text.
        if wrong := [n for n, v in enumerate(values) if v is None and (not kept or n in kept)]:
            raise InputError(f"{where}: {cells[wrong[0]][:40]!r} is not a number. {_REMEDY}")
        if len(cells) != wanted and cells[wanted:] != [""]:  # a separator may end the line
            raise InputError(
                f"{where} has {format_count(len(cells), 'number')}, where {wanted} are needed. "
                "Send the features that the model was trained with, and nan for a missing one. A "
                "column of times or frame numbers needs a first line that names the columns."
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
    chunk, pending = file.read1(), ""
    decode = codecs.getincrementaldecoder(detect_encoding(chunk))("replace")
    decoder = io.IncrementalNewlineDecoder(decode, translate=True)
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
    return split_line(line, None if is_single else find_separator(line))


def _places(header: list[str], where: str, width: int, columns: Sequence[str] | None) -> Columns:
    # No later row is here to show which columns count, so the model's width decides.
    found = sort_columns(header, where, lambda _: False)
    if len(found.features) > width:
        found = sort_columns(header, where, lambda _: True)
    if columns is not None and not is_by_pandas(header):
        if lacking := [name for name in columns if name not in header]:
            raise InputError(
                f"{where} lacks the columns {format_list(lacking)}, which the model was trained "
                "with. Name them, or send their numbers in that order with no header."
            )
        if len(set(columns)) == width:
            return found._replace(features=[header.index(name) for name in columns])
    if len(found.features) != width:
        raise InputError(
            f"{where} is no row of numbers, and no header of {format_count(width, 'feature')}. "
            "Send the features that the model was trained with."
        )
    return found
