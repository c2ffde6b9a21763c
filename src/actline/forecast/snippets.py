"""Pools a stretch of frames of any length into a fixed number of snippets."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray


def snippet_bounds(n_frames: int, n_snippets: int) -> list[tuple[int, int]]:
    """In integers, since float rounding can drop the newest frame. None is empty."""
    edges = [index * n_frames // n_snippets for index in range(n_snippets + 1)]
    return [(start, max(end, start + 1)) for start, end in itertools.pairwise(edges)]


def mean_pooled(frames: NDArray[Any], n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K, D)."""
    bounds = snippet_bounds(len(frames), n_snippets)
    return np.stack([frames[start:end].mean(axis=0, dtype=np.float32) for start, end in bounds])


def max_pooled(frames: NDArray[Any], n_snippets: int) -> NDArray[np.float32]:
    bounds = snippet_bounds(len(frames), n_snippets)
    return np.stack([frames[start:end].max(axis=0) for start, end in bounds]).astype(np.float32)


def snippets_and_last_frame(frames: NDArray[Any], n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K + 1, D). The last frame says what is going on at the cut."""
    return np.concatenate([mean_pooled(frames, n_snippets), frames[-1:].astype(np.float32)])
