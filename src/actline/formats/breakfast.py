"""Breakfast's own label files: `1-30 SIL`."""

import re

from actline.formats.entry import Entry
from actline.formats.numbered_spans import begins_with, read_inclusive
from actline.formats.source import Source

_LINE = re.compile(r"(\d+)-(\d+)\s+(\S.*)")


def recognises(source: Source) -> bool:
    return begins_with(source, _LINE)


def read(source: Source) -> list[Entry]:
    return read_inclusive(source, _LINE, "1-30 SIL")
