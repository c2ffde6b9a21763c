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
import scipy  # which loads `sparse` only once tags are aligned
from numpy.typing import NDArray
from scipy.special import rgamma, softmax

from actline.labelling.clicks import find_pauses
from actline.labelling.tokens import LOOK, Classifier, Floats
from actline.progress import track
from actline.timeline import UNLABELLED, Indices, runs

Mask = NDArray[np.bool_]

_STAGES = 3
_ROUNDS, _ROUNDS_WITHOUT_TAGS = 8, 4
# The share of the classifier's evidence that counts, once tokens that err alike count as one.
# It is low while the classifier learns, since a blurred boundary misleads less than a wrong one.
_EVIDENCE, _LAST_EVIDENCE, _EVIDENCE_WITHOUT_TAGS = 0.35, 0.6, 0.5
_ROUNDS_BY_LOOK, _LOOK_WEIGHT = 3, 3
_NETWORK_WEIGHT = 3  # of a network's log-probabilities, which are far softer than the classifier's
_SHRINKAGE = 4  # of the covariance, where there are as many tokens as values in each
_STAGE_SHARE = 0.3  # of a state's evidence; the rest is its class's
_SOFTENING, _OFFSET_PRIOR, _SHARES_MATCHED = 0.3, 0.1, 0.7
_MISSED = 0.1  # the share of steps taken to have no tag, before any are found
_LONGEST_GAP = 4  # times a long step: beyond it, nobody was tagging
_LONGEST_PIECE = 2048  # tokens
_VALUES_IN_A_BATCH = 8_000_000
_UNWATCHED = -2
_NEVER = 1e-20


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


def align_tags(recordings: Sequence[Tokens], n_classes: int, pause: int) -> list[Floats]:
    """Give each token's probability of each class, (N, C). All are 0 where it was not aligned.

    `pause` is the class of the time between steps. If no label shows it, it is looked for.
    """
    watched = _find_watched(recordings)
    pairs = zip(recordings, watched, strict=True)
    first = [np.where(own, spread_tags(one.tags), one.labels) for one, own in pairs]
    state = Alignment(recordings, watched, np.concatenate(first), n_classes)
    tags, at = state.tags, np.flatnonzero(state.is_watched)
    for done in _count_rounds(_ROUNDS):
        if done == 1 and not (state.path == pause).any():
            found = at[find_pauses(state.rows[at], state.path[at], tags[at] >= 0)]
            state.path[found], state.stages[found] = pause, np.eye(n_classes)[pause] / _STAGES
        habits = state.count_habits()
        if done == 0:
            habits.missed[:] = _MISSED
        if not (tags == pause).any():
            habits.missed[pause] = 1
        evidence = state.gather_looks() if done < _ROUNDS_BY_LOOK else state.gather_evidence()
        evidence += _balance_on_tags(evidence[tags >= 0].max(axis=1), tags[tags >= 0])
        state.update(evidence * (_LAST_EVIDENCE if done == _ROUNDS - 1 else _EVIDENCE), habits)
    return state.split()


def align_guesses(recordings: Sequence[Tokens], guesses: Sequence[Floats]) -> list[Floats]:
    """As `align_tags`, for recordings without labels, of which a network has `guesses` (N, C).

    The classifier learns from those, and so sees all the variety that the network didn't. The order
    and the durations come from the labelled recordings alone.
    """
    watched = [np.zeros(len(one.rows), dtype=bool) for one in recordings]
    labels, guessed = np.concatenate([one.labels for one in recordings]), np.concatenate(guesses)
    state = Alignment(recordings, watched, labels, guessed.shape[1])
    is_bare = np.repeat([(one.labels < 0).all() for one in recordings], np.diff(state.bounds))
    habits, counts = (
        state.count_habits(),
        np.bincount(labels[labels >= 0], minlength=guessed.shape[1]),
    )
    state.stages[is_bare] = guessed[:, None] / _STAGES
    for _ in _count_rounds(_ROUNDS_WITHOUT_TAGS):
        evidence = state.gather_evidence()
        evidence[is_bare] += _NETWORK_WEIGHT * np.log(guessed[:, None] + 1e-3)
        evidence += _match_shares(evidence[is_bare][::3].max(axis=1), counts)
        state.update(_EVIDENCE_WITHOUT_TAGS * evidence, habits)
    return state.split()


def _count_rounds(n_rounds: int) -> Iterator[int]:
    with track("Aligning", n_rounds, "round") as report:
        for done in range(n_rounds):
            report(done, None)
            yield done
        report(n_rounds, None)


