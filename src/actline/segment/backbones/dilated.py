"""A dilated convolution as one matrix product for each tap, on shifted views of its input.

Nothing is padded or unfolded, and a tap that reaches past the recording costs nothing.
T frames, H width (the same in and out), K taps.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from actline.segment.backbones.exporting import exporting
from actline.segment.backbones.pointwise import bias as bias_of
from actline.segment.precision import for_products


def dilated_conv(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """What `conv` gives with "same" padding, for x (T, H) in either memory order -> (T, H)."""
    if exporting():
        return conv(x.T[None])[0].T
    x, weight, bias = for_products(x, conv.weight, bias_of(conv))
    if not torch.is_grad_enabled():
        return convolve(x, taps_of(weight), bias, conv.dilation[0])
    return _DilatedConv.apply(x, weight, bias, conv.dilation[0])


def taps_of(weight: Tensor) -> Tensor:
    """(out, in, K) -> (K, in, out): a matrix for each tap, which BLAS can read as it lies."""
    return weight.permute(2, 1, 0).contiguous()


def convolve(x: Tensor, taps: Tensor, bias: Tensor, dilation: int) -> Tensor:
    """x (T, H) -> (T, H), in the memory order of x."""
    y = torch.empty_like(x).copy_(bias)
    for tap, written, read in _overlaps(x.shape[0], taps.shape[0], dilation):
        y[written].addmm_(x[read], taps[tap])
    return y


def convolve_backward(
    grad_y: Tensor, x: Tensor, taps: Tensor, dilation: int, *, add_to: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of weight and bias. That of x is added to `add_to`, in place."""
    grad_taps = torch.zeros_like(taps)
    for tap, written, read in _overlaps(x.shape[0], taps.shape[0], dilation):
        grad = grad_y[written]
        add_to[read].addmm_(grad, taps[tap].T)
        grad_taps[tap].addmm_(x[read].T, grad)
    return grad_taps.permute(2, 1, 0), grad_y.sum(dim=0)


def _overlaps(n_frames: int, n_taps: int, dilation: int) -> Iterator[tuple[int, slice, slice]]:
    """Each tap that touches the recording, the frames that it writes, and those that it reads."""
    for tap in range(n_taps):
        shift = (tap - n_taps // 2) * dilation
        if abs(shift) < n_frames:
            early, late = slice(0, n_frames - abs(shift)), slice(abs(shift), n_frames)
            yield (tap, early, late) if shift > 0 else (tap, late, early)


class _DilatedConv(torch.autograd.Function):
    """Autograd would make a full-length copy for every shifted view."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        taps = taps_of(weight)
        ctx.save_for_backward(x, taps)
        ctx.dilation = dilation
        return convolve(x, taps, bias, dilation)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, taps = ctx.saved_tensors
        grad_x = torch.zeros_like(x)
        grad_weight, grad_bias = convolve_backward(grad_y, x, taps, ctx.dilation, add_to=grad_x)
        return grad_x, grad_weight, grad_bias, None
