"""One phase of a forecaster's training: which examples, and on what schedule."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from actline.forecast.backbones.base import Backbone
from actline.forecast.example_table import ExampleTable
from actline.forecast.objective import Batch, Objective
from actline.forecast.refinement import Refinement
from actline.forecast.settings import ForecasterSettings
from actline.forecast.steps import TRAINED_HORIZON
from actline.forecast.teacher import Teacher
from actline.training.checkpoints import History
from actline.training.loop import Phase, Trainer, adam, shuffled_batches

_BETAS = (0.99, 0.9999)


class Schedule(NamedTuple):
    epochs: int
    drops: tuple[int, ...] = ()  # the rate is divided by 10 after each of these epochs
    earlier_drops: int = 0  # of the phase whose rate this one keeps

    def lengthened(self, first_epochs: int) -> "Schedule":
        """With at least that many epochs at its first rate."""
        added = max(first_epochs - min([self.epochs, *self.drops]), 0)
        return self._replace(epochs=self.epochs + added, drops=tuple(d + added for d in self.drops))


class _Chosen(NamedTuple):
    full: list[int]
    weak: list[int]
    epoch: int


class Lessons:
    """Trains modules on a table of examples."""

    def __init__(self, table: ExampleTable, settings: ForecasterSettings, trainer: Trainer) -> None:
        self.settings, self._table, self._trainer = settings, table, trainer
        self.full, self.weak = table.full, table.weak
        self.history: History = []

    def optimizer(self, *modules: nn.Module) -> Optimizer:
        return adam([p for module in modules for p in module.parameters()], betas=_BETAS)

    def teacher(self, conditional: Backbone, refinement: Refinement) -> Teacher:
        left = 1.0 if self.settings.length_unknown else 1 - self.settings.observe
        return Teacher(conditional, refinement, self._table, min(TRAINED_HORIZON, left))

    def teach(
        self,
        name: str,
        module: Backbone,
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

        def batches(epoch: int, rng: np.random.Generator) -> list[_Chosen]:
            weak_batches = shuffled_batches(weak, 2 * size, rng) if weak else [[]] * updates
            full_batches: list[list[int]] = []
            while len(full_batches) < updates:
                full_batches += shuffled_batches(full, size, rng)
            return [_Chosen(f, w, epoch) for f, w in zip(full_batches, weak_batches, strict=False)]

        def learning_rate(done: float, history: History) -> float:
            drops = sum(done * schedule.epochs >= drop * epochs for drop in schedule.drops)
            return rate / 10 ** (schedule.earlier_drops + drops)

        phase = Phase(
            name=name,
            epochs=epochs,
            state=nn.ModuleList([module, *([teacher.refinement] if teacher else [])]),
            optimizer=optimizer or self.optimizer(module),
            batches=batches,
            fetch=lambda chosen: self._fetched(chosen, teacher, module.device),
            loss=Objective(module, self.settings.duration_weight, reads_tag),
            learning_rate=learning_rate,
            share_as=self._digest(module, full, schedule, epochs, size) if reads_tag else None,
        )
        with _without_denormals():
            self.history += self._trainer.run(phase)

    def _digest(self, module: nn.Module, rows: Sequence[int], *plan: object) -> str:
        """Of all that decides how an untrained conditional module turns out."""
        s = self.settings
        recipe = (*plan, s.seed, s.learning_rate, s.duration_weight, s.model_options)
        digest = hashlib.sha256(repr(recipe).encode())
        for tensor in module.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        for example in self._table.contents(rows):
            digest.update(example)
        return digest.hexdigest()[:20]

    def _fetched(self, chosen: _Chosen, teacher: Teacher | None, device: torch.device) -> Batch:
        full, weak, epoch = chosen
        full_steps, weak_steps = self._table.n_steps, (teacher or self._table).n_steps
        # No loss reads a later step, so decoding stops there.
        n_future = max(*(full_steps[i] for i in full), *(weak_steps[i] for i in weak), 2) - 1
        taught = teacher.read(full + weak, n_future, device) if teacher else None
        return Batch(self._table.read(full + weak, n_future, device), len(full), taught, epoch)


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Saturated gates and softmaxes give numbers below 1e-38, on which a CPU can be very slow."""
    flushed_already = torch.tensor(1e-30, dtype=torch.float32).mul(1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_already)
