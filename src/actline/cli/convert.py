"""`actline convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.data_flags import READING, DataFlags, with_data_flags
from actline.errors import InputError, counted, log


@with_data_flags(READING)
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="An annotation file, in any format.")],
    output: Annotated[
        Path, Argument(metavar="OUT", help="A .csv, .json, .eaf, .boris, .srt, .vtt or .txt file.")
    ],
    to: Annotated[
        str | None, Option(metavar="FORMAT", help=f"{o.WRITTEN_FORMATS}. Default: by the suffix.")
    ] = None,
    from_name: o.FromName = None,
    fps: o.Fps = None,
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
) -> None:
    """Write one timeline of an annotation file in another format."""
    import dataclasses

    from actline.formats.annotation_file import Reading
    from actline.formats.labels import report_alike
    from actline.formats.reading import check_in_seconds, read_file
    from actline.formats.saving import check_from_name, format_to_write, write_annotation
    from actline.video.probe import with_media_facts

    name = format_to_write(output, to)
    check_from_name(from_name, to)
    reading = Reading.of(**data_flags)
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
    log.info("Wrote %s to %s", counted(len(annotation.timeline), "segment"), output)
