"""What writers share: fitting a timeline to a format, and saying what doesn't fit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from actline.errors import InputError, format_count, format_list, notice
from actline.formats.annotation import Annotation
from actline.formats.frame_spans import Span
from actline.formats.media import as_path, base_name
from actline.timeline import Tag, frame_at

MILLISECONDS = 1000


def on_grid(annotation: Annotation, per_second: float, path: Path) -> list[Span]:
    """The segments in whole frames or milliseconds, less any that this leaves with no length."""
    spans = [
        Span(frame_at(s.start, per_second), frame_at(s.end, per_second), s.label)
        for s in annotation.timeline
    ]
    if lost := [span.label for span in spans if span.start == span.end]:
        notice(
            f"{path} leaves out {format_count(len(lost), 'segment')} shorter than its step of "
            f"{1 / per_second:.3g} s ({format_list(dict.fromkeys(lost), 3)})."
        )
    return [span for span in spans if span.start < span.end]


def report_lost_tags(tags: Sequence[Tag], path: Path, reason: str) -> None:
    if tags:
        notice(f"{path} leaves out {format_count(len(tags), 'tag')}: {reason}. A .csv keeps them.")


def check_one_line(annotation: Annotation, path: Path) -> None:
    check_labels(annotation, path, r"[\n\r]", "a line break")
    check_labels(annotation, path, r"\0|^\ufeff", "a control character")


def check_labels(annotation: Annotation, path: Path, forbidden: str, what: str) -> None:
    for label in annotation.timeline.labels:
        if re.search(forbidden, label):
            raise InputError(
                f"The label {label!r} holds {what}, which {path} can't hold. "
                "Rename it, or write a .json file."
            )


def offered_labels(annotation: Annotation) -> list[str]:
    return list(dict.fromkeys((*annotation.classes, *annotation.timeline.labels)))


def video_of(annotation: Annotation, path: Path) -> str:
    """For tools that can't open a file without one."""
    if annotation.media:
        return annotation.media[0]
    notice("The video's name is not known, so it is written as the recording's name with .mp4.")
    return f"{annotation.recording or path.stem}.mp4"


def find_media(annotation: Annotation, location: str) -> Path | None:
    """The file on this machine: where the annotation says it is, or else beside its own file."""
    folder = annotation.path.parent if annotation.path else Path()
    places = [folder / as_path(location), folder / base_name(location)]
    # Unlike Path.is_file, this doesn't raise on a name that only another system allows.
    return next((place.absolute() for place in places if os.path.isfile(place)), None)  # noqa: PTH113


def relative_path(file: Path, path: Path) -> str | None:
    """The way to `file` from the folder of `path`, or None if they are on different drives."""
    # Links to folders are resolved, since ".." leads out of the real folder.
    file, folder = file.parent.resolve() / file.name, path.parent.resolve()
    return Path(os.path.relpath(file, folder)).as_posix() if file.drive == folder.drive else None
