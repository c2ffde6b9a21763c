"""`actline extract`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from actline.cli import options as o
from actline.cli.show import printable, show_json
from actline.errors import InputError, counted, listed


def extract(
    data: o.Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Also write <id>.npy for each video here."),
    ] = None,
    extractor: o.Extractor = None,
    sample_fps: o.SampleFps = None,
    fps: o.Fps = None,
    background: o.Background = None,
    no_background: o.NoBackground = False,
    track: o.Track = None,
    overlaps: o.Overlaps = None,
    points: o.Points = None,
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

    flags = o.data_options(fps, background, no_background, None, None, None)
    flags |= o.reading(track, overlaps, points) | o.video(extractor, sample_fps)
    done = extract_dataset(data, flags, output, device or "auto", Workers(workers, scheduler))
    if as_json:
        show_json(done)
    else:
        videos, made = (
            counted(len(done["recordings"]), "video"),
            "{extractor} at {sample_fps:g} fps",
        )
        print(
            printable(f"The features of {videos} ({made.format(**done)}) are in {done['folder']}")
        )
    if names := [video["id"] for video in done["broken"]]:
        raise InputError(
            f"{counted(len(names), 'video')} could not be read: {listed(names, 20)}. The others "
            "are done. Replace or remove each."
        )
