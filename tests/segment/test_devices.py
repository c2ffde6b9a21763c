"""What a training step must be like on an accelerator, tested without one."""

import inspect

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from actline import Segmenter
from actline.devices import to_device
from actline.segment import diffact
from actline.segment.registry import LOSSES, MODELS
from actline.training.loop import Trainer
from helpers import TINY_MODELS, dataset_of, kitchen

META = torch.device("meta")
VARIANTS = {
    "spliced": {},
    "causal spliced": {"causal": True},
    "ensemble": {},
    "causal ensemble": {"causal": True},
    "mstcn": {},
    "causal mstcn": {"causal": True},
    "asformer": {},
    "diffact": {},
    "soft diffact": {"stride": 2, "model_options": {"soft_label_sigma": 1.4}},
}


def segmenter(variant, loss, **settings):
    model, own = variant.split()[-1], VARIANTS[variant]
    options = TINY_MODELS[model] | own.get("model_options", {})
    return Segmenter(model, loss, **own | settings | {"model_options": options})


class NoWaiting(TorchFunctionMode):
    """Refuses what would make the host wait, if the meta device were a GPU.

    That device has no values, so it fails by itself when one is read or decides a shape. This adds
    the copies from the host that `to_device` doesn't make, the hidden ones of indexing among them.
    """

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        tensors = [x for x in (*given, *tree_leaves(result)) if isinstance(x, Tensor)]
        if any(x.is_meta for x in tensors) and not self._within_sent():
            from_host = any(x.is_cpu and x.dim() for x in tensors)
            if func.__name__ in ("tensor", "as_tensor", "asarray", "new_tensor"):
                from_host |= not any(isinstance(x, Tensor) and x.is_meta for x in args[-1:])
            if func.__name__ in ("__getitem__", "__setitem__"):
                index = args[1] if isinstance(args[1], tuple) else args[1:2]
                from_host |= any(isinstance(x, list | np.ndarray) for x in index)
                assert not any(getattr(x, "dtype", None) is torch.bool for x in index), "a mask"
            assert not from_host, f"{func.__name__} copies from the host, and waits"
        return result

    @staticmethod
    def _within_sent():
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not to_device.__code__:
            frame = frame.f_back
        return frame is not None


@pytest.mark.parametrize(
    "waits",
    [
        lambda x: x.sum().item(),
        lambda x: x.tolist(),
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x[torch.arange(2)],
        lambda x: x.new_tensor([1]),
        lambda x: torch.tensor([1], device=x.device),
        lambda x: torch.ones(2).to(x),
    ],
)
def test_each_way_of_waiting_is_noticed(waits):
    with NoWaiting(), pytest.raises((AssertionError, RuntimeError)):
        waits(torch.zeros(3, device=META))


class Stepped(Exception):
    """Ends a fit whose network has no values to go on with."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "loss"),
    [
        (variant, loss)
        for variant in VARIANTS
        for loss in (["cost-sensitive"] if "causal" in variant else LOSSES)
    ],
)
def test_no_training_step_waits_for_the_device(variant, loss, monkeypatch):
    def step(trainer, phase):
        batch = phase.batches(0, np.random.default_rng(0))[0]
        phase.state.train()
        with NoWaiting():
            value = phase.loss(phase.fetch(batch) if phase.fetch else batch)
            value.backward()
            phase.before_update()
        assert value.is_meta
        raise Stepped

    monkeypatch.setattr(Trainer, "run", step)
    model = segmenter(variant, loss, batch_size=1)
    model._device = META
    with pytest.raises(Stepped):
        model.fit(dataset_of(kitchen(2)), progress=False)


def test_none_of_diffacts_masks_waits_for_the_device():
    network = diffact.DiffAct(6, 4, **TINY_MODELS["diffact"]).to(META)
    torch.manual_seed(0)
    with NoWaiting():
        for _ in range(40):
            drawn = diffact.draw_corruption(network, torch.arange(4), torch.rand(4))
            assert drawn.noise.is_meta and drawn.shown.is_meta


@pytest.mark.parametrize("model", ["mstcn", "asformer", "diffact"])
def test_a_padded_batch_waits_for_nothing_if_its_mask_is_on_the_host(model):
    network = MODELS[model].network(6, 4, **TINY_MODELS[model]).to(META)
    features, valid = torch.zeros(2, 6, 9, device=META), torch.arange(9) < torch.tensor([[9], [4]])
    with NoWaiting():
        assert network(features, valid).logits.shape[1:] == (2, 4, 9)


@pytest.mark.slow
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "soft diffact"])
def test_each_model_learns_in_mixed_precision(variant, monkeypatch):
    data, epochs = dataset_of(kitchen()), {"spliced": 2, "ensemble": 1, "diffact": 30}
    settings = {"learning_rate": 0.02, "batch_size": 2, "device": "cpu"}

    def trained(precision, epochs):
        monkeypatch.setenv("ACTLINE_PRECISION", precision)
        model = segmenter(variant, "cost-sensitive", epochs=epochs, **settings)
        return model.fit(data[:6], progress=False)

    mixed = trained("mixed", epochs.get(variant.split()[-1], 8))
    assert np.mean(np.array(mixed.predict_frames(data[7])) == data[7].timeline.to_frames(2)) > 0.75
    assert mixed.history[0]["loss"] != trained("full", 1).history[0]["loss"]
