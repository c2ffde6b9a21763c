"""The fast paths of the segmentation networks.

Each computes what the plain code in its model's file does, and tests hold the two equal. Nothing
here is needed to understand a method. `devices.plain_operators` switches them off.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from actline.devices import at_least_float32, cast_for_matmul, to_device, use_fast_paths

# --- Dropout masks that cost less than the layers they are applied to.
#
# On a CPU, PyTorch draws a whole random number for each element, which at our widths takes longer
# than a matrix product. Here an element takes one random bit at a rate of 0.5, and 16 at any other.


_LEVELS = 2**16


def draw_keep_mask(like: Tensor, rate: float) -> Tensor:
    """Bytes in the shape of `like`: 0 with probability `rate`, and otherwise 1.

    All the randomness comes from torch's global generator.
    """
    if like.device.type != "cpu":
        return like.new_empty(like.shape, dtype=torch.uint8).bernoulli_(1 - rate)
    size = like.numel()
    if rate == 0.5:
        words = torch.empty(math.ceil(size / 64), dtype=torch.int64, device="cpu")
        keep = np.unpackbits(words.random_(-(2**63), None).numpy().view(np.uint8), count=size)
    else:
        # Seeding a faster generator pays off when there are 16 times as many bits to draw.
        stream = np.random.SFC64(int(torch.randint(2**63 - 1, (), device="cpu")))
        levels = stream.random_raw(math.ceil(size / 4)).view(np.uint16)[:size]
        keep = (levels >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8)
    return torch.from_numpy(keep).view(like.shape)


def dropout_mask(like: Tensor, rate: float) -> Tensor:
    """The factor that dropout applies to each element: 0, or 1 / (1 − rate)."""
    return draw_keep_mask(like, rate).to(like.dtype).mul_(1 / (1 - rate))


def dropout(x: Tensor, rate: float) -> Tensor:
    return x * dropout_mask(x, rate) if rate else x


# --- Convolutions of kernel 1 as matrix products, which read either memory order without a copy.


def get_matrix(conv: nn.Conv1d) -> Tensor:
    """The weight as (out, in)."""
    return conv.weight.squeeze(2)


def get_bias(conv: nn.Conv1d) -> Tensor:
    assert conv.bias is not None
    return conv.bias


def conv1x1_rows(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Each frame is a row: (T, in) -> (T, out)."""
    return torch.addmm(get_bias(conv), x, get_matrix(conv).T)


