"""Random streams that depend on a seed and a name, and on nothing that ran before."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator

import numpy as np
import torch

# PyTorch has one generator for the whole process, so threads that need it take turns.
_GENERATOR = threading.RLock()


@contextlib.contextmanager
def seeded(device: torch.device, seed: int, *name: object) -> Iterator[np.random.Generator]:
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
