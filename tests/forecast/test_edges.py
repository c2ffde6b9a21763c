"""Data at the edge of sense are forecast from, or refused by name."""

import json
import math

import numpy as np
import pytest

from actline import (
    ActlineError,
    Dataset,
    Forecaster,
    InputError,
    Recording,
    Segment,
    Timeline,
    load,
)
from actline.forecast import planner_training
from actline.runs.clock import score_on_a_clock
from actline.runs.protocols import score_fractions
from helpers import TINY_FORECASTERS, TINY_PLANNER, frames

OPTIONS = TINY_FORECASTERS | {"planner": TINY_PLANNER, "persist": None}
TWO_STEPS = frames("a", 12, "b", 12)


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(planner_training, "_UPDATES_PER_EPOCH", 2)


def labelled(*timelines):
    return Dataset(Recording(f"r{i}", labels=y, fps=1) for i, y in enumerate(timelines))


def fitted(model, *timelines, **settings):
    forecaster = Forecaster(model, epochs=1, model_options=OPTIONS[model], **settings)
    return forecaster.fit(labelled(*timelines), progress=False)


@pytest.mark.parametrize("model", OPTIONS)
def test_with_one_class_every_forecast_is_right(model):
    forecaster, test = fitted(model, *[["a"] * 24] * 3), labelled(["a"] * 30)
    assert [step.label for step in forecaster.predict(test[0], horizon=9).segments] == ["a"]
    assert score_fractions([forecaster.fitted], test, [0.3], None)["scores"]["moc_mean"] == 100
    assert score_on_a_clock(forecaster.fitted, test)["scores"]["moc_mean"] == 100


@pytest.mark.parametrize("model", OPTIONS)
@pytest.mark.parametrize("train", [[TWO_STEPS], [TWO_STEPS, ["b"]]], ids=["one", "and a frame"])
def test_one_recording_is_enough_to_train_on_and_one_frame_to_forecast_from(model, train):
    steps = fitted(model, *train).predict(labelled(["a"])[0], horizon=5).segments
    assert (steps[0].start, steps[-1].end) == (1, 6)


@pytest.mark.parametrize("model", OPTIONS)
def test_a_class_seen_only_in_test_is_scored_as_missed(model):
    forecaster, test = fitted(model, TWO_STEPS), labelled(frames("new", 12, "newer", 28))
    scores = score_fractions([forecaster.fitted], test, [0.3], None)["scores"]
    assert scores["moc_mean"] == 0
    found = score_on_a_clock(forecaster.fitted, test)
    assert (found["scores"]["moc_mean"] == 0) == (model != "persist")


@pytest.mark.parametrize(
    ("model", "train", "settings", "message"),
    [
        ("lstm", ["a"], {}, "with a frame before it"),
        ("one-shot", ["a"], {"length_unknown": True}, "where the clock cuts it"),
        ("lstm", TWO_STEPS, {"supervision": "adaptive"}, "Add recordings"),
        ("planner", Timeline([Segment(0, 0.1, "a")]), {}, "lasts as long as a frame"),
    ],
)
def test_too_little_to_learn_from_is_refused(model, train, settings, message):
    with pytest.raises(InputError, match=message):
        fitted(model, train, **settings)


def test_one_frame_is_too_little_to_score():
    forecaster, test = fitted("planner", TWO_STEPS), labelled(["a"])
    with pytest.raises(InputError, match="too short"):
        score_fractions([forecaster.fitted], test, [0.3], None)
    with pytest.raises(InputError, match="after the clock's first cut"):
        score_on_a_clock(forecaster.fitted, test)


@pytest.mark.parametrize("model", ["planner", "persist"])
@pytest.mark.parametrize(("at", "message"), [(0, "Nothing of r0"), (25, "ends at 24 s")])
def test_a_moment_outside_the_recording_is_refused(model, at, message):
    with pytest.raises(InputError, match=message):
        fitted(model, TWO_STEPS).predict(labelled(TWO_STEPS)[0], at=at, horizon=5)


@pytest.mark.parametrize("horizon", [0, -1, math.nan, math.inf, 1e12, 1e308])
def test_an_impossible_horizon_is_refused_before_the_input_is_read(horizon, tmp_path):
    with pytest.raises(InputError, match=r"^`horizon"):
        fitted("persist", TWO_STEPS).predict(tmp_path / "missing.csv", horizon=horizon)


@pytest.mark.parametrize("model", OPTIONS)
def test_the_longest_horizon_is_filled(model):
    steps = fitted(model, TWO_STEPS).predict(labelled(TWO_STEPS)[0], horizon=1e8).segments
    assert steps[-1].end == 24 + 1e8 and np.isfinite(steps[-1].probability or 0)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("planner", {"n_members": 10**6}, "n_members must be"),
        ("planner", {"balance": 1e6}, "balance must be"),
        ("lstm", {"width": 10**9}, "width must be"),
        ("one-shot", {"n_snippets": 10**6}, "n_snippets must be"),
        ("aggregates", {"decoder_width": 0}, "decoder_width must be"),
        ("aggregates", {"spanning_snippets": []}, "spanning_snippets must be a list of 1 to"),
        ("planner", {"width": 200}, "more than 100,000 weights"),
        ("lstm", {"width": 200}, "more than 100,000 weights"),
    ],
)
def test_an_absurd_size_is_refused_as_given_and_as_stored(
    model, options, message, tmp_path, monkeypatch
):
    monkeypatch.setattr("actline.training.tensors.MAX_WEIGHTS", 100_000)
    with pytest.raises(InputError, match=message):
        Forecaster(model, model_options=options).fit(labelled(TWO_STEPS))
    with pytest.raises(InputError, match=f"config.json: .*{message}"):
        load(edited(model, tmp_path, "settings", model_options=options))


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("settings", {"attention": None}),
        ("data", {"trained_on": {}}),
        ("data", {"trained_on": {"r0": 0}}),
        ("data", {"work_ends": {"r0": "late"}}),
    ],
)
def test_a_config_that_no_training_wrote_is_refused(part, changes, tmp_path):
    with pytest.raises(InputError, match=r"config\.json is not a whole"):
        load(edited("lstm", tmp_path, part, **changes))


def edited(model, folder, part, **changes):
    fitted(model, TWO_STEPS).save(folder)
    config = json.loads((folder / "config.json").read_text())
    config[part] |= changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("model", ["planner", *TINY_FORECASTERS])
def test_training_that_diverges_says_what_to_lower(model):
    with pytest.raises(ActlineError, match=r"became (nan|inf) .* Lower learning_rate"):
        fitted(model, TWO_STEPS, learning_rate=1e30)
