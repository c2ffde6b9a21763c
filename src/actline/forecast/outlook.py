"""What every method answers: a forecast in frames, counted from the cut."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from actline.forecast.chances import Chances
from actline.forecast.result import Candidate, Forecast, Interval, Step
from actline.formats.frame_spans import Span
from actline.timeline import Timeline

N_CANDIDATES = 5


@dataclass(frozen=True, kw_only=True)
class Prospect:
    """What needs no horizon, and so all that is asked live."""

    next: tuple[Candidate, ...] | None = None
    step_remaining: Sequence[float] | None = None  # the 10th, 50th and 90th percentile
    remaining: Sequence[float] | None = None

    def fields_in_seconds(self, fps: float) -> dict[str, Any]:
        """As a Forecast and an Update hold them."""
        step_remaining, remaining = (
            None if frames is None else Interval(*(n / fps for n in frames))
            for frames in (self.step_remaining, self.remaining)
        )
        return {"next": self.next, "step_remaining": step_remaining, "remaining": remaining}


@dataclass(frozen=True)
class Outlook(Prospect):
    spans: Sequence[Span]
    probabilities: Sequence[float | None]
    actions: Sequence[str]  # the current action and those after it, whatever their durations
    attention: Tensor | None = None  # (future steps that start inside the horizon, N)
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
        return Forecast(
            at=at, horizon=horizon, segments=segments, so_far=so_far, **self.fields_in_seconds(fps)
        )
