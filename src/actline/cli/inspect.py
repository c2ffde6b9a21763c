"""`actline inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from actline.cli import options as o
from actline.cli.show import show_json
from actline.cli.show_inspection import show_inspection


def inspect(
    path: Annotated[
        Path, Argument(metavar="PATH", help="An annotation file, a dataset, a model or a run.")
    ],
    fps: o.Fps = None,
    extractor: o.Extractor = None,
    sample_fps: o.SampleFps = None,
    background: o.Background = None,
    no_background: o.NoBackground = False,
    gaps: o.Gaps = None,
    groups: o.Groups = None,
    tail: o.Tail = None,
    track: o.Track = None,
    recording: o.Recording = None,
    overlaps: o.Overlaps = None,
    points: o.Points = None,
    as_json: o.Json = False,
) -> None:
    """Say what is in a file or folder, and everything that is wrong with it."""
    from actline.inspection import describe

    flags = o.data_options(fps, background, no_background, gaps, groups, tail)
    flags |= o.video(extractor, sample_fps)
    document = describe(path, flags | o.reading(track, overlaps, points), recording)
    (show_json if as_json else show_inspection)(document)
