import json
import subprocess
import sys

import pytest

from helpers import frames, write_lines


def test_ed_tcn_scores_as_published_without_importing_torch(shared):
    folder = shared / "data" / "scored" / "ed-tcn"
    command = ["score", folder / "truth", folder / "predicted", "--json"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "actline", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    scores = json.loads(done.stdout)
    figures = [scores["accuracy"], scores["edit"], *scores["f1"].values()]
    assert [round(figure, 2) for figure in figures] == [64.43, 59.85, 67.14, 62.96, 51.86]
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and "torch" not in imported


def test_averaged_by_recording_it_gives_the_figures_of_its_paper(actline, shared):
    folder = shared / "data" / "scored" / "ed-tcn"
    flags = ["--aggregation", "per-recording", "--json"]
    scores = actline("score", folder / "truth", folder / "predicted", *flags).json
    figures = [scores["accuracy"], scores["edit"], *scores["f1"].values()]
    assert figures == pytest.approx([64.7, 59.8, 68.0, 63.9, 52.6], abs=0.06)


def test_a_table_in_seconds_is_scored_against_frames(actline, tmp_path):
    truth = write_lines(tmp_path / "truth.csv", ["start,end,label", "1,3,cut"])
    predicted = write_lines(tmp_path / "guess.txt", frames("mix", 2, "cut", 4, "background", 2))
    actline("score", truth, predicted).assert_refused("--fps")
    assert actline("score", truth, predicted, "--fps", 2, "--json").json["accuracy"] == 75
    flags = ["--fps", 2, "--gaps", "unlabelled", "--json"]
    assert actline("score", truth, predicted, *flags).json["accuracy"] == 100


def test_background_labels_can_be_chosen(actline, tmp_path):
    truth = write_lines(tmp_path / "a.txt", frames("SIL", 2, "background", 2, "cut", 2))
    predicted = write_lines(tmp_path / "b.txt", frames("cut", 6))

    def edit(*flags):
        return round(actline("score", truth, predicted, "--json", *flags).json["edit"])

    both = ("--background", "SIL", "--background", "background")
    assert (edit("--no-background"), edit(), edit(*both)) == (33, 50, 100)


def test_lengths_that_differ(actline, tmp_path):
    truth = write_lines(tmp_path / "a.txt", ["cut"] * 30)
    trimmed = actline("score", truth, write_lines(tmp_path / "b.txt", ["cut"] * 28), "--json")
    assert trimmed.json["accuracy"] == 100 and "trimmed" in trimmed.err
    halved = actline("score", truth, write_lines(tmp_path / "c.txt", ["cut"] * 15))
    halved.assert_refused(30, 15, "frame rates", "2 times")


def test_recordings_on_one_side_only(actline, tmp_path):
    for name in ("truth/a.txt", "truth/b.txt", "guess/a", "guess/.DS_Store"):
        write_lines(tmp_path / name, ["cut"])
    partly = actline("score", tmp_path / "truth", tmp_path / "guess")
    assert partly.status == 0 and "1 of the 2 recordings" in partly.err
    actline("score", tmp_path / "guess", tmp_path / "truth").assert_refused("no truth", "'b'")
    actline("score", tmp_path / "truth", tmp_path / "nowhere").assert_refused("no such file")


def test_a_forecast_that_stops_short_is_wrong_unless_covered_only(actline, tmp_path):
    write_lines(tmp_path / "truth" / "a.txt", frames("cut", 4, "mix", 6))
    rows = ["recording,observe,predict,start_frame,end_frame,label", "a,0.2,0.5,2,4,cut"]
    command = ["score", tmp_path / "truth", write_lines(tmp_path / "forecasts.csv", rows), "--json"]
    assert actline(*command).json["moc"] == {"0.2": {"0.5": 50}}
    assert actline(*command, "--covered-only").json["moc_mean"] == 100


def test_the_last_point_starts_a_step_that_ends_with_the_prediction(actline, tmp_path):
    truth = write_lines(tmp_path / "a.csv", ["start,end,label", "0,0,cut", "3,3,mix"])
    guess = write_lines(tmp_path / "a.txt", ["cut"] * 3 + ["mix"] * 7)
    result = actline("score", truth, guess, "--fps", 1, "--points", "starts", "--json")
    assert (result.json["accuracy"], result.err) == (100, "")


def test_the_signature_follows_the_flag_and_not_the_recordings(actline, tmp_path):
    guess = write_lines(tmp_path / "guess.txt", ["cut"] * 4)
    for start in (0, 1):
        truth = write_lines(tmp_path / "a.csv", ["start,end,label", f"{start},4,cut"])
        for gaps in ("background", "unlabelled"):
            scores = actline("score", truth, guess, "--fps", 1, "--gaps", gaps, "--json").json
            assert ("gaps:unlabelled" in scores["signature"]) == (gaps == "unlabelled")


def test_forecasts_on_a_clock_are_not_taken_for_segments(actline, tmp_path):
    write_lines(tmp_path / "truth" / "a.txt", ["cut"] * 20)
    rows = ["recording,at,start,end,label,probability", "a,10,10,20,cut,0.9"]
    result = actline("score", tmp_path / "truth", write_lines(tmp_path / "f.csv", rows), "--fps", 1)
    result.assert_refused("on a clock", "--length-unknown")
