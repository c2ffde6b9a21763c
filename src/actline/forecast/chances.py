"""The likeliest classes in each stretch of a forecast: the report's probability bands."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from actline.formats.frame_spans import Span

_KEPT = 6  # scoring holds thousands of forecasts at once
_NEGLIGIBLE = 0.02


@dataclass(frozen=True, eq=False)
class Chances:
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

    def pieces(self) -> list[tuple[Span, float | None]]:
        stretches = itertools.pairwise(self.edges.tolist())
        rows = zip(stretches, self.labels.tolist(), self.probabilities.tolist(), strict=True)
        return [
            (Span(start, end, self.classes[label]), chance)
            for (start, end), labels, chances in rows
            for label, chance in zip(labels, chances, strict=True)
            if chance >= min(_NEGLIGIBLE, chances[0])
        ]
