"""Colours, shapes and text for reports, notebooks and the terminal. It needs no library."""

import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

# --- Users' text and times, made fit to show.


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


def shorten(text: str, size: float, room: float) -> str:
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


def format_length(time: float, *, in_frames: bool) -> str:
    """'2:05', or '125 frames'."""
    return time_text(time, in_frames=in_frames) + (" frames" if in_frames else "")


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, ... in any power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * 0.999)


# --- One colour for each class.


# Okabe and Ito's seven, then each time the colour furthest from all before it, the distance being
# the least under normal vision and three simulated kinds of colour blindness.
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#771144"),
    *("#88bb66", "#113388", "#99eeaa", "#886633", "#8899ff", "#554477", "#eebb55", "#884444"),
    *("#66ddff", "#553311", "#bbee88", "#ee7788"),
)
PAUSE = "#d9dce1"
INK, MUTED, FAINT, PAPER = "#1b2430", "#5b6675", "#e4e7ec", "#ffffff"
STRIPE_SHARE = 0.25  # of a swatch's height


class Swatch(NamedTuple):
    """No one can tell 200 colours apart, so later classes add a stripe of a second one."""

    fill: str
    stripe: str | None = None

    @property
    def ink(self) -> str:
        """For text on it."""
        red, green, blue = ((value / 255) ** 2.2 for value in bytes.fromhex(self.fill[1:]))
        return INK if 0.2126 * red + 0.7152 * green + 0.0722 * blue > 0.215 else PAPER


class Palette:
    """Colours go by alphabetical order, so that a model, its run and its data agree on them."""

    def __init__(self, classes: Iterable[str], background: Collection[str]) -> None:
        self._background = background
        self._places: dict[str, int] = {}
        self.add(classes)

    def add(self, labels: Iterable[str]) -> None:
        """Those that it has keep their colours."""
        for label in sorted(set(labels) - set(self._background)):
            self._places.setdefault(label, len(self._places))

    def __getitem__(self, label: str) -> Swatch:
        if label in self._background:
            return Swatch(PAUSE)
        lap, first = divmod(self._places.setdefault(label, len(self._places)), len(COLOURS))
        second = (first + 7 * lap) % len(COLOURS)  # 7 is prime to 20: every pair comes once
        return Swatch(COLOURS[first], None if second == first else COLOURS[second])


# --- A picture as a list of marks, laid out once and then written as SVG (or, by `report`, as PDF).
#
# Units are pixels from the top left. A mark's `tip` is what hovering over it says.


FONTS = ("Helvetica", "Arial", "Liberation Sans", "DejaVu Sans")
SIZE = 12.0


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    colour: str
    tip: str = ""


class Line(NamedTuple):
    points: Sequence[tuple[float, float]]
    colour: str
    width: float = 1
    is_dashed: bool = False
    tip: str = ""


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    colour: str
    is_hollow: bool = False
    tip: str = ""


class Text(NamedTuple):
    """`y` is the middle of the line, which turns anticlockwise about (x, y) by `angle` degrees."""

    x: float
    y: float
    text: str
    anchor: Literal["start", "middle", "end"] = "start"
    colour: str = INK
    size: float = SIZE
    angle: float = 0


Mark = Box | Line | Dot | Text
BASELINE = 0.35  # of the font's size, below the middle of the line


@dataclass
class Canvas:
    width: float
    height: float = 0
    marks: list[Mark] = field(default_factory=list)

    def add(self, *marks: Mark) -> None:
        self.marks += marks

    def swatch(
        self, x: float, y: float, width: float, height: float, swatch: Swatch, tip: str = ""
    ) -> None:
        self.add(Box(x, y, width, height, swatch.fill, tip))
        if swatch.stripe:
            stripe = min(height * STRIPE_SHARE, 8)
            self.add(Box(x, y + height - stripe, width, stripe, swatch.stripe, tip))

    def legend(self, entries: Sequence[tuple[str, Swatch | Line]], left: float) -> None:
        """Adds rows at the bottom. A `Line` gives only its style."""
        x, y = left, self.height + 12
        for name, key in entries:
            shown, indent = shorten(name, SIZE, self.width - left - 34), 17
            if isinstance(key, Line):
                indent = 28
            width = indent + text_width(shown, SIZE)
            if x > left and x + width > self.width:
                x, y = left, y + 19
            if isinstance(key, Line):
                self.add(key._replace(points=[(x, y), (x + 22, y)]))
            else:
                self.swatch(x, y - 6, 12, 12, key)
            self.add(Text(x + indent, y, shown))
            x += width + 12
        self.height = y + 12 if entries else self.height

    def svg(self, title: str) -> str:
        width, height = f"{self.width:.0f}", f"{self.height:.0f}"
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" aria-label="{_xml(title)}" '
            f'font-family="{", ".join(FONTS)}, sans-serif" font-size="{SIZE:g}" '
            f'xml:space="preserve" style="max-width:100%;height:auto;background:{PAPER}">'
            f"{''.join(map(_element, self.marks))}</svg>"
        )


