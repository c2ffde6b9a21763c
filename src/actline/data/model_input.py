"""Opens what a user gives a trained model, and checks it against the training data."""

import os
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from actline.data.feature_files import check_columns, feature_id, open_features, report_missing
from actline.data.features import Features, VideoFeatures
from actline.data.metadata import ModelMetadata
from actline.data.recording import Recording
from actline.data.videos import recorded_extraction
from actline.errors import InputError
from actline.files import StrPath, user_path
from actline.settings import Rate, check_value
from actline.video.probe import is_video, probe, report_hdr

Source = Recording | StrPath | ArrayLike


def open_input(
    metadata: ModelMetadata, source: Source, fps: float | None, *, check: bool = True
) -> Recording:
    """Open a recording, video, feature file or array as a recording that the model can read.

    A video's features are yet to be extracted.
    """
    assert metadata.feature_width is not None
    fps = check_value(fps, Rate | None, "`fps`")
    if isinstance(source, Recording):
        features, name, fps = source.feature_source, source.id, source.fps or fps
        if features is None:
            raise InputError(f"{name} has no features, and this model reads features.")
    elif isinstance(source, str | os.PathLike):
        features, name = _open_file(metadata, user_path(source)), feature_id(Path(source))
    else:
        # An array is (T, D) by convention; a file lies as the training files did.
        features = Features(source).turn_to(metadata.feature_width, time_first_if_square=True)
        name = "features"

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
    else:
        _check_shape(metadata, features)
        if check:
            features.check()
    recording = Recording(name, features, fps=metadata.check_rate(fps, features.name))
    if isinstance(source, Recording):
        recording.n_frames = source.n_frames
    return recording


def _open_file(metadata: ModelMetadata, path: Path) -> Features:
    assert metadata.feature_width is not None
    if is_video(path):
        made = metadata.require_extraction(str(path))
        video = probe(path)
        report_hdr([path] if video.is_hdr else [])
        return VideoFeatures(video, made)
    features = open_features(path)
    features.turn_to(metadata.feature_width, time_first_if_square=metadata.time_first)
    features.extraction = recorded_extraction(path.parent)
    report_missing([features])
    return features


def _check_shape(metadata: ModelMetadata, features: Features) -> None:
    if features.width != metadata.feature_width:
        raise InputError(
            f"{features.name} has the shape {features.stored_shape}, but the model takes "
            f"features {metadata.feature_width} wide. Use the extractor that it was trained with."
        )
    check_columns(features, metadata.feature_names, "the model was trained with")


def read_frames(recording: Recording) -> NDArray[Any]:
    """The features of a recording that is known to have them."""
    features = recording.features
    assert features is not None
    return features
