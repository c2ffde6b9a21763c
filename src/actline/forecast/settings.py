"""The settings of a Forecaster, and what those left open come to."""

import dataclasses
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from actline.data.dataset import Dataset
from actline.errors import InputError, notice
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

PERSIST, PLANNER = "persist", "planner"
BY_SEGMENTER = "segmenter"  # the supervision in which a segmenter labels the weak recordings
DEFAULT_FULL_FRACTION = 0.2

_WITH_ATTENTION = ("pseudo", "linear", "adaptive")  # the paper gives its baselines none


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
    # On small data the paper's rate drops after a dozen updates. It waits for this many instead.
    min_updates: Annotated[int, between(0, 1_000_000)] = 200
    learning_rate: Positive | None = None
    batch_size: BatchSize | None = None  # of fully labelled recordings, or of the planner's cuts
    duration_weight: NonNegative = 1.0
    model_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.causal and self.model not in (None, PLANNER):
            raise InputError(
                f"Only the planner forecasts live, so {self.model} takes no --causal. Leave out "
                "that flag, or else --model, --supervision and --attention."
            )
        if self.model == PERSIST:
            if self.supervision not in (None, "full") or self.attention or self.model_options:
                raise InputError(
                    "persist learns nothing, so it takes no supervision, attention or "
                    "model_options. Leave them out."
                )
        elif self.supervision == "full" and self.hides_labels:
            raise InputError(
                "--supervision full keeps every label, so it takes no --full-fraction. To train "
                "on the fully labelled share alone, use --supervision subset."
            )

    @property
    def hides_labels(self) -> bool:
        return self.full_fraction not in (None, 1)

    @property
    def uses_weak(self) -> bool:
        return self.supervision not in ("full", "subset")

    @property
    def uses_unlabelled(self) -> bool:
        return self.supervision == BY_SEGMENTER

    @property
    def serves_any_fraction(self) -> bool:
        """Whether training takes no notice of `observe`."""
        if self.model == PLANNER and not (self.hides_labels and self.uses_weak):
            return True
        return self.model == PERSIST or self.length_unknown

    def named(self) -> Self:
        """With the model named: the planner, unless a setting asks for the paper's method."""
        of_paper = self.supervision is not None or self.attention is not None
        named = dataclasses.replace(self, model=self.model or ("lstm" if of_paper else PLANNER))
        if self.model is None and of_paper:
            notice(
                "A supervision or attention was named and no model, so the model is the paper's, "
                "lstm. To keep the default instead, also name the model planner."
            )
        return named

    def for_data(self, train: Dataset, *, has_segmenter: bool = False) -> Self:
        """With every choice made that depends on what the training data holds."""
        can_read_features = train._has_features and (self.model != PERSIST or has_segmenter)
        inputs = self.inputs or ("features" if can_read_features else "labels")
        if self.model == PERSIST:
            return dataclasses.replace(
                self, supervision="full", inputs=inputs, attention=False, full_fraction=None
            )
        is_planner = self.model == PLANNER
        takes_untagged = self.uses_unlabelled or (is_planner and self.supervision is None)
        has_weak = inputs == "features" and any(
            (r.tags or takes_untagged) and not r._timeline for r in train
        )
        if self.hides_labels:
            supervision = "weak-labels" if is_planner else "adaptive"
        else:
            supervision = (BY_SEGMENTER if is_planner else "adaptive") if has_weak else "full"
        supervision, fraction = self.supervision or supervision, self.full_fraction
        if fraction is None and supervision != "full" and not has_weak:
            fraction = DEFAULT_FULL_FRACTION
        # The paper's batches hold 2 of 40 recordings, and 16 of over a thousand.
        size, rate = (48, 1e-2) if is_planner else (min(max(len(train) // 20, 2), 16), 1e-3)
        return dataclasses.replace(
            self,
            supervision=supervision,
            inputs=inputs,
            attention=supervision in _WITH_ATTENTION if self.attention is None else self.attention,
            full_fraction=fraction,
            batch_size=self.batch_size or size,
            learning_rate=self.learning_rate or rate,
        )
