"""The names of media files, whichever machine's paths or URLs an annotation file holds."""

import re
import unicodedata
from urllib.parse import unquote

_EXTENSION = re.compile(r"\.(?:[A-Za-z][A-Za-z0-9]{1,4}|3gp)$")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", location) is not None


def base_name(location: str) -> str:
    r"""'C:\clips\a b.mp4' and 'file:///clips/a%20b.mp4' as 'a b.mp4'."""
    if is_url(location):
        location = unquote(location if location.startswith("file:") else location.split("?")[0])
    return unicodedata.normalize("NFC", re.split(r"[/\\]", location)[-1])


def stem(location: str) -> str:
    return _EXTENSION.sub("", base_name(location))