def conv1x1_columns(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Each frame is a column: (in, T) -> (out, T)."""
    return torch.addmm(get_bias(conv)[:, None], get_matrix(conv), x)


# --- A dilated convolution as one matrix product for each tap, on shifted views of its input.
#
# Nothing is padded or unfolded, and a tap that reaches past the recording costs nothing. T frames,
# H width (the same in and out), K taps.


def dilated_conv(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """What `conv` gives with "same" padding, for x (T, H) in either memory order -> (T, H)."""
    if not use_fast_paths():
        return conv(x.T[None])[0].T
    x, weight, bias = cast_for_matmul(x, conv.weight, get_bias(conv))
    if not torch.is_grad_enabled():
        return convolve(x, split_taps(weight), bias, conv.dilation[0])
    return _DilatedConv.apply(x, weight, bias, conv.dilation[0])


def split_taps(weight: Tensor) -> Tensor:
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
    return _overlap_rows(n_frames, [(tap - n_taps // 2) * dilation for tap in range(n_taps)])


def _overlap_rows(n_frames: int, shifts: Sequence[int]) -> Iterator[tuple[int, slice, slice]]:
    for tap, shift in enumerate(shifts):
        if abs(shift) < n_frames:
            early, late = slice(0, n_frames - abs(shift)), slice(abs(shift), n_frames)
            yield (tap, early, late) if shift > 0 else (tap, late, early)


class _DilatedConv(torch.autograd.Function):
    """Autograd would make a full-length copy for every shifted view."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        taps = split_taps(weight)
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


# --- MS-TCN's stages.
#
# Activations are one matrix (T·B, H) whose row t·B + b is frame t of recording b. A shift of d
# frames is then a shift of d·B rows, which never crosses from one recording into another.


_relu_backward = torch.ops.aten.threshold_backward.grad_input


def run_mstcn_stage(stage: Any, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
    """Compute what `mstcn.Stage` does: x (B, inputs, T) -> logits (B, C, T), h (B, H, T)."""
    n_recordings, _, n_frames = x.shape
    h = torch.stack([conv1x1_rows(one.T, stage.conv_1x1) for one in x], dim=1).flatten(0, 1)
    keep = None
    if valid is not None:
        keep = to_device(valid, x.device).T.reshape(-1, 1).to(torch.uint8)  # (T·B, 1)
        h = h * keep  # the layers add nothing to the padding, so it stays zero
    for layer in stage.layers:
        mask, scale = keep, 1.0
        if layer.training and (rate := layer.dropout.p):
            mask, scale = draw_keep_mask(h, rate), 1 / (1 - rate)
            if keep is not None:
                mask *= keep
        dilated, mix = layer.conv_dilated, layer.conv_1x1
        operands = cast_for_matmul(h, dilated.weight, dilated.bias, mix.weight, mix.bias)
        h = _MSTCNLayer.apply(*operands, mask, scale, dilated.dilation[0] * n_recordings)
    logits = conv1x1_columns(h.T, stage.conv_out)  # (C, T·B): a softmax is faster this way round
    return (
        logits.view(-1, n_frames, n_recordings).permute(2, 0, 1),
        h.view(n_frames, n_recordings, -1).permute(1, 2, 0),
    )


class _MSTCNLayer(torch.autograd.Function):
    """h + scale · mask · mix(relu(dilated(h))) as one node, so that both passes work in place.

    The mask is kept as bytes: on long recordings, claiming fresh memory is a large part of a step.
    """

    @staticmethod
    def forward(
        ctx: Any,
        h: Tensor,
        dilated_weight: Tensor,
        dilated_bias: Tensor,
        mix_weight: Tensor,
        mix_bias: Tensor,
        mask: Tensor | None,
        scale: float,
        shift: int,
    ) -> Tensor:
        taps, mix = split_taps(dilated_weight), mix_weight.squeeze(2)
        hidden = convolve(h, taps, dilated_bias, shift).relu_()
        ctx.save_for_backward(h, hidden, taps, mix, mask)
        ctx.scale, ctx.shift = scale, shift
        if mask is None:
            return (h + mix_bias).addmm_(hidden, mix.T)
        update = torch.addmm(mix_bias, hidden, mix.T)
        return torch.addcmul(h, update, mask, value=scale, out=update)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, hidden, taps, mix, mask = ctx.saved_tensors
        buffer = h.new_empty(h.shape)
        if mask is None:
            grad_update = buffer.copy_(grad)
        else:
            grad_update = buffer.copy_(mask).mul_(grad).mul_(ctx.scale)
        grad_mix = (grad_update.T @ hidden).unsqueeze(2), grad_update.sum(dim=0)
        grad_hidden = grad_update @ mix
        _relu_backward(grad_hidden, hidden, 0, grad_input=grad_hidden)
        grad_h = buffer.copy_(grad)
        grad_dilated = convolve_backward(grad_hidden, h, taps, ctx.shift, add_to=grad_h)
        return grad_h, *grad_dilated, *grad_mix, None, None, None


# --- ASFormer's attention, in tiles. `asformer.attend_in_blocks` defines what it computes.


ATTENTION_LEAK = 1e-6
_SMALLEST_TILE = 8  # below this, starting a matrix product costs more than doing it
_WIDE = 128  # from here on, the scores of all blocks would not fit in a CPU's cache


class BlockAttention:
    """Attention over one recording, in blocks of 2 frames or more. Stages share its masks."""

    def __init__(self, block: int, like: Tensor) -> None:
        """`like` (..., T) gives the length, the type and the device."""
        self.tile = max(block, _SMALLEST_TILE)  # the queries of one product: one block or several
        self.bias, self.gives_value = _tile_masks(block, self.tile, like)
        in_groups = block >= _WIDE and like.is_cpu
        self.groups = _group_blocks(block, like) if in_groups else None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """q, k, v (T, A) -> (T, A)."""
        n_tiles = self.bias.shape[0]
        k, v = (
            _cut_windows(k, n_tiles, self.tile),
            _cut_windows(v, n_tiles, self.tile),
        )  # (N, 2·tile, A)
        return self._narrow(q, k, v) if self.groups is None else self._wide(q, k, v, self.groups)

    def _narrow(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """One batched product over the N tiles."""
        n_frames, width = q.shape
        n_tiles = k.shape[0]
        if n_frames % self.tile:
            q = F.pad(q, (0, 0, 0, n_tiles * self.tile - n_frames))
        q = q.reshape(n_tiles, self.tile, width)
        # (N, tile, 2·tile)
        scores = torch.baddbmm(self.bias, q, k.transpose(1, 2), alpha=width**-0.5)
        if scores.requires_grad:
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


def _group_blocks(block: int, like: Tensor) -> list[_Group]:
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
        bias[0, 0] = math.log(ATTENTION_LEAK * before) if before else 0
        bias[0, -1] = math.log(ATTENTION_LEAK * n_last)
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
    starts = torch.arange(n_tiles, device=device) * tile
    frames = starts[:, None, None] + keys  # (N, 1, 2·tile)
    leaks = (frames < 0) | (frames >= n_frames) | (keys == last)
    bias = leaks.to(like.dtype) * math.log(ATTENTION_LEAK)
    outside = (keys < first) | (keys > last)
    return bias.masked_fill(outside, -math.inf), (keys != last).to(like.dtype)


def _cut_windows(x: Tensor, n_tiles: int, tile: int) -> Tensor:
    """(T, A) -> (N, 2·tile, A): each tile with half a tile on either side, zero outside."""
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


# --- ASFormer's stages, on one recording, with activations (T, H).


_EPSILON = 1e-5
_LONGEST_FUSED = 4096  # frames; the fused normalisation's running sums lose digits with length


def run_asformer(stages: Sequence[Any], features: Tensor) -> tuple[Tensor, Tensor]:
    """Compute what `ASFormer` does: features (D, T) -> logits (S, C, T), embedding (H, T)."""
    n_layers = len(stages[0].layers)
    # In the first layer a block is one frame, which attends only to itself.
    attentions = [BlockAttention(2**i, features) if i else None for i in range(n_layers)]
    by_stage: list[Tensor] = []
    previous = None
    for stage in stages:
        x = by_stage[-1].softmax(dim=0) if by_stage else features
        weight = get_matrix(stage.conv_1x1)
        if stage.training and (rate := stage.channel_dropout.p):
            # Dropping a feature's weights drops the feature, without a copy of the recording.
            weight = weight * dropout_mask(weight[0], rate)
        h = torch.addmm(get_bias(stage.conv_1x1), x.T, weight.T)
        matrices = _fold_matrices(stage.layers, stage.layers[0].alpha)
        for layer, attention, own in zip(stage.layers, attentions, matrices, strict=True):
            h = _run_asformer_layer(layer, h, previous, attention, own)
        by_stage.append(conv1x1_columns(h.T, stage.conv_out))
        previous = h
    return torch.stack(by_stage), h.T


class _Matrices(NamedTuple):
    """A layer's convolutions of kernel 1, as matrices (in, out). A is the attention's width."""

    query_key: Tensor  # (H, 2A)
    query_key_bias: Tensor
    value: Tensor  # (H, A)
    value_bias: Tensor
    mix: Tensor  # (H, H)
    mix_attended: Tensor  # (A, H)
    mix_bias: Tensor


def _fold_matrices(layers: nn.ModuleList, alpha: float) -> list[_Matrices]:
    """Prepared for all L layers at once, as such small operations cost mostly their overhead."""

    def stack(name: str) -> tuple[Tensor, Tensor]:
        convs = list(map(attrgetter(name), layers))
        weights = torch.stack([conv.weight for conv in convs]).squeeze(3).transpose(1, 2)
        return weights, torch.stack([conv.bias for conv in convs])[:, None]  # (L, in or 1, out)

    query, key = stack("att_layer.query_conv"), stack("att_layer.key_conv")
    (widen, widen_bias), (mix, mix_bias) = stack("att_layer.conv_out"), stack("conv_1x1")
    # mix(u + α·widen(attended)), with the two matrices multiplied first: one pass less over time.
    fields = (
        *(torch.cat(pair, dim=2) for pair in zip(query, key, strict=True)),
        *stack("att_layer.value_conv"),
        mix,
        torch.bmm(alpha * widen, mix),
        torch.baddbmm(mix_bias, widen_bias, mix, alpha=alpha),
    )
    return [_Matrices(*one) for one in zip(*(field.unbind() for field in fields), strict=True)]


def _run_asformer_layer(
    layer: Any, h: Tensor, previous: Tensor | None, attention: "BlockAttention | None", m: _Matrices
) -> Tensor:
    u = dilated_conv(h, layer.feed_forward["layer"][0]).relu_()
    normalised = instance_norm(u) if len(u) > _LONGEST_FUSED else _fused_instance_norm(u)
    attended = torch.addmm(m.value_bias, normalised if previous is None else previous, m.value)
    if attention is not None:
        q, k = torch.addmm(m.query_key_bias, normalised, m.query_key).chunk(2, dim=1)
        attended = attention(q, k, attended)  # (T, A)
    update = torch.addmm(m.mix_bias, u, m.mix).addmm_(attended.relu(), m.mix_attended)
    if layer.training and (rate := layer.dropout.p):
        return torch.addcmul(h, update, dropout_mask(h, rate))
    return update.add_(h)


def instance_norm(x: Tensor, dim: int = 0) -> Tensor:
    """Give each channel a mean of 0 and a variance of 1 over time, which is the axis `dim`."""
    x = at_least_float32(x)
    centred = x - x.mean(dim=dim, keepdim=True)
    return centred * (centred.square().mean(dim=dim, keepdim=True) + _EPSILON).rsqrt()


def _fused_instance_norm(x: Tensor) -> Tensor:
    # This is batch normalisation with frames as the batch. Unlike its wrapper in nn.functional,
    # it takes a single frame.
    return torch.native_batch_norm(x, None, None, None, None, True, 0.0, _EPSILON)[0]


# --- DiffAct's attention: each frame attends to the K frames that its dilated convolution reads.
#
# With so few keys there is no matrix product to be had. The work is elementwise, on shifted views
# of (H, T) tensors, in which time is contiguous and so every sum is vectorised.


def neighbour_attention(qkv: Tensor, kernel: int, dilation: int) -> Tensor:
    """Queries, keys and values, stacked as (3H, T) -> (H, T)."""
    n_each_side = min(kernel // 2, (qkv.shape[1] - 1) // dilation)  # the others reach no frame
    attend = (
        _NeighbourAttention.apply if qkv.is_cpu and use_fast_paths() else all_neighbours_at_once
    )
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


# --- The default network's members.
#
# Activations are (M, N·B, H), and row n·B + b is token n of recording b, as for MS-TCN's stages.


def run_members(members: Any, x: Tensor, *, is_causal: bool) -> tuple[Tensor, Tensor]:
    """Compute what `spliced.Members` does, where there is no padding and no stream."""
    n_recordings, n_tokens, _ = x.shape
    project, out = members.project, members.out
    rows = x.transpose(0, 1).flatten(0, 1).expand(len(project.weight), -1, -1)
    h = torch.baddbmm(project.bias, rows, project.weight)
    for layer in members.layers:
        shifts = [(tap - is_causal) * layer.dilation * n_recordings for tap in (-1, 0, 1)]
        dilated, mix = layer.dilated, layer.mix
        operands = cast_for_matmul(h, dilated.weight, dilated.bias, mix.weight, mix.bias)
        h = _MemberLayer.apply(*operands, shifts)
    h = F.layer_norm(h, h.shape[-1:])
    logits = torch.baddbmm(out.bias.mT, out.weight.mT, h.mT)  # (M, C, N·B), for a fast softmax
    shape = n_tokens, n_recordings
    return logits.unflatten(2, shape).permute(0, 3, 2, 1), h.unflatten(1, shape).transpose(1, 2)


class _MemberLayer(torch.autograd.Function):
    """h + mix(relu(dilated(h))) as one node, with a product for each tap on shifted views."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, taps: Tensor, bias: Tensor, mix: Tensor, mix_bias: Tensor, shifts: Any
    ) -> Tensor:
        taps, hidden = taps.unflatten(1, (3, -1)), torch.empty_like(h).copy_(bias)
        ctx.overlaps = list(_overlap_rows(h.shape[1], shifts))
        for tap, written, read in ctx.overlaps:
            hidden[:, written].baddbmm_(h[:, read], taps[:, tap])
        ctx.save_for_backward(h, hidden.relu_(), taps, mix)
        return (h + mix_bias).baddbmm_(hidden, mix)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, hidden, taps, mix = ctx.saved_tensors
        grad_mix = hidden.mT @ grad, grad.sum(dim=1, keepdim=True)
        grad_hidden = grad @ mix.mT
        _relu_backward(grad_hidden, hidden, 0, grad_input=grad_hidden)
        grad_h, grad_taps = grad.clone(), torch.zeros_like(taps)
        for tap, written, read in ctx.overlaps:
            grad_h[:, read].baddbmm_(grad_hidden[:, written], taps[:, tap].mT)
            grad_taps[:, tap] = h[:, read].mT @ grad_hidden[:, written]
        grad_dilated = grad_taps.flatten(1, 2), grad_hidden.sum(dim=1, keepdim=True)
        return grad_h, *grad_dilated, *grad_mix, None
