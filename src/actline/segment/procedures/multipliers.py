"""The cost-sensitive loss's pass over the training set after an epoch."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from actline.segment.losses import CostSensitiveLoss, CrossEntropyLoss
from actline.segment.training_set import TrainingSet


def update_multipliers(
    loss: CrossEntropyLoss, data: TrainingSet, stride: int, predictions: Iterable[Tensor]
) -> dict[str, Any]:
    """Gives the record for the history. Under any other loss, `predictions` are never made."""
    if not isinstance(loss, CostSensitiveLoss):
        return {}
    accuracy = loss.update([labels[::stride] for labels in data.labels], list(predictions)).cpu()
    multipliers, names = loss.multipliers.cpu(), [*data.card.classes, None]
    return {
        "mean_transition_accuracy": 100 * accuracy.nanmean().item(),
        "transitions": [  # previous action, class, accuracy, multiplier
            [names[k], names[i], round(100 * accuracy[k, i].item(), 2), multipliers[k, i].item()]
            for k, i in accuracy.isfinite().nonzero().tolist()
        ],
    }
