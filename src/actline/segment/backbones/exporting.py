"""The switch from the fast code to standard operators, for tracing with a free time axis."""

import torch


def exporting() -> bool:
    """Whether a graph is being recorded, as for ONNX.

    The fast code branches on the number of frames, which would fix that number in the graph.
    """
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]
