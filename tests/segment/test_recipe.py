"""The default recipe: what it derives from the data, and what it learns."""

import itertools

import numpy as np
import pytest
import torch

from actline import Dataset, Segmenter, load
from actline.metrics import score_segmentation
from actline.segment import crops
from actline.segment.decoders import StepPriors
from actline.segment.ensemble import Ensemble
from actline.segment.spliced import SplicedEnsemble
from actline.timeline import runs
from actline.training import tensors
from helpers import (
    CLASSES,
    TINY_MODELS,
    dataset_of,
    features_for,
    frames,
    kitchen,
    weights_digest,
    write_dataset,
    write_lines,
)

pytestmark = pytest.mark.slow

QUICK = {"epochs": 4, "model_options": {"n_members": 1, "n_layers": 4, "width": 32}}


def bouts(n, lengths, make_features, seed=0):
    """Recordings of 12 segments in free order."""
    rng, made = np.random.default_rng(seed), {}
    for index in range(n):
        order = np.cumsum(rng.integers(1, 4, 12)) % 4
        labels = [CLASSES[c] for c in order for _ in range(rng.integers(*lengths))]
        made[f"{seed}-{index}"] = make_features(labels, rng), labels
    return made


def patterns(noise, width=6):
    return lambda labels, rng: features_for(labels, CLASSES, rng, noise, width)


def vibration(labels, rng):
    """One raw channel, in which only the frequency tells the classes apart."""
    phase = np.cumsum([0.35 * 2 ** (CLASSES.index(label) * 0.9) for label in labels])
    return (np.sin(phase) + 0.1 * rng.normal(size=len(labels)))[:, None]


def derived(made, **settings):
    return Segmenter(**settings).prepare(dataset_of(made)).settings.model_options


def scores_of(segmenter, made):
    predicted = [segmenter.predict_frames(features) for features, _ in made.values()]
    return score_segmentation([labels for _, labels in made.values()], predicted)


def test_the_rate_follows_the_short_segments_and_the_kind_of_features():
    short = derived(bouts(3, (2, 8), patterns(0.1)))
    wide = derived(bouts(3, (45, 55), patterns(0.1, width=200)))
    raw = derived(bouts(3, (45, 55), vibration))
    assert [(o["pool"], o["hop"]) for o in (short, wide, raw)] == [(1, 1), (9, 1), (1, 3)]
    assert (wide["distrust"], raw["distrust"]) == (1, 0)
    assert derived(bouts(3, (45, 55), vibration), model_options={"hop": 2})["hop"] == 2


@pytest.mark.parametrize(
    ("lengths", "make_features"), [((3, 10), patterns(0.3)), ((60, 100), vibration)]
)
def test_it_learns_short_bouts_and_raw_signals(lengths, make_features):
    segmenter = Segmenter(**QUICK).fit(dataset_of(bouts(8, lengths, make_features)), progress=False)
    scores = scores_of(segmenter, bouts(3, lengths, make_features, seed=1))
    assert scores["accuracy"] > 90 and scores["f1"]["50"] > 85


def test_unlabelled_stretches_are_not_learnt_as_background():
    def accuracy(in_gaps):
        made = bouts(8, (10, 20), patterns(0.3))
        for _, labels in made.values():
            labels[30:-30] = [in_gaps] * len(labels[30:-30])
        segmenter = Segmenter(**QUICK).fit(dataset_of(made), progress=False)
        return scores_of(segmenter, bouts(3, (10, 20), patterns(0.3), seed=1))["accuracy"]

    assert accuracy(None) > 85
    assert accuracy("background") < 75


def test_the_least_confident_segment_is_the_one_to_check():
    segmenter = Segmenter(**QUICK).fit(
        dataset_of(bouts(8, (10, 20), patterns(0.3))), progress=False
    )
    labels = frames("cut", 15, "serve", 15, "mix", 15, "serve", 15, "background", 15)
    features = features_for(labels, CLASSES, np.random.default_rng(0), noise=0.1)
    features[30:45] = (features[30:45] + features[:15]) / 2  # half cut, half mix
    doubtful = min(segmenter.predict(features), key=lambda segment: segment.confidence)
    assert 14 <= doubtful.start < doubtful.end <= 23.5


def test_the_scale_of_the_features_does_not_matter():
    made = kitchen()
    scaled = {name: (1000 + 250 * x.astype(float), y) for name, (x, y) in made.items()}
    found = [
        Segmenter(**QUICK | {"epochs": 1}).fit(dataset_of(m), progress=False).predict(m["rec0"][0])
        for m in (made, scaled)
    ]
    assert found[0] == found[1]


def test_features_in_a_tiny_unit_are_not_taken_for_constants():
    def in_tesla(labels, rng):
        return 1e-12 * patterns(0.3)(labels, rng)

    segmenter = Segmenter(**QUICK).fit(dataset_of(bouts(8, (3, 10), in_tesla)), progress=False)
    assert segmenter.settings["model_options"]["distrust"] > 0.9
    assert scores_of(segmenter, bouts(3, (3, 10), in_tesla, seed=1))["accuracy"] > 90


