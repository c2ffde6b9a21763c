"""Overlapping windows, in which a recording of any length is read in bounded memory."""

from typing import NamedTuple

from torch import nn

from actline.segment.backbones.causal import Causal
from actline.segment.backbones.ensemble import Ensemble

# All that MS-TCN, and the ensemble in its steps, can see to either side.
_MARGIN_INPUTS, _MARGIN_STEPS = 4096, 160
_MARGINS_IN_A_WINDOW = 12


class Window(NamedTuple):
    read: slice  # of the recording's frames
    kept: slice  # of those read: the rest are context, and are labelled by a neighbour


def windows(n_frames: int, network: nn.Module, stride: int) -> list[Window]:
    """Each starts on a step of the network, so that frames are pooled as in one piece."""
    step = network.frames_per_step if isinstance(network, Ensemble | Causal) else 1
    margin = stride * step * max(_MARGIN_STEPS, -(-_MARGIN_INPUTS // step))
    size, found = _MARGINS_IN_A_WINDOW * margin, []
    for start in range(0, max(n_frames - 2 * margin, 1), size - 2 * margin):
        end = min(start + size, n_frames)
        kept = slice(margin if start else 0, size - margin if end < n_frames else end - start)
        found.append(Window(slice(start, end), kept))
    return found
