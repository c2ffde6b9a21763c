"""One label a line, a line for each frame: the field's groundTruth files."""

import itertools
import re
from pathlib import Path

from actline.errors import InputError
from actline.formats.annotation import Annotation
from actline.formats.table import LABEL_HEADERS
from actline.timeline import BACKGROUND, Segment, Timeline, frame_at, with_gaps_labelled

_NUMBER_AMONG_CELLS = re.compile(r"(^|[-,;\s])\d[\d.:]*[-,;\s]|[,;\s]\d[\d.:]*$")
_MARKUP = re.compile(r"[{\[<]\s*(\W|$)")


def recognises(text: str) -> bool:
    """A row of some other table must not pass for one long label."""
    lines = [line.strip() for line in text.strip()[:4000].split("\n")[:20]]
    # Frames repeat their label, and the rows of a table never repeat.
    if any(line and line == after for line, after in itertools.pairwise(lines)):
        return True
    return not (_MARKUP.match(lines[0]) or any(map(_NUMBER_AMONG_CELLS.search, lines)))


def read(path: Path, text: str, fps: float) -> Annotation:
    segments: list[Segment] = []
    start = 0
    for label, lines in itertools.groupby(text.rstrip().split("\n"), str.strip):
        if not label:
            raise InputError(
                f"{path}, line {start + 1}: the line is empty, but each line is one frame's "
                "label. Fill it in, or delete it."
            )
        end = start + len(list(lines))
        segments.append(Segment(start / fps, end / fps, label))
        start = end
    first = segments[0]
    if first.label.casefold().removesuffix("s") in LABEL_HEADERS and first.end == 1 / fps:
        raise InputError(
            f"{path}, line 1: {first.label!r} looks like a header, but every line is a frame. "
            "Delete the line."
        )
    return Annotation(Timeline(segments), per_frame=True, path=path)


def write(timeline: Timeline, fps: float) -> str:
    """The format has no way to leave a frame out, so gaps are written as background."""
    for label in timeline.labels:
        if "\n" in label or "\r" in label:
            raise InputError(
                f"The label {label!r} holds a line break, so it can't be written one label a "
                "line. Rename it, or write a .csv file."
            )
    return "".join(
        f"{segment.label}\n" * (frame_at(segment.end, fps) - frame_at(segment.start, fps))
        for segment in with_gaps_labelled(timeline, BACKGROUND, fps)
    )
