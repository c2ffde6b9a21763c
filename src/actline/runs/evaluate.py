"""Scores a saved model on the recordings of a dataset that it didn't train on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.errors import InputError, counted, log, notice
from actline.forecast.forecaster import Forecaster
from actline.metrics.anticipation import OBSERVE
from actline.metrics.segmentation import Protocol
from actline.runs.anticipation.clock import score_on_a_clock
from actline.runs.anticipation.fractions import checked_fractions, score_fractions
from actline.runs.anticipation.job import check_protocol
from actline.runs.anticipation.recognised import Recognised
from actline.runs.anticipation.shown import check_unseen
from actline.runs.as_trained import extracted, open_as_trained, unseen_recordings
from actline.runs.folder import RunFolder, results_of
from actline.runs.load import load_folder, model_folders
from actline.runs.segmentation import score_segmenter
from actline.segment.segmenter import Segmenter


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
        dataset = dataset or open_as_trained(data, card, data_options)
        name, test = unseen_recordings(dataset, card, number)
        test = extracted(test, models[0], device)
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


def _run_folds(path: Path, fold: str | None) -> Sequence[int | None]:
    if fold is None or fold == "none":
        return [None]
    if fold == "all":
        run = RunFolder(path)
        return (run.trained_folds() if run.exists else []) or [None]
    if not fold.isdecimal() or len(fold) > 100:  # int refuses thousands of digits
        raise InputError(f"--fold must be a number or all, not {fold!r}.")
    return [int(fold)]


def _refuse(kind: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None:
            flag = "--" + name.replace("_", "-")
            raise InputError(
                f"{flag} doesn't apply to a {kind}, which this model is. Leave it out."
            )
