"""Refines the conditional module's pseudo-label with what the primary module has learnt."""

import torch
from torch import Tensor, nn

from actline.forecast.steps import Steps


class Refinement(nn.Module):
    """No refinement. Each kind returns log-probabilities (B, M + 1, C) and durations (B, M + 1)."""

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        return conditional.log_probs, conditional.durations


class LinearRefinement(Refinement):
    """A weighted geometric mean, which trusts the primary module more with every epoch."""

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        alpha = max(30 * 0.95**epoch, 0.5)
        share = 1 / (alpha + 1)
        log_probs = torch.lerp(conditional.log_probs, primary.log_probs, share)
        own, other = primary.durations.clamp(min=1e-3), conditional.durations.clamp(min=1e-3)
        return log_probs.log_softmax(dim=2), own**share * other ** (1 - share)


class AdaptiveRefinement(Refinement):
    """A learnt mix: six parameters, shared by all steps and classes.

    It mixes log-probabilities. On probabilities, as in the authors' code, the pseudo-label would
    start nearly uniform.
    """

    def __init__(self) -> None:
        super().__init__()
        self.classes, self.durations = nn.Linear(2, 1), nn.Linear(2, 1)
        for layer in (self.classes, self.durations):
            nn.init.constant_(layer.weight, 0.5)
            nn.init.zeros_(layer.bias)

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        log_probs = self.classes(torch.stack([primary.log_probs, conditional.log_probs], dim=-1))
        durations = self.durations(torch.stack([primary.durations, conditional.durations], dim=-1))
        return log_probs[..., 0].log_softmax(dim=2), durations[..., 0]
