"""The loss of a batch of fully and weakly labelled examples, from one forward pass."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from actline.forecast.attention import attention_loss
from actline.forecast.backbones.base import Backbone
from actline.forecast.example_table import Rows
from actline.forecast.losses import class_loss, duration_loss, soft_class_loss
from actline.forecast.precision import unmixed
from actline.forecast.steps import Steps
from actline.forecast.teacher import Taught


class Batch(NamedTuple):
    rows: Rows  # the full examples, then the weak ones
    n_full: int
    taught: Taught | None
    epoch: int


@dataclass(frozen=True)
class Objective:
    module: Backbone
    duration_weight: float
    reads_tag: bool

    def __call__(self, batch: Batch) -> Tensor:
        """The mean loss of the full examples plus that of the weak ones."""
        (summaries, classes, durations), n_full, taught, epoch = batch
        tags = classes[:, 0] if self.reads_tag else None
        steps = self.module(summaries, tags, classes.shape[1] - 1)

        def part(rows: slice) -> tuple[Steps, Tensor, Taught | None, int]:
            return steps.select(rows), classes[rows], taught and taught.select(rows), epoch

        with unmixed(summaries.device):
            loss = self._of_full(*part(slice(n_full)), durations[:n_full]).mean()
            if len(classes) > n_full:
                loss = loss + self._of_weak(*part(slice(n_full, None))).mean()
        return loss

    @property
    def _weights(self) -> tuple[float, float]:
        """Of the future's classes, and of durations."""
        if self.module.is_recursive:
            return 1.0, self.duration_weight
        # A hundred fixed times are averaged, or they would drown the current action.
        return 1 / self.module.n_future, 0.0

    def _of_full(
        self, steps: Steps, classes: Tensor, taught: Taught | None, epoch: int, durations: Tensor
    ) -> Tensor:
        (future_weight, duration_weight), counted = self._weights, classes >= 0
        loss = class_loss(steps.log_probs[:, :1], classes[:, :1])
        loss = loss + future_weight * class_loss(steps.log_probs[:, 1:], classes[:, 1:])
        loss = loss + duration_weight * duration_loss(steps.durations, durations, counted)
        # Only a refinement with weights has anything to learn from the truth.
        if taught is not None and any(True for _ in taught.refinement.parameters()):
            log_probs, refined = taught.refinement(steps, taught.steps, epoch)
            loss = loss + future_weight * class_loss(log_probs[:, 1:], classes[:, 1:])
            loss = loss + duration_weight * duration_loss(refined, durations, counted)
            loss = loss + attention_loss(steps.attention, taught.steps.attention, counted[:, 1:])
        return loss

    def _of_weak(self, steps: Steps, classes: Tensor, taught: Taught | None, epoch: int) -> Tensor:
        loss = class_loss(steps.log_probs[:, :1], classes[:, :1])
        if taught is None:
            return loss
        (future_weight, duration_weight), counted = self._weights, taught.counted
        with torch.no_grad():
            log_probs, durations = taught.refinement(steps, taught.steps, epoch)
            durations = durations.clamp(min=0)
        future = soft_class_loss(steps.log_probs[:, 1:], log_probs[:, 1:], counted[:, 1:])
        loss = loss + future_weight * future
        loss = loss + duration_weight * duration_loss(steps.durations, durations, counted)
        return loss + attention_loss(steps.attention, taught.steps.attention, counted[:, 1:])
