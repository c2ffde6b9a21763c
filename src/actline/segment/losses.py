"""Cross-entropy over frames, and the long-tail baselines of the cost-sensitive paper."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from actline.devices import at_least_float32, to_device
from actline.errors import InputError
from actline.metrics.counts import transition_frames
from actline.settings import NonNegative, Probability
from actline.timeline import UNLABELLED, Indices

# --- Cross-entropy over frames, with the hooks by which the long-tail losses change it.


Labels = Iterable[Tensor | ArrayLike]  # for each recording (T,), or for each padded batch (B, T)


class CrossEntropyLoss(nn.Module):
    """The mean of -log p over the labelled frames.

    Every loss is built from the training labels, so one can take the place of another.

    Args:
        train_labels: The class index of each training frame, as one array for each recording.
        n_classes: How many classes there are.

    Example:
        >>> labels = torch.tensor([[0, 0, 1, -1]])
        >>> round(CrossEntropyLoss([labels], 2)(torch.zeros(1, 2, 4), labels).item(), 3)
        0.693
    """

    def __init__(self, train_labels: Labels, n_classes: int) -> None:
        super().__init__()
        self.n_classes = n_classes

    def forward(
        self, logits: Tensor, labels: Tensor, soft: Tensor | None = None, *, smoothing: float = 0.0
    ) -> Tensor:
        """Compute the loss of a batch, or of one recording that has no batch axis.

        Args:
            logits: One stage's logits, (B, C, T).
            labels: The class indices, (B, T). A negative one marks padding or an unlabelled frame.
            soft: Targets (B, C, T) to use in place of the one-hot labels.
            smoothing: The share of each target that is spread over all classes.
        """
        if logits.dim() == 2:
            logits, labels = logits[None], labels.reshape(1, -1)
        if logits.shape != (len(labels), self.n_classes, labels.shape[-1]):
            raise InputError(
                f"Got logits {tuple(logits.shape)} and labels {tuple(labels.shape)}. "
                f"They must be (B, {self.n_classes}, T) and (B, T)."
            )
        log_probs = self._adjust(at_least_float32(logits)).log_softmax(dim=1)
        uniform = log_probs.mean(dim=1, keepdim=True) if smoothing else None
        labelled = (labels >= 0)[:, None].to(log_probs.dtype)  # (B, 1, T)
        if soft is None:
            classes, targets = labels.clamp(min=0).long()[:, None], labelled  # (B, 1, T)
            log_probs = log_probs.gather(1, classes)
        else:
            classes = torch.arange(self.n_classes, device=labels.device)[None, :, None]
            targets = soft * labelled
        weighted = targets * self._weight(classes, labels, log_probs.detach())
        if uniform is not None:  # under the true class's weight, or it would feed the rare ones
            log_probs = (1 - smoothing) * log_probs + smoothing * uniform
        return -(weighted * log_probs).sum() / self._divisor(labelled, weighted).clamp(min=1e-12)

    def _adjust(self, logits: Tensor) -> Tensor:
        return logits

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor | float:
        """Give each term's weight. `classes` and `log_probs` broadcast to (B, 1, T), or with soft
        targets to (B, C, T). `labels` is (B, T)."""
        return 1.0

    def _divisor(self, labelled: Tensor, weighted: Tensor) -> Tensor:
        return labelled.sum()


def to_label_arrays(labels: Labels, n_classes: int) -> list[Indices]:
    """One array for each recording, from tensors, arrays or lists, batched or not."""
    arrays = []
    for item in labels:
        array = np.asarray(item.cpu() if isinstance(item, Tensor) else item)
        if array.ndim not in (1, 2) or array.dtype.kind not in "iu":
            raise InputError(
                f"Got labels of type {array.dtype} and shape {array.shape}. Pass a list with the "
                "class indices of each recording, (T,) or (B, T)."
            )
        if array.max(initial=0) >= n_classes:
            raise InputError(f"Got the class index {array.max()}, but only {n_classes} classes.")
        arrays += list(np.maximum(np.atleast_2d(array).astype(np.int64), UNLABELLED))
    return arrays


def count_training_frames(train_labels: Labels, n_classes: int) -> Tensor:
    """(C + 1, C), in float64: the frames of each class after each previous action."""
    frames = transition_frames(to_label_arrays(train_labels, n_classes), n_classes)
    if not frames.any():
        raise InputError("No training frame is labelled, so there are no class priors.")
    return torch.from_numpy(frames).double()


# --- The long-tail losses that the cost-sensitive paper compares with, as its code has them.


class ClassBalancedLoss(CrossEntropyLoss):
    """Cross-entropy that weights a class by the inverse of its effective number of samples.

    It is the loss of Cui et al. (2019).

    Args:
        train_labels: The class index of each training frame, as one array for each recording.
        n_classes: How many classes there are.
        beta: How much rare classes are favoured, from 0 (not at all) to just under 1.
    """

    weights: Tensor

    def __init__(self, train_labels: Labels, n_classes: int, *, beta: Probability = 0.9) -> None:
        super().__init__((), n_classes)
        frames = count_training_frames(train_labels, n_classes).sum(dim=0)
        # Raw frame counts are so large that every class would get the same weight.
        samples = frames / max(frames.max().item() // 1000, 1)
        weights = torch.where(frames > 0, (1 - beta) / (1 - beta**samples), 0)
        self.register_buffer("weights", (weights / weights[frames > 0].mean()).float())

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        return to_device(self.weights, classes.device)[classes]

    def _divisor(self, labelled: Tensor, weighted: Tensor) -> Tensor:
        return weighted.sum()


class LogitAdjustedLoss(CrossEntropyLoss):
    """Cross-entropy that adds each class's log prior to its logit, in training only.

    It is the loss of Menon et al. (2021).

    Args:
        train_labels: The class index of each training frame, as one array for each recording.
        n_classes: How many classes there are.
        tau: The weight of the log prior. With 0 it is plain cross-entropy.
    """

    offsets: Tensor

    def __init__(self, train_labels: Labels, n_classes: int, *, tau: NonNegative = 0.5) -> None:
        super().__init__((), n_classes)
        frames = count_training_frames(train_labels, n_classes).sum(dim=0)
        self.register_buffer("offsets", ((frames / frames.sum()) ** tau + 1e-12).log().float())

    def _adjust(self, logits: Tensor) -> Tensor:
        return logits + to_device(self.offsets, logits.device)[:, None]


class FocalLoss(CrossEntropyLoss):
    """Cross-entropy that weights each frame by (1 - p)^gamma, so that easy frames count less.

    It is the loss of Lin et al. (2017), with no gradient through the weight.

    Args:
        train_labels: The class index of each training frame, as one array for each recording.
        n_classes: How many classes there are.
        gamma: The exponent. With 0 it is plain cross-entropy.
    """

    def __init__(self, train_labels: Labels, n_classes: int, *, gamma: NonNegative = 1.0) -> None:
        super().__init__((), n_classes)
        self.gamma = gamma

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        return (1 - log_probs.exp()) ** self.gamma
