"""Reads a backbone's steps as a forecast in frames, counted from the cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from actline.forecast.backbones.base import Backbone
from actline.forecast.result import Candidate
from actline.forecast.steps import Steps
from actline.formats.frame_spans import Span

N_CANDIDATES = 5


@dataclass(frozen=True)
class Outlook:
    spans: Sequence[Span]
    probabilities: Sequence[float | None]
    actions: Sequence[str]  # the current action and those after it, whatever their durations
    next: tuple[Candidate, ...] | None = None
    attention: Tensor | None = None  # (future steps that start inside the horizon, N)
    step_remaining: Sequence[float] | None = None  # the 10th, 50th and 90th percentile
    remaining: Sequence[float] | None = None

    @classmethod
    def certain(cls, spans: Sequence[Span], remaining: Sequence[float] | None = None) -> Self:
        return cls(spans, [None] * len(spans), [span.label for span in spans], remaining=remaining)

    @classmethod
    def of(
        cls, steps: Steps, network: Backbone, classes: Sequence[str], unit: float, n_frames: int
    ) -> Self:
        """From a batch of one."""
        probs = steps.log_probs[0].cpu().double().softmax(dim=1).numpy()  # (M + 1, C)
        best = probs.argmax(axis=1)
        ends = network.ends(steps.durations[0].cpu().numpy(), unit, n_frames).tolist()

        spans: list[Span] = []
        probabilities = []
        for step, start, end in zip(range(len(ends)), [0, *ends], ends, strict=False):
            label = classes[best[step]]
            if end > start and spans and spans[-1].label == label:
                spans[-1] = spans[-1]._replace(end=end)
            elif end > start:
                spans.append(Span(start, end, label))
                probabilities.append(float(probs[step, best[step]]))

        # The next step is by definition another than the current one.
        changes = np.flatnonzero(best != best[0])
        after = probs[changes[0] if len(changes) else 1 if network.is_recursive else -1]
        others = [index for index in np.argsort(-after, kind="stable") if index != best[0]]
        shares = after[others] / max(after[others].sum(), 1e-300)
        candidates = [Candidate(classes[i], float(p)) for i, p in zip(others, shares, strict=True)]

        actions = [classes[i] for i in best] if network.is_recursive else [s.label for s in spans]
        attention = steps.attention[0, : ends.index(n_frames)] if steps.attention.numel() else None
        return cls(spans, probabilities, actions, tuple(candidates[:N_CANDIDATES]), attention)
