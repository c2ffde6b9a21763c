"""A feature file's rows lie where its clock says, and neither clock nor label is a feature."""

import datetime
import io
import json

import numpy as np
import pytest

from actline import Dataset, InputError, Recording
from actline.data.clocks import Ticks, choose_unit
from actline.data.feature_pipe import feature_rows
from actline.data.stream_spec import StreamSpec
from helpers import TINY_TCN, write_lines

UNIX = 1_714_557_603
LABELS = ["start,end,label", "0,8,sit", "8,20,walk"]
EVEN = np.arange(400) / 20
JITTERED = EVEN + np.random.default_rng(0).uniform(-0.02, 0.02, 400) * (EVEN > 0)


def moment(time, form="%Y-%m-%d %H:%M:%S.%f"):
    return datetime.datetime.fromtimestamp(UNIX + time, datetime.UTC).strftime(form)


def signal(times):
    return np.sin(times), np.cos(3 * times)


def write_log(path, times, header="time", stamp="{:.4f}".format, values=signal):
    rows = (f"{stamp(t)},{x:.5f},{y:.5f}" for t, x, y in zip(times, *values(times), strict=True))
    return write_lines(path, [f"{header},x,y", *rows][not header :])


def open_log(root, times, *arguments, labels=LABELS, **options):
    write_log(root / "features/a.csv", times, *arguments)
    write_lines(root / "annotations/a.csv", labels)
    return Dataset.open(root, **{"fps": 20, "gaps": "unlabelled"} | options)[0]


def assert_follows(recording, tolerance=0.04):
    assert recording.n_frames == pytest.approx(20 * recording.fps, abs=1)
    wanted = np.column_stack(signal(np.arange(recording.n_frames) / recording.fps))
    np.testing.assert_allclose(recording.features[:-3], wanted[:-3], atol=tolerance)


def spans(timeline):
    return [(round(s.start, 2), round(s.end, 2), s.label) for s in timeline]


@pytest.mark.parametrize(
    ("header", "stamp"),
    [
        ("Time (s)", "{:.4f}".format),
        ("t_ms", lambda t: round(1000 * t)),
        ("timestamp", lambda t: round(1000 * t)),
        ("SampleTimeFine", lambda t: round(1e6 * t) + 81_234_567),
        ("Zeit", lambda t: 100 + t),
        ("sys", lambda t: UNIX + t),
        ("x0", lambda t: round(1e9 * t) + UNIX * 10**9),
        ("", "{:.4f}".format),
        ("when", moment),
        ("Date", lambda t: 45_413.4 + t / 86_400),
        ("when", lambda t: moment(t, "%d/%m/%Y %H:%M:%S.%f")),
        ("", lambda t: moment(t, "%Y-%m-%dT%H:%M:%S.%f+02:00")),
        ("clock", lambda t: moment(t + 50_390, "%H:%M:%S.%f")),  # past midnight
    ],
)
def test_any_clock_is_followed(tmp_path, header, stamp):
    recording = open_log(tmp_path, np.delete(JITTERED, np.s_[3::7]), header, stamp)
    assert_follows(recording)
    assert spans(recording.timeline)[0] == (0, 8, "sit")


@pytest.mark.parametrize(
    "times",
    [np.arange(0, 20, 1 / 19.6), np.arange(0, 20, 0.1), EVEN[::-1], EVEN[[1, 0, *range(2, 400)]]],
    ids=["drifting", "slower", "newest first", "out of order"],
)
def test_rows_are_brought_to_the_rate(tmp_path, times):
    assert_follows(open_log(tmp_path, times))


def test_faster_rows_are_averaged(tmp_path):
    path = write_log(tmp_path / "a.csv", EVEN, values=lambda t: (t % 0.1 > 0.025, np.sin(t)))
    wanted = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:].reshape(-1, 4, 2).mean(axis=1)
    np.testing.assert_allclose(Recording("a", path, fps=5).features, wanted, atol=1e-6)


def test_rows_that_share_a_whole_second_are_spread_over_it(tmp_path):
    assert_follows(open_log(tmp_path, EVEN, "when", lambda t: moment(t, "%Y-%m-%d %H:%M:%S")))


def test_the_clocks_give_a_dataset_its_rate(tmp_path, caplog):
    assert open_log(tmp_path, JITTERED, fps=None).fps == 20 and not caplog.text


