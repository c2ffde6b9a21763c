"""What all three backbones promise. Comparisons are in float64, where a small slip still shows."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from actline.devices import plain_operators
from actline.errors import InputError
from actline.segment import asformer, diffact, kernels
from actline.segment.diffact import draw_corruption
from actline.settings import complete_settings
from benchmarks.backbones import NETWORKS, peak_bytes
from benchmarks.plain.mstcn import staged_loss

D, C = 5, 4
SMALL = {
    "mstcn": {"n_stages": 2, "n_layers": 6, "width": 6},
    "asformer": {"n_decoders": 2, "n_layers": 9, "width": 6},
    "diffact": {"encoder_width": 4, "decoder_width": 3, "step_width": 8, "sampling_steps": 2},
}
every_network = pytest.mark.parametrize("name", SMALL)
staged_networks = pytest.mark.parametrize("name", ["mstcn", "asformer"])


def small(name):
    return NETWORKS[name][1](D, C, **SMALL[name]).double().eval()


def plain_copy(name, network):
    plain = NETWORKS[name][0](D, C, **SMALL[name]).double().train(network.training)
    plain.load_state_dict(network.state_dict())
    return plain


def recordings(n_frames, n_recordings=1):
    return torch.randn(n_recordings, D, n_frames, dtype=torch.float64, requires_grad=True)


def gradients(loss, network, features):
    names, tensors = zip(("features", features), *network.named_parameters(), strict=True)
    grads = torch.autograd.grad(loss, tensors, materialize_grads=True)
    return dict(zip(names, grads, strict=True))


def score(outputs):
    return sum(output.sin().sum() for output in outputs)


def train_loss(network, features):
    n_frames = features.shape[2]
    labels = torch.arange(n_frames)[None] * C // n_frames
    if isinstance(network, diffact.DiffAct):
        boundary = torch.from_numpy(diffact.boundary_target(labels[0], 1))[None]
        return diffact.training_loss(network, features, labels, None, boundary, None)
    return staged_loss(network(features)[0], labels)


@pytest.mark.parametrize("example", "ab")
@staged_networks
def test_golden(golden, name, example):
    network = NETWORKS[name][1](24, 7, n_layers=7, width=16)
    tensors = golden(name, network)
    logits, embedding = network(tensors[f"{example}.input"])
    loss = staged_loss(logits, tensors[f"{example}.labels"])
    for key, found in {"logits": logits, "features": embedding, "loss": loss}.items():
        assert_close(found, tensors[f"{example}.{key}"], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("n_frames", [1, 2, 3, 32, 33, 290])
@every_network
def test_outputs_and_gradients_are_those_of_the_plain_network(name, n_frames):
    fast, features = small(name), recordings(n_frames)
    plain = plain_copy(name, fast)
    found, expected = fast(features), plain(features)
    assert_close(tuple(found), expected)
    with torch.inference_mode():  # which takes shorter paths
        assert_close(tuple(fast(features)), expected)
    assert_close(
        gradients(score(found), fast, features),
        gradients(score(expected), plain, features),
        atol=1e-6,
        rtol=1e-6,
    )


@pytest.mark.parametrize("lengths", [[1], [33], [290, 17]])
@every_network
def test_the_fast_paths_equal_the_code_in_the_models_file(name, lengths, monkeypatch):
    network, features = small(name), recordings(max(lengths), len(lengths))
    valid = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    found = network(features, valid)
    for kernel in ("run_mstcn_stage", "run_asformer", "_NeighbourAttention", "_DilatedConv"):
        monkeypatch.setattr(kernels, kernel, None)
    with plain_operators():
        expected = network(features, valid)
    assert_close(found, expected)
    assert_close(
        gradients(score(found), network, features),
        gradients(score(expected), network, features),
        atol=1e-6,
        rtol=1e-6,
    )


class ReplayedDropout(nn.Module):
    def __init__(self, original, masks):
        super().__init__()
        self.rate, self.masks = original.p, masks
        self.whole_rows = isinstance(original, nn.Dropout1d)

    def forward(self, x):
        # Each rate and size has a queue, so the order of unlike masks doesn't matter.
        if self.whole_rows:
            return x * self.masks[self.rate, (x.shape[1],)].pop(0)[:, None]
        if (self.rate, x.shape[1:]) in self.masks:
            return x * self.masks[self.rate, x.shape[1:]].pop(0)
        return x * self.masks[self.rate, x.mT.shape[1:]].pop(0).T


@every_network
def test_training_is_that_of_the_plain_network_under_the_same_masks(name, monkeypatch):
    masks, draw = {}, kernels.draw_keep_mask

    def recorded(like, rate):
        mask = draw(like, rate)
        masks.setdefault((rate, tuple(mask.shape)), []).append(mask.double() / (1 - rate))
        return mask

    monkeypatch.setattr(kernels, "draw_keep_mask", recorded)
    fast, features = small(name).train(), recordings(41)
    plain = plain_copy(name, fast)
    for module in list(plain.modules()):
        for key, child in module.named_children():
            if isinstance(child, nn.Dropout | nn.Dropout1d):
                setattr(module, key, ReplayedDropout(child, masks))

    torch.manual_seed(1)
    found = train_loss(fast, features)
    if name == "diffact":
        labels = torch.arange(41)[None] * C // 41
        boundary = torch.from_numpy(diffact.boundary_target(labels[0], 1))[None]
        torch.manual_seed(1)
        step, noise, shown = draw_corruption(fast, labels[0], boundary[0])
        assert shown.any() and not shown.all()
        expected = plain.loss(features, labels, boundary.double(), None, step, noise, shown)
    else:
        expected = train_loss(plain, features)
    assert not any(masks.values())
    assert_close(found, expected)
    assert_close(gradients(found, fast, features), gradients(expected, plain, features))


@every_network
def test_a_padded_batch_gives_what_single_recordings_give(name):
    network, lengths = small(name), [20, 45, 1]
    features = recordings(47, len(lengths))
    logits, embedding = network(features, torch.arange(47) < torch.tensor(lengths)[:, None])
    found = [(logits[:, [i], :, :n], embedding[[i], :, :n]) for i, n in enumerate(lengths)]
    expected = [tuple(network(features[[i], :, :n])) for i, n in enumerate(lengths)]
    assert (logits.shape[1:], embedding.shape[::2]) == ((3, C, 47), (3, 47))
    assert_close(found, expected)
    assert_close(
        gradients(sum(map(score, found)), network, features),
        gradients(sum(map(score, expected)), network, features),
    )


@staged_networks
def test_padding_reaches_nothing_in_training(name):
    network, features = small(name).train(), recordings(30, 2)
    valid = torch.arange(30) < torch.tensor([[30], [11]])
    results = []
    for padding in (0.0, 9.0):
        torch.manual_seed(0)
        logits = network(features.masked_fill(~valid[:, None], padding), valid).logits
        results.append(gradients(score([logits * valid[:, None]]), network, features))
    assert_close(*results)


def test_mstcn_keeps_padding_at_zero_under_dropout():
    valid = torch.arange(30) < torch.tensor([[30], [11]])
    embedding = small("mstcn").train()(recordings(30, 2), valid).embedding
    assert torch.equal(embedding.any(dim=1), valid)


@pytest.mark.parametrize("row", [[True, False, True], [False, False, False]])
@pytest.mark.parametrize("name", ["asformer", "diffact"])
def test_padding_that_is_not_at_the_end_is_refused(name, row):
    with pytest.raises(InputError, match="padding at the end"):
        small(name)(recordings(3), torch.tensor([row]))


@every_network
def test_time_major_features_give_the_same(name):
    network, features = small(name), recordings(19, 2)
    assert_close(network(features.mT.contiguous().mT), network(features))


@every_network
def test_the_classifier_turns_the_embedding_into_the_last_logits(name):
    network = small(name)
    logits, embedding = network(recordings(19))
    assert_close(network.classifier(embedding), logits[-1])


@every_network
def test_a_seed_fixes_a_training_step_and_every_parameter_takes_part(name):
    network, features = small(name).float().train(), torch.randn(1, D, 40)

    def step(seed):
        torch.manual_seed(seed)
        grads = torch.autograd.grad(train_loss(network, features), list(network.parameters()))
        return torch.cat([grad.flatten() for grad in grads])

    assert torch.equal(step(1), step(1))
    assert not torch.equal(step(1), step(2))


@pytest.mark.slow
@every_network
def test_memory_is_linear_in_the_length(name):
    network = small(name).float().train()

    def peak(n_frames):
        return peak_bytes(lambda: train_loss(network, torch.randn(1, D, n_frames)).backward())

    assert 2 < peak(4096) / peak(1024) < 4.5


@pytest.mark.slow
@every_network
def test_nothing_is_made_on_another_device(name):
    network = small(name).to("meta").train()
    logits = network(recordings(140).detach().to("meta")).logits
    logits.sum().backward()
    assert logits.is_meta and network.classifier.weight.grad.is_meta


@every_network
def test_the_defaults_pass_their_own_checks(name):
    defaults = complete_settings(NETWORKS[name][1], {}, name)
    assert complete_settings(NETWORKS[name][1], defaults, name) == defaults


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mstcn", {"dropout": 1}),
        ("asformer", {"width": 1}),
        ("diffact", {"encoder_kernel": 4}),
        ("diffact", {"step_width": 7}),
        ("diffact", {"encoder_layers": 9}),
        ("diffact", {"condition_layers": []}),
        ("diffact", {"condition_layers": [1, 1]}),
        ("diffact", {"sampling_steps": 1001}),
    ],
)
def test_impossible_settings_are_refused(name, settings):
    network = NETWORKS[name][1]
    with pytest.raises(InputError, match=r"dropout|width|kernel|layers|steps"):
        network(D, C, **complete_settings(network, settings, name))


@pytest.mark.slow
@staged_networks
def test_an_exported_graph_serves_other_lengths(name):
    network = NETWORKS[name][1](D, C, **SMALL[name] | {"n_layers": 2}).double().eval()
    time_is_free = ({2: torch.export.Dim.DYNAMIC},)
    graph = torch.export.export(network, (recordings(20),), dynamic_shapes=time_is_free).module()
    for features in (recordings(2), recordings(67)):
        assert_close(tuple(graph(features)), tuple(network(features)))


def test_asformer_keeps_its_precision_on_hours_of_frames():
    network = asformer.ASFormer(D, C, n_decoders=0, n_layers=1, width=8).eval()
    features = torch.randn(1, D, 200_000)
    with torch.no_grad():
        found = network(features).logits.double()
        assert_close(found, network.double()(features.double()).logits, atol=1e-5, rtol=0)
