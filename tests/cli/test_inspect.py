import shutil
import subprocess
import sys

import numpy as np
import pytest

from actline.data.metadata import HELD, WEIGHTS
from helpers import CLASSES, frames, kitchen, write_dataset, write_lines


@pytest.fixture(scope="module")
def run(actline, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspected")
    data = write_dataset(folder / "data")
    assert actline("train", "segment", data, *tiny["segment"], "-o", folder / "run").status == 0
    return folder / "run"


def test_a_datasets_classes_imbalance_transitions_and_folds(actline, tmp_path):
    usual, odd = frames("cut", 6, "mix", 2), frames("cut", 5, "serve", 1, "mix", 2)
    for number, labels in enumerate([usual, usual, usual, odd]):
        write_lines(tmp_path / "groundTruth" / f"r{number}.txt", labels)
    found = actline("inspect", tmp_path, "--fps", 2, "--json").json
    classes = [(c["label"], c["frames"], c["n_recordings"], c["tail"]) for c in found["classes"]]
    assert classes == [("cut", 23, 4, False), ("mix", 8, 4, True), ("serve", 1, 1, True)]
    assert found["imbalance"] == 23 and [r["seconds"] for r in found["recordings"]] == [4] * 4
    rare = [(t["from"], t["to"]) for t in found["rare_transitions"]]
    assert rare == [("cut", "serve"), ("serve", "mix")]
    assert sorted(fold["untrained"] for fold in found["folds"].values()) == [[], [], [], ["serve"]]
    text = actline("inspect", tmp_path).out
    assert all(words in text for words in ("23.0 times", "taken as 'background'", "cut -> serve"))


def test_every_problem_is_listed_at_once(actline, tmp_path):
    made = kitchen(10)
    made["rec6"] = made["rec5"]
    data = write_dataset(tmp_path, made)
    (data / "groundTruth/rec0.txt").write_text("cut\n\ncut\n")
    (data / "groundTruth/rec1.txt").unlink()
    write_lines(data / "annotations/rec1.csv", ["start,end,label", "0,500,cut"])
    (data / "groundTruth/rec2.txt").unlink()
    write_lines(data / "annotations/rec2.csv", ["start,end,label", "0,9,cut", "3,12,mix"])
    write_lines(data / "groundTruth/rec9.txt", ["Cut", *made["rec9"][1][1:]])
    np.save(data / "features/rec3.npy", made["rec3"][0].T * np.nan)
    (data / "features/rec4.npy").unlink()
    (data / "features/rec7.npy").write_text("1 2")
    write_lines(data / "splits/test.split2.bundle", ["rec0", "rec1", "rec77", "rec8"])
    for name in ("new", "new copy"):
        write_lines(data / "videos" / f"{name}.mp4", ["the same bytes"])

    problems = actline("inspect", data, "--fps", 2, "--json").json["problems"]
    expected = {
        "error": [
            "rec0.txt, line 2",
            "rec1.csv runs to 500 s",
            "rec2.csv, line 3",
            "'Cut' is not in",
            "rec3.npy has NaN",
            "is named rec4",
            "rec7.npy is not a whole",
            "'rec77'",
            "rec8 is in both",
        ],
        "warning": [
            "2 videos",
            "new.mp4 are duplicates",
            "rec6.npy are duplicates",
            "only in case",
            "Fold 1 tests 'Cut'",
        ],
    }
    for severity, phrases in expected.items():
        messages = [p["message"] for p in problems if p["severity"] == severity]
        assert [sum(phrase in m for m in messages) for phrase in phrases] == [1] * len(phrases)
    assert sum(p["severity"] == "error" for p in problems) == len(expected["error"])


def test_a_missing_rate_is_one_problem_and_hides_no_class(actline, shared):
    found = actline("inspect", shared / "data" / "hapt", "--gaps", "unlabelled", "--json").json
    assert ["--fps" in problem["message"] for problem in found["problems"]] == [True]
    assert (len(found["classes"]), len(found["recordings"]), found["feature_width"]) == (12, 61, 6)


def test_a_file_is_shown_as_it_stands_with_its_problems(actline, tmp_path):
    path = write_lines(tmp_path / "a.csv", ["start,end,label", "0,2,cut", "1,3,Cut", "4,4,drop"])
    found = actline("inspect", path, "--json").json
    assert found["tracks"]["default"] == {
        "segments": [
            {"start": 0, "end": 2, "label": "cut"},
            {"start": 1, "end": 3, "label": "Cut"},
        ],
        "tags": [{"time": 4, "label": "drop"}],
    }
    assert [problem["severity"] for problem in found["problems"]] == ["error", "warning"]
    assert all(words in actline("inspect", path).out for words in ("--overlaps", "only in case"))
    settled = actline("inspect", path, "--overlaps", "later", "--json").json
    assert settled["tracks"]["default"]["segments"][0]["end"] == 1


def test_a_run_and_its_model(actline, run, tmp_path):
    found = actline("inspect", run, "--json").json
    assert (found["kind"], found["models"], found["problems"]) == ("run", ["fold-1/model"], [])
    assert f"{found['results']['mean']['accuracy']:.2f}" in actline("inspect", run).out
    model = actline("inspect", run / "fold-1/model", "--json").json
    assert [c["label"] for c in model["classes"]] == CLASSES and model["n_weights"] > 100
    assert "6 recordings" in actline("inspect", run / "fold-1").out

    copy = shutil.copytree(run, tmp_path / "run")
    shutil.copytree(run / "fold-1/model", copy / "fold-1/model" / HELD)
    assert "holds a segmenter" in actline("inspect", copy / "fold-1").out
    (copy / "fold-1/model" / HELD / WEIGHTS).write_bytes(b"cut")
    (copy / "fold-2").mkdir()
    text = actline("inspect", copy).out
    assert "cut short" in text and "Fold 2 is unfinished" in text


def test_inspect_and_convert_never_import_torch(run, tmp_path):
    data = run.parent / "data"
    labels = data / "groundTruth/rec0.txt"
    commands = [
        ["inspect", str(p), "--fps", "2"] for p in (run, run / "fold-1/model", data, labels)
    ]
    commands.append(["convert", str(labels), str(tmp_path / "a.eaf"), "--fps", "2"])
    script = (
        "import sys; from actline.cli.main import main\n"
        f"sys.exit(any(map(main, {commands!r})) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_what_is_none_of_those(actline, tmp_path):
    actline("inspect", tmp_path).assert_refused("not a dataset")
    actline("inspect", tmp_path / "lost").assert_refused("no such file")