class Alignment:
    """What is believed so far of all the recordings' tokens, laid end to end."""

    def __init__(
        self, recordings: Sequence[Tokens], watched: Sequence[Mask], path: Indices, n_classes: int
    ) -> None:
        self.bounds = np.cumsum([0, *(len(one.rows) for one in recordings)])
        self.rows = np.concatenate([one.rows for one in recordings])
        self.tags = np.concatenate([one.tags for one in recordings])
        self.is_watched, self.path = np.concatenate(watched), path.copy()
        self.stages = _split_into_stages(path, self.bounds, n_classes)
        self._pieces = list(_find_pieces(recordings, watched))
        self._is_open = np.concatenate([one.labels for one in recordings]) < 0
        n_tokens, width = self.rows.shape
        self._classifier = Classifier(self.rows, self.bounds, _SHRINKAGE * (0.1 + width / n_tokens))
        self._by_look = Classifier(self.rows[:, :LOOK], self.bounds, _SHRINKAGE * 0.1)

    def count_habits(self) -> Habits:
        tags = np.where(self.is_watched, self.tags, _UNWATCHED)
        return _count_habits(self.path, tags, self.bounds, self.stages.shape[2])

    def gather_looks(self) -> Floats:
        """As `gather_evidence`, without stages or context.

        If people click early in every step, the first boundaries are all early. A classifier that
        sees what is coming would learn just that, and this one can't.
        """
        scores = self._by_look.score(self._sharpen().sum(axis=1))
        return _LOOK_WEIGHT * scores[:, None].repeat(_STAGES, axis=1)

    def gather_evidence(self) -> Floats:
        """Give the log-likelihood of each token in each stage of each class, (N, stages, C)."""
        sharper = self._sharpen()
        scores = self._classifier.score(sharper.reshape(len(sharper), -1)).reshape(sharper.shape)
        best = scores.max(axis=1, keepdims=True)
        whole = best + np.log(np.exp(scores - best).sum(axis=1, keepdims=True))
        return _STAGE_SHARE * scores + (1 - _STAGE_SHARE) * whole

    def update(self, evidence: Floats, habits: Habits) -> None:
        """Align every stretch that has no labels again."""
        span = _measure_span(self.rows[:, :LOOK], self.stages.sum(axis=1))
        for piece, found in _infer(self._pieces, evidence / span, self.tags, habits):
            self.stages[piece.start : piece.end] = found
            self.path[piece.start : piece.end] = found.sum(axis=1).argmax(axis=1)

    def split(self) -> list[Floats]:
        return np.split(self.stages.sum(axis=1) * self._is_open[:, None], self.bounds[1:-1])

    def _sharpen(self) -> Floats:
        """Give weights that are surer of each token's class, or blur would feed on itself."""
        chances = self.stages.sum(axis=1, keepdims=True)
        return self.stages * chances / (np.square(chances).sum(axis=2, keepdims=True) + 1e-9)


def spread_tags(tags: Indices) -> Indices:
    """Give each token the class of the nearest tag, or -1 if there is none."""
    places = np.flatnonzero(tags >= 0)
    if not len(places):
        return np.full_like(tags, UNLABELLED)
    return tags[places][np.searchsorted((places[1:] + places[:-1]) / 2, np.arange(len(tags)))]


def _find_watched(recordings: Sequence[Tokens]) -> list[Mask]:
    """Say of each token whether somebody was tagging there. They may have stopped halfway."""
    steps = [
        (ends - starts)[own >= 0] for own, starts, ends in (runs(r.labels) for r in recordings)
    ]
    gaps = [np.diff(np.flatnonzero(one.tags >= 0)) for one in recordings]
    lengths = np.concatenate([*steps, *gaps])
    usual, long = np.percentile(lengths, [50, 90]) if len(lengths) else (0, math.inf)
    watched = []
    for one in recordings:
        has_tag, own = one.tags >= 0, np.zeros(len(one.tags), dtype=bool)
        for label, first, last in zip(*runs(one.labels), strict=True):
            own[first:last] = label < 0 and has_tag[first:last].any()
        for is_open, start, end in zip(*runs((own & ~has_tag).astype(np.int64)), strict=True):
            if is_open and end - start > _LONGEST_GAP * long:
                before, after = has_tag[start - 1 : start].any(), has_tag[end : end + 1].any()
                own[start + int(usual / 2) * before : end - int(usual / 2) * after] = False
        watched.append(own)
    return watched


