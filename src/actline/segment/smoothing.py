"""The truncated smoothing term of MS-TCN (Abu Farha and Gall, CVPR 2019)."""

from torch import Tensor

from actline.segment.precision import at_least_float32

_LIMIT = 16.0  # a real boundary may cost no more than this


def smoothing_loss(logits: Tensor, valid: Tensor | None = None) -> Tensor:
    """logits (..., B, C, T), valid (B, T) bool. Leading axes are stages, whose terms add up."""
    log_probs = at_least_float32(logits).log_softmax(dim=-2)
    jumps = (log_probs[..., 1:] - log_probs[..., :-1].detach()).square().clamp(max=_LIMIT)
    batch, n_classes, n_frames = logits.shape[-3:]
    if valid is None:
        return jumps.sum() / (n_classes * max(batch * (n_frames - 1), 1))
    pairs = (valid[:, 1:] & valid[:, :-1]).to(jumps.dtype)  # (B, T - 1)
    return (jumps.sum(dim=-2) * pairs).sum() / (n_classes * pairs.sum().clamp(min=1))
