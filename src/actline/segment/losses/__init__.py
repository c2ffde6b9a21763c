"""Frame losses. Each is a plain module that knows no backbone."""

from actline.segment.losses.baselines import ClassBalancedLoss, FocalLoss, LogitAdjustedLoss
from actline.segment.losses.cost_sensitive import CostSensitiveLoss
from actline.segment.losses.frame_loss import CrossEntropyLoss

__all__ = ["LOSSES", "CostSensitiveLoss", "CrossEntropyLoss"]

LOSSES: dict[str, type[CrossEntropyLoss]] = {
    "ce": CrossEntropyLoss,
    "class-balanced": ClassBalancedLoss,
    "logit-adjusted": LogitAdjustedLoss,
    "focal": FocalLoss,
    "cost-sensitive": CostSensitiveLoss,
}
