"""The default recipe: it trains on recordings in which steps are skipped, swapped and stalled.

A network that only ever sees the routine learns to recite it. The departures here are local, as
real ones are, so it can still tell look-alike steps apart by the part of the work that they lie in.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.data.folds import group_of, shuffle_names
from actline.devices import to_device
from actline.segment.cost_sensitive import CostSensitiveLoss
from actline.segment.crops import CROP_TOKENS, Tape, corrupt, derive_options, typical_tokens
from actline.segment.inference import Inference, SegmentationModel
from actline.segment.losses import CrossEntropyLoss
from actline.segment.network import Causal, StreamState
from actline.segment.spliced import CausalSplicedEnsemble, LinearMember, SplicedEnsemble
from actline.segment.tokens import filter_into_tokens, pool_frames
from actline.segment.training import (
    SegmenterSettings,
    Trained,
    Training,
    TrainingSet,
    update_multipliers,
)
from actline.timeline import Indices, runs
from actline.training.loop import Phase, Trainer, adam, warm_cosine

# --- Crops of edited recordings.


_WARP = 0.3  # a crop's speed lies within a factor of e^0.3
# At a vigilance of 1: the share of crops that are reordered, and the chances at each step.
_REORDERED, _SWAP, _SKIP, _STALL = 0.65, 0.35, 0.15, 0.13
_STALLING = (2, 6)  # how many times as long


class Splicer:
    """Walks through a recording's steps, and now and then leaves one out, swaps two, or stalls."""

    def __init__(self, tape: Tape, vigilance: float) -> None:
        self._tape, self._vigilance = tape, vigilance
        steps = [runs(tape.labels[rows]) for rows in tape.recordings]
        counts = np.array([len(labels) for labels, _, _ in steps])
        labels, starts, ends = map(np.concatenate, zip(*steps, strict=True))
        self._recording = np.repeat(np.arange(len(counts)), counts)
        self._starts = starts + np.array([rows.start for rows in tape.recordings])[self._recording]
        self._lengths = ends - starts
        self._chances = self._lengths * (labels >= 0) / (self._lengths @ (labels >= 0))
        self._first, self._count = counts.cumsum() - counts, counts

    def draw(self, size: int, n_rows: int, rng: np.random.Generator) -> tuple[Indices, Indices]:
        """Give each crop's rows of the tape, (size, n_rows), and its recording, (size,)."""
        begun = rng.choice(len(self._starts), size, p=self._chances)
        recording, vigilance = self._recording[begun], self._vigilance
        first, count = self._first[recording], self._count[recording]
        speed = self._tape.pace * np.exp(rng.uniform(-_WARP, _WARP, size))
        editing = vigilance * (rng.random(size) < _REORDERED * vigilance)

        # Each turn adds a piece to every crop. Past a recording's end, it goes on from the start.
        pieces, filled = [], np.zeros(size)
        place, owed = begun - first, np.zeros(size, dtype=np.int64)
        cut = rng.random(size) * self._lengths[begun]  # a crop begins anywhere in its first step
        while filled.min() <= n_rows:
            step = first + place % count
            stalls = rng.random(size) < _STALL * vigilance
            pace = speed / np.where(stalls, rng.uniform(*_STALLING, size), 1)
            pieces.append(
                (self._starts[step] + cut, self._starts[step] + self._lengths[step], pace, filled)
            )
            filled, cut = filled + (self._lengths[step] - cut) / pace, np.zeros(size)
            # A swap is three moves: two steps on, one back, and two on.
            chance, is_free = rng.random(size), owed == 0
            jumps = is_free & (chance < (_SWAP + _SKIP) * editing)
            place = place + np.choose(owed, [1 + jumps, 2, -1])
            owed = np.where(is_free, 2 * (chance < _SWAP * editing), owed - 1)

        start, end, pace, begins = (np.stack(part, axis=1) for part in zip(*pieces, strict=True))
        rows = np.empty((size, n_rows), dtype=np.int64)
        for crop, phase in enumerate(rng.random(size)):
            times = np.arange(n_rows) + phase
            own = crop, np.searchsorted(begins[crop], times, side="right") - 1
            rows[crop] = np.minimum(start[own] + (times - begins[own]) * pace[own], end[own] - 1)
        return rows, recording


