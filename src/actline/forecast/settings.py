"""The settings of a Forecaster, and what those left open come to."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from actline.data.dataset import Dataset
from actline.errors import InputError
from actline.settings import Count, Fraction, NonNegative, Positive, Share, Whole

PERSIST = "persist"
DEFAULT_FULL_FRACTION = 0.2

_BASELINES = ("full", "subset", "weak-labels")  # the paper gives these no duration attention


@dataclass(frozen=True, kw_only=True)
class ForecasterSettings:
    model: str | None = None
    supervision: str | None = None
    inputs: Literal["features", "labels"] | None = None
    attention: bool | None = None
    observe: Fraction = 0.3
    full_fraction: Share | None = None
    draw: Whole = 0
    seed: Whole = 0
    epochs: Count | None = None  # of every phase; None is each phase's own
    # On small data the paper's rate drops after a dozen updates. It waits for this many instead.
    min_updates: Whole = 200
    learning_rate: Positive = 1e-3
    batch_size: Count | None = None  # of fully labelled recordings
    duration_weight: NonNegative = 1.0
    model_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.model == PERSIST:
            if self.inputs == "features":
                raise InputError("persist repeats the last observed label. Use --inputs labels.")
            if self.supervision not in (None, "full") or self.attention or self.model_options:
                raise InputError(
                    "persist learns nothing, so it takes no supervision, attention or "
                    "model_options. Leave them out."
                )
        elif self.supervision == "full" and self.full_fraction not in (None, 1):
            raise InputError(
                "--supervision full keeps every label, so it takes no --full-fraction. To train "
                "on the fully labelled share alone, use --supervision subset."
            )

    def for_data(self, train: Dataset) -> Self:
        """With every choice made that depends on what the training data holds."""
        if self.model == PERSIST:
            return dataclasses.replace(
                self, supervision="full", inputs="labels", attention=False, full_fraction=None
            )
        inputs = self.inputs or ("features" if train._has_features else "labels")
        has_weak = inputs == "features" and any(r.tags and not r._timeline for r in train)
        hides = self.full_fraction not in (None, 1)
        supervision = self.supervision or ("adaptive" if has_weak or hides else "full")
        fraction = self.full_fraction
        if fraction is None and supervision != "full" and not has_weak:
            fraction = DEFAULT_FULL_FRACTION
        return dataclasses.replace(
            self,
            model=self.model or "lstm",
            supervision=supervision,
            inputs=inputs,
            attention=supervision not in _BASELINES if self.attention is None else self.attention,
            full_fraction=fraction,
            # The paper's 2 for 40 recordings, and 16 for over a thousand.
            batch_size=self.batch_size or min(max(len(train) // 20, 2), 16),
        )
