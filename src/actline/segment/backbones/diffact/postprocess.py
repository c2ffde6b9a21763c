"""From DiffAct's samples to a label for every frame. The steps, in order:

`average_offsets`, `median`, an argmax or another decoder, `stretch`, `purge`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter


def average_offsets(by_offset: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The mean of outputs (..., frames), where output i is for frames i, i + stride, ...

    All are cut to the shortest. A recording shorter than the stride has offsets with no frame,
    which are left out.
    """
    outputs = [output for output in by_offset if output.shape[-1]]
    shortest = min(output.shape[-1] for output in outputs)
    return np.mean([output[..., :shortest] for output in outputs], axis=0)


def median(probs: NDArray[Any], size: int) -> NDArray[Any]:
    """Each class of probs (C, T), filtered over time. A size below 2 changes nothing."""
    if size < 2:
        return probs
    # Mirrored here, since scipy's own mirror can be wrong when the filter outgrows the input.
    mirrored = np.pad(probs, ((0, 0), (size, size)), mode="symmetric")
    return np.stack([median_filter(row, size=size)[size:-size] for row in mirrored])


def stretch(outputs: NDArray[Any], stride: int, n_frames: int) -> NDArray[Any]:
    """(..., outputs) -> (..., n_frames), where output j stands at frame j·stride + stride // 2.

    Each frame takes the nearest output, and the earlier of two.
    """
    nearest = (np.arange(n_frames) - stride // 2 + (stride - 1) // 2) // stride
    return outputs[..., nearest.clip(0, outputs.shape[-1] - 1)]


def purge(labels: NDArray[Any], longest: int) -> NDArray[Any]:
    """Labels (T,) in which segments of at most `longest` frames are shared out to their neighbours.

    As in the authors' code, the last segment is measured without its last frame.
    """
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1)]
    purged = labels.copy()
    if not longest or len(starts) == 1:
        return purged
    last = len(starts) - 1
    for i, (start, end) in enumerate(zip(starts, [*starts[1:], len(labels) - 1], strict=True)):
        if end - start > longest:
            continue
        if i == 0:
            purged[:end] = labels[end]
        elif i == last:
            purged[start:] = labels[start - 1] if end > start else purged[start - 1]
        else:
            middle = (start + end) // 2
            purged[start:middle], purged[middle:end] = labels[start - 1], labels[end]
    return purged
