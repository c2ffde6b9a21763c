"""Duration attention (Zhang, Chen and Yao, BMVC 2021).

How long a step will take depends on how the person worked so far, so each step looks back at the
encoded observation before it gives its duration.
"""

import torch
from torch import Tensor


def attend(query: Tensor, encoding: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """A scaled query (B, H), encoding (B, N, H) -> weights (B, N) and the mean of values (B,)."""
    weights = torch.bmm(query[:, None], encoding.mT)[:, 0].softmax(dim=1)
    return weights, (weights * values).sum(dim=1)


def attention_loss(weights: Tensor, conditional_weights: Tensor, counted: Tensor) -> Tensor:
    """Draws the primary module's attention (B, M, N) to the conditional module's. Gives (B,)."""
    return ((weights - conditional_weights).square().sum(dim=2) * counted).sum(dim=1)
