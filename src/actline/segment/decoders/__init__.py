"""Ways from one recording's network output to its labels. None needs retraining."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from actline.segment.backbones.causal import Past
from actline.segment.decoders.ncm import SegmentNCM
from actline.segment.decoders.viterbi import StepPriors
from actline.settings import NonNegative, Positive

Decoding = tuple[str, Mapping[str, Any]]  # a decoder's name and options


@dataclass(frozen=True)
class Evidence:
    logits: Tensor  # (C, T)
    embedding: Tensor  # (H, T)
    network: nn.Module
    class_means: SegmentNCM
    priors: StepPriors
    smoothed: Callable[[Tensor], Tensor] = lambda logits: logits  # the model's own filter, if any
    frames_per_output: int = 1  # above 1 in a stream of steps
    past: Past = field(default_factory=Past)  # where a stream's earlier outputs left off


def argmax(evidence: Evidence) -> Tensor:
    return evidence.smoothed(evidence.logits).argmax(dim=0)


def tau_norm(evidence: Evidence, *, tau: NonNegative = 1.0) -> Tensor:
    """Head classes have longer classifier rows; this shortens them (Kang et al., 2020)."""
    classifier: Any = evidence.network.classifier
    weight = classifier.weight.flatten(1)  # (C, H)
    logits = tau_normalised(weight, tau) @ evidence.embedding
    if isinstance(classifier.bias, Tensor):
        logits += classifier.bias[:, None]
    return evidence.smoothed(logits).argmax(dim=0)


def tau_normalised(weight: Tensor, tau: float) -> Tensor:
    return weight / weight.norm(dim=1, keepdim=True) ** tau


def ncm(evidence: Evidence) -> Tensor:
    return evidence.class_means._distances(evidence.embedding).argmin(dim=0)


def sncm(evidence: Evidence) -> Tensor:
    return evidence.class_means(evidence.smoothed(evidence.logits), evidence.embedding)


def semi_markov(evidence: Evidence, *, weight: Positive = 0.08) -> Tensor:
    return evidence.priors.decode(evidence.logits, weight)


def forward_filter(evidence: Evidence, *, weight: Positive = 0.04) -> Tensor:
    scaled = weight / evidence.frames_per_output
    return evidence.priors.follow(evidence.logits, scaled, evidence.past)


DECODERS: dict[str, Callable[..., Tensor]] = {
    "argmax": argmax,
    "tau-norm": tau_norm,
    "ncm": ncm,
    "sncm": sncm,
    "viterbi": semi_markov,
    "filter": forward_filter,
}
CAUSAL_DECODERS = ("argmax", "tau-norm", "ncm", "filter")
