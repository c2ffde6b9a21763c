import dataclasses
import io
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from rich.console import Console

from actline import Forecaster, InputError, Segmenter, Update, Watcher, load
from actline.cli.terminal import show_live
from actline.data.feature_pipe import feature_rows
from actline.data.stream_spec import StreamSpec
from actline.forecast import planner
from actline.forecast.planner import StepsSoFar
from actline.forecast.result import Candidate, Interval
from clips import wandering, write_clip, write_steps
from helpers import TINY_LSTM, dataset_of, kitchen, write_dataset

pytestmark = pytest.mark.slow

FEATURES = np.concatenate([x for x, _ in kitchen(4, seed=1).values()])


def lines_of(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.fixture
def watch_stdin(actline, forecaster, monkeypatch):
    def watch(text):
        content = text.encode() if isinstance(text, str) else text
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return actline("watch", forecaster, "-")

    return watch


def as_text(rows, separator=" "):
    return "".join(separator.join(map(repr, row)) + "\n" for row in rows.tolist())


def test_each_update_is_what_the_model_says_offline_of_the_frames_so_far(forecaster):
    model = load(forecaster)
    watcher, labels = Watcher(model), model.segmenter.predict_frames(FEATURES)
    updates = [watcher.feed(row) for row in FEATURES]
    assert [update.label for update in updates] == labels
    assert len(list(itertools.groupby(labels))) > 10  # so that early steps have been summed up
    for update in updates[::7]:
        offline = model.predict(FEATURES, at=update.time, horizon=1)
        assert update.since == pytest.approx(update.time - offline.so_far[-1].start)
        assert {c.label: c.probability for c in update.next} == pytest.approx(
            {c.label: c.probability for c in offline.next}, abs=1e-4
        )
        for name in ("step_remaining", "remaining"):
            live, wanted = (dataclasses.astuple(getattr(x, name)) for x in (update, offline))
            assert live == pytest.approx(wanted, rel=1e-3, abs=1e-4)


@torch.no_grad()
def test_the_planner_keeps_a_few_steps_and_answers_as_from_all(forecaster):
    model, rng = load(forecaster), np.random.default_rng(0)
    metadata, network = model.fitted.metadata, model.network.eval()
    whole, kept = StepsSoFar([], [], True), StepsSoFar([], [], True)
    for label, n_frames in rng.integers((-1, 1), (4, 4), (60, 2)).tolist():
        whole.add(label, n_frames)
        kept.add(label, n_frames)
        kept.condense(network, metadata.mean_length)
        assert len(kept.labels) <= 9
        short, long = (
            planner.predict_beliefs(network, metadata, s, None).times for s in (kept, whole)
        )
        assert short.step_remaining == pytest.approx(long.step_remaining, rel=1e-4, abs=1e-5)
    assert len(whole.labels) > 40


def test_missed_frames_repeat_the_last_one(forecaster):
    skipping, patient = Watcher(load(forecaster)), Watcher(load(forecaster))
    for row in FEATURES[:15]:
        skipping.feed(row), patient.feed(row)
    skipping.skip_to(45)
    for _ in range(30):
        patient.feed(FEATURES[14])
    found, wanted = skipping.feed(FEATURES[15]), patient.feed(FEATURES[15])
    assert (found.time, found.label, found.since) == (23, wanted.label, wanted.since)
    assert found.remaining.p90 == pytest.approx(wanted.remaining.p90, rel=1e-4)


def test_stdin_and_a_feature_file_give_a_line_for_each_frame(
    actline, forecaster, watch_stdin, tmp_path
):
    np.save(tmp_path / "x.npy", FEATURES[:20])
    lines = lines_of(actline("watch", forecaster, tmp_path / "x.npy"))
    assert [line["time"] for line in lines] == [n / 2 for n in range(1, 21)]
    assert {"label", "since", "next", "remaining"} < lines[0].keys()
    numbered = np.column_stack([np.arange(20), FEATURES[:20]])
    for text in (
        as_text(FEATURES[:20]),
        "\ufeff" + as_text(FEATURES[:20], ",").replace("\n", "\r\n\r\n"),
        as_text(FEATURES[:20], ";").replace(".", ","),
        "# a note\nframe,a,b,c,d,e,f\n" + as_text(numbered, ","),
        "t a b c d e f\n" + as_text(numbered),
        "0,1,2,3,4,5\n" + as_text(FEATURES[:20], ","),
        ",0,1,2,3,4,5\n" + as_text(numbered, ","),
        "\n".join(map(str, FEATURES[:20].tolist())),
        as_text(FEATURES[:20], ",").replace("\n", ",\r"),
        as_text(FEATURES[:20], "\t").encode("utf-16"),
    ):
        assert lines_of(watch_stdin(text)) == lines


def test_a_single_column_may_have_decimal_commas_or_a_header():
    for text in (b"1,5\n2\n", b"time,x\n0,1.5\n1,2\n", b"x\n1,5\n2"):
        assert np.array(
            [*feature_rows(io.BytesIO(text), "stdin", StreamSpec(width=1))]
        ).tolist() == [
            [1.5],
            [2],
        ]


def test_lost_rows_keep_their_time_and_no_rows_are_named(watch_stdin):
    rows = "".join(f"{n},1,0,0,0,0,0\n" for n in (0, 2, 4, 8, 14))
    result = watch_stdin("frame,a,b,c,d,e,f\n" + rows)
    assert [line["time"] for line in lines_of(result)] == [n / 2 for n in range(1, 9)]
    watch_stdin("").assert_refused("stdin ended before its first row")
    watch_stdin(bytes(5_000_000)).assert_refused("never ends")


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="no paths for pipes")
def test_a_pipe_carries_rows_to_a_model_of_feature_files(actline, forecaster, watch_stdin):
    out, into = os.pipe()
    with os.fdopen(out), os.fdopen(into, "w") as pipe:
        pipe.write(as_text(FEATURES[:3]))
        pipe.close()
        found = lines_of(actline("watch", forecaster, f"/dev/fd/{out}"))
    assert found == lines_of(watch_stdin(as_text(FEATURES[:3])))


