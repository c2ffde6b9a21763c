"""From an annotation tool's project to a model, and back into the tool."""

import json
import shutil

import numpy as np
import openpyxl
import pytest

from actline import Dataset, InputError, Tag, Timeline, read_timeline
from actline.formats.catalogue import WRITABLE
from helpers import CLASSES, kitchen, write_lines

MADE = kitchen(6)
COOK = ["--track", "cook"]


def observation(*names):
    """The cook's steps in those videos, played in turn, and one event of a helper."""
    labels = [label for name in names for label in MADE[name][1]]
    steps = Timeline.from_frames(labels, 2)
    events = [[t, "cook", s.label, "", ""] for s in steps for t in (s.start, s.end)]
    events += [[1.0, "helper", "cut", "", ""], [2.0, "helper", "cut", "", ""]]
    lengths = {f"C:\\films\\{name}.MP4": len(MADE[name][1]) / 2 for name in names}
    return {"file": {"1": list(lengths)}, "events": events, "media_info": {"length": lengths}}


def write_project(root, observations):
    kinds = {name: {"code": name, "type": "State event"} for name in CLASSES}
    project = {"behaviors_conf": kinds, "observations": observations}
    return write_lines(root / "annotations" / "study.boris", [json.dumps(project)])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("tools") / "data"
    (root / "features").mkdir(parents=True)
    for name, (features, _) in MADE.items():
        np.save(root / "features" / f"{name}.npy", features)
    write_lines(root / "videos" / "rec0.mp4", ["never opened"])
    observations = {
        "rec1": observation("rec0"),  # the media's name counts before the id
        "Tuesday": observation("rec1"),
        "rec2": observation("rec2") | {"file": []},
        "both": observation("rec3", "rec4"),
        "Friday": observation("rec5"),
        "pilot": {"file": {"1": ["pilot.mp4"]}, "events": [[1, "", "cut", "", ""]]},
    }
    write_project(root, observations)
    write_lines(root / "annotations" / "study.pfsx", ["<preferences/>"])
    write_lines(root / "actline.toml", ["fps = 2"])
    return root


@pytest.fixture(scope="module")
def run(actline, tiny, data):
    result = actline("train", "segment", data, *tiny["segment"], *COOK, "-o", data.parent / "run")
    assert result.status == 0, result.err
    return data.parent / "run"


def test_a_projects_observations_find_their_recordings(data, caplog):
    dataset = Dataset.open(data, track="cook")
    assert {r.id: r.timeline.to_frames(2) for r in dataset} == {k: y for k, (_, y) in MADE.items()}
    assert "left out 1 recording (pilot)" in caplog.text


def test_the_track_is_asked_for_and_may_stand_in_the_options_file(actline, data, tmp_path):
    command = ["train", "forecast", "--model", "persist", "-o", tmp_path / "run"]
    actline(*command, data).assert_refused("--track", "'cook'", "'helper'")
    actline(*command, data, "--track", "Cook").assert_refused("did you mean 'cook'")
    copy = shutil.copytree(data, tmp_path / "data")
    write_lines(copy / "actline.toml", ["fps = 2", 'track = "cook"'])
    assert actline(*command, copy).status == 0

    project = data / "annotations" / "study.boris"
    forecast = ["forecast", tmp_path / "run", project, "--at", 1.5, "--horizon", 2, "--json"]
    actline(*forecast).assert_refused("--recording", "'Tuesday'")
    chosen = actline(*forecast, "--recording", "Tuesday", "--track", "helper").json
    assert [step["label"] for step in chosen["segments"]] == ["cut"]


def test_two_observations_of_one_video_are_never_chosen_between(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    write_project(copy, {"Ann": observation("rec0"), "Bo": observation("rec0")})
    with pytest.raises(InputError, match=r"'Ann' and .*'Bo' are both for rec0"):
        Dataset.open(copy, track="cook")


def test_training_warns_when_most_of_a_recording_is_gap(actline, data, tmp_path):
    command = ["train", "forecast", data, "--model", "persist", "-o"]
    assert "is a gap" in actline(*command, tmp_path / "a", "--track", "helper").err
    assert "is a gap" not in actline(*command, tmp_path / "b", *COOK).err
    unlabelled = ["--track", "helper", "--gaps", "unlabelled"]
    assert "is a gap" not in actline("inspect", data, *unlabelled).out


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITABLE)
def test_predictions_go_back_to_any_tool_and_score_alike(actline, data, run, tmp_path, name):
    command = ["segment", run, data / "features" / "rec0.npy", "-o"]
    output = tmp_path / f"rec0{WRITABLE[name].suffix}"
    choice = ["--to", name] if name == "label-studio" else []
    printed = actline(*command, output, *choice, "--json").json["recordings"][0]["segments"]
    found = read_timeline(output, fps=2)
    assert [(s.start, s.end, s.label) for s in found] == [
        (s["start"], s["end"], s["label"]) for s in printed
    ]
    if name in ("elan", "boris", "label-studio"):
        assert "videos/rec0.mp4" in output.read_text()

    accuracy = 100 * np.mean(np.array(found.to_frames(2)) == MADE["rec0"][1])
    for truth in (data, data / "annotations" / "study.boris"):
        scores = actline("score", truth, output, "--fps", 2, *COOK, "--json").json
        assert scores["accuracy"] == pytest.approx(accuracy)


