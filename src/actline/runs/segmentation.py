"""Training and scoring a segmenter on a fold."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from actline.data.dataset import Dataset
from actline.data.lengths import fit_to_length
from actline.data.model_input import open_input, read_frames
from actline.data.recording import Recording
from actline.devices import pick_device
from actline.errors import notice
from actline.extraction import extract_needed
from actline.files import write_text
from actline.labelling.pseudo_labels import (
    describe_labels,
    report_covered_tags,
    select_to_learn_from,
)
from actline.labelling.simulation import Hiding, hide_labels
from actline.metrics.planning import calibration_error
from actline.metrics.segmentation import Protocol, score_segmentation, step_delays
from actline.metrics.tally import Outcome
from actline.progress import track_recordings
from actline.run_folder import (
    MODEL,
    PREDICTIONS,
    RunFolder,
    scored_fps,
    spans_of,
    write_outcomes,
)
from actline.runs.earlier import EarlierModel
from actline.runs.job import PreparedFold
from actline.runs.load import load_fitted
from actline.runs.tag_scores import score_segmenter_on_tags
from actline.segment.confidence import FrameLabels, judge_segments
from actline.segment.continuing import inherit_settings
from actline.segment.decoders import Decoding
from actline.segment.departures import score_departures
from actline.segment.inference import FittedSegmenter, measure_margin
from actline.segment.segmenter import (
    FIRST_DEFAULT,
    choose_learn_from,
    prepare_segmenter,
    resolve_segmenter_settings,
)
from actline.settings import check_settings, check_value
from actline.timeline import Indices


class SegmentationJob:
    kind = "segment"
    reads_features = True
    scoring_settings: tuple[str, ...] = ("decoder", "decoder_options")

    def __init__(self, settings: Mapping[str, Any], device: str, where: str) -> None:
        own = dict(settings)
        init = check_value(own.pop("init", None), str | None, "`init`")
        own.pop("init_fingerprint", None)  # a sweep passes on another job's settings
        hide = check_value(own.pop("hide", None), dict[str, Any] | None, f"{where}: hide")
        self.device, self.init = device, None if init is None else EarlierModel(Path(init))
        self._hiding = None
        if hide is not None:
            self._hiding = Hiding(**check_settings(Hiding, hide, f"{where}: hide"))
        if self.init is not None:
            own = inherit_settings(own, self.init.read_segmenter(None))
        self._requested = resolve_segmenter_settings(own, where)
        self.settings: dict[str, Any] = dataclasses.asdict(self._requested) | {
            "init": init,
            "init_fingerprint": self.init and self.init.compute_fingerprint(),
            "hide": self._hiding and dataclasses.asdict(self._hiding),
        }

    def select_needing_features(self, dataset: Dataset) -> Dataset:
        needed = {r.id for r in dataset.select_labelled_or_tagged()}
        needed |= {r.id for r in select_to_learn_from(dataset, choose_learn_from(self._requested))}
        return dataset.select(lambda recording: recording.id in needed)

    def select_scorable(self, test: Dataset) -> Dataset:
        return test.select_labelled_or_tagged()

    def prepare(
        self, train: Dataset, test: Dataset | None, earlier: Mapping[str, Any] | None = None
    ) -> PreparedFold:
        requested = self._requested
        if earlier is not None:  # a run from before there was the setting used timelines alone
            learn_from = earlier.get("learn_from", "timelines")
            requested = dataclasses.replace(requested, learn_from=learn_from)
        sides = [*train.select_labelled_or_tagged(), *(test or ())]
        train.with_recordings(sides or train).check_features()
        if self._hiding is not None:
            train = hide_labels(train, self._hiding, requested.seed)
        # A fold may take other unlabelled videos than the whole dataset would.
        wanted = select_to_learn_from(train, choose_learn_from(requested))
        train = extract_needed(train, wanted, self.device)
        report_covered_tags(train)
        init = self.init.read_segmenter(train.fold_number) if self.init else None
        prepared = prepare_segmenter(requested, train, pick_device(self.device), init=init)
        parts = "{model} ({loss} loss, {decoder} decoder)".format(**self.settings)
        return PreparedFold(
            train=train,
            fits={None: prepared},
            notes={
                "settings_used": dataclasses.asdict(prepared.settings),
                "labels_used": prepared.counts,
                "held_out": [recording.id for recording in test or ()],
            },
            learnt_from=prepared.metadata.trained_on,
            labels=describe_labels(prepared.counts, prepared.metadata.tag_delay),
            description=f"causal {parts}" if self._requested.causal else parts,
        )

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        return score_together([self], test, folder, folder if keep_output else None)[0]


def keep_earlier_default(settings: Mapping[str, Any], run: RunFolder) -> dict[str, Any]:
    """Name the model of a run that began when that was the default, so that its command goes on."""
    is_open = not settings.keys() & {"model", "loss", "decoder"}
    if is_open and run.read_settings_used({"model": FIRST_DEFAULT}) is not None:
        notice(f"{run.path} was begun with the model {FIRST_DEFAULT}, and keeps it.")
        return {**settings, "model": FIRST_DEFAULT}
    return dict(settings)


def score_together(
    jobs: Sequence[SegmentationJob], test: Dataset, folder: Path, output: Path | None = None
) -> list[dict[str, Any]]:
    """The scores of jobs that share the model in `folder`, which reads each recording once."""
    segmenter = load_fitted(folder / MODEL, jobs[0].device)
    assert isinstance(segmenter, FittedSegmenter)
    protocol = Protocol(background=test.background)
    decodings = [(job.settings["decoder"], job.settings["decoder_options"]) for job in jobs]
    return _score_decodings(segmenter, test, decodings, protocol, output, departures=True)


def score_segmenter(
    segmenter: FittedSegmenter,
    test: Dataset,
    protocol: Protocol,
    *,
    decoder: str | None = None,
    departures: bool = True,
) -> dict[str, Any]:
    """Its scores beside the trivial baseline's, with those of each class and transition."""
    decodings = [segmenter.choose_decoder(decoder)]
    return _score_decodings(segmenter, test, decodings, protocol, None, departures=departures)[0]


