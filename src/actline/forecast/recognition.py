"""A forecaster's segmenter: training it, and the labels that it gives weak recordings."""

import copy
import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.dataset import Dataset
from actline.data.features import Features
from actline.data.recording import Recording
from actline.errors import InputError
from actline.forecast.visible import FrameTag, Visible, renumbering
from actline.locks import sole_writer
from actline.segment.segmenter import CUSTOM, Segmenter
from actline.timeline import Indices, runs
from actline.training.card import frames_of
from actline.training.loop import Trainer
from actline.training.model_folder import read_model


def holdable(segmenter: object) -> Segmenter | None:
    if segmenter is None:
        return None
    if not isinstance(segmenter, Segmenter):
        raise InputError(
            f"segmenter= takes a trained Segmenter, not a {type(segmenter).__name__}. "
            "Pass actline.load(path)."
        )
    if segmenter.settings["model"] == CUSTOM:
        raise InputError(
            "A forecaster can't hold a segmenter built on your own module, since a saved model "
            "holds no code. Forecast from the timelines that it predicts instead."
        )
    _ = segmenter._card  # refuses one that isn't trained
    return copy.deepcopy(segmenter)  # so that training the caller's again changes no forecast


def trained(segmenter: Segmenter, labelled: Dataset, trainer: Trainer) -> Segmenter:
    """Forecasters that see the same labels share one, where the trainer has a place for it."""
    if trainer.shared is None:
        segmenter._fit(labelled, trainer)
        return segmenter
    identity = segmenter._given, labelled._options, labelled._fingerprint(of_features=True)
    folder = (
        trainer.shared / f"segmenter-{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}"
    )
    with sole_writer(folder):  # a second run waits, and then finds it trained
        if not folder.is_dir():
            segmenter._fit(labelled, trainer)
            segmenter.save(folder)
    return Segmenter._restore(read_model(folder), str(trainer.device), None)


def recognised(segmenter: Segmenter, frames: NDArray[Any]) -> Indices:
    """Features (T, D) -> positions in the segmenter's classes."""
    recording = Recording("features", Features(frames))
    [(labels, _)] = segmenter._decode(recording, [segmenter._decoding(None)])
    return labels


def pseudo_labelled(
    weak: Visible, segmenter: Segmenter, classes: Sequence[str], *, whole: bool
) -> Visible:
    """Labelled to its end, or else only up to its last tag, from the frames before that."""
    assert weak.features is not None
    frames = frames_of(weak.features)
    frames = frames if whole else frames[: weak.tags[-1].frame]
    labels = recognised(segmenter, frames) if len(frames) else np.empty(0, dtype=np.int64)
    labels = obeying(renumbering(segmenter.classes, classes)[labels], weak.tags)
    if whole:
        return dataclasses.replace(weak, is_full=True, labels=labels, length=len(labels), tags=())
    return dataclasses.replace(weak, labels=labels)


def obeying(labels: Indices, tags: Sequence[FrameTag]) -> Indices:
    """The labels, changed as little as makes sense to agree with each tag. Tags are in order."""
    labels, settled = labels.copy(), 0
    for frame, label in tags:
        if frame < len(labels) and labels[frame] != label:
            classes, starts, ends = runs(labels)
            index = int(np.searchsorted(ends, frame, side="right"))
            start, end = starts[index], ends[index]
            # A neighbour with the tag's label means that only a boundary is off.
            if index > 0 and classes[index - 1] == label:
                end = frame + 1
            elif index + 1 < len(classes) and classes[index + 1] == label:
                start = frame
            if start < settled:  # an earlier tag holds this segment too, so they share it
                start = min((settled + frame) // 2, frame)
            labels[start:end] = label
        settled = frame + 1
    return labels
