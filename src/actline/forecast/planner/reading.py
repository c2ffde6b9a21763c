"""Asks the planner's network about a moment, and reads its answer as steps."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from actline.forecast.chances import Chances
from actline.forecast.outlook import N_CANDIDATES, Outlook
from actline.forecast.planner.history import Steps
from actline.forecast.planner.network import PlannerNetwork
from actline.forecast.result import Candidate
from actline.forecast.steps import TRAINED_HORIZON
from actline.formats.frame_spans import Span
from actline.metrics.planning import UNKNOWN_END, may_hide_steps
from actline.timeline import Indices, runs
from actline.training.card import Card

_GROWTH = 1.03  # each time asked about is this much later than the last: far times are vague


def fit_priors(network: PlannerNetwork, recordings: Sequence[Indices]) -> None:
    """Count each class's frames in each part of a recording, and find how recordings end."""
    n_parts, n_classes = network.frames_by_part.shape
    frames = np.zeros(n_parts * n_classes)
    for labels in recordings:
        cells = np.arange(len(labels)) * n_parts // len(labels) * n_classes + labels
        frames += np.bincount(cells[labels >= 0], minlength=len(frames))
    network.frames_by_part.copy_(torch.from_numpy(frames).view(n_parts, n_classes))
    finished = [y for y in recordings if not may_hide_steps(y)[-1]] or recordings
    network.closing.fill_(int(np.bincount([y[y >= 0][-1] for y in finished]).argmax()))


def outlook(
    network: PlannerNetwork, card: Card, seen: Steps, length: int | None, n_frames: int
) -> Outlook:
    names, unit = card.classes, length or card.mean_length
    edges = _edges(n_frames)
    inputs = (
        np.array(seen.frames) / unit,
        [length is not None, seen.is_recognised, math.log(unit / card.mean_length)],
        (edges[:-1] + edges[1:]) / 2 / unit,
    )
    device = network.shortest.device
    answer = network(
        torch.tensor([seen.labels], device=device),
        *(torch.tensor(part, dtype=torch.float32, device=device)[None] for part in inputs),
        earlier=seen.earlier,
    )
    future, following = (part[0].cpu().double().softmax(dim=-1).numpy() for part in answer[:2])
    probs, ended = future[:, :-1], future[:, -1]

    chosen = (probs * _favour(network, sum(seen.frames), length)).argmax(axis=1)
    if length is None:
        # A forecast fills its horizon. Past the likely end, that is with how recordings end.
        is_over, closing = np.maximum.accumulate(ended > 0.5), int(network.closing)
        chosen[is_over] = closing
        probs[is_over, closing] += ended[is_over]
    edges = np.minimum(edges, n_frames)
    frames, belief = np.diff(edges), probs[np.arange(len(chosen)), chosen]
    steps = list(zip(*(part.tolist() for part in runs(chosen)), strict=True))
    likeliest = np.argsort(-following[:-1], kind="stable")
    candidates = [i for i in likeliest.tolist() if i not in card.background_classes][:N_CANDIDATES]
    step_remaining, remaining = (network.unsquashed(answer.remaining[0]) * unit).tolist()
    if card.background_classes.isdisjoint(seen.labels[-1:]):  # the work outlasts its step
        remaining = np.maximum(remaining, step_remaining).tolist()
    return Outlook(
        [Span(int(edges[a]), int(edges[b]), names[label]) for label, a, b in steps],
        [min(float(np.average(belief[a:b], weights=frames[a:b])), 1.0) for _, a, b in steps],
        [names[label] for label, _, _ in steps],
        tuple(Candidate(names[index], float(following[index])) for index in candidates),
        step_remaining=step_remaining,
        remaining=None if set(card.work_ends.values()) == {UNKNOWN_END} else remaining,
        chances=Chances.of(names, edges, probs),
    )


def _edges(n_frames: int) -> Indices:
    """Of the stretches that each get one answer. They are the same for every horizon."""
    edges = [0]
    while edges[-1] < n_frames:
        edges.append(max(edges[-1] + 1, int(edges[-1] * _GROWTH)))
    return np.array(edges)


def _favour(network: PlannerNetwork, cut: int, length: int | None) -> NDArray[np.float64]:
    """(C,): how much each class's probability counts. Without it, rare steps are never forecast.

    The papers' protocol weighs all classes alike. A person who plans wants what is likely too, so
    with the length unknown the correction is halved.
    """
    frames, balance = network.frames_by_part.cpu().double().numpy(), network.balance / 2
    if length is not None:
        first = cut * len(frames) // length
        frames, balance = frames[first : first + int(TRAINED_HORIZON * len(frames))], 2 * balance
    prior = frames.sum(axis=0) / max(frames.sum(), 1)
    return (prior + 0.1 / len(prior)) ** -balance
