"""Labels the training set after each epoch, without reading its features each time."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.ahead import ahead
from actline.segment.backbones.ensemble import Ensemble
from actline.segment.training_set import TrainingSet, network_input
from actline.segment.windows import Window, windows
from actline.training.devices import sent
from actline.training.scratch import scratch_array

_LEAST_POOL_TO_KEEP = 4  # below it, what is kept would be about as large as the features


class Rereading:
    """Keeps each window as the members get it, since no weight goes into that."""

    def __init__(self, network: Ensemble, data: TrainingSet, stride: int) -> None:
        self._network, self._data, self._stride = network, data, stride
        self._windows = [windows(len(labels[::stride]), network, 1) for labels in data.labels]

    def predictions(self) -> Iterator[Tensor]:
        """Each recording's labels, for every `stride`-th frame."""
        if self._network.pool < _LEAST_POOL_TO_KEEP:
            inputs = self._prepared()
        else:
            inputs = (sent(rows, self._data.device)[None] for rows in self._kept)
        for own in self._windows:
            yield torch.cat([self._labels(next(inputs), window) for window in own])

    def _labels(self, x: Tensor, window: Window) -> Tensor:
        logits = self._network.logits_of_prepared(x, window.read.stop - window.read.start)
        return logits[0, :, window.kept].argmax(dim=0)

    def _prepared(self) -> Iterator[Tensor]:
        features = (
            network_input(self._data.frames(index)[:: self._stride][window.read], self._data.device)
            for index, own in enumerate(self._windows)
            for window in own
        )
        return map(self._network.prepared, ahead(features))

    @functools.cached_property
    def _kept(self) -> list[NDArray[Any]]:
        network, kept = self._network, []
        lengths = (w.read.stop - w.read.start for own in self._windows for w in own)
        n_rows = sum((n + network.frames_per_step) // network.pool + 1 for n in lengths)
        free = None
        for x in self._prepared():
            free = scratch_array((n_rows, x.shape[2])) if free is None else free
            rows, free = free[: x.shape[1]], free[x.shape[1] :]
            rows[:] = x[0].cpu().numpy()
            kept.append(rows)
        return kept
