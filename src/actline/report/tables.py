"""A table as CSV, Markdown and LaTeX. In each, users' text stays text."""

import math
import re

from actline.drawing.text import printable
from actline.formats.table import format_table
from actline.report.parts import Gain, Table, Value
from actline.runs.markdown import markdown_table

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


def shown(value: Value) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None or math.isnan(value):
        return ""
    if isinstance(value, int):
        return f"{value:,}"
    return (f"{value:+.1f}" if isinstance(value, Gain) else f"{value:.1f}").replace("-", "−")


def table_files(table: Table) -> dict[str, str]:
    """Each format's text, by suffix."""
    rows = [[shown(value) for value in row] for row in (table.header, *table.rows)]
    return {
        "csv": _csv(table),
        "md": markdown_table(rows, table.is_text) + "\n",
        "tex": _latex(rows, table.is_text),
    }


def _csv(table: Table) -> str:
    def cell(value: Value) -> str | float:
        if value is None or isinstance(value, str) or math.isnan(value):
            return shown(value)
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
