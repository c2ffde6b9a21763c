"""Trains the planner's members, each without some recordings, and calibrates them on those."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from actline.data.folds import shuffle_names
from actline.devices import seed_block, to_device
from actline.forecast.planner_network import QUANTILES, PlannerNetwork, PlannerOutput
from actline.forecast.settings import ForecasterSettings
from actline.metrics.planning import may_hide_steps, next_steps, possible_steps
from actline.timeline import UNLABELLED, Indices, runs
from actline.training.loop import History, Phase, Trainer, adam, warm_cosine

# "moments" gives no plans, and varies and calibrates times in another way. Stored runs have it.
PLANS_RECIPE, MOMENTS_RECIPE = "plans", "moments"

# --- Training examples for the planner: any recording, at any pace, cut at any moment.


Floats = NDArray[np.float64]

_TIMES_PER_CUT = 8
_RECOGNISED_SHARE = 0.35


@dataclass(frozen=True)
class PlannerSample:
    """What is visible of one recording. The labels of a weak one stop at its tag."""

    labels: Indices
    length: int | None  # None where that is hidden too
    group: str | None  # None if it may not calibrate: it is weak, or a segmenter labelled it
    is_whole: bool


class Cuts(NamedTuple):
    """The network's inputs, then its targets. A class of -1 or a time below 0 is unknown."""

    labels: Tensor  # (B, S)
    durations: Tensor  # (B, S)
    context: Tensor  # (B, 3)
    times: Tensor  # (B, K)
    future: Tensor  # (B, K)
    next: Tensor  # (B,)
    remaining: Tensor  # (B, 2)


