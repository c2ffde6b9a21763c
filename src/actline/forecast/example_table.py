"""The examples, pooled once. A large table lies on disk, and only a batch of it is ever read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actline.forecast.backbones.base import Backbone
from actline.forecast.examples import Example
from actline.training.card import Card
from actline.training.devices import sent
from actline.training.scratch import scratch_array


class Rows(NamedTuple):
    """Some examples, on the device. A weak one's only known step is its tag, with no duration."""

    summaries: Tensor  # (B, N, D)
    classes: Tensor  # (B, M + 1); -1 past the last known step
    durations: Tensor  # (B, M + 1)


class ExampleTable:
    """The fields of `Rows` for all E examples, on the host."""

    def __init__(self, examples: Sequence[Example], backbone: Backbone, card: Card) -> None:
        self.full = [i for i, example in enumerate(examples) if example.future is not None]
        self.weak = [i for i, example in enumerate(examples) if example.future is None]
        self._classes = torch.full((len(examples), backbone.n_future + 1), -1)
        self._classes[:, 0] = torch.tensor([example.tag for example in examples])
        self._durations = torch.zeros(self._classes.shape)
        for index, example in enumerate(examples):
            summary = backbone.summarise(example.inputs(len(card.classes)), card.fps)
            if index == 0:
                self.summaries = torch.from_numpy(scratch_array((len(examples), *summary.shape)))
            self.summaries.numpy()[index] = summary
            if example.future is not None:
                labels, fractions = backbone.targets(example.future, example.length)
                self._classes[index, : len(labels)] = torch.from_numpy(labels)
                self._durations[index, : len(labels)] = torch.from_numpy(fractions)
        numbers = torch.arange(1, backbone.n_future + 2)
        self.n_steps: list[int] = ((self._classes >= 0) * numbers).amax(1).tolist()

    def __len__(self) -> int:
        return len(self.n_steps)

    def read(self, rows: Sequence[int], n_future: int, device: torch.device) -> Rows:
        targets = (part[:, : n_future + 1] for part in (self._classes, self._durations))
        return Rows(*(read_rows(part, rows, device) for part in (self.summaries, *targets)))

    def contents(self, rows: Sequence[int]) -> Iterator[bytes]:
        for part in (self.summaries, self._classes, self._durations):
            yield from (part[row].numpy().tobytes() for row in rows)


def read_rows(table: Tensor, rows: Sequence[int], device: torch.device) -> Tensor:
    """Numpy does the copying, or the thread that fetches would start a second pool of workers."""
    stored, batch = table.numpy(), table.new_empty(len(rows), *table.shape[1:])
    np.stack([stored[row] for row in rows], out=batch.numpy())
    return sent(batch, device)
