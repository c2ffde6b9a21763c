"""ASFormer's attention, exactly as its released checkpoints were trained.

Queries come in blocks of w frames. The block that starts at frame b takes a softmax over the 2w
positions [b − w/2, b + 3w/2). The last of them, and any outside the recording (where the key is
zero), are masked in a way that leaks: they give no value, but keep a millionth of their weight in
the denominator. With w = 1 a frame attends to itself alone.

T frames, A the width of a query, a key and a value.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from actline.segment.backbones.exporting import exporting

_LEAK = 1e-6
_SMALLEST_TILE = 8  # below this, starting a matrix product costs more than doing it
_WIDE = 128  # from here on, a block is worth matrix products of its own


class BlockAttention:
    """The attention of one block size over one recording. All stages share its masks."""

    def __init__(self, block: int, like: Tensor) -> None:
        """`like` (..., T) gives the length, the type and the device."""
        self.block = block
        self.one_by_one = block >= _WIDE and not exporting()
        if self.one_by_one:
            self.spans = [_span(start, block, like) for start in range(0, like.shape[-1], block)]
        elif block > 1:
            self.tile = max(block, _SMALLEST_TILE)
            self.bias, self.gives_value = _tile_masks(block, self.tile, like)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """q, k, v (T, A) -> (T, A)."""
        if self.block == 1:
            return v + 0 * (q + k)  # every parameter gets a gradient, as optimisers expect
        if self.one_by_one:
            return _OneByOne.apply(q, k, v, self.spans)
        return self._all_at_once(q, k, v)

    def _all_at_once(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """One batched product over N tiles of queries. A tile is a block, or several small ones."""
        n_frames, width = q.shape
        n_tiles, tile = self.bias.shape[0], self.tile
        q = F.pad(q, (0, 0, 0, n_tiles * tile - n_frames)).reshape(n_tiles, tile, width)
        k, v = _windows(k, n_tiles, tile), _windows(v, n_tiles, tile)  # (N, 2·tile, A)
        scores = torch.baddbmm(self.bias, q, k.mT, alpha=width**-0.5)  # (N, tile, 2·tile)
        weights = scores.softmax(dim=2) * self.gives_value
        return torch.bmm(weights, v).flatten(0, 1).narrow(0, 0, n_frames)


def _tile_masks(block: int, tile: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """What is added to the scores (N, rows, 2·tile), and which weights count (rows, 2·tile).

    There is one row where all the queries of a tile share a window, and else one for each.
    """
    n_frames, device = like.shape[-1], like.device
    keys = torch.arange(2 * tile, device=device) - tile // 2  # counted from the tile's start
    queries = torch.arange(1 if tile == block else tile, device=device)[:, None]
    first = queries // block * block - block // 2
    last = first + 2 * block - 1
    starts = torch.arange((n_frames + tile - 1) // tile, device=device) * tile
    frames = starts[:, None, None] + keys  # (N, 1, 2·tile)
    leaks = (frames < 0) | (frames >= n_frames) | (keys == last)
    bias = leaks.to(like.dtype) * math.log(_LEAK)
    return bias.masked_fill((keys < first) | (keys > last), -math.inf), (keys != last).to(
        like.dtype
    )


def _windows(x: Tensor, n_tiles: int, tile: int) -> Tensor:
    """(T, A) -> (N, 2·tile, A): each tile with half a tile on either side, zero outside."""
    if exporting():
        starts = torch.arange(n_tiles, device=x.device)[:, None] * tile
        return F.pad(x, (0, 0, tile // 2, 2 * tile))[starts + torch.arange(2 * tile).to(starts)]
    return _Windows.apply(x, n_tiles, tile)


class _Windows(torch.autograd.Function):
    """Overlapping views, without the slow backward pass of `unfold`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, n_tiles: int, tile: int) -> Tensor:
        ctx.frames = slice(tile // 2, tile // 2 + x.shape[0])
        rows = x.new_zeros((n_tiles + 1) * tile, x.shape[1])
        rows[ctx.frames] = x
        return rows.unfold(0, 2 * tile, tile).mT

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first_halves, second_halves = grad.chunk(2, dim=1)  # (N, tile, A) each
        tiles = F.pad(first_halves, (0, 0, 0, 0, 0, 1))
        tiles[1:] += second_halves
        return tiles.flatten(0, 1)[ctx.frames], None, None


class _Span(NamedTuple):
    queries: slice  # frames
    keys: slice  # rows of keys that have one row of zeros at each end
    bias: Tensor  # one for each key


def _span(start: int, block: int, like: Tensor) -> _Span:
    """One block's window, in which a single zero key stands for all positions past either end."""
    first, end = start - block // 2, start + 3 * block // 2
    before, after = max(-first, 0), max(end - like.shape[-1], 0)
    keys = slice(max(first, -1) + 1, min(end, like.shape[-1] + 1) + 1)
    bias = like.new_zeros(keys.stop - keys.start)
    if before:
        bias[0] = math.log(_LEAK * before)
    bias[-1] = math.log(_LEAK * max(after, 1))  # the last key is masked wherever it lies
    return _Span(slice(start, start + block), keys, bias)


class _OneByOne(torch.autograd.Function):
    """Wide blocks in turn: the scores stay in cache, and none is computed for padding."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, spans: list[_Span]) -> Tensor:
        out = q.new_empty(q.shape)
        k, v = F.pad(k, (0, 0, 1, 1)), F.pad(v, (0, 0, 1, 1))
        kept = []
        for queries, keys, bias in spans:
            scores = torch.addmm(bias, q[queries], k[keys].T, alpha=q.shape[1] ** -0.5)
            weights = torch.softmax(scores, 1, out=scores)  # (queries, keys)
            torch.mm(weights[:, :-1], v[keys][:-1], out=out[queries])
            if any(ctx.needs_input_grad):
                kept.append(weights)
        ctx.save_for_backward(q, k, v, *kept)
        ctx.spans = spans
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, k, v, *kept = ctx.saved_tensors
        scale = q.shape[1] ** -0.5
        grad_q, grad_k, grad_v = q.new_zeros(q.shape), torch.zeros_like(k), torch.zeros_like(v)
        for (queries, keys, _), weights in zip(ctx.spans, kept, strict=True):
            grad_v[keys][:-1].addmm_(weights[:, :-1].T, grad[queries])
            grad_weights = grad[queries] @ v[keys].T
            grad_weights[:, -1] = 0
            grad_scores = torch.ops.aten._softmax_backward_data(grad_weights, weights, 1, q.dtype)
            grad_q[queries].addmm_(grad_scores, k[keys], alpha=scale)
            grad_k[keys].addmm_(grad_scores.T, q[queries], alpha=scale)
        return grad_q, grad_k[1:-1], grad_v[1:-1], None