class CutSampler:
    """Holds R recordings as rows of segments, in units of the mean length, padded with -1."""

    def __init__(
        self,
        recordings: Sequence[PlannerSample],
        mean_length: float,
        n_classes: int,
        background: Collection[int],
    ) -> None:
        self.n_classes = n_classes
        self.is_whole = np.array([r.is_whole for r in recordings])
        self._has_length = np.array([r.length is not None for r in recordings])
        # The hidden rest of a weak recording is one unlabelled segment.
        found = [runs(r.labels) for r in recordings]
        shape = (len(found), max(len(classes) for classes, _, _ in found) + 1)
        self.labels, self.durations = np.full(shape, UNLABELLED), np.zeros(shape)
        self._hides = np.zeros(shape, dtype=bool)
        self._n_visible = np.array([len(classes) for classes, _, _ in found])
        self._last_step = np.full(len(found), -1)
        # After the last step comes the end of a whole recording, and of a weak one who knows what.
        self._next = np.where(self.is_whole, n_classes, UNLABELLED)[:, None].repeat(shape[1], 1)
        for row, (one, (classes, starts, ends)) in enumerate(zip(recordings, found, strict=True)):
            n, rest = len(classes), (one.length or ends[-1]) - ends[-1]
            self.labels[row, :n], self._hides[row, :n] = classes, may_hide_steps(one.labels)
            self.durations[row, : n + 1] = np.append(ends - starts, rest)
            self._last_step[row] = possible_steps(one.labels, background).max(initial=-1)
            or_the_end = np.append(classes, self._next[row, -1])
            self._next[row, :n] = or_the_end[next_steps(one.labels, background)]
        self.durations /= mean_length

    def draw(
        self,
        rows: Indices,
        rng: np.random.Generator,
        *,
        vary: "Variation",
        shortest: float,
        known: bool | None = None,
        recognised: bool | None = None,
    ) -> Cuts:
        """A cut of each of `rows`. `known` and `recognised` are drawn unless given."""
        n, n_segments = len(rows), self._n_visible[rows].max() + 1
        labels, whole = self.labels[rows, :n_segments], self.is_whole[rows, None]
        durations = vary(labels, self.durations[rows, :n_segments], rng)
        ends = durations.cumsum(axis=1)
        length, visible = ends[:, -1:], _at(ends, self._n_visible[rows, None] - 1)
        # A weak recording teaches the protocol that cut it, and no other.
        drawn = rng.random((n, 1)) < 0.5 if known is None else known
        is_known = np.where(whole, drawn, self._has_length[rows, None])
        unit = np.where(is_known, length, 1.0)

        labelled = (durations * (labels >= 0)).cumsum(axis=1)
        # Only benchmarks know the length, and they cut early.
        share = np.where(is_known & whole, rng.beta(1.5, 3.5, (n, 1)), rng.random((n, 1)))
        current = _find_segments(labelled, share * labelled[:, -1:])
        cut = _at(ends, current) - (_at(labelled, current) - share * labelled[:, -1:])
        # How far to look must not depend on the length where that is hidden.
        reach = np.where(is_known | ~whole, (visible - cut) / unit, 1.5)
        share = rng.random((n, _TIMES_PER_CUT))
        near = shortest * np.expm1(share * np.log1p(reach / shortest))
        times = np.where(np.arange(_TIMES_PER_CUT) % 3, near, share * reach)
        moments = cut + times * unit
        future = _at(labels, _find_segments(ends, moments))
        future = np.where(whole & (moments >= length), self.n_classes, future)

        work_end = _at(ends, self._last_step[rows, None]) * (self._last_step[rows, None] >= 0)
        remaining = np.maximum(np.hstack([_at(ends, current), work_end]) - cut, 0) / unit
        step_is_cut_off = _at(self._hides[rows], np.minimum(current + 1, n_segments - 1))
        work_is_cut_off = _at(self._hides[rows], self._last_step[rows, None])
        is_timed = whole & ~np.hstack([step_is_cut_off, work_is_cut_off])
        following = _at(self._next[rows], current)[:, 0]

        drawn = rng.random((n, 1)) < _RECOGNISED_SHARE if recognised is None else recognised
        is_recognised = np.broadcast_to(drawn, (n, 1))
        level = rng.random((n, 1)) ** 2 * is_recognised  # most recognisers are fair
        labels, ends = _add_recognition_errors(labels, durations, cut, level, whole, rng)
        observed = np.diff(np.minimum(ends, cut), axis=1, prepend=0) / unit
        n_observed = (ends < cut).sum(axis=1).max() + 1
        return Cuts(
            torch.from_numpy(labels[:, :n_observed]),
            torch.from_numpy(observed[:, :n_observed]).float(),
            torch.from_numpy(np.hstack([is_known, is_recognised, np.log(unit)])).float(),
            torch.from_numpy(times).float(),
            torch.from_numpy(future),
            torch.from_numpy(following),
            torch.from_numpy(np.where(is_timed, remaining, -1)).float(),
        )


class Jitter(NamedTuple):
    """Multiplies every duration by a random factor, which makes them vary more than they did."""

    size: float

    def __call__(self, labels: Indices, durations: Floats, rng: np.random.Generator) -> Floats:
        pace = rng.normal(size=labels.shape) * (labels >= 0) + rng.normal(size=(len(labels), 1)) / 4
        return durations * np.exp(self.size * pace - self.size**2 / 2)


class Redraw(NamedTuple):
    """Draws a share of each duration's variance afresh, from its class's log-normal distribution.

    So a few recordings give endless examples, which vary as much as the real ones do.
    """

    share: float
    means: Floats  # (C,), of the logarithms
    spreads: Floats  # (C,)
    shared: float  # the share of the variance that is the whole recording's pace

    def __call__(self, labels: Indices, durations: Floats, rng: np.random.Generator) -> Floats:
        noise = math.sqrt(1 - self.shared) * rng.normal(size=labels.shape)
        noise += math.sqrt(self.shared) * rng.normal(size=(len(labels), 1))
        means, own = self.means[labels], np.log(np.maximum(durations, 1e-30))
        fresh = math.sqrt(self.share) * self.spreads[labels] * noise
        logs = means + math.sqrt(1 - self.share) * (own - means) + fresh
        return np.where(labels >= 0, np.exp(logs), durations)


Variation = Jitter | Redraw


