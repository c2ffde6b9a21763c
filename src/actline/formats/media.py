"""The names of media files, whichever machine's paths or URLs an annotation file holds."""

import re
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from actline.formats.annotation import compose_accents

VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".dv", ".m2v", ".qt", ".vob"),
)
AUDIO_SUFFIXES = (".flac", ".m4a", ".mp3", ".ogg", ".wav")
_EXTENSION = re.compile(r"\.(?:[A-Za-z][A-Za-z0-9]{1,4}|3gp)$")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", location) is not None


def base_name(location: str) -> str:
    r"""'C:\clips\a b.mp4' and 'file:///clips/a%20b.mp4' as 'a b.mp4'."""
    if is_url(location):
        location = unquote(location if location.startswith("file:") else location.split("?")[0])
    return compose_accents(re.split(r"[/\\]", location)[-1])


def as_path(location: str) -> str:
    """'file:///D:/a%20b.mp4' as 'D:/a b.mp4'. Anything but a file's URL stays as it is."""
    if not location.startswith("file:/"):
        return location
    return unquote(re.sub(r"^file:(///(?=\w:)|//(?=/))?", "", location))


def stem(location: str) -> str:
    return _EXTENSION.sub("", base_name(location))


def is_media(location: str) -> bool:
    return base_name(location).partition("?")[0].lower().endswith(VIDEO_SUFFIXES + AUDIO_SUFFIXES)


def as_id(name: str) -> str:
    """A name may be a media file's. Any other dot in it is part of the id."""
    return stem(name) if is_media(name) else name


def leads_outside(name: str) -> bool:
    """Whether a file of that name would lie outside its folder."""
    return (
        bool(Path(name).anchor or PureWindowsPath(name).root) or ".." in PureWindowsPath(name).parts
    )
