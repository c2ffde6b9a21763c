"""Reads the checkpoints that the authors' MS-TCN and ASFormer code saves."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from actline.errors import InputError
from actline.files import unreadable
from actline.training.tensors import read_tensors


class Checkpoint(NamedTuple):
    model: str
    options: dict[str, int]
    n_features: int
    n_classes: int
    tensors: dict[str, Tensor]


def read_checkpoint(path: Path) -> Checkpoint:
    """The network's kind and sizes follow from the names and shapes of its tensors."""
    tensors = {name.removeprefix("module."): t for name, t in _state_dict(path).items()}

    def count(prefix: str) -> int:
        return len({m[1] for name in tensors if (m := re.match(rf"{prefix}\.(\d+)\.", name))})

    for model, first, later in (
        ("mstcn", "stage1", {"n_stages": 1 + count("stages")}),
        ("asformer", "encoder", {"n_decoders": count("decoders")}),
    ):
        reads, writes = (tensors.get(f"{first}.{n}.weight") for n in ("conv_1x1", "conv_out"))
        if reads is not None and writes is not None and reads.dim() == writes.dim() == 3:
            options = later | {"n_layers": count(f"{first}.layers"), "width": len(reads)}
            return Checkpoint(model, options, reads.shape[1], len(writes), tensors)
    raise _not_a_checkpoint(path)


def _state_dict(path: Path) -> Mapping[str, Tensor]:
    if path.suffix == ".safetensors":
        return read_tensors(path)[0]
    try:
        # With weights_only, a file that holds code is refused and none of it runs.
        state: Any = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise unreadable(path, error) from None
    except Exception:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path} is damaged, or holds more than weights, and actline runs no pickled code. "
            "Save it with torch.save(model.state_dict(), path)."
        ) from None
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in state.items()
    ):
        raise _not_a_checkpoint(path)
    return state


def _not_a_checkpoint(path: Path) -> InputError:
    return InputError(
        f"{path} is not the state dict of an MS-TCN or an ASFormer. "
        "Give an epoch-N.model file as the authors' code saves it."
    )
