"""The networks and losses under autocast, as in a researcher's own loop."""

import contextlib

import pytest
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from actline.segment import diffact
from actline.segment.asformer import ASFormer
from actline.segment.mstcn import multi_stage_loss, smoothing_loss
from actline.segment.registry import LOSSES, MODELS
from helpers import TINY_MODELS

D, C, T = 6, 4, 150
NETWORKS = {
    "spliced": (MODELS["spliced"].network, {"hop": 2, "radius": 3, "distrust": 0.5}),
    "ensemble": (MODELS["ensemble"].network, {"hop": 2, "radius": 3, "distrust": 0.5}),
    "causal ensemble": (MODELS["ensemble"].causal_network, {"hop": 2, "distrust": 0.5}),
    "mstcn": (MODELS["mstcn"].network, {}),
    "causal mstcn": (MODELS["mstcn"].causal_network, {}),
    "asformer": (ASFormer, {"n_layers": 8}),  # its last layer's blocks are wide
    "diffact": (diffact.DiffAct, {}),
    "soft diffact": (diffact.DiffAct, {"soft_label_sigma": 1.4}),
}
# Of the outputs and of the gradients, as a share of their norms in float32.
TOLERANCES = {torch.bfloat16: (0.04, 0.15), torch.float16: (0.005, 0.05)}
every_network = pytest.mark.parametrize("name", NETWORKS)
both_types = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


class AsOnCuda(TorchFunctionMode):
    """Adds the rules that only CUDA's autocast has, and takes our code's paths for accelerators."""

    IN_FLOAT32 = frozenset(
        ("softmax", "log_softmax", "sum", "cumsum", "layer_norm", "square", "rsqrt", "exp", "log")
    )

    def __enter__(self):
        torch.set_autocast_enabled("cuda", True)
        return super().__enter__()

    def __exit__(self, *error):
        torch.set_autocast_enabled("cuda", False)
        return super().__exit__(*error)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func == Tensor.is_cpu.__get__:
            return False
        if func is F.binary_cross_entropy:
            assert not torch.is_autocast_enabled("cuda"), "CUDA's autocast refuses this loss"
        if func.__name__ in self.IN_FLOAT32 and "out" not in kwargs and args[0].is_floating_point():
            args = (args[0].float(), *args[1:])
        return func(*args, **kwargs)


@pytest.fixture(params=["cpu", "as on cuda"])
def rules(request):
    return contextlib.nullcontext if request.param == "cpu" else AsOnCuda


def built(name):
    network, options = NETWORKS[name]
    return network(D, C, **TINY_MODELS[name.split()[-1]] | options)


def batch():
    valid = torch.arange(T) < torch.tensor([[T], [T // 2]])
    labels = (torch.arange(T) * 2 * C // T % C).expand(2, -1).masked_fill(~valid, -1)
    return torch.randn(2, D, T), labels, valid


def distance(found, expected):
    return ((found.float() - expected).norm() / expected.norm()).item()


def training_loss(network, features, labels, valid):
    torch.manual_seed(1)
    loss = LOSSES["cost-sensitive"](labels, C)
    if not isinstance(network, diffact.DiffAct):
        return multi_stage_loss(network(features, valid).logits, labels, loss)
    boundary = torch.stack([torch.from_numpy(diffact.boundary_target(y, 1)) for y in labels])
    return diffact.training_loss(network, features, labels, valid, boundary, torch.ones(C), loss)


@both_types
@every_network
def test_outputs_stay_near_those_of_float32(name, dtype, rules):
    network, (features, _, valid) = built(name).eval(), batch()
    with torch.no_grad():
        expected = network(features, valid)
        with torch.autocast("cpu", dtype), rules():
            found = network(features, valid)
    for ours, exact in zip(found, expected, strict=True):
        assert 0 < distance(ours * valid[:, None], exact * valid[:, None]) < TOLERANCES[dtype][0]


@pytest.mark.slow
@both_types
@every_network
def test_a_training_step_stays_near_that_of_float32(name, dtype, rules):
    network, inputs = built(name).train(), batch()
    expected = training_loss(network, *inputs)
    with torch.autocast("cpu", dtype), rules():
        found = training_loss(network, *inputs)
    assert found.dtype == torch.float32
    assert distance(found, expected) < TOLERANCES[dtype][0]

    def gradient(loss):  # scaled, as float16 needs
        grads = torch.autograd.grad(256 * loss, list(network.parameters()))
        return torch.cat([grad.flatten() for grad in grads])

    assert 0 < distance(gradient(found), gradient(expected)) < TOLERANCES[dtype][1]


@both_types
@every_network
def test_features_may_be_in_the_lower_precision_too(name, dtype):
    network, (features, labels, valid) = built(name).train(), batch()
    expected = training_loss(network, features, labels, valid)
    with torch.autocast("cpu", dtype):
        found = training_loss(network, features.to(dtype), labels, valid)
    found.backward()
    assert distance(found, expected) < TOLERANCES[dtype][0]


def test_asformer_normalises_large_activations_of_a_long_recording_in_float16():
    network = ASFormer(D, C, n_decoders=0, n_layers=2, width=8).eval()
    features = 1000 * torch.randn(1, D, 5000)  # their squares overflow
    for layer in network.encoder.layers:
        layer.att_layer.conv_out.weight.data *= 1000  # so that the attention counts
    with torch.no_grad():
        expected = network(features).logits
        with torch.autocast("cpu", torch.float16):
            assert distance(network(features).logits, expected) < 0.005


@both_types
def test_smoothing_is_summed_in_float32(dtype):
    logits = (3 * torch.randn(1, C, 20_000)).to(dtype)
    assert torch.equal(smoothing_loss(logits), smoothing_loss(logits.float()))
