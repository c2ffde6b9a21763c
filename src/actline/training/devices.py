"""Where networks run."""

import torch

from actline.errors import InputError


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU."""
    available = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    if name == "auto":
        return torch.device(next(kind for kind in ("cuda", "mps", "cpu") if available[kind]))
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdecimal()):
        raise InputError(f"There is no device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if int(index or 0) >= available[kind]:
        raise InputError(f"PyTorch finds no {name} device on this machine. Use --device auto.")
    return torch.device(name)
