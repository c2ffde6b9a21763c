"""Praat's TextGrids, in the long or the short text format. A tier is a track."""

import re

from actline.formats.annotation import Entry
from actline.formats.source import Source

_START = re.compile(r'\s*File type = "ooTextFile[^"]*"\s*(Object class = )?"TextGrid"')
# Praat reads only quoted texts and free-standing numbers. Words such as `xmin =` are for people.
_TOKEN = re.compile(r'"((?:[^"]|"")*+)"|!.*|(?<![^\s=])(-?\d[\d.]*(?:[eE][-+]?\d+)?)')


def is_textgrid(source: Source) -> bool:
    return _START.match(source.text) is not None


def read_textgrid(source: Source) -> list[Entry]:
    found = (match for match in _TOKEN.finditer(source.text) if match.lastindex)
    tokens = [float(m[2]) if m[2] else m[1].replace('""', '"') for m in found][:1:-1]

    def take_text() -> str:
        if not tokens or not isinstance(text := tokens.pop(), str):
            raise ValueError("a text in quotes is missing")
        return text

    def take_number() -> float:
        if not tokens or isinstance(number := tokens.pop(), str):
            raise ValueError("a number is missing")
        return number

    _, end, n_tiers = take_number(), take_number(), take_number()
    entry = Entry(media_s=end)
    for _ in range(int(n_tiers)):
        has_intervals, track = take_text() == "IntervalTier", take_text()
        _, _, size = take_number(), take_number(), take_number()
        for number in range(1, int(size) + 1):
            start = take_number()
            end = take_number() if has_intervals else start
            if (label := take_text()).strip() or not has_intervals:  # an empty interval is a gap
                entry.add(start, end, label or track, f"tier {track!r}, item {number}", track)
    if tokens:
        raise ValueError("it has more items than its sizes say")
    return [entry]
