"""The commands that work on annotation files. None of them needs torch."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import actline
from actline.cli import options as o
from actline.cli.options import DATASET, LABELS, READING, DataFlags, with_data_flags
from actline.cli.show import show_agreement, show_json, show_scores
from actline.cli.show_inspection import show_inspection


@with_data_flags(DATASET)
def inspect(
    path: Annotated[
        Path,
        Argument(
            metavar="PATH", help="Annotations, features, a video, a dataset, a model or a run."
        ),
    ],
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
    as_json: o.Json = False,
) -> None:
    """Say what is in a file or folder, and everything that is wrong with it."""
    from actline.inspection.describe import describe

    document = describe(path, data_flags, recording)
    for problem in document["problems"]:
        problem["message"] = o.name_flags(problem["message"])
    (show_json if as_json else show_inspection)(document)


@with_data_flags(READING)
def convert(
    sources: Annotated[
        list[Path],
        Argument(metavar="IN", help="An annotation file. For a .csv: several, or a folder."),
    ],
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
    """Write a timeline in another format, or many recordings into one table."""
    from actline.conversion import convert_files

    convert_files(
        sources, output, data_flags, to=to, from_name=from_name, fps=fps, recording=recording
    )


@with_data_flags(LABELS)
def score(
    truth: Annotated[Path, Argument(metavar="TRUTH", help="A label file, or a folder of them.")],
    predicted: Annotated[Path, Argument(metavar="PRED", help="The same, or a forecasts.csv.")],
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="A dataset whose training counts add head and tail."),
    ] = None,
    fold: Annotated[
        int | None, Option(metavar="N", help="The fold of --data. Default: the first.")
    ] = None,
    *,
    data_flags: DataFlags,
    recording: o.Recording = None,
    end: o.End = None,
    aggregation: o.Aggregation = None,
    covered_only: o.CoveredOnly = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.html", help="A page of the disagreements."),
    ] = None,
    playable: o.Playable = False,
    as_json: o.Json = False,
) -> None:
    """Score anyone's predictions against the truth, or one annotator against another."""
    from actline.runs.score import score_predictions

    scores = score_predictions(
        truth,
        predicted,
        data_flags,
        o.keep_given(end=end, aggregation=aggregation),
        data=data,
        fold=fold,
        covered_only=covered_only,
        recording=recording,
        output=output,
        playable=playable,
    )
    if as_json:
        show_json(scores)
    else:
        show_scores({"": scores})
        show_agreement(scores)


def label(
    data: Annotated[Path, Argument(metavar="DATA", help="A folder of videos, or a dataset.")],
    port: Annotated[
        int | None, Option(metavar="N", help="The port on 127.0.0.1. Default: any free one.")
    ] = None,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the address, and open no browser.")
    ] = False,
) -> None:
    """Label recordings and train a model, on a page in your browser."""
    actline.label(data, port=port, browser=not no_browser)
