"""WebVTT subtitles and chapters. A cue's text, less its markup, is its label."""

import html
import re
from pathlib import Path

from actline.formats.annotation import Annotation
from actline.formats.cues import TIMING, blocks_of, format_cues, read_cues
from actline.formats.entry import Entry
from actline.formats.source import Source

_ASIDE = re.compile(r"(NOTE|STYLE|REGION)\b")
_MARKUP = re.compile(r"</?(?:[cibuv]|ruby|rt|lang|font)(?:[. \t][^<>]*)?>|<\d[\d:.]+>")


def recognises(source: Source) -> bool:
    return source.text.lstrip().startswith("WEBVTT")


def read(source: Source) -> list[Entry]:
    header, *blocks = blocks_of(source)
    # The first cue may follow the header with no blank line between.
    timings = [index for index, (_, line) in enumerate(header) if TIMING.fullmatch(line)]
    cues = [header[timings[0] :]] if timings else []
    for block in blocks:
        if not _ASIDE.match(block[0][1]) or any(TIMING.fullmatch(line) for _, line in block[:2]):
            cues.append(block)
    return read_cues(source, cues, lambda text: html.unescape(_MARKUP.sub("", text)))


def write(annotation: Annotation, path: Path, fps: float | None) -> str:
    return "WEBVTT\n\n" + format_cues(annotation, path, ".", lambda t: html.escape(t, quote=False))
