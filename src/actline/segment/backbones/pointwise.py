"""Convolutions of kernel 1 as matrix products, which read either memory order without a copy."""

import torch
from torch import Tensor, nn


def matrix(conv: nn.Conv1d) -> Tensor:
    """The weight as (out, in)."""
    return conv.weight.squeeze(2)


def bias(conv: nn.Conv1d) -> Tensor:
    assert conv.bias is not None
    return conv.bias


def on_rows(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Each frame is a row: (T, in) -> (T, out)."""
    return torch.addmm(bias(conv), x, matrix(conv).T)


def on_columns(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Each frame is a column: (in, T) -> (out, T)."""
    return torch.addmm(bias(conv)[:, None], matrix(conv), x)
