"""Numbers and times as people and tools write them.

A ValueError from here says what is wrong with the text; the caller adds where it stands.
"""

import datetime
import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

CLOCK = re.compile(r"(?:(\d{1,18}):(?=[0-5]?\d:))?(\d{1,18}):([0-5]\d(?:[.,]\d+)?)")
TIMECODE = re.compile(r"(\d{1,18})[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d\d)")

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "frames", "h:mm", "m:ss", "m:ss:ff"]
SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}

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


def complete_clock(text: str, unit: str) -> str:
    """A time whose unit says what its parts are, written so that `parse_seconds` agrees."""
    parts = text.split(":")
    if unit == "h:mm" and len(parts) == 2:
        return f"{text}:00"
    if unit == "m:ss:ff" and len(parts) == 3 and parts[0].isdecimal():
        hours, minutes = divmod(int(parts[0][:18]), 60)
        return f"{hours}:{minutes:02}:{parts[1]}:{parts[2]}"
    if unit == "m:ss" and len(parts) == 3 and parts[2] == "00":  # a spreadsheet's, of a typed 1:30
        return f"{parts[0]}:{parts[1]}"
    if len(parts) > 2 and len(parts[-1]) == 3 and parts[-1].isdecimal():  # ends in milliseconds
        return f"{':'.join(parts[:-1])}.{parts[-1]}"
    return text


# --- Dates with times, and Unix time.


_MOMENT = re.compile(
    r"(\d{1,4}[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}),?[T _]+"
    r"(\d\d?[:.]\d\d.{0,30})"
)
_TIME_OF_DAY = re.compile(
    r"(\d\d?)[:.]([0-5]\d)(?:[:.]([0-5]\d)(?:[.,:](\d+))?)?\s*([AaPp][Mm])?\s*"
    r"(?:Z|UTC|GMT)?\s*(?:([-+]\d\d):?(\d\d)?)?"
)
_EPOCH = datetime.datetime(1970, 1, 1)
_UNIX_YEARS = (6e8, 4.2e9)  # from 1989 to 2103


def is_moment(text: str) -> bool:
    return _MOMENT.fullmatch(text) is not None


def parse_moments(texts: Sequence[str], day_first: bool | None = None) -> list[float]:
    """Seconds since 1970 of dates with times. One that names no zone is taken to be in UTC.

    Unless `day_first` says, 01/05/2024 is read in the order that puts the dates closest together.
    """
    parts = [_MOMENT.fullmatch(text) for text in texts]
    if None in parts:
        text = texts[parts.index(None)]
        raise ValueError(f"{text!r} is not a date and time. Write one as 2024-05-01 10:00:03.")
    dates = {part[1] for part in parts if part}
    if day_first is None:
        day_first = puts_day_first(dates)
    days = {date: _parse_date(date, day_first) for date in dates}
    return [days[part[1]] + parse_time_of_day(part[2]) for part in parts if part]


def puts_day_first(texts: Iterable[str]) -> bool:
    """Whether dates, with or without times, are better read as day, month, year."""
    dates = {part[1] if (part := _MOMENT.fullmatch(text)) else text for text in texts}

    def measure_span(day_first: bool) -> float:
        days = [_parse_date(date, day_first) for date in dates]
        return max(days, default=0) - min(days, default=0)

    usual = not any("/" in date for date in dates)
    return min((usual, not usual), key=measure_span)


@functools.lru_cache(maxsize=1024)
def _parse_date(text: str, day_first: bool) -> float:
    from dateutil import parser

    try:
        date = parser.parse(text, dayfirst=day_first and not text[:4].isdecimal())
    except (ValueError, ArithmeticError):
        raise ValueError(f"{text!r} is not a date. Write one as 2024-05-01.") from None
    return (date.replace(tzinfo=None) - _EPOCH).total_seconds()


def parse_time_of_day(text: str) -> float:
    """Seconds since midnight, in UTC if the text names a zone."""
    if (time := _TIME_OF_DAY.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is not a time of day. Write one as 10:00:03.")
    hours, minutes, seconds, fraction, half, zone, zone_minutes = time.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half.lower() == "pm")
    ahead = int(zone) * 3600 + int(zone_minutes) * (-60 if zone[0] == "-" else 60)
    return hour * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}") - ahead


def unit_of_unix_time(value: float) -> str | None:
    """The unit in which a number is a recent Unix time, if there is one."""
    first, last = _UNIX_YEARS
    return next((u for u in ("s", "ms", "us", "ns") if first < value * SECONDS_IN[u] < last), None)


def is_spreadsheet_day(value: float) -> bool:
    """Whether a number could be a date of this century, as spreadsheets count them."""
    return 36_526 <= value < 73_051


def convert_spreadsheet_days(days: Any) -> Any:
    """As Unix time."""
    return (days - 25_569) * 86_400


def format_moment(seconds: float) -> str:
    return (_EPOCH + datetime.timedelta(seconds=seconds)).isoformat(" ", "seconds")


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
