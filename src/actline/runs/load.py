"""Loads a model from a model folder or a run."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from actline.data.metadata import ModelMetadata, read_config
from actline.data.options import FEATURE_OPTIONS
from actline.data.videos import recorded_extraction
from actline.devices import pick_device
from actline.errors import InputError, format_list, log
from actline.files import StrPath, user_path
from actline.forecast.fitting import FittedForecaster, load_forecaster
from actline.forecast.forecaster import Forecaster
from actline.run_folder import model_folders
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import Segmenter, load_segmenter
from actline.settings import Fraction, check_value
from actline.video.probe import is_video


def load(
    path: StrPath,
    *,
    fold: int | None = None,
    observe: float | None = None,
    device: str = "auto",
    network: nn.Module | None = None,
) -> Segmenter | Forecaster:
    """Open a saved model.

    Args:
        path: A model folder that `save` wrote, or a run folder that `train` wrote.
        fold: Which fold's model to take from a run. By default it is the one fitted on all
            recordings, or else the first fold's.
        observe: Which observed fraction's forecaster to take, where a run has one for each. By
            default it is the largest.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        network: For a segmenter built on your own module, a module of the same shape to load the
            weights into. A saved model holds no code.

    Example:
        `timeline = actline.load("steps").predict("new.mp4")`
    """
    fold = check_value(fold, int | None, "fold")
    observe = check_value(observe, Fraction | None, "`observe`")
    if not isinstance(network, nn.Module | None):
        raise InputError(f"network= takes an nn.Module, not {network!r}. Build one, and pass it.")
    folders = model_folders(path := user_path(path), fold)
    if observe is not None and (len(folders) > 1 or folders[0].parent.name.startswith("observe-")):
        by_fraction = {folder.parent.name.removeprefix("observe-"): folder for folder in folders}
        if f"{observe:g}" not in by_fraction:
            raise InputError(
                f"{path} has no model for `observe={observe:g}`. It has: "
                f"{format_list(by_fraction)}."
            )
        folders = [by_fraction[f"{observe:g}"]]
    if folders[-1] != path:
        log.info("Using the model in %s", folders[-1])
    fitted = load_fitted(folders[-1], device, network)
    return (Segmenter if isinstance(fitted, FittedSegmenter) else Forecaster).wrap(fitted)


def open_model(
    model: Segmenter | Forecaster | StrPath, *, fold: int | None, device: str
) -> Segmenter | Forecaster:
    """Give the model itself, or load the one that a path names."""
    if isinstance(model, str | os.PathLike):
        return load(model, fold=fold, device=device)
    if not isinstance(model, Segmenter | Forecaster):
        raise InputError(
            f"Got a {type(model).__name__} for the model. Give a trained one, or its folder."
        )
    if fold is not None:
        raise InputError(
            "`fold` chooses among the models of a run. Give its folder, or leave it out."
        )
    return model


def load_fitted(
    folder: Path, device: str, network: nn.Module | None = None
) -> FittedSegmenter | FittedForecaster:
    config = read_config(folder)
    if config.kind == FittedSegmenter.kind:
        return load_segmenter(config, pick_device(device), network)
    if config.kind == FittedForecaster.kind:
        if network is not None:
            raise InputError(f"{folder} holds one of actline's networks. Leave out network=.")
        return load_forecaster(config, pick_device(device))
    raise InputError(f"{folder} holds a {config.kind!r}, which this actline lacks. Upgrade it.")


def parse_fold_number(fold: str) -> int:
    if not fold.isdecimal() or len(fold) > 100:  # int refuses thousands of digits
        raise InputError(f"`fold` must be a number, all or none, not {fold!r}.")
    return int(fold)


def feature_options(metadata: ModelMetadata) -> dict[str, Any]:
    """The options under which a dataset's feature files give what the model reads."""
    return {name: metadata.reading[name] for name in FEATURE_OPTIONS if name in metadata.reading}


def video_options(data: Path, metadata: ModelMetadata) -> dict[str, Any]:
    """How the model reads videos, if it and the dataset both come from videos."""
    if "sample_fps" in metadata.reading and (
        any(map(is_video, (data / "videos").rglob("*"))) or recorded_extraction(data / "features")
    ):
        made = metadata.made_with.options if metadata.made_with else {}
        return made | {name: metadata.reading[name] for name in ("extractor", "sample_fps")}
    return {}
