"""One label a line, a line for each frame: the field's groundTruth files."""

import itertools
import re
from pathlib import Path

from actline.errors import InputError
from actline.formats.annotation import Annotation
from actline.timeline import BACKGROUND, Segment, Timeline, frame_at, with_gaps_labelled

# A row of some other table would otherwise pass for one long label.
_TABLE_ROW = re.compile(r"[\d.:]+\s*[-,;\s]\s*[\d.:]+[,;\s]|[\d.:]+[,;]|.*\t|[{\[<]\s*(\W|$)")


def recognises(text: str) -> bool:
    first_lines = [line.strip() for line in text.lstrip()[:2000].split("\n")[:3]]
    # Frames repeat their label; the rows of a table never repeat.
    repeats = len(first_lines) > 1 and first_lines[0] == first_lines[1]
    return repeats or not any(_TABLE_ROW.match(line) for line in first_lines)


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
