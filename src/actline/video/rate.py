"""Chooses the rate at which videos are read."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from actline.limits import MIN_SAMPLE_FPS
from actline.timeline import Segment

_FRAMES_IN_A_SHORT_STEP = 3
# Few, so that one more annotation seldom changes the rate, and with it every cached feature.
_RATES = (1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 240.0)
_WITHOUT_STEPS = 5.0


def default_rate(steps: Iterable[Segment], own_rates: Collection[float]) -> float:
    """The lowest that gives the short steps of every class a few frames, or else the videos' own.

    A class's short steps are its lower quartile, so a slip of the mouse decides nothing.
    """
    durations = defaultdict(list)
    for step in steps:
        durations[step.label].append(step.duration)
    rate = _WITHOUT_STEPS
    if durations:
        short = min(float(np.percentile(found, 25)) for found in durations.values())
        enough = (r for r in _RATES if r * short >= _FRAMES_IN_A_SHORT_STEP - 1e-6)
        rate = next(enough, _RATES[-1])
    # Just below the videos' own rate, pictures would be skipped for next to no saving.
    own = round(statistics.median_low(own_rates), 3) if own_rates else np.inf
    return max(own, MIN_SAMPLE_FPS) if rate > 0.9 * own else rate
