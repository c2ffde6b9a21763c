"""What real clicks do: they come late, and they leave pauses unmarked."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import pdtr, softmax

from actline.labelling.tokens import LOOK, Classifier, Floats, cluster
from actline.timeline import Indices, runs

_LEAST_TAGS, _MOST_TAGS, _MOST_DELAYS = 40, 2000, 40
_TOP = 0.25  # of the peak's height
_TRAILING = 0.5  # frames: motion shows in the features only once it has happened
_SURENESS = 3  # standard errors
_SOFTENING, _SHRINKAGE = 0.15, 0.3


def estimate_delay(
    rows: Sequence[Floats], tags: Sequence[Indices], pool: int, longest: float
) -> float:
    """Give how many frames late the tags are, up to `longest`. Each of `tags` is (frames, classes).

    Tags of one class look most alike when they are read at the moment that they meant. That is the
    middle of a broad peak, and the delay is 0 unless the tags are clearly less alike as they stand.
    """
    spacing = math.ceil(sum(own.shape[1] for own in tags) / _MOST_TAGS)
    tagged = [(r, own[:, ::spacing]) for r, own in zip(rows, tags, strict=True) if own.size]
    classes = np.concatenate([own[1] for _, own in tagged] or [[]])
    if len(classes) < _LEAST_TAGS or longest < 1:
        return 0.0
    _, classes = np.unique(classes, return_inverse=True)
    bounds = np.cumsum([0, *(own.shape[1] for _, own in tagged)])
    truth = np.eye(classes.max() + 1, dtype=np.float32)[classes]

    def measure_fit(delay: float) -> NDArray[np.float64]:
        read = np.concatenate(
            [_read_at(r, (own[0] - delay + 0.5) / pool - 0.5) for r, own in tagged]
        )
        scores = Classifier(read - read.mean(axis=0), bounds, _SHRINKAGE).score(truth)
        return (softmax(_SOFTENING * scores, axis=1) * truth).sum(axis=1, dtype=np.float64)

    step = max(1, math.ceil(longest / _MOST_DELAYS), pool // 2)
    n_early = math.ceil(longest / step / 2)  # so that a peak near 0 has both of its sides
    delays = step * np.arange(-n_early, math.ceil(longest / step) + 1)
    fits = gaussian_filter1d([*map(measure_fit, delays.tolist())], 1, axis=0, mode="nearest")
    means = fits.mean(axis=1)
    best = int(means.argmax())
    gain = fits[best] - fits[n_early]
    if delays[best] <= 0 or gain.mean() <= _SURENESS * gain.std() / math.sqrt(len(gain)):
        return 0.0
    # The part of the peak that lies above both ends of the curve, and near its top.
    floor = max(means[0], means[-1], means[best] - _TOP * np.ptp(means))
    height = np.maximum(means - floor, 0)
    return max(0.0, float(height @ delays / height.sum()) + _TRAILING) if height.any() else 0.0


def _read_at(rows: Floats, places: NDArray[np.float64]) -> Floats:
    """Give the rows at places between them."""
    places = places.clip(0, len(rows) - 1)
    first, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
    return rows[first] * (1 - share) + rows[np.minimum(first + 1, len(rows) - 1)] * share


# --- Pauses.


_FEW_TAGS = 0.35  # of those expected
_CHANCE = 0.03
_MOST_IN_TWO_CLASSES = 0.8  # or it may be the end of one step, where nobody clicks


def find_pauses(rows: Floats, path: Indices, has_tag: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Say which tokens are probably pauses, in a `path` of steps that leaves room for none.

    A pause is a look that turns up within the steps of several classes, and is never tagged, though
    it holds enough of their time that it should have been.
    """
    _, starts, ends = runs(path)
    n_tags = np.add.reduceat(has_tag, starts, dtype=np.float64)
    expected, pauses = np.repeat(n_tags / (ends - starts), ends - starts), np.zeros(len(path), bool)
    points = rows[:, :LOOK]
    for per_class in (1.5, 3):
        kinds = cluster(points, int(per_class * len(np.unique(path))) + 1)
        found, due = np.bincount(kinds, has_tag), np.bincount(kinds, expected)
        by_class = np.zeros((len(due), path.max() + 1))
        np.add.at(by_class, (kinds, path), 1)
        is_shared = np.sort(by_class)[:, -2:].sum(axis=1) < _MOST_IN_TWO_CLASSES * by_class.sum(
            axis=1
        )
        chances = np.where(is_shared & (found <= _FEW_TAGS * due), pdtr(found, due), 1)
        if chances.min() < _CHANCE / len(chances):  # one of many may lack tags by luck
            pauses |= (chances < _CHANCE)[kinds]
    return pauses & ~has_tag
