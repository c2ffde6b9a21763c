"""The losses of weakly supervised anticipation. Each gives one value for each recording, (B,)."""

import torch
from torch import Tensor


def class_loss(log_probs: Tensor, classes: Tensor) -> Tensor:
    """log_probs (B, M, C) against classes (B, M), which are -1 past the last true step."""
    picked = log_probs.gather(2, classes.clamp(min=0)[:, :, None])[:, :, 0]
    return -(picked * (classes >= 0)).sum(dim=1)


def soft_class_loss(log_probs: Tensor, target_log_probs: Tensor, counted: Tensor) -> Tensor:
    """Against a pseudo-label (B, M, C), over the `counted` (B, M) steps."""
    return -((target_log_probs.detach().exp() * log_probs).sum(dim=2) * counted).sum(dim=1)


def duration_loss(durations: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    return ((durations - targets.detach()).square() * counted).sum(dim=1)


def inside_horizon(durations: Tensor, horizon: float) -> Tensor:
    """(B, M + 1) bool: the steps that start before the horizon. No later one was ever trained."""
    ends = durations.clamp(min=0).cumsum(dim=1)
    return torch.nn.functional.pad(ends, (1, -1)) < horizon
