from collections import Counter

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from actline.segment import diffact
from actline.segment import diffact as diffusion
from actline.segment.diffact import Corruption, draw_corruption, loss_terms

BOUNDARY_SIGMAS = {"a": 1, "b": 3}
both_examples = pytest.mark.parametrize("x", BOUNDARY_SIGMAS)


@pytest.fixture
def network():
    return diffact.DiffAct(
        24,
        7,
        encoder_layers=6,
        encoder_width=16,
        condition_layers=(1, 3, 4),
        decoder_layers=5,
        decoder_width=12,
        step_width=32,
        signal_scale=0.5,
    ).eval()


@pytest.fixture
def tensors(golden, network):
    return golden("diffact", network)


def assert_golden(found, expected):
    assert_close(found, expected, atol=1e-4, rtol=0)


def test_golden_schedule(tensors):
    shares = diffusion.signal_shares()
    betas = 1 - shares / np.append(1, shares[:-1])
    np.testing.assert_allclose(shares, tensors["state.alphas_cumprod"], atol=1e-12, rtol=0)
    np.testing.assert_allclose(betas, tensors["state.betas"], atol=1e-12, rtol=0)
    assert diffusion.space_steps(25) == tensors["ddim_steps"].tolist()


def test_sampling_steps_that_do_not_divide_the_schedule():
    assert diffusion.space_steps(3) == [999, 665, 332]
    assert diffusion.space_steps(1000) == list(range(999, -1, -1))


@pytest.mark.slow
@both_examples
def test_golden_encoder_and_denoiser(network, tensors, x):
    logits, condition = network.encoder(tensors[f"{x}.input"][0], train=False)
    assert_golden(logits, tensors[f"{x}.encoder_logits"][0])
    assert_golden(condition, tensors[f"{x}.condition"][0])

    step, one_hot = int(tensors[f"{x}.step"]), torch.eye(7)[:, tensors[f"{x}.labels"][0]]
    noisy = diffusion.add_noise(one_hot, step, tensors[f"{x}.noise"][0], 0.5)
    assert_golden(noisy, tensors[f"{x}.noisy"][0])

    denoiser = network.decoder
    projections = denoiser.project_condition(condition, train=False)
    logits, _ = denoiser(noisy, denoiser.embed_steps([step])[0], projections, train=False)
    assert_golden(logits, tensors[f"{x}.denoiser_logits"][0])


def test_golden_targets(tensors):
    for x, sigma in BOUNDARY_SIGMAS.items():
        found = diffact.boundary_target(tensors[f"{x}.labels"][0].numpy(), sigma)
        assert_golden(torch.from_numpy(found), tensors[f"{x}.boundary"][0, 0])
    counts = torch.cat([tensors["a.labels"][0], tensors["b.labels"][0]]).bincount(minlength=7)
    assert_golden(diffact.class_weights(counts.numpy()), tensors["class_weights"])


@both_examples
def test_golden_losses(network, tensors, x):
    labels, boundary = tensors[f"{x}.labels"], tensors[f"{x}.boundary"][0]
    masks = {
        "full": labels >= 0,
        "zero": labels < 0,
        "boundary03": boundary < 0.3,
        "boundary05": boundary < 0.5,
        "segment1": labels != 3,
        "segment2": (labels != 3) & (labels != 6),
        "full_soft": labels >= 0,
    }
    features, weights = tensors[f"{x}.input"], tensors["class_weights"]
    for name, shown in masks.items():
        network.soft_label_sigma = 1.4 if name == "full_soft" else 0
        corruption = Corruption(int(tensors[f"{x}.step"]), tensors[f"{x}.noise"][0], shown[0])
        terms = loss_terms(network, features, labels, None, boundary, weights, [corruption])
        assert_golden(torch.stack(terms), tensors[f"{x}.losses.{name}"])


