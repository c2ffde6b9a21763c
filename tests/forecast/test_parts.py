import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from actline.data.metadata import describe_unknown_data
from actline.forecast.backbones import (
    LSTMBackbone,
    OneHot,
    RecursiveDecoder,
    Steps,
    max_pool,
    snippet_bounds,
    snippets_and_last_frame,
    step_ends,
    target_steps,
)
from actline.forecast.result import TopProbabilities
from actline.forecast.weakly_supervised import (
    AdaptiveRefinement,
    LinearRefinement,
    attention_loss,
    class_loss,
    inside_horizon,
    steps_to_frames,
)
from actline.metrics.anticipation import window


@pytest.fixture
def sener(shared):
    return load_file(shared / "golden" / "sener.safetensors")


@pytest.mark.parametrize(("n_classes", "expected"), [(19, 3_579_944), (48, 3_624_546)])
def test_the_lstm_has_the_papers_parameter_count(n_classes, expected):
    assert sum(p.numel() for p in LSTMBackbone(64, n_classes).parameters()) == expected


def test_the_decoder_equals_the_authors_conditional_module(sener):
    decoder = RecursiveDecoder(7, 16, 12, attention=True)
    decoder.load_state_dict({k: sener[f"state.conditional.{k}"] for k in decoder.state_dict()})
    duration = sener["conditional.durations"][:, :1]
    first_input = torch.cat([decoder.embed(sener["weak_label"]), duration], dim=1)
    # The fixture lacks this module's encoding. Rows that all equal the attended vector give it.
    encoding = sener["conditional.attended"][:, :1].expand(-1, 3, -1)
    state = (torch.zeros(2, 12), torch.zeros(2, 12))
    steps = decoder((torch.zeros(2, 7), duration), first_input, state, encoding, 1)
    torch.testing.assert_close(steps.log_probs[:, 1].exp(), sener["conditional.future_probs"][:, 0])
    torch.testing.assert_close(steps.durations, sener["conditional.durations"][:, :2])


def decoded_plainly(decoder, x, state, encoding, n_future):
    """The paper's equations, with nn.LSTM and autograd."""
    state, steps = (state[0][None], state[1][None]), []
    for _ in range(n_future):
        previous = state[0][0]
        (hidden,), state = decoder.lstm(x[None], state)
        duration_input, weights = hidden, hidden[:, :0]
        if decoder.attn is not None:
            scores = torch.einsum("bnh,bh->bn", encoding, decoder.attn(hidden))
            weights = (scores / encoding.shape[2] ** 0.5).softmax(1)
            duration_input = torch.cat([torch.einsum("bn,bnh->bh", weights, encoding), previous], 1)
        logits, duration = decoder.pred_class(hidden), decoder.pred_duration(duration_input)
        steps.append((logits.log_softmax(1), duration[:, 0], weights))
        x = torch.cat([decoder.embed(logits.argmax(1)), duration], dim=1)
    return [torch.stack(each, dim=1) for each in zip(*steps, strict=True)]


@pytest.mark.parametrize(("batch", "n_future"), [(3, 6), (1, 2), (2, 1)])
@pytest.mark.parametrize("attention", [True, False])
def test_the_written_out_loop_has_autograds_outputs_and_gradients(attention, batch, n_future):
    torch.manual_seed(0)
    decoder = RecursiveDecoder(5, 8, 6, attention=attention).double()
    x, hidden, cell, encoding = inputs = [
        torch.randn(batch, *shape, dtype=torch.double, requires_grad=True)
        for shape in ((9,), (6,), (6,), (4, 8))
    ]
    current = (x.new_zeros(batch, 5), x.new_zeros(batch, 1))
    steps = decoder(current, x, (hidden, cell), encoding, n_future)
    found = [steps.log_probs[:, 1:], steps.durations[:, 1:], steps.attention]
    expected = decoded_plainly(decoder, x, (hidden, cell), encoding, n_future)
    torch.testing.assert_close(found, expected)

    leaves, upstream = [*inputs, *decoder.parameters()], [torch.randn_like(t) for t in expected]
    torch.testing.assert_close(
        torch.autograd.grad(found, leaves, upstream, materialize_grads=True),
        torch.autograd.grad(expected, leaves, upstream, materialize_grads=True),
    )


@pytest.mark.parametrize("x", ["a", "b"])
def test_targets_equal_the_authors(sener, x):
    labels = sener[f"{x}.labels"].numpy()
    classes, durations = target_steps(labels[slice(*window(len(labels), 0.3, 0.5))], len(labels))
    assert classes.tolist() == sener[f"{x}.target_classes"].tolist()
    assert durations == pytest.approx(sener[f"{x}.target_durations"].numpy(), abs=1e-6)


