"""The frozen conditional module's answer for every example, and how it is refined."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from actline.forecast.backbones.base import Backbone
from actline.forecast.example_table import ExampleTable, read_rows
from actline.forecast.losses import inside_horizon
from actline.forecast.refinement import Refinement
from actline.forecast.steps import Steps
from actline.training.scratch import scratch_array

_EXAMPLES_PER_PASS = 256


class Taught(NamedTuple):
    """The teacher's part of a batch, on the device."""

    steps: Steps
    counted: Tensor  # (B, M + 1): the steps that it puts inside the horizon
    refinement: Refinement

    def select(self, rows: slice) -> "Taught":
        return Taught(self.steps.select(rows), self.counted[rows], self.refinement)


class Teacher:
    @torch.no_grad()
    def __init__(
        self, conditional: Backbone, refinement: Refinement, table: ExampleTable, horizon: float
    ) -> None:
        device, n_examples = conditional.device, len(table)
        for start in range(0, n_examples, _EXAMPLES_PER_PASS):
            end = min(start + _EXAMPLES_PER_PASS, n_examples)
            rows = table.read(range(start, end), 0, device)
            steps = conditional(rows.summaries, rows.classes[:, 0])
            if start == 0:
                arrays = (scratch_array((n_examples, *part.shape[1:])) for part in steps)
                self._steps = Steps(*map(torch.from_numpy, arrays))
            for kept, part in zip(self._steps, steps, strict=True):
                kept[start:end] = part
        self._counted = inside_horizon(self._steps.durations, horizon)
        self.n_steps: list[int] = self._counted.sum(1).tolist()
        self.refinement = refinement.to(device)

    def read(self, rows: Sequence[int], n_future: int, device: torch.device) -> Taught:
        steps = Steps(*(read_rows(part, rows, device) for part in self._steps.first(n_future)))
        counted = read_rows(self._counted[:, : n_future + 1], rows, device)
        return Taught(steps, counted, self.refinement)
