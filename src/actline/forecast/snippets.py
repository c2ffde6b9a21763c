"""Pools a stretch of frames of any length into a fixed number of snippets."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from actline.settings import between
from actline.timeline import Indices

SnippetCount = Annotated[int, between(1, 1000)]


@dataclass(frozen=True)
class OneHot:
    """Labels as frames (L, C), which are never written out: hours of them would fill gigabytes.

    An unlabelled frame, or one of a class that the model lacks, is all zeros.
    """

    labels: Indices
    n_classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, stretch: slice) -> "OneHot":
        return OneHot(self.labels[stretch], self.n_classes)

    def counts(self) -> Indices:
        known = self.labels[self.labels >= 0]
        return np.bincount(known, minlength=self.n_classes)[: self.n_classes]


Frames = NDArray[Any] | OneHot  # (L, D)


def snippet_bounds(n_frames: int, n_snippets: int) -> list[tuple[int, int]]:
    """In integers, since float rounding can drop the newest frame. None is empty."""
    edges = [index * n_frames // n_snippets for index in range(n_snippets + 1)]
    return [(start, max(end, start + 1)) for start, end in itertools.pairwise(edges)]


def mean_pooled(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K, D)."""
    means = [
        s.counts() / len(s) if isinstance(s, OneHot) else s.mean(axis=0, dtype=np.float32)
        for s in _snippets(frames, n_snippets)
    ]
    return np.array(means, dtype=np.float32)


def max_pooled(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    peaks = [
        s.counts() > 0 if isinstance(s, OneHot) else s.max(axis=0)
        for s in _snippets(frames, n_snippets)
    ]
    return np.array(peaks, dtype=np.float32)


def snippets_and_last_frame(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K + 1, D). The last frame says what is going on at the cut."""
    return np.concatenate([mean_pooled(frames, n_snippets), mean_pooled(frames[-1:], 1)])


def _snippets(frames: Frames, n_snippets: int) -> list[Frames]:
    return [frames[start:end] for start, end in snippet_bounds(len(frames), n_snippets)]
