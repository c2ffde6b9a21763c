"""What `actline convert` does: one timeline into another format, or many into one table."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.analysis.inputs import read_timelines
from actline.errors import InputError, format_count, format_list, log, notice
from actline.formats.annotation import Annotation, report_alike
from actline.formats.annotation_file import Reading
from actline.formats.reading import check_in_seconds, read_file
from actline.formats.saving import (
    check_from_name,
    format_to_write,
    write_annotation,
    write_annotations,
)
from actline.timeline import rate_needed
from actline.video.probe import with_media_facts


def convert_files(
    sources: Sequence[Path],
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
    source, *others = sources
    file = None if others or source.is_dir() else read_file(source, fps, reading)
    holds_many = file is None or sum(not entry.is_empty for entry in file.entries) > 1
    if holds_many and name == "csv" and recording is None:
        _join(sources, output, {**options, "fps": fps})
        return
    if file is None:
        raise InputError(
            "Several files are converted whole, into one table. Give a .csv file to write, and "
            "no `recording`."
        )
    if output.exists() and output.samefile(source):
        raise InputError(f"{output} is the input, which would be lost. Write a new file.")
    entry = file.entry(recording)
    if name != "frames":
        check_in_seconds(file, entry, fps)
    annotation = file.annotation(entry, reading)
    report_alike(annotation.timeline.labels)
    if annotation.partial and name != "csv":
        _report_partial([str(source)], output)
    named = dataclasses.replace(
        annotation, recording=annotation.recording or source.stem, from_name=from_name
    )
    if name == "boris":
        named = with_media_facts(named)
    write_annotation(named, output, fps, to)
    log.info("Wrote %s to %s", format_count(len(annotation.timeline), "segment"), output)


def _report_partial(names: Sequence[str], output: Path) -> None:
    if names:
        notice(
            f"{format_list(names)}: {output} can't say which stretches are unlabelled, so they are "
            "gaps there. Read it with `gaps='unlabelled'`, or they count as background."
        )


def _join(sources: Sequence[Path], output: Path, options: Mapping[str, Any]) -> None:
    found = read_timelines(sources, options, keep_tags=True)
    found.check_spared_by(output)
    if found.in_frames:
        raise rate_needed(f"Writing seconds to {output}")
    _report_partial([one.id for one in found.recordings if one.partial], output)
    annotations = [Annotation(one.timeline, one.tags, recording=one.id) for one in found.recordings]
    write_annotations(annotations, output)
    log.info("Wrote %s to %s", format_count(len(annotations), "recording"), output)
