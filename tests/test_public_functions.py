"""Whatever the main commands do, Python does: with progress, and with its own words in errors."""

import json
import shutil

import numpy as np
import pytest

import actline as al
from clips import write_video_dataset
from helpers import (
    TINY_MODELS,
    TINY_PLANNER,
    TINY_TCN,
    dataset_of,
    kitchen,
    weights_digest,
    write_dataset,
)

SMALL = {"model": "mstcn", "epochs": 3, "model_options": TINY_TCN}
QUIET = {"progress": False, "report": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("public") / "data")


@pytest.fixture(scope="module")
def run(data):
    al.train("segment", data, data.parent / "run", fps=2, progress=False, **SMALL)
    return data.parent / "run"


@pytest.mark.slow
def test_the_functions_give_what_the_commands_print(actline, data, run, tmp_path, capsys):
    results = al.train("segment", al.Dataset.open(data, fps=2), tmp_path / "run", **SMALL, **QUIET)
    assert capsys.readouterr().err == ""
    assert results == json.loads((run / "results.json").read_text())
    assert (run / "report.html").exists() and not (tmp_path / "run" / "report.html").exists()

    scores = al.evaluate(run, data)
    assert scores == actline("evaluate", run, data, "--json").json
    assert scores["accuracy"] == results["mean"]["accuracy"]
    test = al.Dataset.open(data, fps=2).fold(1)[1]
    assert al.evaluate(al.load(run), test)["mean"] == scores["mean"]

    page = tmp_path / "page.html"
    assert al.report(str(run), page) == actline("report", run, "-o", page, "--json").json
    [file] = al.export(al.load(run), tmp_path / "steps.onnx")
    assert file["outputs"] == ["logits"] and (tmp_path / "steps.onnx").exists()


@pytest.mark.slow
def test_a_dataset_in_memory_gets_a_run_and_a_report(tmp_path):
    settings = {"inputs": "labels", "epochs": 1, "model_options": TINY_PLANNER, "progress": False}
    results = al.train("forecast", dataset_of(kitchen()), tmp_path / "run", observe=0.3, **settings)
    assert list(results["mean"]["moc"]) == ["0.3"] and (tmp_path / "run" / "report.html").exists()
    assert isinstance(al.load(tmp_path / "run"), al.Forecaster)


@pytest.mark.slow
def test_a_cancelled_training_goes_on_to_the_same_weights(data, run, tmp_path):
    heard = []

    def stop_in_the_second_epoch(progress):
        heard.append(progress)
        if progress.done > 1:
            raise al.Cancelled

    arguments = ("segment", data, tmp_path / "run")
    with pytest.raises(al.Cancelled):
        al.train(*arguments, fps=2, progress=stop_in_the_second_epoch, **SMALL)
    assert {(p.task, p.total, p.unit) for p in heard} == {("fold 1: segmenter", 3, "epoch")}
    assert heard[0].loss is None and heard[-1].loss > 0

    heard.clear()
    al.train(*arguments, fps=2, progress=heard.append, report=False, **SMALL)
    assert heard[0].done == 1 and heard[-1].unit == "recording"
    assert weights_digest(tmp_path / "run") == weights_digest(run)


def test_a_cancelled_refit_leaves_the_model_as_it_was():
    def stop(progress):
        raise al.Cancelled

    train = dataset_of(kitchen(2))
    segmenter = al.Segmenter("mstcn", epochs=1, model_options=TINY_TCN).fit(train, progress=False)
    before = segmenter.predict_proba(train[0])
    with pytest.raises(al.Cancelled):
        segmenter.fit(train, progress=stop)
    np.testing.assert_array_equal(segmenter.predict_proba(train[0]), before)


def test_extraction_reaches_its_total_though_two_videos_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTLINE_CACHE", str(tmp_path / "cache"))
    videos, heard = write_video_dataset(tmp_path / "data", 1) / "videos", []
    shutil.copy(videos / "v0.mp4", videos / "twin.mp4")
    al.extract(videos.parent, progress=heard.append)
    assert heard[-1].done == heard[-1].total


@pytest.mark.slow
def test_a_cancelled_extraction_keeps_what_it_has(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTLINE_CACHE", str(tmp_path / "cache"))
    write_video_dataset(tmp_path / "videos", 2)
    first, second = [], []

    def stop(progress):
        first.append(progress)
        raise al.Cancelled

    with pytest.raises(al.Cancelled):
        al.extract(tmp_path / "videos", progress=stop)
    done = al.extract(tmp_path / "videos", progress=second.append)
    assert second[-1].done == second[-1].total == first[0].total - first[0].done
    assert sum(video["frames"] for video in done["recordings"]) == first[0].total


@pytest.mark.parametrize(
    ("model", "causal"), [*((name, False) for name in TINY_MODELS), ("mstcn", True)]
)
def test_probabilities_are_those_behind_the_labels_and_their_confidence(model, causal):
    train = dataset_of(kitchen(3))
    options = TINY_MODELS[model] | ({"median": 0} if model == "diffact" else {})
    segmenter = al.Segmenter(
        model, "ce", "argmax", causal=causal, stride=2, epochs=1, model_options=options
    )
    probs = segmenter.fit(train, progress=False).predict_proba(train[0])
    assert probs.shape == (train[0].n_frames, len(train.classes)) and probs.dtype == np.float32
    np.testing.assert_allclose(probs.sum(axis=1), 1, atol=1e-5)
    assert [train.classes[i] for i in probs.argmax(axis=1)] == segmenter.predict_frames(train[0])


def test_select_keeps_the_order_asked_for_and_refuses_an_unknown_id():
    dataset = dataset_of(kitchen(4))
    assert [r.id for r in dataset.select(["rec3", "rec0"])] == ["rec3", "rec0"]
    assert [r.id for r in dataset.select("rec1")] == ["rec1"]
    with pytest.raises(al.InputError, match="no recording 'rec9'"):
        dataset.select(["rec9"])


def test_python_is_told_of_arguments_and_the_command_line_of_flags(actline, data, tmp_path):
    with pytest.raises(al.InputError) as refusal:
        al.Forecaster(supervision="full", full_fraction=0.5)
    assert "`supervision='subset'`" in str(refusal.value) and "--" not in str(refusal.value)
    flags = ["--supervision", "full", "--full-fraction", 0.5, "-o", tmp_path / "run"]
    result = actline("train", "forecast", data, *flags)
    result.assert_refused("--supervision subset", "takes no --full-fraction.")
    with pytest.raises(al.InputError, match="already open"):
        al.train("segment", dataset_of(kitchen(2)), tmp_path / "run", fps=2)


def test_the_planner_says_which_settings_it_ignores(caplog):
    al.Forecaster(inputs="labels", duration_weight=3).prepare(dataset_of(kitchen(2)))
    assert "no use for duration_weight" in caplog.text


def test_a_stored_model_keeps_its_own_constants(tmp_path):
    train = dataset_of(kitchen())
    planner = al.Forecaster(inputs="labels", recipe="moments", epochs=1, model_options=TINY_PLANNER)
    planner.fit(train, progress=False).save(tmp_path / "model")

    def forecast(**changes):
        copy = shutil.copytree(tmp_path / "model", tmp_path / "copy", dirs_exist_ok=True)
        config = json.loads((copy / "config.json").read_text())
        config["constants"] = changes and config["constants"] | changes
        (copy / "config.json").write_text(json.dumps(config))
        return al.load(copy).predict(train[0], at=12, horizon=10)

    assert forecast(fade_by_step=0.7) == forecast() == planner.predict(train[0], at=12, horizon=10)
    assert forecast(fade_by_step=0.1) != forecast()
