"""What a Forecaster answers. Times are in seconds, and what a model can't say is None."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from actline.timeline import Timeline


@dataclass(frozen=True)
class Step:
    """A coming step. Its times count from the recording's start."""

    label: str
    start: float
    end: float
    probability: float | None


@dataclass(frozen=True)
class Candidate:
    label: str
    probability: float


@dataclass(frozen=True)
class Interval:
    """The 10th, 50th and 90th percentile of a time, counted from the moment of the forecast."""

    p10: float
    p50: float
    p90: float


@dataclass(frozen=True, kw_only=True)
class Forecast:
    at: float
    horizon: float
    segments: tuple[Step, ...]  # they fill the horizon
    next: tuple[Candidate, ...] | None = None  # for the step after the current one, best first
    step_remaining: Interval | None = None  # until the current step ends
    remaining: Interval | None = None  # until the last step that isn't background ends
    so_far: Timeline | None = None  # what the forecaster's segmenter made of the input

    def to_dict(self) -> dict[str, Any]:
        """As `actline forecast --json` prints it."""
        document = dataclasses.asdict(self)
        del document["so_far"]
        if self.so_far is not None:
            document["so_far"] = [
                {"label": s.label, "start": s.start, "end": s.end} for s in self.so_far
            ]
        return {k: list(v) if isinstance(v, tuple) else v for k, v in document.items()}
