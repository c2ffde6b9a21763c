"""SubRip subtitles. A cue's text is its label."""

import re
from pathlib import Path

from actline.formats.annotation import Annotation
from actline.formats.cues import TIMING, blocks_of, format_cues, read_cues
from actline.formats.entry import Entry
from actline.formats.source import Source
from actline.formats.writing import check_labels

# SubRip has no escapes. An invisible word joiner keeps a player from taking text for markup.
_JOINER = "\u2060"
_MARKUP_START = re.compile(r"<(?=.*>)|\{(?=\\|\w:)|\\(?=[Nnh{}])|-(?=>)")


def recognises(source: Source) -> bool:
    return any(TIMING.fullmatch(line.strip()) for _, line in source.lines(6))


def read(source: Source) -> list[Entry]:
    return read_cues(source, blocks_of(source), lambda text: text.replace(_JOINER, ""))


def write(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, _JOINER, "a word joiner")
    return format_cues(annotation, path, ",", lambda t: _MARKUP_START.sub(rf"\g<0>{_JOINER}", t))