def _score_decodings(
    segmenter: FittedSegmenter,
    test: Dataset,
    decodings: Sequence[Decoding],
    protocol: Protocol,
    output: Path | None,
    *,
    departures: bool,
) -> list[dict[str, Any]]:
    """Timelines give the full scores, and tags the share of them that are right."""
    of_tags = score_segmenter_on_tags(segmenter, test, decodings)
    if not (labelled := test.select_labelled()):
        return of_tags
    results = _score_timelines(
        segmenter, labelled, decodings, protocol, output, departures=departures
    )
    for result, more in zip(results, of_tags, strict=False):
        for side in ("scores", "baseline"):
            result[side]["tags"] = more[side]["tags"]
    return results


def _score_timelines(
    segmenter: FittedSegmenter,
    test: Dataset,
    decodings: Sequence[Decoding],
    protocol: Protocol,
    output: Path | None,
    *,
    departures: bool,
) -> list[dict[str, Any]]:
    inputs = [open_input(segmenter.metadata, recording, None) for recording in test]
    by_recording = [segmenter.decode(r, decodings) for r in track_recordings("Scoring", inputs)]
    predictions = [[one.labels for one in own] for own in zip(*by_recording, strict=True)]
    classes = tuple(dict.fromkeys((*segmenter.metadata.classes, *test.classes)))
    truth = [
        fit_to_length(recording.frame_labels(classes), len(labels))
        for recording, labels in zip(test, predictions[0], strict=True)
    ]
    results = [_score(segmenter, test, own, protocol, output) for own in predictions]
    for result, decoded in zip(results, zip(*by_recording, strict=True), strict=True):
        result["scores"]["confidence"] = _score_confidence(segmenter, decoded, truth)
    if departures:
        idle = {index for index, name in enumerate(classes) if name in test.background}
        edited = _run_edit_test(segmenter, inputs, truth, idle, decodings, predictions)
        for result, scores in zip(results, edited, strict=True):
            result["scores"]["departures"] = scores
    return results


def _score_confidence(
    segmenter: FittedSegmenter, decoded: Sequence[FrameLabels], truth: Sequence[Indices]
) -> dict[str, float | None]:
    """Hold the predicted segments' confidence against how often most of a segment is right."""
    judged = (judge_segments(one.labels, true) for one, true in zip(decoded, truth, strict=True))
    is_known, is_right = map(np.concatenate, zip(*judged, strict=True))
    if not is_known.any():
        return dict.fromkeys(("stated", "right", "calibration_error"))
    stated = np.concatenate([segmenter.state.calibration.rate(one) for one in decoded])[is_known]
    return {
        "stated": 100 * float(stated.mean()),
        "right": 100 * float(is_right[is_known].mean()),
        "calibration_error": calibration_error(stated, is_right[is_known]),
    }


