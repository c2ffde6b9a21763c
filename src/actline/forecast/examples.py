"""Cuts recordings into the examples that the paper's backbones learn from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actline.data.metadata import ModelMetadata
from actline.data.model_input import read_frames
from actline.data.recording import Recording
from actline.devices import to_device
from actline.forecast.backbones import TRAINED_HORIZON, Backbone, Frames, OneHot
from actline.forecast.samples import TrainingSample, hash_to_fraction
from actline.metrics.anticipation import window
from actline.timeline import UNLABELLED, Indices
from actline.training.tensors import scratch_array

_CUTS_IN_A_MEAN_LENGTH = 4


@dataclass(frozen=True)
class Example:
    id: str
    n_observed: int
    observed_labels: Indices | None  # None where the inputs are features
    tag: int  # the class of the first unobserved frame
    future: Indices | None  # the window's labels; None for a weak example
    length: float  # the unit of its durations
    feature_source: Recording | None  # without its labels

    def inputs(self, n_classes: int) -> Frames:
        """(n, D)."""
        if self.observed_labels is not None:
            return OneHot(self.observed_labels, n_classes)
        assert self.feature_source is not None
        return read_frames(self.feature_source)[: self.n_observed]


def cut_examples(
    recordings: Iterable[TrainingSample], observe: float, unit: float | None, *, from_labels: bool
) -> list[Example]:
    """At the fraction `observe`; or, given the `unit` that stands in for lengths, on a clock."""
    examples = []
    for one in recordings:
        cuts: list[tuple[int, int, Indices | None]] = [(*tag, None) for tag in one.tags]
        if one.is_full:
            assert one.labels is not None
            windows = _windows(one, observe, unit)
            cuts = [(a, int(one.labels[a]), one.labels[a:b]) for a, b in windows if a < b]
        for start, tag, future in cuts:
            observed = one.labels[:start] if from_labels and one.labels is not None else None
            if start > 0 and tag != UNLABELLED:
                length = unit or one.length
                examples.append(Example(one.id, start, observed, tag, future, length, one.features))
    return examples


def _windows(one: TrainingSample, observe: float, unit: float | None) -> list[tuple[int, int]]:
    if unit is None:
        return [window(one.length, observe, TRAINED_HORIZON)]
    period = math.ceil(unit / _CUTS_IN_A_MEAN_LENGTH)
    starts = range(1 + int(hash_to_fraction(one.id) * period), one.length, period)
    return [(start, start + math.ceil(TRAINED_HORIZON * unit)) for start in starts]


# --- The examples, pooled once. A large table lies on disk, and only a batch of it is ever read.


class Rows(NamedTuple):
    """Some examples, on the device. A weak one's only known step is its tag, with no duration."""

    summaries: Tensor  # (B, N, D)
    classes: Tensor  # (B, M + 1); -1 past the last known step
    durations: Tensor  # (B, M + 1)


class ExampleTable:
    """The fields of `Rows` for all E examples, on the host."""

    def __init__(
        self, examples: Sequence[Example], backbone: Backbone, metadata: ModelMetadata
    ) -> None:
        self.full = [i for i, example in enumerate(examples) if example.future is not None]
        self.weak = [i for i, example in enumerate(examples) if example.future is None]
        self._classes = torch.full((len(examples), backbone.n_future + 1), -1)
        self._classes[:, 0] = torch.tensor([example.tag for example in examples])
        self._durations = torch.zeros(self._classes.shape)
        for index, example in enumerate(examples):
            summary = backbone.summarise(example.inputs(len(metadata.classes)), metadata.fps)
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
    return to_device(batch, device)
