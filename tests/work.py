"""Timelines written as words, with chosen durations."""

import numpy as np

from actline import Segment, Timeline
from helpers import write_lines

USUAL = "pick place screw check pack"


def work(text, seed=None):
    """'pick place:30 screw:2:0.4' has a step of 10 s, one of 30 s, and a model's unsure one.

    With a seed, each duration varies by about a tenth.
    """
    rng, segments, start = np.random.default_rng(seed), [], 0.0
    for word in text.split():
        label, *numbers = word.split(":")
        seconds, confidence = [*map(float, numbers), *[10, 0.9][len(numbers) :]]
        seconds *= 1 if seed is None else round(rng.lognormal(0, 0.1), 2)
        confidence = confidence if any(w.count(":") == 2 for w in text.split()) else None
        end = round(start + seconds, 3)
        segments.append(Segment(start, end, label, confidence=confidence))
        start = end
    return Timeline(segments)


def examples(*texts):
    return {f"r{index}": work(text, index) for index, text in enumerate(texts)}


def write_work(folder, timelines):
    for name, timeline in timelines.items():
        rows = (f"{s.start},{s.end},{s.label}" for s in timeline)
        write_lines(folder / f"{name}.csv", ["start,end,label", *rows])
    return folder
