import numpy as np
import pytest
import torch
from torch import nn

from actline import InputError, Segmenter, load
from actline.segment.decoders import CAUSAL_DECODERS, StepPriors
from actline.segment.inference import Stream
from actline.segment.network import StreamState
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


def test_a_streams_state_does_not_grow(segmenter):
    stream, sizes = Stream(segmenter.fitted, segmenter.fitted.choose_decoder()), set()
    for _ in range(3):
        for row in FEATURES[:48]:
            stream.feed(row[None])
        kept = [*stream._past.kept.values(), stream._waiting]
        sizes.add(sum(x.untyped_storage().nbytes() for x in kept) + stream._labels.nbytes)
    assert len(sizes) == 1


def test_the_default_learns_causally():
    train, test = dataset_of(kitchen()), dataset_of(kitchen(3, seed=2))
    options = TINY_MODELS["spliced"]
    segmenter = Segmenter(causal=True, epochs=3, model_options=options).fit(train, progress=False)
    right = [np.equal(segmenter.predict_frames(x), y) for x, y in kitchen(3, seed=2).values()]
    assert np.concatenate(right).mean() > 0.85 and segmenter.settings["decoder"] == "filter"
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
