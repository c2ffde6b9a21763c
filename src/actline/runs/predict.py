"""What `actline segment` does: files in, and timelines out as files or a page."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actline import run_folder
from actline.analysis.inputs import Labelled
from actline.analysis.reference import learn_from_model
from actline.data.feature_files import feature_files
from actline.data.label_files import LABEL_FOLDERS
from actline.data.metadata import CONFIG, WEIGHTS, ModelMetadata
from actline.data.model_input import group_paths, open_input
from actline.data.recording import Recording
from actline.data.stream_files import list_stream_inputs
from actline.data.videos import find_videos, is_own_rate, report_broken
from actline.errors import InputError, format_count, log, notice
from actline.extraction import extract_features
from actline.files import read_bytes, visible_files, write_bytes
from actline.formats.annotation import Annotation
from actline.formats.catalogue import WRITABLE
from actline.formats.saving import (
    check_from_name,
    format_to_write,
    looks_like_a_file,
    write_annotation,
    write_annotations,
)
from actline.reports.page import SUFFIXES, check_playable, write_page
from actline.reports.review import Review
from actline.run_folder import TIMELINES
from actline.runs.load import load
from actline.segment.inference import FittedSegmenter, Prediction
from actline.settings import choose
from actline.timeline import Segment, Timeline, frame_at, rate_needed
from actline.video.probe import BrokenVideo, Video, is_video, picture_edges, with_media_facts


class SegmentedFiles(NamedTuple):
    metadata: ModelMetadata
    recordings: list[Recording]
    predictions: list[Prediction]
    broken: Collection[str]  # the files that could not be read


def segment_files(
    model: Path,
    inputs: Sequence[Path],
    output: Path | None,
    *,
    to: str | None,
    from_name: str | None,
    decoder: str | None,
    fold: int | None,
    fps: float | None,
    device: str,
    playable: bool = False,
    lag: float | None = None,
) -> SegmentedFiles:
    """Label videos, feature files or folders of them, and write the timelines to `output`."""
    if to is not None and output is None:
        raise InputError("`to` chooses the format of `output`, which is missing. Add `output` OUT.")
    check_from_name(from_name, to)
    loaded = load(model, fold=fold, device=device).fitted
    segmenter = loaded if isinstance(loaded, FittedSegmenter) else loaded.segmenter
    if segmenter is None:
        raise InputError(
            f"{model} is a forecaster that holds no segmenter. Use `actline forecast`, or give a "
            "segmenter."
        )
    metadata = segmenter.metadata
    opened = Inputs(inputs, metadata, fps)

    # Whatever can be refused is, before an extraction that may take hours.
    paths: dict[str, Path] = {}
    n_inputs = len(opened.recordings) + len(opened.broken)
    is_page = output is not None and _is_page(output, to)
    check_playable(playable, is_page=is_page)
    if output is not None and opened.recordings and not is_page:
        paths = output_paths(output, opened.recordings, to, n_inputs)
        opened.check_spared_by(paths.values())
    segmenter = segmenter.with_lag(lag, decoder)
    segmenter.choose_decoder(decoder)
    opened.extract(device)

    recordings = opened.recordings
    predictions = [segmenter.predict(recording, decoder) for recording in recordings]
    timelines = [prediction.timeline for prediction in predictions]
    if output is not None:
        videos = opened.videos()
        if is_page and recordings:
            labelled = [
                Labelled(recording.id, timeline, recording.fps is None, video)
                for recording, timeline, video in zip(recordings, timelines, videos, strict=True)
            ]
            procedure = learn_from_model(metadata, {"fps": recordings[0].fps})
            review = Review(
                model.resolve().name, labelled, metadata.classes, metadata.background, procedure
            )
            write_page(review.page(), output, playable=playable)
        elif n_inputs > 1 and output in paths.values():
            named = zip(recordings, timelines, strict=True)
            write_annotations([Annotation(t, recording=r.id) for r, t in named], output)
        else:
            for recording, timeline, video in zip(recordings, timelines, videos, strict=True):
                path = paths[recording.id]
                write_prediction(timeline, recording, video, metadata, path, to, fps, from_name)
        log.info("Wrote %s to %s", format_count(len(timelines), "timeline"), output)
    return SegmentedFiles(metadata, recordings, predictions, opened.broken)


def _is_page(output: Path, to: str | None) -> bool:
    is_page = output.suffix.lower() in SUFFIXES and not output.is_dir()
    if is_page and to is not None:
        raise InputError(
            f"`to='{to}'` writes annotation files, and {output} is a page. Change either."
        )
    return is_page


def describe_prediction(recording: Recording, prediction: Prediction) -> dict[str, Any]:
    """Give a recording's entry in what `segment --json` prints."""

    def place(segment: Segment) -> dict[str, Any]:
        return {
            "start": recording.fps and segment.start,
            "end": recording.fps and segment.end,
            "start_frame": frame_at(segment.start, recording.rate),
            "end_frame": frame_at(segment.end, recording.rate),
        }

    return {
        "id": recording.id,
        "fps": recording.fps,
        "clock_start": recording.feature_source.clock_start if recording.feature_source else 0,
        "segments": [
            {"label": s.label, **place(s), "confidence": s.confidence} for s in prediction.timeline
        ],
        "unfamiliar": [place(stretch) for stretch in prediction.unfamiliar],
    }