@pytest.mark.parametrize("eta", [0, 1])
@both_examples
def test_golden_sampling(network, tensors, x, eta):
    network.eta = eta
    noise = iter([tensors[f"{x}.ddim_start"][0], *tensors[f"{x}.ddim_step_noise"][:, 0]])
    with torch.no_grad():
        logits, _ = network.sample(tensors[f"{x}.input"][0], diffusion.space_steps(25), noise)
    assert_golden(logits.softmax(dim=0), tensors[f"{x}.ddim_eta{eta}"][0])


@pytest.mark.parametrize(
    ("name", "stride", "median", "purge"),
    [
        ("stride8", 8, 0, 0),
        ("stride8_median6", 8, 6, 0),
        ("stride1_median15", 1, 15, 0),
        ("stride1_purge3", 1, 0, 3),
    ],
)
def test_golden_postprocessing(tensors, name, stride, median, purge):
    probs, expected = tensors["post.probs"][0].numpy(), tensors[f"post.{name}"].tolist()
    averaged = diffact.average_offsets([probs[:, i::stride] for i in range(stride)])
    labels = diffact.stretch(diffact.filter_median(averaged, median).argmax(axis=0), stride, 301)
    if purge:
        expected[-1] = expected[-2]  # the authors leave the last frame out of the purge
    assert diffact.purge(labels, purge).tolist() == expected


@pytest.mark.parametrize(
    ("before", "after"),
    [("0", "0"), ("11", "11"), ("0111122", "1111111"), ("00012222", "00022222"), ("0001", "0000")],
)
def test_purge_at_the_edges(before, after):
    assert "".join(diffact.purge(np.array(list(before)), 2)) == after


@pytest.mark.parametrize("stride", [1, 2, 3, 8])
def test_stretch_takes_the_nearest_output(stride):
    n_frames, positions = 5 * stride - 1, np.arange(4) * stride + stride // 2
    nearest = np.abs(np.arange(n_frames)[:, None] - positions).argmin(axis=1)
    assert diffact.stretch(np.arange(4), stride, n_frames).tolist() == nearest.tolist()


def test_a_recording_shorter_than_the_stride_and_the_median():
    probs = np.array([[0.9, 0.2, 0.1], [0.1, 0.8, 0.9]])
    averaged = diffact.average_offsets([probs[:, i::8] for i in range(8)])
    np.testing.assert_allclose(diffact.filter_median(averaged, 30), [[0.4], [0.6]])
    np.testing.assert_allclose(diffact.filter_median(probs, 30), [[0.2] * 3, [0.8] * 3])


def test_only_a_change_between_labels_is_a_boundary():
    assert not diffact.boundary_target([2], 3).any()
    assert not diffact.boundary_target([2, 2, -1, -1, 1, 1], 3).any()
    assert diffact.boundary_target([2, 2, 1, 1, -1], 0).tolist() == [0, 1, 1, 0, 0]


def test_sampling_is_repeatable_in_either_mode_and_leaves_the_global_generator_alone(network):
    features, network.sampling_steps = torch.randn(1, 24, 30), 3
    state = torch.get_rng_state()
    assert torch.equal(network.eval()(features).logits, network.train()(features).logits)
    assert torch.equal(torch.get_rng_state(), state)


def test_quick_logits_are_one_call_on_pure_noise(network):
    features, noise = torch.randn(1, 24, 30), torch.randn(7, 30, generator=torch.manual_seed(0))
    expected, _ = network.sample(features[0], [999], iter([noise]))
    assert_close(network.quick_logits(features), expected[None])


def test_the_five_masks_are_drawn_evenly(network):
    labels, boundary = torch.tensor([0, 0, 3, 3, -1]), torch.tensor([0.4, 1, 0.5, 0, 0])
    drawn = [draw_corruption(network, labels, boundary) for _ in range(2000)]
    counts = Counter("".join(str(int(shown)) for shown in one.shown) for one in drawn)
    expected = {"11111": 400, "00000": 400, "10011": 400, "00111": 200, "11001": 200, "00001": 400}
    assert counts == pytest.approx(expected, abs=55)
    assert min(one.step for one in drawn) < 10 and max(one.step for one in drawn) > 990


