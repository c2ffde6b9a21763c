"""DiffAct's attention: each frame attends to the K frames that its dilated convolution reads.

With so few keys there is no matrix product to be had. The work is elementwise, on shifted views
of (H, T) tensors, in which time is contiguous and so every sum is vectorised.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from actline.segment.precision import at_least_float32


def neighbour_attention(qkv: Tensor, kernel: int, dilation: int) -> Tensor:
    """Queries, keys and values, stacked as (3H, T) -> (H, T)."""
    n_each_side = min(kernel // 2, (qkv.shape[1] - 1) // dilation)  # the others reach no frame
    attend = _NeighbourAttention.apply if qkv.is_cpu else all_neighbours_at_once
    return attend(at_least_float32(qkv), n_each_side * dilation, dilation)


def all_neighbours_at_once(qkv: Tensor, reach: int, dilation: int) -> Tensor:
    """For accelerators, where starting an operation costs more than its memory."""
    width = qkv.shape[0] // 3
    q, kv = qkv.split([width, 2 * width])
    k, v = _shifts(F.pad(kv, (reach, reach)), reach, dilation).chunk(2, dim=1)  # (K, H, T)
    scores = _outside(q, reach, dilation).add((q * k).sum(dim=1), alpha=width**-0.5)
    return (scores.softmax(dim=0)[:, None] * v).sum(dim=0)


def _outside(like: Tensor, reach: int, dilation: int) -> Tensor:
    """(K, T): −∞ for a neighbour that lies outside the recording, and otherwise 0."""
    padded = F.pad(like.new_zeros(1, like.shape[1]), (reach, reach), value=-math.inf)
    return _shifts(padded, reach, dilation)[:, 0]


def _shifts(x: Tensor, reach: int, dilation: int) -> Tensor:
    """x (H, reach + T + reach) -> views (K, H, T), one for each neighbour."""
    return x.unfold(1, x.shape[1] - 2 * reach, dilation).transpose(0, 1)


def _dot_products(x: Tensor, shifts: Tensor) -> Tensor:
    """(H, T), (K, H, T) -> (K, T). One neighbour at a time, so that the product stays in cache."""
    products, out = x.new_empty(x.shape), x.new_empty(shifts.shape[0], x.shape[1])
    for shifted, row in zip(shifts.unbind(), out.unbind(), strict=True):
        torch.sum(torch.mul(x, shifted, out=products), dim=0, out=row)
    return out


def _add_weighted(out: Tensor, weights: Tensor, shifts: Tensor) -> Tensor:
    """out (H, T) += Σ weights (K, T) · shifts (K, H, T)."""
    for weight, shifted in zip(weights.unbind(), shifts.unbind(), strict=True):
        out.addcmul_(shifted, weight)
    return out


def _spread(shifts: Tensor, weights: Tensor, x: Tensor) -> None:
    """shifts (K, H, T) += weights (K, T) · x (H, T), in turn, as the views overlap."""
    for weight, shifted in zip(weights.unbind(), shifts.unbind(), strict=True):
        shifted.addcmul_(x, weight)


class _NeighbourAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, reach: int, dilation: int) -> Tensor:
        width = qkv.shape[0] // 3
        q, kv = qkv[:width], F.pad(qkv[width:], (reach, reach))
        k, v = _shifts(kv, reach, dilation).chunk(2, dim=1)
        scores = _outside(q, reach, dilation).add(_dot_products(q, k), alpha=width**-0.5)
        weights = scores.softmax(dim=0)  # (K, T)
        ctx.save_for_backward(q, kv, weights)
        ctx.window = reach, dilation
        return _add_weighted(q.new_zeros(q.shape), weights, v)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        q, kv, weights = ctx.saved_tensors
        reach, dilation = ctx.window
        width, n_frames = q.shape
        k, v = _shifts(kv, reach, dilation).chunk(2, dim=1)
        grad_scores = _dot_products(grad, v).mul_(weights)
        grad_scores.addcmul_(weights, grad_scores.sum(dim=0), value=-1).mul_(width**-0.5)

        grad_qkv = q.new_zeros(3 * width, kv.shape[1])
        grad_k, grad_v = _shifts(grad_qkv[width:], reach, dilation).chunk(2, dim=1)
        _spread(grad_k, grad_scores, q)
        _spread(grad_v, weights, grad)
        grad_qkv = grad_qkv[:, reach : reach + n_frames]
        _add_weighted(grad_qkv[:width], grad_scores, k)
        return grad_qkv, None, None
