"""Datasets as users make them: tables in seconds, pauses left out, people in the ids."""

import numpy as np
import pytest

from actline import Dataset, Forecaster, Timeline, write_timeline
from helpers import kitchen, write_dataset, write_lines

GROUPS = ["--groups", r"user\d"]


@pytest.fixture
def data(tmp_path):
    """At 2 fps. Every recording goes on for 12 frames after its last annotation."""
    root = tmp_path / "data"
    (root / "features").mkdir(parents=True)
    for index, (features, labels) in enumerate(kitchen(10).values()):
        name = f"user{index % 5}_{index}"
        np.save(root / "features" / f"{name}.npy", np.pad(features, ((0, 12), (0, 0))))
        write_timeline(Timeline.from_frames(labels, 2), root / "annotations" / f"{name}.csv")
    write_lines(root / "annotations" / "README.txt", ["Labelled in May."])
    write_lines(root / "actline.toml", ["fps = 2"])
    return root


@pytest.mark.slow
def test_a_recording_has_one_length_whatever_reads_it(actline, tiny, data, tmp_path):
    train = ["train", "forecast", data, "--json", "-o"]
    from_features = actline(*train, tmp_path / "a", *tiny["forecast"]).json
    persist = actline(*train, tmp_path / "b", "--model", "persist").json
    assert from_features["baseline"]["mean"] == persist["mean"]

    score = ["score", data, tmp_path / "a" / "fold-1" / "forecasts.csv", "--json"]
    assert actline(*score, "--data", data).json == from_features["mean"]
    actline(*score).assert_refused("starts at frame", "--data")


@pytest.mark.slow
def test_evaluate_remembers_groups_and_tail(actline, tiny, data, tmp_path):
    for task, flags in (("segment", ["--tail", "mix"]), ("forecast", ["--supervision", "subset"])):
        run = tmp_path / task
        trained = actline("train", task, data, *tiny[task], *GROUPS, *flags, "-o", run, "--json")
        evaluated = actline("evaluate", run, data, "--fold", 1, "--json")
        assert evaluated.json["folds"] == trained.json["folds"]


def test_evaluate_remembers_how_the_annotations_were_read(actline, data, tmp_path):
    with (data / "annotations" / "user0_0.csv").open("a") as file:
        file.write("1,9,serve\n")
    flags = ["--model", "persist", "--overlaps", "later", "--json"]
    trained = actline("train", "forecast", data, *flags, "-o", tmp_path / "run").json
    evaluated = actline("evaluate", tmp_path / "run", data, "--fold", 1, "--json").json
    assert evaluated["folds"] == trained["folds"]


def test_evaluate_scores_every_unseen_recording(actline, data, tmp_path):
    Forecaster("persist").fit(Dataset.open(data)[:2]).save(tmp_path / "model")
    assert "8 unseen recordings" in actline("evaluate", tmp_path / "model", data).err
    assert "8 unseen" in actline("evaluate", tmp_path / "model", data, *GROUPS).err


def test_a_file_with_no_segment_is_not_a_recording_of_background(data):
    write_lines(data / "annotations" / "user0_0.csv", ["start,end,label", "7,7,cut"])
    write_lines(data / "annotations" / "user1_1.csv", ["start,end,label"])
    dataset = Dataset.open(data)
    assert (dataset["user0_0"].timeline, dataset["user0_0"].tags[0].time) == (None, 7)
    assert not dataset["user1_1"].is_labelled


def test_a_wrong_rate_or_unit_is_named(actline, data, tmp_path):
    command = ["train", "forecast", data, "--model", "persist", "-o"]
    assert "notice" not in actline(*command, tmp_path / "a").err
    assert "times too low: check --fps" in actline(*command, tmp_path / "b", "--fps", 1).err
    actline(*command, tmp_path / "c", "--fps", 4).assert_refused("frames at 4 fps", "--fps")
    write_lines(data / "tags.csv", ["recording,time,label", "user0_0,7000,cut"])
    actline(*command, tmp_path / "d").assert_refused("user0_0", "7000 s")


def test_labels_that_are_nearly_alike_are_pointed_out(data, caplog):
    write_lines(data / "annotations" / "user0_0.csv", ["start,end,label", "0,25,Cut"])
    Dataset.open(data)
    assert "'Cut' and 'cut' differ only in case" in caplog.text


def test_predictions_never_replace_annotations(actline, tiny, data, tmp_path):
    assert actline("train", "segment", data, *tiny["segment"], "-o", tmp_path / "run").status == 0
    result = actline("segment", tmp_path / "run", data / "features", "-o", data / "annotations")
    result.assert_refused("would be lost")


@pytest.mark.slow
def test_a_run_that_failed_at_once_leaves_its_folder_free(actline, tiny, data, tmp_path):
    config = write_lines(tmp_path / "steep.toml", ["learning_rate = 1e30"])
    command = ["train", "segment", data, *tiny["segment"], "-o", tmp_path / "run"]
    assert actline(*command, "--config", config).status == 1
    assert actline(*command).status == 0


def test_changed_recognised_labels_are_not_the_same_run(actline, data, tmp_path):
    def recognise(label):
        rows = [f"{r.id},0,{int(0.3 * r.n_frames)},{label}" for r in Dataset.open(data)]
        write_lines(tmp_path / "observed-0.3.csv", ["video,start_frame,end_frame,label", *rows])

    flags = ["--model", "persist", "--observe", 0.3, "--observed-from", tmp_path]
    command = ["train", "forecast", data, *flags, "-o", tmp_path / "run"]
    recognise("CUT")
    assert "labels that the model lacks: CUT" in actline(*command).err
    recognise("cut")
    actline(*command).assert_refused("another run")


def test_a_tagged_recording_in_no_split_file_is_named(actline, tmp_path):
    data = write_dataset(tmp_path / "data")
    np.save(data / "features" / "extra.npy", np.zeros((6, 30)))
    write_lines(data / "tags.csv", ["recording,time,label", "extra,3,cut"])
    flags = ["--fps", 2, "--model", "persist", "-o", tmp_path / "run"]
    assert "(extra), so no fold uses them" in actline("train", "forecast", data, *flags).err
