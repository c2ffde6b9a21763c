"""Taking a padded batch apart and putting it together again.

Networks that normalise or attend over time run on each recording alone. So padding costs nothing,
and can't reach a mean or a softmax.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from actline.errors import InputError


def unpadded(batch: Tensor, valid: Tensor | None) -> list[Tensor]:
    """(B, ..., T) -> a view (..., length) of each recording. `valid` (B, T) is False in padding.

    `valid` is read on the host. Left there, it makes nothing wait for the batch's device.
    """
    if valid is None:
        lengths = [batch.shape[-1]] * batch.shape[0]
    else:
        valid = valid.cpu()
        if (valid[:, 1:] & ~valid[:, :-1]).any() or not valid[:, 0].all():
            raise InputError(
                "Each row of `valid` must be True for one frame or more, and then False. "
                "Put the padding at the end."
            )
        lengths = valid.sum(dim=1).tolist()
    return [recording[..., :length] for recording, length in zip(batch, lengths, strict=True)]


def padded(recordings: Sequence[Tensor], n_frames: int) -> Tensor:
    """B tensors (..., length) -> (B, ..., n_frames), with zeros for padding."""
    rows = [
        x if x.shape[-1] == n_frames else F.pad(x, (0, n_frames - x.shape[-1])) for x in recordings
    ]
    return rows[0][None] if len(rows) == 1 else torch.stack(rows)
