"""`actline train segment` and `actline train forecast`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from actline.cli import options as o
from actline.cli.data_flags import DATASET, DataFlags, with_data_flags
from actline.cli.report import report_on_training
from actline.cli.show import show_json, show_results
from actline.errors import log

app = typer.Typer(help="Train a segmenter or a forecaster, and score it.", rich_markup_mode=None)

Output = Annotated[
    Path,
    Option(
        "--output", "-o", metavar="RUN", callback=o.check_folder, help="The run folder to write."
    ),
]
Fold = Annotated[
    str | None,
    Option(metavar="N|all|none", help="Default: the first. none trains on every recording."),
]
Causal = Annotated[bool, Option("--causal", help="Never read ahead, so that `watch` can use it.")]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same weights.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Default: the method's own.")]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings from a file; flags override them.")
]


def _name(choices: str) -> Any:
    return Option(metavar="NAME", help=choices)


@app.command()
@with_data_flags(DATASET)
def segment(
    data: o.Data,
    output: Output,
    model: Annotated[str | None, _name("ensemble, mstcn, asformer or diffact.")] = None,
    loss: Annotated[
        str | None, _name("ce, class-balanced, logit-adjusted, focal or cost-sensitive.")
    ] = None,
    decoder: Annotated[str | None, _name("argmax, tau-norm, ncm, sncm, viterbi or filter.")] = None,
    stride: Annotated[int | None, Option(metavar="N", help="Read every N-th frame.")] = None,
    causal: Causal = False,
    fold: Fold = None,
    seed: Seed = None,
    epochs: Epochs = None,
    *,
    data_flags: DataFlags,
    device: o.Device = None,
    tensorboard: o.TensorBoard = False,
    config: Config = None,
    as_json: o.Json = False,
) -> None:
    """Learn to label every frame.

    With none of --model, --loss and --decoder it uses actline's best recipe. Name any, and the
    rest is as in its paper. After an interruption, the same command goes on where it stopped.
    """
    flags = o.given(model=model, loss=loss, decoder=decoder, stride=stride)
    flags |= o.given(causal=causal or None, fold=fold, seed=seed, epochs=epochs, device=device)
    flags |= o.given(tensorboard=tensorboard or None)
    _train("segment", data, output, config, flags | data_flags, as_json)


@app.command()
@with_data_flags(DATASET)
def forecast(
    data: o.Data,
    output: Output,
    model: Annotated[str | None, _name("planner, persist, lstm, one-shot or aggregates.")] = None,
    inputs: Annotated[str | None, _name("features (where there are any) or labels.")] = None,
    supervision: Annotated[
        str | None, _name("full, subset, weak-labels, pseudo, linear, adaptive or segmenter.")
    ] = None,
    attention: Annotated[
        bool | None, Option(help="Duration attention. Default: on with pseudo-labels.")
    ] = None,
    full_fraction: Annotated[
        float | None,
        Option(metavar="F", help="The share that keeps its labels; the rest keep one tag."),
    ] = None,
    draw: Annotated[
        int | None, Option(metavar="N", help="Chooses which recordings keep their labels.")
    ] = None,
    observe: o.Observe = None,
    observed_from: o.ObservedFrom = None,
    length_unknown: o.LengthUnknown = False,
    segmenter: Annotated[
        Path | None, Option(metavar="RUN", help="Hold this trained segmenter, and read its labels.")
    ] = None,
    causal: Causal = False,
    fold: Fold = None,
    seed: Seed = None,
    epochs: Epochs = None,
    *,
    data_flags: DataFlags,
    device: o.Device = None,
    tensorboard: o.TensorBoard = False,
    config: Config = None,
    as_json: o.Json = False,
) -> None:
    """Learn which steps come next, and how long they last.

    With none of --model, --supervision and --attention it uses actline's best recipe, which from
    features also learns to segment. Its scores stand beside those of persist, in which the last
    action goes on. After an interruption, the same command goes on where it stopped.
    """
    flags = o.given(model=model, inputs=inputs, supervision=supervision, attention=attention)
    flags |= o.given(full_fraction=full_fraction, draw=draw, observe=o.fractions(observe))
    flags |= o.given(observed_from=observed_from and str(observed_from))
    flags |= o.given(length_unknown=length_unknown or None, segmenter=segmenter and str(segmenter))
    flags |= o.given(causal=causal or None, fold=fold, seed=seed, epochs=epochs, device=device)
    flags |= o.given(tensorboard=tensorboard or None)
    _train("forecast", data, output, config, flags | data_flags, as_json)


def _train(
    kind: str, data: Path, output: Path, config: Path | None, flags: dict[str, Any], as_json: bool
) -> None:
    from actline.runs.request import Request
    from actline.settings import read_toml

    in_file = {} if config is None else read_toml(config)
    where = f"train {kind}" if config is None else f"{config}, or the flags"
    request = Request(kind, data, in_file | flags, where=where)
    results = request.run(output)
    (show_json if as_json else show_results)(results)
    log.info("The run is in %s", output)
    report_on_training(output)
