"""Writes a model as ONNX files, each only after onnxruntime has agreed with PyTorch."""

import copy
import io
import json
import warnings
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from actline._version import __version__
from actline.data.metadata import UNKNOWN_END, ModelMetadata
from actline.devices import seed_block
from actline.errors import ActlineError, InputError, notice
from actline.extras import require
from actline.files import StrPath, user_path, write_bytes
from actline.forecast.fitting import FittedForecaster
from actline.forecast.forecaster import Forecaster
from actline.forecast.planner_network import PlannerNetwork
from actline.runs.load import open_model
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import Segmenter
from actline.segment.tokens import TokenNetwork

# --- Each exportable network behind inputs and outputs that need no knowledge of actline.


_EXPORTABLE = ("spliced", "ensemble", "mstcn", "asformer")


class Graph(nn.Module):
    # Each tensor's name, and the names of its free axes.
    inputs: ClassVar[dict[str, dict[int, str]]]
    outputs: ClassVar[dict[str, dict[int, str]]]
    metadata: ModelMetadata
    facts: dict[str, Any]  # for the metadata

    def example(self, length: int) -> tuple[Tensor, ...]:
        raise NotImplementedError


class SegmenterGraph(Graph):
    inputs: ClassVar = {"features": {2: "frames"}}
    outputs: ClassVar = {"logits": {2: "frames"}}

    def __init__(self, segmenter: FittedSegmenter) -> None:
        super().__init__()
        settings, self.metadata = segmenter.settings, segmenter.metadata
        if settings.model not in _EXPORTABLE:
            raise InputError(
                f"A {settings.model} model can't be exported. Train the default segmenter, "
                "or one with `model='mstcn'` or asformer."
            )
        self.network, self.stride = segmenter.network, settings.stride
        self.facts = {
            "kind": "segmenter",
            "causal": settings.causal,
            "feature_names": self.metadata.feature_names,
            "extractor": self.metadata.extraction and self.metadata.extraction["extractor"],
        }

    def forward(self, features: Tensor) -> Tensor:
        """(1, D, T) -> (1, C, T)."""
        logits = self.network(features[..., :: self.stride]).logits[-1]
        if self.stride == 1:
            return logits
        return logits[..., torch.arange(features.shape[2]) // self.stride]

    def example(self, length: int) -> tuple[Tensor, ...]:
        assert self.metadata.feature_width is not None
        noise = torch.randn(1, self.metadata.feature_width, length)
        if isinstance(network := self.network, TokenNetwork):  # at the scale of its own features
            return (network.mean[:, None] + noise * network.scale.nan_to_num(posinf=0)[:, None],)
        return (noise,)


class PlannerGraph(Graph):
    inputs: ClassVar = {"labels": {0: "steps"}, "durations": {0: "steps"}, "times": {0: "times"}}
    outputs: ClassVar = {"future": {0: "times"}, "next": {}, "step_remaining": {}, "remaining": {}}

    def __init__(self, forecaster: FittedForecaster) -> None:
        super().__init__()
        if not isinstance(network := forecaster.network, PlannerNetwork):
            raise InputError(
                f"A {forecaster.settings.model} forecaster can't be exported. Train the default "
                "one, with no `model`, `supervision` or `attention`."
            )
        self.network, self.metadata = network, forecaster.metadata
        if set(self.metadata.work_ends.values()) == {UNKNOWN_END}:
            notice(
                "No training recording was labelled to its end, so ignore the output `remaining`."
            )
        self.unit = self.metadata.mean_length / (self.metadata.fps or 1)
        self.is_recognised = forecaster.segmenter is not None
        self.facts = {
            "kind": "forecaster",
            "time_unit": "seconds" if self.metadata.fps else "frames",
        }

    def forward(self, labels: Tensor, durations: Tensor, times: Tensor) -> tuple[Tensor, ...]:
        """(S,), (S,), (K,) -> probabilities (K, C + 1) and (C + 1,), and two intervals (3,)."""
        context = torch.tensor([[0.0, self.is_recognised, 0.0]])
        answer = self.network(
            labels[None], durations[None] / self.unit, context, times[None] / self.unit
        )
        remaining = self.network.unsquash(answer.remaining[0]) * self.unit
        return answer.future[0].softmax(1), answer.next[0].softmax(0), remaining[0], remaining[1]

    def example(self, length: int) -> tuple[Tensor, ...]:
        n = length // 20 + 1
        labels = torch.randint(len(self.metadata.classes), (n,))
        return labels, torch.rand(n) * self.unit / n, torch.rand(n + 2) * self.unit


# --- Writes a model's ONNX files, each only after onnxruntime has agreed with PyTorch.


FORMAT_VERSION = 1

_OPSET = 18
_TRACED_LENGTH, _CHECKED_LENGTH = 100, 237


def export(
    model: Segmenter | Forecaster | StrPath, output: StrPath, *, fold: int | None = None
) -> list[dict[str, Any]]:
    """Write a model's network as an ONNX file, for runtimes that have no PyTorch.

    It needs the extra `onnx`. A forecaster's segmenter goes into a second file beside it.

    Args:
        model: A trained model, a model folder or a run.
        output: The file to write, whose name must end in `.onnx`.
        fold: Which fold's model to take from a run, as for `load`.

    Returns:
        A description of each file: its `path`, `inputs`, `outputs`, `classes` and `fps`.

    Example:
        `actline.export("steps", "steps.onnx")`
    """
    fitted, path = open_model(model, fold=fold, device="cpu").fitted, user_path(output)
    if fitted.device.type != "cpu":
        fitted = copy.deepcopy(fitted)  # the caller's stays where it is
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx. Give a name such as steps.onnx.")
    graphs: dict[Path, Graph] = {}
    if isinstance(fitted, FittedSegmenter):
        graphs[path] = SegmenterGraph(fitted)
    else:
        graphs[path] = PlannerGraph(fitted)
        if fitted.segmenter is not None:
            graphs[path.with_suffix(".segmenter.onnx")] = SegmenterGraph(fitted.segmenter)
    for library in ("onnx", "onnxruntime"):
        require(library, "Exporting")
    with seed_block(torch.device("cpu"), 0, "export"), torch.no_grad():
        contents = {
            file: _check_graph(graph, _trace(graph.cpu().eval())) for file, graph in graphs.items()
        }
    for file, content in contents.items():
        write_bytes(file, content)
    return [
        {
            "path": str(file),
            "inputs": list(g.inputs),
            "outputs": list(g.outputs),
            **_describe_graph(g),
        }
        for file, g in graphs.items()
    ]


def _describe_graph(graph: Graph) -> dict[str, Any]:
    metadata = graph.metadata
    return {
        "format_version": FORMAT_VERSION,
        "actline_version": __version__,
        "classes": metadata.classes,
        "background": [name for name in metadata.classes if name in metadata.background],
        "fps": metadata.fps,
        **graph.facts,
    }


def _trace(graph: Graph) -> bytes:
    import onnx

    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what tracing may have fixed; `_check_graph` finds out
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
    stated = {name: json.dumps(value) for name, value in _describe_graph(graph).items()}
    onnx.helper.set_model_props(model, stated)
    return model.SerializeToString()


def _check_graph(graph: Graph, content: bytes) -> bytes:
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
