"""How the papers train and read a network of stages: whole recordings, one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.ahead import ahead
from actline.errors import InputError
from actline.segment.backbones.output import Output
from actline.segment.losses import CrossEntropyLoss
from actline.segment.procedures.multipliers import update_multipliers
from actline.segment.settings import SegmenterSettings
from actline.segment.smoothing import smoothing_loss
from actline.segment.training_set import Example, TrainingSet, network_input
from actline.timeline import Indices
from actline.training.checkpoints import History
from actline.training.loop import Phase, Trainer, adam, shuffled_batches

_SMOOTHING_WEIGHT = 0.15
_PLATEAU_EPOCHS = 3


@dataclass(frozen=True)
class Staged:
    """A kind of network with its paper's schedule. Other procedures override what differs."""

    network: type[nn.Module]
    epochs: int
    learning_rate: float = 5e-4
    weight_decay: float = 0.0
    batch_size: int = 1
    halve_on_plateau: bool = False
    causal_network: type[nn.Module] | None = None  # with the same options

    def network_class(self, settings: SegmenterSettings) -> type[nn.Module]:
        if not settings.causal:
            return self.network
        if self.causal_network is None:
            raise InputError(
                f"The model {settings.model} reads whole recordings, so it can't be causal. "
                "Leave out --model, or choose mstcn."
            )
        return self.causal_network

    def check(self, options: Mapping[str, Any]) -> None:
        """Refuse `model_options` that are each in range, and yet make no network."""

    def defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        """Values for the settings that were left open, and perhaps completed `model_options`."""
        names = ("epochs", "learning_rate", "weight_decay", "batch_size")
        return {name: getattr(self, name) for name in names}

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> History:
        assert settings.epochs and settings.batch_size and settings.learning_rate
        size, rate, stride = settings.batch_size, settings.learning_rate, settings.stride

        def batch_loss(batch: list[Example]) -> Tensor:
            losses = [self.recording_loss(network, loss, data, e, stride) for e in batch]
            return torch.stack(losses).mean()

        phase = Phase(
            name="segmenter",
            epochs=settings.epochs,
            state=nn.ModuleDict({"network": network, "loss": loss}),
            optimizer=adam(network.parameters(), weight_decay=settings.weight_decay),
            batches=lambda epoch, rng: shuffled_batches(range(len(data)), size, rng),
            fetch=lambda batch: [self.fetch(data, index, stride) for index in batch],
            loss=batch_loss,
            learning_rate=lambda done, history: (
                rate / 2 ** plateaus(history) if self.halve_on_plateau else rate
            ),
            after_epoch=lambda: update_multipliers(
                loss, data, stride, self._predictions(network, data, stride)
            ),
        )
        return trainer.run(phase)

    def fetch(self, data: TrainingSet, index: int, stride: int) -> Example:
        return data.example(index, stride)

    def recording_loss(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        example: Example,
        stride: int,
    ) -> Tensor:
        return multi_stage_loss(self.output(network, example.features).logits, example.labels, loss)

    def _predictions(self, network: nn.Module, data: TrainingSet, stride: int) -> Iterator[Tensor]:
        for example in ahead(data.example(index, stride) for index in range(len(data))):
            yield self.quick_labels(network, example.features)[0]

    def output(self, network: nn.Module, features: Tensor) -> Output:
        return output_of(network, features)

    def quick_labels(self, network: nn.Module, features: Tensor) -> Tensor:
        return self.output(network, features).logits[-1].argmax(dim=1)

    def read(
        self, network: nn.Module, frames: NDArray[Any], stride: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Features (T, D) -> logits (C, N) and embedding (H, N), an output for each stride."""
        logits, embedding = self.output(network, network_input(frames[::stride], device))
        return logits[-1, 0], embedding[0]

    def output_labels(self, labels: Indices, stride: int) -> Indices:
        """The true label at each output of `read`."""
        return labels[::stride]

    def output_of_frames(self, n_outputs: int, stride: int, n_frames: int) -> Indices:
        """For each frame, the output of `read` that labels it."""
        return np.arange(n_frames) // stride

    def smoothed(self, network: nn.Module, logits: Tensor) -> Tensor:
        """Any filtering of logits (C, N) over time, before they are decoded."""
        return logits

    def tidied(self, network: nn.Module, labels: Indices) -> Indices:
        """Any post-processing of the labels at the full rate."""
        return labels


@dataclass(frozen=True)
class OwnModule(Staged):
    """For a user's network, which may `view` its input, however the features lay on disk."""

    def output(self, network: nn.Module, features: Tensor) -> Output:
        return output_of(network, features.contiguous())


def multi_stage_loss(logits: Tensor, labels: Tensor, last_stage_loss: nn.Module) -> Tensor:
    """logits (S, B, C, T), labels (B, T). Earlier stages keep plain cross-entropy."""
    n_earlier, _, n_classes, _ = logits[:-1].shape
    total = last_stage_loss(logits[-1], labels)
    if n_earlier:
        plain = CrossEntropyLoss((), n_classes)
        total = total + n_earlier * plain(logits[:-1].flatten(0, 1), labels.repeat(n_earlier, 1))
    return total + _SMOOTHING_WEIGHT * smoothing_loss(logits, labels >= 0)


def plateaus(history: History) -> int:
    """How often torch's ReduceLROnPlateau would have cut the rate by now."""
    best, waited, cuts = float("inf"), 0, 0
    for record in history:
        waited += 1
        if record["loss"] < best * (1 - 1e-4):
            best, waited = record["loss"], 0
        elif waited > _PLATEAU_EPOCHS:
            cuts, waited = cuts + 1, 0
    return cuts


def output_of(network: nn.Module, features: Tensor) -> Output:
    """Calls a network, which if it is a user's own may return logits alone, and of one stage."""
    result = network(features)
    batch, _, n_frames = features.shape
    if isinstance(result, Tensor):
        result = (result, features.new_zeros(batch, 0, n_frames))
    if isinstance(result, tuple | list) and [isinstance(t, Tensor) for t in result] == [True, True]:
        logits, embedding = result
        if isinstance(result, list) and logits.shape == embedding.shape:
            raise InputError(
                f"{type(network).__name__} returns a list of two tensors of one shape. Return two "
                "stages as torch.stack(stages), or logits and an embedding as a tuple."
            )
        logits = logits[None] if logits.dim() == 3 else logits
        if (logits.shape[1::2], embedding.shape[::2]) == ((batch, n_frames),) * 2:
            return Output(logits, embedding)
    raise InputError(
        f"Given features (B, D, T) = {tuple(features.shape)}, {type(network).__name__} must return "
        "logits (B, C, T) or (stages, B, C, T), alone or in a pair with an embedding (B, H, T)."
    )
