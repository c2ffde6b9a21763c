"""Where networks run, at what precision, and from which random stream."""

import contextlib
import contextvars
import hashlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.errors import InputError
from actline.settings import choose

# --- Where networks run, and at what precision.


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
        raise InputError(f"PyTorch finds no {name} device on this machine. Use `device='auto'`.")
    return torch.device(name)


def count_gpus(name: str) -> int:
    """How many CUDA devices the name leaves a choice of."""
    return torch.cuda.device_count() if name in ("auto", "cuda") else 0


def to_device(values: Tensor | NDArray[Any], device: torch.device) -> Tensor:
    """On the device, without waiting for it: a copy from memory that isn't pinned would."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def training_precision(device: torch.device) -> torch.autocast:
    """bfloat16 products where a CUDA device has them. Its range needs no scaling of the loss."""
    return _autocast(device, is_native=device.type == "cuda" and _has_bfloat16(device))


def extraction_precision(device: torch.device) -> torch.autocast:
    """bfloat16 products on any device that has them, since an image model's products are large."""
    return _autocast(device, is_native=_has_bfloat16(device))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu" or not hasattr(torch.cpu, "get_capabilities"):  # as in older PyTorch
        return False
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def _autocast(device: torch.device, *, is_native: bool) -> torch.autocast:
    chosen = os.environ.get("ACTLINE_PRECISION") or "auto"
    mixed = choose("ACTLINE_PRECISION", chosen, {"auto": is_native, "full": False, "mixed": True})
    return torch.autocast(device.type if mixed else "cpu", torch.bfloat16, enabled=mixed)


# --- The casts that autocast doesn't make: it skips work done in place, and differs by device.


def cast_for_matmul(*tensors: Tensor) -> tuple[Tensor, ...]:
    """In the type that autocast would multiply them in. Without autocast, as they are."""
    device = tensors[0].device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return tensors
    lower = torch.get_autocast_dtype(device)
    return tuple(x if x.dtype == torch.float64 else x.to(lower) for x in tensors)


def at_least_float32(x: Tensor) -> Tensor:
    """For sums over many frames, which overflow in float16 and lose their digits in bfloat16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


# --- What stays at full precision while the rest of training is mixed.


def no_autocast(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """For recurrences, durations and losses: bfloat16 is off by up to a second in four minutes."""
    if not torch.amp.is_autocast_available(device.type):
        return contextlib.nullcontext()
    return torch.autocast(device.type, enabled=False)


# --- Random streams that depend on a seed and a name, and on nothing that ran before.


# PyTorch has one generator for the whole process, so threads that need it take turns.
_GENERATOR = threading.RLock()


@contextlib.contextmanager
def seed_block(device: torch.device, seed: int, *name: object) -> Iterator[np.random.Generator]:
    """Seed torch for the block, give a numpy generator, and then restore the caller's state.

    Each epoch has its own stream, so a checkpoint needs no generator state to resume exactly.
    """
    digest = hashlib.sha256(repr((seed, *name)).encode()).digest()
    stream = int.from_bytes(digest[:7])
    accelerators = [] if device.type == "cpu" else [device]
    kind = device.type if accelerators else "cuda"
    with _GENERATOR, torch.random.fork_rng(accelerators, device_type=kind):
        if accelerators:
            torch.manual_seed(stream)
        else:
            torch.default_generator.manual_seed(stream)
        yield np.random.default_rng(stream)


# --- The switch between the plain code and the fast paths.

_IS_PLAIN = contextvars.ContextVar("is_plain", default=False)


@contextlib.contextmanager
def plain_operators() -> Iterator[None]:
    """Run networks as their own files write them, without the fast paths in `kernels`."""
    token = _IS_PLAIN.set(True)
    try:
        yield
    finally:
        _IS_PLAIN.reset(token)


def use_fast_paths() -> bool:
    """Say whether to. They branch on the number of frames, which would fix it in a traced graph."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined]
        return False
    return torch.compiler.is_compiling() or not _IS_PLAIN.get()  # torch.compile can't read that