def _element(mark: Mark) -> str:
    if isinstance(mark, Text):
        x, y = f"{mark.x:.1f}", f"{mark.y + BASELINE * mark.size:.1f}"
        turn = f' transform="rotate({-mark.angle:g} {x} {mark.y:.1f})"' if mark.angle else ""
        return (
            f'<text x="{x}" y="{y}" text-anchor="{mark.anchor}" fill="{mark.colour}" '
            f'font-size="{mark.size:g}"{turn}>{_xml(mark.text)}</text>'
        )
    if isinstance(mark, Box):
        name, place = "rect", f'x="{mark.x:.1f}" y="{mark.y:.1f}"'
        rest = f'width="{mark.width:.2f}" height="{mark.height:.2f}" fill="{mark.colour}"'
    elif isinstance(mark, Dot):
        name, place = "circle", f'cx="{mark.x:.1f}" cy="{mark.y:.1f}" r="{mark.radius:g}"'
        rest = f'fill="{PAPER if mark.is_hollow else mark.colour}" stroke="{mark.colour}"'
    else:
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in mark.points)
        name, place = "polyline", f'points="{points}" fill="none" stroke-linejoin="round"'
        rest = f'stroke="{mark.colour}" stroke-width="{mark.width:g}"'
        rest += ' stroke-dasharray="5 4"' if mark.is_dashed else ""
    inside = f"><title>{_xml(mark.tip)}</title></{name}>" if mark.tip else "/>"
    return f"<{name} {place} {rest}{inside}"


def _xml(text: str) -> str:
    return escape(printable(text))


# --- Timelines as coloured strips.


Steps = Sequence[tuple[float, float, str]]  # start, end, label

_HEIGHT, _LABEL_SIZE = 26, 11
_CLOCK_STEPS = (15, 30, 60, 120, 300, 600, 900, 1800, 3600)


def draw_strips(
    canvas: Canvas,
    rows: Sequence[tuple[str, Steps]],
    duration: float,
    palette: Palette,
    *,
    left: float = 0,
    in_frames: bool = False,
) -> None:
    """Adds named strips over one time axis at the bottom of `canvas`. Names lie before `left`."""
    duration = duration or 1
    scale = (canvas.width - left - 2) / duration
    for name, steps in rows:
        y = canvas.height
        if name:
            canvas.add(Text(left - 8, y + _HEIGHT / 2, shorten(name, SIZE, left - 8), "end"))
        for start, end, label in steps:
            x, width, swatch = left + start * scale, (end - start) * scale, palette[label]
            times = " to ".join(time_text(t, in_frames=in_frames) for t in (start, end))
            gap = 1 if width > 4 else 0  # so that a repetition shows as two
            canvas.swatch(x, y, width - gap, _HEIGHT, swatch, f"{label}: {times}")
            if text_width(label, _LABEL_SIZE) < width - 4:
                middle = y + _HEIGHT / 2 - (3 if swatch.stripe else 0)
                canvas.add(Text(x + width / 2, middle, label, "middle", swatch.ink, _LABEL_SIZE))
        canvas.height += _HEIGHT + 3
    y, step = canvas.height, _tick(duration, in_frames)
    for time in (index * step for index in range(int(duration / step) + 1)):
        x = left + time * scale + 0.5
        canvas.add(Line([(x, y - 1), (x, y + 4)], MUTED))
        if x < canvas.width - 24:
            text = time_text(time, in_frames=in_frames)
            canvas.add(Text(x, y + 12, text, "middle" if time else "start", MUTED, _LABEL_SIZE))
    canvas.height += 22


def _tick(duration: float, in_frames: bool) -> float:
    least = duration / 10
    if in_frames or least <= 10:
        return max(round_step(least), in_frames)
    return next((step for step in _CLOCK_STEPS if step >= least), 3600 * round_step(least / 3600))
