"""Training and scoring a segmenter on a fold."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from actline.data.dataset import Dataset
from actline.data.lengths import fitted
from actline.data.recording import Recording
from actline.files import write_text
from actline.metrics.delay import step_delays
from actline.metrics.segmentation import Protocol, score_segmentation
from actline.runs.folder import MODEL, PREDICTIONS
from actline.runs.job import Occasion, fit_into
from actline.runs.load import load_folder
from actline.runs.outcomes import Outcome, scored_fps, spans_of, write_outcomes
from actline.segment.decoders import Decoding
from actline.segment.segmenter import Segmenter
from actline.segment.settings import SegmenterSettings
from actline.settings import checked
from actline.timeline import Indices


class SegmentationJob:
    kind = "segment"
    reads_features, uses_unlabelled = True, False
    scoring_settings: tuple[str, ...] = ("decoder", "decoder_options")

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        self.device = device
        self._segmenter = Segmenter(**checked(SegmenterSettings, settings, where), device=device)
        self.settings = self._segmenter.settings
        self._used: dict[int | None, dict[str, Any]] = {}  # by fold, as `check` derived them

    def check(self, train: Dataset, test: Dataset | None) -> dict[str, Any]:
        train._subset([*train._labelled(), *(test or ())])._checked_width()
        self._segmenter._prepare(train)
        used = self._used[train._fold_number] = self._segmenter.settings
        return {"settings_used": used}

    def describe(self) -> str:
        causal = "causal " if self.settings["causal"] else ""
        return causal + "{model} ({loss} loss, {decoder} decoder)".format(**self.settings)

    def train(self, train: Dataset, folder: Path, occasion: Occasion) -> None:
        settings = self._used.get(train._fold_number, self.settings)
        fit_into(Segmenter(**settings, device=self.device), train, folder, occasion)

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        return score_together([self], test, folder, folder if keep_output else None)[0]


def score_together(
    jobs: Sequence[SegmentationJob], test: Dataset, folder: Path, output: Path | None = None
) -> list[dict[str, Any]]:
    """The scores of jobs that share the model in `folder`, which reads each recording once."""
    segmenter = load_folder(folder / MODEL, jobs[0].device)
    assert isinstance(segmenter, Segmenter)
    protocol = Protocol(background=test.background)
    decodings = [(job.settings["decoder"], job.settings["decoder_options"]) for job in jobs]
    return [
        _scored(segmenter, test, predicted, protocol, output)
        for predicted in _predicted(segmenter, test, decodings)
    ]


def score_segmenter(
    segmenter: Segmenter, test: Dataset, protocol: Protocol, *, decoder: str | None = None
) -> dict[str, Any]:
    """Its scores beside the trivial baseline's, with those of each class and transition."""
    [predicted] = _predicted(segmenter, test, [segmenter._decoding(decoder)])
    return _scored(segmenter, test, predicted, protocol, None)


def _predicted(
    segmenter: Segmenter, test: Dataset, decodings: Sequence[Decoding]
) -> list[Sequence[Indices]]:
    """By each decoder, the labels of each recording."""
    inputs = [segmenter._card.recording_of(recording, None) for recording in test]
    by_recording = [[labels for labels, _ in segmenter._decode(r, decodings)] for r in inputs]
    return [[labels[index] for labels in by_recording] for index in range(len(decodings))]


def _on_label_frames(
    recording: Recording, predicted: Indices, classes: Sequence[str]
) -> tuple[Indices, Indices]:
    """Truth and prediction for each frame of groundTruth, or else of the features."""
    if (own := recording._label_frames) is None:
        truth = recording._truth(classes)
        return truth, fitted(predicted, len(truth))
    frames = np.minimum((own.middles * recording._rate).astype(np.int64), len(predicted) - 1)
    return own.timeline.to_indices(own.rate, classes), predicted[frames]


def _keep(
    folder: Path, test: Dataset, pairs: Sequence[tuple[Indices, Indices]], classes: Sequence[str]
) -> None:
    outcomes = []
    for recording, (truth, predicted) in zip(test, pairs, strict=True):
        lines = "".join(f"{classes[index]}\n" for index in predicted.tolist())
        write_text(folder / PREDICTIONS / f"{recording.id}.txt", lines)
        spans = spans_of(truth, classes), spans_of(predicted, classes)
        outcomes.append(Outcome(recording.id, scored_fps(recording), len(truth), *spans))
    write_outcomes(folder, outcomes)


def _scored(
    segmenter: Segmenter,
    test: Dataset,
    predicted: Sequence[Indices],
    protocol: Protocol,
    output: Path | None,
) -> dict[str, Any]:
    card = segmenter._card
    unsampled = (n for r in test if r._label_frames for n in r._label_frames.timeline.labels)
    classes = tuple(dict.fromkeys((*card.classes, *test.classes, *unsampled)))
    pairs = [
        _on_label_frames(r, labels, classes) for r, labels in zip(test, predicted, strict=True)
    ]
    truth, predicted = [true for true, _ in pairs], [labels for _, labels in pairs]
    if output is not None:
        _keep(output, test, pairs, classes)

    train_frames = dict(zip(card.classes, card.class_frames, strict=True))
    common: dict[str, Any] = {
        "classes": classes,
        "protocol": protocol,
        "train_frames": train_frames if any(card.class_frames) else None,
        "tail": test._options.tail,
    }
    scores = score_segmentation(truth, predicted, details=True, **common)
    details = {name: scores.pop(name) for name in ("classes", "transitions")}
    rates = [rate for rate in map(scored_fps, test) if rate]
    if segmenter._settings.causal and len(rates) == len(test):
        idle = {index for index, name in enumerate(classes) if name in protocol.background}
        scores["delay"] = step_delays(truth, predicted, idle, rates)
    counts = train_frames if any(card.class_frames) else test.frame_counts()  # an imported model
    commonest = classes.index(max(counts, key=lambda name: counts[name]))
    baseline = score_segmentation(truth, [np.full(len(y), commonest) for y in truth], **common)
    return {"scores": scores, "baseline_name": "commonest class", "baseline": baseline, **details}
