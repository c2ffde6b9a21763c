"""A forecaster that holds a segmenter, and so goes from features to a forecast."""

import json
import shutil

import numpy as np
import pytest

import actline as library
from actline import Forecaster, Segmenter, Timeline
from actline.forecast.fitting import obey_tags
from actline.forecast.recognition import CONSTANTS, Recogniser
from actline.forecast.samples import FrameTag, draw_fully_labelled
from helpers import (
    TINY_LSTM,
    TINY_PLANNER,
    TINY_TCN,
    dataset_of,
    kitchen,
    weights_digest,
    write_dataset,
    write_lines,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def segmenter():
    untrained = Segmenter("mstcn", epochs=12, learning_rate=0.02, model_options=TINY_TCN)
    return untrained.fit(dataset_of(kitchen(seed=5)), progress=False)


def test_within_the_first_step_it_knows_that_step_and_its_readings_hold_its_doubt():
    """Clean features make the segmenter remove the local mean, which is then all of the step."""
    made = kitchen(8)
    train = dataset_of(made)
    held = Segmenter(epochs=3, model_options={"n_members": 1, "distrust": 1}).fit(
        train, progress=False
    )
    vigilance = held.network.vigilance
    forecaster = Forecaster(segmenter=held, epochs=1, model_options=TINY_PLANNER)
    forecaster.fit(train, progress=False)
    for features, _ in kitchen(6, seed=1).values():
        assert forecaster.predict(features[:7], horizon=5).so_far.labels == ("background",)
    assert held.network.vigilance == vigilance

    recogniser = Recogniser(held.fitted, CONSTANTS)
    drawn = recogniser._draw_labels(np.array([[1.0, 0, 0], [0, 0.5, 0.5], [0.25, 0, 0.75]]))
    assert [np.bincount(labels, minlength=3).tolist() for labels in drawn.T] == [
        [16, 0, 0],
        [0, 8, 8],
        [2, 0, 14],
    ]
    seen = [recogniser.observe(made["rec0"][0][:n], train.classes, 2) for n in (9, 30)]
    assert {sum(frames) for _, frames in seen[1].readings} == {30}
    for one, together in zip(seen, forecaster.fitted.forecast(seen, None, 20), strict=True):
        [alone] = forecaster.fitted.forecast([one], None, 20)
        assert together.remaining == pytest.approx(alone.remaining, abs=1e-3)


@pytest.fixture(scope="module")
def own(actline, tmp_path_factory):
    """A user's folder with timelines, tags and bare recordings, and a run with no method flag."""
    root, made = tmp_path_factory.mktemp("own"), kitchen(9)
    data = write_dataset(root / "data", made, mapping=False, splits=False)
    for name in ("rec6", "rec7", "rec8"):
        (data / "groundTruth" / f"{name}.txt").unlink()
    tags = [f"{name},{t},{made[name][1][2 * t]}" for name in ("rec6", "rec7") for t in (2, 9)]
    write_lines(data / "tags.csv", ["recording,time,label", *tags])
    result = actline("train", "forecast", data, "--fps", 2, "--epochs", 1, "-o", root / "run")
    assert result.status == 0, result.err
    return data, root / "run", result


def test_timelines_tags_and_bare_recordings_train_with_no_flag(own):
    _, run, result = own
    assert "planner (segmenter supervision, from features)" in result.err
    assert "Left out" not in result.err and "persist, from the segmenter's labels" in result.out
    files = {str(path.relative_to(run / "model")) for path in (run / "model").rglob("*.*")}
    names = {"config.json", "weights.safetensors"}
    assert files == names | {f"segmenter/{name}" for name in names}
    model = library.load(run)
    assert len(model.fitted.metadata.trained_on) == 9
    assert len(model.segmenter.fitted.metadata.trained_on) == 9
    assert not list(run.rglob("shared"))


def test_one_model_segments_and_forecasts_from_features_or_labels(actline, own):
    data, run, _ = own
    features = data / "features" / "rec8.npy"
    [timeline] = actline("segment", run, features, "--json").json["recordings"]
    forecast = actline("forecast", run, features, "--horizon", 5, "--json").json
    assert [s["label"] for s in forecast["so_far"]] == [s["label"] for s in timeline["segments"]]
    assert forecast["remaining"].keys() == {"p10", "p50", "p90"}
    labels = data / "groundTruth" / "rec0.txt"
    assert "so_far" not in actline("forecast", run, labels, "--horizon", 5, "--json").json
    assert "no features" not in actline("inspect", run / "model").out
    assert "So far: " in actline("forecast", run, features, "--at", 9, "--horizon", 5).out


def test_a_model_without_its_segmenter_is_refused(actline, own, tmp_path):
    data, run, _ = own
    shutil.copytree(run / "model", tmp_path / "m", ignore=shutil.ignore_patterns("segmenter"))
    command = ["forecast", tmp_path / "m", data / "features" / "rec8.npy", "--horizon", 5]
    actline(*command).assert_refused("segmenter")


@pytest.mark.parametrize(
    "settings",
    [
        {"model_options": TINY_PLANNER},
        {"model_options": TINY_PLANNER, "full_fraction": 0.5},
        {"model": "persist"},
        {"model": "lstm", "model_options": TINY_LSTM, "full_fraction": 0.5},
        {"supervision": "segmenter", "model_options": TINY_LSTM},
    ],
    ids=str,
)
def test_the_segmenter_is_shown_only_the_frames_before_the_cut(segmenter, settings, tmp_path):
    fitted = Forecaster(segmenter=segmenter, epochs=1, **settings)
    fitted.fit(dataset_of(kitchen()), progress=False)
    for _ in range(2):  # a model replaces its earlier self
        fitted.save(tmp_path / "m")
    features = kitchen(seed=1)["rec0"][0]
    spoilt = np.concatenate([features[:20], np.full_like(features, np.nan)])
    forecast = fitted.predict(features[:20], horizon=9)
    assert library.load(tmp_path / "m").predict(spoilt, at=10, horizon=9) == forecast
    if "supervision" not in settings:
        expected = segmenter.predict_frames(features[:20])
        assert forecast.so_far == Timeline.from_frames(expected, fps=2)


@pytest.mark.parametrize("supervision", ["weak-labels", "segmenter"])
def test_only_its_own_supervision_reads_the_rest_of_a_weak_recording(
    segmenter, tmp_path, supervision
):
    made = kitchen()
    weak = made.keys() - draw_fully_labelled(dataset_of(made), 0.5, draw=0)

    def digest(*, labels=False, features=False):
        changed = dict(made)
        for name in weak:
            x, y = made[name]
            cut = int(0.3 * len(y))
            x = np.concatenate([x[:cut], x[cut:][::-1]]) if features else x
            changed[name] = x, ["serve"] * cut + [y[cut]] * (len(y) - cut) if labels else y
        settings = {"full_fraction": 0.5, "epochs": 1, "model_options": TINY_PLANNER}
        fitted = Forecaster("planner", supervision, segmenter=segmenter, **settings)
        fitted.fit(dataset_of(changed), progress=False).save(tmp_path / "m")
        return weights_digest(tmp_path / "m")

    assert digest(labels=True) == digest()
    assert (digest(features=True) == digest()) == (supervision == "weak-labels")


def test_a_trained_segmenter_sees_only_the_fully_labelled_set_and_is_trained_once(
    actline, tmp_path
):
    flags = ["--full-fraction", 0.5, "--epochs", 1, "-o", tmp_path / "run"]
    result = actline("train", "forecast", write_dataset(tmp_path / "data"), *flags)
    assert result.err.count("segmenter: epoch 1/1") == 1
    full = json.loads((tmp_path / "run" / "run.json").read_text())["fully_labelled"]["1"]
    for observe in (0.2, 0.3):
        held = library.load(tmp_path / "run", observe=observe).segmenter
        assert sorted(held.fitted.metadata.trained_on) == full and len(full) == 3


def test_each_fold_takes_its_own_segmenter_and_none_that_saw_its_test_set(actline, tiny, tmp_path):
    data, steps = write_dataset(tmp_path / "data"), tmp_path / "steps"
    assert actline("train", "segment", data, *tiny["segment"], "-o", steps).status == 0
    command = ["train", "forecast", data, "--segmenter", steps, "--model", "persist", "--fold"]
    actline(*command, 2, "-o", tmp_path / "a").assert_refused("trained on test recordings", "rec0")
    assert actline(*command, 1, "-o", tmp_path / "a").status == 0
    assert actline("train", "segment", data, *tiny["segment"], "--fold", 2, "-o", steps).status == 0
    assert actline(*command, "all", "-o", tmp_path / "a").status == 0
    for fold in ("fold-1", "fold-2"):
        held = tmp_path / "a" / fold / "model" / "segmenter"
        assert weights_digest(held) == weights_digest(steps / fold)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ([(4, 1)], "000111122"),
        ([(4, 0)], "000001122"),
        ([(5, 2)], "000112222"),
        ([(4, 3)], "000333322"),
        ([(3, 1), (6, 3)], "000113322"),
        ([(3, 3), (6, 1)], "000331122"),
    ],
)
def test_pseudo_labels_obey_the_tags(tags, expected):
    labels = np.array([0, 0, 0, 1, 1, 1, 1, 2, 2])
    assert "".join(map(str, obey_tags(labels, [FrameTag(*tag) for tag in tags]))) == expected


