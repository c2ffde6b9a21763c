"""Decoders that weigh the network's evidence against priors of order and duration."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.backbones.causal import Past
from actline.timeline import Indices, runs

_LOOKBACK = 48  # pieces; a segment that spans more goes on as a second one of its class
_PRIOR_STRENGTH = 3  # the imagined segments that smooth each class's counts


class StepPriors(nn.Module):
    """What follows what, and how long it lasts, in the network's outputs."""

    transitions: Tensor  # (C, C): the log-score of class j after class i
    log_duration: Tensor  # (C,), the mean
    log_spread: Tensor  # (C,)
    typical_duration: Tensor  # 0 until fitted

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("transitions", torch.zeros(n_classes, n_classes))
        self.register_buffer("log_duration", torch.zeros(n_classes))
        self.register_buffer("log_spread", torch.ones(n_classes))
        self.register_buffer("typical_duration", torch.zeros(()))

    def fit(self, labels: Sequence[Indices]) -> None:
        n_classes = len(self.log_duration)
        counts = np.full((n_classes, n_classes), _PRIOR_STRENGTH / n_classes)  # none is forbidden
        for recording in labels:
            steps = runs(recording)[0]
            steps = steps[steps >= 0]
            np.add.at(counts, (steps[:-1], steps[1:]), 1)
        np.fill_diagonal(counts, 1e-9)
        # Halfway to a flat cost for switching: the network already knows much of the order.
        flat = -math.log(max(n_classes - 1, 1))
        transitions = (np.log(counts / counts.sum(axis=1, keepdims=True)) + flat) / 2
        np.fill_diagonal(transitions, 0)
        self.transitions.copy_(torch.from_numpy(transitions))

        logs = {label: np.log(found) for label, found in durations_by_class(labels).items()}
        common = np.concatenate([found - found.mean() for found in logs.values()]).var()
        for label, found in logs.items():
            squares = len(found) * found.var() + _PRIOR_STRENGTH * common
            self.log_spread[label] = max(0.3, math.sqrt(squares / (len(found) + _PRIOR_STRENGTH)))
            self.log_duration[label] = found.mean()
        self.typical_duration.fill_(math.exp(np.median([found.mean() for found in logs.values()])))

    def decode(self, logits: Tensor, weight: float) -> Tensor:
        """logits (C, T) -> labels (T,), cut only where the argmax changes."""
        log_probs = logits.log_softmax(dim=0).T.cpu().numpy()
        _, starts, ends = runs(log_probs.argmax(axis=1))
        evidence = np.add.reduceat(log_probs, starts, dtype=np.float64)
        scaled = evidence / self._prior_frames(weight)
        labels = self._best_path(scaled, np.append(starts, len(log_probs)))
        return torch.from_numpy(np.repeat(labels, ends - starts))

    def follow(self, logits: Tensor, weight: float, past: Past) -> Tensor:
        """logits (C, T) -> labels (T,): where the best path so far ends, by order alone."""
        evidence = logits.log_softmax(dim=0).T.cpu().double().numpy() / self._prior_frames(weight)
        transitions = self.transitions.cpu().numpy()
        scores = past.kept[self].numpy() if self in past.kept else np.zeros(len(transitions))
        labels = np.empty(len(evidence), dtype=np.int64)
        for index, row in enumerate(evidence):
            scores = (scores[:, None] + transitions).max(axis=0) + row
            labels[index] = scores.argmax()
            scores -= scores[labels[index]]
        past.kept[self] = torch.from_numpy(scores)
        return torch.from_numpy(labels)

    def _prior_frames(self, weight: float) -> float:
        """Frames are not independent evidence, so the priors count for `weight` typical steps."""
        if not self.typical_duration:
            raise InputError(
                "This decoder needs step priors, and there are none. Fit them on training "
                "recordings (`actline import --data`), or use the decoder argmax."
            )
        return weight * float(self.typical_duration)

    def _best_path(self, evidence: NDArray[np.float64], cuts: Indices) -> Indices:
        """evidence (P, C) for the pieces between `cuts` (P + 1,) -> a label for each piece."""
        into = np.ascontiguousarray(self.transitions.cpu().numpy().T)
        mean, spread = self.log_duration.cpu().numpy(), self.log_spread.cpu().numpy()
        total = np.pad(evidence.cumsum(axis=0), ((1, 0), (0, 0)))
        opening = np.zeros_like(total)  # the best score on opening a class at a cut, less `total`
        since, before = np.zeros((2, *total.shape), dtype=np.int32)
        for cut in range(1, len(cuts)):
            first = max(0, cut - _LOOKBACK)
            # A segment pays for being short, and never for being long.
            durations = np.log(cuts[cut] - cuts[first:cut])[:, None]
            scores = opening[first:cut] - np.minimum((durations - mean) / spread, 0) ** 2 / 2
            since[cut] = first + scores.argmax(axis=0)
            closing = scores.max(axis=0) + total[cut]
            switching = closing + into
            before[cut] = switching.argmax(axis=1)
            opening[cut] = switching.max(axis=1) - total[cut]

        labels = np.empty(len(evidence), dtype=np.int64)
        cut, label = len(cuts) - 1, closing.argmax()
        while cut:
            start = since[cut, label]
            labels[start:cut] = label
            cut, label = start, before[start, label]
        return labels


def durations_by_class(labels: Sequence[Indices]) -> dict[int, Indices]:
    """The frames of each labelled segment."""
    classes, starts, ends = map(np.concatenate, zip(*map(runs, labels), strict=True))
    return {c: (ends - starts)[classes == c] for c in np.unique(classes[classes >= 0]).tolist()}
