"""SubRip and WebVTT subtitles, in which each cue is a segment."""

import html
import itertools
import re
from collections.abc import Callable
from pathlib import Path

from actline.errors import notice
from actline.formats.annotation import Annotation, Entry
from actline.formats.source import Source
from actline.formats.times import clock_text, parse_seconds
from actline.formats.writing import (
    MILLISECONDS,
    check_labels,
    check_one_line,
    on_grid,
    report_lost_tags,
)

# --- The blocks that SubRip and WebVTT share: perhaps an id, then two times, then text.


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


# --- SubRip subtitles. A cue's text is its label.


# SubRip has no escapes. An invisible word joiner keeps a player from taking text for markup.
_JOINER = "\u2060"
_MARKUP_START = re.compile(r"<(?=.*>)|\{(?=\\|\w:)|\\(?=[Nnh{}])|-(?=>)")


def is_srt(source: Source) -> bool:
    return any(TIMING.fullmatch(line.strip()) for _, line in source.lines(6))


def read_srt(source: Source) -> list[Entry]:
    return read_cues(source, blocks_of(source), lambda text: text.replace(_JOINER, ""))


def write_srt(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, _JOINER, "a word joiner")
    return format_cues(annotation, path, ",", lambda t: _MARKUP_START.sub(rf"\g<0>{_JOINER}", t))


# --- WebVTT subtitles and chapters. A cue's text, less its markup, is its label.


_ASIDE = re.compile(r"(NOTE|STYLE|REGION)\b")
_MARKUP = re.compile(r"</?(?:[cibuv]|ruby|rt|lang|font)(?:[. \t][^<>]*)?>|<\d[\d:.]+>")


def is_webvtt(source: Source) -> bool:
    return source.text.lstrip().startswith("WEBVTT")


def read_webvtt(source: Source) -> list[Entry]:
    header, *blocks = blocks_of(source)
    # The first cue may follow the header with no blank line between.
    timings = [index for index, (_, line) in enumerate(header) if TIMING.fullmatch(line)]
    cues = [header[timings[0] :]] if timings else []
    for block in blocks:
        if not _ASIDE.match(block[0][1]) or any(TIMING.fullmatch(line) for _, line in block[:2]):
            cues.append(block)
    return read_cues(source, cues, lambda text: html.unescape(_MARKUP.sub("", text)))


def write_webvtt(annotation: Annotation, path: Path, fps: float | None) -> str:
    return "WEBVTT\n\n" + format_cues(annotation, path, ".", lambda t: html.escape(t, quote=False))
