"""What every method answers: a forecast in frames, counted from the cut."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from torch import Tensor

from actline.forecast.chances import Chances
from actline.forecast.result import Candidate, Forecast, Interval, Step
from actline.formats.frame_spans import Span
from actline.timeline import Timeline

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
    chances: Chances | None = field(default=None, compare=False)

    @classmethod
    def certain(cls, spans: Sequence[Span], remaining: Sequence[float] | None = None) -> Self:
        return cls(spans, [None] * len(spans), [span.label for span in spans], remaining=remaining)

    def in_seconds(
        self, at: float, horizon: float, fps: float, so_far: Timeline | None
    ) -> Forecast:
        edges = [*(at + span.start / fps for span in self.spans), at + horizon]
        segments = tuple(
            Step(span.label, *times, probability)
            for span, times, probability in zip(
                self.spans, itertools.pairwise(edges), self.probabilities, strict=True
            )
        )
        step_remaining, remaining = (
            None if frames is None else Interval(*(n / fps for n in frames))
            for frames in (self.step_remaining, self.remaining)
        )
        return Forecast(
            at=at,
            horizon=horizon,
            segments=segments,
            next=self.next,
            step_remaining=step_remaining,
            remaining=remaining,
            so_far=so_far,
        )
