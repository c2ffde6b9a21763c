"""Files that give a label for every frame."""

import dataclasses
import itertools
import re
from pathlib import Path

from actline.errors import InputError
from actline.formats.annotation import UNSTATED_FPS, Annotation, Entry, compose_accents
from actline.formats.source import Source
from actline.formats.table import LABEL_HEADERS
from actline.formats.writing import check_one_line, on_grid
from actline.limits import MAX_TEXT_BYTES, check_limit
from actline.timeline import BACKGROUND, Timeline, frame_count, with_gaps_labelled

# --- One label a line, a line for each frame: the field's groundTruth files.


_NUMBER_AMONG_CELLS = re.compile(r"(^|[-,;\s])\d[\d.:]*[-,;\s]|[,;\s]\d[\d.:]*$|\t|\(\d+-\d+\)")
_OTHER_SUFFIXES = {".csv", ".tsv", ".json", ".xml", ".eaf", ".boris", ".srt", ".vtt", ".md"}
_NUMBER = re.compile(r"[-+\d.e]+")
_THRICE = re.compile(r"(\w[^\n,;\t]*\n)\1\1")
_MARKUP = re.compile(r"[{\[<]\s*(\W|$)")


def is_obvious(source: Source) -> bool:
    """No other format begins with one line three times, so none need be tried."""
    return _THRICE.match(source.text) is not None and is_frame_labels(source)


def is_frame_labels(source: Source) -> bool:
    """A row of some other table must not pass for one long label."""
    # Any text passes for a list of labels, so a file that says it is something else doesn't.
    if source.sheet is not None or source.path.suffix.lower() in _OTHER_SUFFIXES:
        return False
    lines = [line.strip() for line in source.text.strip()[:4000].split("\n")[:20]]
    # Frames repeat their label, and the rows of a table never repeat.
    if any(line and line == after for line, after in itertools.pairwise(lines)):
        return True
    if len(set(lines)) == 20 and all(_NUMBER.fullmatch(line) for line in lines):
        return False  # measurements or clock ticks, not class numbers
    return not (_MARKUP.match(lines[0]) or any(map(_NUMBER_AMONG_CELLS.search, lines)))


def read_frame_labels(source: Source) -> list[Entry]:
    entry, start = Entry.in_frames(source.rate, per_frame=True), 0
    for label, lines in itertools.groupby(
        compose_accents(source.text).rstrip().split("\n"), str.strip
    ):
        if not label:
            raise source.error(
                start + 1,
                "the line is empty, but each line is one frame's label. Fill it in, or delete it.",
            )
        end = start + len(list(lines))
        if end == 1 and label.casefold().removesuffix("s") in LABEL_HEADERS:
            raise source.error(
                1, f"{label!r} looks like a header, but every line is a frame. Delete the line."
            )
        entry.add(start / source.rate, end / source.rate, label, f"line {start + 1}")
        start = end
    return [entry]


def write_frame_labels(annotation: Annotation, path: Path, fps: float | None) -> str:
    """The format has no way to leave a frame out, so gaps are written as background."""
    rate = fps or UNSTATED_FPS
    check_one_line(annotation, path)
    try:
        frame_count(annotation.timeline.duration, rate)
    except InputError as error:
        raise InputError(f"{annotation.path or path}: {error}") from None
    filled = with_gaps_labelled(annotation.timeline, BACKGROUND, rate)
    spans = on_grid(dataclasses.replace(annotation, timeline=filled), rate, path)
    size = sum((len(label.encode()) + 1) * (end - start) for start, end, label in spans)
    remedy = "Check the rate and that times are in seconds, or write a .csv."
    check_limit(f"A label a frame in {path}", size, MAX_TEXT_BYTES, "bytes", remedy)
    return "".join(f"{label}\n" * (end - start) for start, end, label in spans)


# --- Predictions as the MS-TCN code and its descendants save them: all frames on one line.


_FRAMES = re.compile(r"^[ \t]*### Frame level recognition: ###([^\n]*(?:\n(?!###).*)*)", re.M)


def is_mstcn_results(source: Source) -> bool:
    return source.text.lstrip().startswith("#") and _FRAMES.search(source.text) is not None


def read_mstcn_results(source: Source) -> list[Entry]:
    entry = Entry.in_frames(source.rate, per_frame=True)
    lines = compose_accents(_FRAMES.findall(source.text)[0]).split("\n")
    labels = [label for line in lines if not line.startswith("# ") for label in line.split()]
    for segment in Timeline.from_frames(labels, source.rate):
        entry.add(segment.start, segment.end, segment.label)
    return [entry]