def _fit_redraw(sampler: CutSampler) -> Redraw:
    labels, durations = sampler.labels[sampler.is_whole], sampler.durations[sampler.is_whole]
    recordings, classes, logs = (
        (labels >= 0).nonzero()[0],
        labels[labels >= 0],
        np.log(durations[labels >= 0]),
    )
    counts = np.bincount(classes, minlength=sampler.n_classes)
    means = (np.bincount(classes, logs, sampler.n_classes) + logs.mean() / 100) / (counts + 0.01)
    errors, freedom = logs - means[classes], np.maximum(counts - 1, 0)
    squares = np.bincount(classes, errors**2, sampler.n_classes)
    pooled = (squares.sum() + 0.01) / (freedom.sum() + 0.1)
    # A class that was seen a few times borrows from the others, and its mean is uncertain too.
    spreads = np.sqrt((squares + 2 * pooled) / (freedom + 2))
    scores = errors / spreads[classes]
    sizes, sums = np.bincount(recordings), np.bincount(recordings, scores)
    shared = ((sums**2).sum() - (scores**2).sum()) / max((sizes * (sizes - 1)).sum(), 1)
    return Redraw(
        share=min(0.8, 25 / math.sqrt(len(logs))),  # less with more data
        means=means,
        spreads=spreads * np.sqrt(1 + 1 / np.maximum(counts, 1)),
        shared=float(np.clip(shared, 0, 0.9)),
    )


def _add_recognition_errors(
    labels: Indices,
    durations: NDArray[np.float64],
    cut: NDArray[np.float64],
    level: NDArray[np.float64],
    whole: NDArray[np.bool_],
    rng: np.random.Generator,
) -> tuple[Indices, NDArray[np.float64]]:
    """The labels and ends that a recogniser might give, from faultless at `level` 0 to poor at 1.

    Boundaries move, a step is taken for one that another recording has at that point, or the whole
    recording is taken for another. Nothing here is fitted to any real recogniser.
    """
    ends = durations.cumsum(axis=1)
    length, after = ends[:, -1:], np.pad(durations[:, 1:], ((0, 0), (0, 1)))
    # Each boundary moves into one of its two segments: errors of time don't add up.
    shift = np.tanh(0.5 * level * rng.normal(size=durations.shape)) * (after > 0)
    ends = np.maximum.accumulate(ends + shift * np.where(shift > 0, after, durations), axis=1)
    if not whole.any():
        return labels, ends
    other = rng.choice(np.flatnonzero(whole), len(labels))
    other_ends = ends[other] / length[other] * length
    there = _at(labels[other], _find_segments(other_ends, np.minimum(ends - durations / 2, cut)))
    confused = np.where((rng.random(labels.shape) < level / 2) & (labels >= 0), there, labels)
    mistaken = rng.random(level.shape) < level / 2
    return np.where(mistaken, labels[other], confused), np.where(mistaken, other_ends, ends)


def _find_segments(ends: NDArray[np.float64], moments: NDArray[np.float64]) -> Indices:
    """The segment that holds each moment, or the last: ends (B, S), moments (B, K) -> (B, K)."""
    found = torch.searchsorted(torch.from_numpy(ends), torch.from_numpy(moments), right=True)
    return np.minimum(found.numpy(), ends.shape[1] - 1)


def _at(table: NDArray[Any], columns: Indices) -> NDArray[Any]:
    return table[np.arange(len(table))[:, None], columns]


# --- Trains the planner's members, each without some recordings, and calibrates them on those.


_UPDATES_PER_EPOCH = 50
_WEIGHT_DECAY = 0.1
_MOST_WEAK = 0.3  # of a batch: a weak recording shows only how recordings begin
_CALIBRATION_CUTS = 1024  # for each member
_LEAST_GROUPS = 4  # with fewer, no member can spare one


def _choose_epochs(recordings: Sequence[PlannerSample]) -> int:
    """Long training memorises a small set."""
    n_segments = sum(np.count_nonzero(np.diff(r.labels)) + 1 for r in recordings if r.is_whole)
    return round(float(np.clip(20 * math.sqrt(n_segments), 1000, 1500)) / _UPDATES_PER_EPOCH)


