import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from actline.devices import plain_operators
from actline.forecast.aggregates import AggregatesBackbone
from actline.forecast.backbones import OneShotBackbone
from actline.forecast.registry import BACKBONES
from helpers import TINY_FORECASTERS


@pytest.mark.parametrize("module", ["primary", "conditional"])
def test_aggregates_equals_the_authors(shared, module):
    golden = load_file(shared / "golden" / "sener.safetensors")
    network = AggregatesBackbone(24, 7, width=16, coupling_width=8, decoder_width=12).eval()
    theirs = {k: f"state.{module}.{k.removeprefix('decoder.')}" for k in network.state_dict()}
    assert set(theirs.values()) >= {k for k in golden if k.startswith(f"state.{module}.")}
    network.load_state_dict({k: golden[v] for k, v in theirs.items() if v in golden}, strict=False)

    summary = torch.tensor(
        np.stack([network.summarise(golden[f"{x}.observed"].numpy(), 2) for x in "ab"])
    )
    sets = [golden[f"{kind}.{i}"] for kind in ("spanning", "recent") for i in range(3)]
    assert torch.equal(summary, torch.cat(sets, dim=1))

    steps = network(summary, golden["weak_label"] if module == "conditional" else None, 6)
    found = {
        "current_scores": 3 * steps.log_probs[:, 0].exp(),
        "future_probs": steps.log_probs[:, 1:].exp(),
        "future_classes": steps.log_probs[:, 1:].argmax(dim=2),
        "durations": steps.durations,
    }
    if module == "primary":
        found["attended"] = steps.attention @ golden["primary.spanning_summary"]
    for name, value in found.items():
        torch.testing.assert_close(value, golden[f"{module}.{name}"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("attention", "expected"), [(True, 37_522_741), (False, 36_997_429)])
def test_aggregates_has_the_papers_parameter_count(attention, expected):
    with torch.device("meta"):
        assert (
            sum(p.numel() for p in AggregatesBackbone(64, 19, attention).parameters()) == expected
        )


def test_aggregates_has_the_papers_parameter_count_for_breakfast():
    with torch.device("meta"):
        network = AggregatesBackbone(64, 48, False, spanning_snippets=(10, 15, 20))
    assert sum(p.numel() for p in network.parameters()) == 40_270_080


def test_aggregates_reads_any_number_of_spanning_sets():
    network = AggregatesBackbone(3, 2, width=4, decoder_width=4, spanning_snippets=(2, 7))
    summary = torch.tensor(network.summarise(np.ones((20, 3), np.float32), 1))
    assert len(summary) == 2 + 7 + 3 * 5
    assert network(summary[None]).log_probs.shape == (1, 26, 2)


def test_one_shot_steps_are_a_hundred_times_over_half_the_recording():
    network = OneShotBackbone(3, 2, width=6)
    classes, _ = network.targets(np.arange(150), 300)
    assert classes[[0, 1, 2, 3, 99]].tolist() == [0, 1, 3, 4, 148]
    ends = network.ends(np.zeros(100), 300, 200)
    assert ends[[0, 1, 2, 98, 99]].tolist() == [2, 3, 5, 149, 200]
    assert network(torch.zeros(4, 33, 3)).log_probs.shape == (4, 100, 2)


@pytest.mark.parametrize("tag", [None, torch.tensor([1, 3])])
@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("name", TINY_FORECASTERS)
def test_the_fast_paths_equal_the_code_in_the_backbones_file(name, attention, tag, monkeypatch):
    torch.manual_seed(0)
    network = BACKBONES[name](5, 4, attention, **TINY_FORECASTERS[name]).double().eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # biases start at 0, which would hide mistakes
    frames = np.random.default_rng(0).normal(size=(2, 40, 5))
    summary = torch.tensor(np.stack([network.summarise(x, 1) for x in frames])).double()

    def run():
        steps = network(summary, tag, 6)
        score = sum(part.sin().sum() for part in steps)
        return steps, torch.autograd.grad(score, list(network.parameters()), materialize_grads=True)

    found = run()
    for kernel in (
        "backbones.unroll_decoder",
        "backbones.classify_at_times",
        "aggregates.attend_all",
    ):
        monkeypatch.setattr(f"actline.forecast.{kernel}", None)
    with plain_operators():
        torch.testing.assert_close(found, run())