# --- The files that `segment` is given, of which some may be unreadable.


class Inputs:
    def __init__(self, paths: Sequence[Path], metadata: ModelMetadata, fps: float | None) -> None:
        self.broken: dict[str, InputError] = {}
        self._opened: list[tuple[list[Path], Recording]] = []
        files = [file for path in paths for file in _list_inputs(path, metadata)]
        for _, own in group_paths(metadata, files):
            try:
                self._opened.append((own, open_input(metadata, own, fps)))
            except InputError as error:
                self.broken[str(own[0])] = error
        if not self._opened and not all(isinstance(e, BrokenVideo) for e in self.broken.values()):
            raise next(iter(self.broken.values()))  # they probably share its cause

    @property
    def recordings(self) -> list[Recording]:
        return [recording for _, recording in self._opened]

    def check_spared_by(self, outputs: Iterable[Path]) -> None:
        """Features may be a .csv or a .txt, as timelines are."""
        inputs = {_identity(file) for files, _ in self._opened for file in files}
        for path in outputs:
            if path.exists() and _identity(path) in inputs:
                raise InputError(f"{path} is an input, which would be lost. Change `output`.")

    def extract(self, device: str) -> None:
        """Make the videos' features, and leave out those that then turn out broken."""
        self.broken |= extract_features(
            (recording.feature_source for recording in self.recordings), device
        )
        self._opened = [
            (files, recording)
            for files, recording in self._opened
            if self.broken.keys().isdisjoint(map(str, files))
        ]
        if not self._opened and len(self.broken) == 1:
            raise next(iter(self.broken.values()))
        report_broken([str(error) for error in self.broken.values()])

    def videos(self) -> list[Path | None]:
        """Each video itself, or that of a dataset's feature file, for a tool or a page to open."""
        files = [(max(own, key=is_video).absolute(), r.id) for own, r in self._opened]
        folders = {file.parent for file, _ in files if file.parent.name == "features"}
        beside = {folder: find_videos(folder.parent) for folder in folders}
        return [
            file if is_video(file) else beside.get(file.parent, {}).get(id) for file, id in files
        ]


