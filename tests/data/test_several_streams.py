"""Several cameras and sensors, each at its own rate, under one annotation file."""

import shutil

import numpy as np
import pytest

from actline import Dataset, InputError
from clips import write_steps
from helpers import write_lines


def write_sensor(path, times, values, start=0):
    rows = (f"{start + t:.4f},{v:.4f}" for t, v in zip(times, values, strict=True))
    return write_lines(path, ["time,value", *rows])


@pytest.fixture
def sensors(tmp_path):
    """Both measure the same wave, on one clock. The slower starts half a second later."""
    for name in ("a", "b"):
        fast, slow = np.arange(0, 20, 0.05), np.arange(0.5, 20, 0.125)
        write_sensor(tmp_path / f"features/acc/{name}.csv", fast, np.sin(fast), 1_714_557_603)
        write_sensor(tmp_path / f"features/gyro/{name}.csv", slow, np.sin(slow), 1_714_557_603)
        write_lines(
            tmp_path / f"annotations/{name}.csv", ["start,end,label", "0,8,sit", "8,20,run"]
        )
    return tmp_path


@pytest.mark.parametrize("streams", ["acc,gyro", "features/acc,features/gyro", "features"])
def test_streams_meet_on_their_clock_at_the_fastest_rate(sensors, streams):
    recording = Dataset.open(sensors, streams=streams)["a"]
    assert recording.fps == 20 and recording.features.shape == (400, 2)
    np.testing.assert_allclose(*recording.features[10:-3].T, atol=0.01)


def test_an_array_with_no_clock_lasts_as_long_as_the_rest(sensors, caplog):
    (sensors / "features/pulse").mkdir()
    for name in ("a", "b"):
        np.save(sensors / f"features/pulse/{name}.npy", np.sin(np.arange(0, 20, 0.2)))
    for pulse in ("pulse@5", "pulse"):
        assert "lasts as long" not in caplog.text
        features = Dataset.open(sensors, streams=["acc", pulse])["a"].features
        np.testing.assert_allclose(*features[:-4].T, atol=0.01)
    assert "at 5 rows a second" in caplog.text


def test_where_one_stream_has_stopped_nothing_is_labelled(sensors, caplog):
    write_sensor(sensors / "features/gyro/a.csv", np.arange(120) / 8, np.ones(120), 1_714_557_603)
    assert Dataset.open(sensors, streams="acc,gyro")["a"].timeline[-1].end == pytest.approx(15)
    assert "15 to 20 s" in caplog.text


def test_inspect_names_an_unused_stream_and_a_missing_file(actline, sensors):
    said = actline("inspect", sensors, "--streams", "acc").out
    assert "1 stream is not used (features/gyro). To train on all, pass --streams acc,gyro" in said
    (sensors / "features/gyro/b.csv").unlink()
    assert "b has no readable file in the stream 'gyro'" in (
        actline("inspect", sensors, "--streams", "acc,gyro").out
    )
    with pytest.raises(InputError, match=r"no stream 'gyr' .did you mean 'gyro'"):
        Dataset.open(sensors, streams="acc,gyr")


def test_parts_of_a_recording_are_not_cameras(tmp_path):
    write_lines(tmp_path / "annotations/a.csv", ["start,end,label", "0,1,cut"])
    for part in (1, 2):
        write_lines(tmp_path / f"features/a_part{part}.csv", ["x", "0.5", "0.7"])
    assert [r.id for r in Dataset.open(tmp_path, fps=1)] == ["a", "a_part1", "a_part2"]


@pytest.mark.slow
def test_two_cameras_and_kinematics_from_training_to_forecast(actline, tmp_path):
    """The first two steps look alike to both cameras, and shake the sensor differently."""
    data, run = tmp_path / "data", tmp_path / "run"
    (data / "features").mkdir(parents=True)
    for n in range(4):
        for camera in ("left", "right"):
            write_steps(data / f"videos/t{n}_{camera}.mp4", (0, 4 + n, 3))
        shaking = np.random.default_rng(n).normal(size=(50 * (7 + n), 2))
        np.savetxt(data / f"features/t{n}.txt", shaking * (np.arange(len(shaking)) >= 100)[:, None])
        steps = ["0,2,hold", f"2,{4 + n},cut", f"{4 + n},{7 + n},mix"]
        write_lines(data / f"annotations/t{n}.csv", ["start,end,label", *steps])
    flags = ["--extractor", "builtin", "--sample-fps", 5, "--streams", "videos,features"]
    trained = actline(
        "train", "segment", data, *flags, "--epochs", 2, "--fold", 1, "-o", run, "--json"
    )
    assert trained.json["mean"]["accuracy"] > 90
    assert actline("evaluate", run, data, "--fold", 1, "--json").json["accuracy"] > 90
    streams = actline("inspect", run / "fold-1", "--json").json["streams"]
    assert [(s["name"], s["fps"]) for s in streams] == [
        ("left", None),
        ("right", None),
        ("features", 50),
    ]

    files = [data / "features/t1.txt", data / "videos/t1_right.mp4", data / "videos/t1_left.mp4"]
    [wanted] = actline("segment", run, *files, "--json").json["recordings"]
    assert [step["label"] for step in wanted["segments"]] == ["hold", "cut", "mix"]
    assert actline("segment", run, data, "--json").json["recordings"][1] == wanted
    assert actline("segment", run, files[1], "--json").json["recordings"] == [wanted]
    (tmp_path / "new").mkdir()
    names = ("kinematics.txt", "camera B.mp4", "camera A.mp4")
    moved = [shutil.copy(f, tmp_path / "new" / n) for f, n in zip(files, names, strict=True)][::-1]
    [renamed] = actline("segment", run, *moved, "--json").json["recordings"]
    assert renamed["segments"] == wanted["segments"]
    actline("segment", run, moved[2]).assert_refused("no file of the stream 'left'")

    following = ["--segmenter", run, "--model", "persist", "--fold", 1, "-o", tmp_path / "next"]
    assert actline("train", "forecast", data, *following).status == 0
    forecast = actline("forecast", tmp_path / "next", *files, "--at", 4, "--horizon", 1, "--json")
    assert forecast.json["segments"][0]["label"] == "cut"
