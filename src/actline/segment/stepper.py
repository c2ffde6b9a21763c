"""The default causal network, one token at a time: the fast path of a live update.

A token needs microseconds of arithmetic, so PyTorch's cost for each operator would be nearly all of
an update. This computes what `CausalSplicedEnsemble.advance` does in NumPy, in buffers that are
allocated once, with each local mean as a running sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from actline.segment.spliced import CausalSplicedEnsemble

Floats = NDArray[Any]


class Stepper:
    def __init__(self, network: CausalSplicedEnsemble) -> None:
        self._network, self._n_tokens = network, 0
        self._mean, self._scale = _to_array(network.mean), _to_array(network.scale)
        members, linear = network.members, network.linear
        self._project, self._out = _unpack(members.project), _unpack(members.out)
        n_members, n_inputs, width = members.project.weight.shape
        self._layers = [
            (
                np.zeros((n_members, 2 * layer.dilation + 1, width), np.float32),  # a ring
                *_unpack(layer.dilated),
                *_unpack(layer.mix),
            )
            for layer in members.each_layer()
        ]
        if network.filters is not None:
            self._filters = _to_array(network.filters.weight.flatten(1).T)
            self._filter_bias = _to_array(network.filters.get_parameter("bias"))
            self._frames = np.zeros((2 * network.hop, len(self._mean)), np.float32)
        self._previous: Floats | None = None
        self._level = _RunningMean(network.radius, n_inputs // 2)

        self._linear = {name: _to_array(tensor) for name, tensor in linear.named_buffers()}
        self._linear["squares"] = self._linear["centres"] ** 2
        n_classes, n_features = linear.centres.shape
        radius = int(linear.constants["linear_radius"])
        self._moments = _RunningMean(radius, 2 * n_features + n_classes)

    def advance(self, frames: Floats) -> tuple[Floats, Floats]:
        """One token's frames (n, D) -> its logits (C,) and its embedding (M·H + C,)."""
        network = self._network
        x = (frames - self._mean) / self._scale
        if network.pool > 1:
            x = x.reshape(-1, network.pool, x.shape[1]).sum(axis=1) / network.pool
        token = x[0] if network.filters is None else self._filter(x)
        in_context, hidden = self._run_members(self._add_contrast(token))
        probs = np.exp(in_context - in_context.max())
        alone, share = (
            self._run_linear(token[-x.shape[1] :], probs / probs.sum()),
            network.linear_share,
        )
        self._n_tokens += 1
        return (1 - share) * in_context + share * alone, np.concatenate([hidden, alone])

    def _filter(self, x: Floats) -> Floats:
        hop, joined = self._network.hop, np.concatenate([self._frames, x])
        self._frames = joined[len(x) :]
        windows = np.stack([joined[at : at + 3 * hop].T.ravel() for at in range(0, len(x), hop)])
        responses = np.maximum(windows @ self._filters + self._filter_bias, 0)
        return np.concatenate([responses.mean(axis=0), x.mean(axis=0)])

    def _add_contrast(self, token: Floats) -> Floats:
        constants = self._network.constants
        token = constants["soft_limit"] * np.tanh(token / constants["soft_limit"])
        previous, self._previous = token if self._previous is None else self._previous, token
        change = constants["change_gain"] * np.abs(token - previous)
        level = constants["spliced_level_removed"] * self._network.distrust
        return np.concatenate([token - level * self._level.add(token), change])

    def _run_members(self, x: Floats) -> tuple[Floats, Floats]:
        weight, bias = self._project
        h, now = x[None, None] @ weight + bias, self._n_tokens  # (M, 1, H)
        for ring, dilated, dilated_bias, mix, mix_bias in self._layers:
            size = ring.shape[1]
            ring[:, now % size] = h[:, 0]
            taps = ring.take(((now + 1) % size, (now - size // 2) % size, now % size), axis=1)
            h = (
                h
                + np.maximum(taps.reshape(len(h), 1, -1) @ dilated + dilated_bias, 0) @ mix
                + mix_bias
            )
        h -= h.sum(axis=2, keepdims=True) / h.shape[2]
        h /= np.sqrt(h @ h.transpose(0, 2, 1) / h.shape[2] + 1e-5)
        weight, bias = self._out
        return (h @ weight + bias).sum(axis=0)[0] / len(h), h.ravel()

    def _run_linear(self, x: Floats, probs: Floats) -> Floats:
        own, constants, width = self._linear, self._network.linear.constants, len(x)
        least_kept, least = constants["explained_kept"], constants["least_variance"]
        moments = self._moments.add(np.concatenate([x, x * x, probs]))
        mean, squares, shares = moments[:width], moments[width : 2 * width], moments[2 * width :]
        kept = least_kept + (1 - least_kept) * float(shares @ shares)
        explained = shares @ own["centres"]
        between = np.maximum(shares @ own["squares"] - explained * explained, 0)
        expected = own["variances"][0] + kept * between + (1 - kept) * own["variances"][1]
        gain = np.sqrt((expected + least) / (np.maximum(squares - mean * mean, 0) + least))
        x = gain * (x - mean) + kept * explained
        return x @ own["weight"] / np.sqrt(x @ x / width + 1e-3) + own["bias"]


class _RunningMean:
    """The mean of the last 2 · radius + 1 rows, or of all while there are fewer."""

    def __init__(self, radius: int, width: int) -> None:
        self._rows, self._total = np.zeros((2 * radius + 1, width), np.float32), np.zeros(width)
        self._since_lap, self._n_rows = np.zeros(width), 0

    def add(self, row: Floats) -> Floats:
        at = self._n_rows % len(self._rows)
        self._total -= self._rows[at]
        self._total += row
        self._since_lap += row
        self._rows[at], self._n_rows = row, self._n_rows + 1
        if at + 1 == len(self._rows):  # so that the rounding of a huge value leaves with it
            self._total, self._since_lap = self._since_lap, np.zeros_like(self._total)
        return (self._total / min(self._n_rows, len(self._rows))).astype(np.float32)


def _to_array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.detach().float().cpu().numpy())


def _unpack(layer: Any) -> tuple[Floats, Floats]:
    return _to_array(layer.weight), _to_array(layer.bias)