# --- What is read of the unedited recordings.


_EXCERPT_TOKENS = 2048
_TOKENS_FOR_MULTIPLIERS, _TOKENS_FOR_DISCRIMINANT = 8192, 16_384


def _list_excerpts(tape: Tape, recordings: Sequence[int]) -> list[Indices]:
    """Give the tape's rows for each labelled stretch of the recordings, at their own pace."""
    excerpts = []
    for index in recordings:
        own, per_token = tape.recordings[index], tape.hop**2
        n_tokens = math.ceil((own.stop - own.start) / (tape.pace * per_token))
        rows = own.start + (tape.pace * (np.arange(n_tokens * per_token) + 0.5)).astype(np.int64)
        by_token = np.minimum(rows, own.stop - 1).reshape(n_tokens, per_token)
        excerpts += np.array_split(by_token, math.ceil(n_tokens / _EXCERPT_TOKENS))
    return [rows.ravel() for rows in excerpts if tape.label_tokens(rows.ravel()).max() >= 0]


def _start_past(network: nn.Module) -> StreamState | None:
    return StreamState() if isinstance(network, Causal) else None


@torch.no_grad()
def _fit_linear_member(network: SplicedEnsemble, tape: Tape, recordings: Sequence[int]) -> None:
    n_classes, n_features = network.linear.centres.shape
    linear, excerpts = LinearMember(n_features, n_classes), _list_excerpts(tape, recordings)
    linear.constants = network.linear.constants  # it is fitted on the host, where the tape lies
    if not excerpts:  # every label is briefer than a token
        return

    def read() -> Iterator[tuple[Tensor, Tensor]]:
        for rows in excerpts:
            x = torch.from_numpy(tape.frames[rows]).to(linear.centres.dtype)[None]
            tokens, _ = pool_frames(x, torch.ones_like(x[..., :1]), tape.hop**2)
            yield tokens[0], torch.from_numpy(tape.label_tokens(rows))

    sums, counts = torch.zeros_like(linear.centres), torch.zeros_like(linear.bias)
    for x, labels in read():
        sums.index_add_(0, labels[labels >= 0], x[labels >= 0])
        counts += torch.bincount(labels[labels >= 0], minlength=len(counts))
    linear.centres.copy_(sums / counts.clamp(min=1)[:, None])
    rests = ((x - linear.centres[labels])[labels >= 0] for x, labels in read())
    linear.variances[0] = sum((r - r.mean(dim=0)).square().sum(dim=0) for r in rests) / counts.sum()
    linear.variances[1] = linear.centres[counts > 0].var(dim=0, correction=0)

    # A label stands for the other members' probabilities, and the prior for a missing one.
    probs = torch.cat([torch.eye(len(counts)), counts[None] / counts.sum()]).to(sums.dtype)
    spacing, sample = math.ceil(counts.sum() / _TOKENS_FOR_DISCRIMINANT), []
    for x, labels in read():
        mask, taken = torch.ones_like(x[None, :, :1]), (labels >= 0).nonzero()[::spacing, 0]
        adapted = linear.adapt(x[None], probs[labels][None], mask, _start_past(network))
        sample.append((adapted[0, taken], labels[taken]))
    linear.fit_discriminant(*map(torch.cat, zip(*sample, strict=True)))
    for name, fitted in linear.named_buffers():
        network.linear.get_buffer(name).copy_(fitted)


