"""Describes a saved model or a run, from its JSON files and the header of its weights."""

import math
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from actline.data.faults import Faults
from actline.errors import InputError, notice
from actline.files import read_json, read_versioned
from actline.runs.folder import RESULTS, SCORES, RunFolder

# As in training.model_folder, which can't be imported without torch.
MODEL_FORMAT_VERSION = 1
CONFIG, WEIGHTS, HELD = "config.json", "weights.safetensors", "segmenter"


def is_model(folder: Path) -> bool:
    return (folder / CONFIG).is_file()


def describe_model(folder: Path, faults: Faults) -> dict[str, Any]:
    config = read_versioned(folder / CONFIG, MODEL_FORMAT_VERSION)
    try:
        data = config["data"]
        facts = {
            "task": config["kind"],
            "actline_version": config.get("actline_version"),
            "settings": dict(config["settings"]),
            "fps": data["fps"],
            "feature_width": data["feature_width"],
            "extractor": dict(data.get("extraction") or {}).get("extractor"),
            "gaps": data["gap_label"],
            "classes": [
                {"label": label, "frames": frames}
                for label, frames in zip(data["classes"], data["class_frames"], strict=True)
            ],
            "trained_on": list(data["trained_on"]),
            "n_weights": None,
            "segmenter": None,
        }
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{folder / CONFIG} is not a whole actline model. Restore it from a copy."
        ) from None
    with faults.checking():
        facts["n_weights"] = _count_weights(folder / WEIGHTS)
    if is_model(folder / HELD):
        with faults.checking():
            facts["segmenter"] = describe_model(folder / HELD, faults)
    return facts


def describe_run(run: RunFolder, faults: Faults) -> dict[str, Any]:
    record = run.record()
    models = [folder for fold in (*run.folds(), None) for folder in run.models(fold)]
    for folder in models:
        with faults.checking():
            describe_model(folder, faults)
    for fold in run.folds():
        if not (run.part(fold) / SCORES).exists():
            notice(f"Fold {fold} is unfinished. Run its training command again to go on.")
    if not models:
        notice(f"{run.path} has no trained model yet. Run its training command again.")
    results = None
    with faults.checking():
        results = read_json(run.path / RESULTS) if (run.path / RESULTS).exists() else None
    return {
        "task": record.get("kind"),
        **{key: record.get(key) for key in ("seed", "settings", "data", "versions")},
        "models": [folder.relative_to(run.path).as_posix() for folder in models],
        "results": results,
    }


def _count_weights(path: Path) -> int:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    except (OSError, SafetensorError):
        raise InputError(f"{path} is missing or cut short. Restore it from a copy.") from None
