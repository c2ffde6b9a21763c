"""Finds the step of every token, given its tags: forced alignment, refined round by round.

The model is a hidden Markov model. Each step runs through a few stages, which gives it a duration
and lets its start look unlike its end. A state also remembers whether the step has had its tag, so
a step without one is possible but costs what such steps are found to cost. Each round fits a linear
classifier of the stages, and the steps' order and durations, to the last round's alignment. As in
Li et al. (2021), boundaries are so re-estimated as the model learns. A recording is only ever
judged by what the others look like, so that an early mistake can't confirm itself.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import rgamma, softmax

from actline.labelling.tokens import Floats
from actline.progress import track
from actline.timeline import UNLABELLED, Indices, runs

_STAGES = 3
_ROUNDS = 10
_SHRINKAGE = 0.3
_EVIDENCE = 0.5
_POWER = 1
_BARE_WEIGHT = 1.0
_LONGEST_PIECE = 2048  # tokens
_VALUES_IN_A_BATCH = 8_000_000
_LEAST_PARTS = 6


@dataclass(frozen=True)
class Tokens:
    """One recording: a description of each token, and what people have said of it."""

    rows: Floats  # (N, E)
    labels: Indices  # (N,), -1 where there is none
    tags: Indices  # (N,), the class that is tagged there, or -1


class Piece(NamedTuple):
    """An unlabelled stretch to align, among all the recordings' tokens laid end to end."""

    start: int
    end: int
    is_tagged: bool
    opens: bool  # whether it starts its recording
    closes: bool


class Habits(NamedTuple):
    """How the work goes. The class after the last stands for a recording's start and end."""

    order: NDArray[np.float64]  # (C + 1, C + 1): the chance of class j after class i
    durations: NDArray[np.float64]  # (C,), the mean in tokens
    missed: NDArray[np.float64]  # (C,), the share of steps that have no tag


def align(recordings: Sequence[Tokens], n_classes: int) -> list[Floats]:
    """Give each token's probability of each class, (N, C). All are 0 where nothing is known."""
    bounds = np.cumsum([0, *(len(one.rows) for one in recordings)])
    labels = np.concatenate([one.labels for one in recordings])
    tags = np.concatenate([one.tags for one in recordings])
    pieces = list(_find_pieces(recordings, bounds))
    is_tagged = np.zeros(len(labels), dtype=bool)
    path = labels.copy()
    for piece in pieces:
        if piece.is_tagged:
            is_tagged[piece.start : piece.end] = True
    for start, end in itertools.pairwise(bounds):
        own = slice(start, end)
        path[own] = np.where(is_tagged[own], spread_tags(tags[own]), labels[own])
    stages = _split_into_stages(path, bounds, n_classes)
    classifier = Classifier(np.concatenate([one.rows for one in recordings]), bounds)
    with track("Aligning", _ROUNDS, "round") as report:
        for done in range(_ROUNDS):
            report(done, None)
            habits = _count_habits(path, np.where(is_tagged, tags, -2), bounds, n_classes, done)
            evidence = classifier.score(stages.reshape(len(path), -1))
            evidence *= _weigh_evidence(evidence, stages.reshape(len(path), -1))
            for piece, found in _infer(pieces, evidence.reshape(stages.shape), tags, habits):
                stages[piece.start : piece.end] = found
                path[piece.start : piece.end] = found.sum(axis=1).argmax(axis=1)
        report(_ROUNDS, None)
    return np.split(stages.sum(axis=1), bounds[1:-1])


def spread_tags(tags: Indices) -> Indices:
    """Give each token the class of the nearest tag, or -1 if there is none."""
    places = np.flatnonzero(tags >= 0)
    if not len(places):
        return np.full_like(tags, UNLABELLED)
    return tags[places][np.searchsorted((places[1:] + places[:-1]) / 2, np.arange(len(tags)))]


def _find_pieces(recordings: Sequence[Tokens], bounds: Indices) -> Iterator[Piece]:
    """Give bare recordings, and each gap that holds a tag. Other gaps were left out on purpose."""
    for one, offset in zip(recordings, bounds.tolist(), strict=False):
        for label, start, end in zip(*(part.tolist() for part in runs(one.labels)), strict=True):
            is_tagged = bool((one.tags[start:end] >= 0).any())
            if label < 0 and (is_tagged or end - start == len(one.labels)):
                cuts = np.linspace(start, end, math.ceil((end - start) / _LONGEST_PIECE) + 1)
                for a, b in itertools.pairwise(cuts.round().astype(int).tolist()):
                    yield Piece(offset + a, offset + b, is_tagged, a == 0, b == len(one.labels))