def _choose_held_out(data: TrainingSet) -> list[int]:
    """Give the recordings of a fifth of the groups. Every class keeps most of its frames."""
    groups = [group_of(recording.id, data.metadata.groups) for recording in data.recordings]
    n_classes = len(data.metadata.classes)
    counts = np.array([np.bincount(own[own >= 0], minlength=n_classes) for own in data.labels])
    held: list[int] = []
    n_wanted, most = len(set(groups)) // 5, counts.sum(axis=0) / 2
    for group in shuffle_names(set(groups), seed=0):
        more = held + [index for index, own in enumerate(groups) if own == group]
        if n_wanted and (counts[more].sum(axis=0) <= most).all():
            held, n_wanted = more, n_wanted - 1
    return held


@torch.no_grad()
def _make_stand_in(network: SplicedEnsemble, tape: Tape, held_out: list[int]) -> SplicedEnsemble:
    """Give a copy that owes nothing to the held-out labels: the first member never saw them."""
    stand_in = copy.deepcopy(network)
    if held_out:
        for parameter in stand_in.members.parameters():
            parameter[1:] = parameter[0].clone()
        rest = sorted(set(range(len(tape.recordings))) - set(held_out))
        _fit_linear_member(stand_in, tape, rest)
    return stand_in


# --- Training.


_UPDATES_PER_EPOCH = 50
_LEAST_UPDATES, _MOST_UPDATES, _UPDATES_PER_ROOT_TOKEN, _UPDATES_PER_TOKEN = 100, 3000, 9, 0.25
_MEMBERS, _NARROW, _WIDE = 3, 32, 48
_LABEL_SMOOTHING = 0.1
_LEAST_NOISE, _MOST_NOISE, _JITTER, _DROPPED = 0.2, 0.9, 0.6, 0.3
_HINDSIGHT_WEIGHT = 1.5


