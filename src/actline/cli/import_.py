"""`actline import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.errors import InputError, log


def import_(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="An epoch-N.model file.")],
    output: Annotated[
        Path,
        Option(
            "--output", "-o", metavar="MODEL", callback=o.check_folder, help="The folder to write."
        ),
    ],
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="Its dataset, which gives class means too."),
    ] = None,
    fold: Annotated[
        int | None, Option(metavar="N", help="The fold that it was trained on.")
    ] = None,
    mapping: Annotated[
        Path | None, Option(metavar="FILE", help="Its mapping.txt, in place of --data.")
    ] = None,
    stride: Annotated[int, Option(metavar="N", help="It read every N-th frame.")] = 1,
    fps: o.Fps = None,
    device: o.Device = None,
) -> None:
    """Make a model of a checkpoint from the authors' MS-TCN or ASFormer code."""
    from actline.data.dataset import Dataset
    from actline.data.mapping import read_mapping
    from actline.segment.segmenter import Segmenter

    trained_on: Dataset | tuple[str, ...]
    if data is not None and fold is not None and mapping is None:
        trained_on = Dataset.open(data, fps=fps).fold(fold)[0]
    elif mapping is not None and data is None and fold is None:
        trained_on = read_mapping(mapping)
    else:
        raise InputError("Say what it was trained on: --data DATA --fold N, or --mapping FILE.")
    segmenter = Segmenter.from_checkpoint(
        checkpoint, trained_on, stride=stride, fps=fps, device=device or "auto"
    )
    segmenter.save(output)
    log.info("The model is in %s", output)
