"""The likeliest classes in each stretch of a forecast: the report's probability bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_KEPT = 6  # scoring holds thousands of forecasts at once
_NEGLIGIBLE = 0.02
_N_BINS, _MOST_SHOWN, _LEAST_PERCENT_SHOWN = 32, 8, 5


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

    def in_bins(self) -> dict[str, list[int]]:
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
