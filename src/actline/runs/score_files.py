"""Scores anyone's predictions, from files. Nothing here needs torch."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from actline.data.lengths import TOLERATED_FRAMES, length_mismatch, report_early_ends
from actline.data.options import DataOptions
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.files import unreadable
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.frame_spans import Forecasts, is_forecast_table, read_forecasts
from actline.formats.labels import report_alike
from actline.limits import check_totals
from actline.metrics.anticipation import window
from actline.metrics.segmentation import Protocol, Scores, score_segmentation
from actline.runs.score_forecasts import score_forecasts
from actline.runs.score_pairs import read_pairs, read_truths
from actline.timeline import Indices, frame_count, with_gaps_labelled

if TYPE_CHECKING:  # so that scoring two files starts sooner
    from actline.data.dataset import Dataset


def score_files(
    truth: Path,
    predicted: Path,
    options: DataOptions,
    protocol: Protocol,
    *,
    dataset: "Dataset | None" = None,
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
    if predicted.is_file() and is_forecast_table(predicted):
        forecasts = {
            cell: {name: spans for name, spans in by_name.items() if recording in (None, name)}
            for cell, by_name in read_forecasts(predicted).items()
        }
        names = dict.fromkeys(name for cell in forecasts.values() for name in cell)
        annotations = read_truths(truth, predicted, names, dataset, options)
        lengths = {r.id: r._n_label_frames for r in dataset or ()}
        return _score_forecast_table(
            annotations, forecasts, predicted, options, lengths, covered_only
        )

    pairs = read_pairs(truth, predicted, dataset, options, recording)
    classes = _classes([annotation for pair in pairs for annotation in pair], options)
    report_alike(classes)
    _check_vocabulary(pairs, options, truth, predicted)
    sized = list(zip(pairs, _lengths(pairs, options), strict=True))
    check_totals(f"{truth} with {predicted}", len(classes), sum(n for _, n in sized))
    for side in (0, 1):
        tables = [(pair[side], n) for pair, n in sized if not pair[side].per_frame]
        ended = [(a, n) for a, n in tables if a.timeline and a.unfinished is None]
        report_early_ends({str(a.path): (_length(a, options), n) for a, n in ended})
    return score_segmentation(
        [_frames(true, n, classes, options) for (true, _), n in sized],
        [_frames(guess, n, classes, options) for (_, guess), n in sized],
        classes=classes,
        protocol=dataclasses.replace(protocol, gaps=options.gaps),
        train_frames=train_frames,
        tail=options.tail,
    )


def _score_forecast_table(
    annotations: Mapping[str, Annotation],
    forecasts: Forecasts,
    table: Path,
    options: DataOptions,
    lengths: Mapping[str, int],
    covered_only: bool,
) -> Scores:
    classes = _classes(list(annotations.values()), options)
    spans = (span for cell in forecasts.values() for own in cell.values() for span in own)
    report_alike([*classes, *(span.label for span in spans)])
    sizes = {name: _length(annotation, options) for name, annotation in annotations.items()}
    sizes |= {n: lengths[n] for n, a in annotations.items() if n in lengths and not a.per_frame}
    check_totals(f"The truth of {table}", len(classes), sum(sizes.values()))
    for name, n_frames in sizes.items():
        _check_cuts(forecasts, name, n_frames, table)
    labels = {name: _frames(annotations[name], n, classes, options) for name, n in sizes.items()}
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
