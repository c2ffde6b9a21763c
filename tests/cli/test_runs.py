"""Training, and using what it leaves, through the command line."""

import json
import subprocess
import sys

import numpy as np
import pytest

from actline import read_timeline
from helpers import NOT_IN_SCORE, kitchen, weights_digest, write_dataset, write_lines

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("données d'essai"))


@pytest.fixture(scope="module")
def runs(actline, tiny, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    methods = {"segment": ["--loss", "cost-sensitive"], "forecast": ["--full-fraction", 0.5]}
    for task, method in methods.items():
        flags = [*tiny[task], *method, "--fps", 2, "--fold", "all", "--json"]
        printed = actline("train", task, data, *flags, "-o", folder / task).json
        assert printed == read(folder / task / "results.json")
    return folder


def read(path):
    return json.loads(path.read_text())


def test_a_run_folder_has_the_documented_files(runs):
    files = {str(p.relative_to(runs)) for p in runs.rglob("[!.]*") if p.is_file()}
    model = ["model/config.json", "model/weights.safetensors", "history.json"]
    in_fold = {
        "segment": [*model, "scores.json", "predictions/rec6.txt", "predictions/rec7.txt"],
        "forecast": [f"observe-{o}/{name}" for o in (0.2, 0.3) for name in model]
        + ["scores.json", "forecasts.csv", "attention.safetensors"],
    }
    assert {name for name in files if "fold-2" not in name} == {
        f"{task}/{name}"
        for task, names in in_fold.items()
        for name in ["run.json", "results.json", "report.html", "fold-1/timelines.json"]
        + [f"fold-1/{name}" for name in names]
    }
    record = read(runs / "forecast" / "run.json")
    assert len(record["fully_labelled"]["1"]) == 3
    assert record["versions"].keys() >= {"actline", "torch"}


@pytest.mark.parametrize(
    ("task", "output", "figure"),
    [("segment", "predictions", "accuracy"), ("forecast", "forecasts.csv", "moc_mean")],
)
def test_results_score_and_evaluate_agree(actline, data, runs, task, output, figure):
    results = read(runs / task / "results.json")
    folds = results["folds"]
    assert results["mean"][figure] == pytest.approx((folds["1"][figure] + folds["2"][figure]) / 2)
    flags = ["--data", data, "--fold", 2, "--json"]
    scored = actline("score", data / "groundTruth", runs / task / "fold-2" / output, *flags)
    expected = {key: value for key, value in folds["2"].items() if key not in NOT_IN_SCORE}
    assert expected.items() <= scored.json.items()
    assert actline("evaluate", runs / task, data, "--fold", "all", "--json").json["folds"] == folds
    alone = actline("evaluate", runs / task / "fold-2", data, "--json").json
    assert alone[figure] == folds["2"][figure]


def test_segment_labels_a_file_in_a_new_process(data, runs, tmp_path):
    features, output = data / "features" / "rec7.npy", tmp_path / "steps.csv"
    command = [sys.executable, "-m", "actline", "segment", runs / "segment", features, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "" and "fold-1" in done.stderr
    expected = (runs / "segment" / "fold-1" / "predictions" / "rec7.txt").read_text().split()
    assert read_timeline(output).to_frames(2) == expected


def test_segment_takes_many_inputs(actline, data, runs, tmp_path):
    command = ["segment", runs / "segment", data / "features", "--fold", 2]
    printed = actline(*command, "-o", tmp_path / "out", "--to", "frames", "--json").json
    assert [recording["id"] for recording in printed["recordings"]] == list(kitchen())
    expected = runs / "segment" / "fold-2" / "predictions" / "rec0.txt"
    assert (tmp_path / "out" / "rec0.txt").read_text() == expected.read_text()
    actline(*command, "-o", tmp_path / "one.json").assert_refused("Give a folder")


def test_forecast_prints_the_documented_keys(actline, data, runs):
    command = ["forecast", runs / "forecast", data / "features" / "rec7.npy", "--horizon", 6]
    result = actline(*command, "--at", 5, "--observe", 0.2, "--json")
    assert list(result.json) == [
        "at",
        "horizon",
        "segments",
        "next",
        "step_remaining",
        "remaining",
        "plans",
        "outrun",
    ]
    assert list(result.json["segments"][0]) == ["label", "start", "end", "probability"]
    assert result.json["segments"][-1]["end"] == 11 and "observe-0.2" in result.err
    assert "probability" in actline(*command).out


def test_without_a_rate_frames_work_and_seconds_name_the_flag(actline, tiny, data, tmp_path):
    features = data / "features" / "rec7.npy"
    for task in tiny:
        assert actline("train", task, data, *tiny[task], "-o", tmp_path / task).status == 0
    segment = ["segment", tmp_path / "segment", features]
    assert "start_frame" in actline(*segment).out
    assert actline(*segment, "-o", tmp_path / "a.txt").status == 0
    actline(*segment, "-o", tmp_path / "a.csv").assert_refused("--fps")
    assert actline(*segment, "-o", tmp_path / "a.csv", "--fps", 2).status == 0
    actline("forecast", tmp_path / "forecast", features, "--horizon", 5).assert_refused("--fps")


def test_a_users_own_dataset_is_scored_and_then_fitted_whole(actline, tiny, tmp_path):
    data = write_dataset(tmp_path / "data", mapping=False, splits=False)
    command = ["train", "segment", data, *tiny["segment"], "--json", "-o"]
    assert list(actline(*command, tmp_path / "run").json["folds"]) == ["1"]
    assert actline(*command, tmp_path / "whole", "--fold", "none").json["folds"] == {}
    assert weights_digest(tmp_path / "run" / "model") == weights_digest(tmp_path / "whole")
    used = actline("segment", tmp_path / "run", data / "features" / "rec0.npy").err
    assert str(tmp_path / "run" / "model") in used
    actline("evaluate", tmp_path / "run", data).assert_refused("trained on every")

    new = write_dataset(tmp_path / "new", {f"new-{k}": v for k, v in kitchen(3, 1).items()})
    assert "3 unseen recordings" in actline("evaluate", tmp_path / "run", new).err


def test_predictions_have_a_line_for_each_frame_of_the_labels(actline, tiny, tmp_path):
    made = kitchen()
    made["rec7"] = made["rec7"][0][:-2], made["rec7"][1]
    data = write_dataset(tmp_path / "data", made)
    assert (
        "trimmed" in actline("train", "segment", data, *tiny["segment"], "-o", tmp_path / "r").err
    )
    lines = (tmp_path / "r" / "fold-1" / "predictions" / "rec7.txt").read_text().splitlines()
    assert len(lines) == len(made["rec7"][1])


@pytest.mark.parametrize("mapping", [True, False])
@pytest.mark.parametrize(
    ("task", "method", "output"),
    [
        ("segment", ["--loss", "cost-sensitive"], "predictions/rec7.txt"),
        ("forecast", ["--supervision", "adaptive", "--inputs", "labels"], "forecasts.csv"),
        ("forecast", ["--supervision", "adaptive", "--inputs", "features"], "forecasts.csv"),
    ],
)
def test_test_labels_change_no_prediction(actline, tiny, tmp_path, task, method, output, mapping):
    def run(name, scrambled):
        made, rng = kitchen(), np.random.default_rng(0)
        for recording in scrambled:
            features, labels = made[recording]
            cut = int(0.3 * len(labels)) if task == "forecast" else 0
            labels[cut:] = rng.choice(["cut", "mix" if mapping else "all new"], len(labels) - cut)
            if task == "forecast":
                features[cut:] = rng.normal(size=features[cut:].shape)
        data = write_dataset(tmp_path / name, made, mapping=mapping)
        folder = tmp_path / f"{name}-run"
        scores = actline("train", task, data, *tiny[task], *method, "-o", folder, "--json").json
        return weights_digest(folder), (folder / "fold-1" / output).read_text(), scores

    clean, scrambled = run("clean", []), run("scrambled", ["rec6", "rec7"])
    assert scrambled[:2] == clean[:2]
    assert scrambled[2] != clean[2]
    assert run("training", [f"rec{i}" for i in range(6)])[0] != clean[0]


def test_a_forecast_from_labels_reads_an_annotation_file(actline, tiny, data, tmp_path):
    flags = [*tiny["forecast"], "--inputs", "labels", "--fps", 2]
    assert actline("train", "forecast", data, *flags, "-o", tmp_path / "run").status == 0
    table = write_lines(tmp_path / "so-far.csv", ["start,end,label", "3,7,cut"])
    lines = write_lines(tmp_path / "so-far.txt", ["background"] * 6 + ["cut"] * 8)
    command = ["forecast", tmp_path / "run", "--horizon", 5, "--json"]
    assert actline(*command, table).json == actline(*command, lines).json
    actline(*command, data / "features" / "rec0.npy").assert_refused("reads labels")