def train_planner(
    network: PlannerNetwork,
    recordings: Sequence[PlannerSample],
    sampler: CutSampler,
    settings: ForecasterSettings,
    trainer: Trainer,
) -> History:
    assert settings.batch_size and settings.learning_rate
    size, rate = settings.batch_size, settings.learning_rate
    epochs = settings.epochs or _choose_epochs(recordings)
    jitter, shortest = _suit_to_durations(network, sampler)
    is_default = settings.recipe == PLANS_RECIPE
    vary = _fit_redraw(sampler) if is_default else Jitter(jitter)
    held_out = _hold_out([r.group for r in recordings], network.n_members, settings.seed)
    chances = [_weigh_recordings(sampler, ~hidden) for hidden in held_out]

    def batch_loss(rng: np.random.Generator) -> Tensor:
        cuts = sampler.draw(_draw_rows(chances, size, rng), rng, vary=vary, shortest=shortest)
        return _loss(network, *_run_members(network, cuts))

    history = trainer.run(
        Phase(
            name="planner",
            epochs=epochs,
            state=network,
            optimizer=adam(
                network.parameters(), weight_decay=_WEIGHT_DECAY, decoupled_weight_decay=True
            ),
            batches=lambda epoch, rng: [rng] * _UPDATES_PER_EPOCH,
            loss=batch_loss,
            learning_rate=lambda done, _: rate * warm_cosine(done, epochs, _UPDATES_PER_EPOCH),
        )
    )
    if held_out.any():
        chances = [_weigh_recordings(sampler, hidden) for hidden in held_out]
        n_groups = len({r.group for r in recordings} - {None})
        # A few people don't show how far a new one may lie from them, as in conformal prediction.
        # Nor do they fix the shifts well, which are therefore drawn towards none.
        widening, trust = 1 + 1 / n_groups, n_groups / (n_groups + 4)
        if not is_default:
            widening, trust = 1 + 2 / n_groups, 1.0
        with seed_block(trainer.device, settings.seed, "calibration") as rng, torch.no_grad():
            for recognised in (False, True):
                rows = _draw_rows(chances, _CALIBRATION_CUTS, rng)
                cuts = sampler.draw(
                    rows, rng, vary=Jitter(0), shortest=shortest, known=False, recognised=recognised
                )
                answered = _run_members(network, cuts)
                calibrate(network, *answered, int(recognised), widening, trust)
    return history


def _suit_to_durations(network: PlannerNetwork, sampler: CutSampler) -> tuple[float, float]:
    """Set the network's time scales. Gives how far to vary durations, and the shortest time."""
    labels, durations = sampler.labels[sampler.is_whole], sampler.durations[sampler.is_whole]
    classes = labels[labels >= 0]
    counts = np.bincount(classes, minlength=sampler.n_classes)
    for known, scaled in enumerate((durations, durations / durations.sum(axis=1, keepdims=True))):
        logs = np.log(scaled[labels >= 0])
        typical = (np.bincount(classes, logs, sampler.n_classes) + logs.mean() / 10) / (
            counts + 0.1
        )
        network.typical[known] = torch.from_numpy(typical)
    shortest = float(np.exp(np.median(logs))) / 4
    network.shortest.fill_(shortest)
    # As far as they vary anyway, so that a strict timetable stays strict; less with more data.
    squares = np.square(logs - typical[classes]).sum()
    spread = math.sqrt((squares + 0.1) / (len(logs) - np.count_nonzero(counts) + 1))
    return min(spread, 1) * min(0.8, 25 / math.sqrt(len(logs))), shortest


