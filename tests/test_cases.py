"""Small inputs, modelled on public bug reports and real tools' files, each with its right value."""

import gzip
import shutil

import numpy as np
import pytest

from actline import Dataset, Recording, read_timeline
from clips import write_steps
from helpers import write_lines

TWO_STEPS = [(0, 4.5), (4.5, 12)]
HANDS = [(1.2, 4.5, "reach"), (4.501, 9, "grasp")]
GROOM_REAR = [(1, 3, "groom"), (3, 7, "rear")]
WALK_REAR = [(0.4, 1.2, "walk"), (1.2, 2, "rear")]
WALK_RUN = [(0, 2.5, "walk"), (2.5, 6, "run")]


def named(spans, *labels):
    return [(*span, label) for span, label in zip(spans, labels, strict=True)]


TIMELINES = {
    "bento-annot/trial1.annot": [(1, 2.033, "groom"), (3, 4.033, "rear"), (5, 6.533, "groom")],
    "boris-binary-table/trial1.csv": [(0.2, 0.5, "groom"), (0.6, 0.9, "rear")],
    "cvat-zip/task_a.zip": [(0, 0.3, "red"), (0.3, 0.6, "green")],
    "datavyu/session1.opf": HANDS,
    "datavyu/export.csv": HANDS,
    "datavyu-ms-as-seconds/hands.csv": named(
        [(21.2, 34.5), (41.87, 59.033), (61, 75.466)], "reach", "grasp", "reach"
    ),
    "encodings/cp1250.csv": [
        (n, n + 1, x) for n, x in enumerate(["łyżka", "mieszać", "kroić"] * 2)
    ],
    "label-column-type/labels.csv": [(1.5, 4.25, "Floating"), (6, 8.5, "Climbing")],
    "label-studio-time-series/export.csv": WALK_RUN,
    "label-studio-time-series/export.json": WALK_RUN,
    "noldus-exports/observer.xlsx": GROOM_REAR,
    "noldus-exports/ethovision.xlsx": GROOM_REAR,
    "plain-tables/chinese.csv": named(TWO_STEPS, "拿", "倒"),
    "plain-tables/french.csv": named(TWO_STEPS, "prendre", "verser"),
    "plain-tables/german.csv": named(TWO_STEPS, "nehmen", "gießen"),
    "plain-tables/headerless.csv": named([*TWO_STEPS, (12, 20)], "take cup", "pour", "stir"),
    "plain-tables/seconds-and-frames.csv": named(TWO_STEPS, "fit rod", "fit lid"),
    "praat-textgrid/trial1.TextGrid": [(0, 1.5, "reach"), (2, 4, "grasp")],
    "simba-scorer-header/cage1.csv": [
        (0.2, 0.5, "chase_prediction"),
        (0.6, 0.9, "sniff_prediction"),
    ],
    "solomon-coder/one-column.csv": WALK_REAR,
    "solomon-coder/trial1.csv": WALK_REAR,
    "time-units/hhmm.csv": [(0, 900, "a"), (900, 4800, "b")],
    "time-units/mmssff.csv": [(0, 4.5, "a"), (4.5, 72.333, "b")],
    "time-units/typed-over-24.csv": [(0, 90, "a"), (90, 1390, "b"), (1390, 1530, "c")],
    "worker-as-label/steps.csv": [(0, 4, "cut"), (4, 9, "mix")],
}
RATES = {"cvat-zip": 10, "simba-scorer-header": 10, "time-units": 30}


@pytest.fixture(scope="module")
def cases(shared):
    return shared / "cases"


@pytest.fixture
def inspect(actline, cases):
    def run(path, *flags):
        found = actline("inspect", cases / path, *flags, "--json").json
        return found | {"said": "\n".join(problem["message"] for problem in found["problems"])}

    return run


def spans(timeline):
    return [(round(s.start, 3), round(s.end, 3), s.label) for s in timeline]


@pytest.mark.parametrize("name", TIMELINES)
def test_an_annotation_file(cases, name):
    assert spans(read_timeline(cases / name, fps=RATES.get(name.split("/")[0]))) == TIMELINES[name]


@pytest.mark.parametrize(
    ("path", "fps", "ids", "frames", "width", "words"),
    [
        ("clock-and-label-columns/epoch", None, "r", 200, 3, "'epoch (ms)'"),
        ("clock-and-label-columns/with-label", None, "r", 200, 3, "'label'"),
        ("pose-h5/data", None, "a b", 10, 6, "1 stream is not used (videos)"),
        ("sensor-clock-ignored/data", 50, "a b c", 300, 2, "b.csv (49 Hz)"),
        ("sensor-clock-other-rate/data", None, "r", 400, 3, "10 fps: r.csv (5 Hz)"),
        ("simba-targets-leak/data", 10, "a b", 12, 4, "holds labels: 'Attack', 'Sniffing'"),
        ("sleap-csv-file-name/data", 10, "mouse1 mouse2", 10, 7, ""),
        ("sleap-csv-two-animals/data", 10, "a b", 10, 14, ""),
        ("wall-clock/data", None, "r", 200, 3, ""),
    ],
)
def test_a_dataset(inspect, path, fps, ids, frames, width, words):
    if "h5" in path:
        import h5py  # noqa: F401  # `inspect` would only list its absence as a problem
    found = inspect(path, *(["--fps", fps] if fps else []))
    assert [(r["id"], r["frames"]) for r in found["recordings"]] == [
        (n, frames) for n in ids.split()
    ]
    assert found["feature_width"] == width and words in found["said"]
    assert bool(words) == bool(found["problems"])
    assert all(problem["severity"] == "warning" for problem in found["problems"])


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("clip-features-short-by-window/data", ["exactly 15 frames short", "window of 16", "Pad"]),
        ("clip-features-wrong-axis/data", ["10 frames of 64 features", "16 times their rate"]),
        ("cvat-for-video-no-tags/data", ["a.xml", "'for video' drops tags", "'for images'"]),
        ("boris-open-state-subject/export.csv", ["'day2', line 5", "'right rat'"]),
    ],
)
def test_a_fault_is_explained(inspect, path, words):
    [error] = [p["message"] for p in inspect(path)["problems"] if p["severity"] == "error"]
    assert all(word in error for word in words)


