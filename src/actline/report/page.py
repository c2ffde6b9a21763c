"""Writes a page as one HTML file that needs nothing else."""

import base64
import functools
import hashlib
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from actline._version import __version__
from actline.drawing.text import printable
from actline.errors import InputError
from actline.files import write_text
from actline.report.charts import HALF
from actline.report.parts import Figure, Page, Table
from actline.report.tables import shown, table_files

SUFFIXES = (".html", ".htm")

_SCRIPTS = ("common.js", "saving.js", "player.js", "strips.js", "viewer.js")
_FLAG = re.compile(r"(--[a-z-]+)")  # which a line must not break in
_MOST_ROWS = 250  # on the page; a saved table has them all


def check_page_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise InputError(f"{path} can't be the page. Give -o a file whose name ends in .html.")


def write_page(page: Page, path: Path) -> None:
    data = {
        "tables": {p.name: table_files(p) for p in page.parts() if isinstance(p, Table)},
        "timelines": next((s.timelines for s in page.sections if s.timelines), None),
    }
    # With no "<" in it, no label can end the script element or open a comment.
    embedded = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    sections = [section for section in page.sections if section.parts or section.timelines]
    write_text(path, _template().render(page=page, sections=sections, data=embedded))


def _is_wide(part: Figure | Table) -> bool:
    if isinstance(part, Figure):
        return part.canvas.width > HALF
    return len(part.header) > 6 or sum(map(len, part.header)) > 70


def _finalised(value: Any) -> Any:
    return printable(value) if type(value) is str else value


@functools.cache
def _template() -> jinja2.Template:
    def asset(name: str) -> str:
        return (resources.files("actline.report") / "assets" / name).read_text(encoding="utf-8")

    script = '"use strict";\n' + "\n".join(map(asset, _SCRIPTS))
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_finalised,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "around_flags": _FLAG.split}
    environment.tests |= {"figure": lambda part: isinstance(part, Figure), "wide": _is_wide}
    constants = {
        "style": asset("page.css"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "most_rows": _MOST_ROWS,
        "version": __version__,
    }
    return environment.from_string(asset("page.html"), constants)
