"""Files that give a label for every frame."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from actline.errors import InputError, format_list, notice
from actline.formats.annotation import UNSTATED_FPS, Annotation, Entry, compose_accents
from actline.formats.source import Source
from actline.formats.table import (
    FRAME_HEADERS,
    INDEX_HEADERS,
    LABEL_HEADERS,
    Row,
    Table,
    find_table,
    from_zero,
)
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


# --- A row for each frame and a column of 0 and 1 for each behaviour: DeepEthogram, SimBA, daart.


_NUMBERING = {*FRAME_HEADERS, *INDEX_HEADERS}
_FLAG = re.compile(r"(-1|0|1)(?:[.,]0+)?|(true)|false", re.IGNORECASE)


def is_one_hot(source: Source) -> bool:
    if (table := _table(source)) is None:
        return False
    return any(
        cells.pop(table.frame_position())[:1].isdecimal() and any(map(_FLAG.fullmatch, cells))
        for _, cells in itertools.islice(table.records(), 1)
    )


def read_one_hot(source: Source) -> list[Entry]:
    table = _table(source)
    assert table is not None
    records = list(table.records())
    at = table.frame_position()
    rows = [Row(source.path, line, {"frame": cells[at]}, ".") for line, cells in records]
    frames = [row.frame("frame") for row in rows]
    for (before, frame), row in zip(itertools.pairwise(frames), rows[1:], strict=True):
        if frame <= before:
            raise row.error(f"frame {frame} follows {before}. Give each frame once, in order.")

    frames = from_zero(source.path, frames)
    steps = {after - before for before, after in itertools.pairwise(frames)}
    step = min(steps) if len(steps) == 1 and len(frames) > 2 else 1  # a row for every nth frame
    entry = Entry.in_frames(source.rate, per_frame=len(frames) == frames[-1] + 1)
    entry.duration = (frames[-1] + step) / source.rate
    entry.partial = len(frames) * step != frames[-1] + step
    entry.aliases = (source.path.stem.removesuffix("_labels"),)  # as DeepEthogram names them
    for label, flags in _behaviours(source, table, records).items():
        entry.partial |= -1 in flags
        marked = [index for index, flag in enumerate(flags) if flag == 1]
        # Along a run of frames, the frame number less the position in `marked` stays the same.
        for _, run in itertools.groupby(enumerate(marked), lambda p: frames[p[1]] - step * p[0]):
            indices = [index for _, index in run]
            start, end = frames[indices[0]], frames[indices[-1]] + step
            entry.add(start / source.rate, end / source.rate, label, rows[indices[0]].place)
    return [entry]


def _table(source: Source) -> Table | None:
    def fits(header: Sequence[str]) -> bool:
        # The frames' column is at either end. Beside it, a title row would have no name.
        return any(
            ends[0] in _NUMBERING and any(map(str.isalpha, "".join(ends[1:2])))
            for ends in (header, header[::-1] if all(header[:-1]) and header[2:] else header)
        )

    return find_table(source.path, source.text, fits)


def _behaviours(
    source: Source, table: Table, records: Sequence[tuple[int, list[str]]]
) -> dict[str, list[int]]:
    """The last columns, back to the first that holds measurements."""
    found: dict[str, list[int]] = {}
    at = table.frame_position()
    for index in reversed([i for i, name in enumerate(table.titles) if name and i != at]):
        title = table.titles[index]
        flags = [_FLAG.fullmatch(cells[index]) for _, cells in records]
        others = [record for record, flag in zip(records, flags, strict=True) if not flag]
        if not found and not any(flags):
            notice(f"{source.path}: the column {title!r} holds no 0 or 1, and is left out.")
            continue
        if found and len({cells[index] for _, cells in others}) > 1:
            notice(
                f"{source.path}: the behaviours are taken to be "
                f"{format_list(reversed(found), 10)}, and the columns up to {title!r} to be "
                "measurements."
            )
            break
        if others:
            line, cells = others[0]
            raise source.error(
                line, f"{title!r} is {cells[index]!r}. Give 1, 0, or -1 for not yet labelled."
            )
        if title in found:
            raise source.error(table.line, f"two columns are {title!r}. Rename one.")
        found[title] = [int(flag[1] or bool(flag[2])) for flag in flags if flag]
    if not found:
        raise source.error(table.line, "no column holds only 0 and 1. Give one for each behaviour.")
    return found