def _identity(path: Path) -> tuple[int, int]:
    """The same under any name: a link's, or in another case."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _list_inputs(path: Path, metadata: ModelMetadata) -> list[Path]:
    """Of a folder, its videos, since annotations may lie beside them; or else its features."""
    if not path.is_dir():
        return [path]
    specs = metadata.stream_specs
    if specs[1:] and (found := list_stream_inputs(path, (spec.name for spec in specs))):
        return found
    inside = visible_files(path)
    if found := [*filter(is_video, inside)] or [*feature_files(inside).values()]:
        return found
    for part in (path / "videos", path / "features"):
        if part.is_dir():
            raise InputError(f"{path} is a dataset. Give {part}.")
    raise InputError(f"{path} holds no video or feature file. Give some, or their folder.")


# --- Where and how `segment` writes its timelines.


_CORRECTED_IN_PLACE = ("elan", "boris")
# What runs and models store under a suffix that timelines have too.
_STORED = (
    *(
        CONFIG,
        "orders.json",  # of runs from before models kept their timelines
        TIMELINES,
        run_folder.RUN,
        run_folder.RESULTS,
        run_folder.SCORES,
        run_folder.HISTORY,
    ),
    *(run_folder.FORECASTS, run_folder.CLOCK_FORECASTS),
)


def output_paths(
    output: Path, recordings: Sequence[Recording], to: str | None, n_inputs: int
) -> dict[str, Path]:
    has_rate = recordings[0].fps is not None
    chosen = choose("format to write", to or ("csv" if has_rate else "frames"), WRITABLE)
    if output.is_dir() or not (output.suffix[1:].isalpha() or looks_like_a_file(output)):
        paths = [output / f"{recording.id}{chosen.suffix}" for recording in recordings]
    elif n_inputs > 1 and format_to_write(output, to) != "csv":
        raise InputError(
            f"{output} can hold one timeline, not {n_inputs}. Give a folder, or a .csv file."
        )
    else:
        paths = [output] * len(recordings)
    if len({recording.id for recording in recordings}) < len(recordings):
        raise InputError("Two inputs have the same name, and so one output. Give them separately.")
    for path in paths:
        if path.exists() and path.resolve().parent.name in LABEL_FOLDERS:
            raise InputError(
                f"{path} holds a dataset's labels, which would be lost. Change `output`."
            )
        if path.exists() and _is_stored(path.resolve()):
            raise InputError(
                f"{path} belongs to a model or a run, and would be lost. Change `output`."
            )
    if format_to_write(paths[0], to) != "frames" and not has_rate:
        raise rate_needed(f"Writing seconds to {output}")
    return {recording.id: path for recording, path in zip(recordings, paths, strict=True)}


def _is_stored(path: Path) -> bool:
    if path.name not in _STORED and path.parent.name != run_folder.PREDICTIONS:
        return False
    in_a_run = any(run_folder.RunFolder(parent).exists for parent in path.parents[:3])
    return in_a_run or path.with_name(WEIGHTS).exists()


def write_prediction(
    timeline: Timeline,
    recording: Recording,
    media: Path | None,
    metadata: ModelMetadata,
    path: Path,
    to: str | None,
    fps: float | None,
    from_name: str | None = None,
) -> None:
    """A video's frames are counted as they are when read: at `fps`, as in training, or its own."""
    format, rate = format_to_write(path, to), recording.fps
    for features in recording.feature_source.videos[:1] if recording.feature_source else ():
        stated = fps or metadata.label_fps
        rate = stated or round(features.video.fps, 6)
        if format == "frames" and is_own_rate(features.video, stated):
            timeline = _on_own_frames(timeline, features.video, rate)
    annotation = Annotation(
        timeline,
        counts_frames=recording.fps is None,
        recording=recording.id,
        media=() if media is None else (str(media),),
        from_name=from_name or metadata.track,
        classes=metadata.classes,
    )
    if format == "boris":
        annotation = with_media_facts(annotation)
    if format in _CORRECTED_IN_PLACE and path.is_file():
        _keep_a_copy(path)
    write_annotation(annotation, path, rate, to)


def _on_own_frames(timeline: Timeline, video: Video, rate: float) -> Timeline:
    """As if its frames came evenly at `rate`, which in a variable-rate video they don't."""
    edges = picture_edges(video)

    def even(time: float) -> float:
        return float(np.interp(time, edges, np.arange(len(edges)))) / rate

    return Timeline(dataclasses.replace(s, start=even(s.start), end=even(s.end)) for s in timeline)


def _keep_a_copy(path: Path) -> None:
    """The name ends in ~, so that no folder of annotations reads it."""
    names = (path.with_name(f"{path.name}.{number}~") for number in itertools.count(1))
    copy = next(name for name in names if not name.exists())
    write_bytes(copy, read_bytes(path))
    notice(f"{path} may hold corrections, so it is kept as {copy.name}.")
