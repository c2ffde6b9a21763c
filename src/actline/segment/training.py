"""What training a segmenter takes: its settings, its data, and the papers' procedure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.data.dataset import Dataset
from actline.data.metadata import ModelMetadata, describe_training_data
from actline.data.model_input import read_frames
from actline.data.recording import Recording
from actline.devices import to_device
from actline.labelling.pseudo_labels import LearnFrom
from actline.prefetch import prefetch
from actline.segment.cost_sensitive import CostSensitiveLoss
from actline.segment.losses import CrossEntropyLoss
from actline.segment.network import call_network
from actline.settings import BatchSize, Count, NonNegative, Positive, Whole
from actline.timeline import Indices
from actline.training.loop import History, Phase, Trainer, adam, shuffle_into_batches

# --- The settings of a Segmenter, and what those left open come to.


@dataclass(frozen=True, kw_only=True)
class SegmenterSettings:
    model: str | None = None
    loss: str | None = None
    decoder: str | None = None
    causal: bool = False
    seed: Whole = 0
    stride: Count = 1
    # None is the model's own.
    learn_from: LearnFrom | None = None
    epochs: Count | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative | None = None
    batch_size: BatchSize | None = None
    # The keyword-only parameters of the chosen network, loss and decoder.
    model_options: dict[str, Any] = field(default_factory=dict)
    loss_options: dict[str, Any] = field(default_factory=dict)
    decoder_options: dict[str, Any] = field(default_factory=dict)


# --- A dataset as a segmentation network reads it.


_VALUES_IN_A_BLOCK = 1_000_000


class Example(NamedTuple):
    recording: int  # its place in the training set
    features: Tensor  # (1, D, T)
    labels: Tensor  # (1, T)


@dataclass(frozen=True)
class TrainingSet:
    metadata: ModelMetadata
    recordings: list[Recording]
    labels: list[Indices]  # at the full rate, -1 where unlabelled
    device: torch.device

    @classmethod
    def of(cls, train: Dataset, device: torch.device) -> Self:
        """The labelled recordings of `train`, checked."""
        labelled = train.select_labelled()
        class_frames = labelled.frame_counts()
        labelled.check_classes()
        metadata = describe_training_data(labelled, class_frames, labelled.check_features())
        labels = [recording.frame_labels(metadata.classes) for recording in labelled]
        return cls(metadata, list(labelled), labels, device)

    def __len__(self) -> int:
        return len(self.recordings)

    def subsample(self, stride: int) -> list[Indices]:
        """Give the label of every `stride`-th frame."""
        return [labels[::stride] for labels in self.labels]

    def frames(self, index: int) -> NDArray[Any]:
        """(T, D), still on disk."""
        return read_frames(self.recordings[index])

    def blocks(self, index: int, stride: int) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Every `stride`-th frame, a few channels at a time, so that no recording is too long."""
        frames = self.frames(index)[::stride]
        size = max(16, _VALUES_IN_A_BLOCK // len(frames))
        for start in range(0, frames.shape[1], size):
            channels = slice(start, start + size)
            yield channels, frames[:, channels]

    def example(self, index: int, stride: int) -> Example:
        """Every `stride`-th frame of a recording, on the device."""
        labels = to_device(self.labels[index][None, ::stride].copy(), self.device)
        return Example(index, to_network_input(self.frames(index)[::stride], self.device), labels)


def to_network_input(frames: NDArray[Any], device: torch.device) -> Tensor:
    """(T, D) of any number type -> (1, D, T) float32, in whichever memory order it lay."""
    return to_device(np.array(frames, dtype=np.float32), device).T[None]


# --- The training of a network on whole recordings, as the papers do it.


_PLATEAU_EPOCHS = 3


class Trained(NamedTuple):
    """What training gives, besides the network's weights."""

    history: History
    # A network like it, and recordings that this one never saw, on which confidence is calibrated.
    # Without a stand-in, confidence stays the network's mean probability.
    stand_in: nn.Module | None = None
    held_out: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class Training:
    """A model's schedule, and how it is trained. Each model overrides what differs."""

    epochs: int
    learning_rate: float = 5e-4
    weight_decay: float = 0.0
    batch_size: int = 1
    halve_on_plateau: bool = False
    order_weight: float = 0.5  # see `StepPriors.fit`

    def choose_defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        """Give values for the settings that were left open, and perhaps `model_options`."""
        names = ("epochs", "learning_rate", "weight_decay", "batch_size")
        return {name: getattr(self, name) for name in names}

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> Trained:
        assert settings.epochs and settings.batch_size and settings.learning_rate
        size, rate, stride = settings.batch_size, settings.learning_rate, settings.stride

        def batch_loss(batch: list[Example]) -> Tensor:
            losses = [self.compute_loss(network, loss, data, e, stride) for e in batch]
            return torch.stack(losses).mean()

        phase = Phase(
            name="segmenter",
            epochs=settings.epochs,
            state=nn.ModuleDict({"network": network, "loss": loss}),
            optimizer=adam(network.parameters(), weight_decay=settings.weight_decay),
            batches=lambda epoch, rng: shuffle_into_batches(range(len(data)), size, rng),
            fetch=lambda batch: [self.fetch(data, index, stride) for index in batch],
            loss=batch_loss,
            learning_rate=lambda done, history: (
                rate / 2 ** count_plateaus(history) if self.halve_on_plateau else rate
            ),
            after_epoch=lambda: update_multipliers(
                loss,
                data.metadata.classes,
                data.subsample(stride),
                self._predict_training_set(network, data, stride),
            ),
        )
        return Trained(trainer.run(phase))

    def fetch(self, data: TrainingSet, index: int, stride: int) -> Example:
        return data.example(index, stride)

    def compute_loss(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        example: Example,
        stride: int,
    ) -> Tensor:
        """Give the loss of one recording."""
        raise NotImplementedError

    def predict_quickly(self, network: nn.Module, features: Tensor) -> Tensor:
        """Label frames for the cost-sensitive loss's pass: features (1, D, T) -> (1, T)."""
        return call_network(network, features).logits[-1].argmax(dim=1)

    def _predict_training_set(
        self, network: nn.Module, data: TrainingSet, stride: int
    ) -> Iterator[Tensor]:
        for example in prefetch(data.example(index, stride) for index in range(len(data))):
            yield self.predict_quickly(network, example.features)[0]


def count_plateaus(history: History) -> int:
    """How often torch's ReduceLROnPlateau would have cut the rate by now."""
    best, waited, cuts = float("inf"), 0, 0
    for record in history:
        waited += 1
        if record["loss"] < best * (1 - 1e-4):
            best, waited = record["loss"], 0
        elif waited > _PLATEAU_EPOCHS:
            cuts, waited = cuts + 1, 0
    return cuts


# --- The cost-sensitive loss's pass over the training set after an epoch.


def update_multipliers(
    loss: CrossEntropyLoss,
    classes: Sequence[str],
    labels: Sequence[Indices],
    predictions: Iterable[Tensor],
) -> dict[str, Any]:
    """Gives the record for the history. Under any other loss, `predictions` are never made."""
    if not isinstance(loss, CostSensitiveLoss):
        return {}
    accuracy = loss.update(labels, list(predictions)).cpu()
    multipliers, names = loss.multipliers.cpu(), [*classes, None]
    return {
        "mean_transition_accuracy": 100 * accuracy.nanmean().item(),
        "transitions": [  # previous action, class, accuracy, multiplier
            [names[k], names[i], round(100 * accuracy[k, i].item(), 2), multipliers[k, i].item()]
            for k, i in accuracy.isfinite().nonzero().tolist()
        ],
    }
