"""What stays at full precision while the rest of training is mixed."""

import contextlib

import torch


def unmixed(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """For recurrences, durations and losses: bfloat16 is off by up to a second in four minutes."""
    if not torch.amp.is_autocast_available(device.type):
        return contextlib.nullcontext()
    return torch.autocast(device.type, enabled=False)
