"""From a folder of videos and annotations to timelines and forecasts, as a user goes."""

import csv
import json
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from actline import Dataset, Forecaster, InputError, Segmenter, load, read_timeline
from actline.cli.demo import _SETTINGS
from actline.video import builtin, pipeline
from clips import COLOURS, damage, wandering, write_clip, write_steps, write_video_dataset
from helpers import TINY_PLANNER, TINY_TCN, frames, write_dataset, write_lines


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTLINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def data(tmp_path, cache):
    return write_video_dataset(tmp_path / "data", 3)


@pytest.fixture(scope="module")
def learning(tmp_path_factory):
    """Flags for a segmenter that is tiny, and yet learns the colours."""
    lines = ["model = 'mstcn'", "epochs = 12", "learning_rate = 0.01", "[model_options]"]
    lines += [f"{name} = {value}" for name, value in (TINY_TCN | {"n_stages": 1}).items()]
    return ["--config", write_lines(tmp_path_factory.mktemp("config") / "tiny.toml", lines)]


@pytest.fixture(scope="module")
def run(actline, learning, tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    data = write_video_dataset(folder / "data")
    before = sorted(data.rglob("*"))
    result = actline("train", "segment", data, *learning, "--sample-fps", 5, "-o", folder / "run")
    assert result.status == 0, result.err
    assert sorted(data.rglob("*")) == before
    return folder / "run"


def test_a_new_video_at_another_rate_becomes_an_elan_file(actline, run, tmp_path):
    write_steps(tmp_path / "new.mp4", (2, 3, 2.08), rate=25)
    assert actline("segment", run, tmp_path / "new.mp4", "-o", tmp_path / "new.eaf").status == 0
    assert 'RELATIVE_MEDIA_URL="./new.mp4"' in (tmp_path / "new.eaf").read_text()
    for timeline in (read_timeline(tmp_path / "new.eaf"), load(run).predict(tmp_path / "new.mp4")):
        assert [step.label for step in timeline] == list(COLOURS)
        assert [step.start for step in timeline] == pytest.approx([0, 2, 5], abs=0.21)
        assert timeline.duration == pytest.approx(7.08)
    assert actline("segment", run, tmp_path / "new.mp4", "-o", tmp_path / "new.txt").status == 0
    assert (tmp_path / "new.txt").read_text().count("\n") == 177  # the video's own frames
    model = actline("inspect", run / "model", "--json").json
    assert (model["extractor"], model["fps"]) == ("builtin", 5)


def test_evaluate_and_score_agree_with_training(actline, run):
    data, trained = run.parent / "data", json.loads((run / "results.json").read_text())["mean"]
    assert trained["accuracy"] > 85
    assert actline("evaluate", run, data, "--fold", 1, "--json").json["mean"] == trained
    scored = actline("score", data, run / "fold-1/predictions", "--fps", 5, "--json").json
    assert (scored["accuracy"], scored["f1"]) == (trained["accuracy"], trained["f1"])


def test_evaluate_reads_other_videos_as_the_model_was_trained_to(actline, run, data):
    write_lines(data / "actline.toml", ["sample_fps = 1"])
    for path in [*data.glob("*/v*")]:
        path.rename(path.with_stem(f"other-{path.stem}"))
    result = actline("evaluate", run, data, "--json")
    assert "builtin at 5 fps" in result.err and result.json["accuracy"] > 85
    with pytest.raises(InputError, match=r"actline extract DATA .*--sample-fps 5"):
        load(run).predict(Dataset.open(data, extractor="builtin")[0])


@pytest.mark.slow
def test_a_forecaster_reads_a_video_only_up_to_the_cut(actline, run, tmp_path, cache):
    lines = ["epochs = 1", *(f"model_options.{k} = {v}" for k, v in TINY_PLANNER.items())]
    flags = ["--config", write_lines(tmp_path / "c.toml", lines), "--segmenter", run]
    model = tmp_path / "forecast"
    trained = actline("train", "forecast", run.parent / "data", *flags, "-o", model)
    assert trained.status == 0, trained.err
    assert actline("evaluate", model, run.parent / "data", "--fold", 1).status == 0

    results = []
    for name, seconds in (("a", (2, 3, 2)), ("b", (2, 9, 1))):
        write_steps(video := tmp_path / f"{name}.mp4", seconds)
        results.append(actline("forecast", model, video, "--at", 4, "--horizon", 2, "--json"))
        assert "Extracting 20 frames" in results[-1].err
    for result in results:
        assert [step["label"] for step in result.json["so_far"]] == ["background", "cut"]
    assert results[0].json["remaining"] == results[1].json["remaining"]
    assert "Extracting 40 frames" in actline("segment", model, video).err
    assert load(model).predict(video, horizon=1).at == pytest.approx(12)
    actline("forecast", model, video, "--at", 13, "--horizon", 2).assert_refused("ends at 12")
    # Its 5 fps are not the rate of anybody's labels.
    labels = write_lines(tmp_path / "labels.txt", frames("cut", 30))
    actline("forecast", model, labels, "--horizon", 2).assert_refused("--fps")
    with pytest.raises(InputError, match="`fps`"):
        load(model).predict(labels, horizon=2)


@pytest.mark.slow
def test_python_trains_both_kinds_from_videos(data):
    dataset = Dataset.open(data)
    assert (dataset.fps, dataset[0].n_frames) == (2, 14)
    with pytest.raises(InputError, match="actline extract"):
        _ = dataset[0].features
    segmenter = Segmenter("mstcn", epochs=1, model_options=TINY_TCN).fit(dataset[:2])
    assert len(segmenter.predict_frames(dataset[2])) == dataset[2].n_frames
    assert Dataset.open(data)[0].features.shape == (14, builtin.WIDTH)
    forecaster = Forecaster(epochs=1, model_options=TINY_PLANNER).fit(dataset)
    assert forecaster.predict(data / "videos/v0.mp4", at=3, horizon=2).so_far.duration == 3


def test_forecasting_from_labels_extracts_nothing(actline, data, cache, tmp_path):
    flags = ["--model", "persist", "-o", tmp_path / "run"]
    assert actline("train", "forecast", data, *flags).status == 0 and not cache.exists()
    refused = actline("forecast", tmp_path / "run", data / "videos/v0.mp4", "--horizon", 1)
    refused.assert_refused("reads labels")


def test_opening_inspecting_and_scoring_neither_extract_nor_import_torch(data, cache):
    (data / "actline.toml").unlink()
    labels = str(data / "annotations")
    commands = [["inspect", str(data)], ["score", labels, labels, "--data", str(data)]]
    script = (
        "import sys; from actline.cli.main import main; "
        f"sys.exit(any(map(main, {commands!r})) or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "videos read at 2 fps by facebook/dinov2-small" in done.stdout and not cache.exists()


def test_features_are_cached_by_content_and_rate(actline, data):
    first = actline("extract", data)
    assert "Extracting 49 frames of 3 videos" in first.err and "It will take about" in first.err
    shutil.copy(data / "videos/v0.mp4", data / "videos/copy.mov")
    assert "Extracting" not in actline("extract", data).err
    write_clip(data / "videos/v0.mp4", wandering(70))
    assert "14 frames of 1 video" in actline("extract", data).err
    assert "of 4 videos" in actline("extract", data, "--sample-fps", 1).err


def test_an_interrupted_extraction_goes_on_to_the_same_features(
    actline, tmp_path, cache, monkeypatch
):
    write_clip(tmp_path / "data/videos/a.mp4", wandering(100))
    command = ["extract", tmp_path / "data", "--extractor", "builtin", "--sample-fps", 10, "--json"]
    expected = np.array(np.load(actline(*command).json["recordings"][0]["features"]))
    shutil.rmtree(cache)

    def stop_within_a_row(file, rows):
        file.write(rows.tobytes()[: None if file.tell() < 50_000 else -100])
        if file.tell() > 100_000:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "append", stop_within_a_row)
        assert "Stopped" in actline(*command).err
    resumed = actline(*command)
    assert "Extracting 5 frames" in resumed.err
    path = resumed.json["recordings"][0]["features"]
    np.testing.assert_array_equal(np.load(path), expected)
    with Path(path).open("r+b") as file:
        file.write(b"rubbish")
    assert "Extracting 100 frames" in actline(*command).err


def test_broken_videos_are_named_and_the_rest_go_on(actline, tiny, run, tmp_path, cache):
    data = write_video_dataset(tmp_path / "data")
    (data / "videos/v0.mp4").write_text("not a video")
    damage(write_clip(data / "videos/v1.mp4", wandering(80)))
    result = actline("extract", data, "-o", tmp_path / "out")
    assert result.status == 2 and "2 videos could not be read: v0, v1" in result.err
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.npy")) == ["v2", "v3", "v4"]

    result = actline("train", "segment", data, *tiny["segment"], "-o", tmp_path / "run")
    assert result.status == 0 and "v0.mp4 can't" in result.err and "v1.mp4 can't" in result.err
    assert list(load(tmp_path / "run").fitted.metadata.trained_on) == ["v2", "v3", "v4"]

    result = actline("segment", run, data / "videos", "-o", tmp_path / "timelines")
    assert result.status == 2 and len(list((tmp_path / "timelines").iterdir())) == 3
    actline("segment", run, data / "videos/v1.mp4").assert_refused("v1.mp4", "damaged")
    actline("segment", run, data / "lost.mp4").assert_refused("lost.mp4", "no such file")
    assert "v0.mp4 can't" in actline("inspect", data).out


def test_features_written_to_a_folder_keep_their_extractor_and_rate(actline, tiny, run, data):
    assert actline("extract", data, "-o", data / "features").status == 0
    actline("extract", data, "--sample-fps", 1, "-o", data / "features").assert_refused("don't mix")
    actline("extract", data, "-o", data / "annotations").assert_refused("didn't write")
    actline("segment", run, data / "features/v0.npy").assert_refused("at 2 fps", "at 5 fps")
    assert Dataset.open(data, sample_fps=1)[0].n_frames == 7

    videos = (data / "videos").rename(data.parent / "elsewhere")
    (data / "actline.toml").unlink()
    model = data.parent / "run"
    assert actline("train", "segment", data, *tiny["segment"], "-o", model).status == 0
    by_video, by_file = (
        actline("segment", model, path, "--json").json
        for path in (videos / "v0.mp4", data / "features/v0.npy")
    )
    assert by_video == by_file and by_video["recordings"][0]["fps"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("label_fps", [None, 20])
def test_a_label_for_each_frame_is_scored_frame_for_frame(actline, learning, data, label_fps):
    for path in sorted((data / "annotations").iterdir()):
        labels = [name or "background" for name in read_timeline(path).to_frames(label_fps or 10)]
        write_lines(data / "groundTruth" / f"{path.stem}.txt", labels)
    shutil.rmtree(data / "annotations")
    flags, run = ["--fps", label_fps] if label_fps else [], data.parent / "run"
    if label_fps:
        actline("extract", data).assert_refused("counts 140 frames", "has 70", "20 fps would fit")
        actline("extract", data, "--fps", 30).assert_refused("ends at 7 s", "--fps")
    trained = actline("train", "segment", data, *learning, *flags, "-o", run, "--json").json["mean"]
    [predicted] = (run / "fold-1/predictions").iterdir()
    truth = data / "groundTruth" / predicted.name
    assert predicted.read_text().count("\n") == truth.read_text().count("\n")
    assert actline("score", truth, predicted, "--json").json["accuracy"] == trained["accuracy"] > 70
    assert actline("evaluate", run, data, "--fold", 1, "--json").json["mean"] == trained


def test_frame_numbers_follow_a_variable_rate(tmp_path):
    times = [*np.arange(10) / 10, *(1 + np.arange(10) / 2)]
    write_clip(tmp_path / "videos/a.mp4", wandering(20), times=times)
    write_lines(tmp_path / "groundTruth/a.txt", frames("cut", 10, "mix", 4, "serve", 6))
    assert [s.start for s in Dataset.open(tmp_path)[0].timeline] == pytest.approx([0, 1, 3])


def test_golfdbs_labels_fall_on_the_pictures_that_they_were_made_for(shared):
    root = shared / "data" / "golfdb"
    dataset = Dataset.open(root)
    assert (len(dataset), dataset.fps) == (68, 29.97)
    for clip in csv.DictReader((root / "clips.csv").read_text().splitlines()):
        recording, rate = dataset[clip["recording"]], float(Fraction(clip["rate"]))
        events = [int(frame) for frame in list(clip.values())[7:]]
        pictures = ((np.arange(recording.n_frames) + 0.5) / dataset.fps * rate).astype(int)
        assert abs(recording.n_frames - int(clip["frames"])) <= (clip["rate"] != "2997/100")
        expected = np.searchsorted(events, pictures, side="right")
        assert recording.frame_labels(dataset.classes).tolist() == expected.tolist()


def test_what_does_not_fit_is_refused_before_extraction(actline, tiny, data, cache, tmp_path):
    def train(folder, *flags):
        return actline("train", "segment", folder, *tiny["segment"], *flags, "-o", tmp_path / "run")

    train(data, "--sample-fps", 0).assert_refused("sample_fps", "from 0.001")
    write_lines(data / "annotations/lost.csv", ["start,end,label", "0,3,cut"])
    train(data).assert_refused("lost.csv has no video")
    write_lines(data / "annotations/v0.csv", ["start,end,label", "0,3000,cut"])
    train(data).assert_refused("v0.csv runs to 3000 s", "v0.mp4 ends at 7 s")
    shutil.rmtree(data / "annotations")
    train(data).assert_refused("no video has a timeline")
    assert not cache.exists()

    features = write_dataset(tmp_path / "features")
    train(features, "--sample-fps", 2).assert_refused("for videos")
    actline("extract", features).assert_refused("has no videos")
    assert train(features).status == 0
    refused = actline("segment", tmp_path / "run", data / "videos/v0.mp4")
    refused.assert_refused("trained on feature files")


def test_a_rate_that_loses_steps_is_pointed_out(actline, data):
    write_lines(data / "annotations/v0.csv", ["start,end,label", "0.1,0.4,tap"])
    assert "no frame falls within 1 short step (tap)" in (
        actline("inspect", data, "--sample-fps", 1).out
    )


def test_a_sweep_extracts_each_rows_features(actline, data, tmp_path, cache):
    lines = ['data = "data"', "folds = [1]", "[settings]", 'model = "mstcn"', "epochs = 1"]
    lines += [f"model_options.{name} = {value}" for name, value in TINY_TCN.items()]
    file = write_lines(tmp_path / "sweep.toml", [*lines, "[grid]", "sample_fps = [1, 2]"])
    command = ["sweep", file, "-o", tmp_path / "out"]
    assert "2 to train" in actline(*command, "--dry-run").out and not [*cache.rglob("*.npy")]
    assert actline(*command).status == 0 and len([*cache.rglob("*.npy")]) == 6
    assert "2 done" in actline(*command, "--dry-run").out


@pytest.mark.slow
def test_without_the_extra_videos_are_refused_and_the_demo_runs(actline, run, data, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    actline("extract", data).assert_refused('pip install ".[video]"')
    actline("segment", run, data / "videos/v0.mp4").assert_refused('pip install ".[video]"')
    assert 'pip install ".[video]"' in actline("inspect", data).out
    for settings in _SETTINGS.values():
        monkeypatch.setitem(settings, "epochs", 1)
    demo = actline("demo")
    assert demo.status == 0 and "Timeline of tea-40.npy" in demo.out
