"""What all segmentation networks share.

Shapes use B for the batch, D for the features' width, C for classes, T for frames, S for stages
and H for a network's width.
"""

import abc
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.errors import InputError

# --- What every backbone returns. B batch, C classes, T frames, S stages, H width.


class Output(NamedTuple):
    logits: Tensor  # (S, B, C, T); the last stage is the prediction
    embedding: Tensor  # (B, H, T): what the last stage's classifier reads


class Network(nn.Module):
    """One of actline's networks. `forward(features, valid=None)` returns an `Output`."""

    @property
    def frames_per_token(self) -> int:
        """How many frames it pools into each position that it classifies."""
        return 1


def call_network(network: nn.Module, features: Tensor) -> Output:
    """Call a network. A user's own may return logits alone, and those of a single stage."""
    # A user's module may `view` its input, however the features lay on disk.
    result = network(features if isinstance(network, Network) else features.contiguous())
    batch, _, n_frames = features.shape
    if isinstance(result, Tensor):
        result = (result, features.new_zeros(batch, 0, n_frames))
    if isinstance(result, tuple | list) and [isinstance(t, Tensor) for t in result] == [True, True]:
        logits, embedding = result
        if isinstance(result, list) and logits.shape == embedding.shape:
            raise InputError(
                f"{type(network).__name__} returns a list of two tensors of one shape. Return two "
                "stages as torch.stack(stages), or logits and an embedding as a tuple."
            )
        logits = logits[None] if logits.dim() == 3 else logits
        if (logits.shape[1::2], embedding.shape[::2]) == ((batch, n_frames),) * 2:
            return Output(logits, embedding)
    raise InputError(
        f"Given features (B, D, T) = {tuple(features.shape)}, {type(network).__name__} must return "
        "logits (B, C, T) or (stages, B, C, T), alone or in a pair with an embedding (B, H, T)."
    )


# --- What networks that never read ahead have in common.


class StreamState:
    """All that a causal model keeps of the frames that it has read. Its size is fixed."""

    def __init__(self) -> None:
        self.kept: dict[Hashable, Tensor] = {}

    def prepend(self, x: Tensor, n: int, key: Hashable, *, repeat: bool = False) -> Tensor:
        """x (B, T, H) after the `n` rows that last came under `key`: (B, n + T, H).

        Before the start there are zeros, or with `repeat` copies of the first row.
        """
        if (kept := self.kept.get(key)) is None:
            kept = (x[:, :1] if repeat else torch.zeros_like(x[:, :1])).expand(-1, n, -1)
        joined = torch.cat([kept, x], dim=1)
        self.kept[key] = joined[:, x.shape[1] :]
        return joined


class Causal(Network, abc.ABC):
    """A whole recording is read as a stream is, in one piece, so the two can't differ.

    A token's output labels its last frame, and those after it until the next token is whole.
    """

    @abc.abstractmethod
    def advance(self, features: Tensor, past: StreamState) -> Output:
        """Whole tokens (B, D, T) that follow `past` -> an output for each token."""

    def pad_start(self, features: Tensor) -> Tensor:
        """A recording's first frames, after enough copies to make the very first end a token."""
        lead = features[..., :1].expand(-1, -1, self.frames_per_token - 1)
        return torch.cat([lead, features], dim=2) if self.frames_per_token > 1 else features

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T). Padding lies at the end, so no real frame can read it."""
        tokens = self.advance(self.pad_start(features), StreamState())
        return Output(*(self.repeat_tokens(values, features.shape[2]) for values in tokens))

    def repeat_tokens(self, tokens: Tensor, n_frames: int) -> Tensor:
        """(..., N) -> (..., T)."""
        if self.frames_per_token == 1:
            return tokens
        return tokens[..., torch.arange(n_frames, device=tokens.device) // self.frames_per_token]


# --- Taking a padded batch apart and putting it together again.
#
# Networks that normalise or attend over time run on each recording alone. So padding costs nothing,
# and can't reach a mean or a softmax.


def unpad(batch: Tensor, valid: Tensor | None) -> list[Tensor]:
    """(B, ..., T) -> a view (..., length) of each recording. `valid` (B, T) is False in padding.

    `valid` is read on the host. Left there, it makes nothing wait for the batch's device.
    """
    if valid is None:
        lengths = [batch.shape[-1]] * batch.shape[0]
    else:
        valid = valid.cpu()
        if (valid[:, 1:] & ~valid[:, :-1]).any() or not valid[:, 0].all():
            raise InputError(
                "Each row of `valid` must be True for one frame or more, and then False. "
                "Put the padding at the end."
            )
        lengths = valid.sum(dim=1).tolist()
    return [recording[..., :length] for recording, length in zip(batch, lengths, strict=True)]


def pad_batch(recordings: Sequence[Tensor], n_frames: int) -> Tensor:
    """B tensors (..., length) -> (B, ..., n_frames), with zeros for padding."""
    rows = [
        x if x.shape[-1] == n_frames else F.pad(x, (0, n_frames - x.shape[-1])) for x in recordings
    ]
    return rows[0][None] if len(rows) == 1 else torch.stack(rows)
