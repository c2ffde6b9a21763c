"""Where and how `segment` writes its timelines."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from actline.data.label_files import LABEL_FOLDERS
from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.errors import InputError, notice
from actline.files import read_bytes, write_bytes
from actline.formats import WRITABLE
from actline.formats.annotation import Annotation
from actline.formats.saving import format_to_write, looks_like_a_file, write_annotation
from actline.runs import folder
from actline.runs.orders import ORDERS
from actline.runs.outcomes import TIMELINES
from actline.settings import choose
from actline.timeline import Timeline, rate_needed
from actline.training.card import Card
from actline.training.model_folder import CONFIG, WEIGHTS
from actline.video.probe import Video, picture_edges, with_media_facts

_CORRECTED_IN_PLACE = ("elan", "boris")
# What runs and models store under a suffix that timelines have too.
_STORED = (
    *(CONFIG, ORDERS, TIMELINES, folder.RUN, folder.RESULTS, folder.SCORES, folder.HISTORY),
    *(folder.FORECASTS, folder.CLOCK_FORECASTS),
)


def output_paths(
    output: Path, recordings: Sequence[Recording], to: str | None, n_broken: int
) -> dict[str, Path]:
    has_rate = recordings[0].fps is not None
    chosen = choose("format to write", to or ("csv" if has_rate else "frames"), WRITABLE)
    if output.is_dir() or not (output.suffix[1:].isalpha() or looks_like_a_file(output)):
        paths = [output / f"{recording.id}{chosen.suffix}" for recording in recordings]
    elif (n_inputs := len(recordings) + n_broken) > 1:
        raise InputError(f"{output} can hold one timeline, not {n_inputs}. Give a folder.")
    else:
        paths = [output]
    if len(set(paths)) < len(paths):
        raise InputError("Two inputs have the same name, and so one output. Give them separately.")
    for path in paths:
        if path.exists() and path.resolve().parent.name in LABEL_FOLDERS:
            raise InputError(f"{path} holds a dataset's labels, which would be lost. Change -o.")
        if path.exists() and _is_stored(path.resolve()):
            raise InputError(f"{path} belongs to a model or a run, and would be lost. Change -o.")
    if format_to_write(paths[0], to) != "frames" and not has_rate:
        raise rate_needed(f"Writing seconds to {output}")
    return {recording.id: path for recording, path in zip(recordings, paths, strict=True)}


def _is_stored(path: Path) -> bool:
    if path.name not in _STORED and path.parent.name != folder.PREDICTIONS:
        return False
    in_a_run = any(folder.RunFolder(parent).exists for parent in path.parents[:3])
    return in_a_run or path.with_name(WEIGHTS).exists()


def write_prediction(
    timeline: Timeline,
    recording: Recording,
    media: Path | None,
    card: Card,
    path: Path,
    to: str | None,
    fps: float | None,
    from_name: str | None = None,
) -> None:
    """A video's frames are counted as they are when read: at `fps`, as in training, or its own."""
    format, rate = format_to_write(path, to), recording.fps
    if isinstance(features := recording._features, VideoFeatures):
        stated = fps or card.label_fps
        rate = stated or round(features.video.fps, 6)
        if format == "frames" and stated is None:
            timeline = _on_own_frames(timeline, features.video, rate)
    annotation = Annotation(
        timeline,
        counts_frames=recording.fps is None,
        recording=recording.id,
        media=() if media is None else (str(media),),
        from_name=from_name or card.track,
        classes=card.classes,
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
