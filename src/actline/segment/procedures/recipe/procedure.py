"""Trains the ensemble: each member on its own corrupted crops, for a fixed number of updates."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from actline.segment.backbones.causal import Past
from actline.segment.backbones.ensemble import Ensemble
from actline.segment.losses import CrossEntropyLoss
from actline.segment.procedures.multipliers import update_multipliers
from actline.segment.procedures.recipe.crops import Crops, corrupted
from actline.segment.procedures.recipe.profile import derive, typical_steps
from actline.segment.procedures.recipe.rereading import Rereading
from actline.segment.procedures.staged import Staged
from actline.segment.settings import SegmenterSettings
from actline.segment.training_set import TrainingSet
from actline.training.checkpoints import History
from actline.training.loop import Phase, Trainer, adam, warm_cosine

_UPDATES_PER_EPOCH = 50
_LABEL_SMOOTHING = 0.1
_LEAST_CORRUPTION = 0.2


@dataclass(frozen=True)
class Recipe(Staged):
    def defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        size = settings.batch_size or self.batch_size
        options, updates = derive(data, settings.stride, size, settings.model_options)
        epochs = math.ceil(updates / _UPDATES_PER_EPOCH)
        return super().defaults(data, settings) | {"epochs": epochs, "model_options": options}

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, Ensemble)
        assert settings.epochs and settings.batch_size and settings.learning_rate
        epochs, size, rate = settings.epochs, settings.batch_size, settings.learning_rate
        crops = Crops(data, settings.stride, network.pool, network.hop, settings.causal)
        network.mean.copy_(torch.from_numpy(crops.mean))
        network.scale.copy_(torch.from_numpy(crops.scale))
        strength, width = max(network.distrust, _LEAST_CORRUPTION), len(crops.mean)
        typical = typical_steps(data, settings.stride, network.frames_per_step)
        rereading = Rereading(network, data, settings.stride)

        def batch_loss(drawn: list[list[Tensor]]) -> Tensor:
            losses = []
            for member, (inputs, mask, labels) in zip(network.each(), drawn, strict=True):
                past = Past() if settings.causal else None
                steps, mask = member.stem(inputs, mask, past)
                steps = corrupted(steps, mask, strength, typical, width)
                logits, _ = member(member.contrasted(steps, mask, past), mask, past)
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
            fetch=lambda rng: [crops.draw(size, rng) for _ in network.members],
            loss=batch_loss,
            learning_rate=lambda done, _: rate * warm_cosine(done, epochs, _UPDATES_PER_EPOCH),
            before_update=clip_gradients,
            after_epoch=lambda: update_multipliers(
                loss, data, settings.stride, rereading.predictions()
            ),
        )
        return trainer.run(phase)
