"""Decoders turn one recording's network output into its labels. None needs retraining."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.cost_sensitive import SegmentNCM, measure_distances
from actline.segment.network import StreamState
from actline.segment.smoother import Smoother
from actline.settings import NonNegative, Positive, Unit, between
from actline.timeline import Indices, runs
from actline.training.model import WithConstants

# --- Decoders that weigh the network's evidence against priors of order and duration.


_PRIOR_STRENGTH = 3  # the imagined segments that smooth each class's counts
_WEIGHT, _HOLD = 0.05, 0.3  # the smoother's defaults


class StepPriors(WithConstants):
    """What follows what, and how long it lasts, in the network's outputs."""

    transitions: Tensor  # (C, C): the log-score of class j after class i
    log_duration: Tensor  # (C,), the mean
    log_spread: Tensor  # (C,)
    typical_duration: Tensor  # 0 until fitted

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        # In pieces. A segment that spans more goes on as a second one of its class.
        self.constants = {"viterbi_lookback": 48}
        # The smoother's chain for a class lasts this share of its typical length, on average.
        self.constants |= {"chain_states": 3, "chain_share": 0.5}
        self.constants |= {"chain_fastest": 0.7, "chain_early_exit": 0.001}
        self.register_buffer("transitions", torch.zeros(n_classes, n_classes))
        self.register_buffer("log_duration", torch.zeros(n_classes))
        self.register_buffer("log_spread", torch.ones(n_classes))
        self.register_buffer("typical_duration", torch.zeros(()))

    def fit(self, labels: Sequence[Indices], order_weight: float = 0.5) -> None:
        """With an `order_weight` of 0, any change of step costs the same."""
        n_classes = len(self.log_duration)
        counts = np.full((n_classes, n_classes), _PRIOR_STRENGTH / n_classes)  # none is forbidden
        for recording in labels:
            steps = runs(recording)[0]
            steps = steps[steps >= 0]
            np.add.at(counts, (steps[:-1], steps[1:]), 1)
        np.fill_diagonal(counts, 1e-9)
        # The counts have only a share of the say, since the network knows much of the order.
        flat = -math.log(max(n_classes - 1, 1))
        transitions = flat + order_weight * (
            np.log(counts / counts.sum(axis=1, keepdims=True)) - flat
        )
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

    def follow(self, logits: Tensor, weight: float, past: StreamState) -> Tensor:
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

    def make_smoother(
        self, frames_per_token: int, lag: int, weight: float = _WEIGHT, hold: float = _HOLD
    ) -> Smoother:
        """Give the smoother of one recording. `lag` counts tokens."""
        return Smoother(
            self.transitions.cpu().double().numpy(),
            self.log_duration.cpu().double().exp().numpy() / frames_per_token,
            self.constants,
            temperature=self._prior_frames(weight) / frames_per_token,
            hold=hold,
            lag=lag,
        )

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
            first = max(0, cut - int(self.constants["viterbi_lookback"]))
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


# --- Ways from one recording's network output to its labels. None needs retraining.


Lag = Annotated[float, between(0, 3600, "a number of seconds")]
Decoding = tuple[str, Mapping[str, Any]]  # a decoder's name and options


@dataclass(frozen=True)
class DecoderInput:
    """One recording's network output, with all that the decoders learnt in training."""

    logits: Tensor  # (C, T)
    embedding: Tensor  # (H, T)
    network: nn.Module
    class_means: SegmentNCM
    priors: StepPriors
    smooth: Callable[[Tensor], Tensor] = lambda logits: logits  # the model's own filter, if any
    frames_per_output: int = 1  # above 1 in a stream of tokens
    past: StreamState = field(
        default_factory=StreamState
    )  # where a stream's earlier outputs left off


def argmax(inputs: DecoderInput) -> Tensor:
    return inputs.smooth(inputs.logits).argmax(dim=0)


def tau_norm(inputs: DecoderInput, *, tau: NonNegative = 1.0) -> Tensor:
    """Head classes have longer classifier rows; this shortens them (Kang et al., 2020)."""
    classifier: Any = inputs.network.classifier
    weight = classifier.weight.flatten(1)  # (C, H)
    logits = normalise_rows(weight, tau) @ inputs.embedding
    if isinstance(classifier.bias, Tensor):
        logits += classifier.bias[:, None]
    return inputs.smooth(logits).argmax(dim=0)


def normalise_rows(weight: Tensor, tau: float) -> Tensor:
    return weight / weight.norm(dim=1, keepdim=True) ** tau


def ncm(inputs: DecoderInput) -> Tensor:
    return measure_distances(inputs.class_means, inputs.embedding).argmin(dim=0)


def sncm(inputs: DecoderInput) -> Tensor:
    return inputs.class_means(inputs.smooth(inputs.logits), inputs.embedding)


def semi_markov(inputs: DecoderInput, *, weight: Positive = 0.08) -> Tensor:
    return inputs.priors.decode(inputs.logits, weight)


def forward_filter(inputs: DecoderInput, *, weight: Positive = 0.04) -> Tensor:
    scaled = weight / inputs.frames_per_output
    return inputs.priors.follow(inputs.logits, scaled, inputs.past)


def smoother(
    inputs: DecoderInput, *, weight: Positive = _WEIGHT, hold: Unit = _HOLD, lag: Lag = 0.0
) -> Tensor:
    """Decode with no lag, as for an offline network. A causal one's `Stream` keeps to `lag`."""
    decode = inputs.priors.make_smoother(inputs.frames_per_output, 0, weight, hold)
    settled = filter(None, map(decode.push, inputs.logits.T.cpu().numpy()))
    return torch.tensor([label for label, _ in settled])


SMOOTHER = "smoother"
DECODERS: dict[str, Callable[..., Tensor]] = {
    "argmax": argmax,
    "tau-norm": tau_norm,
    "ncm": ncm,
    "sncm": sncm,
    "viterbi": semi_markov,
    "filter": forward_filter,
    SMOOTHER: smoother,
}

CAUSAL_DECODERS = ("argmax", "tau-norm", "ncm", "filter", SMOOTHER)
