"""Each exportable network behind inputs and outputs that need no knowledge of actline."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from actline.errors import InputError, notice
from actline.forecast.forecaster import Forecaster
from actline.forecast.planner.network import PlannerNetwork
from actline.metrics.planning import UNKNOWN_END
from actline.segment.backbones.ensemble import Ensemble
from actline.segment.segmenter import Segmenter
from actline.training.card import Card

_EXPORTABLE = ("ensemble", "mstcn", "asformer")


class Graph(nn.Module):
    # Each tensor's name, and the names of its free axes.
    inputs: ClassVar[dict[str, dict[int, str]]]
    outputs: ClassVar[dict[str, dict[int, str]]]
    card: Card
    facts: dict[str, Any]  # for the metadata

    def example(self, length: int) -> tuple[Tensor, ...]:
        raise NotImplementedError


class SegmenterGraph(Graph):
    inputs: ClassVar = {"features": {2: "frames"}}
    outputs: ClassVar = {"logits": {2: "frames"}}

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        settings, self.card = segmenter._settings, segmenter._card
        if settings.model not in _EXPORTABLE:
            raise InputError(
                f"A {settings.model} model can't be exported. Train the default segmenter, "
                "or one with --model mstcn or asformer."
            )
        self.network, self.stride = segmenter.network, settings.stride
        self.facts = {
            "kind": "segmenter",
            "causal": settings.causal,
            "feature_names": self.card.feature_names,
            "extractor": self.card.extraction and self.card.extraction["extractor"],
        }

    def forward(self, features: Tensor) -> Tensor:
        """(1, D, T) -> (1, C, T)."""
        logits = self.network(features[..., :: self.stride]).logits[-1]
        if self.stride == 1:
            return logits
        return logits[..., torch.arange(features.shape[2]) // self.stride]

    def example(self, length: int) -> tuple[Tensor, ...]:
        assert self.card.feature_width is not None
        noise = torch.randn(1, self.card.feature_width, length)
        if isinstance(network := self.network, Ensemble):  # at the scale of its own features
            return (network.mean[:, None] + noise * network.scale.nan_to_num(posinf=0)[:, None],)
        return (noise,)


class PlannerGraph(Graph):
    inputs: ClassVar = {"labels": {0: "steps"}, "durations": {0: "steps"}, "times": {0: "times"}}
    outputs: ClassVar = {"future": {0: "times"}, "next": {}, "step_remaining": {}, "remaining": {}}

    def __init__(self, forecaster: Forecaster) -> None:
        super().__init__()
        if not isinstance(network := forecaster.network, PlannerNetwork):
            raise InputError(
                f"A {forecaster.settings['model']} forecaster can't be exported. Train the default "
                "one, with no --model, --supervision or --attention."
            )
        self.network, self.card = network, forecaster._card
        if set(self.card.work_ends.values()) == {UNKNOWN_END}:
            notice(
                "No training recording was labelled to its end, so ignore the output `remaining`."
            )
        self.unit = self.card.mean_length / (self.card.fps or 1)
        self.is_recognised = forecaster.segmenter is not None
        self.facts = {"kind": "forecaster", "time_unit": "seconds" if self.card.fps else "frames"}

    def forward(self, labels: Tensor, durations: Tensor, times: Tensor) -> tuple[Tensor, ...]:
        """(S,), (S,), (K,) -> probabilities (K, C + 1) and (C + 1,), and two intervals (3,)."""
        context = torch.tensor([[0.0, self.is_recognised, 0.0]])
        answer = self.network(
            labels[None], durations[None] / self.unit, context, times[None] / self.unit
        )
        remaining = self.network.unsquashed(answer.remaining[0]) * self.unit
        return answer.future[0].softmax(1), answer.next[0].softmax(0), remaining[0], remaining[1]

    def example(self, length: int) -> tuple[Tensor, ...]:
        n = length // 20 + 1
        labels = torch.randint(len(self.card.classes), (n,))
        return labels, torch.rand(n) * self.unit / n, torch.rand(n + 2) * self.unit
