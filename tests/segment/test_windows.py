"""Long recordings are read in windows, and large training sets in blocks."""

import numpy as np
import pytest
import torch

from actline import Segmenter
from actline.segment import ensemble_training, inference, tokens, training
from actline.segment.training import TrainingSet
from helpers import CLASSES, TINY_MODELS, dataset_of, kitchen

LONG = np.concatenate([x for x, _ in kitchen(40, seed=1).values()])
RECIPES = ("spliced", "ensemble")
POOLED = {"pool": 4, "radius": 2, "distrust": 0.5}


def narrow_windows(monkeypatch, margin):
    monkeypatch.setitem(inference.WINDOW_SIZES, "window_margin_frames", margin)
    monkeypatch.setitem(inference.WINDOW_SIZES, "window_margin_tokens", 1)
    monkeypatch.setitem(inference.WINDOW_SIZES, "window_margins", 4)
    monkeypatch.setattr(inference, "_STREAMED_AT_ONCE", 4 * margin)


def trained(model, options, **settings):
    epochs = 1 if model in RECIPES else 8
    options = TINY_MODELS[model] | options
    made = Segmenter(model, epochs=epochs, learning_rate=0.02, model_options=options, **settings)
    return made.fit(dataset_of(kitchen()), progress=False)


@pytest.mark.parametrize("stride", [1, 3])
def test_windows_keep_every_frame_once(monkeypatch, stride):
    narrow_windows(monkeypatch, 5)
    for n_frames in range(1, 200):
        found = inference.split_windows(n_frames, torch.nn.Identity(), stride)
        frames = list(range(n_frames))
        assert [f for window in found for f in frames[window.read][window.kept]] == frames
        assert all(len(frames[w.read]) <= 20 * stride and w.read.start % stride == 0 for w in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "settings"),
    [
        ("mstcn", {}, {"stride": 2}),
        ("mstcn", {}, {"causal": True}),
        ("ensemble", POOLED, {}),
        ("ensemble", POOLED | {"pool": 1, "hop": 2}, {"stride": 2}),
        ("ensemble", POOLED, {"causal": True}),
    ],
)
def test_windows_give_what_the_network_gives_in_one_piece(monkeypatch, model, options, settings):
    segmenter, stride = trained(model, options, **settings), settings.get("stride", 1)
    with torch.no_grad():
        logits = segmenter.network.eval()(torch.from_numpy(LONG[::stride]).T[None]).logits[-1, 0]
    whole = [CLASSES[i] for i in logits.argmax(dim=0).repeat_interleave(stride)[: len(LONG)]]
    assert len(set(whole)) > 1

    narrow_windows(monkeypatch, 80)
    segmenter.fitted.state.constants |= inference.WINDOW_SIZES
    assert len(inference.split_windows(len(LONG), segmenter.network, stride)) > 2
    assert segmenter.predict_frames(LONG, decoder="argmax") == whole


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_MODELS)
def test_no_network_is_given_more_than_a_window(monkeypatch, model):
    narrow_windows(monkeypatch, 8)
    segmenter, lengths = trained(model, {"pool": 1} if model in RECIPES else {}), []
    segmenter.network.register_forward_pre_hook(lambda _, x: lengths.append(x[0].shape[2]))
    assert len(segmenter.predict_frames(LONG[:100])) == 100
    assert max(lengths) == 32


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("options", [POOLED, POOLED | {"hop": 2}, POOLED | {"pool": 1}])
def test_the_pass_after_an_epoch_labels_as_the_network_does(causal, options):
    network = trained("ensemble", options, causal=causal).network.eval()
    data = TrainingSet.of(dataset_of(kitchen()), torch.device("cpu"))
    with torch.no_grad():
        found = list(ensemble_training.TrainingSetEvaluator(network, data, 2).predictions())
        for index, labels in enumerate(found):
            logits = network(data.example(index, 2).features).logits
            assert torch.equal(labels, logits[0, 0].argmax(dim=0))
    assert len(found) == len(data)


@pytest.mark.slow
def test_reading_in_blocks_changes_no_weight(monkeypatch):
    wide = {name: (np.tile(x, 7) + np.arange(42), y) for name, (x, y) in kitchen().items()}
    states = []
    for size in (10**9, 1):
        monkeypatch.setattr(training, "_VALUES_IN_A_BLOCK", size)
        monkeypatch.setattr(tokens, "_VALUES_IN_A_BLOCK", size)
        segmenter = Segmenter(epochs=1, model_options=TINY_MODELS["spliced"] | POOLED)
        states.append(segmenter.fit(dataset_of(wide), progress=False).fitted.state.state_dict())
    torch.testing.assert_close(*states)  # the class means are summed in another order
    assert all(torch.equal(x, states[1][n]) for n, x in states[0].items() if "network" in n)
