"""Cost-sensitive learning for long-tailed action segmentation (Pang et al., BMVC 2024).

The method has two parts. In training, `CostSensitiveLoss` maximises the summed class recalls,
subject to every transition seen in training being learnt at least ε times as well as the mean one.
A Lagrange multiplier λ for each transition turns that constraint into a weight on cross-entropy.
In prediction, `SegmentNCM` relabels each segment by the nearest class mean.

Tables are (C + 1, C): [previous action k, class i], with "start" as the last previous action.
"""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import to_device
from actline.errors import InputError
from actline.metrics.counts import correct_transition_frames
from actline.segment.losses import CrossEntropyLoss, Labels, count_training_frames, to_label_arrays
from actline.settings import NonNegative


class CostSensitiveLoss(CrossEntropyLoss):
    """Cross-entropy that gives more weight to rare classes, and to transitions that lag behind.

    A transition is a class together with the action before it. Each has a Lagrange multiplier,
    which grows while the transition is learnt less well than the others. Call `update` after every
    epoch to move the multipliers.

    Args:
        train_labels: The class index of each training frame, as one array for each recording.
        n_classes: How many classes there are.
        tau: The exponent that tempers the weights. With 0 they are all equal.
        epsilon: A transition lags if its accuracy is under this share of the mean accuracy.
        gamma: The size of the multipliers' step. With 0, only the classes' rarity counts.
        accumulate: Whether the weights use the sum of all past multipliers, as the authors' code
            does, or the current ones, as the paper says.

    Example:
        >>> labels = torch.tensor([[0, 0, 0, 1]])
        >>> criterion = CostSensitiveLoss([labels], 2)
        >>> loss = criterion(torch.zeros(1, 2, 4), labels)
        >>> accuracy = criterion.update([labels], [torch.tensor([[0, 0, 0, 0]])])
    """

    transition_prior: Tensor
    multipliers: Tensor
    multiplier_sum: Tensor
    weights: Tensor

    def __init__(
        self,
        train_labels: Labels,
        n_classes: int,
        *,
        tau: NonNegative = 0.5,
        epsilon: NonNegative = 0.9,
        gamma: NonNegative = 0.01,
        accumulate: bool = True,
    ) -> None:
        super().__init__((), n_classes)
        self.tau, self.epsilon, self.gamma, self.accumulate = tau, epsilon, gamma, accumulate
        frames = count_training_frames(train_labels, n_classes)
        self.register_buffer("transition_prior", (frames / frames.sum()).float())
        self.register_buffer("multipliers", torch.zeros(frames.shape))
        self.register_buffer("multiplier_sum", torch.zeros(frames.shape))
        self.register_buffer("weights", self._compute_weights())

    @property
    def _class_prior(self) -> Tensor:
        return self.transition_prior.sum(dim=0)

    def update(self, labels: Labels, predictions: Labels) -> Tensor:
        """Move the multipliers by one step, from how well the training set is labelled now.

        Args:
            labels: The true class indices of each training recording.
            predictions: The class indices that the network gives the same frames.

        Returns:
            The accuracy of each transition, from 0 to 1, as (C + 1, C): the previous action by the
            class. It is NaN for a transition that isn't in `labels`.
        """
        true = to_label_arrays(labels, self.n_classes)
        predicted = to_label_arrays(predictions, self.n_classes)
        if [len(a) for a in true] != [len(a) for a in predicted]:
            raise InputError("update needs a predicted class for each frame of each recording.")
        correct = correct_transition_frames(zip(true, predicted, strict=True), self.n_classes)
        accuracy = torch.from_numpy(correct) / count_training_frames(true, self.n_classes)
        accuracy = accuracy.float().to(self.multipliers.device)

        # The constraint is A[k, i] ≥ ε·Ā. Each λ takes a projected gradient step on the Lagrangian:
        # λ ← clip(λ − γ·(A[k, i] − ε·Ā)·R[k, i] / π_i, 0, 1), where R is the transition prior.
        slack = accuracy - self.epsilon * accuracy.nanmean()
        step = (self.gamma * slack * self.transition_prior / self._class_prior).nan_to_num(0.0)
        self.multipliers = (self.multipliers - step).clamp(0, 1)
        self.multiplier_sum = self.multiplier_sum + self.multipliers
        self.weights = self._compute_weights()
        return accuracy

    def _compute_weights(self) -> Tensor:
        """Temper the gain G[k, i] = (1 + λ[k, i]) / π_i by τ, and give each row a mean of 1."""
        seen = self._class_prior > 0
        pressure = self.multiplier_sum if self.accumulate else self.multipliers
        gain = torch.where(seen, ((1 + pressure) / self._class_prior) ** self.tau, 0)
        return gain * seen.sum() / gain.sum(dim=1, keepdim=True)

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        previous = previous_actions(labels, self.n_classes)
        return to_device(self.weights, labels.device)[previous[:, None], classes]