def test_a_segmenter_at_another_rate_is_refused_even_beside_labels(segmenter):
    with pytest.raises(library.InputError, match=r"`segmenter`.* 8 fps.* 2 fps"):
        Forecaster("persist", inputs="labels", segmenter=segmenter).fit(dataset_of(kitchen(), 8))


def test_a_segmenter_with_no_rate_takes_the_forecasters():
    rateless = Segmenter("mstcn", epochs=1, model_options=TINY_TCN)
    rateless.fit(dataset_of(kitchen(), fps=None), progress=False)
    fitted = Forecaster("persist", segmenter=rateless).fit(dataset_of(kitchen()))
    features = kitchen(seed=1)["rec0"][0][:20]
    assert fitted.predict(features, horizon=5).at == 10
    with pytest.raises(library.InputError, match="trained at 2 fps"):
        fitted.predict(features, horizon=5, fps=30)


def test_a_segmenter_of_other_steps_is_refused_and_one_of_more_is_reported(segmenter, caplog):
    def renamed(*labels):
        made = kitchen().items()
        return dataset_of(
            {k: (x, [n.upper() if n in labels else n for n in y]) for k, (x, y) in made}
        )

    with pytest.raises(library.InputError, match="none of the steps"):
        Forecaster("persist", segmenter=segmenter).fit(renamed("cut", "mix", "serve"))
    Forecaster("persist", segmenter=segmenter).fit(renamed("mix"))
    assert "can't learn: mix." in caplog.text


@pytest.mark.parametrize("fraction", [None, 0.25])
def test_a_segmenter_that_saw_hidden_labels_is_reported(segmenter, caplog, fraction):
    settings = {"full_fraction": fraction, "epochs": 1, "model_options": TINY_PLANNER}
    Forecaster(segmenter=segmenter, **settings).fit(dataset_of(kitchen(seed=5)), progress=False)
    assert ("6 recordings whose labels this supervision hides" in caplog.text) == bool(fraction)


def test_tags_that_a_model_of_labels_cannot_use_are_reported(actline, own, tiny, tmp_path):
    flags = [*tiny["forecast"], "--fps", 2, "--inputs", "labels", "-o", tmp_path / "run"]
    assert actline("train", "forecast", own[0], *flags).err.count("tags alone are left out") == 1
