"""A model's training step, taken from its own `fit`, so that what is timed is what runs."""

from dataclasses import dataclass, field

import numpy as np
import torch

from actline import Dataset, Forecaster, Segmenter
from actline.devices import training_precision
from actline.training.loop import Phase, Trainer, run_update
from benchmarks.timing import Job

CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class _Collector(Trainer):
    phases: list[Phase] = field(default_factory=list)

    def run(self, phase: Phase) -> list:
        self.phases.append(phase)
        return []


def last_phase(model: Segmenter | Forecaster, data: Dataset) -> Phase:
    """Fits the model without a single update. It can then predict, at the usual cost."""
    collector = _Collector(seed=0, device=CPU)
    model._fitted = model.prepare(data).fit(collector)
    return collector.phases[-1]


def training_step(phase: Phase) -> Job:
    """An update on the first batch, which is read beforehand as the loop's prefetch reads it."""
    batch = phase.batches(0, np.random.default_rng(0))[0]
    batch = phase.fetch(batch) if phase.fetch else batch
    phase.state.train()
    return lambda: run_update(phase, batch, 1e-4, training_precision(CPU))
