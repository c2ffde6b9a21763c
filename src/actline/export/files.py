"""Writes a model's ONNX files, each only after onnxruntime has agreed with PyTorch."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from actline._version import __version__
from actline.errors import ActlineError, InputError
from actline.export.graphs import Graph, PlannerGraph, SegmenterGraph
from actline.extras import require
from actline.files import write_bytes
from actline.forecast.forecaster import Forecaster
from actline.segment.segmenter import Segmenter
from actline.training.seeds import seeded

FORMAT_VERSION = 1

_OPSET = 18
_TRACED_LENGTH, _CHECKED_LENGTH = 100, 237


def export(model: Segmenter | Forecaster, path: Path) -> list[dict[str, Any]]:
    """From a model on the CPU; a forecaster's segmenter goes beside it. Describes each file."""
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx. Give a name such as steps.onnx.")
    graphs: dict[Path, Graph] = {}
    if isinstance(model, Segmenter):
        graphs[path] = SegmenterGraph(model)
    else:
        graphs[path] = PlannerGraph(model)
        if model.segmenter is not None:
            graphs[path.with_suffix(".segmenter.onnx")] = SegmenterGraph(model.segmenter)
    for library in ("onnx", "onnxruntime"):
        require(library, "Exporting")
    with seeded(torch.device("cpu"), 0, "export"), torch.no_grad():
        contents = {file: _checked(graph, _traced(graph.eval())) for file, graph in graphs.items()}
    for file, content in contents.items():
        write_bytes(file, content)
    return [
        {"path": str(file), "inputs": list(g.inputs), "outputs": list(g.outputs), **_metadata(g)}
        for file, g in graphs.items()
    ]


def _metadata(graph: Graph) -> dict[str, Any]:
    card = graph.card
    return {
        "format_version": FORMAT_VERSION,
        "actline_version": __version__,
        "classes": card.classes,
        "background": [name for name in card.classes if name in card.background],
        "fps": card.fps,
        **graph.facts,
    }


def _traced(graph: Graph) -> bytes:
    import onnx

    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what tracing may have fixed; `_checked` finds out
        torch.onnx.export(
            graph,
            graph.example(_TRACED_LENGTH),
            file,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_axes=graph.inputs | graph.outputs,
            opset_version=_OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    stated = {name: json.dumps(value) for name, value in _metadata(graph).items()}
    onnx.helper.set_model_props(model, stated)
    return model.SerializeToString()


def _checked(graph: Graph, content: bytes) -> bytes:
    import onnxruntime

    inputs = graph.example(_CHECKED_LENGTH)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    found = session.run(None, {n: x.numpy() for n, x in zip(graph.inputs, inputs, strict=True)})
    wanted = graph(*inputs)
    for ours, theirs in zip(wanted if isinstance(wanted, tuple) else [wanted], found, strict=True):
        tolerance = 1e-2 * float(ours.abs().max())
        if ours.shape != theirs.shape or not np.allclose(theirs, ours.numpy(), atol=tolerance):
            raise ActlineError(
                "onnxruntime and PyTorch disagree on the exported network, so nothing was "
                f"written. Try other versions than torch {torch.__version__} and onnxruntime "
                f"{onnxruntime.__version__}."
            )
    return content
