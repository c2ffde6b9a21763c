"""DiffAct (Liu et al., ICCV 2023): labels are denoised, conditioned on encoded features.

In this file alone, a step is a step of the diffusion.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d, median_filter
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import at_least_float32, to_device
from actline.errors import InputError
from actline.segment.inference import Inference, SegmentationModel
from actline.segment.kernels import (
    conv1x1_columns,
    dilated_conv,
    dropout,
    dropout_mask,
    get_bias,
    get_matrix,
    neighbour_attention,
)
from actline.segment.losses import CrossEntropyLoss
from actline.segment.mstcn import smoothing_loss
from actline.segment.network import Network, Output, pad_batch, unpad
from actline.segment.training import Example, Training, TrainingSet, to_network_input
from actline.settings import (
    Count,
    Frames,
    Layers,
    NonNegative,
    Probability,
    Rule,
    Share,
    Unit,
    Whole,
    Width,
    between,
)
from actline.timeline import Indices

# --- The cosine noise schedule, and the steps into noise and back (DDIM, Song et al., ICLR 2021).
#
# Labels lie in [0, 1]. The signal that is diffused lies in [−scale, scale].


N_STEPS = 1000


@functools.cache
def signal_shares() -> NDArray[np.float64]:
    """ᾱ: the share of the variance that is still signal, at each step."""
    g = np.cos((np.arange(N_STEPS + 1) / N_STEPS + 0.008) / 1.008 * math.pi / 2) ** 2
    shares = np.cumprod(1 - np.minimum(1 - g[1:] / g[:-1], 0.999))
    shares.flags.writeable = False
    return shares


def space_steps(n_steps: int) -> list[int]:
    """Evenly spaced steps, from the noisiest down."""
    return [(N_STEPS * i) // n_steps - 1 for i in range(n_steps, 0, -1)]


def to_signal(labels: Tensor, scale: float) -> Tensor:
    return (2 * labels - 1) * scale


def to_labels(signal: Tensor, scale: float) -> Tensor:
    return (signal.clamp(-scale, scale) / scale + 1) / 2


def add_noise(labels: Tensor, step: int, noise: Tensor, scale: float) -> Tensor:
    """What the denoiser is shown of `labels` (C, T) at `step`, given standard normal noise."""
    share = signal_shares()[step]
    signal = math.sqrt(share) * to_signal(labels, scale) + math.sqrt(1 - share) * noise
    return to_labels(signal, scale)


def step_back(
    signal: Tensor, clean: Tensor, step: int, next_step: int, noise: Tensor, eta: float
) -> Tensor:
    """The signal at the less noisy `next_step`, given a guess at the clean signal."""
    share, next_share = signal_shares()[[step, next_step]]
    implied_noise = (signal - math.sqrt(share) * clean) / math.sqrt(1 - share)
    fresh_variance = eta**2 * (1 - share / next_share) * (1 - next_share) / (1 - share)
    return (
        math.sqrt(next_share) * clean
        + math.sqrt(max(1 - next_share - fresh_variance, 0)) * implied_noise
        + math.sqrt(fresh_variance) * noise
    )


# --- DiffAct's encoder and denoiser, under the names and shapes of the authors' checkpoints.
#
# Both take one recording, with activations (H, T). Dropout is asked for by argument, so that
# sampling is free of it in either mode. R is the width of the condition.


class Projection(NamedTuple):
    """A layer's queries, keys and values as a function of its input h: offset + weight · h."""

    offset: Tensor  # (3H, 1); with a condition (3H, T), as it holds the condition's share
    weight: Tensor  # (3H, H)


