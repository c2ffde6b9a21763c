"""Duration attention (Zhang, Chen and Yao, BMVC 2021).

How long a step will take depends on how the person worked so far, so each step looks back at the
encoded observation before it gives its duration.
"""

import math

from torch import Tensor


def attend(query: Tensor, encoding: Tensor) -> tuple[Tensor, Tensor]:
    """query (B, H), encoding (B, N, H) -> weights (B, N) and the attended vector (B, H)."""
    scores = (encoding @ query[:, :, None])[:, :, 0] / math.sqrt(encoding.shape[2])
    weights = scores.softmax(dim=1)
    return weights, (weights[:, None] @ encoding)[:, 0]


def attention_loss(weights: Tensor, conditional_weights: Tensor, counted: Tensor) -> Tensor:
    """Draws the primary module's attention (B, M, N) to the conditional module's. Gives (B,)."""
    return ((weights - conditional_weights).square().sum(dim=2) * counted).sum(dim=1)