def test_a_missing_value_is_the_last_one_known(watch_stdin):
    assert lines_of(watch_stdin("1,0,0,2,0,0\n,0,nan,NA,0,1\n")) == lines_of(
        watch_stdin("1,0,0,2,0,0\n1,0,0,2,0,1\n")
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"1 2 3", "3 numbers"),
        (b"1 2 3 4 5 x", "'x'"),
        (b"1 2 3 4 5 inf", "infinite"),
        (b"\xff\0", ""),
        pytest.param(b"1," + 200_000 * b"x", "x' is not a number", id="long"),
    ],
)
def test_a_bad_row_is_named_after_the_good_ones_are_answered(watch_stdin, row, cause):
    result = watch_stdin(b"0 0 0 0 0 0\n" + row + b"\n")
    assert (result.status, len(result.out.splitlines())) == (2, 1)
    assert "stdin, line 2" in result.err and cause in result.err


def test_a_value_that_overflows_the_network_is_not_answered(watch_stdin):
    result = watch_stdin("3e38 -3e38 3e38 0 0 0\n" * 9)
    assert result.status == 2 and "overflowed at" in result.err and "NaN" not in result.out


def test_a_terminal_that_cannot_redraw_gets_lines(watch_stdin, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(io, "StringIO", Terminal)
    monkeypatch.setenv("TERM", "dumb")
    assert len(lines_of(watch_stdin(as_text(FEATURES[:3])))) == 3


def test_each_row_is_answered_before_the_next_is_read_and_a_closed_pipe_is_no_error(forecaster):
    command = [sys.executable, "-m", "actline", "watch", forecaster, "-"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        for time in (0.5, 1.0):
            process.stdin.write("1 0 0 0 0 0\n")
            assert json.loads(process.stdout.readline())["time"] == time
        process.stdout.close()
        process.stdin.write("1 0 0 0 0 0\n")
        process.stdin.close()
        assert process.wait(60) == 0 and "rror" not in process.stderr.read()


def test_a_video_file_gives_the_offline_labels(actline, of_videos, tmp_path):
    write_steps(tmp_path / "new.mp4", (2, 3, 2))
    lines = lines_of(actline("watch", of_videos, tmp_path / "new.mp4"))
    offline = load(of_videos).predict_frames(tmp_path / "new.mp4")
    assert [line["label"] for line in lines] == offline and len(set(offline)) == 3
    assert lines[0].keys() == {
        "time",
        "label",
        "since",
        "confidence",
        "unfamiliar",
        "findings",
        "doubtful",
    }


def test_a_cameras_pictures_give_what_their_video_gives(actline, of_videos, tmp_path):
    path = write_clip(tmp_path / "new.mkv", wandering(40), rate=12, codec="ffv1")
    wanted = lines_of(actline("watch", of_videos, path))
    watcher, found = Watcher(load(of_videos)), []
    with av.open(str(path)) as container:
        for frame in container.decode():
            found += watcher.feed_picture(frame.to_ndarray(format="rgb24"), 500 + frame.time)
    assert [(u.time, u.label) for u in found] == [(w["time"], w["label"]) for w in wanted[:-1]]
    assert watcher.feed_picture(wandering(1)[0], 500 + frame.time) == []  # a coarse clock repeats
    with pytest.raises(InputError, match="rising"):
        watcher.feed_picture(wandering(1)[0], 3)
    with pytest.raises(InputError, match="RGB bytes"):
        watcher.feed_picture(np.zeros((8, 8)), 600)
    with pytest.raises(InputError, match="feed_picture"):
        watcher.feed(wandering(1)[0])


def test_the_live_view_shows_labels_as_typed():
    left, console = Interval(1, 70, 4000), Console(file=io.StringIO(), width=100)
    first = Update(time=1, label="[bold]cut\x1b", since=1, confidence=0.5)
    following = (Candidate("serve", 0.8),)
    last = Update(time=3, label="mix", since=2, confidence=1, next=following, remaining=left)
    show_live([first, dataclasses.replace(last, time=2, since=1), last], console)
    shown = console.file.getvalue()
    for text in (r"[bold]cut\x1b (1.0 s)", "mix for 2.0 s", "serve (80%)", "in 0:01:10"):
        assert text in shown


def test_models_that_cannot_follow_are_refused(actline, forecaster, tiny, tmp_path):
    data = tmp_path / "data"
    write_dataset(data)
    offline, run = tmp_path / "offline", ["-o", tmp_path / "run", "--causal"]
    assert actline("train", "segment", data, "-o", offline, *tiny["segment"]).status == 0
    actline("watch", offline, "-").assert_refused("reads later frames", "--causal")
    actline("watch", forecaster, tmp_path / "no.mp4").assert_refused("no such file")
    actline("watch", forecaster, "-", "--fps", 9).assert_refused("9 fps", "2 fps")
    for flags, cause in (
        (["--model", "lstm"], "Only the planner"),
        (["--inputs", "labels"], "reads labels"),
        (["--segmenter", offline], "reads ahead"),
    ):
        actline("train", "forecast", data, *run, *flags).assert_refused(cause)

    held, train = load(forecaster).segmenter, dataset_of(kitchen(3))
    lstm = Forecaster("lstm", segmenter=held, epochs=1, model_options=TINY_LSTM)
    with pytest.raises(InputError, match="Only the planner"):
        Watcher(lstm.fit(train, progress=False))
    no_rate = Segmenter("mstcn", causal=True, epochs=1, model_options={"n_layers": 1})
    with pytest.raises(InputError, match="`fps`"):
        Watcher(no_rate.fit(dataset_of(kitchen(2), fps=None), progress=False))
    assert Watcher(no_rate, fps=4).feed(FEATURES[0]).time == 0.25


def test_a_causal_models_scores_say_how_soon_it_notices_a_step(actline, tiny, tmp_path):
    flags = ["-o", tmp_path / "run", "--causal", "--fps", 2, *tiny["segment"], "--epochs", 30]
    result = actline("train", "segment", write_dataset(tmp_path / "data"), *flags)
    delay = json.loads((tmp_path / "run" / "results.json").read_text())["mean"]["delay"]
    assert "delay" in result.out and delay["noticed"] > 0 and 0.5 <= delay["median"] <= delay["p90"]
