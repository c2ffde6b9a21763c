"""How the planner's segmenter reads a recording that stops short, and what it is unsure of."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.features import Features
from actline.data.recording import Recording
from actline.forecast.inputs import Observation
from actline.segment.inference import FittedSegmenter
from actline.segment.spliced import SplicedEnsemble
from actline.segment.tokens import TokenNetwork
from actline.timeline import Indices, runs

CONSTANTS = {
    "steps_appended": 4.0,  # typical steps' worth of the mean frame
    "readings": 16,
    "reading_power": 2.0,  # sharpens a segment's probabilities, which its frames all support
    "reading_vigilance": 0.3,  # the share of the segmenter's own that is kept
}


def recognise(segmenter: FittedSegmenter, frames: NDArray[Any]) -> Indices:
    """Features (T, D) -> positions in the segmenter's classes."""
    recording = Recording("features", Features(frames))
    return segmenter.decode(recording, [segmenter.choose_decoder()])[0].labels


class Recogniser:
    """Gives the steps so far, and other readings of them for the planner to average over."""

    def __init__(self, segmenter: FittedSegmenter, constants: Mapping[str, float]) -> None:
        self._segmenter, self._constants = segmenter, constants
        # A segmenter must report departures from the routine, but a forecast wants the likeliest.
        self._trusting = segmenter
        if isinstance(segmenter.network, SplicedEnsemble):
            self._trusting = copy.deepcopy(segmenter)
            network = self._trusting.network
            assert isinstance(network, SplicedEnsemble)
            network.vigilance *= min(constants["reading_vigilance"], 1)

    def observe(
        self, frames: NDArray[Any], classes: Sequence[str], fps: float | None
    ) -> Observation:
        """Read the features (n, D) before a cut."""
        n_frames, padded = len(frames), self._append_mean(frames)
        probs = self._trusting.predict_probabilities(Recording("features", Features(padded)))
        _, starts, ends = runs(recognise(self._trusting, padded)[:n_frames])
        means = (
            np.add.reduceat(probs[:n_frames], starts, dtype=np.float64) / (ends - starts)[:, None]
        )
        return Observation.of_recognised(
            recognise(self._segmenter, padded)[:n_frames],
            self._segmenter.metadata.classes,
            classes,
            fps,
            readings=[(labels, ends - starts) for labels in self._draw_labels(means)],
        )

    def _append_mean(self, frames: NDArray[Any]) -> NDArray[Any]:
        """actline's own networks take the local mean for the scene's, and remove it.

        Early in a recording it is the first step's, which they would then mistake for another.
        """
        segmenter, network = self._segmenter, self._segmenter.network
        if not (isinstance(network, TokenNetwork) and network.distrust):
            return frames
        typical = float(segmenter.state.priors.typical_duration) * segmenter.settings.stride
        n_appended = round(min(self._constants["steps_appended"], 100) * typical)
        mean = network.mean.cpu().numpy().astype(np.float32)
        return np.concatenate([frames, np.broadcast_to(mean, (n_appended, len(mean)))])

    def _draw_labels(self, probs: NDArray[np.float64]) -> Indices:
        """Segments' probabilities (S, C) -> a label for each in every reading, (R, S)."""
        n_readings = int(np.clip(self._constants["readings"], 1, 100))
        sharpened = (probs / probs.max(axis=1, keepdims=True)) ** self._constants["reading_power"]
        sums = sharpened.cumsum(axis=1)
        # Each segment takes the same even quantiles in an order of its own, the same in every call.
        quantiles = np.tile((np.arange(n_readings) + 0.5) / n_readings, (len(probs), 1))
        quantiles = np.random.default_rng(0).permuted(quantiles, axis=1)
        return (sums[:, None] < (quantiles * sums[:, -1:])[:, :, None]).sum(axis=2).T
