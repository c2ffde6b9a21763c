"""ASFormer's attention, exactly as its released checkpoints were trained.

Queries come in blocks of w frames. The block that starts at frame b takes a softmax over the 2w
positions [b − w/2, b + 3w/2). The last of them, and any outside the recording (where the key is
zero), are masked in a way that leaks: they give no value, but keep a millionth of their weight in
the denominator.

T frames, A the width of a query, a key and a value.
"""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from actline.segment.backbones.exporting import exporting

_LEAK = 1e-6
_SMALLEST_TILE = 8  # below this, starting a matrix product costs more than doing it
_WIDE = 128  # from here on, the scores of all blocks would not fit in a CPU's cache


class BlockAttention:
    """Attention over one recording, in blocks of 2 frames or more. Stages share its masks."""

    def __init__(self, block: int, like: Tensor) -> None:
        """`like` (..., T) gives the length, the type and the device."""
        self.tile = max(block, _SMALLEST_TILE)  # the queries of one product: one block or several
        self.bias, self.gives_value = _tile_masks(block, self.tile, like)
        in_groups = block >= _WIDE and like.is_cpu and not exporting()
        self.groups = _groups(block, like) if in_groups else None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """q, k, v (T, A) -> (T, A)."""
        n_tiles = self.bias.shape[0]
        k, v = _windows(k, n_tiles, self.tile), _windows(v, n_tiles, self.tile)  # (N, 2·tile, A)
        return self._narrow(q, k, v) if self.groups is None else self._wide(q, k, v, self.groups)

    def _narrow(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """One batched product over the N tiles."""
        n_frames, width = q.shape
        n_tiles = k.shape[0]
        if exporting() or n_frames % self.tile:
            q = F.pad(q, (0, 0, 0, n_tiles * self.tile - n_frames))
        q = q.reshape(n_tiles, self.tile, width)
        # (N, tile, 2·tile)
        scores = torch.baddbmm(self.bias, q, k.transpose(1, 2), alpha=width**-0.5)
        if scores.requires_grad or exporting():
            weights = scores.softmax(dim=2) * self.gives_value
        else:  # in place: fresh memory of this size costs as much as the softmax
            weights = torch.softmax(scores, 2, out=scores).mul_(self.gives_value)
        return torch.bmm(weights, v).flatten(0, 1).narrow(0, 0, n_frames)

    def _wide(self, q: Tensor, k: Tensor, v: Tensor, groups: list["_Group"]) -> Tensor:
        """PyTorch's fused attention, which never holds all the scores, on each group in turn."""
        width, n_blocks = q.shape[1], [group.n_blocks for group in groups]
        parts = zip(
            groups,
            q.split([group.n_frames for group in groups]),
            k[None].split(n_blocks, dim=1),
            (v * self.gives_value.T)[None].split(n_blocks, dim=1),
            strict=True,
        )
        attended = [
            F.scaled_dot_product_attention(
                queries.view(1, group.n_blocks, -1, width),
                keys[:, :, group.positions],
                values[:, :, group.positions],
                group.bias,
            ).reshape(-1, width)
            for group, queries, keys, values in parts
        ]
        return torch.cat(attended)


class _Group(NamedTuple):
    """Consecutive blocks that use the same part of their windows."""

    n_blocks: int
    n_frames: int
    positions: slice
    bias: Tensor  # (1, positions)


def _groups(block: int, like: Tensor) -> list[_Group]:
    """The blocks with whole windows together, and each of the others alone, cut to the recording.

    In a cut window, one zero key stands for all the positions past that end.
    """
    n_frames = like.shape[-1]

    def overhangs(start: int) -> tuple[int, int]:
        return max(block // 2 - start, 0), max(start + 3 * block // 2 - n_frames, 0)

    groups = []
    for (before, after), members in itertools.groupby(range(0, n_frames, block), overhangs):
        starts = list(members)
        n_last = max(after, 1)  # the last position is masked wherever it lies
        positions = slice(max(before - 1, 0), 2 * block - n_last + 1)
        bias = like.new_zeros(1, positions.stop - positions.start)
        bias[0, 0] = math.log(_LEAK * before) if before else 0
        bias[0, -1] = math.log(_LEAK * n_last)
        end = min(starts[-1] + block, n_frames)
        groups.append(_Group(len(starts), end - starts[0], positions, bias))
    return groups


def _tile_masks(block: int, tile: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """What is added to the scores (N, rows, 2·tile), and which weights count (rows, 2·tile).

    There is one row where all the queries of a tile share a window, and else one for each.
    """
    n_frames, device = like.shape[-1], like.device
    keys = torch.arange(2 * tile, device=device) - tile // 2  # counted from the tile's start
    queries = torch.arange(1 if tile == block else tile, device=device)[:, None]
    first = queries // block * block - block // 2
    last = first + 2 * block - 1
    n_tiles = (n_frames + tile - 1) // tile
    if exporting():
        n_tiles = n_tiles + 1  # torch.export won't let a free axis have a size of 1
    starts = torch.arange(n_tiles, device=device) * tile
    frames = starts[:, None, None] + keys  # (N, 1, 2·tile)
    leaks = (frames < 0) | (frames >= n_frames) | (keys == last)
    bias = leaks.to(like.dtype) * math.log(_LEAK)
    outside = (keys < first) | (keys > last)
    return bias.masked_fill(outside, -math.inf), (keys != last).to(like.dtype)


def _windows(x: Tensor, n_tiles: int, tile: int) -> Tensor:
    """(T, A) -> (N, 2·tile, A): each tile with half a tile on either side, zero outside."""
    if exporting():
        starts = torch.arange(n_tiles, device=x.device)[:, None] * tile
        return F.pad(x, (0, 0, tile // 2, 3 * tile))[starts + torch.arange(2 * tile).to(starts)]
    return (_Windows.apply if x.requires_grad else _overlapping_views)(x, n_tiles, tile)


def _overlapping_views(x: Tensor, n_tiles: int, tile: int) -> Tensor:
    after = n_tiles * tile - x.shape[0] + tile // 2
    return F.pad(x, (0, 0, tile // 2, after)).unfold(0, 2 * tile, tile).mT


class _Windows(torch.autograd.Function):
    """Only here because the backward pass of `unfold` is slow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, n_tiles: int, tile: int) -> Tensor:
        ctx.frames = slice(tile // 2, tile // 2 + x.shape[0])
        return _overlapping_views(x, n_tiles, tile)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first_halves, second_halves = grad.chunk(2, dim=1)  # (N, tile, A) each
        tiles = F.pad(first_halves, (0, 0, 0, 0, 0, 1))
        tiles[1:] += second_halves
        return tiles.flatten(0, 1)[ctx.frames], None, None
