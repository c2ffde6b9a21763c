"""`actline export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from actline.cli import options as o
from actline.cli.show import show_json
from actline.drawing.text import printable


def export(
    model: o.Model,
    output: Annotated[Path, Argument(metavar="OUT.onnx", help="The file to write.")],
    fold: o.ModelFold = None,
    as_json: o.Json = False,
) -> None:
    """Write a model's network as ONNX, for runtimes without PyTorch."""
    from actline.export import files
    from actline.runs.load import load

    written = files.export(load(model, fold=fold, device="cpu"), output)
    if as_json:
        show_json({"files": written})
        return
    for file in written:
        inputs, outputs = (", ".join(file[side]) for side in ("inputs", "outputs"))
        print(printable(f"{file['path']}: the {file['kind']}, from {inputs} to {outputs}"))
