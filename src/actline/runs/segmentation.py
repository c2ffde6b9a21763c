"""Training and scoring a segmenter on a fold."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from actline.data.dataset import Dataset
from actline.data.lengths import fitted
from actline.files import write_text
from actline.metrics.segmentation import Protocol, score_segmentation
from actline.runs.folder import MODEL
from actline.runs.job import fit_into
from actline.runs.load import load_folder
from actline.segment.segmenter import Segmenter
from actline.segment.settings import SegmenterSettings
from actline.settings import checked


class SegmentationJob:
    kind = "segment"
    reads_features = True
    scoring_settings: tuple[str, ...] = ("decoder", "decoder_options")

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        self._device = device
        self._segmenter = Segmenter(**checked(SegmenterSettings, settings, where), device=device)
        self.settings = self._segmenter.settings
        self._used: dict[int | None, dict[str, Any]] = {}  # by fold, as `check` derived them

    def check(self, train: Dataset, test: Dataset | None) -> dict[str, Any]:
        train._subset([*train._labelled(), *(test or ())])._checked_width()
        self._segmenter._prepare(train)
        used = self._used[train._fold_number] = self._segmenter.settings
        return {"settings_used": used}

    def describe(self) -> str:
        return "{model} ({loss} loss, {decoder} decoder)".format(**self.settings)

    def train(self, train: Dataset, folder: Path, title: str, shared: Path | None) -> None:
        settings = self._used.get(train._fold_number, self.settings)
        fit_into(Segmenter(**settings, device=self._device), train, folder, title, shared)

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        segmenter = load_folder(folder / MODEL, self._device)
        assert isinstance(segmenter, Segmenter)
        protocol = Protocol(background=test.background)
        decoding = {name: self.settings[name] for name in self.scoring_settings}
        segmenter._settings = dataclasses.replace(segmenter._settings, **decoding)
        predictions = folder / "predictions" if keep_output else None
        return score_segmenter(segmenter, test, protocol, predictions=predictions)


def score_segmenter(
    segmenter: Segmenter,
    test: Dataset,
    protocol: Protocol,
    *,
    decoder: str | None = None,
    predictions: Path | None = None,
) -> dict[str, Any]:
    """Its scores beside the trivial baseline's, with those of each class and transition."""
    card = segmenter._card
    classes = tuple(dict.fromkeys((*card.classes, *test.classes)))
    inputs = [card.recording_of(recording, None) for recording in test]
    truth = [recording._truth(classes) for recording in test]
    predicted = [
        fitted(segmenter._decode(recording, decoder)[0], len(labels))
        for recording, labels in zip(inputs, truth, strict=True)
    ]
    if predictions is not None:
        for recording, labels in zip(test, predicted, strict=True):
            lines = "".join(f"{classes[index]}\n" for index in labels.tolist())
            write_text(predictions / f"{recording.id}.txt", lines)

    train_frames = dict(zip(card.classes, card.class_frames, strict=True))
    common: dict[str, Any] = {
        "classes": classes,
        "protocol": protocol,
        "train_frames": train_frames if any(card.class_frames) else None,
        "tail": test._options.tail,
    }
    scores = score_segmentation(truth, predicted, details=True, **common)
    details = {name: scores.pop(name) for name in ("classes", "transitions")}
    counts = train_frames if any(card.class_frames) else test.frame_counts()  # an imported model
    commonest = classes.index(max(counts, key=lambda name: counts[name]))
    baseline = score_segmentation(truth, [np.full(len(y), commonest) for y in truth], **common)
    return {"scores": scores, "baseline_name": "commonest class", "baseline": baseline, **details}
