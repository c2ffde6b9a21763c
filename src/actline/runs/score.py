"""Scores anyone's predictions, from files. Nothing here needs torch."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actline.data.label_files import (
    Labels,
    assembly101_root,
    dataset_label_files,
    file_id,
    label_files,
    labels_by_id,
)
from actline.data.lengths import TOLERATED_FRAMES, length_mismatch, report_early_ends
from actline.data.options import DataOptions
from actline.errors import (
    Faults,
    InputError,
    format_count,
    format_list,
    log,
    notice,
    suggest_spelling,
)
from actline.files import unreadable
from actline.formats.annotation import UNSTATED_FPS, Annotation, report_alike
from actline.formats.frame_spans import Forecasts, is_forecast_table, read_forecasts
from actline.formats.reading import read_file
from actline.limits import check_totals
from actline.metrics.agreement import score_agreement
from actline.metrics.anticipation import score_forecasts, window
from actline.metrics.segmentation import Protocol, Scores, score_segmentation
from actline.timeline import Indices, frame_count, rate_needed, with_gaps_labelled, with_holes

if TYPE_CHECKING:  # so that scoring two files starts sooner
    from actline.data.dataset import Dataset


def score_predictions(
    truth: Path,
    predicted: Path,
    stated: Mapping[str, Any],
    rules: Mapping[str, Any],
    *,
    data: Path | None,
    fold: int | None,
    covered_only: bool,
    recording: str | None,
    output: Path | None = None,
    playable: bool = False,
) -> Scores:
    """Do `actline score`. `stated` are options on reading, and `rules` those of the `Protocol`."""
    if output is not None or playable:  # only then, so that scoring two files starts sooner
        from actline.reports.page import choose_output

        choose_output(output, [".html"], playable=playable)
    data = data or assembly101_root(truth)
    if fold is not None and data is None:
        raise InputError("`fold` chooses a fold of a dataset. Name the dataset with `data`.")
    if data is None:
        dataset = train_frames = None
        options = DataOptions.of(truth if truth.is_dir() else None, **stated)
    else:
        from actline.data.dataset import read_dataset

        dataset = read_dataset(data, stated)
        train, _ = dataset.fold(next(iter(dataset.folds), 1) if fold is None else fold)
        options, train_frames = dataset.options, train.frame_counts()
        if options.fps is None and not any(recording.label_frames for recording in dataset):
            options = dataclasses.replace(options, fps=dataset.fps)  # that of a run's predictions
    protocol = Protocol(background=options.background, **rules)

    return score_files(
        truth,
        predicted,
        options,
        protocol,
        train_frames=train_frames,
        dataset=dataset,
        covered_only=covered_only,
        recording=recording,
        output=output,
        playable=playable,
    )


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
    output: Path | None = None,
    playable: bool = False,
) -> Scores:
    """Two files, two folders, or a folder and a table of forecasts.

    `dataset` knows each recording's length, which a table of segments doesn't state. `output`
    is a page of the disagreements.
    """
    for path in (truth, predicted):
        if not path.exists():
            raise unreadable(path, FileNotFoundError())
    if predicted.is_file() and is_forecast_table(predicted):
        if output is not None:
            raise InputError(f"{predicted} holds forecasts, which get no page. Leave out `output`.")
        forecasts = {
            cell: {name: spans for name, spans in by_name.items() if recording in (None, name)}
            for cell, by_name in read_forecasts(predicted).items()
        }
        names = dict.fromkeys(name for cell in forecasts.values() for name in cell)
        annotations = read_truths(truth, predicted, names, dataset, options)
        lengths = {r.id: r.n_label_frames for r in dataset or ()}
        return _score_forecast_table(
            annotations, forecasts, predicted, options, lengths, covered_only
        )

    named = read_pairs(truth, predicted, dataset, options, recording)
    pairs = list(named.values())
    classes = _classes([annotation for pair in pairs for annotation in pair], options)
    report_alike(classes)
    _check_vocabulary(pairs, options, truth, predicted)
    sized = list(zip(pairs, _lengths(pairs, options), strict=True))
    check_totals(f"{truth} with {predicted}", len(classes), sum(n for _, n in sized))
    for side in (0, 1):
        tables = [(pair[side], n) for pair, n in sized if not pair[side].per_frame]
        ended = [(a, n) for a, n in tables if a.timeline and a.unfinished is None]
        report_early_ends({str(a.path): (_length(a, options), n) for a, n in ended})
    true, guessed = ([_frames(pair[i], n, classes, options) for pair, n in sized] for i in (0, 1))
    scores = score_segmentation(
        true,
        guessed,
        classes=classes,
        protocol=dataclasses.replace(protocol, gaps=options.gaps),
        train_frames=train_frames,
        tail=options.tail,
    ) | score_agreement(true, guessed, classes=classes)
    if output is not None:
        from actline.analysis.inputs import find_videos_of
        from actline.reports.disagreements import Compared, Disagreements
        from actline.reports.page import write_page

        videos = find_videos_of(
            {name: pair[0] for name, pair in named.items()}, dataset.path if dataset else None
        )
        compared = [*map(Compared, named, true, guessed, map(videos.get, named))]
        sides = "/".join(truth.parts[-2:]), "/".join(predicted.parts[-2:])
        found = Disagreements(sides, compared, classes, options.background, options.fps, scores)
        write_page(found.page(), output, playable=playable)
        log.info("The disagreements are in %s", output)
    return scores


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
                f"but the truth has {n_frames} frames and so is cut at {cut}. Check `fps`; if the "
                "recording outlasts its annotations, name its dataset with `data`."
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
            f"No label of {pred} ({format_list(sorted(guessed), 3)}) is one of {truth} "
            f"({format_list(sorted(true), 3)}). Is one in class numbers and the other in names?"
        )
    for label in {*options.background, *(options.tail or ())} - {*DataOptions.background}:
        if label not in true | guessed:
            notice(f"The label {label!r} is in none of the files{suggest_spelling(label, true)}.")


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
            "Truth and prediction differ by a frame or two in "
            f"{format_count(len(trimmed), 'recording')}, and are trimmed to the shorter: "
            f"{format_list(trimmed, 3)}."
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
    return with_holes(timeline, annotation.unlabelled).to_indices(fps, classes)


# --- Finds the truth that each prediction is scored against, and reads both.


def read_pairs(
    truth: Path,
    predicted: Path,
    dataset: "Dataset | None",
    options: DataOptions,
    recording: str | None,
) -> dict[str, tuple[Annotation, Annotation]]:
    """Each recording's prediction, after its truth."""
    if truth.is_file() and predicted.is_file():
        true = read_file(truth, options.fps, options.reading)
        guess = read_file(predicted, options.fps)
        if recording is not None or not (true.entries[1:] or guess.entries[1:]):
            # A file of one recording needs no name to be paired.
            a, b = (Labels(f, f.entry(recording if f.entries[1:] else None)) for f in (true, guess))
            return {recording or file_id(truth): (_read(a, options), _read_prediction(b, options))}
    true_names = {file_id(path) for path in _label_files(truth)}
    guesses = labels_by_id(_label_files(predicted), true_names, options.fps, Faults())
    if recording is not None:
        if recording not in guesses:
            raise InputError(
                f"{predicted} has no prediction for "
                f"{recording!r}{suggest_spelling(recording, guesses)}. Choose with `recording`: "
                f"{format_list(guesses, 20)}."
            )
        guesses = {recording: guesses[recording]}
    truths = read_truths(truth, predicted, guesses, dataset, options)
    return {name: (truths[name], _read_prediction(guesses[name], options)) for name in guesses}


def read_truths(
    truth: Path,
    predicted: Path,
    names: Collection[str],
    dataset: "Dataset | None",
    options: DataOptions,
) -> dict[str, Annotation]:
    """Those of the recordings that `predicted` names."""
    if dataset is not None and (held := dataset.find_truths(truth)):
        _check_paired(held, names, truth, predicted)
        return {name: held[name] for name in names}
    paths, unread = _label_files(truth), set()
    if (named := {file_id(path) for path in paths}).issuperset(names):  # else one may hold many
        paths, unread = [path for path in paths if file_id(path) in names], named - set(names)
    found = labels_by_id(paths, names, options.fps, Faults(), options.reading)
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
                f"{suggest_spelling(name, known)}. Name both alike, or remove the prediction; "
                "within a file of many recordings, choose with `recording`."
            )
    if missing := sorted(set(known) - set(names)):
        notice(
            f"Scoring {len(names)} of the {len(known)} recordings in {truth}. "
            f"There is no prediction for {format_list(missing, 3)}."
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
