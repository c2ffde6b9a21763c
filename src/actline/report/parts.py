"""What a page is made of. All text in it is plain, and is escaped by whatever writes it out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from actline.drawing.canvas import Canvas

Value = str | int | float | None


class Gain(float):
    """A number that is shown with its sign."""


@dataclass(frozen=True)
class Figure:
    name: str  # of its files; never a user's text
    title: str
    caption: str
    canvas: Canvas


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Value]]
    # For each row, the recording's place on the page and a stretch of it, which a click shows.
    links: Sequence[tuple[int, float, float]] = ()

    @property
    def is_text(self) -> list[bool]:
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.header))]


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    parts: Sequence[Figure | Table] = ()
    timelines: Mapping[str, Any] | None = None  # what the page's script draws


class Tile(NamedTuple):
    """One large number. With `marks`, the folds' values, it has a bar from 0 to 100."""

    title: str
    name: str
    text: str
    value: float = 0
    baseline: float | None = None
    marks: Sequence[float] = ()


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "mixed", "poor", "plain"]
    badge: str
    headline: str
    points: Sequence[str]
    tiles: Sequence[Tile] = ()


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    verdict: Verdict
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    signature: str = ""

    def parts(self) -> Iterator[Figure | Table]:
        return (part for section in self.sections for part in section.parts)
