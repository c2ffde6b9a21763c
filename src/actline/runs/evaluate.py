"""Scores a saved model on the recordings of a dataset that it didn't train on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.folds import group_of
from actline.data.options import stated_options
from actline.data.videos import find_videos, recorded_extraction
from actline.errors import InputError, counted, log, notice
from actline.forecast.forecaster import Forecaster
from actline.metrics.anticipation import OBSERVE
from actline.metrics.segmentation import Protocol
from actline.runs.anticipation.clock import score_on_a_clock
from actline.runs.anticipation.fractions import checked_fractions, score_fractions
from actline.runs.anticipation.job import check_protocol
from actline.runs.anticipation.recognised import Recognised
from actline.runs.anticipation.shown import check_unseen
from actline.runs.folder import RunFolder, results_of
from actline.runs.load import load_folder, model_folders
from actline.runs.segmentation import score_segmenter
from actline.segment.segmenter import Segmenter
from actline.training.card import Card
from actline.training.extraction import with_features

_VIDEO_OPTIONS = ("fps", "extractor", "sample_fps")


def evaluate(
    path: Path,
    data: Path,
    data_options: Mapping[str, Any],
    *,
    fold: str | None = None,
    device: str = "auto",
    protocol: Mapping[str, Any] | None = None,
    decoder: str | None = None,
    observe: Sequence[float] | None = None,
    observed_from: Path | None = None,
    length_unknown: bool | None = None,
) -> dict[str, Any]:
    """The results document of one model, or with `fold` "all" of each fold's model in a run."""
    dataset, folds = None, {}
    for number in _run_folds(path, fold):
        folders = model_folders(path, number if RunFolder(path).exists else None)
        models = [load_folder(folder, device) for folder in folders]
        card = models[0]._card
        if number is not None and card.trained_on and card.fold != number:
            raise InputError(f"{path} was not trained on fold {number}. Leave out --fold.")
        dataset = dataset or _open_as_trained(data, card, data_options)
        name, test = _unseen_recordings(dataset, card, number)
        test = _extracted(test, models[0], device)
        used = folders[0] if len(folders) == 1 else folders[0].parents[1]
        log.info("Scoring the model in %s on %s", used, counted(len(test), "unseen recording"))

        if isinstance(models[0], Segmenter):
            _refuse(
                "segmenter",
                observe=observe,
                observed_from=observed_from,
                length_unknown=length_unknown,
            )
            chosen = Protocol(background=dataset.background, **protocol or {})
            folds[name] = score_segmenter(models[0], test, chosen, decoder=decoder)
        else:
            _refuse("forecaster", decoder=decoder, **protocol or {})
            forecasters = [model for model in models if isinstance(model, Forecaster)]
            folds[name] = _forecasts(forecasters, test, observe, observed_from, length_unknown)
    return results_of(folds)


def _forecasts(
    models: Sequence[Forecaster],
    test: Dataset,
    observe: Sequence[float] | None,
    observed_from: Path | None,
    length_unknown: bool | None,
) -> dict[str, Any]:
    """Under the protocol that the flags name, or else the one that the models were trained for."""
    settings, trained = models[0]._settings, [model._settings.observe for model in models]
    if length_unknown and observe:
        raise InputError("--length-unknown cuts on a clock, not at --observe. Give one of the two.")
    on_a_clock = length_unknown or (settings.length_unknown and not (observe or observed_from))
    fractions = checked_fractions(observe or (OBSERVE if settings.serves_any_fraction else trained))
    recognised = None if observed_from is None else Recognised(observed_from, fractions)
    check_protocol(recognised, settings, length_unknown=on_a_clock)
    check_unseen(models[0], test)
    if on_a_clock:
        return score_on_a_clock(models[-1], test)
    for other in sorted(set(fractions) - set(trained)) if not settings.serves_any_fraction else ():
        notice(f"No model was trained at --observe {other:g}, so the nearest one is used.")
    return score_fractions(models, test, fractions, recognised)


def _open_as_trained(data: Path, card: Card, stated: Mapping[str, Any]) -> Dataset:
    """The dataset, with the options that the model was trained with wherever nothing else says."""
    remembered = {
        "fps": card.fps,
        "background": card.background,
        "gaps": "unlabelled" if card.gap_label is None else "background",
        "groups": card.groups,
        "tail": card.tail,
        **{name: value for name, value in card.reading.items() if name not in _VIDEO_OPTIONS},
    }
    of_videos = video_options(data, card)
    if of_videos:
        remembered["fps"] = card.label_fps
    options: dict[str, Any] = remembered | stated_options(data) | of_videos | dict(stated)
    return Dataset.open(data, **options)


def video_options(data: Path, card: Card) -> dict[str, Any]:
    """The model's extractor and rate, if it and the dataset both come from videos."""
    if "sample_fps" in card.reading and (
        find_videos(data) or recorded_extraction(data / "features")
    ):
        return {name: card.reading[name] for name in ("extractor", "sample_fps")}
    return {}


def _extracted(test: Dataset, model: Segmenter | Forecaster, device: str) -> Dataset:
    """With the features that the model reads, made as its own were. Broken videos are left out."""
    card = model._card if isinstance(model, Segmenter) else model._feature_card
    if card is None or model.settings.get("inputs") == "labels" or not test._options.sample_fps:
        return test
    test._check_videos()
    as_read = test._subset(card.recording_of(recording, None) for recording in test)
    readable = {recording.id for recording in with_features(as_read, as_read, device)}
    return test._subset(recording for recording in test if recording.id in readable)


def _unseen_recordings(dataset: Dataset, card: Card, asked: int | None) -> tuple[str, Dataset]:
    """The test side of the fold that the split files give for the model, which may have features
    of its own. Or else every recording of a group that it hasn't seen."""
    seen = {recording.id for recording in dataset if card.has_seen(recording)}
    number = card.fold if asked is None else asked
    if number in dataset.folds and dataset._given_folds and (seen or not card.trained_on):
        train, test = dataset.fold(number)
        if seen <= {recording.id for recording in train}:
            return str(number), test._labelled()

    if not card.trained_on:
        if asked is not None:
            raise InputError(
                f"{dataset._name} has no split files for fold {asked}, and this model doesn't say "
                "what it was trained on. Add them, or leave out --fold to score every recording."
            )
        notice("This model doesn't say what it was trained on, so every recording is scored.")
    group = {recording.id: group_of(recording.id, dataset._options.groups) for recording in dataset}
    seen_groups = {group[name] for name in seen}
    test = dataset._subset(r for r in dataset._labelled() if group[r.id] not in seen_groups)
    if not test:
        raise InputError(
            f"The model was trained on every labelled recording or group of {dataset._name}, so a "
            "score would flatter it. Give other recordings, or choose a fold's model with --fold."
        )
    name = "unseen" if card.trained_on else "all"
    return name if number is None else str(number), test


def _run_folds(path: Path, fold: str | None) -> Sequence[int | None]:
    if fold is None or fold == "none":
        return [None]
    if fold == "all":
        run = RunFolder(path)
        return (run.trained_folds() if run.exists else []) or [None]
    if not fold.isdecimal():
        raise InputError(f"--fold must be a number or all, not {fold!r}.")
    return [int(fold)]


def _refuse(kind: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{flag} doesn't apply to a {kind}, which this model is. Leave it out."
            )
