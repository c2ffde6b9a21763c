"""A segmenter's tensors: its network, and what the decoders learn of the training set."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.backbones.causal import Causal, Past
from actline.segment.decoders import CAUSAL_DECODERS, DECODERS, Evidence
from actline.segment.decoders.ncm import SegmentNCM
from actline.segment.decoders.viterbi import StepPriors
from actline.segment.procedures.staged import Staged
from actline.segment.training_set import TrainingSet
from actline.segment.windows import windows
from actline.settings import choose


class Parts(nn.Module):
    def __init__(self, network: nn.Module, procedure: Staged, n_classes: int, width: int) -> None:
        """`width` is that of the network's embedding, and 0 where it has none."""
        super().__init__()
        self.network, self.procedure = network, procedure
        self.class_means, self.priors = SegmentNCM(n_classes, width), StepPriors(n_classes)

    @property
    def device(self) -> torch.device:
        return self.priors.transitions.device

    def fit_decoders(self, data: TrainingSet, stride: int) -> None:
        """All of them, so that any can be chosen after training."""
        self.priors.fit([self.procedure.output_labels(labels, stride) for labels in data.labels])
        self.class_means.fit(self._embeddings(data, stride))

    def _embeddings(self, data: TrainingSet, stride: int) -> Iterator[tuple[Tensor, Tensor]]:
        procedure, network = self.procedure, self.network.eval()
        for index, labels in enumerate(data.labels):
            frames = data.frames(index)
            for read, kept in windows(len(labels), network, stride):
                counted = np.full_like(labels[read], -1)
                counted[kept] = labels[read][kept]
                _, embedding = procedure.read(network, frames[read], stride, data.device)
                yield embedding, torch.tensor(procedure.output_labels(counted, stride))

    def evidence(self, logits: Tensor, embedding: Tensor, past: Past) -> Evidence:
        network = self.network
        smoothed = functools.partial(self.procedure.smoothed, network)
        step = network.frames_per_step if isinstance(network, Causal) else 1
        return Evidence(
            logits, embedding, network, self.class_means, self.priors, smoothed, step, past
        )

    def check_decoder(self, decoder: str) -> None:
        choose("decoder", decoder, DECODERS)
        name = type(self.network).__name__
        if isinstance(self.network, Causal) and decoder not in CAUSAL_DECODERS:
            raise InputError(
                f"The decoder {decoder} reads later frames, and this model is causal. "
                f"Choose from: {', '.join(CAUSAL_DECODERS)}."
            )
        if decoder in ("tau-norm", "ncm", "sncm") and self.class_means.means.shape[1] == 0:
            raise InputError(
                f"The decoder {decoder} reads frame embeddings, and {name} "
                "returns none. Return (logits, embedding), or use decoder='argmax'."
            )
        last_layer = getattr(self.network, "classifier", None)
        if decoder == "tau-norm" and not hasattr(last_layer, "weight"):
            raise InputError(
                f"The decoder tau-norm rescales the last layer, which {name} "
                "must offer as its attribute `classifier`: one Linear or Conv1d. Add that, or use "
                "another decoder."
            )
