"""Dropout masks that cost less than the layers they are applied to.

On a CPU, PyTorch draws a whole random number for each element, which at our widths takes longer
than a matrix product. Here an element takes one random bit at a rate of 0.5, and 16 at any other.
"""

import math

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def survivors(like: Tensor, rate: float) -> Tensor:
    """Bytes in the shape of `like`: 0 with probability `rate`, and otherwise 1.

    All the randomness comes from torch's global generator.
    """
    if like.device.type != "cpu":
        return like.new_empty(like.shape, dtype=torch.uint8).bernoulli_(1 - rate)
    size = like.numel()
    if rate == 0.5:
        words = torch.empty(math.ceil(size / 64), dtype=torch.int64, device="cpu")
        keep = np.unpackbits(words.random_(-(2**63), None).numpy().view(np.uint8), count=size)
    else:
        # Seeding a faster generator pays off when there are 16 times as many bits to draw.
        stream = np.random.SFC64(int(torch.randint(2**63 - 1, (), device="cpu")))
        levels = stream.random_raw(math.ceil(size / 4)).view(np.uint16)[:size]
        keep = (levels >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8)
    return torch.from_numpy(keep).view(like.shape)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """The factor that dropout applies to each element: 0, or 1 / (1 − rate)."""
    return survivors(like, rate).to(like.dtype).mul_(1 / (1 - rate))


def dropout(x: Tensor, rate: float) -> Tensor:
    return x * dropout_mask(x, rate) if rate else x
