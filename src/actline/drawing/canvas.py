"""A picture as a list of marks, laid out once and then written as SVG (or, by `report`, as PDF).

Units are pixels from the top left. A mark's `tip` is what hovering over it says.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal, NamedTuple

from actline.drawing.palette import INK, PAPER, STRIPE_SHARE, Swatch
from actline.drawing.text import printable, shortened, text_width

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
            shown, indent = shortened(name, SIZE, self.width - left - 34), 17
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
