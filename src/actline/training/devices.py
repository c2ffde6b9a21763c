"""Where networks run, and at what precision."""

import os
import re
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.errors import InputError
from actline.settings import choose


def pick_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU."""
    name = str(device)
    available = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if name == "auto":
        return torch.device(next(kind for kind in ("cuda", "mps", "cpu") if available[kind]))
    if not re.fullmatch(r"(cpu|cuda|mps)(:(0|[1-9][0-9]{0,8}))?", name):
        raise InputError(f"There is no device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    kind, _, index = name.partition(":")
    if int(index or 0) >= available[kind]:
        raise InputError(f"PyTorch finds no {name} device on this machine. Use --device auto.")
    return torch.device(name)


def gpus_for(name: str) -> int:
    """How many CUDA devices the name leaves a choice of."""
    return torch.cuda.device_count() if name in ("auto", "cuda") else 0


def sent(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """On the device, without waiting for it: a copy from memory that isn't pinned would."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def training_precision(device: torch.device) -> torch.autocast:
    """bfloat16 products where a CUDA device has them. Its range needs no scaling of the loss."""
    chosen = os.environ.get("ACTLINE_PRECISION") or "auto"
    native = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    mixed = choose("ACTLINE_PRECISION", chosen, {"auto": native, "full": False, "mixed": True})
    return torch.autocast(device.type if mixed else "cpu", torch.bfloat16, enabled=mixed)