@pytest.mark.parametrize("soft_label_sigma", [0, 1.4])
def test_a_padded_batch_pools_the_losses_of_its_recordings(network, soft_label_sigma):
    network.soft_label_sigma, lengths = soft_label_sigma, torch.tensor([30, 12])
    valid = torch.arange(30) < lengths[:, None]
    features, boundary, weights = torch.randn(2, 24, 30), torch.rand(2, 30), torch.rand(7)
    labels = torch.randint(7, (2, 30)).masked_fill(~valid, -1)
    corruptions = [
        Corruption(500, torch.randn(7, n), torch.rand(n) < 0.7) for n in lengths.tolist()
    ]

    def alone(i, n):
        recording = features[[i], :, :n], labels[[i], :n], None, boundary[[i], :n]
        return torch.stack(loss_terms(network, *recording, weights, [corruptions[i]]))

    counts = lengths[:, None] - torch.tensor([0, 1, 0, 1, 1])  # of frames, or of their pairs
    expected = (torch.stack([alone(0, 30), alone(1, 12)]) * counts).sum(dim=0) / counts.sum(dim=0)
    found = loss_terms(network, features, labels, valid, boundary, weights, corruptions)
    assert_close(torch.stack(found), expected)


@pytest.mark.parametrize("soft_label_sigma", [0, 1.4])
def test_unlabelled_frames_enter_no_loss(network, monkeypatch, soft_label_sigma):
    network.soft_label_sigma = soft_label_sigma
    labels = torch.tensor([[0, 0, -1, -1, 2, 2, 1]])
    logits = torch.randn(2, 7, 7, requires_grad=True)
    monkeypatch.setattr(diffact, "_denoise", lambda *_: logits.unbind())
    features, boundary = torch.zeros(1, 24, 7), torch.rand(1, 7)
    diffact.training_loss(network, features, labels, None, boundary, None).backward()
    assert torch.equal(logits.grad.any(dim=1), (labels >= 0).expand(2, -1))


@pytest.mark.parametrize("labels", [[3], [-1], [-1, -1, -1], [3, 3, 3]])
def test_recordings_with_little_to_learn_from_give_finite_gradients(network, labels):
    labels = torch.tensor([labels])
    features, boundary = torch.randn(1, 24, labels.shape[1]), torch.zeros(labels.shape)
    for _ in range(6):
        loss = diffact.training_loss(network.train(), features, labels, None, boundary, None)
        loss.backward()
        assert loss.isfinite() and all(p.grad.isfinite().all() for p in network.parameters())


def test_a_subsampled_boundary_target_is_rescaled(network):
    features, labels, boundary = torch.randn(1, 24, 9), torch.randint(7, (1, 9)), torch.rand(1, 9)

    def loss(target):
        torch.manual_seed(0)
        return diffact.training_loss(network, features, labels, None, target, None)

    assert_close(loss(boundary * 0.3), loss(boundary))


def test_a_class_loss_replaces_only_the_denoisers_cross_entropy(network):
    network.soft_label_sigma = 1.4
    labels = torch.tensor([[0, 0, -1, 2, 2, 1]])
    recording = torch.randn(1, 24, 6), labels, None, torch.rand(1, 6), None
    corruptions = [Corruption(500, torch.randn(7, 6), labels[0] != 2)]

    def doubled(logits, given_labels, soft):
        assert_close(soft.sum(dim=1), (given_labels >= 0).float())
        return -2 * (soft * logits.log_softmax(dim=1)).sum() / 5

    plain = torch.stack(loss_terms(network, *recording, corruptions))
    found = torch.stack(loss_terms(network, *recording, corruptions, doubled))
    assert_close(found, plain * torch.tensor([1, 1, 2, 1, 1]))