class Layer(nn.Module):
    def __init__(
        self, width: int, kernel: int, dilation: int, dropout: float, condition_width: int = 0
    ) -> None:
        super().__init__()
        padding = kernel // 2 * dilation
        self.conv_block = nn.Sequential(
            nn.Conv1d(width, width, kernel, padding=padding, dilation=dilation)
        )
        self.att_linear_q = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_k = nn.Conv1d(width + condition_width, width, 1)
        self.att_linear_v = nn.Conv1d(width, width, 1)
        self.ffn_block = nn.Sequential(
            nn.Conv1d(width, width, 1), nn.ReLU(), nn.Conv1d(width, width, 1)
        )
        self.width, self.dropout = width, dropout

    def projection(self, condition: Tensor | None, *, train: bool) -> Projection:
        """The part of the work that is the same at every step of sampling. condition (R, T)."""
        q, k, v = self.att_linear_q, self.att_linear_k, self.att_linear_v
        if condition is None:
            offset = torch.cat([get_bias(q), get_bias(k), get_bias(v)])[:, None]
            return Projection(offset, torch.cat([get_matrix(q), get_matrix(k), get_matrix(v)]))
        qk = torch.cat([get_matrix(q), get_matrix(k)])
        of_input, of_condition = qk.split([self.width, condition.shape[0]], dim=1)
        condition = dropout(condition, self.dropout if train else 0)
        offset = torch.addmm(
            torch.cat([get_bias(q), get_bias(k)])[:, None], of_condition, condition
        )
        return Projection(
            torch.cat([offset, get_bias(v)[:, None].expand(-1, condition.shape[1])]),
            torch.cat([of_input, get_matrix(v)]),
        )

    def forward(self, h: Tensor, projection: Projection, *, train: bool) -> Tensor:
        (conv,), (first, _, second) = self.conv_block, self.ffn_block
        assert isinstance(conv, nn.Conv1d)
        assert isinstance(first, nn.Conv1d) and isinstance(second, nn.Conv1d)
        x = dropout(h, self.dropout if train else 0)
        qkv = torch.addmm(projection.offset, projection.weight, x)
        mixed = neighbour_attention(qkv, conv.kernel_size[0], conv.dilation[0])
        mixed = mixed + dilated_conv(x.T, conv).T
        normalised = F.layer_norm(mixed, mixed.shape[1:])  # each channel over time
        return conv1x1_columns(conv1x1_columns(normalised, first).relu_(), second).add_(h)


class _Layers(nn.Module):
    def __init__(
        self, n_layers: int, width: int, kernel: int, dropout: float, condition_width: int = 0
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Layer(width, kernel, 2**i, dropout, condition_width) for i in range(n_layers)
        )

    def projections(self, condition: Tensor | None, *, train: bool) -> list[Projection]:
        layers = (layer for layer in self.layers if isinstance(layer, Layer))
        return [layer.projection(condition, train=train) for layer in layers]


class Encoder(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_layers: int,
        width: int,
        kernel: int,
        condition_layers: Sequence[int],
        dropout: float,
        channel_dropout: float,
        temporal_dropout: float,
    ) -> None:
        super().__init__()
        self.conv_in = nn.Conv1d(n_features, width, 1)
        self.encoder = _Layers(n_layers, width, kernel, dropout)
        self.conv_out = nn.Conv1d(width, n_classes, 1)
        self.condition_layers = frozenset(condition_layers)
        self.channel_dropout, self.temporal_dropout = channel_dropout, temporal_dropout

    def forward(self, features: Tensor, *, train: bool) -> tuple[Tensor, Tensor]:
        """features (D, T) -> logits (C, T), condition (R, T)."""
        # Both input dropouts commute with conv_in's matrix, so the features are never copied.
        weight = get_matrix(self.conv_in)
        if train and self.channel_dropout:
            weight = weight * dropout_mask(weight[0], self.channel_dropout)
        h = weight @ features
        if train and self.temporal_dropout:
            h = h * dropout_mask(h[0], self.temporal_dropout)
        h = h + get_bias(self.conv_in)[:, None]

        chosen = []
        projections = self.encoder.projections(None, train=train)
        for i, (layer, projection) in enumerate(zip(self.encoder.layers, projections, strict=True)):
            h = layer(h, projection, train=train)
            if i in self.condition_layers:
                chosen.append(h)
        return conv1x1_columns(h, self.conv_out), torch.cat(chosen)


class _TimedLayers(_Layers):
    time_proj: nn.Linear


