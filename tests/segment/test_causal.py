import numpy as np
import pytest
import torch
from torch import nn

from actline import InputError, Segmenter, load
from actline.segment.decoders import CAUSAL_DECODERS, StepPriors
from actline.segment.network import StreamState
from actline.segment.spliced import CausalSplicedEnsemble
from actline.segment.stepper import Stepper
from actline.segment.streaming import Stream
from helpers import CLASSES, TINY_MODELS, dataset_of, kitchen

KINDS = {
    "spliced": ("spliced", {"pool": 2, "hop": 2, "distrust": 0.7, "radius": 2}, 1),
    "ensemble": ("ensemble", {"distrust": 0.7}, 1),
    "pooled and strided": ("ensemble", {"pool": 2, "hop": 2, "distrust": 0.7, "radius": 2}, 2),
    "mstcn": ("mstcn", {}, 3),
}
FEATURES = np.concatenate([x for x, _ in kitchen(4, seed=1).values()])


@pytest.fixture(scope="module", params=KINDS)
def segmenter(request, tmp_path_factory):
    model, options, stride = KINDS[request.param]
    made = Segmenter(
        model,
        causal=True,
        stride=stride,
        epochs=12 if model == "mstcn" else 2,
        learning_rate=0.02,
        model_options=TINY_MODELS[model] | options,
    )
    folder = tmp_path_factory.mktemp("causal") / "model"
    made.fit(dataset_of(kitchen()), progress=False).save(folder)
    return load(folder)


@pytest.mark.slow
def test_no_output_depends_on_a_later_frame(segmenter):
    features = torch.from_numpy(FEATURES).T[None]
    with torch.no_grad():
        whole = segmenter.network.eval()(features).logits
        for n in (1, 2, 7, 8, 9, 50):
            changed = torch.cat([features[..., :n], features[..., n:] + 9], dim=2)
            for other in (features[..., :n], changed):
                logits = segmenter.network(other).logits
                torch.testing.assert_close(logits[..., :n], whole[..., :n])
            assert not torch.allclose(logits, whole)


@pytest.mark.slow
@pytest.mark.parametrize("decoder", CAUSAL_DECODERS)
def test_a_stream_in_any_pieces_equals_the_whole_recording(segmenter, decoder):
    offline = segmenter.predict_frames(FEATURES, decoder=decoder)
    assert len(set(offline)) > 2
    for cuts in (range(1, len(FEATURES)), [5, 6, 31, 32, 100]):
        stream = Stream(segmenter.fitted, segmenter.fitted.choose_decoder(decoder))
        pieces = [stream.feed(piece)[0] for piece in np.split(FEATURES, cuts)]
        assert [CLASSES[index] for index in np.concatenate(pieces)] == offline


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0, 0.5, 2, 7, 1000])
def test_settled_labels_wait_for_the_lag_and_no_longer(segmenter, lag):
    fitted, n_lagged = segmenter.fitted.with_lag(lag), int(lag * segmenter.fps)
    offline = Segmenter.wrap(fitted).predict_frames(FEATURES)
    stream, settled = Stream(fitted, fitted.choose_decoder(), n_lagged, is_live=True), []
    for n_fed, row in enumerate(FEATURES, 1):
        stream.feed(row[None])
        settled += stream.take_settled()[0].tolist()
        assert len(settled) == max(n_fed - n_lagged, 0) and len(stream._settled) <= 2
    settled += stream.take_settled(has_ended=True)[0].tolist()
    assert [CLASSES[index] for index in settled] == offline and len(set(offline)) > 2


