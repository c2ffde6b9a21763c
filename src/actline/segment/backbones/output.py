"""What every backbone returns. B batch, C classes, T frames, S stages, H width."""

from typing import NamedTuple

from torch import Tensor


class Output(NamedTuple):
    logits: Tensor  # (S, B, C, T); the last stage is the prediction
    embedding: Tensor  # (B, H, T): what the last stage's classifier reads
