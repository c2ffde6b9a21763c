"""Predictions as the MS-TCN code and its descendants save them: all frames on one line."""

import re

from actline.formats.entry import Entry
from actline.formats.labels import composed
from actline.formats.source import Source
from actline.timeline import Timeline

_FRAMES = re.compile(r"^[ \t]*### Frame level recognition: ###([^\n]*(?:\n(?!###).*)*)", re.M)


def recognises(source: Source) -> bool:
    return source.text.lstrip().startswith("#") and _FRAMES.search(source.text) is not None


def read(source: Source) -> list[Entry]:
    entry = Entry.in_frames(source.rate, per_frame=True)
    lines = composed(_FRAMES.findall(source.text)[0]).split("\n")
    labels = [label for line in lines if not line.startswith("# ") for label in line.split()]
    for segment in Timeline.from_frames(labels, source.rate):
        entry.add(segment.start, segment.end, segment.label)
    return [entry]
