"""Finds the truth that each prediction is scored against, and reads both."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from actline.data.faults import Faults
from actline.data.label_files import Labels, dataset_label_files, file_id, label_files, labels_by_id
from actline.data.options import DataOptions
from actline.errors import InputError, listed, notice, suggestion
from actline.formats.annotation import Annotation
from actline.formats.reading import read_file
from actline.timeline import rate_needed

if TYPE_CHECKING:  # so that scoring two files starts sooner
    from actline.data.dataset import Dataset


def read_pairs(
    truth: Path,
    predicted: Path,
    dataset: "Dataset | None",
    options: DataOptions,
    recording: str | None,
) -> list[tuple[Annotation, Annotation]]:
    """Each prediction, after its truth."""
    if truth.is_file() and predicted.is_file():
        true, guess = (read_file(path, options.fps) for path in (truth, predicted))
        if recording is not None or not (true.entries[1:] or guess.entries[1:]):
            # A file of one recording needs no name to be paired.
            a, b = (Labels(f, f.entry(recording if f.entries[1:] else None)) for f in (true, guess))
            return [(_read(a, options), _read_prediction(b, options))]
    true_names = {file_id(path) for path in _label_files(truth)}
    guesses = labels_by_id(_label_files(predicted), true_names, options.fps, Faults())
    if recording is not None:
        if recording not in guesses:
            raise InputError(
                f"{predicted} has no prediction for {recording!r}{suggestion(recording, guesses)}."
                f" Choose with --recording: {listed(guesses, 20)}."
            )
        guesses = {recording: guesses[recording]}
    truths = read_truths(truth, predicted, guesses, dataset, options)
    return [(truths[name], _read_prediction(guesses[name], options)) for name in guesses]


def read_truths(
    truth: Path,
    predicted: Path,
    names: Collection[str],
    dataset: "Dataset | None",
    options: DataOptions,
) -> dict[str, Annotation]:
    """Those of the recordings that `predicted` names."""
    if dataset is not None and (held := dataset._truths_in(truth)):
        _check_paired(held, names, truth, predicted)
        return {name: held[name] for name in names}
    paths, unread = _label_files(truth), set()
    if (named := {file_id(path) for path in paths}).issuperset(names):  # else one may hold many
        paths, unread = [path for path in paths if file_id(path) in names], named - set(names)
    found = labels_by_id(paths, names, options.fps, Faults())
    _check_paired({*unread, *found}, names, truth, predicted)
    return {name: _read(found[name], options) for name in names}


def _label_files(path: Path) -> list[Path]:
    """A file, the files in a folder, or the label files of a dataset."""
    return [path] if path.is_file() else dataset_label_files(path) or label_files(path)


def _check_paired(
    known: Collection[str], names: Collection[str], truth: Path, predicted: Path
) -> None:
    if not names:
        raise InputError(f"{predicted} holds no predictions. Give one for each recording.")
    for name in names:
        if name not in known:
            raise InputError(
                f"{predicted} has a prediction for {name!r}, but {truth} has no truth for it"
                f"{suggestion(name, known)}. Name both alike, or remove the prediction; "
                "within a file of many recordings, choose with --recording."
            )
    if missing := sorted(set(known) - set(names)):
        notice(
            f"Scoring {len(names)} of the {len(known)} recordings in {truth}. "
            f"There is no prediction for {listed(missing, 3)}."
        )


def _read(labels: Labels, options: DataOptions) -> Annotation:
    annotation = labels.annotation(options.reading, ends_later=True)
    if options.fps is None and annotation.in_seconds:
        raise rate_needed(f"{annotation.path} is in seconds, so scoring it frame by frame")
    return annotation


def _read_prediction(labels: Labels, options: DataOptions) -> Annotation:
    """A model's one track is seldom named as the annotator's is."""
    has_one_track = len(labels.file.track_names()) == 1
    return _read(labels, dataclasses.replace(options, track=None) if has_one_track else options)
