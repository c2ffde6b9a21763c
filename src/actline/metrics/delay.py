"""How soon a causal model notices a new step."""

from collections.abc import Collection, Sequence

import numpy as np

from actline.timeline import Indices, runs


def step_delays(
    truth: Sequence[Indices],
    predicted: Sequence[Indices],
    background: Collection[int],
    rates: Sequence[float],
) -> dict[str, float | None]:
    """From a step's start to the end of its first frame that is labelled rightly, in seconds.

    A step that never gets its label counts against `noticed`, and in no time. A recording's first
    step is left out, since nothing changed there.

    >>> step_delays([np.array([0, 1, 1, 1, 2])], [np.array([0, 0, 1, 1, 1])], (), [2])
    {'noticed': 50.0, 'median': 1.0, 'p90': 1.0}
    """
    delays, n_steps = [], 0
    for true, guess, fps in zip(truth, predicted, rates, strict=True):
        for label, start, end in list(zip(*runs(true), strict=True))[1:]:
            if label >= 0 and label not in background:
                n_steps += 1
                delays += ((np.flatnonzero(guess[start:end] == label)[:1] + 1) / fps).tolist()
    median, p90 = np.percentile(delays, [50, 90]).tolist() if delays else (None, None)
    noticed = 100 * len(delays) / n_steps if n_steps else None
    return {"noticed": noticed, "median": median, "p90": p90}
