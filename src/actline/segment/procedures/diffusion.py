"""How DiffAct is trained and read: at every offset of the stride, with post-processing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.segment.backbones import diffact
from actline.segment.backbones.diffact import DiffAct
from actline.segment.losses import CrossEntropyLoss
from actline.segment.procedures.staged import Staged
from actline.segment.training_set import Example, TrainingSet, network_input
from actline.timeline import Indices


@dataclass(frozen=True)
class Diffusion(Staged):
    def check(self, options: Mapping[str, Any]) -> None:
        diffact.check_options(
            options["encoder_layers"], options["condition_layers"], options["sampling_steps"]
        )

    def fetch(self, data: TrainingSet, index: int, stride: int) -> Example:
        """Every frame, since the step draws its offset."""
        return data.example(index, 1)

    def recording_loss(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        example: Example,
        stride: int,
    ) -> Tensor:
        assert isinstance(network, DiffAct)
        labels = data.labels[example.recording]  # on the host, where the masks are made
        taken = slice(int(torch.randint(min(stride, len(labels)), ())), None, stride)
        boundary = diffact.boundary_target(labels, network.boundary_sigma)
        return diffact.training_loss(
            network,
            example.features[..., taken].clone() if stride > 1 else example.features,
            torch.tensor(labels[None, taken]),
            None,
            torch.tensor(boundary[None, taken]),
            diffact.class_weights(data.card.class_frames),
            # Plain DiffAct already weights its classes; any other loss replaces those weights.
            None if type(loss) is CrossEntropyLoss else loss,
        )

    def quick_labels(self, network: nn.Module, features: Tensor) -> Tensor:
        """One denoising step, since full sampling after every epoch costs too much."""
        assert isinstance(network, DiffAct)
        return network.quick_logits(features).argmax(dim=1)

    def read(
        self, network: nn.Module, frames: NDArray[Any], stride: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        offsets = range(min(stride, len(frames)))
        samples = [network(network_input(frames[i::stride], device)) for i in offsets]
        probs = [sample.logits[0, 0].softmax(dim=0).cpu().numpy() for sample in samples]
        embeddings = [sample.embedding[0].cpu().numpy() for sample in samples]
        logits = torch.tensor(diffact.average_offsets(probs), device=device).clamp(min=1e-30).log()
        return logits, torch.tensor(diffact.average_offsets(embeddings), device=device)

    def smoothed(self, network: nn.Module, logits: Tensor) -> Tensor:
        assert isinstance(network, DiffAct)
        probs = diffact.median(logits.softmax(dim=0).cpu().numpy(), network.median)
        return torch.from_numpy(probs).to(logits).clamp(min=1e-30).log()

    def output_labels(self, labels: Indices, stride: int) -> Indices:
        middles = np.arange(max(len(labels) // stride, 1)) * stride + stride // 2
        return labels[np.minimum(middles, len(labels) - 1)]

    def output_of_frames(self, n_outputs: int, stride: int, n_frames: int) -> Indices:
        return diffact.stretch(np.arange(n_outputs), stride, n_frames)

    def tidied(self, network: nn.Module, labels: Indices) -> Indices:
        assert isinstance(network, DiffAct)
        return diffact.purge(labels, network.purge)
