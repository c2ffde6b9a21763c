"""Fits the planner's temperatures and intervals to its answers on recordings held out."""

import numpy as np
import torch
from torch import Tensor

from actline.forecast.planner.cuts import Cuts
from actline.forecast.planner.network import QUANTILES, Answer, PlannerNetwork


def calibrate(
    network: PlannerNetwork, answer: Answer, cuts: Cuts, recognised: int, n_groups: int
) -> None:
    for head, pair in enumerate(((answer.future, cuts.future), (answer.next, cuts.next))):
        network.temperatures[recognised, head] = _temperature(*pair)
    truth = network.squashed(cuts.remaining).where(cuts.remaining >= 0, torch.nan)
    errors = (truth[..., None] - answer.remaining).flatten(0, 1)
    for index, quantile in enumerate(QUANTILES):
        # A few people don't show how far a new one may lie from them, as in conformal prediction.
        level = float(np.clip(0.5 + (quantile - 0.5) * (1 + 2 / n_groups), 0.02, 0.98))
        shifts = errors[..., index].nanquantile(level, dim=0)
        network.shifts[recognised, :, index] = shifts.nan_to_num(0)


def _temperature(logits: Tensor, classes: Tensor) -> float:
    """The one under which the likeliest class is right as often as it says."""
    from scipy.optimize import minimize_scalar  # slow to import, and no forecast needs it

    logits, classes = logits[classes >= 0], classes[classes >= 0]
    if not len(classes):
        return 1.0
    accuracy = (logits.argmax(dim=1) == classes).sum().item() / len(classes)

    def gap(temperature: float) -> float:
        return abs((logits / temperature).softmax(dim=1).amax(dim=1).mean().item() - accuracy)

    return minimize_scalar(gap, bounds=(0.7, 3), options={"xatol": 0.01}).x
