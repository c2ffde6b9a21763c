"""What the recipe measures of a training set, and the settings that follow from it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from actline.segment.decoders.viterbi import durations_by_class
from actline.segment.training_set import TrainingSet

CROP_STEPS = 128

_STEPS_IN_A_SHORT_SEGMENT = 5
_LEAST_STEPS_IN_A_RECORDING = 32
_RAW_VALUES_PER_STEP = 160  # features too wide to fill a step with several frames aren't raw
_PROBE_FRAMES = 20_000
# Long training memorises a small set, so the budget goes to several briefly trained members.
_ALL_UPDATES, _LEAST_UPDATES, _PASSES = 4000, 1000, 50


def derive(
    data: TrainingSet, stride: int, batch_size: int, given: Mapping[str, Any]
) -> tuple[dict[str, Any], int]:
    """The ensemble's options, keeping those `given`, and the updates of each member."""
    assert data.card.feature_width is not None
    labels = [recording[::stride] for recording in data.labels]
    durations = durations_by_class(labels).values()
    options = {name: value for name, value in given.items() if value is not None}

    # The median is over frames, so that slivers of a class with real segments force no fine rate.
    short = np.percentile([np.median(np.repeat(found, found)) for found in durations], 10)
    length = np.median([len(recording) for recording in labels])
    wanted = max(
        1, int(min(short / _STEPS_IN_A_SHORT_SEGMENT, length / _LEAST_STEPS_IN_A_RECORDING))
    )
    raw_frames = min(wanted, _RAW_VALUES_PER_STEP // data.card.feature_width)
    hop = options.setdefault("hop", max(1, math.isqrt(raw_frames)))
    pool = options.setdefault("pool", max(1, round(wanted / hop**2)))
    options.setdefault(
        "radius", min(4 * typical_steps(data, stride, pool * hop**2), CROP_STEPS // 2)
    )

    steps = sum(found.sum() for found in durations) / (pool * hop**2)
    needed = max(_LEAST_UPDATES, _PASSES * steps / (batch_size * CROP_STEPS))
    affordable = max(1, int(_ALL_UPDATES / needed))
    options.setdefault("n_members", affordable)
    if "distrust" not in options:
        # Where single frames give their labels away, a network learns to copy them, and then
        # fails on recordings that the extractor wasn't fitted to. Raw signals are far from that.
        accuracy = _linear_accuracy(*_probe(data, stride, pool), len(data.card.classes))
        options["distrust"] = round(float(np.clip((accuracy - 0.6) / 0.3, 0, 1)), 2)
    return {**given, **options}, _ALL_UPDATES // affordable


def typical_steps(data: TrainingSet, stride: int, frames_per_step: int) -> int:
    """How long the median class's median segment lasts."""
    durations = durations_by_class([recording[::stride] for recording in data.labels]).values()
    frames = np.median([np.median(found) for found in durations])
    return round(float(np.clip(frames / frames_per_step, 2, CROP_STEPS / 4)))


def smoothed(frames: NDArray[Any], pool: int, *, causal: bool = False) -> NDArray[np.float32]:
    """(T, D): a moving average, which at any phase stands for the network's first pooling."""
    frames = np.asarray(frames, dtype=np.float32)
    if pool == 1:
        return frames
    if causal:
        return uniform_filter1d(frames, pool, axis=0, mode="nearest", origin=(pool - 1) // 2)
    return uniform_filter1d(frames, pool, axis=0)


def least_deviation(deviations: NDArray[Any]) -> float:
    """A channel that varies by no more than this is constant, however small the features' unit."""
    return 1e-8 * min(1.0, float(deviations.max()) or 1.0)


def _probe(data: TrainingSet, stride: int, pool: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Evenly spaced labelled frames, and their labels."""
    labels = [recording[::stride] for recording in data.labels]
    spacing = math.ceil(sum(int((found >= 0).sum()) for found in labels) / _PROBE_FRAMES)
    taken = [np.flatnonzero(found >= 0)[::spacing] for found in labels]
    rows = [
        np.hstack([smoothed(block, pool)[frames] for _, block in data.blocks(index, stride)])
        for index, frames in enumerate(taken)
    ]
    return (
        np.concatenate(rows),
        np.concatenate([found[frames] for found, frames in zip(labels, taken, strict=True)]),
    )


def _linear_accuracy(x: NDArray[Any], labels: NDArray[Any], n_classes: int) -> float:
    """The training accuracy of a linear discriminant."""
    deviations = x.std(axis=0)
    x = (x - x.mean(axis=0)) / np.maximum(deviations, least_deviation(deviations))
    counts = np.bincount(labels, minlength=n_classes)
    means = np.eye(n_classes, dtype=x.dtype)[labels].T @ x / np.maximum(counts, 1)[:, None]
    rest = x - means.astype(x.dtype)[labels]
    weights = np.linalg.solve(rest.T @ rest / len(x) + 0.01 * np.eye(x.shape[1]), means.T)
    offsets = np.log(np.maximum(counts, 1e-30)) - (means.T * weights).sum(axis=0) / 2
    return float(np.mean((x @ weights + offsets).argmax(axis=1) == labels))