def _split_into_stages(path: Indices, bounds: Indices, n_classes: int) -> Floats:
    """Give (N, stages, C), with each step cut into stages of equal length."""
    stages = np.zeros((len(path), _STAGES, n_classes), dtype=np.float32)
    for first, last in itertools.pairwise(bounds):
        _, starts, ends = runs(own := path[first:last])
        start, length = (np.repeat(part, ends - starts) for part in (starts, ends - starts))
        stage = ((np.arange(len(own)) - start + 0.5) / length * _STAGES).astype(int)
        known = np.flatnonzero(own >= 0)
        stages[first + known, stage[known], own[known]] = 1
    return stages


# --- What each stage looks like.


class Classifier:
    """A linear discriminant, which scores each part of the data by the other parts' means."""

    def __init__(self, rows: Floats, bounds: Indices) -> None:
        self._rows, self._scatter = rows, (rows.T @ rows).astype(np.float64)
        size = math.ceil(len(rows) / _LEAST_PARTS)
        cuts = [
            np.linspace(start, end, math.ceil((end - start) / size) + 1).round().astype(int)
            for start, end in itertools.pairwise(bounds)
        ]
        self._parts = [slice(*pair) for own in cuts for pair in itertools.pairwise(own)]

    def score(self, weights: Floats) -> Floats:
        """Give the log-likelihood (N, S) of each state, which the tokens have with `weights`."""
        rows, counts = self._rows, weights.sum(axis=0)
        sums = weights.T @ rows
        means = sums / (counts[:, None] + 1)
        within = (self._scatter - means.T @ sums) / len(rows)
        within += (_SHRINKAGE * np.trace(within) / len(within) + 1e-6) * np.eye(len(within))
        # Only the directions in which the means differ matter.
        directions = scipy.linalg.solve(within, means.T, assume_a="pos")
        values, axes = np.linalg.eigh(means @ directions)
        kept = values > 1e-6
        basis = (directions @ (axes[:, kept] / np.sqrt(values[kept]))).astype(np.float32)
        points, sums = rows @ basis, sums @ basis
        scores = np.empty_like(weights)
        for part in self._parts:
            own, left_out = points[part], 0.98 * weights[part]  # a class may be in no other part
            others = (counts - left_out.sum(axis=0))[:, None]
            centres = (sums - left_out.T @ own) / (others + 0.1)
            scores[part] = own @ centres.T - np.square(centres).sum(axis=1) / 2
        return scores


def _weigh_evidence(scores: Floats, weights: Floats) -> float:
    """Give the share of a token's evidence that is news, since neighbours err alike."""
    known = weights.any(axis=1)
    classes = weights[known].reshape(known.sum(), _STAGES, -1).sum(axis=1)
    errors = scores[known] - scores[known].mean(axis=1, keepdims=True)
    errors -= classes @ (classes.T @ errors / (classes.sum(axis=0)[:, None] + 1e-6))
    variance = np.square(errors).sum() + 1e-9
    alike = [(errors[lag:] * errors[:-lag]).sum() / variance for lag in range(1, 11)]
    span = 1 + 2 * np.maximum(alike, 0).sum()
    return float(_EVIDENCE / span**_POWER)


# --- How the work goes.


def _count_habits(
    path: Indices, tags: Indices, bounds: Indices, n_classes: int, done: int
) -> Habits:
    """`tags` is -2 where nobody was tagging."""
    order = np.zeros((n_classes + 1, n_classes + 1))
    steps, tokens, watched, missed = np.zeros((4, n_classes))
    for first, last in itertools.pairwise(bounds):
        classes, starts, ends = runs(path[first:last])
        chain = np.r_[n_classes, classes, n_classes]
        pairs = (chain[:-1] >= 0) & (chain[1:] >= 0)
        np.add.at(order, (chain[:-1][pairs], chain[1:][pairs]), 1)
        best, known = np.maximum.reduceat(tags[first:last], starts), classes >= 0
        for total, counts in ((steps, 1), (tokens, ends - starts), (watched, best > -2)):
            np.add.at(total, classes[known], np.broadcast_to(counts, classes.shape)[known])
        np.add.at(missed, classes[known], (best == -1)[known])
    exists = np.append(steps > 0, True)
    order = (order + 0.5 / exists.sum()) * exists
    np.fill_diagonal(order, 0)
    usual = (missed.sum() + 1) / (watched.sum() + 10) if done else 0.1
    return Habits(
        order / order.sum(axis=1, keepdims=True),
        np.maximum(tokens, 1) / np.maximum(steps, 1),
        (missed + 5 * usual) / (watched + 5),
    )


