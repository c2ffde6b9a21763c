import json

import numpy as np
import pytest

from actline import InputError, Segmenter, Watcher, load
from helpers import TINY_MODELS, dataset_of, kitchen, write_dataset

[(FEATURES, _)] = kitchen(1, seed=3).values()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lag")
    made = Segmenter(causal=True, epochs=2, model_options=TINY_MODELS["spliced"])
    made.fit(dataset_of(kitchen()), progress=False).save(folder / "model")
    np.save(folder / "new.npy", FEATURES)
    return folder / "model"


def watch(actline, model, *flags):
    printed = actline("watch", model, model.with_name("new.npy"), *flags).out
    return [json.loads(line) for line in printed.splitlines()]


def test_each_step_is_announced_once_as_segment_gives_it(actline, model):
    plain, (*lines, last) = watch(actline, model), watch(actline, model, "--lag", 2)
    assert "settled" not in plain[0] and len(plain) == len(FEATURES)
    assert [line["label"] for line in lines] == [line["label"] for line in plain]
    for line in lines:
        settled_until = line["settled"]["end"] if line["settled"] else 0
        assert settled_until == max(line["time"] - 2, 0)
        assert all(line["time"] == step["end"] + 2.5 for step in line["finished"])

    offline = actline("segment", model, model.with_name("new.npy"), "--lag", 2, "--json").json
    announced = [step for line in (*lines, last) for step in line["finished"]]
    spans = [
        [(step["label"], step["start"], step["end"]) for step in steps]
        for steps in (announced, offline["recordings"][0]["segments"])
    ]
    assert spans[0] == spans[1] and len(announced) > 2


def test_a_watcher_finishes_once_and_only_with_a_lag(model):
    plain, lagging = Watcher(load(model)), Watcher(load(model), lag=0)
    assert lagging.finish() is None
    for row in FEATURES:
        update = lagging.feed(row)
        assert update.settled.label == update.label == plain.feed(row).label
    assert lagging.finish().finished == (update.settled,)
    assert lagging.finish() is None and plain.finish() is None


@pytest.mark.slow
def test_a_model_keeps_the_lag_that_it_was_trained_with(actline, tmp_path):
    data, run = write_dataset(tmp_path / "data"), tmp_path / "run"
    flags = ["--causal", "--lag", 3, "--fps", 2, "--epochs", 1, "--json"]
    trained = actline("train", "segment", data, *flags, "-o", run).json["mean"]
    assert Watcher(load(run)).feed(FEATURES[0]).finished == ()
    assert load(run).settings["decoder_options"]["lag"] == 3
    assert trained["accuracy"] == actline("evaluate", run, data, "--json").json["accuracy"]
    actline("evaluate", run, data, "--lag", 1, "--decoder", "argmax").assert_refused("--lag needs")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lag": 1}, "for a causal model"),
        ({"causal": True, "lag": -1}, "`lag` must be"),
        ({"causal": True, "lag": 1, "decoder": "argmax"}, "needs the decoder smoother"),
    ],
)
def test_a_lag_that_makes_no_sense_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        Segmenter(**settings)
