"""Training steps that suit a GPU, as far as a CPU can show it."""

import copy
import inspect
import traceback

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from actline import Forecaster
from actline.devices import to_device
from actline.forecast.planner_network import PlannerNetwork
from actline.forecast.registry import BACKBONES
from actline.training.loop import Trainer
from helpers import TINY_FORECASTERS, TINY_PLANNER, dataset_of, kitchen

OPTIONS = TINY_FORECASTERS | {"planner": TINY_PLANNER}
METHODS = [
    ("lstm", "adaptive"),
    ("lstm", "weak-labels"),
    ("one-shot", "linear"),
    ("aggregates", "adaptive"),
    ("planner", "weak-labels"),
]


def fitted(model, supervision):
    settings = {"full_fraction": 0.5, "model_options": OPTIONS[model], "device": "cpu"}
    settings |= {"inputs": "labels", "epochs": 1} if model == "planner" else {"epochs": 4}
    return Forecaster(model, supervision, **settings).fit(dataset_of(kitchen()), progress=False)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "supervision"), METHODS)
def test_mixed_precision_follows_the_losses_of_full_precision(monkeypatch, model, supervision):
    losses = {}
    for precision in ("full", "mixed"):
        monkeypatch.setenv("ACTLINE_PRECISION", precision)
        losses[precision] = [epoch["loss"] for epoch in fitted(model, supervision).history]
    assert losses["mixed"] == pytest.approx(losses["full"], rel=0.03)
    assert (losses["mixed"] == losses["full"]) == (model == "lstm")  # which is all recurrence


@pytest.mark.parametrize("model", OPTIONS)
def test_under_mixed_precision_what_a_loss_reads_is_float32(model):
    torch.manual_seed(0)
    with torch.autocast("cpu", torch.bfloat16):
        if model == "planner":
            inputs = torch.rand(1, 4, 5), torch.zeros(1, 4, 3), torch.rand(1, 4, 2)
            outputs = PlannerNetwork(3).run_members(torch.randint(3, (1, 4, 5)), *inputs)
            times = outputs.remaining
        else:
            outputs = BACKBONES[model](6, 3, **OPTIONS[model])(torch.rand(4, 45, 6))
            times = outputs.durations
    assert {part.dtype for part in outputs} == {torch.float32}
    assert (times != times.bfloat16()).float().mean() > 0.9  # not merely cast afterwards


class OnlySent(TorchFunctionMode):
    """Refuses host data that reach the meta device by any way but `to_device`.

    The other way needs no guard: a meta tensor has no values, so reading them raises.
    """

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        operands = tree_leaves((args, kwargs))
        name = function.__name__
        from_host = (
            name in ("tensor", "as_tensor", "new_tensor")
            or (name == "__getitem__" and isinstance(args[1], list | np.ndarray))
            or any(isinstance(x, Tensor) and x.is_cpu and x.ndim for x in operands)
        )
        if from_host and isinstance(result, Tensor) and result.is_meta:
            callers = (frame.f_code for frame, _ in traceback.walk_stack(inspect.currentframe()))
            assert to_device.__code__ in callers, f"{name} waits for a copy from the host"
        return result


@pytest.mark.parametrize(
    "waiting",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.arange(3).to(x),
    ],
)
def test_the_guard_notices_a_wait(waiting):
    with pytest.raises((AssertionError, RuntimeError)), OnlySent():
        waiting(torch.zeros(3, device="meta"))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "supervision"), METHODS)
def test_no_step_waits_for_the_device(monkeypatch, model, supervision):
    stepped = []

    def one_step_on_meta(trainer, phase):
        weights = copy.deepcopy(phase.state.state_dict())
        batch = phase.batches(0, np.random.default_rng(0))[0]
        phase.state.to("meta").train()
        with OnlySent():
            loss = phase.loss(phase.fetch(batch) if phase.fetch else batch)
            loss.backward()
        stepped.append((phase.name, loss.device.type))
        phase.state.zero_grad()
        phase.state.eval().load_state_dict(weights, assign=True)
        return []

    monkeypatch.setattr(Trainer, "run", one_step_on_meta)
    fitted(model, supervision)
    assert stepped[-1] == ("planner" if model == "planner" else "primary", "meta")