def _hold_out(groups: Sequence[str | None], n_members: int, seed: int) -> NDArray[np.bool_]:
    """(M, R): the recordings that each member never sees. All members have some, or none has."""
    names = shuffle_names({group for group in groups if group is not None}, seed)
    n_parts = min(max(n_members, _LEAST_GROUPS), len(names))
    if n_parts < _LEAST_GROUPS:
        return np.zeros((n_members, len(groups)), dtype=bool)
    part = {name: index % n_parts for index, name in enumerate(names)}
    parts = np.array([-1 if group is None else part[group] for group in groups])
    return parts == np.arange(n_members)[:, None] % n_parts


def _weigh_recordings(sampler: CutSampler, allowed: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Cumulative, so that every labelled moment is as likely a cut as any other."""
    time = (sampler.durations * (sampler.labels >= 0)).sum(axis=1) * allowed
    weak, whole = time[~sampler.is_whole].sum(), time[sampler.is_whole].sum()
    if weak > _MOST_WEAK * (weak + whole):
        time[~sampler.is_whole] *= whole / weak * _MOST_WEAK / (1 - _MOST_WEAK)
    return time.cumsum() / time.sum()


def _draw_rows(
    chances: Sequence[NDArray[np.float64]], size: int, rng: np.random.Generator
) -> Indices:
    return np.concatenate([np.searchsorted(c, rng.random(size) * c[-1], "right") for c in chances])


def _run_members(network: PlannerNetwork, cuts: Cuts) -> tuple[PlannerOutput, Cuts]:
    """Each member takes its own share of the cuts."""
    device = network.shortest.device
    cuts = Cuts(*(to_device(part, device).unflatten(0, (network.n_members, -1)) for part in cuts))
    return network.run_members(cuts.labels, cuts.durations, cuts.context, cuts.times), cuts


def _loss(network: PlannerNetwork, answer: PlannerOutput, cuts: Cuts) -> Tensor:
    known = (cuts.remaining >= 0)[..., None]
    error = network.squash(cuts.remaining.clamp(min=0))[..., None] - answer.remaining
    pinball = error * (
        to_device(np.array(QUANTILES, np.float32), error.device) - (error < 0).to(error.dtype)
    )
    return (
        _class_loss(answer.future, cuts.future)
        + 0.25 * _class_loss(answer.next, cuts.next)
        + (pinball * known).mean()
    )


def _class_loss(logits: Tensor, classes: Tensor) -> Tensor:
    summed = F.cross_entropy(
        logits.flatten(0, -2), classes.flatten(), ignore_index=-1, reduction="sum"
    )
    return summed / (classes >= 0).sum().clamp(min=1)


# --- Fits the planner's temperatures and intervals to its answers on recordings held out.


def calibrate(
    network: PlannerNetwork,
    answer: PlannerOutput,
    cuts: Cuts,
    recognised: int,
    widening: float,
    trust: float,
) -> None:
    """Each quantile's level lies `widening` times as far from the median, and `trust` scales the
    shift that gives it that level."""
    for head, pair in enumerate(((answer.future, cuts.future), (answer.next, cuts.next))):
        network.temperatures[recognised, head] = _fit_temperature(*pair)
    truth = network.squash(cuts.remaining).where(cuts.remaining >= 0, torch.nan)
    errors = (truth[..., None] - answer.remaining).flatten(0, 1)
    for index, quantile in enumerate(QUANTILES):
        level = float(np.clip(0.5 + (quantile - 0.5) * widening, 0.02, 0.98))
        shifts = errors[..., index].nanquantile(level, dim=0)
        network.shifts[recognised, :, index] = trust * shifts.nan_to_num(0)


def _fit_temperature(logits: Tensor, classes: Tensor) -> float:
    """The one under which the likeliest class is right as often as it says."""
    from scipy.optimize import minimize_scalar  # slow to import, and no forecast needs it

    logits, classes = logits[classes >= 0], classes[classes >= 0]
    if not len(classes):
        return 1.0
    accuracy = (logits.argmax(dim=1) == classes).sum().item() / len(classes)

    def gap(temperature: float) -> float:
        return abs((logits / temperature).softmax(dim=1).amax(dim=1).mean().item() - accuracy)

    return minimize_scalar(gap, bounds=(0.7, 3), options={"xatol": 0.01}).x