def _run_edit_test(
    segmenter: FittedSegmenter,
    inputs: Sequence[Recording],
    truth: Sequence[Indices],
    idle: Collection[int],
    decodings: Sequence[Decoding],
    predictions: Sequence[Sequence[Indices]],
) -> list[dict[str, float | None]]:
    def relabel(index: int, frames: Indices) -> list[Indices]:
        edited = Recording(inputs[index].id, read_frames(inputs[index])[frames])
        return [one.labels for one in segmenter.decode(edited, decodings)]

    context = measure_margin(
        segmenter.network, segmenter.settings.stride, segmenter.state.constants
    )
    return score_departures(truth, predictions, relabel, idle, context)


def _on_label_frames(
    recording: Recording, predicted: Indices, classes: Sequence[str]
) -> tuple[Indices, Indices]:
    """Truth and prediction for each frame of groundTruth, or else of the features."""
    if (own := recording.label_frames) is None:
        truth = recording.untrimmed_labels(classes)
        return truth, fit_to_length(predicted, len(truth))
    frames = np.minimum((own.middles * recording.rate).astype(np.int64), len(predicted) - 1)
    return own.timeline.to_indices(own.rate, classes), predicted[frames]


def _save_predictions(
    folder: Path, test: Dataset, pairs: Sequence[tuple[Indices, Indices]], classes: Sequence[str]
) -> None:
    outcomes = []
    for recording, (truth, predicted) in zip(test, pairs, strict=True):
        lines = "".join(f"{classes[index]}\n" for index in predicted.tolist())
        write_text(folder / PREDICTIONS / f"{recording.id}.txt", lines)
        spans = spans_of(truth, classes), spans_of(predicted, classes)
        outcomes.append(Outcome(recording.id, scored_fps(recording), len(truth), *spans))
    write_outcomes(folder, outcomes)


def _score_rare_transitions(transitions: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Give the mean accuracy of the test set's transitions that have under the mean frames."""
    mean = fmean(one["frames"] for one in transitions)
    rare = [one["accuracy"] for one in transitions if one["frames"] < mean]
    return {"accuracy": fmean(rare) if rare else None}


def _score(
    segmenter: FittedSegmenter,
    test: Dataset,
    predicted: Sequence[Indices],
    protocol: Protocol,
    output: Path | None,
) -> dict[str, Any]:
    metadata = segmenter.metadata
    unsampled = (n for r in test if r.label_frames for n in r.label_frames.timeline.labels)
    classes = tuple(dict.fromkeys((*metadata.classes, *test.classes, *unsampled)))
    pairs = [
        _on_label_frames(r, labels, classes) for r, labels in zip(test, predicted, strict=True)
    ]
    truth, predicted = [true for true, _ in pairs], [labels for _, labels in pairs]
    if output is not None:
        _save_predictions(output, test, pairs, classes)

    train_frames = metadata.frames_by_class
    common: dict[str, Any] = {
        "classes": classes,
        "protocol": protocol,
        "train_frames": train_frames if any(metadata.class_frames) else None,
        "tail": test.options.tail,
    }
    scores = score_segmentation(truth, predicted, details=True, **common)
    details = {name: scores.pop(name) for name in ("classes", "transitions")}
    scores["rare_transitions"] = _score_rare_transitions(details["transitions"])
    rates = [rate for rate in map(scored_fps, test) if rate]
    if segmenter.settings.causal and len(rates) == len(test):
        idle = {index for index, name in enumerate(classes) if name in protocol.background}
        scores["delay"] = step_delays(truth, predicted, idle, rates)
    counts = (
        train_frames if any(metadata.class_frames) else test.frame_counts()
    )  # an imported model
    commonest = classes.index(max(counts, key=lambda name: counts[name]))
    baseline = score_segmentation(truth, [np.full(len(y), commonest) for y in truth], **common)
    return {"scores": scores, "baseline_name": "commonest class", "baseline": baseline, **details}
