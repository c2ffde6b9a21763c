"""Reads the steps that one of the paper's backbones gives as a forecast in frames."""

import numpy as np
from numpy.typing import NDArray

from actline.forecast.backbones.base import Backbone
from actline.forecast.chances import Chances
from actline.forecast.next_step import next_steps
from actline.forecast.outlook import N_CANDIDATES, Outlook
from actline.forecast.result import Candidate
from actline.forecast.steps import Steps
from actline.formats.frame_spans import Span
from actline.timeline import runs
from actline.training.card import Card


def outlook_of(steps: Steps, network: Backbone, card: Card, unit: float, n_frames: int) -> Outlook:
    """The steps of one cut, as frames."""
    classes, probs = card.classes, steps.log_probs.double().softmax(dim=1).numpy()  # (M + 1, C)
    best = probs.argmax(axis=1)
    ends = network.ends(steps.durations.numpy(), unit, n_frames).tolist()

    spans: list[Span] = []
    probabilities = []
    for step, start, end in zip(range(len(ends)), [0, *ends], ends, strict=False):
        label = classes[best[step]]
        if end > start and spans and spans[-1].label == label:
            spans[-1] = spans[-1]._replace(end=end)
        elif end > start:
            spans.append(Span(start, end, label))
            probabilities.append(float(probs[step, best[step]]))

    actions = [classes[i] for i in best] if network.is_recursive else [s.label for s in spans]
    attention = steps.attention[: ends.index(n_frames)] if steps.attention.numel() else None
    chances = Chances.of(classes, [0, *ends], probs[: len(ends)])
    following = _candidates(probs, card, if_no_change=1 if network.is_recursive else -1)
    return Outlook(spans, probabilities, actions, attention, chances, next=following)


def _candidates(probs: NDArray[np.float64], card: Card, if_no_change: int) -> tuple[Candidate, ...]:
    """For the next step: no pause, and another than the current one unless a pause lies between.

    If the network foresees none, they are the runners-up where the current action ends.
    """
    classes, starts, _ = runs(probs.argmax(axis=1))
    following = next_steps(classes, card.background_classes)[0]
    if following < len(classes):
        after = probs[starts[following]]
    else:
        after = probs[starts[1] if len(starts) > 1 else if_no_change]
    may_repeat = 1 < following < len(classes)
    excluded = card.background_classes | (set() if may_repeat else {int(classes[0])})
    others = [i for i in np.argsort(-after, kind="stable").tolist() if i not in excluded]
    total = max(after[others].sum(), 1e-300)
    return tuple(Candidate(card.classes[i], float(after[i] / total)) for i in others[:N_CANDIDATES])
