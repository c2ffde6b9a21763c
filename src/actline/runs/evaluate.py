"""Scores a saved model on the recordings of a dataset that it didn't train on."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset, read_dataset, refuse_options
from actline.data.folds import group_of
from actline.data.metadata import ModelMetadata, pack_timelines
from actline.data.model_input import open_input
from actline.data.options import stated_options
from actline.errors import InputError, format_count, log, notice
from actline.extraction import extract_needed
from actline.files import StrPath, user_path
from actline.forecast.fitting import FittedForecaster
from actline.forecast.forecaster import Forecaster
from actline.metrics.anticipation import OBSERVE
from actline.metrics.segmentation import Protocol
from actline.progress import Listener, report_to
from actline.run_folder import RunFolder, model_folders, results_of
from actline.runs.anticipation import check_protocol
from actline.runs.clock import score_on_a_clock
from actline.runs.load import load_fitted, open_model, parse_fold_number, video_options
from actline.runs.protocols import RecognisedLabels, check_unseen, parse_observe, score_fractions
from actline.runs.segmentation import score_segmenter
from actline.runs.tag_scores import score_forecaster_on_tags
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import Segmenter


def evaluate(
    model: Segmenter | Forecaster | StrPath,
    data: Dataset | StrPath,
    *,
    fold: int | str | None = None,
    decoder: str | None = None,
    lag: float | None = None,
    end: str | None = None,
    aggregation: str | None = None,
    departures: bool = True,
    observe: float | Sequence[float] | None = None,
    observed_from: StrPath | None = None,
    length_unknown: bool | None = None,
    device: str = "auto",
    progress: Listener = False,
    **options: Any,
) -> dict[str, Any]:
    """Score a trained model on those recordings of a dataset that it didn't train on.

    This is `actline evaluate`. Recordings that the model saw are left out, and so are the others
    of their groups. The trivial baseline is scored on the same recordings.

    Args:
        model: A trained model, a model folder or a run.
        data: A `Dataset`, or a dataset folder, which is then read as the model's own was.
        fold: Which of a run's models to score: a fold's number, or "all".
        decoder: For a segmenter, another decoder to use in place of its own.
        lag: For a causal segmenter, how many seconds a label may wait for later frames.
        end: For a segmenter, as in `metrics.Protocol`.
        aggregation: For a segmenter, as in `metrics.Protocol`.
        departures: For a segmenter, whether to run the edit test. It skips, swaps and slows steps
            of the recordings, and labels them again up to 600 times.
        observe: For a forecaster, the fractions of each recording that it sees.
        observed_from: For a forecaster, a folder of a recogniser's labels to forecast from.
        length_unknown: For a forecaster, cut on a clock and forecast in seconds.
        device: Where a model that is loaded here runs.
        progress: Whether to show progress on stderr, or a function that takes a `Progress`.
        **options: How to read a dataset folder, as for `Dataset.open`.

    Returns:
        The scores, as `metrics.score_segmentation` names them, or for a forecaster `moc` and
        `moc_mean`. A segmenter's `departures` has the percentage of `skipped`, `swapped` and
        `slowed` steps that it reports. Beside them are `folds`, `mean` and `baseline`, as `train`
        gives them.

    Example:
        `actline.evaluate(segmenter, test)["f1"]["50"]`
    """
    protocol: dict[str, Any] = {"end": end, "aggregation": aggregation}
    protocol = {name: value for name, value in protocol.items() if value is not None}
    recognised = None if observed_from is None else user_path(observed_from)
    dataset = refuse_options(data, options) if isinstance(data, Dataset) else None
    folds = {}
    with report_to(progress):
        for number, models, name in _load_models(model, fold, device):
            first = models[0]
            if dataset is None:
                assert not isinstance(data, Dataset)
                dataset = open_as_trained(user_path(data), first.metadata, options)
            part, test = find_unseen(dataset, first.metadata, number)
            if not isinstance(first, FittedSegmenter):
                test = test.select_labelled() or test
            test = extract_test_features(test, first)
            log.info("Scoring %s on %s", name, format_count(len(test), "unseen recording"))
            if isinstance(first, FittedSegmenter):
                _refuse(
                    "segmenter",
                    observe=observe,
                    observed_from=recognised,
                    length_unknown=length_unknown or None,
                )
                chosen = Protocol(background=dataset.background, **protocol)
                folds[part] = score_segmenter(
                    first.with_lag(lag, decoder),
                    test,
                    chosen,
                    decoder=decoder,
                    departures=departures,
                )
            else:
                _refuse("forecaster", decoder=decoder, lag=lag, **protocol)
                forecasters = [one for one in models if isinstance(one, FittedForecaster)]
                folds[part] = _score_forecasters(
                    forecasters, test, observe, recognised, length_unknown
                )
    results = results_of(folds)
    # The mean's keys come first, so that this reads both as a score and as a run's results.
    return results["mean"] | results


def _load_models(
    model: Segmenter | Forecaster | StrPath, fold: int | str | None, device: str
) -> Iterator[tuple[int | None, list[FittedSegmenter | FittedForecaster], str]]:
    """For each fold to score: its number, its model for each observed fraction, and their name."""
    path = user_path(model) if isinstance(model, str | os.PathLike) else None
    for number in _choose_run_folds(path, None if fold is None else str(fold)):
        if path is None:
            models, name = [open_model(model, fold=None, device=device).fitted], "the model"
        else:
            folders = model_folders(path, number if RunFolder(path).exists else None)
            models = [load_fitted(folder, device) for folder in folders]
            name = f"the model in {folders[0] if len(folders) == 1 else folders[0].parents[1]}"
        metadata = models[0].metadata
        if number is not None and metadata.trained_on and metadata.fold != number:
            raise InputError(
                f"{path or 'The model'} was not trained on fold {number}. Leave out `fold`."
            )
        yield number, models, name


def _score_forecasters(
    models: Sequence[FittedForecaster],
    test: Dataset,
    observe: float | Sequence[float] | None,
    observed_from: Path | None,
    length_unknown: bool | None,
) -> dict[str, Any]:
    """Under the protocol that is named, or else the one that the models were trained for."""
    settings, trained = models[0].settings, [model.settings.observe for model in models]
    serves_any = models[0].method.serves_any_fraction(settings)
    if length_unknown and observe:
        raise InputError("`length_unknown` cuts on a clock, not at `observe`. Give one of the two.")
    on_a_clock = length_unknown or (settings.length_unknown and not (observe or observed_from))
    fractions = parse_observe(observe or (OBSERVE if serves_any else trained))
    recognised = None if observed_from is None else RecognisedLabels(observed_from, fractions)
    check_protocol(recognised, settings, length_unknown=on_a_clock)
    check_unseen(models[0].segmenter, test)
    if not test.select_labelled():
        return score_forecaster_on_tags(models[-1], test)
    if on_a_clock:
        return score_on_a_clock(models[-1], test)
    for other in sorted(set(fractions) - set(trained)) if not serves_any else ():
        notice(f"No model was trained at `observe={other:g}`, so the nearest one is used.")
    return score_fractions(models, test, fractions, recognised)


def _choose_run_folds(path: Path | None, fold: str | None) -> Sequence[int | None]:
    if fold is None or fold == "none":
        return [None]
    if fold == "all":
        is_run = path is not None and RunFolder(path).exists
        return (RunFolder(path).trained_folds() if path and is_run else []) or [None]
    return [parse_fold_number(fold)]


def _refuse(kind: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(
                f"`{name}` doesn't apply to a {kind}, which this model is. Leave it out."
            )


# --- Reads a dataset as a saved model read its own, and finds what that model has not seen.


_VIDEO_OPTIONS = ("fps", "extractor", "sample_fps")


def open_as_trained(data: Path, metadata: ModelMetadata, stated: Mapping[str, Any]) -> Dataset:
    """The dataset, with the options that the model was trained with wherever nothing else says."""
    remembered = {
        "fps": metadata.fps,
        "background": metadata.background,
        "gaps": "unlabelled" if metadata.gap_label is None else "background",
        "groups": metadata.groups,
        "tail": metadata.tail,
        **{name: value for name, value in metadata.reading.items() if name not in _VIDEO_OPTIONS},
    }
    of_videos = video_options(data, metadata)
    if of_videos:
        remembered["fps"] = metadata.label_fps
    options = remembered | stated_options(data) | of_videos | dict(stated)
    return read_dataset(data, options)


def extract_test_features(test: Dataset, model: FittedSegmenter | FittedForecaster) -> Dataset:
    """With the features that the model reads, made as its own were. Broken videos are left out."""
    metadata = model.metadata if isinstance(model, FittedSegmenter) else model.feature_metadata
    if (
        metadata is None
        or getattr(model.settings, "inputs", None) == "labels"
        or not test.options.sample_fps
    ):
        return test
    test.check_videos()
    as_read = test.with_recordings(open_input(metadata, recording, None) for recording in test)
    readable = {recording.id for recording in extract_needed(as_read, as_read, str(model.device))}
    return test.with_recordings(recording for recording in test if recording.id in readable)


def find_unseen(
    dataset: Dataset, metadata: ModelMetadata, asked: int | None
) -> tuple[str, Dataset]:
    """The test side of the fold that the split files give for the model, which may have features
    of its own. Or else every recording of a group that it hasn't seen."""
    seen = {recording.id for recording in dataset if metadata.has_seen(recording)}
    number = metadata.fold if asked is None else asked
    if number in dataset.folds and dataset.given_folds and (seen or not metadata.trained_on):
        train, test = dataset.fold(number)
        if seen <= {recording.id for recording in train}:
            return str(number), test.select_labelled_or_tagged()

    if seen and not dataset.folds and number in (blocked := dataset.with_time_blocks()).folds:
        train, test = blocked.fold(number)
        # The model has seen the recording, so only its labels show that this is its fold.
        is_same = metadata.timelines == pack_timelines(train, metadata.classes)
        if is_same or train.frame_counts() == metadata.frames_by_class:
            return str(number), test

    if not metadata.trained_on:
        if asked is not None:
            raise InputError(
                f"{dataset.name} has no split files for fold {asked}, and this model doesn't say "
                "what it was trained on. Add them, or leave out `fold` to score every recording."
            )
        notice("This model doesn't say what it was trained on, so every recording is scored.")
    group = {recording.id: group_of(recording.id, dataset.options.groups) for recording in dataset}
    seen_groups = {group[name] for name in seen}
    test = dataset.with_recordings(
        r for r in dataset.select_labelled_or_tagged() if group[r.id] not in seen_groups
    )
    if not test:
        raise InputError(
            f"The model was trained on every labelled recording or group of {dataset.name}, so a "
            "score would flatter it. Give other recordings, or choose a fold's model with `fold`."
        )
    name = "unseen" if metadata.trained_on else "all"
    return name if number is None else str(number), test
