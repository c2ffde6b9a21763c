"""Numbers and times as people and tools write them.

A ValueError from here says what is wrong with the text; the caller adds where it stands.
"""

import math
import re
from collections.abc import Iterable

CLOCK = re.compile(r"(?:(\d{1,18}):(?=[0-5]?\d:))?(\d{1,18}):([0-5]\d(?:[.,]\d+)?)")
TIMECODE = re.compile(r"(\d{1,18})[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d\d)")

_THOUSANDS = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_SPACED_THOUSANDS = re.compile(r"[1-9]\d{0,2}([\s'\u2019]\d{3})+([.,]\d+)?")
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_SIGNS = {"+": "", "-": "-", "\u2212": "-"}  # Nordic locales write a true minus
_SECONDS_SIGN = re.compile(r"(?<=\d)\s*(s|secs?|seconds?)$")


def decimal_mark(numbers: Iterable[str], delimiter: str | None) -> str | None:
    """The mark that a table's own numbers prove to be decimal, as 0,5 does and 1,500 doesn't.

    `delimiter` is None for a table from a tool that never marks thousands.
    """
    marks = set()
    for number in numbers:
        mark = max(".,", key=number.rfind)
        if mark in number and ":" not in number:
            number = number.lstrip("".join(_SIGNS))
            if not _THOUSANDS[mark].fullmatch(_SECONDS_SIGN.sub("", number)):
                return mark
            marks.add(mark)
    if "," not in marks:
        return "."
    # Spreadsheets separate with semicolons just where the comma is the decimal mark.
    return "," if delimiter in (";", None) and marks == {","} else None


def parse_number(text: str, mark: str | None = ".") -> float:
    """`mark` is the decimal mark, or None if nothing shows which it is."""
    sign, plain = (_SIGNS[text[0]], text[1:]) if text[:1] in _SIGNS else ("", text)
    if mark is None and _THOUSANDS[","].fullmatch(plain):
        raise ValueError(
            f"{text!r} could mean {text.replace(',', '')} or {text.replace(',', '.')}. "
            "Write one of those."
        )
    plain = re.sub(r"[^\d.,]", "", plain) if _SPACED_THOUSANDS.fullmatch(plain) else plain
    grouping = "." if mark == "," else ","
    whole, point, fraction = plain.partition(mark or ".")
    if _THOUSANDS[grouping].fullmatch(whole):
        whole = whole.replace(grouping, "")
    plain = sign + whole + "." * len(point) + fraction
    if not _DECIMAL.fullmatch(plain) or not math.isfinite(float(plain)):
        raise ValueError(f"{text!r} is not a number. Write one such as 12.5.")
    return float(plain)


def parse_seconds(text: str, mark: str | None = ".", fps: float | None = None) -> float:
    """Seconds, a clock time such as 1:02.5 or 01:01:02.5, or a time code that ends in a frame."""
    if clock := CLOCK.fullmatch(text.removeprefix("0 days ")):  # as pandas writes a duration
        hours, minutes, seconds = clock.groups("0")
        return round(int(hours) * 3600 + int(minutes) * 60 + float(seconds.replace(",", ".")), 9)
    if code := TIMECODE.fullmatch(text):
        return _timecode(code, fps)
    if ":" in text:
        raise ValueError(
            f"{text!r} is not a time. Count from the recording's start, in seconds (62.5) or on a "
            "clock (1:02.5 or 0:01:02.5), with no date, AM or PM."
        )
    return parse_number(_SECONDS_SIGN.sub("", text), mark)


def _timecode(code: re.Match[str], fps: float | None) -> float:
    if fps is None:
        raise ValueError(f"{code[0]!r} ends in a frame number. State the video's rate with `fps`.")
    minutes, frame, nominal = int(code[1]) * 60 + int(code[2]), int(code[5]), math.ceil(fps)
    if frame >= nominal:
        raise ValueError(f"{code[0]!r} has frame {frame} of a second at {fps:g} fps. Check `fps`.")
    frames = (minutes * 60 + int(code[3])) * nominal + frame
    if code[4] == ";" and nominal != fps and nominal % 30 == 0:
        # Drop-frame code skips numbers in nine minutes of ten, to keep up with the clock.
        frames -= nominal // 15 * (minutes - minutes // 10)
    return frames / fps


def json_seconds(value: object) -> float:
    """A time in JSON, where some datasets write numbers as strings."""
    if isinstance(value, str):
        return parse_seconds(value.strip())
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a time.")
    return float(value)


def clock_text(milliseconds: int, mark: str) -> str:
    seconds, thousandths = divmod(milliseconds, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{mark}{thousandths:03}"
