"""The commands that train models and judge them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import actline
from actline.cli import options as o
from actline.cli.options import (
    BACKGROUND,
    DATASET,
    LABELS,
    RATE,
    READING,
    VIDEO,
    DataFlags,
    with_data_flags,
)
from actline.cli.show import show_json, show_results, show_table
from actline.drawing import printable
from actline.errors import ActlineError, InputError, format_count, format_list, log

if TYPE_CHECKING:
    from actline.runs.sweep import Training


train_app = typer.Typer(
    help="Train a segmenter or a forecaster, and score it.", rich_markup_mode=None
)

Output = Annotated[
    Path,
    Option("--output", "-o", metavar="RUN", help="The run folder to write."),
]
Fold = Annotated[
    str | None,
    Option(metavar="N|all|none", help="Default: the first. none trains on every recording."),
]
Causal = Annotated[bool, Option("--causal", help="Never read ahead, so that `watch` can use it.")]
Seed = Annotated[int | None, Option(metavar="N", help="The same seed gives the same weights.")]
Epochs = Annotated[int | None, Option(metavar="N", help="Default: the method's own.")]
Init = Annotated[
    Path | None, Option(metavar="MODEL", help="Go on from this model or run, which is quicker.")
]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings from a file; flags override them.")
]


def _name(choices: str) -> Any:
    return Option(metavar="NAME", help=choices)


@train_app.command("segment")
@with_data_flags(DATASET)
def train_segment(
    data: o.Data,
    output: Output,
    model: Annotated[str | None, _name("spliced, ensemble, mstcn, asformer or diffact.")] = None,
    loss: Annotated[
        str | None, _name("ce, class-balanced, logit-adjusted, focal or cost-sensitive.")
    ] = None,
    decoder: Annotated[str | None, _name(f"{o.DECODER_NAMES}.")] = None,
    stride: Annotated[int | None, Option(metavar="N", help="Read every N-th frame.")] = None,
    learn_from: Annotated[
        str | None, _name("timelines, tags (as well), or all: unlabelled recordings too.")
    ] = None,
    init: Init = None,
    causal: Causal = False,
    lag: o.Lag = None,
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

    With none of --model, --loss and --decoder it uses the default recipe. Name any, and the
    rest is as in its paper. After an interruption, the same command goes on where it stopped.
    """
    flags = o.keep_given(model=model, loss=loss, decoder=decoder, stride=stride, lag=lag)
    flags |= o.keep_given(learn_from=learn_from, init=init)
    flags |= o.keep_given(causal=causal or None, fold=fold, seed=seed, epochs=epochs, device=device)
    flags |= o.keep_given(tensorboard=tensorboard or None)
    _train("segment", data, output, config, flags | data_flags, as_json)


@train_app.command("forecast")
@with_data_flags(DATASET)
def train_forecast(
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
    recipe: Annotated[
        str | None, _name("For the paper's models: many-cuts, paper or paper-lengthened.")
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
    init: Init = None,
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

    With none of --model, --supervision and --attention it uses the default recipe, which from
    features also learns to segment. Its scores stand beside those of persist, in which the last
    action goes on. After an interruption, the same command goes on where it stopped.
    """
    flags = o.keep_given(model=model, inputs=inputs, supervision=supervision, attention=attention)
    flags |= o.keep_given(
        full_fraction=full_fraction, draw=draw, observe=o.parse_fractions(observe)
    )
    flags |= o.keep_given(observed_from=observed_from, recipe=recipe, init=init)
    flags |= o.keep_given(length_unknown=length_unknown or None, segmenter=segmenter)
    flags |= o.keep_given(causal=causal or None, fold=fold, seed=seed, epochs=epochs, device=device)
    flags |= o.keep_given(tensorboard=tensorboard or None)
    _train("forecast", data, output, config, flags | data_flags, as_json)


def _train(
    kind: str, data: Path, output: Path, config: Path | None, flags: dict[str, Any], as_json: bool
) -> None:
    from actline.reports.run_report import report_on_training

    results = actline.train(kind, data, output, config=config, report=False, **flags)
    (show_json if as_json else show_results)(results)  # before the report, which takes a moment
    log.info("The run is in %s", output)
    report_on_training(output)


@with_data_flags(LABELS)
def evaluate(
    model: o.Model,
    data: o.Data,
    fold: Annotated[
        str | None,
        Option(metavar="N|all", help="Which of a run's models. Default: the final, or the first."),
    ] = None,
    decoder: o.Decoder = None,
    lag: o.Lag = None,
    observe: o.Observe = None,
    observed_from: o.ObservedFrom = None,
    length_unknown: o.LengthUnknown = False,
    *,
    data_flags: DataFlags,
    end: o.End = None,
    aggregation: o.Aggregation = None,
    no_departures: Annotated[
        bool, Option("--no-departures", help="Leave out a segmenter's edit test, which takes time.")
    ] = False,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Score a saved model on recordings that it didn't train on."""
    results = actline.evaluate(
        model,
        data,
        fold=fold,
        decoder=decoder,
        lag=lag,
        end=end,
        aggregation=aggregation,
        departures=not no_departures,
        observe=o.parse_fractions(observe),
        observed_from=observed_from,
        length_unknown=length_unknown,
        device=device or "auto",
        progress=True,
        **data_flags,
    )
    (show_json if as_json else show_results)(results)


def report(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="Run folders. Several are compared with the first."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: report.html in the run, or for several runs in the current folder.",
        ),
    ] = None,
    figures: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Also write figures as SVG and PDF, and tables as CSV, Markdown and LaTeX.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the dataset lies now, for the links to its videos."),
    ] = None,
    playable: o.Playable = False,
    as_json: o.Json = False,
) -> None:
    """Write one HTML page about a run, or comparing several. It works offline."""
    document = actline.report(runs, output, figures=figures, data=data, playable=playable)
    if as_json:
        show_json(document)
    else:
        headline, *points = document["verdict"]
        for line in (headline, *(f"- {point}" for point in points)):
            print(printable(line))


