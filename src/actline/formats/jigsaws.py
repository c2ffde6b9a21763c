"""JIGSAWS' transcriptions: `80 219 G1`."""

import re

from actline.formats.entry import Entry
from actline.formats.numbered_spans import begins_with, read_inclusive
from actline.formats.source import Source

_LINE = re.compile(r"(\d{1,6})\s+(\d{1,6})\s+(G\d+)")


def recognises(source: Source) -> bool:
    return begins_with(source, _LINE)


def read(source: Source) -> list[Entry]:
    return read_inclusive(source, _LINE, "80 219 G1")
