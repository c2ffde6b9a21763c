"""What a Forecaster answers. Times are in seconds, and what a model can't say is None."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.timeline import Indices, Timeline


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


@dataclass(frozen=True)
class PlannedStep:
    """A step of a plan. Its times count from the recording's start."""

    label: str
    start: float
    end: float


@dataclass(frozen=True)
class Plan:
    """A whole future, in an order that a training recording had and with durations that some had.

    Attributes:
        probability: The chance that, of a forecast's plans, this one comes nearest to what happens.
        steps: The current step and those after it. They stop at the horizon, or when the work ends.
        finishes: Whether the work ends with the last of these steps.
    """

    probability: float
    steps: tuple[PlannedStep, ...]
    finishes: bool

    def to_dict(self) -> dict[str, Any]:
        """Give the plan as the commands print it in JSON."""
        return vars(self) | {"steps": [dict(vars(step)) for step in self.steps]}


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What a forecaster expects. Times are in seconds, and what a model can't say is None.

    Attributes:
        at: The moment of the forecast, counted from the recording's start.
        horizon: How far ahead of that it looks.
        segments: A label for each coming moment, as steps that fill the horizon. Each
            has a `label`, `start`, `end` and `probability`.
        next: The candidates for the step after the current one, likeliest first.
        step_remaining: The 10th, 50th and 90th percentile of the time until this step ends.
        remaining: The same percentiles of the time until the last step that isn't background ends.
        so_far: What the forecaster's segmenter made of the input.
        unfamiliar: The stretches of the input that are unlike that segmenter's training data.
        plans: Up to five whole futures that could really happen, likeliest first. Each has a
            `probability`, `steps` with a `label`, `start` and `end`, and `finishes`.
        outrun: Whether the recording is already longer than any in training.
    """

    at: float
    horizon: float
    segments: tuple[Step, ...]  # they fill the horizon
    next: tuple[Candidate, ...] | None = None  # for the step after the current one, best first
    step_remaining: Interval | None = None  # until the current step ends
    remaining: Interval | None = None  # until the last step that isn't background ends
    so_far: Timeline | None = None  # what the forecaster's segmenter made of the input
    unfamiliar: Timeline | None = None
    plans: tuple[Plan, ...] | None = None
    outrun: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Give the forecast as `actline forecast --json` prints it."""
        document = dataclasses.asdict(self)
        del document["so_far"], document["unfamiliar"]
        document["plans"] = self.plans and [plan.to_dict() for plan in self.plans]
        if self.unfamiliar is not None:
            document["unfamiliar"] = [{"start": s.start, "end": s.end} for s in self.unfamiliar]
        if self.so_far is not None:
            document["so_far"] = [
                {"label": s.label, "start": s.start, "end": s.end} for s in self.so_far
            ]
        return {k: list(v) if isinstance(v, tuple) else v for k, v in document.items()}


# --- Forecasts in frames, which the methods give and the protocols score.


@functools.cache
def list_edges(growth: float) -> Indices:
    """Give the edges of the stretches that each get one answer, the same for every horizon."""
    edges, growth = [0], max(growth, 1.001)  # a damaged file must not ask for every frame
    while edges[-1] < MAX_FRAMES:
        edges.append(max(edges[-1] + 1, int(edges[-1] * growth)))
    return np.array(edges)


_KEPT = 6  # scoring holds thousands of forecasts at once
_NEGLIGIBLE = 0.02
_N_BINS, _MOST_SHOWN, _LEAST_PERCENT_SHOWN = 32, 8, 5


@dataclass(frozen=True, eq=False)
class TopProbabilities:
    """The likeliest classes in each stretch of a forecast, for the report's probability bands."""

    classes: Sequence[str]
    edges: NDArray[np.int32]  # (S + 1,), in frames from the cut
    labels: NDArray[np.int16]  # (S, K), likeliest first
    probabilities: NDArray[np.float16]  # (S, K)

    @classmethod
    def of(cls, classes: Sequence[str], edges: ArrayLike, probs: NDArray[np.float64]) -> Self:
        """`probs` is (S, C)."""
        labels = np.argsort(-probs, axis=1)[:, :_KEPT]
        kept = np.take_along_axis(probs, labels, axis=1).astype(np.float16)
        return cls(classes, np.asarray(edges, dtype=np.int32), labels.astype(np.int16), kept)

    def to_bins(self) -> dict[str, list[int]]:
        """The likelier classes' mean chance, in percent, in equal parts of the horizon."""
        bins = np.linspace(self.edges[0], self.edges[-1], _N_BINS + 1)
        covered = np.diff(np.clip(bins, self.edges[:-1, None], self.edges[1:, None]))  # (S, bins)
        chances = self.probabilities.astype(np.float64)
        counted = chances >= np.minimum(_NEGLIGIBLE, chances[:, :1])
        shares = (covered / np.diff(bins))[counted.nonzero()[0]] * chances[counted][:, None]
        labels = self.labels[counted].astype(np.int64)
        cells = labels[:, None] * _N_BINS + np.arange(_N_BINS)
        percent = np.bincount(cells.ravel(), 100 * shares.ravel()).reshape(-1, _N_BINS)
        peaks, in_order = percent.max(axis=1).tolist(), dict.fromkeys(labels.tolist())
        shown = sorted(in_order, key=lambda label: -peaks[label])[:_MOST_SHOWN]
        return {
            self.classes[label]: percent[label].round().astype(int).tolist()
            for label in in_order
            if label in shown and peaks[label] >= _LEAST_PERCENT_SHOWN
        }


class FramePlan(NamedTuple):
    probability: float
    spans: Sequence[Span]
    finishes: bool

    def in_seconds(self, at: float, fps: float, limit: tuple[int, float] | None = None) -> Plan:
        """`limit` is the horizon, as its frame and as the time that this stands for."""

        def seconds(frame: int) -> float:
            return limit[1] if limit and frame == limit[0] else at + frame / fps

        steps = (PlannedStep(label, seconds(a), seconds(b)) for a, b, label in self.spans)
        return Plan(self.probability, tuple(steps), self.finishes)


N_CANDIDATES = 5


@dataclass(frozen=True, kw_only=True)
class NextAndRemaining:
    """The part of a forecast that needs no horizon, and so all that is asked for live."""

    next: tuple[Candidate, ...] | None = None
    step_remaining: Sequence[float] | None = None  # the 10th, 50th and 90th percentile
    remaining: Sequence[float] | None = None

    def to_seconds(self, fps: float) -> dict[str, Any]:
        """As a Forecast and an Update hold them."""
        step_remaining, remaining = (
            None if frames is None else Interval(*(n / fps for n in frames))
            for frames in (self.step_remaining, self.remaining)
        )
        return {"next": self.next, "step_remaining": step_remaining, "remaining": remaining}


@dataclass(frozen=True)
class FrameForecast(NextAndRemaining):
    """What every method answers: a forecast in frames, counted from the cut."""

    spans: Sequence[Span]
    probabilities: Sequence[float | None]
    actions: Sequence[str]  # the current action and those after it, whatever their durations
    attention: Tensor | None = None  # (future steps that start inside the horizon, N)
    top: TopProbabilities | None = field(default=None, compare=False)
    plans: Sequence[FramePlan] | None = None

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
        plans = None
        if self.plans is not None:
            limit = self.spans[-1].end, at + horizon
            plans = tuple(plan.in_seconds(at, fps, limit) for plan in self.plans)
        return Forecast(
            at=at,
            horizon=horizon,
            segments=segments,
            so_far=so_far,
            plans=plans,
            **self.to_seconds(fps),
        )
