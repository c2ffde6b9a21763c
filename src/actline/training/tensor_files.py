"""Safetensors files, written whole and read with a clear message when they are damaged."""

from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor, nn

from actline.errors import InputError
from actline.files import unreadable, write_bytes


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Copies, because the format refuses tensors that share memory, as tied weights do.
    own = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    write_bytes(path, safetensors.torch.save(own, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}
    except OSError as error:
        raise unreadable(path, error) from None
    except safetensors.SafetensorError:
        raise InputError(
            f"{path} is damaged or cut short. Restore it from a copy, or delete it and train again."
        ) from None


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n")[1].split())[:160]
        raise InputError(
            f"{source} doesn't fit the network that it is loaded into ({detail}). "
            "Load it into the network that saved it."
        ) from None


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
