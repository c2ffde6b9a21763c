"""Every backbone with every loss and decoder, a user's own module, and the authors' checkpoints."""

import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import actline as library
from actline import InputError, Segmenter
from actline.segment.decoders import DECODERS
from actline.segment.registry import LOSSES
from helpers import TINY_MODELS, dataset_of, kitchen, weights_digest, write_dataset, write_lines


@pytest.fixture(scope="module")
def data():
    made = kitchen(4)
    made["rec0"][1][5:20] = [None] * 15  # an unlabelled stretch
    return dataset_of(made)


@pytest.mark.slow
@pytest.mark.parametrize("model", TINY_MODELS)
def test_each_loss_trains_other_weights_and_each_decoder_reads_them(data, tmp_path, model):
    digests = set()
    for loss in LOSSES:
        segmenter = Segmenter(model, loss, epochs=2, stride=3, model_options=TINY_MODELS[model])
        segmenter.fit(data, progress=False).save(tmp_path / "m")
        digests.add(weights_digest(tmp_path / "m"))
        loaded = library.load(tmp_path / "m")
        for decoder in DECODERS:
            timeline = loaded.predict(data[1], decoder=decoder)
            assert timeline == segmenter.predict(data[1], decoder=decoder)
            assert timeline.duration == data[1].duration
        assert len(loaded.predict_frames(data[1].features[:1])) == 1
    assert len(digests) == len(LOSSES)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "epochs"), [("asformer", 12), ("diffact", 40)])
def test_the_other_backbones_learn(model, epochs):
    data = dataset_of(kitchen())
    settings = {"epochs": epochs, "learning_rate": 0.02, "batch_size": 2}
    segmenter = Segmenter(model, "cost-sensitive", model_options=TINY_MODELS[model], **settings)
    segmenter.fit(data[:6], progress=False)
    for decoder in DECODERS:
        predicted = segmenter.predict_frames(data[7], decoder=decoder)
        assert np.mean(np.array(predicted) == data[7].timeline.to_frames(2)) > 0.8


class Own(nn.Module):
    def __init__(self, n_classes=4):
        super().__init__()
        self.body, self.classifier = nn.Conv1d(6, 8, 3, padding=1), nn.Conv1d(8, n_classes, 1)

    def forward(self, features):
        embedding = self.body(features).relu()
        return self.classifier(embedding), embedding


def test_a_users_module_may_view_its_input(data):
    class Viewing(Own):
        def forward(self, features):
            return super().forward(features.view(-1).view(features.shape))

    segmenter = Segmenter(Viewing(), "cost-sensitive", epochs=1).fit(data, progress=False)
    assert len(segmenter.predict_frames(data[0])) == data[0].n_frames


def test_a_list_of_two_stages_is_not_taken_for_logits_and_an_embedding(data):
    class Stages(Own):
        def forward(self, features):
            return [super().forward(features)[0]] * 2

    with pytest.raises(InputError, match=r"^Stages returns .* torch\.stack"):
        Segmenter(Stages(), epochs=1).fit(data, progress=False)


def test_tau_norm_refuses_a_classifier_of_several_layers_before_training(data):
    network = Own()
    network.classifier = nn.Sequential(nn.Dropout(), network.classifier)
    with pytest.raises(InputError, match="one Linear or Conv1d"):
        Segmenter(network, decoder="tau-norm", epochs=1).fit(data, progress=False)


def test_a_users_module_is_a_backbone(data, tmp_path):
    segmenter = Segmenter(Own(), "cost-sensitive", epochs=15, learning_rate=0.03)
    segmenter.fit(data, progress=False).save(tmp_path / "m")
    loaded = library.load(tmp_path / "m", network=Own())
    for decoder in DECODERS:
        predicted = loaded.predict_frames(data[1], decoder=decoder)
        assert predicted == segmenter.predict_frames(data[1], decoder=decoder)
        assert np.mean(np.array(predicted) == data[1].timeline.to_frames(2)) > 0.8
    with pytest.raises(InputError, match="network=YourModule"):
        library.load(tmp_path / "m")
    with pytest.raises(InputError, match="doesn't fit"):
        library.load(tmp_path / "m", network=nn.Sequential(Own()))


@pytest.mark.parametrize(
    ("module", "decoder", "message"),
    [
        (nn.Conv1d(6, 4, 1), "sncm", "returns none"),
        (Own(7), "argmax", "logits for 7 classes"),
        (nn.Conv1d(6, 4, 3), "argmax", "must return logits"),
        (nn.Conv1d(5, 4, 1), "argmax", r"features \(B, D, T\)"),
    ],
)
def test_a_module_that_cannot_work_is_refused_before_training(data, module, decoder, message):
    before = [parameter.clone() for parameter in module.parameters()]
    with pytest.raises(InputError, match=message):
        Segmenter(module, decoder=decoder).fit(data)
    assert all(map(torch.equal, before, module.parameters()))


def test_the_example_of_a_strangers_loop_learns(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_loop.py"))
    assert int(re.search(r"(\d+)%", capsys.readouterr().out)[1]) >= 90


@pytest.mark.parametrize("model", ["mstcn", "asformer"])
def test_the_authors_checkpoints_predict_the_same(actline, shared, tmp_path, model):
    golden = load_file(shared / "golden" / f"{model}.safetensors")
    state = {k.removeprefix("state."): v for k, v in golden.items() if k.startswith("state.")}
    torch.save(state, tmp_path / "epoch-50.model")
    np.save(tmp_path / "b.npy", golden["b.input"][0].numpy())
    mapping = write_lines(tmp_path / "mapping.txt", (f"{i} step{i}" for i in range(7)))

    command = ["import", tmp_path / "epoch-50.model", "--mapping", mapping, "-o", tmp_path / "m"]
    assert actline(*command).status == 0
    labelling = ["segment", tmp_path / "m", tmp_path / "b.npy", "-o", tmp_path / "b.txt"]
    assert actline(*labelling).status == 0
    expected = [f"step{i}" for i in golden["b.logits"][-1, 0].argmax(dim=0).tolist()]
    assert (tmp_path / "b.txt").read_text().split() == expected
    found = library.load(tmp_path / "m").network(golden["b.input"]).logits
    torch.testing.assert_close(found, golden["b.logits"], atol=1e-4, rtol=0)

    actline(*labelling, "--decoder", "sncm").assert_refused("class means")
    write_lines(mapping, ["0 a", "1 b"])
    actline(*command).assert_refused("7 classes")


def test_a_checkpoint_with_its_dataset_scores_as_the_run_that_made_it(actline, tiny, tmp_path):
    data, flags = write_dataset(tmp_path / "data"), ["--fold", 2]
    method = [*tiny["segment"], "--decoder", "sncm", "--json"]
    trained = actline("train", "segment", data, *method, *flags, "-o", tmp_path / "run").json
    torch.save(library.load(tmp_path / "run").network.state_dict(), tmp_path / "w.model")
    actline("evaluate", tmp_path / "w.model", data).assert_refused("actline import")
    actline("import", tmp_path / "w.model", "--data", data, *flags, "-o", tmp_path / "m")
    scored = actline("evaluate", tmp_path / "m", data, "--decoder", "sncm", "--json").json
    assert scored["folds"] == trained["folds"]


def test_a_checkpoint_that_holds_code_is_refused_and_the_code_never_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"stage1.conv_1x1.weight": MakesFolder()}, tmp_path / "w.model")
    with pytest.raises(InputError, match="no pickled code"):
        Segmenter.from_checkpoint(tmp_path / "w.model", ["a", "b"])
    assert not (tmp_path / "ran").exists()
