"""A header above features: how it is told from numbers, and which of its columns are features."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from actline.data.number_cells import number_in
from actline.errors import InputError
from actline.formats.segments_csv import missing_columns
from actline.formats.table import header_name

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
    values = [number_in(cell) for cell in cells]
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
        and all(cell[0].isalpha() and number_in(cell) is None for cell in cells)
        and not (_COUNTER.fullmatch(name.casefold()) or _CLOCK.fullmatch(name.casefold()))
    ]
    is_timed = "start" not in missing_columns([*map(header_name, names)])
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
