"""Scoring on a clock, and the MoC of head and tail."""

import pytest

from helpers import frames, write_lines


@pytest.fixture
def data(tmp_path):
    """The test recording lasts 60 s, and the training ones 45, 60 and 80."""
    for name, n in {"a": 15, "b": 30, "c": 50, "test": 30}.items():
        labels = frames("cut", 25, "mix", n, "background", 5)
        write_lines(tmp_path / "data" / "groundTruth" / f"{name}.txt", labels)
    write_lines(tmp_path / "data" / "splits" / "train.split1.bundle", "abc")
    write_lines(tmp_path / "data" / "splits" / "test.split1.bundle", ["test"])
    return tmp_path / "data"


def test_persist_on_a_clock_scores_what_counting_by_hand_gives(actline, data, tmp_path):
    command = ["train", "forecast", data, "--model", "persist", "--length-unknown", "--json", "-o"]
    actline(*command, tmp_path / "run").assert_refused("--fps")
    results = actline(*command, tmp_path / "run", "--fps", 1, "--tail", "mix").json
    # In the 10 s after 10, 20, ... 50 s it has all of cut, 25 of mix's 30, and none of background.
    assert results["mean"]["moc"]["10s"]["10s"] == pytest.approx(100 * (1 + 25 / 30 + 0) / 3)
    assert results["mean"]["tail"]["moc_mean"] == pytest.approx(
        100 * (25 / 30 + 45 / 85 + 2 * 45 / 105) / 4
    )
    assert "length:unknown" in results["mean"]["signature"]
    # The work ends at 55 s, the median of 40, 55 and 75; at 50 s only the last two are left.
    assert results["baseline"]["mean"]["remaining"] == {
        "coverage": 80,
        "error": 2,
        "error_by_recording": 2,
    }
    assert "remaining" not in results["mean"]
    rows = (tmp_path / "run" / "fold-1" / "forecasts-on-a-clock.csv").read_text().splitlines()
    assert rows[:2] == ["recording,at,start,end,label,probability", "test,10,10,130,cut,"]


@pytest.mark.slow
@pytest.mark.parametrize("weak", [[], ["--full-fraction", 0.7]])
@pytest.mark.parametrize("model", ["planner", "lstm"])
def test_one_model_is_trained_and_evaluate_repeats_its_scores(
    actline, tiny, data, tmp_path, model, weak
):
    method = tiny["forecast"] if model == "lstm" else ["--epochs", 1]
    flags = [*method, *weak, "--fps", 1, "--length-unknown", "--json"]
    results = actline("train", "forecast", data, *flags, "-o", tmp_path / "run").json
    assert [p.parent.name for p in (tmp_path / "run").rglob("model")] == ["fold-1"]
    evaluate = ["evaluate", tmp_path / "run", data]
    assert actline(*evaluate, "--json").json["mean"] == results["mean"]
    assert "cut every" in actline(*evaluate).out
    assert list(actline(*evaluate, "--observe", 0.4, "--json").json["moc"]) == ["0.4"]
    actline(*evaluate, "--observe", 0.4, "--length-unknown").assert_refused("clock")


@pytest.mark.slow
def test_a_sweep_scores_one_planner_under_both_protocols(actline, data, tmp_path):
    lines = ['task = "forecast"', 'data = "data"', "settings = { fps = 1, epochs = 1 }"]
    sweep = write_lines(tmp_path / "s.toml", [*lines, "grid.length_unknown = [false, true]"])
    assert actline("sweep", sweep, "-o", tmp_path / "out").status == 0
    assert len(list((tmp_path / "out" / "runs").iterdir())) == 1
    sections = (tmp_path / "out" / "s.md").read_text().split("\n## ")[1:4]
    rows = [("=false" in section, "=true" in section) for section in sections]
    assert rows == [(True, False), (False, True), (False, True)]


def test_labels_at_another_rate_are_not_scored_as_if_at_the_models(actline, data, tmp_path):
    run = tmp_path / "run"
    actline("train", "forecast", data, "--model", "persist", "--fps", 1, "-o", run)
    evaluate = ["evaluate", run, data, "--length-unknown", "--fps", 2]
    actline(*evaluate).assert_refused("at 2 fps", "trained at 1 fps")


def test_a_recording_too_short_to_observe_needs_no_recognised_rows(actline, data, tmp_path):
    write_lines(data / "groundTruth" / "blip.txt", frames("cut", 3))
    write_lines(data / "splits" / "test.split1.bundle", ["test", "blip"])
    rows = ["video,start_frame,end_frame,label", "test,0,12,cut"]
    folder = write_lines(tmp_path / "recognised" / "observed-0.2.csv", rows).parent
    flags = ["--model", "persist", "--observe", 0.2, "--observed-from", folder]
    assert actline("train", "forecast", data, *flags, "-o", tmp_path / "run").status == 0
