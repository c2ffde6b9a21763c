"""How the model `ensemble` is trained: each member on its own crops of unedited recordings."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.devices import to_device
from actline.prefetch import prefetch
from actline.segment.crops import CROP_TOKENS, Tape, corrupt, derive_options, typical_tokens
from actline.segment.ensemble import CausalEnsemble, Ensemble
from actline.segment.inference import SegmentationModel, Window, split_windows
from actline.segment.losses import CrossEntropyLoss
from actline.segment.network import StreamState
from actline.segment.tokens import filter_into_tokens
from actline.segment.training import (
    SegmenterSettings,
    Trained,
    Training,
    TrainingSet,
    to_network_input,
    update_multipliers,
)
from actline.training.loop import Phase, Trainer, adam, warm_cosine
from actline.training.tensors import scratch_array

# --- Crops of the recordings as they are, each at its own speed.


_WARP = 0.3  # speeds lie within a factor of e^0.3


def draw_crops(tape: Tape, size: int, rng: np.random.Generator) -> tuple[NDArray[Any], ...]:
    """Around random labelled frames: inputs (B, L, D), mask (B, L, 1), token labels (B, N)."""
    length = tape.hop**2 * min(CROP_TOKENS, tape.most_tokens)
    centres = rng.choice(tape.labelled, (size, 1))
    recording = np.searchsorted(tape.bounds, centres, side="right")
    first, end = tape.bounds[recording - 1], tape.bounds[recording]
    speed = tape.pace * np.exp(rng.uniform(-_WARP, _WARP, (size, 1)))
    span = (speed * length).astype(np.int64)
    start = np.maximum(np.minimum(centres - span // 2, end - span), first)
    phase = rng.uniform(0, tape.pace, (size, 1))
    taken = start + (speed * np.arange(length) + phase).astype(np.int64)

    real, taken = taken < end, np.minimum(taken, end - 1)
    labels = np.where(real[:, tape.labelled_row :: tape.hop**2], tape.label_tokens(taken), -1)
    mask = real[..., None].astype(np.float32)
    return tape.frames[taken] * mask, mask, labels


# --- Labels the training set after each epoch, without reading its features each time.


_LEAST_POOL_TO_KEEP = 4  # below it, what is kept would be about as large as the features


class TrainingSetEvaluator:
    """Keeps each window as the members get it, since no weight goes into that."""

    def __init__(self, network: Ensemble, data: TrainingSet, stride: int) -> None:
        self._network, self._data, self._stride = network, data, stride
        self._windows = [split_windows(len(labels[::stride]), network, 1) for labels in data.labels]

    def predictions(self) -> Iterator[Tensor]:
        """Each recording's labels, for every `stride`-th frame."""
        if self._network.pool < _LEAST_POOL_TO_KEEP:
            inputs = self._preprocess()
        else:
            inputs = (to_device(rows, self._data.device)[None] for rows in self._kept)
        for own in self._windows:
            yield torch.cat([self._labels(next(inputs), window) for window in own])

    def _labels(self, x: Tensor, window: Window) -> Tensor:
        logits = self._network.classify_preprocessed(x, window.read.stop - window.read.start)
        return logits[0, :, window.kept].argmax(dim=0)

    def _preprocess(self) -> Iterator[Tensor]:
        features = (
            to_network_input(
                self._data.frames(index)[:: self._stride][window.read], self._data.device
            )
            for index, own in enumerate(self._windows)
            for window in own
        )
        return map(self._network.preprocess, prefetch(features))

    @functools.cached_property
    def _kept(self) -> list[NDArray[Any]]:
        network, kept = self._network, []
        lengths = (w.read.stop - w.read.start for own in self._windows for w in own)
        n_rows = sum((n + network.frames_per_token) // network.pool + 1 for n in lengths)
        free = None
        for x in self._preprocess():
            free = scratch_array((n_rows, x.shape[2])) if free is None else free
            rows, free = free[: x.shape[1]], free[x.shape[1] :]
            rows[:] = x[0].cpu().numpy()
            kept.append(rows)
        return kept


# --- Trains the ensemble: each member on its own corrupted crops, for a fixed number of updates.


_UPDATES_PER_EPOCH = 50
_LABEL_SMOOTHING = 0.1
_LEAST_CORRUPTION = 0.2
# Long training memorises a small set, so the budget goes to several briefly trained members.
_ALL_UPDATES, _LEAST_UPDATES, _PASSES = 4000, 1000, 50


@dataclass(frozen=True, kw_only=True)
class EnsembleTraining(Training):
    def choose_defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        size = settings.batch_size or self.batch_size
        options, n_tokens = derive_options(data, settings.stride, settings.model_options)
        needed = max(_LEAST_UPDATES, _PASSES * n_tokens / (size * CROP_TOKENS))
        affordable = max(1, int(_ALL_UPDATES / needed))
        options["n_members"] = options["n_members"] or affordable
        epochs = math.ceil(_ALL_UPDATES // affordable / _UPDATES_PER_EPOCH)
        return super().choose_defaults(data, settings) | {
            "epochs": epochs,
            "model_options": options,
        }

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> Trained:
        assert isinstance(network, Ensemble)
        assert settings.epochs and settings.batch_size and settings.learning_rate
        epochs, size, rate = settings.epochs, settings.batch_size, settings.learning_rate
        tape = Tape(data, settings.stride, network, settings.causal)
        network.mean.copy_(torch.from_numpy(tape.mean))
        network.scale.copy_(torch.from_numpy(tape.scale))
        strength = max(network.distrust, _LEAST_CORRUPTION)
        dropped = strength * 0.4 * min(1, len(tape.mean) / 128)  # few channels have none to spare
        typical = typical_tokens(data, settings.stride, network.frames_per_token)
        evaluator = TrainingSetEvaluator(network, data, settings.stride)

        def batch_loss(drawn: list[list[Tensor]]) -> Tensor:
            losses = []
            for member, (inputs, mask, labels) in zip(network.each(), drawn, strict=True):
                past = StreamState() if settings.causal else None
                tokens, mask = filter_into_tokens(member.filters, inputs, mask, past)
                tokens = corrupt(tokens, mask, typical, strength=strength, dropped=dropped)
                logits, _ = member(member.add_contrast(tokens, mask, past), mask, past)
                losses.append(loss(logits.transpose(1, 2), labels, smoothing=_LABEL_SMOOTHING))
            return torch.stack(losses).sum()

        def clip_gradients() -> None:
            at_once = data.device.type in ("cpu", "cuda")  # PyTorch refuses it elsewhere
            for member in network.each():
                nn.utils.clip_grad_norm_(member.parameters(), 1.0, foreach=at_once)

        phase = Phase(
            name="segmenter",
            epochs=epochs,
            state=nn.ModuleDict({"network": network, "loss": loss}),
            optimizer=adam(
                network.parameters(),
                weight_decay=settings.weight_decay,
                decoupled_weight_decay=True,
            ),
            batches=lambda epoch, rng: [rng] * _UPDATES_PER_EPOCH,
            fetch=lambda rng: [
                [to_device(array, data.device) for array in draw_crops(tape, size, rng)]
                for _ in network.members
            ],
            loss=batch_loss,
            learning_rate=lambda done, _: rate * warm_cosine(done, epochs, _UPDATES_PER_EPOCH),
            before_update=clip_gradients,
            after_epoch=lambda: update_multipliers(
                loss,
                data.metadata.classes,
                data.subsample(settings.stride),
                evaluator.predictions(),
            ),
        )
        return Trained(trainer.run(phase))


MODEL = SegmentationModel(
    Ensemble,
    EnsembleTraining(epochs=20, learning_rate=5e-3, weight_decay=0.2, batch_size=8),
    causal_network=CausalEnsemble,
)
