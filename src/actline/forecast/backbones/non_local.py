"""The non-local block of temporal aggregates: attention between feature channels, D × D."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class NonLocal(nn.Module):
    """Holds the layers, named as in the authors' checkpoints. `attend_all` runs them."""

    def __init__(
        self, n_spanning: int, n_recent: int, n_features: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.theta = _convolution(n_recent, width)
        self.phi, self.g = _convolution(n_spanning, width), _convolution(n_spanning, width)
        self.final_layers = nn.Sequential(
            nn.LayerNorm([width, n_features]),
            nn.ReLU(),
            _convolution(width, n_recent),
            nn.Dropout(dropout),
        )


def attend_all(blocks: Sequence[NonLocal], spanning: Tensor, recent: Tensor) -> Tensor:
    """I blocks at once, on one spanning set (B, K, D) and a recent set each (B, I, R, D).

    Each gives ReLU(recent + final_layers(g(spanning) · softmax(theta(recent)ᵀ phi(spanning))ᵀ)).
    """
    theta, theta_bias = _stacked([block.theta for block in blocks])  # (I, W, R), (I, W, 1)
    phi = torch.stack([block.phi.weight for block in blocks])[..., 0]  # (I, W, K)
    g, g_bias = _stacked([block.g for block in blocks])
    norm, norm_bias = _stacked([block.final_layers[0] for block in blocks])  # each (I, W, D)
    out, out_bias = _stacked([block.final_layers[2] for block in blocks])

    # The convolutions are linear, so attention can run over the K snippets, not the W channels:
    # phi moves to the queries, its bias cancels in the softmax, and g comes after.
    queries = recent.mT @ (theta.mT @ phi) + theta_bias.mT @ phi  # (B, I, D, K)
    keys = spanning.mT.contiguous()[:, None].expand_as(queries)
    attended = F.scaled_dot_product_attention(queries, keys, keys, scale=1.0)
    z = g @ attended.mT + g_bias  # (B, I, W, D)
    z = torch.addcmul(norm_bias, F.layer_norm(z, z.shape[2:]), norm).relu_()
    return (recent + blocks[0].final_layers[3](out @ z + out_bias)).relu_()


def _stacked(layers: Sequence[nn.Module]) -> tuple[Tensor, Tensor]:
    weights, biases = zip(*(layer.parameters() for layer in layers), strict=True)
    return torch.stack(weights).flatten(2), torch.atleast_3d(torch.stack(biases))


def _convolution(n_inputs: int, n_outputs: int) -> nn.Conv1d:
    layer = nn.Conv1d(n_inputs, n_outputs, 1)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
