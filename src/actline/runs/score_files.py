"""Scores anyone's predictions, from files. Nothing here needs torch."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from actline.data.assembly101 import assembly101_root
from actline.data.dataset import Dataset
from actline.data.faults import Faults
from actline.data.label_files import Labels, dataset_label_files, file_id, label_files, labels_by_id
from actline.data.lengths import TOLERATED_FRAMES, length_mismatch, report_early_ends
from actline.data.options import DataOptions
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.files import unreadable
from actline.formats import read_file
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.frame_spans import Forecasts, is_forecast_table, read_forecasts
from actline.formats.source import open_sources
from actline.metrics.anticipation import window
from actline.metrics.segmentation import Protocol, Scores, score_segmentation
from actline.runs.score_forecasts import score_forecasts
from actline.timeline import Indices, frame_count, rate_needed, with_gaps_labelled

Truths = Mapping[str, Path | Labels | Annotation]  # a path is a file that nothing needs read


def score_files(
    truth: Path,
    predicted: Path,
    options: DataOptions,
    protocol: Protocol,
    *,
    dataset: Dataset | None = None,
    train_frames: Mapping[str, int] | None = None,
    covered_only: bool = False,
    recording: str | None = None,
) -> Scores:
    """Two files, two folders, or a folder and a table of forecasts.

    `dataset` knows each recording's length, which a table of segments doesn't state.
    """
    for path in (truth, predicted):
        if not path.exists():
            raise unreadable(path, FileNotFoundError())
    if predicted.is_file() and is_forecast_table(open_sources(predicted, None)[0].text):
        forecasts = _of_recording(read_forecasts(predicted), recording)
        forecast_ids = list(dict.fromkeys(name for cell in forecasts.values() for name in cell))
        true_files = _truths(truth, dataset, forecast_ids, options)
        names = _paired(true_files, forecast_ids, truth, predicted)
        annotations = {name: _read(true_files[name], options) for name in names}
        lengths = {r.id: r._n_label_frames for r in dataset or ()}
        return _score_forecast_table(
            annotations, forecasts, predicted, options, lengths, covered_only
        )

    pairs = [
        (_read(true, options), _read_prediction(guess, options))
        for true, guess in _matched(truth, predicted, dataset, options, recording)
    ]
    classes = _classes([annotation for pair in pairs for annotation in pair], options)
    _check_vocabulary(pairs, options, truth, predicted)
    sized = list(zip(pairs, _lengths(pairs, options), strict=True))
    for side in (0, 1):
        tables = [(pair[side], n) for pair, n in sized if not pair[side].per_frame]
        ended = [(a, n) for a, n in tables if a.timeline and a.unfinished is None]
        report_early_ends({str(a.path): (_length(a, options), n) for a, n in ended})
    return score_segmentation(
        [_frames(true, n, classes, options) for (true, _), n in sized],
        [_frames(guess, n, classes, options) for (_, guess), n in sized],
        classes=classes,
        protocol=protocol,
        train_frames=train_frames,
        tail=options.tail,
    )


def _matched(
    truth: Path,
    predicted: Path,
    dataset: Dataset | None,
    options: DataOptions,
    recording: str | None,
) -> list[tuple[Path | Labels | Annotation, Labels]]:
    """Each prediction, after its truth."""
    if truth.is_file() and predicted.is_file():
        true, guess = (read_file(path, options.fps) for path in (truth, predicted))
        if recording is not None or not (true.entries[1:] or guess.entries[1:]):
            # A file of one recording needs no name to be paired.
            chosen = [f.entry(recording if f.entries[1:] else None) for f in (true, guess)]
            return [(Labels(true, chosen[0]), Labels(guess, chosen[1]))]
    true_names = {file_id(path) for path in _label_files(truth)}
    guesses = labels_by_id(_label_files(predicted), true_names, options.fps, Faults())
    if recording is not None:
        if recording not in guesses:
            raise InputError(
                f"{predicted} has no prediction for {recording!r}{suggestion(recording, guesses)}."
                f" Choose with --recording: {listed(guesses, 20)}."
            )
        guesses = {recording: guesses[recording]}
    true_files = _truths(truth, dataset, guesses, options)
    return [(true_files[n], guesses[n]) for n in _paired(true_files, [*guesses], truth, predicted)]


def _of_recording(forecasts: Forecasts, recording: str | None) -> Forecasts:
    return {
        cell: {name: spans for name, spans in by_name.items() if recording in (None, name)}
        for cell, by_name in forecasts.items()
    }


def _score_forecast_table(
    annotations: Mapping[str, Annotation],
    forecasts: Forecasts,
    table: Path,
    options: DataOptions,
    lengths: Mapping[str, int],
    covered_only: bool,
) -> Scores:
    classes = _classes(list(annotations.values()), options)
    labels = {}
    for name, annotation in annotations.items():
        n_frames = _length(annotation, options)
        if not annotation.per_frame:
            n_frames = lengths.get(name, n_frames)
        _check_cuts(forecasts, name, n_frames, table)
        labels[name] = _frames(annotation, n_frames, classes, options)
    return score_forecasts(labels, classes, forecasts, covered_only=covered_only, tail=options.tail)


def _check_cuts(forecasts: Forecasts, name: str, n_frames: int, table: Path) -> None:
    """Forecasts that start elsewhere were made for a recording of another length."""
    for cell, by_recording in forecasts.items():
        cut, _ = window(n_frames, *cell)
        start = by_recording[name][0].start if name in by_recording else 0
        if start and abs(start - cut) > TOLERATED_FRAMES:
            raise InputError(
                f"{table}: the forecast for {name} at observe {cell[0]:g} starts at frame {start}, "
                f"but the truth has {n_frames} frames and so is cut at {cut}. Check --fps; if the "
                "recording outlasts its annotations, name its dataset with --data."
            )


def _truths(
    truth: Path, dataset: Dataset | None, wanted: Collection[str], options: DataOptions
) -> Truths:
    if dataset is None or assembly101_root(truth) is None:
        paths = _label_files(truth)
        unread = {file_id(path): path for path in paths}
        if all(name in unread for name in wanted):  # else some file may hold many recordings
            paths = [path for path in paths if file_id(path) in wanted]
            unread = {name: path for name, path in unread.items() if name not in wanted}
        else:
            unread = {}
        return {**unread, **labels_by_id(paths, wanted, options.fps, Faults())}
    # Its label files count from the video's start, and each serves several views.
    return {
        r.id: Annotation(r._timeline, per_frame=True, path=r._label_file)
        for r in dataset
        if r._timeline
    }


def _label_files(path: Path) -> list[Path]:
    """A file, the files in a folder, or the label files of a dataset."""
    return [path] if path.is_file() else dataset_label_files(path) or label_files(path)


def _paired(true_files: Truths, names: list[str], truth: Path, predicted: Path) -> list[str]:
    if not names:
        raise InputError(f"{predicted} holds no predictions. Give one for each recording.")
    for name in names:
        if name not in true_files:
            raise InputError(
                f"{predicted} has a prediction for {name!r}, but {truth} has no truth for it"
                f"{suggestion(name, true_files)}. Name both alike, or remove the prediction; "
                "within a file of many recordings, choose with --recording."
            )
    if missing := sorted(true_files.keys() - set(names)):
        notice(
            f"Scoring {len(names)} of the {len(true_files)} recordings in {truth}. "
            f"There is no prediction for {listed(missing, 3)}."
        )
    return names


def _read(labels: Path | Labels | Annotation, options: DataOptions) -> Annotation:
    if isinstance(labels, Annotation):
        return labels
    assert isinstance(labels, Labels)
    annotation = labels.annotation(options.reading, ends_later=True)
    if options.fps is None and annotation.in_seconds:
        raise rate_needed(f"{annotation.path} is in seconds, so scoring it frame by frame")
    return annotation


def _read_prediction(labels: Labels, options: DataOptions) -> Annotation:
    """A model's one track is seldom named as the annotator's is."""
    has_one_track = len(labels.file.track_names()) == 1
    return _read(labels, dataclasses.replace(options, track=None) if has_one_track else options)


def _classes(annotations: Sequence[Annotation], options: DataOptions) -> list[str]:
    labels = {label for annotation in annotations for label in annotation.timeline.labels}
    return sorted(labels | ({options.gap_label} if options.gap_label else set()))


def _check_vocabulary(
    pairs: Sequence[tuple[Annotation, Annotation]], options: DataOptions, truth: Path, pred: Path
) -> None:
    true, guessed = (
        {n for a in side for n in a.timeline.labels} for side in zip(*pairs, strict=True)
    )
    if guessed and true and not guessed & true:
        notice(
            f"No label of {pred} ({listed(sorted(guessed), 3)}) is one of {truth} "
            f"({listed(sorted(true), 3)}). Is one in class numbers and the other in names?"
        )
    for label in {*options.background, *(options.tail or ())} - {*DataOptions.background}:
        if label not in true | guessed:
            notice(f"The label {label!r} is in none of the files{suggestion(label, true)}.")


def _length(annotation: Annotation, options: DataOptions) -> int:
    try:
        return frame_count(annotation.timeline.duration, options.fps or UNSTATED_FPS)
    except InputError as error:
        raise InputError(f"{annotation.path}: {error}") from None


def _lengths(pairs: Sequence[tuple[Annotation, Annotation]], options: DataOptions) -> list[int]:
    """The frames to score in each recording. A table of segments may end before its recording."""
    lengths, trimmed = [], []
    for true, predicted in pairs:
        n_true, n_predicted = _length(true, options), _length(predicted, options)
        stated = [n for a, n in ((true, n_true), (predicted, n_predicted)) if a.per_frame]
        lengths.append(min(stated, default=max(n_true, n_predicted)))
        if max(n_true, n_predicted) - lengths[-1] > TOLERATED_FRAMES:
            raise length_mismatch(str(true.path), n_true, str(predicted.path), n_predicted)
        if len(set(stated)) > 1:
            trimmed.append(f"{predicted.path} ({n_predicted} for {n_true})")
    if trimmed:
        notice(
            f"Truth and prediction differ by a frame or two in {counted(len(trimmed), 'recording')}"
            f", and are trimmed to the shorter: {listed(trimmed, 3)}."
        )
    return lengths


def _frames(
    annotation: Annotation, n_frames: int, classes: Sequence[str], options: DataOptions
) -> Indices:
    fps = options.fps or UNSTATED_FPS
    annotation = annotation.ended_at(n_frames / fps)
    if annotation.unfinished is not None:
        notice(f"{annotation.path}: nothing says when the last step ends, so it isn't scored.")
    timeline = annotation.timeline.until(n_frames / fps)
    if options.gap_label is not None and not annotation.partial:
        timeline = with_gaps_labelled(timeline, options.gap_label, fps)
    return timeline.to_indices(fps, classes)
