"""From one recording's features to its labels, in memory that doesn't grow with its length."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.segment.backbones.causal import Causal, Past
from actline.segment.decoders import DECODERS, Decoding
from actline.segment.parts import Parts
from actline.segment.stream import Stream
from actline.segment.windows import Window, windows
from actline.timeline import Indices, Segment, Timeline, runs

_STREAMED_AT_ONCE = 8192


class Labelled(NamedTuple):
    labels: Indices
    belief: NDArray[Any]  # the probability that the network gives each frame's label

    def timeline(self, recording: Recording, classes: Sequence[str]) -> Timeline:
        fps, belief = recording._rate, self.belief
        steps = [
            Segment(a / fps, b / fps, classes[label], confidence=float(belief[a:b].mean()))
            for label, a, b in zip(*(part.tolist() for part in runs(self.labels)), strict=True)
        ]
        if isinstance(recording._features, VideoFeatures):  # it seldom ends with a whole frame
            steps[-1] = dataclasses.replace(steps[-1], end=recording._features.video.duration)
        return Timeline(steps)


@torch.no_grad()
def labelled(
    parts: Parts, frames: NDArray[Any], stride: int, decodings: Sequence[Decoding]
) -> list[Labelled]:
    """Features (T, D) -> what each decoder makes of them."""
    network = parts.network.eval()
    if isinstance(network, Causal):
        pieces = np.split(frames, range(_STREAMED_AT_ONCE, len(frames), _STREAMED_AT_ONCE))
        return [_joined(map(Stream(parts, stride, d).feed, pieces)) for d in decodings]
    by_window = [
        _in_window(parts, frames[window.read], window, stride, decodings)
        for window in windows(len(frames), network, stride)
    ]
    return [_joined(pieces) for pieces in zip(*by_window, strict=True)]


def _in_window(
    parts: Parts, frames: NDArray[Any], window: Window, stride: int, decodings: Sequence[Decoding]
) -> list[Labelled]:
    procedure, network = parts.procedure, parts.network
    logits, embedding = procedure.read(network, frames, stride, parts.device)
    probs = logits.softmax(dim=0).cpu().numpy()
    output = procedure.output_of_frames(logits.shape[1], stride, len(frames))
    if np.isnan(probs).any():  # no decoder can take these, and the caller will refuse them
        return [Labelled(np.zeros(1, np.int64), np.full(1, np.nan))] * len(decodings)
    decoded = []
    for decoder, options in decodings:
        outputs = DECODERS[decoder](parts.evidence(logits, embedding, Past()), **options)
        labels = procedure.tidied(network, outputs.cpu().numpy()[output])[window.kept]
        decoded.append(Labelled(labels, probs[labels, output[window.kept]]))
    return decoded


def _joined(pieces: Iterable[tuple[Indices, NDArray[Any]]]) -> Labelled:
    return Labelled(*map(np.concatenate, zip(*pieces, strict=True)))
