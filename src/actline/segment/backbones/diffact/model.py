"""DiffAct's settings, and prediction by sampling."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import torch
from torch import Tensor, nn

from actline.errors import InputError
from actline.segment.backbones.diffact import diffusion
from actline.segment.backbones.diffact.network import Denoiser, Encoder
from actline.segment.backbones.output import Output
from actline.segment.backbones.recordings import padded, unpadded
from actline.segment.precision import at_least_float32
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
from actline.training.devices import sent

Odd = Annotated[int, Rule(lambda x: x in range(1, 100, 2), "an odd number from 1 to 99")]
Even = Annotated[int, Rule(lambda x: x in range(4, 16_385, 2), "an even number from 4 to 16,384")]
Sigma = Annotated[float, between(0, 10_000, "a number")]


class DiffAct(nn.Module):
    """The defaults are the authors' for 50 Salads, at 30 frames a second with a stride of 8."""

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        encoder_layers: Layers = 10,
        encoder_width: Width = 64,
        encoder_kernel: Odd = 5,
        encoder_dropout: Probability = 0.5,
        channel_dropout: Probability = 0.5,  # of whole features
        temporal_dropout: Probability = 0.5,  # of whole frames
        condition_layers: tuple[Whole, ...] = (5, 7, 9),  # the encoder's, counted from 0
        decoder_layers: Layers = 8,
        decoder_width: Width = 24,
        decoder_kernel: Odd = 7,
        decoder_dropout: Probability = 0.1,
        step_width: Even = 512,  # of the diffusion step's embedding
        signal_scale: Annotated[float, between(0.001, 1000, "a number")] = 1.0,
        smoothing_weight: NonNegative = 0.1,
        boundary_sigma: Sigma = 20.0,  # in frames at the full rate
        mask_threshold: Share = 0.5,  # the boundary mask hides frames with a target this high
        classes_dropped: Count = 2,  # by the class mask
        soft_label_sigma: Sigma = 0.0,  # in frames after the stride; 0 for hard labels
        sampling_steps: Count = 25,
        eta: Unit = 1.0,  # how much fresh noise each sampling step adds
        median: Frames = 30,  # in frames after the stride; 0 for none
        purge: Frames = 0,  # in frames at the full rate; 0 for none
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
        return self._sample_each(features, valid, diffusion.sampling_steps(self.sampling_steps))

    def quick_logits(self, features: Tensor, valid: Tensor | None = None) -> Tensor:
        """(B, C, T) from the first step of sampling alone, which sees pure noise."""
        return self._sample_each(features, valid, diffusion.sampling_steps(1)).logits[0]

    def sample(
        self, features: Tensor, steps: Sequence[int], noise: Iterator[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """One recording (D, T) -> logits (C, T), embedding (H, T). Takes a noise (C, T) a step."""
        _, condition = self.encoder(features, train=False)
        projections = self.decoder.conditioned_on(condition, train=False)
        signal = next(noise)
        for i, embedded in enumerate(self.decoder.embed_steps(steps)):
            noisy = diffusion.to_labels(signal, self.signal_scale)
            logits, embedding = self.decoder(noisy, embedded, projections, train=False)
            if i + 1 < len(steps):
                probs = at_least_float32(logits).softmax(dim=0)
                clean = diffusion.to_signal(probs, self.signal_scale)
                signal = diffusion.step_back(
                    signal, clean, steps[i], steps[i + 1], next(noise), self.eta
                )
        return logits, embedding

    def _sample_each(self, features: Tensor, valid: Tensor | None, steps: list[int]) -> Output:
        samples = [self.sample(x, steps, self._seeded_noise(x)) for x in unpadded(features, valid)]
        logits, embeddings = zip(*samples, strict=True)
        n_frames = features.shape[2]
        return Output(padded(logits, n_frames)[None], padded(embeddings, n_frames))

    def _seeded_noise(self, features: Tensor) -> Iterator[Tensor]:
        generator = torch.Generator("cpu").manual_seed(0)  # so every device gets the same noise
        shape = self.n_classes, features.shape[1]
        while True:
            noise = torch.randn(shape, generator=generator, device="cpu")
            yield sent(noise, features.device).to(self.classifier.weight.dtype)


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
    if sampling_steps > diffusion.N_STEPS:
        raise InputError(
            f"sampling_steps must be at most {diffusion.N_STEPS}, not {sampling_steps}."
        )