def _find_pieces(recordings: Sequence[Tokens], watched: Sequence[Mask]) -> Iterator[Piece]:
    """Give all that has no label, but for a timeline's untagged gaps, which are meant."""
    offset = 0
    for one, own in zip(recordings, watched, strict=True):
        for is_tagged, start, end in zip(*runs(own.astype(np.int64)), strict=True):
            if is_tagged or (one.labels < 0).all():
                cuts = np.linspace(start, end, math.ceil((end - start) / _LONGEST_PIECE) + 1)
                for a, b in itertools.pairwise(cuts.round().astype(int).tolist()):
                    yield Piece(offset + a, offset + b, bool(is_tagged), a == 0, b == len(own))
        offset += len(own)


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


# --- How far the evidence is corrected, and trusted.


def _balance_on_tags(scores: Floats, tags: Indices) -> Floats:
    """Give the offset of each class's score, (C,), under which it gets as many tags as it has.

    Left to itself, a boundary drifts to wherever the features change most. The tags hold it.
    """
    offsets = np.zeros(scores.shape[1], dtype=np.float32)
    tagged, counts = np.unique(tags, return_counts=True)
    logits, own = _SOFTENING * scores[:, tagged] + np.log(counts), np.zeros(len(tagged))
    for _ in range(40 if len(tags) else 0):
        chances = softmax(logits + own, axis=1)
        slope = counts - chances.sum(axis=0) - _OFFSET_PRIOR * own
        own += np.clip(slope / (2 * (chances * (1 - chances)).sum(axis=0) + _OFFSET_PRIOR), -1, 1)
    offsets[tagged] = own / _SOFTENING
    return offsets


def _match_shares(scores: Floats, counts: Indices) -> Floats:
    """Give offsets, (C,), that bring each class's share of the time near its labelled share.

    Without them, the few classes that a model is fond of take more with every round.
    """
    wanted, offsets = (counts + 1e-3) / counts.sum(), np.zeros(len(counts))
    for _ in range(20):
        shares = softmax(_SOFTENING * scores + offsets, axis=1).mean(axis=0)
        offsets += np.log(wanted / (shares + 1e-9)).clip(-2, 2)
    offsets = _SHARES_MATCHED * (offsets - np.log(wanted)) / _SOFTENING
    return np.where(counts > 0, offsets, 0).astype(np.float32)


def _measure_span(rows: Floats, weights: Floats) -> float:
    """Give how many tokens in a row err alike, and so are worth only one."""
    errors, weights = rows[known := weights.any(axis=1)], weights[known]
    errors -= weights @ (weights.T @ errors / (weights.sum(axis=0)[:, None] + 1e-6))
    alike = [np.vdot(errors[lag:], errors[:-lag]) for lag in range(1, 11)]
    return float(1 + 2 * np.maximum(alike, 0).sum() / (np.vdot(errors, errors) + 1e-9))


# --- How the work goes.


def _count_habits(path: Indices, tags: Indices, bounds: Indices, n_classes: int) -> Habits:
    """Count the steps of a path. `tags` is `_UNWATCHED` where nobody was tagging."""
    order = np.zeros((n_classes + 1, n_classes + 1))
    steps, tokens, watched, missed = np.zeros((4, n_classes))
    for first, last in itertools.pairwise(bounds):
        classes, starts, ends = runs(path[first:last])
        chain = np.r_[n_classes, classes, n_classes]
        pairs = (chain[:-1] >= 0) & (chain[1:] >= 0)
        np.add.at(order, (chain[:-1][pairs], chain[1:][pairs]), 1)
        best, known = np.maximum.reduceat(tags[first:last], starts), classes >= 0
        for total, counts in ((steps, 1), (tokens, ends - starts), (watched, best > _UNWATCHED)):
            np.add.at(total, classes[known], np.broadcast_to(counts, classes.shape)[known])
        np.add.at(missed, classes[known], (best == UNLABELLED)[known])
    exists = np.append(steps > 0, True)
    order = (order + 0.5 / exists.sum()) * exists + _NEVER / 1e10
    np.fill_diagonal(order, 0)
    usual = (missed.sum() + 10 * _MISSED) / (watched.sum() + 10)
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
    likelihood *= np.tile(habits.order[-1, :-1] > _NEVER, _STAGES)
    at = np.flatnonzero(tags >= 0)
    is_own = np.arange(n_states) % n_classes == tags[at, None]
    likelihood[at] = np.where(is_own, likelihood[at] / 1e-12 + 1, 1e-12)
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
    has_tag: Mask,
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
