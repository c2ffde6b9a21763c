"""The blocks that SubRip and WebVTT share: perhaps an id, then two times, then text."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path

from actline.errors import notice
from actline.formats.annotation import Annotation
from actline.formats.entry import Entry
from actline.formats.source import Source
from actline.formats.times import clock_text, parse_seconds
from actline.formats.writing import MILLISECONDS, check_one_line, on_grid, report_lost_tags

TIMING = re.compile(r"(\d+:[\d:.,]+)\s*-->\s*(\d+:[\d:.,]+)(\s.*)?")
_MISTYPED_TIMING = re.compile(r"-?\d+:\d\S*\s*[-\u2013\u2014]{1,3}\s*>|.*-->\s*\d+:\d")

Block = list[tuple[int, str]]


def blocks_of(source: Source) -> list[Block]:
    """Runs of lines that aren't blank, each line with its number."""
    lines = enumerate(map(str.strip, source.text.split("\n")), 1)
    return [list(run) for filled, run in itertools.groupby(lines, lambda p: bool(p[1])) if filled]


def read_cues(source: Source, blocks: list[Block], plain: Callable[[str], str]) -> list[Entry]:
    """`plain` takes the format's escapes and markup out of a cue's text."""
    entry = Entry()
    for block in blocks:
        for number, line in block:
            if not TIMING.fullmatch(line) and _MISTYPED_TIMING.match(line):
                raise source.error(number, f"{line!r} is not two times. Write 00:00:01.000 --> ...")
        timings = [index for index, (_, line) in enumerate(block) if TIMING.fullmatch(line)]
        if not timings or timings[0] > 1:
            number, line = block[0]
            raise source.error(
                number, f"{line[:40]!r} belongs to no cue. Give it times, or delete it."
            )
        for first, following in zip(timings, [*timings[1:], len(block)], strict=True):
            text = [line for _, line in block[first + 1 : following]]
            if following < len(block) and len(text) > 1 and text[-1].isdecimal():
                text.pop()  # the next cue's number, where the blank line was lost
            _add(source, entry, *block[first], plain(" ".join(text)))
    return [entry]


def _add(source: Source, entry: Entry, number: int, timing: str, label: str) -> None:
    times = TIMING.fullmatch(timing)
    assert times is not None
    try:
        start, end = parse_seconds(times[1]), parse_seconds(times[2])
    except ValueError:
        raise source.error(number, f"{timing!r} has a bad time. Write 00:00:01.000.") from None
    if label.strip():
        entry.add(start, end, label, f"line {number}")
    else:
        notice(f"{source.path}: cues with no text are left out.")


def format_cues(annotation: Annotation, path: Path, mark: str, escape: Callable[[str], str]) -> str:
    check_one_line(annotation, path)
    report_lost_tags(annotation.tags, path, "a subtitle must have a length")
    return "".join(
        f"{number}\n{clock_text(start, mark)} --> {clock_text(end, mark)}\n{escape(label)}\n\n"
        for number, (start, end, label) in enumerate(on_grid(annotation, MILLISECONDS, path), 1)
    )
