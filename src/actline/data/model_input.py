"""Opens what a user gives a trained model, and checks it against the training data."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from actline.data.dataset import Dataset
from actline.data.feature_files import FeatureFile, feature_id, read_feature_file
from actline.data.features import Features, LoadedFeatures, VideoFeatures, as_array
from actline.data.metadata import ModelMetadata
from actline.data.recording import Recording
from actline.data.stream_files import group_inputs, shorten_name
from actline.data.stream_spec import StreamSpec
from actline.data.streams import assemble, follow_clock, place_files, report_missing, report_rates
from actline.data.videos import recorded_extraction
from actline.errors import InputError, format_list, notice
from actline.files import StrPath, user_path
from actline.formats.times import unit_of_unix_time
from actline.settings import Rate, check_value
from actline.video.probe import is_video, probe, report_hdr

Source = Recording | StrPath | Sequence[StrPath] | ArrayLike


def open_input(
    metadata: ModelMetadata, source: Source, fps: float | None, *, check: bool = True
) -> Recording:
    """Open a recording, an array, or a file of each stream as a recording that the model can read.

    A video's features are yet to be extracted.
    """
    assert metadata.feature_width is not None
    fps = check_value(fps, Rate | None, "`fps`")
    if isinstance(source, Recording):
        features, name, fps = source.feature_source, source.id, source.fps or fps
        if features is None:
            raise InputError(f"{name} has no features, and this model reads features.")
        features = _read_as_trained(metadata, features, fps)
    elif paths := _list_paths(source):
        (name, paths), *others = group_paths(metadata, paths)
        if others:
            raise InputError(
                f"The files are of several recordings ({name}, {others[0][0]}). Give one's."
            )
        features, is_timed = _open_files(metadata, paths, metadata.fps or fps)
        fps = metadata.fps or fps if is_timed else fps
        _report_late_clock(features)
    else:
        features, name = _open_array(metadata, as_array(source), metadata.fps or fps), "features"

    made = metadata.made_with
    if made and features.extraction and not made.gives_same_as(features.extraction):
        raise InputError(
            f"{features.name} is read with {features.extraction}, but the model was trained "
            f"with {made}, or other weights of it. Give the video itself, or extract it with "
            f"`actline extract DATA {made.flags}`."
        )
    if isinstance(features, VideoFeatures):
        made = metadata.require_extraction(features.name)
        features, fps = VideoFeatures(features.video, made), made.sample_fps
        features.holes = features.video.holes
    else:
        _check_shape(metadata, features)
        if check:
            features.check()
    recording = Recording(name, features, fps=metadata.check_rate(fps, features.name))
    if isinstance(source, Recording):
        recording.n_frames = min(source.n_frames, recording.n_frames)
    return recording


def group_paths(metadata: ModelMetadata, paths: Sequence[Path]) -> list[tuple[str, list[Path]]]:
    """Sort files into recordings: each one's id, and its file of each of the model's streams."""
    if len(specs := metadata.stream_specs) == 1:
        return [(feature_id(path), [path]) for path in paths]
    return list(group_inputs(paths, {spec.name: spec.is_video for spec in specs}).items())


def _list_paths(source: Any) -> list[Path]:
    items = source if isinstance(source, list | tuple) else [source]
    is_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return [user_path(item) for item in items] if is_paths else []


def read_as_trained(metadata: ModelMetadata, dataset: Dataset) -> Dataset:
    """The dataset, with the columns of its feature files that a trained model reads."""
    recordings = [copy.copy(recording) for recording in dataset]
    for own in recordings:
        if own.feature_source is not None:
            own.feature_source = _read_as_trained(metadata, own.feature_source, own.fps)
    return dataset.with_recordings(recordings)


def _read_as_trained(metadata: ModelMetadata, features: Features, fps: float | None) -> Features:
    """A dataset may have chosen other columns of a recording's files than the model did."""
    specs, own = metadata.stream_specs, features.streams
    if len(own) == len(specs) and all(map(StreamSpec.reads_as, own, specs)):
        return features
    if (
        features.paths
        and len(features.paths) == len(specs)
        and not isinstance(features, VideoFeatures)
    ):
        return _open_files(metadata, features.paths, fps or metadata.fps)[0]
    if specs[0].poses and features.as_read.width != metadata.feature_width and not features.videos:
        plain = features.as_read
        rows = plain.unfilled() if isinstance(plain, LoadedFeatures) else plain.frames()
        return _open_array(metadata, rows, fps or metadata.fps)
    return features


