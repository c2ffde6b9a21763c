import pytest
import torch
from torch import nn
from torch.testing import assert_close

from actline.segment.kernels import (
    BlockAttention,
    all_neighbours_at_once,
    dilated_conv,
    dropout_mask,
    neighbour_attention,
)
from benchmarks.plain.asformer import block_attention


def assert_same_with_gradients(found, expected, inputs):
    assert_close(found, expected)
    direction = torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(found, inputs, direction),
        torch.autograd.grad(expected, inputs, direction),
    )


@pytest.mark.parametrize("rate", [0.5, 0.1, 0.3, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    mask = dropout_mask(torch.empty(20_001, 64), rate)
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    dropped = (mask == 0).double()
    assert dropped.mean() == pytest.approx(rate, abs=0.0015)
    assert (dropped.mean(dim=0) - rate).abs().max() < 0.015  # no bit of a random word is stuck
    assert (dropped[:, 1:] * dropped[:, :-1]).mean() == pytest.approx(rate**2, abs=0.002)


@pytest.mark.parametrize("rate", [0.5, 0.1])
def test_dropout_follows_the_global_generator(rate):
    like = torch.empty(7, 33)
    torch.manual_seed(3)
    first, second = dropout_mask(like, rate), dropout_mask(like, rate)
    torch.manual_seed(3)
    assert torch.equal(dropout_mask(like, rate), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("time_major", [True, False])
@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 1), (3, 8), (3, 9), (7, 4)])
def test_dilated_conv_is_conv1d(kernel, dilation, time_major):
    conv = nn.Conv1d(4, 4, kernel, padding="same", dilation=dilation).double()
    x = (torch.randn(9, 4) if time_major else torch.randn(4, 9).T).double().requires_grad_()
    assert_same_with_gradients(dilated_conv(x, conv), conv(x.T).T, [x, *conv.parameters()])


@pytest.mark.parametrize("block", [2, 4, 8, 64, 128])
@pytest.mark.parametrize("n_frames", [1, 7, 128, 191, 192, 193, 600])
def test_block_attention_leaks_as_the_plain_one_does(block, n_frames):
    q, k, v = torch.randn(3, n_frames, 3, dtype=torch.float64)
    # Scores near log(1e-6) make the masked positions count for as much as the others.
    q[:, 0], k[:, 0] = 5, -5
    k[block // 2 - 1 :: 3 * block, 0] = 0
    inputs = [x.clone().requires_grad_() for x in (q, k, v)]
    found = BlockAttention(block, q.T)(*inputs)
    expected = block_attention(*(x.T[None] for x in inputs), block)[0].T
    assert_same_with_gradients(found, expected, inputs)
    assert_close(BlockAttention(block, q.T)(q, k, v), expected)  # in place, with no gradients


@pytest.mark.parametrize(("n_frames", "dilation"), [(1, 1), (9, 1), (9, 4), (40, 8)])
def test_neighbour_attention_is_the_same_for_accelerators(n_frames, dilation):
    qkv = torch.randn(12, n_frames, dtype=torch.float64, requires_grad=True)
    found = all_neighbours_at_once(qkv, 2 * dilation, dilation)
    assert_same_with_gradients(found, neighbour_attention(qkv, 5, dilation), [qkv])
