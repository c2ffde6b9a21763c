"""Users' text and times, made fit to show."""

import math
import unicodedata

_NARROW, _BROAD = set(" .,:;!|'()[]ijlftrI-/"), set("mwMW@%&")
# XML has no place for the first two. The rest break a line, or reorder the text that follows.
_DISRUPTIVE = {"\ufffe", "\uffff", *map(chr, (*range(0x2028, 0x202F), *range(0x2066, 0x206A)))}


def printable(text: str) -> str:
    """With control characters spelled out, so that a label can't steer a terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") or c in _DISRUPTIVE else c
        for c in text
    )


def text_width(text: str, size: float) -> float:
    """A generous guess, since the font is the reader's."""
    return size * sum(map(_ems, printable(text)))


def _ems(character: str) -> float:
    if character in _BROAD or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.36 if character in _NARROW else 0.72 if character.isupper() else 0.61


def shortened(text: str, size: float, room: float) -> str:
    if text_width(text, size) <= room:
        return text
    left, kept = room - size, ""
    for character in text:
        left -= text_width(character, size)
        if left < 0:
            break
        kept += character
    return kept + "…"


def time_text(time: float, *, in_frames: bool = False) -> str:
    """'4.5 s', '2:05' or '1:02:05'."""
    if in_frames:
        return f"{time:,.0f}"
    if time < 59.95:
        return f"{time:.3g} s"
    minutes, seconds = divmod(round(time), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, ... in any power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)
