"""The commands that use a trained model."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import actline
from actline.cli import options as o
from actline.cli.options import DATASET, READING, DataFlags, with_data_flags
from actline.cli.show import show_forecast, show_json, show_suggestions, show_timeline
from actline.drawing import printable
from actline.errors import InputError, format_count, format_list


def segment(
    model: o.Model,
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Videos or feature files, or folders of them."),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="An .html page, a .csv, .json, .eaf, .boris, .srt, .vtt or .txt, or a folder.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="FORMAT", help=f"{o.WRITTEN_FORMATS}. Default: by the suffix, or csv."),
    ] = None,
    from_name: o.FromName = None,
    playable: o.Playable = False,
    decoder: o.Decoder = None,
    lag: o.Lag = None,
    fold: o.ModelFold = None,
    fps: o.Fps = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Turn recordings into timelines."""
    from actline.formats.media import is_media
    from actline.runs.predict import describe_prediction, segment_files

    metadata, recordings, predictions, broken = segment_files(
        model,
        inputs,
        output,
        to=to,
        from_name=from_name,
        decoder=decoder,
        lag=lag,
        fold=fold,
        fps=fps,
        device=device or "auto",
        playable=playable,
    )
    if as_json:
        show_json({"recordings": list(map(describe_prediction, recordings, predictions))})
    elif output is None:
        for recording, (timeline, _) in zip(recordings, predictions, strict=True):
            if len(recordings) > 1:
                print(printable(f"# {recording.id}"))
            show_timeline(timeline, metadata, in_frames=recording.fps is None)
    if broken:
        kind = "video" if all(map(is_media, broken)) else "file"
        raise InputError(
            f"{format_count(len(broken), kind)} could not be read: "
            f"{format_list(broken, 20)}. Replace or remove each."
        )


@with_data_flags(READING)
def forecast(
    model: o.Model,
    source: Annotated[Path, Argument(metavar="INPUT", help="A video, features, or annotations.")],
    others: Annotated[
        list[Path] | None,
        Argument(metavar="[MORE]...", help="For a model of several streams, the others' files."),
    ] = None,
    *,
    horizon: Annotated[float, Option(metavar="SECONDS", help="How far ahead to look.")],
    at: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Forecast from here. Default: the input's end."),
    ] = None,
    fold: o.ModelFold = None,
    observe: Annotated[
        float | None,
        Option(metavar="F", help="Which of a run's observed fractions. Default: the largest."),
    ] = None,
    fps: o.Fps = None,
    data_flags: DataFlags,
    recording: o.Recording = None,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Say which steps come next, and for how long."""
    forecaster = actline.load(model, fold=fold, observe=observe, device=device or "auto")
    if not isinstance(forecaster, actline.Forecaster):
        raise InputError(f"{model} is a segmenter. Use `actline segment`, or give a forecaster.")
    choice = data_flags | o.keep_given(recording=recording)
    rate = fps or forecaster.fitted.metadata.label_fps
    files = [source, *others] if others else source
    seen = actline.read_timeline(source, fps=rate, **choice) if choice else files
    result = forecaster.predict(seen, at=at, horizon=horizon, fps=fps, progress=True)
    if as_json:
        show_json(result.to_dict())
    else:
        show_forecast(result)


@with_data_flags(DATASET)
def suggest(
    data: o.Data,
    model: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="A model or a run. Default: choose by variety."),
    ] = None,
    n: Annotated[int, Option("-n", metavar="N", help="The most recordings, and moments.")] = 10,
    fold: o.ModelFold = None,
    *,
    data_flags: DataFlags,
    device: o.Device = None,
    as_json: o.Json = False,
) -> None:
    """Say which recordings and moments to label next.

    With a model it favours rare steps and doubtful moments. Without one it picks varied
    recordings, and proposes where their steps change.
    """
    document = actline.suggest(
        data, model, n, fold=fold, device=device or "auto", progress=True, **data_flags
    )
    (show_json if as_json else show_suggestions)(document)


def watch(
    model: o.Model,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A video, a feature file, a stream's URL, webcam://0, "
            "or - for rows of numbers on stdin.",
        ),
    ],
    fold: o.ModelFold = None,
    fps: o.Fps = None,
    device: o.Device = None,
    lag: o.Lag = None,
    against: Annotated[
        Path | None,
        Option(metavar="PROCEDURE", help="As for check. Default: what the model was trained on."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON lines on a terminal too.")] = False,
) -> None:
    """Follow a recording live, with a model that was trained with --causal.

    Prints a JSON line for each frame, or on a terminal shows a live view. Ctrl-C ends it.
    """
    from rich.console import Console

    from actline.live.sources import from_address, from_rows, until_finished

    watcher = actline.Watcher(
        actline.load(model, fold=fold, device=device or "auto"), fps=fps, lag=lag, against=against
    )
    if source == "-":
        if sys.stdin is None:
            raise InputError("stdin is closed. Pipe rows of numbers into it, or name a file.")
        assert isinstance(sys.stdin.buffer, io.BufferedIOBase)
        updates = from_rows(watcher, sys.stdin.buffer, "stdin")
    else:
        updates = from_address(watcher, source)
    updates = until_finished(watcher, updates)
    with contextlib.suppress(KeyboardInterrupt):
        # A terminal that can't redraw would show the view only at the end.
        if sys.stdout.isatty() and Console().is_interactive and not as_json:
            from actline.cli.terminal import show_live

            show_live(updates)
            return
        try:
            for update in updates:
                print(json.dumps(update.to_dict()), flush=True)
        except BrokenPipeError:  # the reader has had enough; Python's last flush must not fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def export(
    model: o.Model,
    output: Annotated[Path, Argument(metavar="OUT.onnx", help="The file to write.")],
    fold: o.ModelFold = None,
    as_json: o.Json = False,
) -> None:
    """Write a model's network as ONNX, for runtimes without PyTorch."""
    written = actline.export(model, output, fold=fold)
    if as_json:
        show_json({"files": written})
        return
    for file in written:
        inputs, outputs = (", ".join(file[side]) for side in ("inputs", "outputs"))
        print(printable(f"{file['path']}: the {file['kind']}, from {inputs} to {outputs}"))
