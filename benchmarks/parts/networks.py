"""Each backbone's training step and inference, at its default size, on synthetic features.

A step is the one that `fit` takes: forward pass, loss, backward pass and Adam, on a batch that is
already read. A batch is recordings, or for our own networks each member's crops or
cuts. Inference is on one recording: a segmenter's forward pass (for DiffAct, 25 sampling steps), or
a forecaster's whole `predict` at 30% of it. The planner reads labels, and the others features.

GFLOP are those of the matrix products that run, counted by PyTorch's FlopCounterMode. The share is
their rate over that of a float32 product of two matrices 1,536 square, timed in the same rounds.
Each time is the least seen, since other load only ever adds to it.
"""

import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from actline import Dataset, Forecaster, Segmenter
from actline.forecast import registry
from actline.segment.registry import MODELS
from actline.segment.training import to_network_input
from benchmarks import synthetic
from benchmarks.timing import MATMUL_FLOPS, Job, matmul, seconds
from benchmarks.updates import CPU, last_phase, training_step

BACKBONES = (*MODELS, "planner", *registry.BACKBONES)

_FORECAST_BATCH = 16  # the paper's on Breakfast

_aten = torch.ops.aten
# The products that the counter would miss. Each formula is given its arguments' shapes.
_UNCOUNTED = {
    _aten.addmm_: lambda _, a, b, **__: 2 * math.prod(a) * b[1],
    _aten.baddbmm_: lambda _, a, b, **__: 2 * math.prod(a) * b[2],
    _aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)
    ),
    _aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda grad, q, k, v, *_, **__: sdpa_backward_flop_count(grad, q, k, v)
    ),
}


def flops(call: Job) -> int:
    # Without oneDNN an LSTM runs as plain products, which the counter sees.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False, custom_mapping=_UNCOUNTED) as counter,
    ):
        call()
    return counter.get_total_flops()


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    synthetic.write_dataset(folder, _FORECAST_BATCH, options.frames, options.width)
    data, product = Dataset.open(folder), matmul()
    yield "backbone", "task", "ms", "GFLOP", "GFLOP/s", "machine GFLOP/s", "share"
    for name, task, call in _calls(options.backbones, data):
        best, taken = seconds((product, call), options.rounds)
        work, machine = flops(call) / 1e9, MATMUL_FLOPS / best / 1e9
        figures = f"{1000 * taken:.1f}", f"{work:.3f}", f"{work / taken:.1f}", f"{machine:.0f}"
        yield name, task, *figures, f"{work / taken / machine:.0%}"


def _calls(names: list[str], data: Dataset) -> Iterator[tuple[str, str, Job]]:
    for name in names:
        if name in MODELS:
            yield from _segmenter_calls(name, data[:4])
        else:
            own = {"inputs": "labels"} if name == "planner" else {"batch_size": _FORECAST_BATCH}
            yield from _forecaster_calls(Forecaster(name, "full", device="cpu", **own), data)


def _segmenter_calls(name: str, data: Dataset) -> Iterator[tuple[str, str, Job]]:
    segmenter = Segmenter(name, device="cpu")
    step = training_step(last_phase(segmenter, data))
    yield name, f"step, batch of {segmenter.settings['batch_size']}", step
    network, features = segmenter.network.eval(), to_network_input(data[0].features, CPU)
    yield name, "inference", torch.no_grad()(lambda: network(features))


def _forecaster_calls(forecaster: Forecaster, data: Dataset) -> Iterator[tuple[str, str, Job]]:
    step, settings = training_step(last_phase(forecaster, data)), forecaster.settings
    yield settings["model"], f"step, batch of {settings['batch_size']}", step
    source = data[0].timeline if settings["inputs"] == "labels" else data[0]
    cut = {"at": 0.3 * data[0].duration, "horizon": 0.2 * data[0].duration}
    yield settings["model"], "inference", lambda: forecaster.predict(source, **cut)
