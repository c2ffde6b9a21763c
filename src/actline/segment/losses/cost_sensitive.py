"""The constrained cost-sensitive loss (Pang et al., BMVC 2024).

It maximises the summed class recalls, subject to every transition seen in training being learnt
at least `epsilon` times as well as the mean one. Tables are (C + 1, C): [previous action, class],
with "start" as the last previous action.
"""

import torch
from torch import Tensor

from actline.errors import InputError
from actline.metrics.transitions import correct_transition_frames
from actline.segment.losses.frame_loss import (
    CrossEntropyLoss,
    Labels,
    label_arrays,
    training_frames,
)
from actline.settings import NonNegative
from actline.training.devices import sent


class CostSensitiveLoss(CrossEntropyLoss):
    """Cross-entropy weighted by class rarity and by how far each transition lags.

    Call `update` after every epoch. `tau` tempers the weights, and `gamma` is the multipliers'
    step: 0 keeps the objective and drops the constraint. With `accumulate`, the gain uses the sum
    of all past multipliers, as the authors' code does, and not the current ones, as the paper says.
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
        frames = training_frames(train_labels, n_classes)
        self.register_buffer("transition_prior", (frames / frames.sum()).float())
        self.register_buffer("multipliers", torch.zeros(frames.shape))
        self.register_buffer("multiplier_sum", torch.zeros(frames.shape))
        self.register_buffer("weights", self._tempered_gain())

    @property
    def _class_prior(self) -> Tensor:
        return self.transition_prior.sum(dim=0)

    def update(self, labels: Labels, predictions: Labels) -> Tensor:
        """Step the multipliers, given the labels and the predicted classes of the training set.

        Returns each transition's accuracy, from 0 to 1; NaN for one that isn't in `labels`.
        """
        true = label_arrays(labels, self.n_classes)
        predicted = label_arrays(predictions, self.n_classes)
        if [len(a) for a in true] != [len(a) for a in predicted]:
            raise InputError("update needs a predicted class for each frame of each recording.")
        correct = correct_transition_frames(zip(true, predicted, strict=True), self.n_classes)
        accuracy = torch.from_numpy(correct) / training_frames(true, self.n_classes)
        accuracy = accuracy.float().to(self.multipliers.device)

        slack = accuracy - self.epsilon * accuracy.nanmean()
        step = (self.gamma * slack * self.transition_prior / self._class_prior).nan_to_num(0.0)
        self.multipliers = (self.multipliers - step).clamp(0, 1)
        self.multiplier_sum = self.multiplier_sum + self.multipliers
        self.weights = self._tempered_gain()
        return accuracy

    def _tempered_gain(self) -> Tensor:
        seen = self._class_prior > 0
        pressure = self.multiplier_sum if self.accumulate else self.multipliers
        gain = torch.where(seen, ((1 + pressure) / self._class_prior) ** self.tau, 0)
        return gain * seen.sum() / gain.sum(dim=1, keepdim=True)

    def _weight(self, classes: Tensor, labels: Tensor, log_probs: Tensor) -> Tensor:
        previous = previous_actions(labels, self.n_classes)
        return sent(self.weights, labels.device)[previous[:, None], classes]


def previous_actions(labels: Tensor, n_classes: int) -> Tensor:
    """(B, T) -> (B, T), as in `metrics.transitions`, but without leaving the device."""
    before = torch.nn.functional.pad(labels.long(), (1, -1), value=-1)
    frames = torch.arange(labels.shape[1], device=labels.device)
    segment_starts = torch.where(labels != before, frames, 0).cummax(dim=1).values
    previous = before.gather(1, segment_starts)
    return torch.where(previous < 0, n_classes, previous)