@pytest.mark.parametrize(("pool", "hop"), [(1, 1), (3, 1), (2, 2)])
def test_the_stepper_equals_the_network(pool, hop):
    torch.manual_seed(0)
    options = {"n_members": 2, "n_layers": 3, "width": 5, "radius": 2, "distrust": 0.8}
    network = CausalSplicedEnsemble(4, 3, pool=pool, hop=hop, **options).eval()
    network.linear.constants["linear_radius"] = 3
    for buffer in network.buffers():
        buffer.uniform_(0.5, 1.5)
    frames = torch.randn(30, network.frames_per_token, 4)
    with torch.no_grad():
        logits, embedding = network.advance(frames.flatten(0, 1).T[None], StreamState())
    stepped = zip(*map(Stepper(network).advance, frames.numpy()), strict=True)
    for ours, plain in zip(stepped, (logits[0, 0], embedding[0]), strict=True):
        np.testing.assert_allclose(ours, plain.T, atol=2e-4)


def smoothed(labels, lag, strength=4.0):
    """Three classes that usually last 20 tokens, in any order."""
    priors = StepPriors(3)
    priors.fit([np.repeat([0, 1, 2, 1, 0, 2, 0], 20)])
    smoother = priors.make_smoother(1, lag, weight=0.1)
    settled = [*map(smoother.push, strength * np.eye(3)[labels]), *smoother.finish()]
    return [label for label, _ in filter(None, settled)]


def test_a_lag_removes_a_flicker_and_the_delay_at_a_boundary():
    truth = [0] * 20 + [1] * 20
    seen = [*truth[:8], 2, 2, *truth[10:]]
    assert smoothed(seen, 6) == truth
    assert smoothed(seen, 0)[20] == 0 and smoothed(seen, 0)[-1] == 1


def test_strong_evidence_overrules_the_usual_durations():
    brief = [0] * 10 + [2] + [1] * 200
    assert smoothed(brief, 5, strength=60) == brief


def test_a_streams_state_does_not_grow(segmenter):
    stream, sizes = Stream(segmenter.fitted, segmenter.fitted.choose_decoder()), set()
    for _ in range(3):
        for row in FEATURES[:48]:
            stream.feed(row[None])
        kept = stream._past.kept.values()
        own = stream._labels.nbytes + stream._waiting.nbytes + len(stream._settled)
        sizes.add(sum(x.untyped_storage().nbytes() for x in kept) + own)
    assert len(sizes) == 1


def test_the_default_learns_causally():
    train, test = dataset_of(kitchen()), dataset_of(kitchen(3, seed=2))
    options = TINY_MODELS["spliced"]
    segmenter = Segmenter(causal=True, epochs=3, model_options=options).fit(train, progress=False)
    right = [np.equal(segmenter.predict_frames(x), y) for x, y in kitchen(3, seed=2).values()]
    assert np.concatenate(right).mean() > 0.85 and segmenter.settings["decoder"] == "smoother"
    with pytest.raises(InputError, match="reads later frames"):
        segmenter.predict(test[0], decoder="viterbi")


def test_the_filter_ignores_a_flicker_and_follows_a_change():
    priors = StepPriors(3)
    priors.fit([np.repeat([0, 1, 2], 20)])
    seen = torch.tensor([0] * 10 + [2] + [0] * 9 + [1] * 10)
    labels = priors.follow(3 * torch.eye(3)[seen].T, 0.3, StreamState()).tolist()
    assert labels[:21] == [0] * 21 and labels[23:] == [1] * 7


@pytest.mark.parametrize("model", ["asformer", "diffact", nn.Conv1d(6, 4, 3, padding=1)])
def test_models_that_read_whole_recordings_are_refused(model):
    with pytest.raises(InputError, match="can't be causal"):
        Segmenter(model, causal=True)


def test_a_decoder_that_reads_ahead_is_refused_before_training():
    assert Segmenter(loss="cost-sensitive", causal=True).settings["decoder"] == "argmax"
    with pytest.raises(InputError, match="sncm reads later frames"):
        Segmenter("mstcn", decoder="sncm", causal=True).prepare(dataset_of(kitchen(2)))


def test_a_value_that_overflows_the_network_is_refused(segmenter):
    features = FEATURES.copy()
    features[30:40] = 3.4e38
    with pytest.raises(InputError, match="overflowed"):
        segmenter.predict(features)
