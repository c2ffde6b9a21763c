"""A causal segmenter that labels frames as they come."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from actline.segment.backbones.causal import Causal, Past
from actline.segment.decoders import DECODERS, Decoding
from actline.segment.parts import Parts
from actline.segment.training_set import network_input
from actline.timeline import Indices


class Stream:
    """Pieces of any size give what the whole recording gives."""

    def __init__(self, parts: Parts, stride: int, decoding: Decoding) -> None:
        network = parts.network.eval()
        assert isinstance(network, Causal)
        self._network, self._parts, self._device = network, parts, parts.device
        self._stride, self._decoding = stride, decoding
        self._past = Past()
        self._waiting: Tensor | None = None  # (1, D, n): the frames of a step that isn't whole
        self._labels, self._belief = np.zeros(1, dtype=np.int64), np.zeros(1)  # of the last steps
        self.n_frames = 0

    @torch.inference_mode()
    def feed(self, frames: NDArray[Any]) -> tuple[Indices, NDArray[Any]]:
        """Features (n, D) -> each frame's class, and the probability that the network gives it."""
        first, size = self.n_frames, self._network.frames_per_step
        self.n_frames += len(frames)
        read = network_input(frames[-first % self._stride :: self._stride], self._device)
        if self._waiting is None:
            read = self._network.led_in(read)
        else:
            read = torch.cat([self._waiting, read], dim=2)
        whole = read.shape[2] // size * size
        self._waiting = read[..., whole:]
        self._labels, self._belief = self._labels[-1:], self._belief[-1:]
        if whole:
            self._advance(read[..., :whole])
        span = size * self._stride
        step = np.arange(first, self.n_frames) // span - (first - 1) // span
        return self._labels[step], self._belief[step]

    def _advance(self, features: Tensor) -> None:
        name, options = self._decoding
        output = self._network.advance(features, self._past)
        logits = output.logits[-1, 0]
        evidence = self._parts.evidence(logits, output.embedding[0], self._past)
        labels = DECODERS[name](evidence, **options).cpu().numpy()
        belief = logits.softmax(dim=0).cpu().numpy()[labels, np.arange(len(labels))]
        self._labels = np.append(self._labels, labels)
        self._belief = np.append(self._belief, belief)
