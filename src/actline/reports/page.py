"""A page's parts, and the one HTML file that holds them."""

import base64
import functools
import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2

from actline._version import __version__
from actline.drawing import Canvas, printable
from actline.errors import InputError
from actline.files import write_text
from actline.formats.table import format_table, markdown_table
from actline.reports.charts import HALF
from actline.reports.viewer import link_videos

# --- What a page is made of. All text in it is plain, and is escaped by whatever writes it out.


Value = str | int | float | None


class Gain(float):
    """A number that is shown with its sign."""


class Time(float):
    """A number that keeps its decimals when it is small."""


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
    is_wide: bool = False  # however few its columns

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
    first: str = "Verdict"  # the name of the link to the top

    def parts(self) -> Iterator[Figure | Table]:
        return (part for section in self.sections for part in section.parts)


# --- A table as CSV, Markdown and LaTeX. In each, users' text stays text.


_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these would be taken for arguments of the \\ before them.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
}


def format_value(value: Value) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None or math.isnan(value):
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, Time):
        return f"{value:,.{2 if abs(value) < 10 else 1}f}".replace("-", "−")
    return (f"{value:+.1f}" if isinstance(value, Gain) else f"{value:.1f}").replace("-", "−")


def table_files(table: Table) -> dict[str, str]:
    """Each format's text, by suffix."""
    rows = [[format_value(value) for value in row] for row in (table.header, *table.rows)]
    return {
        "csv": _csv(table),
        "md": markdown_table(rows, table.is_text) + "\n",
        "tex": _latex(rows, table.is_text),
    }


def _csv(table: Table) -> str:
    def cell(value: Value) -> str | float:
        if value is None or isinstance(value, str) or math.isnan(value):
            return format_value(value)
        return round(value, 3)

    # The header goes in as a row, since it may hold a user's text and only rows are guarded.
    text = format_table([], ([*map(cell, row)] for row in (table.header, *table.rows)))[1:]
    return text if text.isascii() else "\ufeff" + text  # without the mark, Excel garbles UTF-8


def _latex(rows: list[list[str]], is_text: list[bool]) -> str:
    def escaped(text: str) -> str:
        plain = "".join(_LATEX.get(c, c) for c in text)
        return re.sub(r"([-,])(?=\1)", r"\1{}", plain)  # a pair would become a dash or a quote

    header, *body = (" & ".join(map(escaped, row)) + r" \\" for row in rows)
    columns = "".join("l" if text else "r" for text in is_text)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body]
    text = "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
    needs = r"\usepackage{booktabs}"
    if max(text) > "\xff":
        needs += ", and XeLaTeX or LuaLaTeX with a font for its labels"
    elif not text.isascii():
        needs += r" and \usepackage[T1]{fontenc}"  # the default encoding lacks « » ð þ
    return f"% Needs {needs}.\n{text}"


# --- Writes a page as one HTML file that needs nothing else.


SUFFIXES = (".html", ".htm")

_SCRIPTS = ("common.js", "saving.js", "player.js", "strips.js", "viewer.js")
_FLAG = re.compile(r"(--[a-z-]+)")  # which a line must not break in
_MOST_ROWS = 250  # on the page; a saved table has them all


def check_page_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise InputError(
            f"{path} can't be the page. Give `output` a file whose name ends in .html."
        )


def check_playable(playable: bool, *, is_page: bool) -> None:
    if playable and not is_page:
        raise InputError("`playable` makes videos for a page. Give `output` an .html file.")


def choose_output(path: Path | None, suffixes: Sequence[str], *, playable: bool) -> str | None:
    """Give which of the `suffixes` an output has. ".html" stands for any page."""
    suffix = None if path is None else path.suffix.lower()
    suffix = ".html" if suffix in SUFFIXES else suffix
    if path is not None and (suffix not in suffixes or path.is_dir()):
        raise InputError(
            f"{path} can't be written. Give `output` a file whose name ends in "
            f"{' or '.join(suffixes)}."
        )
    check_playable(playable, is_page=suffix == ".html")
    return suffix


def write_page(page: Page, path: Path, *, playable: bool = False) -> None:
    """With `playable`, it first makes copies of the videos that browsers can't play."""
    timelines = next((s.timelines for s in page.sections if s.timelines), None)
    data = {
        "tables": {p.name: table_files(p) for p in page.parts() if isinstance(p, Table)},
        "timelines": timelines and link_videos(timelines, path, make_copies=playable),
    }
    # With no "<" in it, no label can end the script element or open a comment.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    sections = [section for section in page.sections if section.parts or section.timelines]
    write_text(path, _template().render(page=page, sections=sections, data=embedded))


def _is_wide(part: Figure | Table) -> bool:
    if isinstance(part, Figure):
        return part.canvas.width > HALF
    return part.is_wide or len(part.header) > 6 or sum(map(len, part.header)) > 70


def _make_printable(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    def asset(name: str) -> str:
        return (resources.files("actline.reports") / "assets" / name).read_text(encoding="utf-8")

    script = '"use strict";\n' + "\n".join(map(asset, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_make_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": format_value, "around_flags": _FLAG.split}
    environment.tests |= {"figure": lambda part: isinstance(part, Figure), "wide": _is_wide}
    constants = {
        "style": asset("page.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "most_rows": _MOST_ROWS,
        "version": __version__,
    }
    return environment.from_string(asset("page.html"), constants)
