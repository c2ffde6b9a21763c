"""One phase of a forecaster's training: which examples, which losses, which schedule."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from actline.forecast.attention import attention_loss
from actline.forecast.backbones.base import Backbone
from actline.forecast.examples import Example
from actline.forecast.losses import class_loss, duration_loss, inside_horizon, soft_class_loss
from actline.forecast.refinement import Refinement
from actline.forecast.settings import ForecasterSettings
from actline.forecast.steps import TRAINED_HORIZON, Steps
from actline.training.card import Card
from actline.training.checkpoints import History
from actline.training.loop import Phase, Trainer, adam, shuffled_batches

_BETAS = (0.99, 0.9999)
_EXAMPLES_PER_PASS = 256


class Schedule(NamedTuple):
    epochs: int
    drops: tuple[int, ...] = ()  # the rate is divided by 10 after each of these epochs
    earlier_drops: int = 0  # of the phase whose rate this one keeps

    def lengthened(self, first_epochs: int) -> "Schedule":
        """With at least that many epochs at its first rate."""
        added = max(first_epochs - min([self.epochs, *self.drops]), 0)
        return self._replace(epochs=self.epochs + added, drops=tuple(d + added for d in self.drops))


@dataclass(frozen=True)
class Teacher:
    """The frozen conditional module's answer for every example, and how it is refined."""

    steps: Steps
    refinement: Refinement
    counted: Tensor  # (E, M + 1): the steps that it puts inside the horizon
    n_steps: list[int]


class _Batch(NamedTuple):
    full: list[int]
    weak: list[int]
    epoch: int