def test_score_and_evaluate_choose_within_files(actline, data, run, tmp_path):
    project, guess = data / "annotations" / "study.boris", tmp_path / "guess.csv"
    assert actline("convert", project, guess, "--recording", "Friday", *COOK).status == 0
    score = ["score", project, guess, "--fps", 2, *COOK, "--json"]
    assert actline(*score, "--recording", "Friday").json["accuracy"] == 100
    actline(*score).assert_refused("no truth for it")
    trained = json.loads((run / "results.json").read_text())["folds"]
    assert actline("evaluate", run, data, "--fold", 1, *COOK, "--json").json["folds"] == trained


def test_a_project_is_never_written_over(actline, data, run, tmp_path):
    project = shutil.copy(data / "annotations" / "study.boris", tmp_path)
    actline("segment", run, data / "features/rec0.npy", "-o", project).assert_refused("be lost")
    actline("convert", project, project).assert_refused("is the input")


def test_convert_asks_for_what_it_cannot_know(actline, tmp_path):
    frames = write_lines(tmp_path / "a.txt", ["1-2 cut", "4-4 mix"])
    actline("convert", frames, tmp_path / "a.csv").assert_refused("--fps")
    actline("convert", frames, tmp_path / "a.doc").assert_refused(".eaf", "--to")
    actline("convert", frames, tmp_path / "a.csv", "--to", "elan").assert_refused(".eaf")
    actline("convert", frames, tmp_path / "a.xml", "--to", "cvat").assert_refused("elan, boris")
    assert actline("convert", frames, tmp_path / "b.txt").status == 0
    assert (tmp_path / "b.txt").read_text().split() == ["cut", "cut", "background", "mix"]
    assert actline("convert", frames, tmp_path / "a.csv", "--fps", 2).status == 0
    assert (tmp_path / "a.csv").read_text() == "start,end,label\n0,1,cut\n1.5,2,mix\n"
    actline("convert", tmp_path / "a.csv", tmp_path / "c.txt").assert_refused("--fps")


def test_frames_that_nobody_labelled_are_not_background(tmp_path):
    write_lines(tmp_path / "annotations" / "marked.csv", [",cut", "0,1", "1,-1", "2,1"])
    write_lines(tmp_path / "annotations" / "zero.csv", [",cut", "0,1", "1,0", "2,1"])
    dataset = Dataset.open(tmp_path, fps=1)
    assert [r.timeline.to_frames(1)[1] for r in dataset] == [None, "background"]


def test_a_workbook_of_many_videos_with_points_and_overlaps_trains(actline, tiny, data, tmp_path):
    shutil.copytree(data / "features", tmp_path / "data/features")
    book = openpyxl.Workbook()
    book.active.append(["Video", "Start", "End", "Action"])
    for name in MADE:
        for row in ([0, 9, "cut"], [7, 15, "mix"], [3, 3, "drop"]):
            book.active.append([f"{name}.mov", *row])
    (tmp_path / "data/annotations").mkdir()
    book.save(tmp_path / "data/annotations/all.xlsx")
    command = ["train", "segment", tmp_path / "data", *tiny["segment"], "--fps", 2, "-o"]
    actline(*command, tmp_path / "run").assert_refused("'rec0.mov', line 3", "--overlaps")
    assert actline(*command, tmp_path / "run", "--overlaps", "later").status == 0
    recording = Dataset.open(tmp_path / "data", fps=2, overlaps="later")["rec4"]
    assert (recording.timeline.label_at(8), recording.tags) == ("mix", (Tag(3, "drop"),))


def test_label_studio_predictions_are_named_as_in_training(actline, data, run, tmp_path):
    def from_names(model, *flags):
        output = ["-o", tmp_path / "a.json", "--to", "label-studio", *flags]
        assert actline("segment", model, data / "features/rec0.npy", *output).status == 0
        (task,) = json.loads((tmp_path / "a.json").read_text())
        return {region["from_name"] for region in task["predictions"][0]["result"]}

    assert from_names(run) == {"cook"}
    assert from_names(run, "--from-name", "steps") == {"steps"}

    older = shutil.copytree(next(run.rglob("config.json")).parent, tmp_path / "older")
    config = json.loads((older / "config.json").read_text())
    del config["data"]["track"]
    (older / "config.json").write_text(json.dumps(config))
    assert from_names(older) == {"videoLabels"}


@pytest.mark.parametrize("name", ["burned.mp4", "burned.3GP", "a.mp3", "a.h5", "a.pdf"])
@pytest.mark.parametrize("flags", [[], ["--to", "csv"]])
def test_segment_refuses_a_type_that_it_cannot_write(actline, data, run, tmp_path, name, flags):
    command = ["segment", run, data / "features/rec0.npy", "-o", tmp_path / name, *flags]
    actline(*command).assert_refused(name, "can't hold annotations")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.mp4", "out.onnx", "out.CSV"])
@pytest.mark.parametrize(
    "command",
    [
        *("demo -o", "extract data -o", "train segment data -o", "train forecast data -o"),
        *("sweep a.toml -o", "import epoch-1.model -o", "report run --figures"),
    ],
)
def test_no_folder_is_made_under_a_files_name(actline, tmp_path, command, name):
    actline(*command.split(), tmp_path / name).assert_refused(name, "a folder is written")
    assert not any(tmp_path.iterdir())


def test_a_folder_may_have_a_dot_in_its_name_or_any_name_once_made(actline, data, run, tmp_path):
    (tmp_path / "made.mp4").mkdir()
    for name in ("lr0.01", "run.v2", "made.mp4"):
        train = ["train", "forecast", data, "--model", "persist", *COOK, "-o", tmp_path / name]
        assert actline(*train).status == 0
    for name in ("out.v2", "made.mp4"):
        actline("segment", run, data / "features/rec0.npy", "-o", tmp_path / name)
        assert (tmp_path / name / "rec0.csv").is_file()
