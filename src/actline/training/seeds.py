"""Random streams that depend on a seed and a name, and on nothing that ran before."""

import contextlib
import hashlib
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(device: torch.device, seed: int, *name: object) -> Iterator[np.random.Generator]:
    """Seed torch for the block, give a numpy generator, and then restore the caller's state.

    Each epoch has its own stream, so a checkpoint needs no generator state to resume exactly.
    """
    digest = hashlib.sha256(repr((seed, *name)).encode()).digest()
    stream = int.from_bytes(digest[:7])
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        if accelerators:
            torch.manual_seed(stream)
        else:
            torch.default_generator.manual_seed(stream)
        yield np.random.default_rng(stream)
