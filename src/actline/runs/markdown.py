"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence


def markdown_text(text: str) -> str:
    special = r"([\\`*<>\[\]|&$~]|(?<![^\W_])_|_(?![^\W_]))"
    return re.sub(special, r"\\\1", " ".join(text.split()))


def markdown_table(rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    """The first row is the header. Columns that aren't text are set to the right."""
    header, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in rows)
    rule = "|" + "".join("---|" if text else "--:|" for text in is_text)
    return "\n".join([header, rule, *body])
