"""Reports on the smallest runs, and on files that someone has edited."""

import json
import re
import shutil

import numpy as np
import pytest

from helpers import CLASSES, features_for, frames, kitchen, write_dataset, write_lines
from made_runs import write_run, wrong_for

TESTED_ON = {
    "one class": frames("cut", 30),
    "only a pause": frames("background", 30),
    "one frame": ["mix"],
    "a class seen only in test": frames("cut", 10, "new", 20),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segment", "forecast"])
@pytest.mark.parametrize("case", TESTED_ON)
def test_a_run_tested_on_one_odd_recording(actline, tiny, tmp_path, task, case):
    labels, folder = TESTED_ON[case], tmp_path / "моя кухня é"
    odd = features_for(labels, [*CLASSES, "new"], np.random.default_rng(0)), labels
    data = write_dataset(
        folder / "数据 1", kitchen(2) | {"día 1": odd}, mapping=False, splits=False
    )
    write_lines(data / "splits" / "train.split1.bundle", ["rec0.txt", "rec1.txt"])
    write_lines(data / "splits" / "test.split1.bundle", ["día 1.txt"])
    method = tiny["segment"] if task == "segment" else ["--model", "persist"]
    runs = [folder / "run ü", folder / "run 2"]
    for run in runs:
        trained = actline("train", task, data, *method, "--fps", 1, "--json", "-o", run)
        if (task, case) == ("forecast", "one frame"):
            trained.assert_refused("too short")
            return
        assert "The report is in" in trained.err, trained.err

    key = "accuracy" if task == "segment" else "moc_mean"
    for given in (runs[:1], runs):
        printed = actline("report", *given, "-o", folder / "ö.html", "--json").json
        assert printed["methods"][0]["scores"][key] == pytest.approx(trained.json["mean"][key])
        page = (folder / "ö.html").read_text(encoding="utf-8")
        assert "día 1" in page and "数据 1" in page and "1 recording" in page
        assert not re.search(r"\bnan\b", page)


def test_a_dataset_of_one_recording_and_a_new_recording_of_one_frame(actline, tiny, tmp_path):
    data, run = write_dataset(tmp_path / "data", kitchen(1), splits=False), tmp_path / "run"
    actline("train", "segment", data, *tiny["segment"], "-o", run)
    assert "nothing says yet how good it is" in actline("report", run).out
    np.save(tmp_path / "кадр 1.npy", np.zeros((1, 6), np.float32))
    assert actline("segment", run, tmp_path / "кадр 1.npy", "-o", tmp_path / "a.html").status == 0
    assert "Steps in кадр 1" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_a_forecast_that_has_lost_its_fraction_is_refused(actline, trained, tmp_path):
    path = shutil.copytree(trained / "fractions", tmp_path / "run") / "fold-1" / "timelines.json"
    path.write_text(path.read_text().replace('"observe"', '"seen"', 1))
    actline("report", tmp_path / "run").assert_refused(path, "damaged")


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("fold-1/timelines.json", ["recordings"], []),
        ("fold-1/timelines.json", ["recordings", 0, "frames"], 10**12),
        ("fold-1/timelines.json", ["recordings", 0, "fps"], 0),
        ("fold-1/timelines.json", ["recordings", 0, "id"], 7),
        ("fold-1/timelines.json", ["recordings", 0, "truth", 0], [9, 3, 0]),
        ("fold-1/timelines.json", ["recordings", 0, "truth", 0, 2], -1),
        ("fold-1/timelines.json", ["recordings", 0, "predicted"], []),
        ("fold-1/scores.json", ["scores", "accuracy"], "high"),
        ("fold-1/scores.json", ["baseline", "edit"], float("nan")),
        ("fold-1/model/config.json", ["data", "class_frames", 0], None),
        ("run.json", ["data", "tail"], 3),
    ],
)
def test_an_edited_value_is_refused_with_its_file(actline, tmp_path, name, keys, value):
    run = write_run(tmp_path / "run", CLASSES, [wrong_for([10, 20])])
    place = document = json.loads((run / name).read_text())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    (run / name).write_text(json.dumps(document))
    actline("report", run).assert_refused(run / name, "must be" if "config" in name else "damaged")