class Denoiser(nn.Module):
    def __init__(
        self,
        condition_width: int,
        n_classes: int,
        *,
        n_layers: int,
        width: int,
        kernel: int,
        dropout: float,
        step_width: int,
    ) -> None:
        super().__init__()
        self.time_in = nn.ModuleList(nn.Linear(step_width, step_width) for _ in range(2))
        self.conv_in = nn.Conv1d(n_classes, width, 1)
        self.module = _TimedLayers(n_layers, width, kernel, dropout, condition_width)
        self.module.time_proj = nn.Linear(step_width, width)
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def embed_steps(self, steps: Sequence[int]) -> Tensor:
        """What each diffusion step adds to every frame: (len(steps), H)."""
        like, half = self.conv_in.weight, self.module.time_proj.in_features // 2
        exponents = torch.arange(half, dtype=like.dtype, device=like.device)
        frequencies = (exponents * (-math.log(10_000) / (half - 1))).exp()
        angles = (
            to_device(torch.tensor(steps, dtype=like.dtype), like.device)[:, None] * frequencies
        )
        e = torch.cat([angles.sin(), angles.cos()], dim=1)
        for linear in self.time_in:
            e = F.silu(linear(e))
        return self.module.time_proj(e)

    def project_condition(self, condition: Tensor, *, train: bool) -> list[Projection]:
        """All that the layers need of the condition (R, T). Sampling computes it only once."""
        return self.module.projections(condition, train=train)

    def forward(
        self, noisy: Tensor, step: Tensor, projections: list[Projection], *, train: bool
    ) -> tuple[Tensor, Tensor]:
        """noisy labels (C, T), an embedded step (H,) -> logits (C, T), embedding (H, T)."""
        h = torch.addmm((get_bias(self.conv_in) + step)[:, None], get_matrix(self.conv_in), noisy)
        for layer, projection in zip(self.module.layers, projections, strict=True):
            h = layer(h, projection, train=train)
        return conv1x1_columns(h, self.conv_out), h


# --- DiffAct's settings, and prediction by sampling.


Odd = Annotated[int, Rule(lambda x: x in range(1, 100, 2), "an odd number from 1 to 99")]
Even = Annotated[int, Rule(lambda x: x in range(4, 16_385, 2), "an even number from 4 to 16,384")]
Sigma = Annotated[float, between(0, 10_000, "a number")]


