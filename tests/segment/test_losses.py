import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from actline import CostSensitiveLoss
from actline.metrics import counts
from actline.segment import cost_sensitive
from actline.segment.losses import CrossEntropyLoss
from actline.segment.mstcn import multi_stage_loss
from actline.segment.registry import LOSSES


def close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, torch.as_tensor(expected), atol=tolerance, rtol=0)


@pytest.fixture
def csl(golden_json):
    return golden_json("csl.json")


@pytest.fixture
def example(csl):
    logits = torch.tensor(csl["loss_example"]["logits"], requires_grad=True)  # (T, C)
    return logits, torch.tensor(csl["labels"][csl["loss_example"]["video"]])


def test_priors_and_previous_actions(csl):
    loss = CostSensitiveLoss(csl["labels"], 5)
    close(loss._class_prior, csl["class_prior"])
    close(loss.transition_prior, csl["transition_prior"])
    found = [counts.previous_actions(np.array(y), 5).tolist() for y in csl["labels"]]
    assert found == csl["previous"]


@pytest.mark.parametrize("run", [0, 1])
@pytest.mark.parametrize("suffix", ["", "_accumulated"])
def test_multipliers_weights_and_loss_over_epochs(csl, example, run, suffix):
    expected, (logits, labels) = csl["runs"][run], example
    settings = {name: expected[name] for name in ("gamma", "tau", "epsilon")}
    loss = CostSensitiveLoss(csl["labels"], 5, accumulate=bool(suffix), **settings)
    close(loss.weights, expected["initial_weights"])
    close(loss(logits.T, labels), expected["initial_loss"])
    for predictions, epoch in zip(csl["predictions_per_epoch"], expected["epochs"], strict=True):
        accuracy = loss.update(csl["labels"], predictions)
        close(accuracy.nan_to_num(0) * loss.transition_prior, epoch["correct_mass"])
        close(accuracy.nanmean(), epoch["mean_transition_accuracy"])
        close(loss.multipliers, epoch["multipliers"])
        close(loss.weights, epoch["weights" + suffix])
        close(loss(logits.T, labels), epoch["loss" + suffix])


@pytest.mark.parametrize(
    ("name", "key", "setting"),
    [
        ("class-balanced", "class_balanced", "beta"),
        ("logit-adjusted", "logit_adjustment", "tau"),
        ("focal", "focal", "gamma"),
    ],
)
def test_baseline_losses_and_gradients(csl, example, name, key, setting):
    expected, (logits, labels) = csl["baselines"][key], example
    train_labels = [np.repeat(np.arange(5), csl["baselines"]["frame_counts"])]
    value = LOSSES[name](train_labels, 5, **{setting: expected[setting]})(logits.T, labels)
    value.backward()
    close(value, expected["loss"])
    close(logits.grad, expected["grad"])


def test_the_loss_of_all_stages_with_smoothing(shared):
    golden = load_file(shared / "golden" / "mstcn.safetensors")
    plain = CrossEntropyLoss((), 7)
    for x in "ab":
        value = multi_stage_loss(golden[f"{x}.logits"], golden[f"{x}.labels"], plain)
        close(value, golden[f"{x}.loss"], 1e-4)
    logits = golden["loss.logits"].requires_grad_()
    value = multi_stage_loss(logits, golden["loss.labels"], plain)
    value.backward()
    close(value, golden["loss.value"], 1e-4)
    close(logits.grad, golden["loss.grad"], 1e-6)


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=30))
def test_previous_actions_agree_on_and_off_the_device(labels):
    on_device = cost_sensitive.previous_actions(torch.tensor([labels]), 3)[0].numpy()
    assert np.array_equal(on_device, counts.previous_actions(np.array(labels), 3))


def test_the_segment_after_an_unlabelled_stretch_follows_the_start():
    assert counts.previous_actions(np.array([0, 1, -1, 2]), 3)[[0, 1, 3]].tolist() == [3, 0, 3]


@pytest.mark.parametrize("name", LOSSES)
def test_padding_unseen_classes_and_soft_labels(name):
    labels = torch.tensor([[0, 0, 0, 1, 1, 3]])  # class 2 is never seen
    logits = torch.randn(1, 4, 9, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = LOSSES[name](labels, 4)
    alone = loss(logits[..., :6], labels)
    padded = loss(logits, torch.nn.functional.pad(labels, (0, 3), value=-100))
    padded.backward()
    close(padded, alone)
    assert logits.grad.isfinite().all() and not logits.grad[..., 6:].any()

    one_hot = torch.nn.functional.one_hot(labels, 4).transpose(1, 2).float()
    close(loss(logits[..., :6], labels, one_hot), alone)
    assert loss(logits, torch.full((1, 9), -1)) == 0


def test_an_unseen_class_has_no_weight_and_stays_out_of_the_mean():
    loss = CostSensitiveLoss([[0, 0, 0, 2]], 3, tau=1.0)
    loss.update([[0, 0, 0, 2]], [[0, 0, 0, 2]])
    close(loss.weights, [[0.5, 0.0, 1.5]] * 4)


@pytest.mark.parametrize("name", LOSSES)
def test_half_precision_logits_give_the_same_loss(name):
    labels = torch.arange(70_000)[None] % 3
    logits, loss = torch.linspace(-1, 1, 210_000).view(1, 3, -1).half(), LOSSES[name](labels, 3)
    close(loss(logits, labels), loss(logits.float(), labels))
    assert loss(logits, torch.full_like(labels, -1)) == 0
