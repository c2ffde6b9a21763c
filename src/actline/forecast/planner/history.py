"""The steps that the planner has been shown."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from actline.forecast.observation import Observation
from actline.forecast.planner.network import LATEST, carried
from actline.timeline import UNLABELLED, runs


@dataclass
class StepsSoFar:
    """With `earlier`, the first step stands for all those that it sums up, and has no label."""

    labels: list[int]
    frames: list[int]
    is_recognised: bool
    earlier: Tensor | None = None

    @classmethod
    def of(cls, seen: Observation, n_classes: int) -> Self:
        labels, starts, ends = runs(seen.frames)
        known = np.where(labels < n_classes, labels, UNLABELLED)
        return cls(known.tolist(), (ends - starts).tolist(), seen.is_recognised)

    def add(self, label: int, n_frames: int) -> None:
        if self.labels[-1:] == [label]:
            self.frames[-1] += n_frames
        else:
            self.labels.append(label)
            self.frames.append(n_frames)

    def condense(self, n_classes: int, unit: float, device: torch.device) -> None:
        """Sum up all but the latest steps, which changes no answer and bounds its cost."""
        while sum(label != UNLABELLED for label in self.labels[2:]) > LATEST:
            labels = torch.tensor(self.labels[:2], device=device)
            durations = torch.tensor(self.frames[:2], device=device) / unit
            self.earlier = carried(labels, durations, n_classes, self.earlier)
            self.labels[:2], self.frames[:2] = [UNLABELLED], [sum(self.frames[:2])]