class DiffAct(Network):
    """DiffAct: a diffusion model that turns noise into labels, guided by the features.

    The defaults are the authors' for 50 Salads, at 30 frames a second with a stride of 8. Scale the
    settings that count frames to your own rate. `Segmenter("diffact")` trains it.

    Args:
        n_features: The width of a frame's features, D.
        n_classes: How many classes there are, C.
        encoder_layers: The encoder's layers.
        encoder_width: The encoder's channels.
        encoder_kernel: The size of the encoder's convolutions.
        encoder_dropout: The share of the encoder's activations that training drops.
        channel_dropout: The share of whole features that training drops.
        temporal_dropout: The share of whole frames that training drops.
        condition_layers: The encoder's layers whose outputs guide the denoiser, counted from 0.
        decoder_layers: The denoiser's layers.
        decoder_width: The denoiser's channels.
        decoder_kernel: The size of the denoiser's convolutions.
        decoder_dropout: The share of the denoiser's activations that training drops.
        step_width: The width of the diffusion step's embedding.
        signal_scale: How large the labels are beside the noise.
        smoothing_weight: The weight of the loss that keeps neighbouring frames alike.
        boundary_sigma: How far the target of a boundary is spread, in frames at the full rate.
        mask_threshold: The boundary mask hides the frames whose boundary target is this high.
        classes_dropped: How many classes the class mask hides.
        soft_label_sigma: How far labels are blurred, in frames after the stride; 0 for not at all.
        sampling_steps: How many steps of diffusion a prediction takes.
        eta: How much fresh noise each of those steps adds, from 0 to 1.
        median: The length of a median filter, in frames after the stride; 0 for none.
        purge: Segments up to this many frames at the full rate are removed; 0 for none.
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        encoder_layers: Layers = 10,
        encoder_width: Width = 64,
        encoder_kernel: Odd = 5,
        encoder_dropout: Probability = 0.5,
        channel_dropout: Probability = 0.5,
        temporal_dropout: Probability = 0.5,
        condition_layers: tuple[Whole, ...] = (5, 7, 9),
        decoder_layers: Layers = 8,
        decoder_width: Width = 24,
        decoder_kernel: Odd = 7,
        decoder_dropout: Probability = 0.1,
        step_width: Even = 512,
        signal_scale: Annotated[float, between(0.001, 1000, "a number")] = 1.0,
        smoothing_weight: NonNegative = 0.1,
        boundary_sigma: Sigma = 20.0,
        mask_threshold: Share = 0.5,
        classes_dropped: Count = 2,
        soft_label_sigma: Sigma = 0.0,
        sampling_steps: Count = 25,
        eta: Unit = 1.0,
        median: Frames = 30,
        purge: Frames = 0,
    ) -> None:
        super().__init__()
        check_options(encoder_layers, condition_layers, sampling_steps)
        self.encoder = Encoder(
            n_features,
            n_classes,
            n_layers=encoder_layers,
            width=encoder_width,
            kernel=encoder_kernel,
            condition_layers=condition_layers,
            dropout=encoder_dropout,
            channel_dropout=channel_dropout,
            temporal_dropout=temporal_dropout,
        )
        self.decoder = Denoiser(
            len(condition_layers) * encoder_width,
            n_classes,
            n_layers=decoder_layers,
            width=decoder_width,
            kernel=decoder_kernel,
            dropout=decoder_dropout,
            step_width=step_width,
        )
        self.n_classes = n_classes
        self.signal_scale = signal_scale
        self.smoothing_weight = smoothing_weight
        self.boundary_sigma = boundary_sigma
        self.mask_threshold = mask_threshold
        self.classes_dropped = classes_dropped
        self.soft_label_sigma = soft_label_sigma
        self.sampling_steps = sampling_steps
        self.eta = eta
        self.median = median
        self.purge = purge

    @property
    def classifier(self) -> nn.Conv1d:
        """The denoiser's output layer."""
        return self.decoder.conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """The last step of sampling, as one stage. features (B, D, T), valid (B, T).

        It is repeatable: there is no dropout in either mode, and the noise has a fixed seed.
        """
        return self._sample_each(features, valid, space_steps(self.sampling_steps))

    def quick_logits(self, features: Tensor, valid: Tensor | None = None) -> Tensor:
        """(B, C, T) from the first step of sampling alone, which sees pure noise."""
        return self._sample_each(features, valid, space_steps(1)).logits[0]

    def sample(
        self, features: Tensor, steps: Sequence[int], noise: Iterator[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """One recording (D, T) -> logits (C, T), embedding (H, T). Takes a noise (C, T) a step."""
        _, condition = self.encoder(features, train=False)
        projections = self.decoder.project_condition(condition, train=False)
        signal = next(noise)
        for i, embedded in enumerate(self.decoder.embed_steps(steps)):
            noisy = to_labels(signal, self.signal_scale)
            logits, embedding = self.decoder(noisy, embedded, projections, train=False)
            if i + 1 < len(steps):
                probs = at_least_float32(logits).softmax(dim=0)
                clean = to_signal(probs, self.signal_scale)
                signal = step_back(signal, clean, steps[i], steps[i + 1], next(noise), self.eta)
        return logits, embedding

    def _sample_each(self, features: Tensor, valid: Tensor | None, steps: list[int]) -> Output:
        samples = [
            self.sample(x, steps, self._draw_seeded_noise(x)) for x in unpad(features, valid)
        ]
        logits, embeddings = zip(*samples, strict=True)
        n_frames = features.shape[2]
        return Output(pad_batch(logits, n_frames)[None], pad_batch(embeddings, n_frames))

    def _draw_seeded_noise(self, features: Tensor) -> Iterator[Tensor]:
        generator = torch.Generator("cpu").manual_seed(0)  # so every device gets the same noise
        shape = self.n_classes, features.shape[1]
        while True:
            noise = torch.randn(shape, generator=generator, device="cpu")
            yield to_device(noise, features.device).to(self.classifier.weight.dtype)


def check_options(
    encoder_layers: int, condition_layers: Sequence[int], sampling_steps: int
) -> None:
    """What the annotations of `DiffAct` can't say."""
    chosen = set(condition_layers)
    if not chosen or len(chosen) < len(condition_layers) or max(chosen) >= encoder_layers:
        raise InputError(
            f"condition_layers is {list(condition_layers)}, but the encoder's layers are 0 to "
            f"{encoder_layers - 1}. Name one or more of them, each once."
        )
    if sampling_steps > N_STEPS:
        raise InputError(f"sampling_steps must be at most {N_STEPS}, not {sampling_steps}.")


# --- DiffAct's training targets and loss. A label of −1 marks padding and unlabelled frames.


# (logits (B, C, T), labels (B, T), soft labels (B, C, T) or None) -> a scalar
ClassLoss = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class Corruption(NamedTuple):
    """The random choices of one training step on one recording."""

    step: int
    noise: Tensor  # (C, T), standard normal
    shown: Tensor  # (T,) bool: the frames whose condition the denoiser may see


class Losses(NamedTuple):
    encoder_classes: Tensor
    encoder_smoothing: Tensor
    denoiser_classes: Tensor
    denoiser_smoothing: Tensor
    boundary: Tensor


def class_weights(frame_counts: ArrayLike) -> Tensor:
    """The authors' weights (C,), from each class's training frames at the full rate."""
    counts = np.asarray(frame_counts, dtype=np.float64)
    return torch.from_numpy(counts.sum() / (len(counts) * (counts + 10))).float()


def boundary_target(labels: ArrayLike, sigma: float) -> NDArray[np.float32]:
    """Labels (T,) at the full rate -> (T,): 1 at a change of label, falling off around it.

    Subsample it with the labels. The edge of an unlabelled stretch is not a known change.
    """
    labels = np.asarray(labels)
    changes = (labels[1:] != labels[:-1]) & (labels[1:] >= 0) & (labels[:-1] >= 0)
    target = np.zeros(len(labels))
    target[1:][changes] = target[:-1][changes] = 1
    if sigma and changes.any():
        # Boundaries that lie close together must not stand higher than a lone one.
        lone = np.zeros(len(labels))
        lone[len(labels) // 2 - 1 : len(labels) // 2 + 1] = 1
        target = np.minimum(gaussian_filter1d(target, sigma), gaussian_filter1d(lone, sigma).max())
        target /= target.max()
    return target.astype(np.float32)


def training_loss(
    network: DiffAct,
    features: Tensor,
    labels: Tensor,
    valid: Tensor | None,
    boundary: Tensor,
    weights: Tensor | None,
    class_loss: ClassLoss | None = None,
) -> Tensor:
    """One step's loss, with its randomness drawn from torch's global generator.

    features (B, D, T); labels, valid and boundary (B, T); weights (C,), which soft labels ignore.
    `boundary` is `boundary_target`, subsampled as the labels are; it is rescaled here.
    `class_loss` takes the place of the denoiser's cross-entropy and its weights.
    Every term is a mean over the labelled frames of the whole batch.

    Masks and soft labels are made on the host. So leave all but the features there, and the step
    never waits for the network's device.
    """
    labels, boundary = labels.cpu(), boundary.cpu()
    if valid is not None:
        valid = valid.cpu()
        labels, boundary = labels.masked_fill(~valid, -1), boundary.masked_fill(~valid, 0)
    peaks = boundary.amax(dim=1, keepdim=True)
    boundary = boundary / peaks.masked_fill(peaks == 0, 1)
    corruptions = [
        draw_corruption(network, *recording)
        for recording in zip(unpad(labels, valid), unpad(boundary, valid), strict=True)
    ]
    terms = loss_terms(network, features, labels, valid, boundary, weights, corruptions, class_loss)
    return (
        0.5 * (terms.encoder_classes + terms.denoiser_classes)
        + network.smoothing_weight * (terms.encoder_smoothing + terms.denoiser_smoothing)
        + 0.1 * terms.boundary
    )


def draw_corruption(network: DiffAct, labels: Tensor, boundary: Tensor) -> Corruption:
    """For one recording's labels and boundary target (T,), both on the host."""
    device = network.classifier.weight.device
    step = int(torch.randint(N_STEPS, ()))
    noise = torch.randn(network.n_classes, len(labels), device=device)
    shown = torch.ones_like(labels, dtype=torch.bool)
    match ["all", "none", "boundaries", "classes", "classes"][int(torch.randint(5, ()))]:
        case "none":
            shown = ~shown
        case "boundaries":
            shown = boundary < network.mask_threshold
        case "classes" if len(present := labels[labels >= 0].unique()):
            dropped = present[torch.randint(len(present), (network.classes_dropped,))]
            shown = (labels != dropped[:, None]).all(dim=0)
    return Corruption(step, noise, to_device(shown, device))


def loss_terms(
    network: DiffAct,
    features: Tensor,
    labels: Tensor,
    valid: Tensor | None,
    boundary: Tensor,
    weights: Tensor | None,
    corruptions: list[Corruption],
    class_loss: ClassLoss | None = None,
) -> Losses:
    """The parts of `training_loss` before their weights, given each recording's corruption."""
    device, dtype = features.device, torch.promote_types(features.dtype, torch.float32)
    n_frames, soft = labels.shape[1], None
    if sigma := network.soft_label_sigma:
        each = unpad(_one_hot(labels, network.n_classes).to(dtype), valid)
        soft = to_device(pad_batch([_soft_labels(x, sigma) for x in each], n_frames), device)
    labels, boundary = to_device(labels, device), to_device(boundary, device)
    one_hot, labelled = _one_hot(labels, network.n_classes).to(dtype), labels >= 0
    # Where the label is unknown, the denoiser is shown no preference for any class.
    clean = one_hot.masked_fill(~labelled[:, None], 1 / network.n_classes)

    recordings = zip(unpad(features, valid), unpad(clean, valid), corruptions, strict=True)
    outputs = [_denoise(network, *recording) for recording in recordings]
    encoded, denoised = (pad_batch(logits, n_frames) for logits in zip(*outputs, strict=True))

    target = one_hot if soft is None else soft
    if soft is None and weights is not None:
        target = one_hot * to_device(weights, device).to(dtype)[:, None]

    def cross_entropy(logits: Tensor) -> Tensor:
        return -(target * logits.log_softmax(dim=1)).sum() / labelled.sum().clamp(min=1)

    return Losses(
        cross_entropy(encoded),
        smoothing_loss(encoded, labelled),
        cross_entropy(denoised) if class_loss is None else class_loss(denoised, labels, soft),
        smoothing_loss(denoised, labelled),
        _boundary_loss(denoised, boundary, labelled),
    )


def _denoise(
    network: DiffAct, features: Tensor, clean: Tensor, corruption: Corruption
) -> tuple[Tensor, Tensor]:
    """The encoder's and the denoiser's logits (C, T) for one recording."""
    step, noise, shown = corruption
    denoiser, train = network.decoder, network.training
    encoded, condition = network.encoder(features, train=train)
    projections = denoiser.project_condition(condition * shown.to(condition.dtype), train=train)
    noisy = add_noise(clean, step, noise, network.signal_scale)
    denoised, _ = denoiser(noisy, denoiser.embed_steps([step])[0], projections, train=train)
    return at_least_float32(encoded), at_least_float32(denoised)


def _one_hot(labels: Tensor, n_classes: int) -> Tensor:
    """(B, T) -> (B, C, T) bool, all False at an unlabelled frame."""
    return labels[:, None] == torch.arange(n_classes, device=labels.device)[:, None]


def _soft_labels(one_hot: Tensor, sigma: float) -> Tensor:
    """(C, T) blurred over time. A labelled frame sums to 1, and an unlabelled one to 0."""
    blurred = torch.from_numpy(gaussian_filter1d(one_hot.numpy(), sigma))
    return F.normalize(blurred, p=1, dim=0) * one_hot.sum(dim=0)


def _boundary_loss(logits: Tensor, boundary: Tensor, labelled: Tensor) -> Tensor:
    """How well the chance that neighbours differ in class matches the boundary target."""
    probs = logits.softmax(dim=1)
    same = (probs[..., 1:] * probs[..., :-1].detach()).sum(dim=1)  # (B, T − 1)
    differ = (1 - same).clamp(0, 1)  # rounding can leave it just outside
    pairs = labelled[:, 1:] & labelled[:, :-1]
    with torch.autocast("cuda", enabled=False):  # which refuses this loss, even in float32
        losses = F.binary_cross_entropy(differ, boundary[:, 1:].to(differ), reduction="none")
    return (losses * pairs).sum() / pairs.sum().clamp(min=1)


# --- From DiffAct's samples to a label for every frame. The steps, in order:
#
# `average_offsets`, `filter_median`, an argmax or another decoder, `stretch`, `purge`.


def average_offsets(by_offset: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """The mean of outputs (..., frames), where output i is for frames i, i + stride, ...

    All are cut to the shortest. A recording shorter than the stride has offsets with no frame,
    which are left out.
    """
    outputs = [output for output in by_offset if output.shape[-1]]
    shortest = min(output.shape[-1] for output in outputs)
    return np.mean([output[..., :shortest] for output in outputs], axis=0)


def filter_median(probs: NDArray[Any], size: int) -> NDArray[Any]:
    """Each class of probs (C, T), filtered over time. A size below 2 changes nothing."""
    if size < 2:
        return probs
    # Mirrored here, since scipy's own mirror can be wrong when the filter outgrows the input.
    mirrored = np.pad(probs, ((0, 0), (size, size)), mode="symmetric")
    return np.stack([median_filter(row, size=size)[size:-size] for row in mirrored])


def stretch(outputs: NDArray[Any], stride: int, n_frames: int) -> NDArray[Any]:
    """(..., outputs) -> (..., n_frames), where output j stands at frame j·stride + stride // 2.

    Each frame takes the nearest output, and the earlier of two.
    """
    nearest = (np.arange(n_frames) - stride // 2 + (stride - 1) // 2) // stride
    return outputs[..., nearest.clip(0, outputs.shape[-1] - 1)]


def purge(labels: NDArray[Any], longest: int) -> NDArray[Any]:
    """Labels (T,) in which segments of at most `longest` frames are shared out to their neighbours.

    As in the authors' code, the last segment is measured without its last frame.
    """
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1)]
    purged = labels.copy()
    if not longest or len(starts) == 1:
        return purged
    last = len(starts) - 1
    for i, (start, end) in enumerate(zip(starts, [*starts[1:], len(labels) - 1], strict=True)):
        if end - start > longest:
            continue
        if i == 0:
            purged[:end] = labels[end]
        elif i == last:
            purged[start:] = labels[start - 1] if end > start else purged[start - 1]
        else:
            middle = (start + end) // 2
            purged[start:middle], purged[middle:end] = labels[start - 1], labels[end]
    return purged


# --- How a Segmenter trains DiffAct and runs it: at every offset of the stride.


@dataclass(frozen=True, kw_only=True)
class DiffusionTraining(Training):
    def fetch(self, data: TrainingSet, index: int, stride: int) -> Example:
        """Every frame, since the step draws its offset."""
        return data.example(index, 1)

    def compute_loss(
        self,
        network: nn.Module,
        loss: CrossEntropyLoss,
        data: TrainingSet,
        example: Example,
        stride: int,
    ) -> Tensor:
        assert isinstance(network, DiffAct)
        labels = data.labels[example.recording]  # on the host, where the masks are made
        taken = slice(int(torch.randint(min(stride, len(labels)), ())), None, stride)
        boundary = boundary_target(labels, network.boundary_sigma)
        return training_loss(
            network,
            example.features[..., taken].clone() if stride > 1 else example.features,
            torch.tensor(labels[None, taken]),
            None,
            torch.tensor(boundary[None, taken]),
            class_weights(data.metadata.class_frames),
            # Plain DiffAct already weights its classes; any other loss replaces those weights.
            None if type(loss) is CrossEntropyLoss else loss,
        )

    def predict_quickly(self, network: nn.Module, features: Tensor) -> Tensor:
        """One denoising step, since full sampling after every epoch costs too much."""
        assert isinstance(network, DiffAct)
        return network.quick_logits(features).argmax(dim=1)


class DiffusionInference(Inference):
    def run(
        self, network: nn.Module, frames: NDArray[Any], stride: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        offsets = range(min(stride, len(frames)))
        samples = [network(to_network_input(frames[i::stride], device)) for i in offsets]
        probs = [sample.logits[0, 0].softmax(dim=0).cpu().numpy() for sample in samples]
        embeddings = [sample.embedding[0].cpu().numpy() for sample in samples]
        logits = torch.tensor(average_offsets(probs), device=device).clamp(min=1e-30).log()
        return logits, torch.tensor(average_offsets(embeddings), device=device)

    def smooth(self, network: nn.Module, logits: Tensor) -> Tensor:
        assert isinstance(network, DiffAct)
        probs = filter_median(logits.softmax(dim=0).cpu().numpy(), network.median)
        return torch.from_numpy(probs).to(logits).clamp(min=1e-30).log()

    def subsample_labels(self, labels: Indices, stride: int) -> Indices:
        middles = np.arange(max(len(labels) // stride, 1)) * stride + stride // 2
        return labels[np.minimum(middles, len(labels) - 1)]

    def map_frames(self, n_outputs: int, stride: int, n_frames: int) -> Indices:
        return stretch(np.arange(n_outputs), stride, n_frames)

    def postprocess(self, network: nn.Module, labels: Indices) -> Indices:
        assert isinstance(network, DiffAct)
        return purge(labels, network.purge)


MODEL = SegmentationModel(
    DiffAct,
    DiffusionTraining(epochs=5001, batch_size=4),
    DiffusionInference(),
    check_options=lambda options: check_options(
        options["encoder_layers"], options["condition_layers"], options["sampling_steps"]
    ),
)