class Lessons:
    """Holds the examples, pooled once, and trains modules on them."""

    def __init__(
        self,
        examples: Sequence[Example],
        backbone: Backbone,
        card: Card,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> None:
        self.settings, self.trainer = settings, trainer
        self.history: History = []
        self.full = [i for i, example in enumerate(examples) if example.future is not None]
        self.weak = [i for i, example in enumerate(examples) if example.future is None]

        # A weak example's one known step is its tag, with no duration.
        classes = torch.full((len(examples), backbone.n_future + 1), -1)
        classes[:, 0] = torch.tensor([example.tag for example in examples])
        durations = torch.zeros(classes.shape)
        for index, example in enumerate(examples):
            if example.future is not None:
                labels, fractions = backbone.targets(example.future, example.length)
                classes[index, : len(labels)] = torch.from_numpy(labels)
                durations[index, : len(labels)] = torch.from_numpy(fractions)
        self._n_steps = ((classes >= 0) * torch.arange(1, classes.shape[1] + 1)).amax(1).tolist()
        # A hundred fixed times are averaged, or they would drown the current action.
        self._future_weight = 1.0 if backbone.is_recursive else 1 / backbone.n_future
        self._duration_weight = settings.duration_weight if backbone.is_recursive else 0.0
        summaries = [backbone.summarise(e.inputs(len(card.classes)), card.fps) for e in examples]
        self.summaries = torch.tensor(np.stack(summaries), device=trainer.device)
        self._classes, self._durations = classes.to(trainer.device), durations.to(trainer.device)

    def optimizer(self, *modules: nn.Module) -> Optimizer:
        return adam([p for module in modules for p in module.parameters()], betas=_BETAS)

    @torch.no_grad()
    def teacher(self, conditional: nn.Module, refinement: Refinement) -> Teacher:
        parts = [
            conditional(summaries, classes[:, 0])
            for summaries, classes in zip(
                self.summaries.split(_EXAMPLES_PER_PASS),
                self._classes.split(_EXAMPLES_PER_PASS),
                strict=True,
            )
        ]
        steps = Steps(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))
        left = 1.0 if self.settings.length_unknown else 1 - self.settings.observe
        counted = inside_horizon(steps.durations, min(TRAINED_HORIZON, left))
        return Teacher(steps, refinement.to(self.trainer.device), counted, counted.sum(1).tolist())

    def teach(
        self,
        name: str,
        module: nn.Module,
        schedule: Schedule,
        full: Sequence[int],
        weak: Sequence[int] = (),
        *,
        reads_tag: bool = False,
        teacher: Teacher | None = None,
        optimizer: Optimizer | None = None,
        batch_size: int | None = None,
    ) -> None:
        """An epoch is a pass over `weak` that cycles through `full`, or else one over `full`."""
        size, rate = batch_size or self.settings.batch_size, self.settings.learning_rate
        assert size is not None and rate is not None
        updates = math.ceil(len(weak) / (2 * size) if weak else len(full) / size)
        schedule = schedule.lengthened(math.ceil(self.settings.min_updates / updates))
        epochs = self.settings.epochs or schedule.epochs

        def batches(epoch: int, rng: np.random.Generator) -> list[_Batch]:
            weak_batches = shuffled_batches(weak, 2 * size, rng) if weak else [[]] * updates
            full_batches: list[list[int]] = []
            while len(full_batches) < updates:
                full_batches += shuffled_batches(full, size, rng)
            return [_Batch(f, w, epoch) for f, w in zip(full_batches, weak_batches, strict=False)]

        def learning_rate(done: float, history: History) -> float:
            drops = sum(done * schedule.epochs >= drop * epochs for drop in schedule.drops)
            return rate / 10 ** (schedule.earlier_drops + drops)

        phase = Phase(
            name=name,
            epochs=epochs,
            state=nn.ModuleList([module, *([teacher.refinement] if teacher else [])]),
            optimizer=optimizer or self.optimizer(module),
            batches=batches,
            loss=lambda batch: self._loss(module, batch, reads_tag, teacher),
            learning_rate=learning_rate,
            share_as=self._digest(module, full, schedule, epochs, size) if reads_tag else None,
        )
        with _without_denormals():
            self.history += self.trainer.run(phase)

    def _digest(self, module: nn.Module, rows: Sequence[int], *plan: object) -> str:
        """Of all that decides how an untrained conditional module turns out."""
        s = self.settings
        recipe = (*plan, s.seed, s.learning_rate, s.duration_weight, s.model_options)
        digest = hashlib.sha256(repr(recipe).encode())
        examples = (t[list(rows)] for t in (self.summaries, self._classes, self._durations))
        for tensor in (*module.state_dict().values(), *examples):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:20]

    def _loss(
        self, module: nn.Module, batch: _Batch, reads_tag: bool, teacher: Teacher | None
    ) -> Tensor:
        """The mean loss of the full examples plus that of the weak ones, from one forward pass."""
        weak_steps = teacher.n_steps if teacher else self._n_steps
        # No loss reads a later step, so decoding stops there.
        needed = [self._n_steps[i] for i in batch.full] + [weak_steps[i] for i in batch.weak]
        n_future, n_full = max(*needed, 2) - 1, len(batch.full)
        rows = torch.tensor(batch.full + batch.weak, device=self.trainer.device)
        tags = self._classes[rows, 0] if reads_tag else None
        steps = module(self.summaries[rows], tags, n_future)

        full = steps.select(slice(n_full), n_future)
        loss = self._full_loss(full, rows[:n_full], teacher, batch.epoch).mean()
        if batch.weak:
            weak = steps.select(slice(n_full, None), n_future)
            loss = loss + self._weak_loss(weak, rows[n_full:], teacher, batch.epoch).mean()
        return loss

    def _full_loss(self, steps: Steps, rows: Tensor, teacher: Teacher | None, epoch: int) -> Tensor:
        n_steps, weight = steps.durations.shape[1], self._duration_weight
        classes, durations = self._classes[rows, :n_steps], self._durations[rows, :n_steps]
        counted = classes >= 0
        loss = class_loss(steps.log_probs[:, :1], classes[:, :1])
        loss = loss + self._future_weight * class_loss(steps.log_probs[:, 1:], classes[:, 1:])
        loss = loss + weight * duration_loss(steps.durations, durations, counted)
        # Only a refinement with weights has anything to learn from the truth.
        if teacher is not None and any(True for _ in teacher.refinement.parameters()):
            taught = teacher.steps.select(rows, n_steps - 1)
            log_probs, refined = teacher.refinement(steps, taught, epoch)
            loss = loss + self._future_weight * class_loss(log_probs[:, 1:], classes[:, 1:])
            loss = loss + weight * duration_loss(refined, durations, counted)
            loss = loss + attention_loss(steps.attention, taught.attention, counted[:, 1:])
        return loss

    def _weak_loss(self, steps: Steps, rows: Tensor, teacher: Teacher | None, epoch: int) -> Tensor:
        loss = class_loss(steps.log_probs[:, :1], self._classes[rows, :1])
        if teacher is None:
            return loss
        n_steps, weight = steps.durations.shape[1], self._duration_weight
        taught, counted = teacher.steps.select(rows, n_steps - 1), teacher.counted[rows, :n_steps]
        with torch.no_grad():
            log_probs, durations = teacher.refinement(steps, taught, epoch)
        future = soft_class_loss(steps.log_probs[:, 1:], log_probs[:, 1:], counted[:, 1:])
        loss = loss + self._future_weight * future
        loss = loss + weight * duration_loss(steps.durations, durations.clamp(min=0), counted)
        return loss + attention_loss(steps.attention, taught.attention, counted[:, 1:])


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Saturated gates and softmaxes give numbers below 1e-38, on which a CPU can be very slow."""
    flushed_already = torch.tensor(1e-30, dtype=torch.float32).mul(1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_already)