def test_a_channel_that_was_constant_in_training_is_ignored(tmp_path):
    def beside(features, value):
        return np.column_stack([features, np.full(len(features), value)])

    made = kitchen()
    data = dataset_of({name: (beside(x, 0.1), y) for name, (x, y) in made.items()})
    segmenter = Segmenter(epochs=1, model_options=TINY_MODELS["spliced"])
    segmenter.fit(data, progress=False).save(tmp_path / "m")
    features = made["rec0"][0]
    expected = segmenter.predict(beside(features, 0.1))
    assert load(tmp_path / "m").predict(beside(features, 100)) == expected


def test_features_kept_on_disk_give_the_same_weights(tmp_path, monkeypatch):
    digests = []
    for limit in (10**9, 0):
        monkeypatch.setattr(tensors, "_MOST_VALUES_IN_MEMORY", limit)
        segmenter = Segmenter(epochs=1, model_options=TINY_MODELS["spliced"])
        segmenter.fit(dataset_of(kitchen()), progress=False).save(tmp_path / "m")
        digests.append(weights_digest(tmp_path / "m"))
    assert digests[0] == digests[1]


def test_a_run_probes_each_fold_once_and_trains_what_fit_does(actline, tmp_path, monkeypatch):
    probes, probe = [], crops._probe
    monkeypatch.setattr(crops, "_probe", lambda *given: probes.append(1) or probe(*given))
    data = write_dataset(tmp_path / "data", bouts(5, (3, 10), patterns(0.6)))
    options = TINY_MODELS["spliced"]
    lines = ["epochs = 1", *(f"model_options.{k} = {v}" for k, v in options.items())]
    flags = ["--fold", "all", "--config", write_lines(tmp_path / "tiny.toml", lines)]
    assert actline("train", "segment", data, *flags, "-o", tmp_path / "run").status == 0
    assert len(probes) == 2

    alone = Segmenter(epochs=1, model_options=options)
    alone.fit(Dataset.open(data).fold(1)[0], progress=False).save(tmp_path / "alone")
    assert weights_digest(tmp_path / "alone") == weights_digest(tmp_path / "run" / "fold-1")


@pytest.fixture(
    params=[(SplicedEnsemble, 1, 1), (SplicedEnsemble, 2, 2), (Ensemble, 3, 1), (Ensemble, 2, 2)],
    ids=str,
)
def network(request):
    torch.manual_seed(0)
    kind, pool, hop = request.param
    made = kind(5, 3, n_members=2, width=8, pool=pool, hop=hop, radius=4, distrust=1.0).eval()
    for buffer in made.linear.buffers() if kind is SplicedEnsemble else ():
        buffer.uniform_(0.1, 1)
    return made


@pytest.mark.parametrize("n_frames", [1, 37, 64])
def test_a_padded_recording_gives_what_it_gives_alone(network, n_frames):
    features = torch.randn(2, 5, 70)
    valid = torch.arange(70) < torch.tensor([[70], [n_frames]])
    together, alone = network(features, valid), network(features[1:, :, :n_frames])
    torch.testing.assert_close(together.logits[:, 1:, :, :n_frames], alone.logits)
    weight, bias = network.classifier
    torch.testing.assert_close(weight @ alone.embedding[0] + bias[:, None], alone.logits[0, 0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Constant folding")
def test_the_network_exports_to_onnx_with_a_free_time_axis(network, tmp_path):
    import onnxruntime

    axes = {"input_names": ["features"], "dynamic_axes": {"features": {2: "time"}}}
    torch.onnx.export(network, (torch.randn(1, 5, 50),), tmp_path / "a.onnx", dynamo=False, **axes)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for features in (torch.randn(1, 5, n_frames) for n_frames in (3, 50, 701)):
        logits, _ = session.run(None, {"features": features.numpy()})
        np.testing.assert_allclose(logits, network(features).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_decoder_finds_the_best_of_all_labellings(seed):
    rng, priors = np.random.default_rng(seed), StepPriors(3)
    priors.fit([np.repeat(rng.integers(0, 3, 20), rng.integers(2, 9, 20))])
    pieces = np.cumsum(rng.integers(1, 3, 6)) % 3
    sizes = rng.integers(1, 6, 6)
    logits = torch.tensor(np.repeat((np.eye(3)[pieces] + rng.random((6, 3))).T, sizes, axis=1))
    log_probs = logits.log_softmax(dim=0).numpy() / (0.3 * priors.typical_duration.item())

    def score(labels):
        classes, starts, ends = runs(labels)
        z = (np.log(ends - starts) - priors.log_duration.numpy()[classes]) / (
            priors.log_spread.numpy()[classes]
        )
        order = priors.transitions.numpy()[classes[:-1], classes[1:]].sum()
        return log_probs[labels, np.arange(len(labels))].sum() + order - (z[z < 0] ** 2).sum() / 2

    best = max((np.repeat(c, sizes) for c in itertools.product(range(3), repeat=6)), key=score)
    assert priors.decode(logits, 0.3).tolist() == best.tolist() != logits.argmax(dim=0).tolist()


def test_the_decoder_allows_an_order_and_a_length_that_training_never_showed():
    priors = StepPriors(3)
    priors.fit([np.repeat([0, 1, 2], 10)] * 30)
    labels = np.repeat([2, 1, 0], [10, 500, 10])
    assert priors.decode(4 * torch.eye(3)[labels].T, 0.08).tolist() == labels.tolist()
