"""Scores a saved model on the recordings of a dataset that it didn't train on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.options import stated_options
from actline.errors import InputError, counted, log, notice
from actline.forecast.settings import PERSIST
from actline.metrics.anticipation import OBSERVE
from actline.metrics.segmentation import Protocol
from actline.runs.anticipation import (
    by_observed_fraction,
    check_reads_labels,
    checked_fractions,
    score_forecasters,
)
from actline.runs.folder import RunFolder, results_of
from actline.runs.load import load_folder, model_folders
from actline.runs.recognised import Recognised
from actline.runs.segmentation import score_segmenter
from actline.segment.segmenter import Segmenter
from actline.training.card import Card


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
) -> dict[str, Any]:
    """The results document of one model, or with `fold` "all" of each fold's model in a run."""
    dataset, folds = None, {}
    for number in _run_folds(path, fold):
        folders = model_folders(path, number)
        models = [load_folder(folder, device) for folder in folders]
        card = models[0]._card
        dataset = dataset or open_as_trained(data, card, data_options)
        name, test = unseen_recordings(dataset, [model._card for model in models])
        used = folders[0] if len(folders) == 1 else folders[0].parents[1]
        log.info("Scoring the model in %s on %s", used, counted(len(test), "unseen recording"))

        if isinstance(models[0], Segmenter):
            _refuse("segmenter", observe=observe, observed_from=observed_from)
            chosen = Protocol(background=dataset.background, **protocol or {})
            folds[str(number or name)] = score_segmenter(models[0], test, chosen, decoder=decoder)
        else:
            _refuse("forecaster", decoder=decoder)
            trained = [model.settings["observe"] for model in models]
            any_fraction = models[0].settings["model"] == PERSIST
            fractions = checked_fractions(observe or (OBSERVE if any_fraction else trained))
            recognised = None if observed_from is None else Recognised(observed_from, fractions)
            check_reads_labels(recognised, reads_features=card.feature_width is not None)
            folds[str(number or name)] = score_forecasters(
                by_observed_fraction(models, fractions), test, recognised
            )
    return results_of(folds)


def open_as_trained(data: Path, card: Card, stated: Mapping[str, Any]) -> Dataset:
    """The dataset, with the model's rate, background and gaps wherever nothing else says."""
    remembered: dict[str, Any] = {
        "fps": card.fps,
        "background": card.background,
        "gaps": "unlabelled" if card.gap_label is None else "background",
    }
    in_file = stated_options(data)
    options = {k: v for k, v in remembered.items() if k not in in_file}
    options |= {k: v for k, v in stated.items() if v is not None}
    return Dataset.open(data, **options, features=card.feature_width is not None)


def unseen_recordings(dataset: Dataset, cards: Sequence[Card]) -> tuple[str, Dataset]:
    """The test side of the fold that the models were trained on, which may have features of its
    own; or else every recording that they haven't seen."""
    seen = {r.id for r in dataset if any(card.has_seen(r) for card in cards)}
    # A model of a few recordings may fit inside several folds' training sides.
    for number in sorted(dataset.folds, key=lambda n: n != cards[0].fold):
        train, test = dataset.fold(number)
        if seen and seen <= {recording.id for recording in train}:
            return str(number), test._labelled()
    if not cards[0].trained_on:
        notice("This model doesn't say what it was trained on, so every recording is scored.")
    test = dataset._subset(r for r in dataset._labelled() if r.id not in seen)
    if not test:
        raise InputError(
            f"The model was trained on every labelled recording of {dataset._name}, so a score "
            "there would flatter it. Give other recordings, or choose a fold's model with --fold."
        )
    return "unseen", test


def _run_folds(path: Path, fold: str | None) -> Sequence[int | None]:
    if fold in (None, "none"):
        return [None]
    assert fold is not None
    if fold == "all":
        run = RunFolder(path)
        return [n for n in (run.folds() if run.exists else ()) if run.models(n)] or [None]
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
