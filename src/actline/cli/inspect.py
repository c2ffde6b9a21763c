"""`actline inspect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from actline.cli import options as o
from actline.cli.data_flags import DATASET, DataFlags, with_data_flags
from actline.cli.show import show_json
from actline.cli.show_inspection import show_inspection


@with_data_flags(DATASET)
def inspect(
    path: Annotated[
        Path, Argument(metavar="PATH", help="An annotation file, a dataset, a model or a run.")
    ],
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
    as_json: o.Json = False,
) -> None:
    """Say what is in a file or folder, and everything that is wrong with it."""
    from actline.inspection import describe

    document = describe(path, data_flags, recording)
    (show_json if as_json else show_inspection)(document)