@with_data_flags(RATE + VIDEO + BACKGROUND + READING)
def extract(
    data: o.Data,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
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
    done = actline.extract(
        data, output, device=device or "auto", workers=workers, scheduler=scheduler, **data_flags
    )
    if as_json:
        show_json(done)
    else:
        videos = format_count(len(done["recordings"]), "video")
        made = f"{done['extractor']} at {done['sample_fps']:g} fps"
        print(printable(f"The features of {videos} ({made}) are in {done['folder']}"))
    if names := [video["id"] for video in done["broken"]]:
        raise InputError(
            f"{format_count(len(names), 'video')} could not be read: {format_list(names, 20)}. The "
            "others are done. Replace or remove each."
        )


def sweep(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The rows, folds and seeds to run.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The folder for its runs and tables.",
        ),
    ],
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="The dataset, in place of the file's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work, and do none.")] = False,
    device: o.Device = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    tensorboard: o.TensorBoard = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of settings over folds and seeds, and end in a table.

    Finished runs are not repeated, so the same command goes on after an interruption.
    """
    from actline.cluster import Workers
    from actline.runs.sweep import Sweep, check_devices, run_sweep
    from actline.runs.sweep_tables import gather_results, notes_on, tables, write_tables

    hired = Workers(workers, scheduler)
    work = Sweep(file, output, data=data, device=device or "auto", tensorboard=tensorboard)
    check_devices(work, hired)
    if dry_run:
        _list_work(work.trainings, as_json)
        return
    failures = run_sweep(work, hired)
    document = write_tables(work, failures)
    if as_json:
        show_json(document)
    else:
        print("\n".join(map(printable, notes_on(work))))
        for title, rows in tables(gather_results(work), work.spec.development_fold).items():
            print(f"\n{title}")
            show_table(rows)
    log.info("The tables are in %s", output / f"{file.stem}.md")
    if failures:
        first = failures[0]
        raise ActlineError(
            f"{len(failures)} of {format_count(len(work.trainings), 'run')} failed, and the same "
            f"command tries them again. The first was {first['run']}: {first['error']}"
        )


def _list_work(trainings: "list[Training]", as_json: bool) -> None:
    states = ["done" if t.is_done else "score" if t.is_trained else "train" for t in trainings]
    if as_json:
        listing = [
            {
                "state": state,
                "run": str(training.run.path),
                "fold": training.fold,
                "seed": training.job.settings["seed"],
                "rows": [scoring.row for scoring in training.scorings],
            }
            for state, training in zip(states, trainings, strict=True)
        ]
        show_json({"work": listing})
        return
    for state, training in zip(states, trainings, strict=True):
        print(printable(f"{state:5}  {training}"))
    print(
        f"{states.count('train')} to train, {states.count('score')} to score, "
        f"{states.count('done')} done"
    )


def import_(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="An epoch-N.model file.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="MODEL", help="The folder to write."),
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
    from actline.data.dataset import Dataset, read_dataset
    from actline.data.folder import read_mapping
    from actline.formats.saving import check_output_folder

    check_output_folder(output)
    trained_on: Dataset | tuple[str, ...]
    if data is not None and fold is not None and mapping is None:
        trained_on = read_dataset(data, {"fps": fps}).fold(fold)[0]
    elif mapping is not None and data is None and fold is None:
        trained_on = read_mapping(mapping)
    else:
        raise InputError("Say what it was trained on: --data DATA --fold N, or --mapping FILE.")
    segmenter = actline.Segmenter.from_checkpoint(
        checkpoint, trained_on, stride=stride, fps=fps, device=device or "auto"
    )
    segmenter.save(output)
    log.info("The model is in %s", output)
