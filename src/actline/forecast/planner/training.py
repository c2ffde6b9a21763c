"""Trains the planner's members, each without some recordings, and calibrates them on those."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from actline.data.folds import shuffled
from actline.forecast.planner.calibration import calibrate
from actline.forecast.planner.cuts import Cuts, Cutter, Labelled
from actline.forecast.planner.network import QUANTILES, Answer, PlannerNetwork
from actline.forecast.settings import ForecasterSettings
from actline.timeline import Indices
from actline.training.checkpoints import History
from actline.training.devices import sent
from actline.training.loop import Phase, Trainer, adam, warm_cosine
from actline.training.seeds import seeded

_UPDATES_PER_EPOCH = 50
_WEIGHT_DECAY = 0.1
_MOST_WEAK = 0.3  # of a batch: a weak recording shows only how recordings begin
_CALIBRATION_CUTS = 1024  # for each member
_LEAST_GROUPS = 4  # with fewer, no member can spare one


def _epochs_for(recordings: Sequence[Labelled]) -> int:
    """Long training memorises a small set."""
    n_segments = sum(np.count_nonzero(np.diff(r.labels)) + 1 for r in recordings if r.is_whole)
    return round(float(np.clip(20 * math.sqrt(n_segments), 1000, 1500)) / _UPDATES_PER_EPOCH)


def train(
    network: PlannerNetwork,
    recordings: Sequence[Labelled],
    cutter: Cutter,
    settings: ForecasterSettings,
    trainer: Trainer,
) -> History:
    assert settings.batch_size and settings.learning_rate
    size, rate = settings.batch_size, settings.learning_rate
    epochs = settings.epochs or _epochs_for(recordings)
    jitter, shortest = _suit_to_durations(network, cutter)
    held_out = _held_out([r.group for r in recordings], network.n_members, settings.seed)
    chances = [_chances(cutter, ~hidden) for hidden in held_out]

    def batch_loss(rng: np.random.Generator) -> Tensor:
        cuts = cutter.draw(_rows(chances, size, rng), rng, jitter=jitter, shortest=shortest)
        return _loss(network, *_answered(network, cuts))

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
        chances = [_chances(cutter, hidden) for hidden in held_out]
        n_groups = len({r.group for r in recordings} - {None})
        with seeded(trainer.device, settings.seed, "calibration") as rng, torch.no_grad():
            for recognised in (False, True):
                rows = _rows(chances, _CALIBRATION_CUTS, rng)
                cuts = cutter.draw(
                    rows, rng, jitter=0, shortest=shortest, known=False, recognised=recognised
                )
                answered = _answered(network, cuts)
                calibrate(network, *answered, int(recognised), n_groups)
    return history


def _suit_to_durations(network: PlannerNetwork, cutter: Cutter) -> tuple[float, float]:
    """Set the network's time scales. Gives how far to vary durations, and the shortest time."""
    labels, durations = cutter.labels[cutter.is_whole], cutter.durations[cutter.is_whole]
    classes = labels[labels >= 0]
    counts = np.bincount(classes, minlength=cutter.n_classes)
    for known, scaled in enumerate((durations, durations / durations.sum(axis=1, keepdims=True))):
        logs = np.log(scaled[labels >= 0])
        typical = (np.bincount(classes, logs, cutter.n_classes) + logs.mean() / 10) / (counts + 0.1)
        network.typical[known] = torch.from_numpy(typical)
    shortest = float(np.exp(np.median(logs))) / 4
    network.shortest.fill_(shortest)
    # As far as they vary anyway, so that a strict timetable stays strict; less with more data.
    squares = np.square(logs - typical[classes]).sum()
    spread = math.sqrt((squares + 0.1) / (len(logs) - np.count_nonzero(counts) + 1))
    return min(spread, 1) * min(0.8, 25 / math.sqrt(len(logs))), shortest


def _held_out(groups: Sequence[str | None], n_members: int, seed: int) -> NDArray[np.bool_]:
    """(M, R): the recordings that each member never sees. All members have some, or none has."""
    names = shuffled({group for group in groups if group is not None}, seed)
    n_parts = min(max(n_members, _LEAST_GROUPS), len(names))
    if n_parts < _LEAST_GROUPS:
        return np.zeros((n_members, len(groups)), dtype=bool)
    part = {name: index % n_parts for index, name in enumerate(names)}
    parts = np.array([-1 if group is None else part[group] for group in groups])
    return parts == np.arange(n_members)[:, None] % n_parts


def _chances(cutter: Cutter, allowed: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Cumulative, so that every labelled moment is as likely a cut as any other."""
    time = (cutter.durations * (cutter.labels >= 0)).sum(axis=1) * allowed
    weak, whole = time[~cutter.is_whole].sum(), time[cutter.is_whole].sum()
    if weak > _MOST_WEAK * (weak + whole):
        time[~cutter.is_whole] *= whole / weak * _MOST_WEAK / (1 - _MOST_WEAK)
    return time.cumsum() / time.sum()


def _rows(chances: Sequence[NDArray[np.float64]], size: int, rng: np.random.Generator) -> Indices:
    return np.concatenate([np.searchsorted(c, rng.random(size) * c[-1], "right") for c in chances])


def _answered(network: PlannerNetwork, cuts: Cuts) -> tuple[Answer, Cuts]:
    """Each member takes its own share of the cuts."""
    device = network.shortest.device
    cuts = Cuts(*(sent(part, device).unflatten(0, (network.n_members, -1)) for part in cuts))
    return network.of_members(cuts.labels, cuts.durations, cuts.context, cuts.times), cuts


def _loss(network: PlannerNetwork, answer: Answer, cuts: Cuts) -> Tensor:
    known = (cuts.remaining >= 0)[..., None]
    error = network.squashed(cuts.remaining.clamp(min=0))[..., None] - answer.remaining
    pinball = error * (
        sent(np.array(QUANTILES, np.float32), error.device) - (error < 0).to(error.dtype)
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
