"""The cosine noise schedule, and the steps into noise and back (DDIM, Song et al., ICLR 2021).

Labels lie in [0, 1]. The signal that is diffused lies in [−scale, scale].
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

N_STEPS = 1000


@functools.cache
def signal_shares() -> NDArray[np.float64]:
    """ᾱ: the share of the variance that is still signal, at each step."""
    g = np.cos((np.arange(N_STEPS + 1) / N_STEPS + 0.008) / 1.008 * math.pi / 2) ** 2
    shares = np.cumprod(1 - np.minimum(1 - g[1:] / g[:-1], 0.999))
    shares.flags.writeable = False
    return shares


def sampling_steps(n_steps: int) -> list[int]:
    """Evenly spaced steps, from the noisiest down."""
    return [(N_STEPS * i) // n_steps - 1 for i in range(n_steps, 0, -1)]


def to_signal(labels: Tensor, scale: float) -> Tensor:
    return (2 * labels - 1) * scale


def to_labels(signal: Tensor, scale: float) -> Tensor:
    return (signal.clamp(-scale, scale) / scale + 1) / 2


def noised(labels: Tensor, step: int, noise: Tensor, scale: float) -> Tensor:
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
