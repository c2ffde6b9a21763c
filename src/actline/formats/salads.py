"""50 Salads' own annotations, in ticks of a clock that a second file relates to frames."""

import bisect
import re

from actline.errors import InputError
from actline.files import numbered_lines
from actline.formats.entry import Entry
from actline.formats.numbered_spans import begins_with, spans
from actline.formats.source import Source

_LINE = re.compile(r"(\d+)\s+(\d+)\s+(\S+)")
_FIRST_LINE = re.compile(r"\d+\s+[1-9]\d{6,}\s+[a-z_]+")  # too large for a frame number
_FINE = ("_prep", "_core", "_post")


def recognises(source: Source) -> bool:
    return begins_with(source, _FIRST_LINE)


def read(source: Source) -> list[Entry]:
    name = source.path.stem.removesuffix("-activityAnnotation")
    ticks = _ticks(source, name)
    entry = Entry.in_frames(source.rate)
    entry.id, entry.aliases, entry.tracks = name, (f"rgb-{name}",), {"coarse": [], "fine": []}
    for first, last, label, place in spans(source, _LINE, "53704269 268768513 cut_tomato_core"):
        if last < ticks[0] or first > ticks[-1]:
            entry.fault(place, f"{label!r} lies outside the video. Check the timestamps file.")
        start, end = (bisect.bisect_left(ticks, tick) / source.rate for tick in (first, last))
        entry.add(start, end, label, place, "fine" if label.endswith(_FINE) else "coarse")
    return [entry]


def _ticks(source: Source, name: str) -> list[int]:
    folder, file = source.path.absolute().parent, f"timestamps-{name}.txt"
    places = (folder / file, folder.parent / "timestamps" / file)
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise InputError(
            f"{source.path} looks like 50 Salads' clock ticks, which can't be read without {file}. "
            "Put that beside it, or in ../timestamps/."
        )
    ticks: list[int] = []
    for number, line in numbered_lines(path):
        tick = line.split()[0]
        if not tick.isdecimal() or (ticks and int(tick) < ticks[-1]):
            raise InputError(f"{path}, line {number}: {tick!r} is not the next tick. Restore it.")
        ticks.append(int(tick))
    if not ticks:
        raise InputError(f"{path} is empty. Restore it from the dataset.")
    return ticks
