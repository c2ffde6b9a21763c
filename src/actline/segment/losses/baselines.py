"""The long-tail losses that the cost-sensitive paper compares with, as its code has them."""

import torch
from torch import Tensor

from actline.segment.losses.frame_loss import CrossEntropyLoss, Labels, training_frames
from actline.settings import NonNegative, Probability
from actline.training.devices import sent


class ClassBalancedLoss(CrossEntropyLoss):
    """Weights each class by the inverse of its effective number of samples (Cui et al., 2019)."""

    weights: Tensor

    def __init__(self, train_labels: Labels, n_classes: int, *, beta: Probability = 0.9) -> None:
        super().__init__((), n_classes)
        frames = training_frames(train_labels, n_classes).sum(dim=0)
        # Raw frame counts are so large that every class would get the same weight.
        samples = frames / max(frames.max().item() // 1000, 1)
        weights = torch.where(frames > 0, (1 - beta) / (1 - beta**samples), 0)
        self.register_buffer("weights", (weights / weights[frames > 0].mean()).float())

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        return sent(self.weights, classes.device)[classes]

    def _divisor(self, labelled: Tensor, weighted: Tensor) -> Tensor:
        return weighted.sum()


class LogitAdjustedLoss(CrossEntropyLoss):
    """Adds the tempered log prior to the logits, in training only (Menon et al., 2021)."""

    offsets: Tensor

    def __init__(self, train_labels: Labels, n_classes: int, *, tau: NonNegative = 0.5) -> None:
        super().__init__((), n_classes)
        frames = training_frames(train_labels, n_classes).sum(dim=0)
        self.register_buffer("offsets", ((frames / frames.sum()) ** tau + 1e-12).log().float())

    def _adjusted(self, logits: Tensor) -> Tensor:
        return logits + sent(self.offsets, logits.device)[:, None]


class FocalLoss(CrossEntropyLoss):
    """Weights each frame by (1 - p)^gamma (Lin et al., 2017), with no gradient through that."""

    def __init__(self, train_labels: Labels, n_classes: int, *, gamma: NonNegative = 1.0) -> None:
        super().__init__((), n_classes)
        self.gamma = gamma

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        return (1 - log_probs.exp()) ** self.gamma
