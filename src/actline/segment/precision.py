"""The casts that autocast doesn't make: it skips work done in place, and differs by device."""

import torch
from torch import Tensor


def for_products(*tensors: Tensor) -> tuple[Tensor, ...]:
    """In the type that autocast would multiply them in. Without autocast, as they are."""
    device = tensors[0].device.type
    if not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return tensors
    lower = torch.get_autocast_dtype(device)
    return tuple(x if x.dtype == torch.float64 else x.to(lower) for x in tensors)


def at_least_float32(x: Tensor) -> Tensor:
    """For sums over many frames, which overflow in float16 and lose their digits in bfloat16."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
