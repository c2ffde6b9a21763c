"""Apple's MPS refuses float64, so no such tensor may ever lie on an accelerator."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from actline import Forecaster, Segmenter, Watcher, load
from actline.segment.decoders import DECODERS
from actline.segment.registry import LOSSES
from helpers import TINY_FORECASTERS, TINY_MODELS, TINY_PLANNER, dataset_of, kitchen

pytestmark = pytest.mark.slow

DEVICE = "cpu:0"  # it computes as the CPU does, and yet can be told from it


class Accelerator(TorchFunctionMode):
    """Follows which tensors would lie on DEVICE, and refuses those of float64."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given, name = tree_leaves((args, kwargs)), function.__name__
        places = [str(x) for x in given if isinstance(x, str | torch.device)]
        if isinstance(result, torch.device) and is_sent(args[0]):
            return torch.device(DEVICE)
        if name == "__set__" and is_sent(args[1]):  # how a module moves its parameters
            args[0].is_sent = True
        if not isinstance(result, Tensor) or name == "copy_":
            return result
        if name == "cpu" or "cpu" in places:
            return result.view_as(result) if is_sent(result) else result
        if DEVICE in places or any(map(is_sent, given)):
            assert result.dtype != torch.float64, f"{name} makes float64 on the accelerator"
            result.is_sent = True
        return result


def is_sent(value):
    return getattr(value, "is_sent", False)


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    threads = functools.partial(ThreadPoolExecutor, initializer=Accelerator().__enter__)
    monkeypatch.setattr("actline.prefetch.ThreadPoolExecutor", threads)
    with Accelerator():
        yield


@pytest.mark.parametrize(
    "widened",
    [
        lambda x: (x > 0).double(),
        lambda x: x + torch.ones(2, dtype=torch.float64),
        lambda x: torch.zeros(2, dtype=torch.float64, device=x.device),
        lambda x: torch.zeros(2, dtype=torch.float64).to(x.device),
        lambda x: torch.nn.Linear(2, 2).to(DEVICE).weight.double(),
    ],
)
def test_the_guard_notices_float64(widened):
    x = torch.ones(2).to(DEVICE)
    assert x.cpu().double().sum() == 2
    with pytest.raises(AssertionError, match="float64"):
        widened(x)


@pytest.mark.parametrize(
    ("model", "loss"),
    [*((model, "cost-sensitive") for model in TINY_MODELS), *(("mstcn", loss) for loss in LOSSES)],
)
def test_a_segmenter_needs_no_float64(model, loss, tmp_path):
    data = dataset_of(kitchen(4))
    segmenter = Segmenter(model, loss, model_options=TINY_MODELS[model], epochs=1, device=DEVICE)
    segmenter.fit(data, progress=False).save(tmp_path / "model")
    segmenter = load(tmp_path / "model", device=DEVICE)
    assert all(map(is_sent, segmenter.network.parameters()))
    for decoder in DECODERS:
        assert segmenter.predict(data[0], decoder=decoder).duration == data[0].duration


@pytest.mark.parametrize("model", ["planner", *TINY_FORECASTERS])
def test_a_forecaster_needs_no_float64(model):
    data = dataset_of(kitchen())
    settings = {"model_options": TINY_FORECASTERS.get(model, TINY_PLANNER), "device": DEVICE}
    if model == "planner":
        options = {"model_options": TINY_MODELS["ensemble"], "device": DEVICE}
        settings["segmenter"] = Segmenter(causal=True, epochs=1, **options).fit(data)
    else:
        settings["full_fraction"] = 0.5
    forecaster = Forecaster(model, epochs=1, **settings).fit(data, progress=False)
    assert forecaster.predict(data[0], at=5, horizon=5).segments[-1].end == 10
    if model == "planner":
        assert Watcher(forecaster).feed(data[0].features[0]).remaining.p50 >= 0
