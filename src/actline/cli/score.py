"""`actline score`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.data_flags import LABELS, DataFlags, with_data_flags
from actline.cli.show import show_json, show_scores
from actline.errors import InputError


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
    as_json: o.Json = False,
) -> None:
    """Score anyone's predictions against the truth."""
    from actline.data.label_files import assembly101_root
    from actline.data.options import DataOptions
    from actline.metrics.segmentation import Protocol
    from actline.runs.score_files import score_files

    data = data or assembly101_root(truth)
    if fold is not None and data is None:
        raise InputError("--fold chooses a fold of a dataset. Name the dataset with --data.")
    if data is None:
        dataset = train_frames = None
        options = DataOptions.of(truth if truth.is_dir() else None, **data_flags)
    else:
        from actline.data.dataset import Dataset

        dataset = Dataset.open(data, **data_flags)
        train, _ = dataset.fold(next(iter(dataset.folds), 1) if fold is None else fold)
        options, train_frames = dataset._options, train.frame_counts()
        if options.fps is None and not any(recording._label_frames for recording in dataset):
            options = dataclasses.replace(options, fps=dataset.fps)  # that of a run's predictions
    protocol = Protocol(background=options.background, **o.given(end=end, aggregation=aggregation))

    scores = score_files(
        truth,
        predicted,
        options,
        protocol,
        train_frames=train_frames,
        dataset=dataset,
        covered_only=covered_only,
        recording=recording,
    )
    if as_json:
        show_json(scores)
    else:
        show_scores({"": scores})
