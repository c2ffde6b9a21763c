"""`actline extract`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from actline.cli import options as o
from actline.cli.data_flags import BACKGROUND, RATE, READING, VIDEO, DataFlags, with_data_flags
from actline.cli.show import show_json
from actline.drawing.text import printable
from actline.errors import InputError, counted, listed


@with_data_flags(RATE + VIDEO + BACKGROUND + READING)
def extract(
    data: o.Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            callback=o.check_folder,
            help="Also write <id>.npy for each video here.",
        ),
    ] = None,
    *,
    data_flags: DataFlags,
    device: o.Device = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Turn a dataset's videos into features, as training otherwise does first.

    They are cached. After an interruption, the same command goes on where it stopped.
    """
    from actline.cluster import Workers
    from actline.runs.extract import extract_dataset

    done = extract_dataset(data, data_flags, output, device or "auto", Workers(workers, scheduler))
    if as_json:
        show_json(done)
    else:
        videos = counted(len(done["recordings"]), "video")
        made = f"{done['extractor']} at {done['sample_fps']:g} fps"
        print(printable(f"The features of {videos} ({made}) are in {done['folder']}"))
    if names := [video["id"] for video in done["broken"]]:
        raise InputError(
            f"{counted(len(names), 'video')} could not be read: {listed(names, 20)}. The others "
            "are done. Replace or remove each."
        )
