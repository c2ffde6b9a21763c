"""Lines of two whole numbers and a label, as several public datasets have them."""

import re
from collections.abc import Iterator

from actline.formats.entry import Entry
from actline.formats.source import Source


def begins_with(source: Source, pattern: re.Pattern[str]) -> bool:
    """A first line that is repeated is a frame's label, whatever it looks like."""
    lines = [line.strip() for _, line in source.lines(2)]
    return bool(lines) and pattern.fullmatch(lines[0]) is not None and lines[:1] != lines[1:]


def spans(
    source: Source, pattern: re.Pattern[str], example: str
) -> Iterator[tuple[int, int, str, str]]:
    """The two numbers, the label and the place of each line."""
    for number, line in source.lines():
        match = pattern.fullmatch(line.strip())
        if match is None:
            raise source.error(
                number, f"{line.strip()[:40]!r} is not like {example!r}. Correct it."
            )
        yield int(match[1]), int(match[2]), match[3], f"line {number}"


def read_inclusive(source: Source, pattern: re.Pattern[str], example: str) -> list[Entry]:
    """For frames that count from 1, with inclusive ends."""
    entry = Entry.in_frames(source.rate)
    for first, last, label, place in spans(source, pattern, example):
        if first == 0 or last < first:
            entry.fault(place, f"frames {first} to {last} are no range. Count upwards from 1.")
        else:
            entry.add((first - 1) / source.rate, last / source.rate, label, place)
    return [entry]