def _open_array(metadata: ModelMetadata, array: NDArray[Any], fps: float | None) -> Features:
    """An array is (T, D) by convention. It holds the model's features, or the poses behind them."""
    assert metadata.feature_width is not None
    spec, *others = metadata.stream_specs
    is_derived = array.ndim == 2 and spec.width != array.shape[1] == metadata.feature_width
    if others or spec.width is None or not (spec.poses or spec.fps) or is_derived:
        return Features(array).turn_to(metadata.feature_width, time_first_if_square=True)
    rows = LoadedFeatures("The feature array", array, is_nested=bool(spec.poses))
    files = [FeatureFile(rows.turn_to(spec.width, time_first_if_square=True))]
    return assemble(files, [spec], fps, place_files(files, [spec], fps))


def _open_files(
    metadata: ModelMetadata, paths: Sequence[Path], fps: float | None
) -> tuple[Features, bool]:
    """Give the features, and whether the files themselves brought them to the rate `fps`."""
    specs = metadata.stream_specs
    files = [_read_file(metadata, path, spec) for path, spec in zip(paths, specs, strict=True)]
    fps = made.sample_fps if (made := metadata.made_with) else fps
    for file, spec in zip(files, specs, strict=True):
        follow_clock(file, spec, spec.fps or fps)
        report_rates([file], spec.fps or fps, "the model's rate")
        report_missing([] if spec.poses else [file])
    features = assemble(files, specs, fps, place_files(files, specs, fps, metadata.origin))
    return features, bool(specs[1:] or specs[0].fps or files[0].clock)


def _read_file(metadata: ModelMetadata, path: Path, spec: StreamSpec) -> FeatureFile:
    if is_video(path):
        made = metadata.require_extraction(str(path))
        video = probe(path)
        report_hdr([path] if video.is_hdr else [])
        return FeatureFile(VideoFeatures(video, made))
    file = read_feature_file(path, may_lack_values=bool(spec.poses))
    if spec.width is not None:  # a file lies as the training files did
        file.features.turn_to(spec.width, time_first_if_square=metadata.time_first)
    file.features.extraction = recorded_extraction(path.parent)
    names = [shorten_name(own.name) for own in metadata.stream_specs]
    is_array = file.lines is None and not spec.poses
    if names[1:] and is_array and spec.width not in (None, file.features.width):
        raise InputError(
            f"{path} has the shape {file.features.stored_shape}, but the stream "
            f"{shorten_name(spec.name)!r} is {spec.width} wide. Give the files in the order "
            f"{format_list(names, 10)}."
        )
    return file


def _report_late_clock(features: Features) -> None:
    start = features.clock_start
    is_kept = start > 0 and any(spec.labels_on_clock for spec in features.streams)
    if start and not unit_of_unix_time(start) and not is_kept:
        notice(
            f"The clock of {features.name} starts at {start:g} s. Times count from its first row."
        )


def _check_shape(metadata: ModelMetadata, features: Features) -> None:
    is_extracted = not any(video.n_missing for video in features.videos)
    if is_extracted and features.width != metadata.feature_width:
        raise InputError(
            f"{features.name} has the shape {features.stored_shape}, but the model takes "
            f"features {metadata.feature_width} wide. Use the extractor that it was trained with."
        )


def read_frames(recording: Recording) -> NDArray[Any]:
    """The features of a recording that is known to have them."""
    features = recording.inputs
    assert features is not None
    return features
