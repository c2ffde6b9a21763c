"""Reads a dataset as a saved model read its own, and finds what that model has not seen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.folds import group_of
from actline.data.options import stated_options
from actline.data.videos import find_videos, recorded_extraction
from actline.errors import InputError, notice
from actline.forecast.forecaster import Forecaster
from actline.segment.segmenter import Segmenter
from actline.training.card import Card
from actline.training.extraction import with_features

_VIDEO_OPTIONS = ("fps", "extractor", "sample_fps")


def open_as_trained(data: Path, card: Card, stated: Mapping[str, Any]) -> Dataset:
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


def extracted(test: Dataset, model: Segmenter | Forecaster, device: str) -> Dataset:
    """With the features that the model reads, made as its own were. Broken videos are left out."""
    card = model._card if isinstance(model, Segmenter) else model._feature_card
    if card is None or model.settings.get("inputs") == "labels" or not test._options.sample_fps:
        return test
    test._check_videos()
    as_read = test._subset(card.recording_of(recording, None) for recording in test)
    readable = {recording.id for recording in with_features(as_read, as_read, device)}
    return test._subset(recording for recording in test if recording.id in readable)


def unseen_recordings(dataset: Dataset, card: Card, asked: int | None) -> tuple[str, Dataset]:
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
