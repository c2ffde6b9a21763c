"""MS-TCN (Abu Farha and Gall, CVPR 2019): stages of dilated convolutions, each refining the last.

Parameters have the names and shapes of the authors' checkpoints. Within a stage, activations are
one matrix (T·B, H) whose row t·B + b is frame t of recording b. A shift of d frames is then a
shift of d·B rows, which never crosses from one recording into another.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from actline.segment.backbones.dilated import convolve, convolve_backward, taps_of
from actline.segment.backbones.dropout import survivors
from actline.segment.backbones.exporting import exporting
from actline.segment.backbones.output import Output
from actline.segment.backbones.pointwise import bias, on_columns, on_rows
from actline.segment.precision import for_products
from actline.settings import Layers, Probability, Repeats, Width
from actline.training.devices import sent

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class MSTCN(nn.Module):
    def __init__(
        self,
        n_features: int,
        n_classes: int,
        *,
        n_stages: Repeats = 4,
        n_layers: Layers = 10,  # the dilation doubles with each: ten see 2,047 frames
        width: Width = 64,
        dropout: Probability = 0.5,
    ) -> None:
        super().__init__()
        self.stage1 = _Stage(n_features, n_classes, n_layers, width, dropout)
        self.stages = nn.ModuleList(
            _Stage(n_classes, n_classes, n_layers, width, dropout) for _ in range(n_stages - 1)
        )

    @property
    def classifier(self) -> nn.Conv1d:
        """The last stage's output layer."""
        last = [self.stage1, *self.stages][-1]
        assert isinstance(last, _Stage)
        return last.conv_out

    def forward(self, features: Tensor, valid: Tensor | None = None) -> Output:
        """features (B, D, T); valid (B, T) is False in the padding at a recording's end."""
        logits, embedding = self.stage1(features, valid)
        by_stage = [logits]
        for stage in self.stages:
            logits, embedding = stage(logits.softmax(dim=1), valid)
            by_stage.append(logits)
        return Output(torch.stack(by_stage), embedding)


class _Stage(nn.Module):
    def __init__(
        self, n_inputs: int, n_classes: int, n_layers: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.conv_1x1 = nn.Conv1d(n_inputs, width, 1)
        self.layers = nn.ModuleList(_Layer(width, 2**i, dropout) for i in range(n_layers))
        self.conv_out = nn.Conv1d(width, n_classes, 1)

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """x (B, inputs, T) -> logits (B, C, T), embedding (B, H, T)."""
        if exporting():
            return self._with_standard_operators(x, valid)
        n_recordings, _, n_frames = x.shape
        h = torch.stack([on_rows(one.T, self.conv_1x1) for one in x], dim=1).flatten(0, 1)
        keep = None
        if valid is not None:
            keep = sent(valid, x.device).T.reshape(-1, 1).to(torch.uint8)  # (T·B, 1)
            h = h * keep  # the layers add nothing to the padding, so it stays zero
        for layer in self.layers:
            h = layer(h, n_recordings, keep)
        logits = on_columns(h.T, self.conv_out)  # (C, T·B): a softmax is faster this way round
        return (
            logits.view(-1, n_frames, n_recordings).permute(2, 0, 1),
            h.view(n_frames, n_recordings, -1).permute(1, 2, 0),
        )

    def _with_standard_operators(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        h = self.conv_1x1(x)  # (B, H, T)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            h = h if valid is None else h * valid[:, None]
            h = h + layer.conv_1x1(layer.conv_dilated(h).relu())
        return self.conv_out(h), h


class _Layer(nn.Module):
    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.conv_dilated = nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation)
        self.conv_1x1 = nn.Conv1d(width, width, 1)
        self.dropout = dropout

    def forward(self, h: Tensor, n_recordings: int, keep: Tensor | None) -> Tensor:
        """h (T·B, H), keep (T·B, 1) -> (T·B, H)."""
        mask, scale = keep, 1.0
        if self.training and self.dropout:
            mask, scale = survivors(h, self.dropout), 1 / (1 - self.dropout)
            if keep is not None:
                mask *= keep
        dilated, mix = self.conv_dilated, self.conv_1x1
        shift = dilated.dilation[0] * n_recordings
        operands = for_products(h, dilated.weight, bias(dilated), mix.weight, bias(mix))
        return _Residual.apply(*operands, mask, scale, shift)


class _Residual(torch.autograd.Function):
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
        taps, mix = taps_of(dilated_weight), mix_weight.squeeze(2)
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
