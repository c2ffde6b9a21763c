"""A dataset as a segmentation network reads it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError, listed
from actline.timeline import Indices
from actline.training.card import Card, frames_of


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

    def example(self, index: int, stride: int, offset: int = 0) -> tuple[Tensor, Tensor]:
        """Features (1, D, T) and labels (1, T) of every `stride`-th frame."""
        taken = slice(offset, None, stride)
        labels = torch.tensor(self.labels[index][None, taken], device=self.device)
        return network_input(self.frames(index)[taken], self.device), labels


def network_input(frames: NDArray[Any], device: torch.device) -> Tensor:
    """(T, D) of any number type -> (1, D, T) float32, in whichever memory order it lay."""
    return torch.from_numpy(np.array(frames, dtype=np.float32)).to(device).T[None]
