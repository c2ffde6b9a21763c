import numpy as np
import pytest
import torch

import actline
from actline import InputError, Segmenter
from actline.metrics import score_segmentation
from actline.segment.training import count_plateaus
from helpers import TINY_TCN, dataset_of, frames, kitchen, weights_digest


def fitted(data, **settings):
    defaults = {"model": "mstcn", "epochs": 2, "model_options": TINY_TCN}
    return Segmenter(**defaults | settings).fit(data, progress=False)


@pytest.fixture(scope="module")
def data():
    return dataset_of(kitchen())


@pytest.fixture(scope="module")
def segmenter(data):
    return fitted(data[:6], loss="cost-sensitive", epochs=12, learning_rate=0.02)


@pytest.mark.slow
def test_it_labels_a_new_recording(segmenter, data):
    timeline = segmenter.predict(data[7])
    truth = data[7].timeline
    assert timeline.duration == truth.duration
    assert score_segmentation([truth.to_frames(2)], [timeline.to_frames(2)])["accuracy"] > 90
    assert all(0 < segment.confidence <= 1 for segment in timeline)


def test_a_saved_model_predicts_the_same_from_any_kind_of_input(segmenter, data, tmp_path):
    segmenter.save(tmp_path / "model")
    segmenter.save(tmp_path / "model")
    loaded, features = actline.load(tmp_path / "model"), data[7].features
    np.save(tmp_path / "turned.npy", features.T)
    for source in (data[7], features, features.T, tmp_path / "turned.npy"):
        assert loaded.predict(source) == segmenter.predict(data[7])
    assert loaded.settings == segmenter.settings


@pytest.mark.parametrize("names", [["notes.txt"], [".env"], ["config.json", "weights.safetensors"]])
def test_saving_never_replaces_other_files(segmenter, tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="other than a saved model"):
        segmenter.save(tmp_path)
    assert (tmp_path / names[0]).read_text() == "{}"


def test_every_epoch_records_each_transitions_accuracy_and_multiplier(segmenter):
    assert [record["epoch"] for record in segmenter.history] == list(range(1, 13))
    first, last = segmenter.history[0], segmenter.history[-1]
    seen = {(previous, label) for previous, label, _, _ in last["transitions"]}
    assert seen == {(None, "background"), ("background", "cut"), ("cut", "mix"), ("mix", "serve")}
    assert max(multiplier for *_, multiplier in first["transitions"]) > 0
    assert last["mean_transition_accuracy"] > first["mean_transition_accuracy"]


def test_the_seed_alone_decides_the_weights_and_the_callers_generator_is_left(data, tmp_path):
    digests = []
    for outer_seed, seed in enumerate((0, 0, 1)):
        before = torch.manual_seed(outer_seed).get_state()
        fitted(data, loss="cost-sensitive", seed=seed).save(tmp_path / "m")
        assert torch.equal(torch.get_rng_state(), before)
        digests.append(weights_digest(tmp_path / "m"))
    assert digests[0] == digests[1] != digests[2]


def test_with_a_stride_each_prediction_is_repeated(data):
    labels = fitted(data, stride=4).predict_frames(data[0])
    assert labels == [labels[t - t % 4] for t in range(data[0].n_frames)]


@pytest.mark.parametrize("model", ["ensemble", "mstcn", "diffact"])
def test_a_stride_that_misses_every_label_is_refused(model):
    data = dataset_of(
        {"sparse": (np.eye(8, 3), [None, "cut", None, None, None, "mix", None, None])}
    )
    with pytest.raises(InputError, match="stride of 2"):
        Segmenter(model, stride=2, epochs=1).fit(data, progress=False)


@pytest.mark.slow
def test_the_cost_sensitive_loss_recovers_a_rare_class_that_cross_entropy_loses():
    """`rare` looks just like a quarter as many frames of `common`, so it is never the likeliest."""
    looks = {"other": [1.0, 0], "common": [0, 1.0], "rare": [0, 1.0]}
    made = {}
    for index in range(10):
        short = "rare" if index % 5 == 0 else "common"
        labels = frames("other", 10, "common", 40, "other", 10, short, 6, "other", 10)
        made[f"r{index}"] = np.array([looks[label] for label in labels]), labels
    data = dataset_of(made)

    def rare_recall(loss):
        settings = {"epochs": 30, "learning_rate": 0.01, "batch_size": 5}
        network = {"n_stages": 1, "n_layers": 4, "width": 16, "dropout": 0.0}
        model = fitted(data, loss=loss, decoder="argmax", model_options=network, **settings)
        predicted = np.array(model.predict_frames(data[0]))
        assert (predicted[10:50] == "common").mean() > 0.9
        return (predicted[60:66] == "rare").mean()

    assert rare_recall("ce") == 0
    assert rare_recall("cost-sensitive") > 0.6


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({}, ("spliced", "cost-sensitive", "viterbi")),
        ({"model": "ensemble"}, ("ensemble", "cost-sensitive", "viterbi")),
        ({"model": "mstcn"}, ("mstcn", "ce", "argmax")),
        ({"loss": "cost-sensitive"}, ("mstcn", "cost-sensitive", "sncm")),
        ({"decoder": "sncm"}, ("mstcn", "ce", "sncm")),
        ({"decoder": "tau-norm"}, ("mstcn", "ce", "tau-norm")),
    ],
)
def test_parts_left_out_come_from_the_paper_of_those_given(given, meant):
    settings = Segmenter(**given).settings
    assert (settings["model"], settings["loss"], settings["decoder"]) == meant


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "ms-tcn"}, "did you mean 'mstcn'"),
        ({"epochs": 0}, "epochs must be a whole number from 1 to 1,000,000"),
        ({"model": "mstcn", "model_options": {"widht": 8}}, "did you mean 'width'"),
        ({"loss": "ce", "loss_options": {"tau": 1}}, "unknown setting 'tau'"),
        ({"model": "diffact", "model_options": {"encoder_layers": 3}}, "layers are 0 to 2"),
        ({"device": "gpu"}, "no device 'gpu'"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(InputError, match=message):
        Segmenter(**settings)


def test_the_plateau_rule_is_torchs():
    losses = np.random.default_rng(0).random(80).tolist()
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=3)
    for epoch, loss in enumerate(losses, 1):
        scheduler.step(loss)
        halvings = count_plateaus([{"loss": value} for value in losses[:epoch]])
        assert optimizer.param_groups[0]["lr"] == 0.5**halvings
    assert halvings > 3
