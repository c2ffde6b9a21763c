"""Asks the planner's network about a moment, and reads its answer as steps."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from actline.forecast.chances import Chances
from actline.forecast.outlook import N_CANDIDATES, Outlook, Prospect
from actline.forecast.planner.history import StepsSoFar
from actline.forecast.planner.network import Answer, PlannerNetwork
from actline.forecast.result import Candidate
from actline.forecast.steps import TRAINED_HORIZON
from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.metrics.planning import may_hide_steps
from actline.timeline import UNLABELLED, Indices, runs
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


def prospect(network: PlannerNetwork, card: Card, seen: StepsSoFar) -> Prospect:
    [found] = _prospects(network, card, [seen], None, _asked(network, card, [seen], None, None))
    return found


def outlooks(
    network: PlannerNetwork,
    card: Card,
    seen: Sequence[StepsSoFar],
    length: int | None,
    n_frames: int,
) -> list[Outlook]:
    edges = _edges(n_frames)
    answer = _asked(network, card, seen, length, (edges[:-1] + edges[1:]) / 2)
    edges = np.minimum(edges, n_frames)
    futures = answer.future.cpu().double().softmax(dim=2).numpy()  # (B, K, C + 1)
    prospects, found = _prospects(network, card, seen, length, answer), []
    for steps, future, ahead in zip(seen, futures, prospects, strict=True):
        probs, ended = future[:, :-1], future[:, -1]
        chosen = (probs * _favour(network, sum(steps.frames), length)).argmax(axis=1)
        if length is None:
            # A forecast fills its horizon. Past the likely end, that is with how recordings end.
            is_over, closing = np.maximum.accumulate(ended > 0.5), int(network.closing)
            chosen[is_over] = closing
            probs[is_over, closing] += ended[is_over]
        found.append(_outlook(card.classes, edges, chosen, probs, ahead))
    return found


def _asked(
    network: PlannerNetwork,
    card: Card,
    seen: Sequence[StepsSoFar],
    length: int | None,
    frames_ahead: NDArray[np.float64] | None,
) -> Answer:
    assert len(seen) == 1 or all(steps.earlier is None for steps in seen)
    unit, device = length or card.mean_length, network.shortest.device
    shape = len(seen), max(len(steps.labels) for steps in seen)
    labels, frames = np.full(shape, UNLABELLED), np.zeros(shape)
    for row, steps in enumerate(seen):
        n_steps = len(steps.labels)
        labels[row, :n_steps], frames[row, :n_steps] = steps.labels, steps.frames
    scale = math.log(unit / card.mean_length)

    def floats(values: ArrayLike) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    return network(
        torch.tensor(labels, device=device),
        floats(frames / unit),
        floats([[length is not None, steps.is_recognised, scale] for steps in seen]),
        None if frames_ahead is None else floats(frames_ahead / unit).expand(len(seen), -1),
        earlier=seen[0].earlier,
    )


def _prospects(
    network: PlannerNetwork,
    card: Card,
    seen: Sequence[StepsSoFar],
    length: int | None,
    answer: Answer,
) -> Iterator[Prospect]:
    pauses = card.background_classes
    following = answer.next.cpu().double().softmax(dim=1).numpy()[:, :-1]
    times = (network.unsquashed(answer.remaining) * (length or card.mean_length)).tolist()
    for steps, probs, (step_remaining, remaining) in zip(seen, following, times, strict=True):
        likeliest = [i for i in np.argsort(-probs, kind="stable").tolist() if i not in pauses]
        if pauses.isdisjoint(steps.labels[-1:]):  # the work outlasts its step
            remaining = list(map(max, remaining, step_remaining))
        yield Prospect(
            next=tuple(
                Candidate(card.classes[i], float(probs[i])) for i in likeliest[:N_CANDIDATES]
            ),
            step_remaining=step_remaining,
            remaining=remaining if card.knows_work_ends else None,
        )


def _outlook(
    names: Sequence[str],
    edges: Indices,
    chosen: Indices,
    probs: NDArray[np.float64],
    ahead: Prospect,
) -> Outlook:
    """From the class that is chosen for each stretch (K,), and every class's chance (K, C)."""
    right = probs[np.arange(len(chosen)), chosen] * np.diff(edges)  # frames, as expected
    steps = list(zip(*(part.tolist() for part in runs(chosen)), strict=True))
    return Outlook(
        [Span(int(edges[a]), int(edges[b]), names[label]) for label, a, b in steps],
        [min(float(right[a:b].sum() / (edges[b] - edges[a])), 1.0) for _, a, b in steps],
        [names[label] for label, _, _ in steps],
        chances=Chances.of(names, edges, probs),
        **vars(ahead),
    )


def _edges(n_frames: int) -> Indices:
    """Of the stretches that each get one answer. They are the same for every horizon."""
    edges = _all_edges()
    return edges[: np.searchsorted(edges, n_frames) + 1]


@functools.cache
def _all_edges() -> Indices:
    edges = [0]
    while edges[-1] < MAX_FRAMES:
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
