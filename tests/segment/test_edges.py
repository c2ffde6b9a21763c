"""The least that a segmenter can be given, settings out of all proportion, and damaged models."""

import json

import numpy as np
import pytest
import torch

from actline import ActlineError, InputError, Segmenter, load
from actline.segment.segmenter import PreparedSegmenter
from actline.training import tensors
from helpers import (
    CLASSES,
    TINY_MODELS,
    TINY_TCN,
    dataset_of,
    features_for,
    kitchen,
    write_dataset,
    write_lines,
)

every_model = pytest.mark.parametrize("model", TINY_MODELS)


def fitted(model, made, **settings):
    settings = {"epochs": 1, "model_options": TINY_MODELS[model]} | settings
    return Segmenter(model, **settings).fit(dataset_of(made), progress=False)


def recording(*labels):
    return features_for(labels, CLASSES, np.random.default_rng(0)), list(labels)


def test_one_class_is_refused_by_name():
    with pytest.raises(InputError, match="only the label cut"):
        fitted("ensemble", {"only": recording(*["cut"] * 20)})


@every_model
def test_one_recording_is_enough(model):
    segmenter = fitted(model, kitchen(1), loss="cost-sensitive")
    assert len(segmenter.predict_frames(recording(*["mix"] * 9)[0])) == 9


@every_model
def test_a_recording_of_one_frame_is_trained_on_and_labelled(model):
    segmenter = fitted(model, kitchen(2) | {"short": recording("cut")}, loss="cost-sensitive")
    [step] = segmenter.predict(recording("mix")[0])
    assert (step.start, step.end) == (0, 0.5)
    assert 0 < step.confidence <= 1


def test_a_class_seen_only_in_test_is_scored_as_missed(actline, tiny, tmp_path):
    made = {name: recording(*["cut"] * 9, *["mix"] * 9) for name in "abcd"}
    made["d"] = recording(*["cut"] * 9, *["serve"] * 9)
    data, run = write_dataset(tmp_path / "data", made, mapping=False), tmp_path / "run"
    result = actline(
        "train", "segment", data, "-o", run, *tiny["segment"], "--loss", "cost-sensitive"
    )
    assert result.status == 0, result.err
    scores = json.loads((run / "fold-1" / "scores.json").read_text())
    [unseen] = [row for row in scores["classes"] if row["label"] == "serve"]
    assert unseen["accuracy"] == 0


@every_model
@pytest.mark.parametrize("n_recordings", [1, 4])  # after a single update, no loss shows it
def test_training_that_overflows_is_stopped(model, n_recordings):
    with pytest.raises(ActlineError, match=r"became (nan|inf) in epoch 1\. Lower learning_rate"):
        fitted(model, kitchen(n_recordings), learning_rate=1e300)


@every_model
def test_no_size_of_a_network_is_unbounded(model):
    defaults = Segmenter(model).settings["model_options"]
    sizes = [name for name, value in defaults.items() if value is None or type(value) is int]
    assert sizes
    for name in sizes:
        with pytest.raises(InputError, match=f"{name} must be .* from"):
            Segmenter(model, model_options={name: 10**9})


def test_too_many_weights_are_refused_and_other_modules_are_left_alone(monkeypatch):
    monkeypatch.setattr(tensors, "MAX_WEIGHTS", 1000)
    with pytest.raises(InputError, match="more than 1,000 weights"):
        fitted("mstcn", kitchen(1))
    assert torch.nn.Linear(100, 100).weight.numel() == 10_000


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_is_one_line(actline, tiny, tmp_path, monkeypatch, allocate):
    monkeypatch.setattr(PreparedSegmenter, "fit", lambda *_: allocate(2**55))
    data = write_dataset(tmp_path / "data")
    result = actline("train", "segment", data, "-o", tmp_path / "run", *tiny["segment"])
    assert result.status == 1
    assert result.err.splitlines()[-1].startswith("error: Memory ran out.")


@pytest.fixture
def saved(tmp_path):
    fitted("mstcn", kitchen(1)).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["weights.safetensors", "config.json"])
@pytest.mark.parametrize("kept", [0, 20, -10])
def test_a_truncated_model_is_refused(saved, name, kept):
    (saved / name).write_bytes((saved / name).read_bytes()[:kept])
    with pytest.raises(InputError, match=name):
        load(saved)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        (None, {"format_version": 99}, "Upgrade actline"),
        (None, {"kind": "os.system"}, "which this actline lacks"),
        ("settings", {"model": "os.system"}, "There is no model 'os.system'"),
        ("settings", {"model_options": TINY_TCN | {"width": 10**9}}, "width must be"),
        ("settings", {"model_options": TINY_TCN | {"width": 9}}, "doesn't fit the network"),
        ("data", {"feature_width": 10**12}, "feature_width must be"),
        ("data", {"fps": 1e300}, "fps must be"),
        ("data", {"class_frames": [1]}, "not a whole actline model"),
        ("data", {"classes": ["a"] * 4}, "not a whole actline model"),
    ],
)
def test_an_edited_or_later_model_is_refused(saved, section, change, message):
    config = json.loads((saved / "config.json").read_text())
    (config[section] if section else config).update(change)
    write_lines(saved / "config.json", [json.dumps(config)])
    with pytest.raises(InputError, match=message):
        load(saved)
