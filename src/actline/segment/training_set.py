"""A dataset as a segmentation network reads it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError, listed
from actline.timeline import Indices
from actline.training.card import Card, frames_of
from actline.training.devices import sent

_VALUES_IN_A_BLOCK = 1_000_000


class Example(NamedTuple):
    recording: int  # its place in the training set
    features: Tensor  # (1, D, T)
    labels: Tensor  # (1, T)


@dataclass(frozen=True)
class TrainingSet:
    card: Card
    recordings: list[Recording]
    labels: list[Indices]  # at the full rate, -1 where unlabelled
    device: torch.device

    @classmethod
    def of(cls, train: Dataset, device: torch.device) -> Self:
        """The labelled recordings of `train`, checked."""
        labelled = train._labelled()
        class_frames = labelled.frame_counts()
        seen = [name for name, frames in class_frames.items() if frames]
        if len(seen) < 2:
            raise InputError(
                f"{train._name}: the training recordings have "
                + (f"only the label {listed(seen)}" if seen else "no labelled frame")
                + ". Label two classes or more, in groundTruth/ or annotations/."
            )
        card = Card.of(labelled, class_frames, labelled._checked_width())
        labels = [recording.frame_labels(card.classes) for recording in labelled]
        return cls(card, list(labelled), labels, device)

    def __len__(self) -> int:
        return len(self.recordings)

    def frames(self, index: int) -> NDArray[Any]:
        """(T, D), still on disk."""
        return frames_of(self.recordings[index])

    def blocks(self, index: int, stride: int) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Every `stride`-th frame, a few channels at a time, so that no recording is too long."""
        frames = self.frames(index)[::stride]
        size = max(16, _VALUES_IN_A_BLOCK // len(frames))
        for start in range(0, frames.shape[1], size):
            channels = slice(start, start + size)
            yield channels, frames[:, channels]

    def example(self, index: int, stride: int) -> Example:
        """Every `stride`-th frame of a recording, on the device."""
        labels = sent(self.labels[index][None, ::stride].copy(), self.device)
        return Example(index, network_input(self.frames(index)[::stride], self.device), labels)


def network_input(frames: NDArray[Any], device: torch.device) -> Tensor:
    """(T, D) of any number type -> (1, D, T) float32, in whichever memory order it lay."""
    return sent(np.array(frames, dtype=np.float32), device).T[None]