def test_targets_stop_at_an_unlabelled_stretch_and_after_25_steps():
    assert target_steps(np.array([1, 1, 2, -1, 3]), 10)[0].tolist() == [1, 2]
    assert len(target_steps(np.arange(40), 40)[0]) == 26


@pytest.mark.parametrize(
    ("durations", "ends"),
    [
        ([0.1, 0.2, 0.9, 0.3], [1, 3, 5, 5]),  # cut at the horizon
        ([0.1, -0.5, 0.1, 0.0], [1, 1, 5, 5]),  # the last step with a frame is extended
        ([-0.1, 0.0, 0.01], [5, 5, 5]),  # or else step 0
        ([0.0, 0.3], [0, 5]),
    ],
)
def test_steps_fill_the_window(durations, ends):
    assert step_ends(np.array(durations), 10, 5).tolist() == ends


@given(st.integers(1, 3000), st.integers(1, 40))
def test_snippets_are_never_empty_and_hold_every_frame(n_frames, n_snippets):
    bounds = snippet_bounds(n_frames, n_snippets)
    assert len(bounds) == n_snippets and all(start < end for start, end in bounds)
    assert {t for bound in bounds for t in range(*bound)} == set(range(n_frames))


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=60), st.integers(1, 9))
def test_labels_pool_as_their_one_hot_frames_do(labels, n_snippets):
    labels = np.array(labels)
    written_out = (labels[:, None] == np.arange(4)).astype(np.float32)
    for pool in (max_pool, snippets_and_last_frame):
        assert np.array_equal(pool(OneHot(labels, 4), n_snippets), pool(written_out, n_snippets))


@pytest.mark.parametrize(
    ("foreseen", "candidates"),
    [
        ([1, 1, 3, 2], ["serve", "mix"]),
        ([1, 0, 3, 2], ["serve", "cut", "mix"]),
        ([1, 0, 1, 3], ["cut", "mix", "serve"]),  # the same step again, after a pause
        ([0, 0, 2, 3], ["mix", "cut", "serve"]),
        ([1, 0, 0, 0], ["mix", "serve"]),
    ],
)
def test_a_backbones_next_step_is_never_a_pause(foreseen, candidates):
    metadata = describe_unknown_data(("background", "cut", "mix", "serve"), 1, None)
    steps = Steps(3 * torch.eye(4)[foreseen], torch.full((4,), 0.1), torch.zeros(3, 0))
    found = steps_to_frames(steps, LSTMBackbone(1, 4, width=2), metadata, 100, 40).next
    assert [candidate.label for candidate in found] == candidates
    assert sum(candidate.probability for candidate in found) == pytest.approx(1)


def steps_of(probs, durations):
    return Steps(torch.tensor([[probs]]).log(), torch.tensor([[durations]]), torch.zeros(1, 0, 0))


def test_refinements_mix_the_two_modules():
    primary, conditional = steps_of([0.9, 0.1], 0.4), steps_of([0.5, 0.5], 0.1)
    refiner = AdaptiveRefinement()
    log_probs, durations = refiner(primary, conditional, 0)
    assert sum(p.numel() for p in refiner.parameters()) == 6
    assert log_probs.exp().flatten().tolist() == pytest.approx([0.75, 0.25])
    assert durations.item() == pytest.approx(0.25)

    for epoch, share in ((0, 1 / 31), (1, 1 / 29.5), (500, 1 / 1.5)):
        log_probs, durations = LinearRefinement()(primary, conditional, epoch)
        assert log_probs.exp()[0, 0, 0].item() == pytest.approx(9**share / (9**share + 1))
        assert durations.item() == pytest.approx(0.4**share * 0.1 ** (1 - share))


def test_losses_count_only_their_steps():
    log_probs = torch.tensor([[[0.5, 0.5], [0.25, 0.75], [0.1, 0.9]]]).log()
    assert class_loss(log_probs, torch.tensor([[1, 0, -1]])).item() == pytest.approx(np.log(8))
    inside = inside_horizon(torch.tensor([[0.3, -0.2, 0.25, 0.1]]), 0.5)
    assert inside.tolist() == [[True, True, True, False]]
    own, other = torch.tensor([[[1.0, 0], [1, 0]]]), torch.tensor([[[0.5, 0.5], [0, 1]]])
    assert attention_loss(own, other, torch.tensor([[True, False]])).item() == 0.5


def test_chances_are_averaged_in_equal_bins_and_unlikely_classes_left_out():
    probs = np.array([[0.25, 0.72, 0.03], [0.75, 0.25, 0]])
    bins = TopProbabilities.of("abc", [0, 3, 64], probs).to_bins()
    assert bins == {"b": [72, 49, *[25] * 30], "a": [25, 50, *[75] * 30]}