@pytest.mark.parametrize(
    ("stamp", "labels"),
    [
        (lambda t: 100 + t, ["100,108,sit", "108,120,walk"]),
        (lambda t: 100 + t, ["0,8,sit", "8,20,walk"]),
        (lambda t: t - 3, ["-0,5,sit", "5,17,walk"]),
        (lambda t: UNIX + t, [f"{moment(0)},{moment(8)},sit", f"{moment(8)},{moment(20)},walk"]),
        (moment, [f"{UNIX}000,{UNIX + 8}000,sit", f"{UNIX + 8}000,{UNIX + 20}000,walk"]),
        (moment, ["10:00:03,10:00:11,sit", "10:00:11,10:00:23,walk"]),
        (moment, ["01/05/2024 10:00:05,01/05/2024 10:00:11,sit"]),
        (lambda t: UNIX + t, [f"{moment(7201)},{moment(7208)},sit"]),
    ],
)
def test_labels_line_up_with_a_late_clock(tmp_path, stamp, labels):
    recording = open_log(tmp_path, EVEN, "time", stamp, labels=[LABELS[0], *labels])
    assert recording.timeline[0].end == pytest.approx(8)


def test_labels_that_fit_either_way_are_doubted(tmp_path, caplog):
    arguments = tmp_path, EVEN, "time", lambda t: 2 + t
    assert open_log(*arguments, labels=[LABELS[0], "4,8,sit"]).timeline[0].end == 6
    assert "`origin='first-row'`" in caplog.text
    assert (
        open_log(*arguments, labels=[LABELS[0], "4,8,sit"], origin="first-row").timeline[0].end == 8
    )


def test_labels_of_another_day_are_refused(tmp_path):
    labels = [LABELS[0], f"{moment(300_000)},{moment(300_008)},sit"]
    with pytest.raises(InputError, match=r"begins at 2024-05-04 .* runs from 2024-05-01 10:00:03"):
        open_log(tmp_path, EVEN, "time", moment, labels=labels)


def test_label_studios_regions_are_in_the_clocks_unit(tmp_path):
    write_log(tmp_path / "features/a.csv", EVEN, "time_ms", lambda t: 5000 + round(1000 * t))
    region = {"start": 7000, "end": 13000, "timeserieslabels": ["sit"]}
    write_lines(tmp_path / "annotations/x.json", [json.dumps([{"csv": "a.csv", "l": [region]}])])
    assert spans(Dataset.open(tmp_path, gaps="unlabelled")["a"].timeline) == [(2, 8, "sit")]


def test_a_label_for_each_row_follows_the_rows(tmp_path):
    times = np.delete(EVEN, np.s_[1:160:2])
    write_log(tmp_path / "features/a.csv", times)
    write_lines(tmp_path / "groundTruth/a.txt", np.where(times < 8, "sit", "walk"))
    for fps in (None, 20):
        assert spans(Dataset.open(tmp_path, fps=fps)[0].timeline) == [
            (0, 8, "sit"),
            (8, 20, "walk"),
        ]


@pytest.mark.parametrize(("header", "stamp"), [("time", str), ("frame", lambda t: round(20 * t))])
def test_a_hole_is_unlabelled(tmp_path, caplog, header, stamp):
    recording = open_log(
        tmp_path, np.delete(EVEN, np.s_[100:200]), header, stamp, gaps="background"
    )
    assert spans(recording.timeline) == [(0, 5, "sit"), (10, 20, "walk")]
    assert "1 hole" in caplog.text and "5 to 10 s" in caplog.text


def test_a_broken_clock_is_refused_until_it_is_set_aside(tmp_path):
    arguments = tmp_path, EVEN, "time", lambda t: t % 12
    with pytest.raises(InputError, match=r"line 242: the clock 'time' jumps back.*clock='none'"):
        open_log(*arguments)
    assert_follows(open_log(*arguments, clock="none"))


