"""ASFormer (Yi, Wen and Jiang, BMVC 2021): MS-TCN's stages, with local attention in each layer.

The first stage is the encoder, and the others are decoders. The loss is MS-TCN's. Parameters have
the names and shapes of the authors' checkpoints.
"""

import math
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import use_fast_paths
from actline.errors import InputError
from actline.segment import kernels
from actline.segment.inference import SegmentationModel
from actline.segment.mstcn import MultiStageTraining
from actline.segment.network import Network, Output, pad_batch, unpad
from actline.settings import Layers, Probability, Width, between


class ASFormer(Network):
    """ASFormer: an encoder and several decoders, which join convolutions with local attention.

    Its weights have the authors' names, so their checkpoints load into it.

    Args:
        n_features: The width of a frame's features, D.
        n_classes: How many classes there are, C.
        n_decoders: How many decoders refine the encoder's labels.
        n_layers: The layers of each stage. The dilation and the attention's reach double with each.
        width: The channels of each layer, H.
        dropout: The share of activations that training drops.
        channel_dropout: The share of the features that training drops for a whole recording.

    Example:
        >>> ASFormer(8, 3, n_layers=2)(torch.zeros(1, 8, 50)).logits.shape
        torch.Size([4, 1, 3, 50])
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_decoders: Annotated[int, between(0, 100)] = 3,
        n_layers: Layers = 10,
        width: Width = 64,
        dropout: Probability = 0.5,
        channel_dropout: Probability = 0.3,
    ) -> None:
        super().__init__()
        if width < 2:
            raise InputError(
                f"ASFormer's width must be 2 or more, not {width}: its attention has half of it."
            )
        self.encoder = Stage(n_features, n_classes, n_layers, width, dropout, 1.0, channel_dropout)
        self.decoders = nn.ModuleList(
            Stage(n_classes, n_classes, n_layers, width, dropout, math.exp(-3 * i), 0.0)
            for i in range(n_decoders)
        )

    @property
    def classifier(self) -> nn.Conv1d:
        """The last stage's output layer."""
        last = [self.encoder, *self.decoders][-1]
        assert isinstance(last, Stage)
        return last.conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """Label every frame of a batch of recordings.

        Args:
            features: The recordings, (B, D, T).
            valid: A mask (B, T) that is False in the padding at a recording's end.

        Returns:
            The `logits` of every stage, (stages, B, C, T), and the last `embedding`, (B, H, T).
        """
        logits, embeddings = zip(*map(self._run_recording, unpad(features, valid)), strict=True)
        n_frames = features.shape[2]
        return Output(pad_batch(logits, n_frames).transpose(0, 1), pad_batch(embeddings, n_frames))

    def _run_recording(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(D, T) -> logits (S, C, T), embedding (H, T). Alone, so no padding reaches a mean."""
        if use_fast_paths():
            return kernels.run_asformer([self.encoder, *self.decoders], features)
        logits, h = self.encoder(features[None], None)
        by_stage = [logits]
        for decoder in self.decoders:
            logits, h = decoder(logits.softmax(dim=1), h)
            by_stage.append(logits)
        return torch.cat(by_stage), h[0]


class Stage(nn.Module):
    """The encoder or a decoder. `alpha` weighs its attention, and falls with each decoder."""

    def __init__(
        self,
        n_inputs: int,
        n_classes: int,
        n_layers: int,
        width: int,
        dropout: float,
        alpha: float,
        channel_dropout: float,
    ) -> None:
        super().__init__()
        self.channel_dropout = nn.Dropout1d(channel_dropout)
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(Block(width, 2**i, dropout, alpha) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x: Tensor, previous: Tensor | None) -> tuple[Tensor, Tensor]:
        """x (1, inputs, T) and the stage before's embedding -> logits (1, C, T), h (1, H, T)."""
        h = self.conv_1x1(self.channel_dropout(x))
        for layer in self.layers:
            h = layer(h, previous)
        return self.conv_out(h), h


class Block(nn.Module):
    """A dilated convolution, the paper's feed-forward layer, followed by attention."""

    def __init__(self, width: int, dilation: int, dropout: float, alpha: float) -> None:
        super().__init__()
        conv = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.feed_forward = nn.ModuleDict({"layer": nn.Sequential(conv, nn.ReLU())})
        self.att_layer = Attention(width, dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout, self.alpha = nn.Dropout(dropout), alpha

    def forward(self, h: Tensor, previous: Tensor | None) -> Tensor:
        u = self.feed_forward["layer"](h)
        attended = self.att_layer(kernels.instance_norm(u, dim=2), previous)
        return h + self.dropout(self.conv_1x1(u + self.alpha * attended))


class Attention(nn.Module):
    """Self-attention in the encoder. In a decoder, the values come from the stage before."""

    def __init__(self, width: int, block: int) -> None:
        super().__init__()
        self.query_conv = nn.Conv1d(width, width // 2, 1)
        self.key_conv = nn.Conv1d(width, width // 2, 1)
        self.value_conv = nn.Conv1d(width, width // 2, 1)
        self.conv_out = nn.Conv1d(width // 2, width, 1)
        self.block = block

    def forward(self, x: Tensor, previous: Tensor | None) -> Tensor:
        q, k, v = (
            self.query_conv(x),
            self.key_conv(x),
            self.value_conv(x if previous is None else previous),
        )
        attended = attend_in_blocks(q[0].T, k[0].T, v[0].T, self.block)
        return self.conv_out(attended.T[None].relu())


def attend_in_blocks(q: Tensor, k: Tensor, v: Tensor, block: int) -> Tensor:
    """Attend exactly as the released checkpoints were trained to. q, k, v (T, A) -> (T, A).

    Queries come in blocks of w frames. The block that starts at frame b takes a softmax over the
    2w positions [b − w/2, b + 3w/2). The last of them, and any outside the recording (where the
    key is zero), are masked in a way that leaks: they give no value, but keep a millionth of their
    weight in the denominator.
    """
    if block == 1:
        return v
    (n_frames, width), half = q.shape, block // 2
    # There is one spare block, since torch.export won't let a free axis have a size of 1.
    starts = block * torch.arange((n_frames + block - 1) // block + 1, device=q.device)[:, None]
    own = starts + torch.arange(block, device=q.device)  # (N, w)
    window = starts - half + torch.arange(2 * block, device=q.device)  # (N, 2w)

    def gather(x: Tensor, frames: Tensor) -> Tensor:
        return F.pad(x, (0, 0, half, 3 * block))[frames + half]

    unmasked = (window >= 0) & (window < n_frames) & (window < starts + block + half - 1)
    mask = unmasked[:, None].to(q.dtype)
    scores = gather(q, own) @ gather(k, window).transpose(1, 2) / width**0.5  # (N, w, 2w)
    weights = (scores + (1 - mask) * math.log(kernels.ATTENTION_LEAK)).softmax(dim=2) * mask
    return (weights @ gather(v, window)).flatten(0, 1).narrow(0, 0, n_frames)


MODEL = SegmentationModel(
    ASFormer, MultiStageTraining(epochs=120, weight_decay=1e-5, halve_on_plateau=True)
)
