"""Cuts recordings into the examples that the paper's backbones learn from."""

import math
from collections.abc import Iterator, Sequence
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
from actline.forecast.recipes import get_recipe
from actline.forecast.samples import TrainingSample, hash_to_fraction
from actline.forecast.settings import ForecasterSettings
from actline.metrics.anticipation import window
from actline.timeline import UNLABELLED, Indices
from actline.training.tensors import scratch_array


@dataclass(frozen=True)
class Example:
    id: str
    n_observed: int
    labels: Indices | None  # None where the inputs are features
    tag: int  # the class of the first unobserved frame
    future: Indices | None  # the window's labels; None for a weak example
    length: float  # the unit of its durations
    feature_source: Recording | None  # without its labels

    def read_inputs(self, n_classes: int) -> Frames:
        """Give all of its recording that is visible, (T, D). It is shown only `n_observed`."""
        if self.labels is not None:
            return OneHot(self.labels, n_classes)
        assert self.feature_source is not None
        return read_frames(self.feature_source)


def cut_examples(
    samples: Sequence[TrainingSample], metadata: ModelMetadata, settings: ForecasterSettings
) -> list[Example]:
    """Cut a full recording where the recipe says, and a weak one at each of its tags."""
    examples, n_full = [], sum(one.is_full for one in samples)
    # Where lengths are unknown, the mean one stands in for them.
    unit = metadata.mean_length if settings.length_unknown else None
    for one in samples:
        cuts: list[tuple[int, int, Indices | None]] = [(*tag, None) for tag in one.tags]
        if one.is_full:
            assert one.labels is not None
            windows = _place_windows(one, n_full, unit, settings)
            cuts = [(a, int(one.labels[a]), one.labels[a:b]) for a, b in windows if a < b]
        labels = one.labels if metadata.feature_width is None else None
        examples += [
            Example(one.id, start, labels, tag, future, unit or one.length, one.features)
            for start, tag, future in cuts
            if start > 0 and tag != UNLABELLED
        ]
    return examples


def _place_windows(
    one: TrainingSample, n_full: int, unit: float | None, settings: ForecasterSettings
) -> list[tuple[int, int]]:
    recipe = get_recipe(settings)
    if unit is None:
        fractions = recipe.place_cuts(one.id, n_full, settings.observe)
        return [window(one.length, fraction, TRAINED_HORIZON) for fraction in fractions]
    period = math.ceil(unit / recipe.count_clock_cuts(n_full))
    starts = range(1 + int(hash_to_fraction(one.id) * period), one.length, period)
    return [(start, start + math.ceil(TRAINED_HORIZON * unit)) for start in starts]


# --- The examples, pooled once. A large table lies on disk, and only a batch of it is ever read.


_SAMPLED = 256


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
        self.holds_features = metadata.feature_width is not None
        self.ids = [example.id for example in examples]
        self._classes = torch.full((len(examples), backbone.n_future + 1), -1)
        self._classes[:, 0] = torch.tensor([example.tag for example in examples])
        self._durations = torch.zeros(self._classes.shape)
        for index, example in enumerate(examples):
            if index == 0 or example.id != examples[index - 1].id:
                frames = example.read_inputs(len(metadata.classes))
            summary = backbone.summarise(frames[: example.n_observed], metadata.fps)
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

    def measure_spread(self) -> Tensor:
        """Give each feature's standard deviation (D,), over a sample of the summaries."""
        return self.summaries[:: math.ceil(len(self) / _SAMPLED)].std(dim=(0, 1), correction=0)

    def contents(self, rows: Sequence[int]) -> Iterator[bytes]:
        for part in (self.summaries, self._classes, self._durations):
            yield from (part[row].numpy().tobytes() for row in rows)


def read_rows(table: Tensor, rows: Sequence[int], device: torch.device) -> Tensor:
    """Numpy does the copying, or the thread that fetches would start a second pool of workers."""
    stored, batch = table.numpy(), table.new_empty(len(rows), *table.shape[1:])
    np.stack([stored[row] for row in rows], out=batch.numpy())
    return to_device(batch, device)
