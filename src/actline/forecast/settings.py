"""The settings of a Forecaster, and what those left open come to."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from actline.settings import (
    BatchSize,
    Count,
    Fraction,
    NonNegative,
    Positive,
    Share,
    Whole,
    between,
)

BY_SEGMENTER = "segmenter"  # the supervision in which a segmenter labels the weak recordings


@dataclass(frozen=True, kw_only=True)
class ForecasterSettings:
    model: str | None = None
    supervision: str | None = None
    inputs: Literal["features", "labels"] | None = None
    attention: bool | None = None
    observe: Fraction = 0.3
    length_unknown: bool = False
    causal: bool = False
    full_fraction: Share | None = None
    draw: Whole = 0
    seed: Whole = 0
    epochs: Count | None = None  # of every phase; None is each phase's own
    recipe: str | None = None  # how the network is trained; None is the method's default
    # Under the recipe "paper-lengthened", each stage keeps its first rate for this many updates.
    min_updates: Annotated[int, between(0, 1_000_000)] = 200
    learning_rate: Positive | None = None
    batch_size: BatchSize | None = None  # of fully labelled recordings, or of the planner's cuts
    duration_weight: NonNegative = 1.0
    attention_weight: NonNegative | None = None  # of the regulariser; None is 1
    model_options: dict[str, Any] = field(default_factory=dict)

    @property
    def hides_labels(self) -> bool:
        return self.full_fraction not in (None, 1)

    @property
    def uses_weak(self) -> bool:
        return self.supervision not in ("full", "subset")

    @property
    def uses_unlabelled(self) -> bool:
        return self.supervision == BY_SEGMENTER
