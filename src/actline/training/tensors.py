"""Tensors on disk, and the limit on how many a network may hold."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from actline.errors import ActlineError, InputError
from actline.files import is_out_of_space, unreadable, write_bytes
from actline.limits import MAX_WEIGHTS, check_limit
from actline.video.cache import cache_folder

# --- Safetensors files, written whole and read with a clear message when they are damaged.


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


def strip_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


# --- Room for what training derives from a dataset, which may be as large as the dataset.


_MOST_VALUES_IN_MEMORY = 50_000_000


def scratch_array(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Uninitialised. A large one maps a file that has no name, and so can't be left behind."""
    n_values = math.prod(shape)
    if n_values <= _MOST_VALUES_IN_MEMORY:
        return np.empty(shape, np.float32)
    folder = _folder()
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            if hasattr(os, "posix_fallocate"):  # or a full disk would kill us at some later write
                os.posix_fallocate(file.fileno(), 0, 4 * n_values)
        except OSError as error:
            if is_out_of_space(error):
                raise ActlineError(
                    f"Training needs {4e-9 * n_values:.1f} GB in {folder} while it runs: "
                    f"{error.strerror}. Make room, or name another folder in ACTLINE_CACHE."
                ) from None
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


def _folder() -> Path:
    """The cache if it can be written, since the system's temporary folder is often memory."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.gettempdir())
    return folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())


# --- Refuses a network that is absurdly large while it is being built, before it fills the memory.


@contextlib.contextmanager
def limit_weights() -> Iterator[None]:
    n_weights = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal n_weights
        n_weights += parameter.numel()
        check_limit("The network", n_weights, MAX_WEIGHTS, "weights", "Lower its model_options.")

    with register_module_parameter_registration_hook(count):
        yield