@pytest.mark.parametrize("header", ["time,x,y,k,tool,moving", ""])
def test_a_copy_of_the_labels_is_no_feature_whatever_its_name(tmp_path, caplog, header):
    steps = np.array([3, 7, 5])[(EVEN // 7).astype(int)]
    table = np.column_stack([EVEN, *signal(EVEN), steps, EVEN // 3 % 2, steps == 7])
    write_lines(tmp_path / "features/a.csv", [header, *(",".join(map(str, r)) for r in table)])
    write_lines(tmp_path / "annotations/a.csv", [LABELS[0], "0,7,a", "7,14,b", "14,20,c"])
    np.testing.assert_allclose(Dataset.open(tmp_path)[0].features, table[:, [1, 2, 4]], atol=1e-6)
    assert "repeats the labels" in caplog.text
    if header:
        assert Dataset.open(tmp_path, feature_columns="k,x")[0].features[0].tolist() == [3, 0]


def test_a_column_that_rises_in_one_file_alone_is_a_feature(tmp_path):
    write_log(tmp_path / "features/b.csv", EVEN, values=lambda t: (t + 0.5, np.sin(t)))
    assert open_log(tmp_path, EVEN).features.shape == (400, 2)


def test_a_loggers_notes_units_and_dates_are_passed_over(tmp_path):
    rows = (f"2024-05-01;{1000 * t:.0f};{np.sin(t):.5f};{np.cos(3 * t):.5f}" for t in JITTERED)
    lines = ["Device: IMU 3, left wrist", "Rate;20", "", "Date;Clock;x;y", ";[ms];g;g", *rows]
    path = write_lines(tmp_path / "a.csv", (line.replace(".", ",") for line in lines))
    assert_follows(Recording("a", path, fps=20), 0.07)


@pytest.mark.parametrize(
    "times", [EVEN, np.delete(EVEN, np.s_[3::7]), EVEN[::2], np.arange(800) / 80]
)
def test_a_pipe_follows_the_clock_as_a_file_does(tmp_path, times):
    path = write_log(tmp_path / "a.csv", times, "time_ms", lambda t: 1000 * t + 500)
    spec = StreamSpec(width=2, columns=("x", "y"))
    piped = np.array([*feature_rows(io.BytesIO(path.read_bytes()), "stdin", spec, 20)])
    in_file = Recording("a", path, fps=20).features
    assert len(in_file) - 1 <= len(piped) <= len(in_file)
    np.testing.assert_allclose(piped[1:], in_file[1 : len(piped)], atol=2e-3)


@pytest.mark.slow
def test_a_new_file_is_segmented_by_its_own_clock(tmp_path, caplog):
    from actline import Segmenter

    def steps(times):
        return (times % 20 >= 8) + 0.1 * np.sin(7 * times), np.cos(3 * times)

    def predict(times, start=0):
        path = write_log(tmp_path / "new.csv", times, stamp=lambda t: start + t, values=steps)
        return [(round(s.start), round(s.end), s.label) for s in model.predict(path)]

    slow, wanted = np.arange(56) / 2, [(0, 8, "sit"), (8, 20, "walk"), (20, 28, "sit")]
    for start in (0, 50):
        write_log(tmp_path / "features/a.csv", slow, stamp=lambda t, s=start: s + t, values=steps)
        rows = [f"{a + start},{b + start},{label}" for a, b, label in wanted]
        write_lines(tmp_path / "annotations/a.csv", [LABELS[0], *rows])
        model = Segmenter("mstcn", model_options=TINY_TCN, epochs=40, learning_rate=0.02)
        model.fit(Dataset.open(tmp_path), progress=False)
        assert predict(np.arange(112) / 4) == predict(np.delete(slow, np.s_[2::5])) == wanted
        # A timeline counts from wherever the training labels did.
        assert predict(slow, 100)[1] == ((108, 120, "walk") if start else wanted[1])
    assert "disagrees with the model's rate" in caplog.text and "starts at 100 s" in caplog.text
    assert predict(np.delete(slow, np.s_[24:32]))[1:3] == [(8, 12, "walk"), (16, 20, "walk")]


def test_heavy_jitter_with_lost_rows_is_not_taken_for_another_rate(tmp_path, caplog):
    rng = np.random.default_rng(0)
    times = (np.arange(4000) + rng.uniform(-0.3, 0.3, 4000).clip(-np.arange(4000))) / 20
    open_log(tmp_path, times[(rng.random(4000) > 0.02) | (times < 1)])
    assert "disagrees" not in caplog.text


@pytest.mark.parametrize(
    ("times", "stamp", "fps", "seconds"),
    [
        (np.arange(40) / 2, str, 100, 20),  # far slower than the rate
        (np.arange(2000) / 2, str, None, 1000),  # little of it is labelled
        (np.arange(20_000) / 1000, lambda t: round(1000 * t), None, 20),
        (np.arange(20_000) / 1000, lambda t: round(1000 * t), 50, 20),
    ],
)
def test_the_labels_help_to_find_a_clocks_unit(tmp_path, times, stamp, fps, seconds):
    recording = open_log(tmp_path, times, "timestamp", stamp, fps=fps)
    assert recording.n_frames / recording.fps == pytest.approx(seconds)


def test_times_of_day_may_be_in_another_zone(tmp_path, caplog):
    labels = ["start,end,label", "12:00:05,12:00:11,sit"]
    recording = open_log(tmp_path, EVEN, "time", lambda t: UNIX + t, labels=labels)
    assert spans(recording.timeline) == [(2, 8, "sit")] and "2 h apart" in caplog.text


def test_a_clock_in_several_columns_is_no_feature(tmp_path):
    header, form = "hour,minute,second", "%H,%M,%S"
    assert_follows(open_log(tmp_path, EVEN, header, lambda t: moment(t + 50, form)))


@pytest.mark.parametrize(("step", "fps", "unit"), [(0.5, 100, "s"), (10, 10, "ms"), (5, 10, "ms")])
def test_a_new_files_unit_for_a_model_that_was_trained_on_seconds(step, fps, unit):
    assert choose_unit(Ticks("time", np.arange(100.0) * step, "time"), fps, None, "s") == unit
