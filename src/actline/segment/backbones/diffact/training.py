"""DiffAct's training targets and loss. A label of −1 marks padding and unlabelled frames."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn import functional as F

from actline.segment.backbones.diffact import diffusion
from actline.segment.backbones.diffact.model import DiffAct
from actline.segment.backbones.recordings import padded, unpadded
from actline.segment.precision import at_least_float32
from actline.segment.smoothing import smoothing_loss
from actline.training.devices import sent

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
        for recording in zip(unpadded(labels, valid), unpadded(boundary, valid), strict=True)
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
    step = int(torch.randint(diffusion.N_STEPS, ()))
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
    return Corruption(step, noise, sent(shown, device))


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
        each = unpadded(_one_hot(labels, network.n_classes).to(dtype), valid)
        soft = sent(padded([_soft_labels(x, sigma) for x in each], n_frames), device)
    labels, boundary = sent(labels, device), sent(boundary, device)
    one_hot, labelled = _one_hot(labels, network.n_classes).to(dtype), labels >= 0
    # Where the label is unknown, the denoiser is shown no preference for any class.
    clean = one_hot.masked_fill(~labelled[:, None], 1 / network.n_classes)

    recordings = zip(unpadded(features, valid), unpadded(clean, valid), corruptions, strict=True)
    outputs = [_logits(network, *recording) for recording in recordings]
    encoded, denoised = (padded(logits, n_frames) for logits in zip(*outputs, strict=True))

    target = one_hot if soft is None else soft
    if soft is None and weights is not None:
        target = one_hot * sent(weights, device).to(dtype)[:, None]

    def cross_entropy(logits: Tensor) -> Tensor:
        return -(target * logits.log_softmax(dim=1)).sum() / labelled.sum().clamp(min=1)

    return Losses(
        cross_entropy(encoded),
        smoothing_loss(encoded, labelled),
        cross_entropy(denoised) if class_loss is None else class_loss(denoised, labels, soft),
        smoothing_loss(denoised, labelled),
        _boundary_loss(denoised, boundary, labelled),
    )


def _logits(
    network: DiffAct, features: Tensor, clean: Tensor, corruption: Corruption
) -> tuple[Tensor, Tensor]:
    """The encoder's and the denoiser's logits (C, T) for one recording."""
    step, noise, shown = corruption
    denoiser, train = network.decoder, network.training
    encoded, condition = network.encoder(features, train=train)
    projections = denoiser.conditioned_on(condition * shown.to(condition.dtype), train=train)
    noisy = diffusion.noised(clean, step, noise, network.signal_scale)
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
