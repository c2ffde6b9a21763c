"""What `actline convert` does: one timeline, from one annotation format to another."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.errors import InputError, format_count, log
from actline.formats.annotation import report_alike
from actline.formats.annotation_file import Reading
from actline.formats.reading import check_in_seconds, read_file
from actline.formats.saving import check_from_name, format_to_write, write_annotation
from actline.video.probe import with_media_facts


def convert_file(
    source: Path,
    output: Path,
    options: Mapping[str, Any],
    *,
    to: str | None,
    from_name: str | None,
    fps: float | None,
    recording: str | None,
) -> None:
    """Convert a file. Unlike a Timeline, this keeps its tags, its track and its video's name."""
    name = format_to_write(output, to)
    check_from_name(from_name, to)
    reading = Reading.of(**options)
    file = read_file(source, fps)
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the input, which would be lost. Write a new file.")
    entry = file.entry(recording)
    if name != "frames":
        check_in_seconds(file, entry, fps)
    annotation = file.annotation(entry, reading)
    report_alike(annotation.timeline.labels)
    named = dataclasses.replace(
        annotation, recording=annotation.recording or source.stem, from_name=from_name
    )
    if name == "boris":
        named = with_media_facts(named)
    write_annotation(named, output, fps, to)
    log.info("Wrote %s to %s", format_count(len(annotation.timeline), "segment"), output)