def _build_moves(habits: Habits, *, is_tagged: bool) -> tuple[Any, NDArray[Any], NDArray[Any]]:
    """Give the chance of each move between states, as [to, from], and of starting and ending.

    The states are (has had its tag, stage, class). Without tags, the first has one value.
    """
    n_classes, stage = len(habits.durations), np.arange(_STAGES)
    rate = _STAGES / np.maximum(habits.durations - 0.5, 0.5)
    # Poisson's probabilities. scipy.stats has them, but takes a second to import.
    ahead = (stage[:, None] - stage)[..., None]
    onward = rate**ahead * np.exp(-rate) * rgamma(ahead + 1)  # (to, from, C)
    within = scipy.sparse.bmat([[scipy.sparse.diags(one) for one in row] for row in onward])
    leaving = 1 - onward.sum(axis=0)  # (stage, C)
    switching = np.zeros((_STAGES, n_classes, _STAGES, n_classes))
    switching[0] = habits.order[:-1, :-1].T[:, None] * leaving
    between = scipy.sparse.csr_matrix(switching.reshape(_STAGES * n_classes, -1))
    starting = np.outer(stage == 0, habits.order[-1, :-1]).ravel()
    ending = ((leaving + 0.01) * habits.order[:-1, -1]).ravel()
    if not is_tagged:
        return (within + between).tocsr(), starting, ending
    missed = np.tile(habits.missed, _STAGES)
    untagged, tagged = (between @ scipy.sparse.diags(share) for share in (missed, 1 - missed))
    moves = scipy.sparse.bmat([[within + untagged, tagged], [None, within]], format="csr")
    return moves, np.r_[starting, 0 * starting], np.r_[ending * missed, ending * (1 - missed)]


def _infer(
    pieces: Sequence[Piece], evidence: Floats, tags: Indices, habits: Habits
) -> Iterator[tuple[Piece, Floats]]:
    """Give each piece's probabilities (n, stages, C), by the forward-backward algorithm."""
    likelihood = np.maximum(softmax(evidence.reshape(len(tags), -1), axis=1), 1e-12)
    n_states, n_classes = likelihood.shape[1], evidence.shape[2]
    at = np.flatnonzero(tags >= 0)
    is_own = np.arange(n_states) % n_classes == tags[at, None]
    likelihood[at] = np.where(is_own, likelihood[at] / 1e-12, 1e-12)
    for is_tagged in (False, True):
        left = sorted(
            (p for p in pieces if p.is_tagged == is_tagged), key=lambda p: p.start - p.end
        )
        moves, starting, ending = _build_moves(habits, is_tagged=is_tagged)
        while left:
            size = max(1, _VALUES_IN_A_BATCH // ((left[0].end - left[0].start) * len(starting)))
            batch, left = left[:size], left[size:]
            found = _pass_both_ways(batch, likelihood, tags >= 0, moves, starting, ending)
            for index, piece in enumerate(batch):
                own = found[: piece.end - piece.start, ..., index].sum(axis=1)
                own /= own.sum(axis=1, keepdims=True)
                yield piece, own.reshape(-1, _STAGES, n_classes).astype(np.float32)


def _pass_both_ways(
    batch: Sequence[Piece],
    likelihood: Floats,
    has_tag: NDArray[np.bool_],
    moves: Any,
    starting: NDArray[Any],
    ending: NDArray[Any],
) -> NDArray[Any]:
    """Give (n, has had its tag, state, piece), in proportion to each probability."""
    starts, lengths = np.array([(piece.start, piece.end - piece.start) for piece in batch]).T
    taken = starts + np.minimum(np.arange(lengths.max())[:, None], lengths - 1)
    seen, tagged = likelihood[taken].transpose(0, 2, 1), has_tag[taken].astype(np.float64)
    any_tag, shape = tagged.any(axis=1), (-1, likelihood.shape[1], len(batch))
    state = np.where([piece.opens for piece in batch], starting[:, None], 1.0) + 1e-30
    found = np.empty((len(taken), *state.reshape(shape).shape))
    for now, own in enumerate(found):
        np.multiply(state.reshape(shape), seen[now], out=own)
        if any_tag[now]:
            moved = own[0] * tagged[now]
            own[0] -= moved
            own[1] += moved
        own /= own.sum(axis=(0, 1))
        state = moves @ own.reshape(-1, len(batch))

    last = (np.where([piece.closes for piece in batch], ending[:, None], 1.0) + 1e-30).reshape(
        shape
    )
    backwards, state, ends = moves.T.tocsr(), np.ones_like(last), set(lengths.tolist())
    for now in reversed(range(len(found))):
        if now + 1 in ends:
            state = np.where(lengths == now + 1, last, state)
        found[now] *= state
        if any_tag[now]:
            state[0] = np.where(tagged[now], state[1], state[0])
        state *= seen[now]
        state /= state.sum(axis=(0, 1))
        state = (backwards @ state.reshape(-1, len(batch))).reshape(shape)
    return found