def test_clips_at_a_sixteenth_of_the_labels_rate_can_be_stated(cases):
    dataset = Dataset.open(cases / "clip-features-wrong-axis/data", fps=16, streams="features@1")
    assert dataset["a"].features.shape == (160, 64)


def test_a_boris_export_is_cut_at_its_videos_ends(cases):
    dataset = Dataset.open(cases / "boris-export-several-videos/data", gaps="unlabelled")
    assert {r.id: spans(r.timeline) for r in dataset} == {
        "part1": [(1, 2, "groom")],
        "part2": [(1, 2, "groom")],
    }


def test_cameras_that_differ_by_a_suffix(actline, tmp_path):
    for trial in ("trial_B001", "trial_B004"):
        write_lines(tmp_path / f"annotations/{trial}.csv", ["start,end,label", "0,1,cut"])
        for camera in (1, 2):
            write_steps(tmp_path / f"videos/{trial}_capture{camera}.avi", (1, 1, 1))
    found = actline("inspect", tmp_path, "--json").json
    assert [r["id"] for r in found["recordings"]] == ["trial_B001", "trial_B004"]
    assert [stream["name"] for stream in found["streams"]] == ["capture1", "capture2"]

    write_lines(tmp_path / "annotations/trial_B002.csv", ["start,end,label", "0,1,cut"])
    (tmp_path / "annotations/trial_B004.csv").unlink()
    said = actline("inspect", tmp_path).out
    assert "is named trial_B002" in said and "did you mean" not in said


def test_frames_outside_a_cvat_job_are_unlabelled(cases):
    [recording] = Dataset.open(cases / "cvat-frame-range/data")
    assert spans(recording.timeline) == [(1, 2, "red"), (2, 3, "green")]


@pytest.mark.parametrize("fps", [None, 30])
def test_stating_a_videos_own_rate_changes_nothing(cases, fps):
    data = cases / "fps-flag-drops-stream-start/data"
    [recording] = Dataset.open(data, extractor="builtin", sample_fps=30, fps=fps)
    assert recording.timeline[0].end == pytest.approx(1.066, abs=0.001)


def test_a_label_studio_cell_may_be_long(cases, tmp_path):
    packed = (cases / "label-studio-csv-long-cell/export.csv.gz").read_bytes()
    (tmp_path / "export.csv").write_bytes(gzip.decompress(packed))
    timeline = read_timeline(tmp_path / "export.csv", fps=24)
    assert [round(24 * step.duration) for step in timeline] == [10] * 2000


def test_label_studios_time_series_names_its_recording(inspect):
    assert inspect("label-studio-time-series/export.csv")["recording"] == "wrist1"


def test_each_phases_first_frame(inspect, cases):
    path = "phase-start-frames/annotations.csv"
    assert [r["id"] for r in inspect(path, "--fps", 25)["recordings"]] == ["11", "12"]
    track = inspect(path, "--fps", 25, "--points", "starts", "--recording", 11)["tracks"]["default"]
    assert [tuple(s.values()) for s in track["segments"]] == [(2, 8, "1"), (8, 18, "2")]
    assert track["tags"] == [{"time": 18, "label": "3"}]


def test_solomon_coders_other_track(inspect):
    assert list(inspect("solomon-coder/trial1.csv")["tracks"]) == ["Zone", "Behaviour"]


def test_a_lone_file_of_features(inspect, cases):
    found = inspect("pose-h5/a.analysis.h5")
    assert (found["frames"], found["feature_width"]) == (10, 4)
    assert Recording("a", cases / "simba-scorer-header/cage1.csv").features.shape == (10, 6)


def test_a_slow_clock_keeps_its_labels_on_the_signal(cases):
    recording = Dataset.open(cases / "sensor-clock-ignored/data", fps=50)["b"]
    walks = recording.frame_labels(["sit", "walk", "background"]).tolist().index(1)
    assert np.flatnonzero(recording.features[:, 0] > 0.5)[0] == walks == 250


def test_dates_line_up(cases):
    [recording] = Dataset.open(cases / "wall-clock/data", gaps="unlabelled")
    assert spans(recording.timeline) == [(0, 6, "a"), (6, 17, "b")]


@pytest.mark.slow
def test_training_goes_on_past_a_bad_recording_and_a_hole_stays_unlabelled(
    actline, cases, tiny, tmp_path
):
    data = shutil.copytree(cases / "labels-past-video-end/data", tmp_path / "data")
    command = ["train", "segment", data, "--extractor", "builtin", *tiny["segment"]]
    actline(*command, "-o", tmp_path / "run").assert_refused("c.csv runs to 5 s", "--skip-bad")
    done = actline(*command, "-o", tmp_path / "run", "--skip-bad")
    assert done.status == 0 and "c is left out" in done.err

    result = actline("segment", tmp_path / "run", cases / "video-hole/jump.ts", "--json")
    steps = result.json["recordings"][0]["segments"]
    assert "3 to 302.8 s" in result.err
    assert sum(step["end"] - step["start"] for step in steps) == pytest.approx(6)
    assert "3 to 302.8 s" in actline("inspect", cases / "video-hole/jump.ts").out
