"""Where a clock cuts the test recordings, and what truly followed each cut."""

import math
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import numpy as np

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.forecast.next_step import next_steps
from actline.metrics.planning import UNKNOWN_END, may_hide_steps, work_end
from actline.timeline import Indices, frame_at, rate_needed, runs
from actline.training.card import Card

HORIZONS = (1, 3, 6, 12)  # in ticks of the clock


class ClockCut(NamedTuple):
    recording: Recording
    frame: int
    future: Indices  # the true labels from there to the furthest horizon
    next: str | None  # the first step after the current one, pauses aside
    is_next_known: bool  # not if it may lie in an unlabelled stretch
    step_remaining: int | None  # None where the labels don't show it
    remaining: int | None


def tick_for(card: Card, test: Dataset) -> float:
    """Ten seconds, or the power of ten nearest to it that gives a usual recording 4 to 400 cuts."""
    if test.fps is None:
        raise rate_needed("--length-unknown cuts on a clock, so it")
    usual = median({**card.trained_on, **{r.id: r.n_frames for r in test}}.values()) / test.fps
    most = math.floor(math.log10(usual / 4))
    return 10.0 ** max(min(1, most), most - 1)


def clock_cuts(test: Dataset, tick: float) -> Iterator[ClockCut]:
    classes = test.classes
    background = {index for index, name in enumerate(classes) if name in test.background}
    for recording in test:
        labels, rate = recording._truth(classes), recording._rate
        steps, _, ends = runs(labels)
        hides, following = may_hide_steps(labels), next_steps(labels, background)
        end, reach = work_end(labels, background), frame_at(HORIZONS[-1] * tick, rate)
        ticks = range(1, math.ceil(len(labels) / rate / tick))
        for frame in sorted({frame_at(k * tick, rate) for k in ticks} - {0, len(labels)}):
            current = int(np.searchsorted(ends, frame - 1, side="right"))
            later = [following[current]] if following[current] < len(steps) else []
            is_timed = steps[current] >= 0 and not hides[current + 1 : current + 2].any()
            is_next_known = not hides[[current, *later]].any()
            yield ClockCut(
                recording,
                frame,
                labels[frame : frame + reach],
                classes[steps[later[0]]] if later and is_next_known else None,
                is_next_known,
                int(ends[current]) - frame if is_timed else None,
                None if end == UNKNOWN_END else max(end - frame, 0),
            )