def _pair_with_earlier_labels(
    network: CausalSplicedEnsemble, hidden: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The members' embeddings (M, B, N, H) and labels (M, B, N) -> a batch for the loss."""
    logits = torch.stack([head(hidden).mT for head in network.hindsight], dim=2)
    earlier = [F.pad(labels, (n_back, 0), value=-1)[..., :-n_back] for n_back in network.RECALLED]
    return logits.flatten(0, 2), torch.stack(earlier, dim=2).flatten(0, 2)


@dataclass(frozen=True, kw_only=True)
class SplicedTraining(Training):
    def choose_defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        options, n_tokens = derive_options(data, settings.stride, settings.model_options)
        options["n_members"] = options["n_members"] or _MEMBERS
        # Where single tokens say much, the linear member leaves the others less to learn.
        options["width"] = options["width"] or (_NARROW if options["distrust"] > 0.5 else _WIDE)
        # More data needs more updates, but fewer passes over it.
        updates = min(_UPDATES_PER_TOKEN * n_tokens, _UPDATES_PER_ROOT_TOKEN * math.sqrt(n_tokens))
        epochs = round(min(max(updates, _LEAST_UPDATES), _MOST_UPDATES) / _UPDATES_PER_EPOCH)
        chosen = {"epochs": epochs, "model_options": options}
        return super().choose_defaults(data, settings) | chosen

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> Trained:
        assert isinstance(network, SplicedEnsemble)
        assert settings.epochs and settings.batch_size and settings.learning_rate
        epochs, size, rate = settings.epochs, settings.batch_size, settings.learning_rate
        tape = Tape(data, settings.stride, network, settings.causal)
        network.mean.copy_(torch.from_numpy(tape.mean))
        network.scale.copy_(torch.from_numpy(tape.scale))
        _fit_linear_member(network, tape, range(len(data)))

        splicer, excerpts = Splicer(tape, network.vigilance), _list_excerpts(tape, range(len(data)))
        n_rows = tape.hop**2 * min(CROP_TOKENS, 2 * tape.most_tokens)
        n_members, distrust = len(network.members.out.weight), network.distrust
        held_out = _choose_held_out(data) if n_members > 1 else []
        noise = {
            "strength": _LEAST_NOISE + (_MOST_NOISE - _LEAST_NOISE) * distrust,
            "jitter": _JITTER * distrust,
            "dropped": _DROPPED * max(distrust, 0.25) * min(1, len(tape.mean) / 128),
        }
        lasting = typical_tokens(data, settings.stride, network.frames_per_token)

        def plan(epoch: int, rng: np.random.Generator) -> list[tuple[Indices, ...]]:
            drawn = splicer.draw(_UPDATES_PER_EPOCH * size, n_rows, rng)
            return list(zip(*(np.split(part, _UPDATES_PER_EPOCH) for part in drawn), strict=True))

        def fetch(batch: tuple[Indices, ...]) -> list[Tensor]:
            """Give the inputs (B, L, D) that the members share, and each one's labels (M, B, N)."""
            rows, recordings = batch
            labels = np.tile(tape.label_tokens(rows), (n_members, 1, 1))
            labels[0, np.isin(recordings, held_out)] = -1
            return [to_device(array, data.device) for array in (tape.frames[rows], labels)]

        def batch_loss(fetched: list[Tensor]) -> Tensor:
            (x, labels), past = fetched, _start_past(network)
            tokens, mask = filter_into_tokens(network.filters, x, torch.ones_like(x[..., :1]), past)
            tokens = corrupt(tokens, mask, lasting, **noise)
            logits, hidden = network.members(network.add_contrast(tokens, mask, past), None, past)
            logits = logits.flatten(0, 1).transpose(1, 2)
            total = loss(logits, labels.flatten(0, 1), smoothing=_LABEL_SMOOTHING)
            if isinstance(network, CausalSplicedEnsemble):
                recalled = _pair_with_earlier_labels(network, hidden, labels)
                total = total + _HINDSIGHT_WEIGHT * loss(*recalled, smoothing=_LABEL_SMOOTHING)
            return total

        def clip_gradients() -> None:
            at_once = data.device.type in ("cpu", "cuda")  # PyTorch refuses it elsewhere
            nn.utils.clip_grad_norm_(network.parameters(), n_members**-0.5, foreach=at_once)

        def label_some_excerpts() -> dict[str, Any]:
            if not isinstance(loss, CostSensitiveLoss) or not excerpts:
                return {}
            labels, predictions = [], []
            for index in torch.randperm(len(excerpts)).tolist():
                x = to_device(tape.frames[excerpts[index]], data.device)[None]
                logits, _ = network.classify(x, torch.ones_like(x[..., :1]), _start_past(network))
                labels.append(tape.label_tokens(excerpts[index]))
                predictions.append(logits[0].argmax(dim=1))
                if sum(map(len, labels)) >= _TOKENS_FOR_MULTIPLIERS:
                    break
            on_host = torch.cat(predictions).cpu().split([len(own) for own in labels])
            return update_multipliers(loss, data.metadata.classes, labels, on_host)

        phase = Phase(
            name="segmenter",
            epochs=epochs,
            state=nn.ModuleDict({"network": network, "loss": loss}),
            optimizer=adam(
                network.parameters(),
                weight_decay=settings.weight_decay,
                decoupled_weight_decay=True,
            ),
            batches=plan,
            fetch=fetch,
            loss=batch_loss,
            learning_rate=lambda done, _: rate * warm_cosine(done, epochs, _UPDATES_PER_EPOCH),
            before_update=clip_gradients,
            after_epoch=label_some_excerpts,
        )
        history = trainer.run(phase)
        return Trained(history, _make_stand_in(network, tape, held_out), held_out)


class SplicedInference(Inference):
    def read_frames_alone(self, logits: Tensor, embedding: Tensor) -> Tensor:
        return embedding[-len(logits) :]


MODEL = SegmentationModel(
    SplicedEnsemble,
    SplicedTraining(
        epochs=20, learning_rate=1e-2, weight_decay=0.2, batch_size=8, order_weight=0.05
    ),
    SplicedInference(),
    causal_network=CausalSplicedEnsemble,
)
