"""The default recipe: how the ensemble's settings follow from the data, and how it is trained."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import to_device
from actline.prefetch import prefetch
from actline.segment.decoders import durations_by_class
from actline.segment.ensemble import CausalEnsemble, Ensemble
from actline.segment.inference import SegmentationModel, Window, split_windows
from actline.segment.losses import CrossEntropyLoss
from actline.segment.network import StreamState
from actline.segment.training import (
    SegmenterSettings,
    Training,
    TrainingSet,
    to_network_input,
    update_multipliers,
)
from actline.training.loop import History, Phase, Trainer, adam, warm_cosine
from actline.training.tensors import scratch_array

# --- What the recipe measures of a training set, and the settings that follow from it.


CROP_STEPS = 128

_STEPS_IN_A_SHORT_SEGMENT = 5
_LEAST_STEPS_IN_A_RECORDING = 32
_RAW_VALUES_PER_TOKEN = 160  # features too wide to fill a token with several frames aren't raw
_PROBE_FRAMES = 20_000
# Long training memorises a small set, so the budget goes to several briefly trained members.
_ALL_UPDATES, _LEAST_UPDATES, _PASSES = 4000, 1000, 50


def derive_options(
    data: TrainingSet, stride: int, batch_size: int, given: Mapping[str, Any]
) -> tuple[dict[str, Any], int]:
    """The ensemble's options, keeping those `given`, and the updates of each member."""
    assert data.metadata.feature_width is not None
    labels = [recording[::stride] for recording in data.labels]
    durations = durations_by_class(labels).values()
    options = {name: value for name, value in given.items() if value is not None}

    # The median is over frames, so that slivers of a class with real segments force no fine rate.
    short = np.percentile([np.median(np.repeat(found, found)) for found in durations], 10)
    length = np.median([len(recording) for recording in labels])
    wanted = max(
        1, int(min(short / _STEPS_IN_A_SHORT_SEGMENT, length / _LEAST_STEPS_IN_A_RECORDING))
    )
    raw_frames = min(wanted, _RAW_VALUES_PER_TOKEN // data.metadata.feature_width)
    hop = options.setdefault("hop", max(1, math.isqrt(raw_frames)))
    pool = options.setdefault("pool", max(1, round(wanted / hop**2)))
    options.setdefault(
        "radius", min(4 * typical_tokens(data, stride, pool * hop**2), CROP_STEPS // 2)
    )

    tokens = sum(found.sum() for found in durations) / (pool * hop**2)
    needed = max(_LEAST_UPDATES, _PASSES * tokens / (batch_size * CROP_STEPS))
    affordable = max(1, int(_ALL_UPDATES / needed))
    options.setdefault("n_members", affordable)
    if "distrust" not in options:
        # Where single frames give their labels away, a network learns to copy them, and then
        # fails on recordings that the extractor wasn't fitted to. Raw signals are far from that.
        accuracy = _linear_accuracy(*_probe(data, stride, pool), len(data.metadata.classes))
        options["distrust"] = round(float(np.clip((accuracy - 0.6) / 0.3, 0, 1)), 2)
    return {**given, **options}, _ALL_UPDATES // affordable


def typical_tokens(data: TrainingSet, stride: int, frames_per_token: int) -> int:
    """How long the median class's median segment lasts."""
    durations = durations_by_class([recording[::stride] for recording in data.labels]).values()
    frames = np.median([np.median(found) for found in durations])
    return round(float(np.clip(frames / frames_per_token, 2, CROP_STEPS / 4)))


def moving_average(frames: NDArray[Any], pool: int, *, causal: bool = False) -> NDArray[np.float32]:
    """(T, D): a moving average, which at any phase stands for the network's first pooling."""
    frames = np.asarray(frames, dtype=np.float32)
    if pool == 1:
        return frames
    if causal:
        return uniform_filter1d(frames, pool, axis=0, mode="nearest", origin=(pool - 1) // 2)
    return uniform_filter1d(frames, pool, axis=0)


def least_deviation(deviations: NDArray[Any]) -> float:
    """A channel that varies by no more than this is constant, however small the features' unit."""
    return 1e-8 * min(1.0, float(deviations.max()) or 1.0)


def _probe(data: TrainingSet, stride: int, pool: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Evenly spaced labelled frames, and their labels."""
    labels = [recording[::stride] for recording in data.labels]
    spacing = math.ceil(sum(int((found >= 0).sum()) for found in labels) / _PROBE_FRAMES)
    taken = [np.flatnonzero(found >= 0)[::spacing] for found in labels]
    rows = [
        np.hstack([moving_average(block, pool)[frames] for _, block in data.blocks(index, stride)])
        for index, frames in enumerate(taken)
    ]
    return (
        np.concatenate(rows),
        np.concatenate([found[frames] for found, frames in zip(labels, taken, strict=True)]),
    )


def _linear_accuracy(x: NDArray[Any], labels: NDArray[Any], n_classes: int) -> float:
    """The training accuracy of a linear discriminant."""
    deviations = x.std(axis=0)
    x = (x - x.mean(axis=0)) / np.maximum(deviations, least_deviation(deviations))
    counts = np.bincount(labels, minlength=n_classes)
    means = np.eye(n_classes, dtype=x.dtype)[labels].T @ x / np.maximum(counts, 1)[:, None]
    rest = x - means.astype(x.dtype)[labels]
    weights = np.linalg.solve(rest.T @ rest / len(x) + 0.01 * np.eye(x.shape[1]), means.T)
    offsets = np.log(np.maximum(counts, 1e-30)) - (means.T * weights).sum(axis=0) / 2
    return float(np.mean((x @ weights + offsets).argmax(axis=1) == labels))


# --- Training windows, each at its own speed, and the noise that keeps a network from copying.


_WARP = 0.3  # speeds lie within a factor of e^0.3
_NOISE_RANK = 64


class CropSampler:
    """Holds the smoothed features of all recordings end to end: on disk, if they are large."""

    def __init__(self, data: TrainingSet, stride: int, pool: int, hop: int, causal: bool) -> None:
        self._device, self._hop = data.device, hop
        self._labelled_input = hop**2 - 1 if causal else hop**2 // 2  # within a token
        grain = max(1, pool // 4)  # smoothed frames nearer together than this say the same
        self._pace = pool / grain
        labels = [recording[::stride][::grain] for recording in data.labels]
        self._labels = np.concatenate(labels)
        self._labelled = np.flatnonzero(self._labels >= 0)
        self._bounds = np.cumsum([0, *map(len, labels)])
        longest = math.ceil(max(map(len, labels)) / (self._pace * hop**2))
        self._length = hop**2 * min(CROP_STEPS, longest)

        assert data.metadata.feature_width is not None
        self._frames = scratch_array((len(self._labels), data.metadata.feature_width))
        self.mean, self.scale = _measure_moments(data, stride)
        for index, (start, end) in enumerate(itertools.pairwise(self._bounds)):
            for channels, block in data.blocks(index, stride):
                frames = moving_average(block, pool, causal=causal)[::grain]
                mean, scale = self.mean[channels], self.scale[channels]
                self._frames[start:end, channels] = (frames - mean) / scale

    def draw(self, size: int, rng: np.random.Generator) -> list[Tensor]:
        """Around random labelled frames: inputs (B, L, D), mask (B, L, 1), token labels (B, N)."""
        centres = rng.choice(self._labelled, (size, 1))
        recording = np.searchsorted(self._bounds, centres, side="right")
        first, end = self._bounds[recording - 1], self._bounds[recording]
        speed = self._pace * np.exp(rng.uniform(-_WARP, _WARP, (size, 1)))
        span = (speed * self._length).astype(np.int64)
        start = np.maximum(np.minimum(centres - span // 2, end - span), first)
        phase = rng.uniform(0, self._pace, (size, 1))
        taken = start + (speed * np.arange(self._length) + phase).astype(np.int64)

        real, taken, per_token = taken < end, np.minimum(taken, end - 1), self._hop**2
        labels = np.where(real, self._labels[taken], -1)[:, self._labelled_input :: per_token]
        mask = real[..., None].astype(np.float32)
        inputs = self._frames[taken]
        inputs *= mask
        return [to_device(array, self._device) for array in (inputs, mask, labels)]


def corrupt(x: Tensor, mask: Tensor, strength: float, typical_tokens: int, width: int) -> Tensor:
    """Tokens (B, N, D) as a confused extractor would give them: under noise that has the data's
    covariance and lasts about a segment, and with channels dropped."""
    batch, n_tokens, n_channels = x.shape
    # Random sums of centred tokens have the batch's covariance, at any width.
    tokens, real = x.detach().flatten(0, 1), mask.flatten()
    mean = real @ tokens / real.sum().clamp(min=1)
    chosen = torch.multinomial(real + 1e-12, _NOISE_RANK, replacement=True)
    basis = (tokens[chosen] - mean) / math.sqrt(_NOISE_RANK)

    knots = torch.randn(batch, _NOISE_RANK, n_tokens // typical_tokens + 3, device=x.device)
    start = typical_tokens // 2 + int(torch.randint(typical_tokens, ()))
    drift = F.interpolate(knots, scale_factor=typical_tokens, mode="linear")
    drift = drift[..., start : start + n_tokens].transpose(1, 2) * 1.22  # back to unit variance
    level = strength * (0.2 + 1.6 * torch.rand(batch, 1, 1, device=x.device))  # some stay clean
    dropped = min(strength, 1) * 0.4 * min(1, width / 128)  # few channels have none to spare
    kept = (torch.rand(batch, 1, n_channels, device=x.device) >= dropped) / (1 - dropped)
    return (x + (level * drift) @ basis) * kept


def _measure_moments(data: TrainingSet, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and standard deviation, read one recording at a time.

    A constant channel gets an infinite one, which silences it: its weights are never trained.
    """
    sizes = [len(labels[::stride]) for labels in data.labels]
    means, variances = np.empty((2, len(data), data.metadata.feature_width or 0))
    for index in range(len(data)):
        for channels, block in data.blocks(index, stride):
            means[index, channels] = block.mean(axis=0, dtype=np.float64)
            variances[index, channels] = block.var(axis=0, dtype=np.float64)
    mean = np.average(means, axis=0, weights=sizes)
    deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=sizes))
    scale = np.where(deviation > least_deviation(deviation), deviation, np.inf)
    return mean.astype(np.float32), scale.astype(np.float32)


# --- Labels the training set after each epoch, without reading its features each time.


_LEAST_POOL_TO_KEEP = 4  # below it, what is kept would be about as large as the features


class TrainingSetEvaluator:
    """Keeps each window as the members get it, since no weight goes into that."""

    def __init__(self, network: Ensemble, data: TrainingSet, stride: int) -> None:
        self._network, self._data, self._stride = network, data, stride
        self._windows = [split_windows(len(labels[::stride]), network, 1) for labels in data.labels]

    def predictions(self) -> Iterator[Tensor]:
        """Each recording's labels, for every `stride`-th frame."""
        if self._network.pool < _LEAST_POOL_TO_KEEP:
            inputs = self._preprocess()
        else:
            inputs = (to_device(rows, self._data.device)[None] for rows in self._kept)
        for own in self._windows:
            yield torch.cat([self._labels(next(inputs), window) for window in own])

    def _labels(self, x: Tensor, window: Window) -> Tensor:
        logits = self._network.classify_preprocessed(x, window.read.stop - window.read.start)
        return logits[0, :, window.kept].argmax(dim=0)

    def _preprocess(self) -> Iterator[Tensor]:
        features = (
            to_network_input(
                self._data.frames(index)[:: self._stride][window.read], self._data.device
            )
            for index, own in enumerate(self._windows)
            for window in own
        )
        return map(self._network.preprocess, prefetch(features))

    @functools.cached_property
    def _kept(self) -> list[NDArray[Any]]:
        network, kept = self._network, []
        lengths = (w.read.stop - w.read.start for own in self._windows for w in own)
        n_rows = sum((n + network.frames_per_token) // network.pool + 1 for n in lengths)
        free = None
        for x in self._preprocess():
            free = scratch_array((n_rows, x.shape[2])) if free is None else free
            rows, free = free[: x.shape[1]], free[x.shape[1] :]
            rows[:] = x[0].cpu().numpy()
            kept.append(rows)
        return kept


# --- Trains the ensemble: each member on its own corrupted crops, for a fixed number of updates.


_UPDATES_PER_EPOCH = 50
_LABEL_SMOOTHING = 0.1
_LEAST_CORRUPTION = 0.2


@dataclass(frozen=True, kw_only=True)
class EnsembleTraining(Training):
    def choose_defaults(self, data: TrainingSet, settings: SegmenterSettings) -> dict[str, Any]:
        size = settings.batch_size or self.batch_size
        options, updates = derive_options(data, settings.stride, size, settings.model_options)
        epochs = math.ceil(updates / _UPDATES_PER_EPOCH)
        return super().choose_defaults(data, settings) | {
            "epochs": epochs,
            "model_options": options,
        }

    def train(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        settings: SegmenterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, Ensemble)
        assert settings.epochs and settings.batch_size and settings.learning_rate
        epochs, size, rate = settings.epochs, settings.batch_size, settings.learning_rate
        crops = CropSampler(data, settings.stride, network.pool, network.hop, settings.causal)
        network.mean.copy_(torch.from_numpy(crops.mean))
        network.scale.copy_(torch.from_numpy(crops.scale))
        strength, width = max(network.distrust, _LEAST_CORRUPTION), len(crops.mean)
        typical = typical_tokens(data, settings.stride, network.frames_per_token)
        evaluator = TrainingSetEvaluator(network, data, settings.stride)

        def batch_loss(drawn: list[list[Tensor]]) -> Tensor:
            losses = []
            for member, (inputs, mask, labels) in zip(network.each(), drawn, strict=True):
                past = StreamState() if settings.causal else None
                tokens, mask = member.stem(inputs, mask, past)
                tokens = corrupt(tokens, mask, strength, typical, width)
                logits, _ = member(member.add_contrast(tokens, mask, past), mask, past)
                losses.append(loss(logits.transpose(1, 2), labels, smoothing=_LABEL_SMOOTHING))
            return torch.stack(losses).sum()

        def clip_gradients() -> None:
            at_once = data.device.type in ("cpu", "cuda")  # PyTorch refuses it elsewhere
            for member in network.each():
                nn.utils.clip_grad_norm_(member.parameters(), 1.0, foreach=at_once)

        phase = Phase(
            name="segmenter",
            epochs=epochs,
            state=nn.ModuleDict({"network": network, "loss": loss}),
            optimizer=adam(
                network.parameters(),
                weight_decay=settings.weight_decay,
                decoupled_weight_decay=True,
            ),
            batches=lambda epoch, rng: [rng] * _UPDATES_PER_EPOCH,
            fetch=lambda rng: [crops.draw(size, rng) for _ in network.members],
            loss=batch_loss,
            learning_rate=lambda done, _: rate * warm_cosine(done, epochs, _UPDATES_PER_EPOCH),
            before_update=clip_gradients,
            after_epoch=lambda: update_multipliers(
                loss, data, settings.stride, evaluator.predictions()
            ),
        )
        return trainer.run(phase)


MODEL = SegmentationModel(
    Ensemble,
    EnsembleTraining(epochs=20, learning_rate=5e-3, weight_decay=0.2, batch_size=8),
    causal_network=CausalEnsemble,
)
