"""Loads a model from a model folder or a run."""

from pathlib import Path

from torch import nn

from actline.errors import InputError, listed, log
from actline.files import StrPath, user_path
from actline.forecast.forecaster import Forecaster
from actline.runs.folder import RunFolder
from actline.segment.segmenter import Segmenter
from actline.settings import Fraction, checked_value
from actline.training.model_folder import CONFIG, read_model


def load(
    path: StrPath,
    *,
    fold: int | None = None,
    observe: float | None = None,
    device: str = "auto",
    network: nn.Module | None = None,
) -> Segmenter | Forecaster:
    """Open a model folder, or a run's model.

    A run gives the model of `fold`; without one, that fitted on all recordings, or else the first
    fold's. Where it has one for each observed fraction, that of `observe`, or else the largest.
    A segmenter built on your own module needs a `network` of the same shape to load into.
    """
    fold = checked_value(fold, int | None, "fold")
    observe = checked_value(observe, Fraction | None, "--observe")
    if not isinstance(network, nn.Module | None):
        raise InputError(f"network= takes an nn.Module, not {network!r}. Build one, and pass it.")
    folders = model_folders(path := user_path(path), fold)
    if observe is not None and (len(folders) > 1 or folders[0].parent.name.startswith("observe-")):
        by_fraction = {folder.parent.name.removeprefix("observe-"): folder for folder in folders}
        if f"{observe:g}" not in by_fraction:
            raise InputError(
                f"{path} has no model for --observe {observe:g}. It has: {listed(by_fraction)}."
            )
        folders = [by_fraction[f"{observe:g}"]]
    if folders[-1] != path:
        log.info("Using the model in %s", folders[-1])
    return load_folder(folders[-1], device, network)


def load_folder(
    folder: Path, device: str, network: nn.Module | None = None
) -> Segmenter | Forecaster:
    stored = read_model(folder)
    if stored.kind == Segmenter._kind:
        return Segmenter._restore(stored, device, network)
    if stored.kind == Forecaster._kind:
        if network is not None:
            raise InputError(f"{folder} holds one of actline's networks. Leave out network=.")
        return Forecaster._restore(stored, device)
    raise InputError(f"{folder} holds a {stored.kind!r}, which this actline lacks. Upgrade it.")


def model_folders(path: Path, fold: int | None) -> list[Path]:
    """The model that `path` means, or its models for each observed fraction."""
    run = RunFolder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a model folder, or a training's -o folder.")
    if path.is_file():
        raise InputError(
            f"{path} is a file, and a model is a folder. If it is a checkpoint from the MS-TCN or "
            "ASFormer code, make a model of it with `actline import`."
        )
    if not run.exists:
        folders = [path] if (path / CONFIG).exists() else run.models(None)  # or one fold of a run
        if not folders:
            raise InputError(
                f"{path} is not a model or a run: it has no {CONFIG} or run.json. "
                "Give the -o folder of a training."
            )
        if fold is not None:
            raise InputError(f"{path} is not a run, so it has no folds. Leave out --fold.")
        return folders

    run.record()  # refuses a run from a later version
    trained = run.trained_folds()
    if fold is not None and fold not in trained:
        raise InputError(
            f"{path} has no trained model for fold {fold}. "
            + (f"It has folds {listed(trained, 10)}." if trained else "Leave out --fold.")
        )
    for number in [fold] if fold is not None else [None, *trained]:
        if folders := run.models(number):
            return folders
    raise InputError(
        f"{path} has no trained model yet. Run its training command again to finish it."
    )
