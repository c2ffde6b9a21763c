"""Cuts recordings into the examples that the paper's backbones learn from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from actline.data.recording import Recording
from actline.forecast.snippets import Frames, OneHot
from actline.forecast.steps import TRAINED_HORIZON
from actline.forecast.visible import Visible, own_share
from actline.metrics.anticipation import window
from actline.timeline import UNLABELLED, Indices
from actline.training.card import frames_of

_CUTS_IN_A_MEAN_LENGTH = 4


@dataclass(frozen=True)
class Example:
    id: str
    n_observed: int
    observed_labels: Indices | None  # None where the inputs are features
    tag: int  # the class of the first unobserved frame
    future: Indices | None  # the window's labels; None for a weak example
    length: float  # the unit of its durations
    feature_source: Recording | None  # without its labels

    def inputs(self, n_classes: int) -> Frames:
        """(n, D)."""
        if self.observed_labels is not None:
            return OneHot(self.observed_labels, n_classes)
        assert self.feature_source is not None
        return frames_of(self.feature_source)[: self.n_observed]


def cut_examples(
    recordings: Iterable[Visible], observe: float, unit: float | None, *, from_labels: bool
) -> list[Example]:
    """At the fraction `observe`; or, given the `unit` that stands in for lengths, on a clock."""
    examples = []
    for one in recordings:
        cuts: list[tuple[int, int, Indices | None]] = [(*tag, None) for tag in one.tags]
        if one.is_full:
            assert one.labels is not None
            windows = _windows(one, observe, unit)
            cuts = [(a, int(one.labels[a]), one.labels[a:b]) for a, b in windows if a < b]
        for start, tag, future in cuts:
            observed = one.labels[:start] if from_labels and one.labels is not None else None
            if start > 0 and tag != UNLABELLED:
                length = unit or one.length
                examples.append(Example(one.id, start, observed, tag, future, length, one.features))
    return examples


def _windows(one: Visible, observe: float, unit: float | None) -> list[tuple[int, int]]:
    if unit is None:
        return [window(one.length, observe, TRAINED_HORIZON)]
    period = math.ceil(unit / _CUTS_IN_A_MEAN_LENGTH)
    starts = range(1 + int(own_share(one.id) * period), one.length, period)
    return [(start, start + math.ceil(TRAINED_HORIZON * unit)) for start in starts]
