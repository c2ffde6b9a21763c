"""A saved model: `config.json` and `weights.safetensors`, and never any code."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from actline._version import __version__
from actline.errors import InputError
from actline.files import read_json, read_versioned, replacing_folder, write_json
from actline.limits import MAX_CLASSES
from actline.settings import checked
from actline.training.card import Card
from actline.training.tensor_files import load_weights, read_tensors, write_tensors

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "weights.safetensors"
HELD = "segmenter"  # the folder of a model that this one holds


@dataclass(frozen=True)
class Stored:
    folder: Path
    kind: str
    settings: dict[str, Any]
    card: Card
    tensors: dict[str, Tensor]

    def fill(self, module: nn.Module) -> None:
        load_weights(module, self.tensors, self.folder / WEIGHTS)


def write_model(
    folder: Path,
    kind: str,
    settings: Mapping[str, Any],
    card: Card,
    state: nn.Module,
    save_held: Callable[[Path], None] | None,
) -> None:
    if folder.exists() and not (folder.is_dir() and _is_replaceable(folder)):
        raise InputError(
            f"{folder} exists and holds something other than a saved model, or is part of a run. "
            "Save to a new folder."
        )
    config = {
        "format_version": FORMAT_VERSION,
        "actline_version": __version__,
        "kind": kind,
        "settings": settings,
        "data": dataclasses.asdict(card),
    }
    with replacing_folder(folder) as partial:
        write_json(partial / CONFIG, config)
        write_tensors(partial / WEIGHTS, state.state_dict())
        if save_held is not None:
            save_held(partial / HELD)


def read_model(folder: Path) -> Stored:
    path = folder / CONFIG
    config = read_versioned(path, FORMAT_VERSION)
    try:
        card = Card(**checked(Card, config["data"], str(path)))
        kind, settings = config["kind"], dict(config["settings"])
    except (KeyError, TypeError, AttributeError):
        raise _not_whole(path) from None
    if not 0 < len(card.classes) == len(set(card.classes)) == len(card.class_frames) <= MAX_CLASSES:
        raise _not_whole(path)
    return Stored(folder, kind, settings, card, read_tensors(folder / WEIGHTS)[0])


def _not_whole(path: Path) -> InputError:
    return InputError(f"{path} is not a whole actline model. Restore it from a copy.")


def _is_replaceable(folder: Path) -> bool:
    """Saving replaces the folder, so it must hold nothing but an earlier save."""
    names = {path.name for path in folder.iterdir()} - {".DS_Store"}
    if (folder / HELD / CONFIG).exists() and _is_replaceable(folder / HELD):
        names -= {HELD}
    in_a_run = any((parent / "run.json").exists() for parent in folder.resolve().parents[:3])
    if names != {CONFIG, WEIGHTS} or in_a_run:
        return not names
    return "actline_version" in read_json(folder / CONFIG)