def previous_actions(labels: Tensor, n_classes: int) -> Tensor:
    """(B, T) -> (B, T), as in `metrics.transitions`, but without leaving the device."""
    before = torch.nn.functional.pad(labels.long(), (1, -1), value=-1)
    frames = torch.arange(labels.shape[1], device=labels.device)
    segment_starts = torch.where(labels != before, frames, 0).cummax(dim=1).values
    previous = before.gather(1, segment_starts)
    return torch.where(previous < 0, n_classes, previous)


# --- Nearest class mean, by frame and by segment (S-NCM; Pang et al., BMVC 2024).


class SegmentNCM(nn.Module):
    """S-NCM, the paper's decoder: it relabels each predicted segment by the nearest class means.

    A classifier that was trained on long-tailed data favours the common classes. The distances
    between its embeddings do so less.

    Args:
        n_classes: How many classes there are, C.
        width: The width of the network's embedding, H.

    Example:
        >>> embedding, labels = torch.tensor([[0.0, 0.0, 1.0]]), torch.tensor([0, 0, 1])
        >>> decode = SegmentNCM(2, 1).fit([(embedding, labels)])
        >>> decode(torch.tensor([[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]), embedding).tolist()
        [0, 0, 1]
    """

    means: Tensor  # (C, H), of L2-normalised embeddings
    seen: Tensor  # (C,) bool: a class with no training frame is never chosen

    def __init__(self, n_classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(n_classes, width))
        self.register_buffer("seen", torch.zeros(n_classes, dtype=torch.bool))

    @torch.no_grad()
    def fit(self, recordings: Iterable[tuple[Tensor, Tensor]]) -> Self:
        """Compute the mean embedding of each class, and return this decoder.

        Args:
            recordings: Pairs of an embedding (H, T) and its labels (T,), or batches of them.
                Frames with a negative label are left out. Make the embeddings with the final
                weights, in evaluation mode.
        """
        n_classes, width = self.means.shape
        sums = torch.zeros(n_classes, width, dtype=torch.float64)
        frames = torch.zeros(n_classes, dtype=torch.int64)
        for embedding, labels in recordings:
            if embedding.shape != (*labels.shape[:-1], width, labels.shape[-1]):
                raise InputError(
                    f"Got an embedding {tuple(embedding.shape)} and labels {tuple(labels.shape)}."
                    f" They must be ({width}, T) and (T,), with or without a batch axis."
                )
            labels = labels.cpu().long()
            if (labels >= n_classes).any():
                raise InputError(
                    f"Got the class index {labels.max()}, but only {n_classes} classes."
                )
            unit = F.normalize(embedding.cpu().double(), dim=-2).movedim(-2, -1)[labels >= 0]
            sums.index_add_(0, labels[labels >= 0], unit)
            frames += torch.bincount(labels[labels >= 0], minlength=n_classes)
        self.means.copy_(sums / frames.clamp(min=1)[:, None])
        self.seen.copy_(frames > 0)
        return self

    @torch.no_grad()
    def forward(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """Give the class index of each frame, (T,).

        Args:
            logits: The last stage's logits, (C, T). They decide where the segments lie.
            embedding: The embedding, (H, T). Both may have a batch axis, but no padding.
        """
        n_classes, width = self.means.shape
        batch, n_frames = logits.shape[:-2][:1], logits.shape[-1]
        if (logits.shape, embedding.shape) != tuple(
            (*batch, n, n_frames) for n in self.means.shape
        ):
            raise InputError(
                f"Got logits {tuple(logits.shape)} and an embedding {tuple(embedding.shape)}. They "
                f"must be ({n_classes}, T) and ({width}, T), with or without a batch axis."
            )
        if batch:
            return torch.stack([self(*pair) for pair in zip(logits, embedding, strict=True)])
        nearest = measure_distances(self, embedding).argmin(dim=0)
        pieces, piece = logits.argmax(dim=0).unique_consecutive(return_inverse=True)
        votes = torch.bincount(piece * n_classes + nearest, minlength=len(pieces) * n_classes)
        votes = votes.view(len(pieces), n_classes)
        confidence = logits.new_zeros(votes.shape).index_add_(0, piece, logits.softmax(dim=0).T)
        tied = votes == votes.amax(dim=1, keepdim=True)
        return confidence.masked_fill(~tied, -1).argmax(dim=1)[piece]


def measure_distances(class_means: SegmentNCM, embedding: Tensor) -> Tensor:
    """Give each frame's squared distance to each class mean: embedding (H, T) -> (C, T)."""
    if not class_means.seen.any():
        raise InputError(
            "This decoder needs class means, and there are none. Fit them on training "
            "recordings (`actline import --data`), or use the decoder argmax."
        )
    means, seen = class_means.means.to(embedding), class_means.seen.to(embedding.device)
    unit = F.normalize(embedding, dim=0)
    squared = unit.square().sum(dim=0) - 2 * means @ unit + means.square().sum(dim=1)[:, None]
    return squared.masked_fill(~seen[:, None], torch.inf)
