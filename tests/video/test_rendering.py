"""Videos with their steps drawn on them, and clips of steps."""

import av
import numpy as np
import pytest

import actline as library
from actline.drawing import Palette
from clips import number_of, numbered, write_clip
from helpers import write_lines
from work import work

pytestmark = pytest.mark.slow


def framed(n):
    """Numbered pictures with a grey border, which is where the drawing goes."""
    return np.pad(numbered(n), [(0, 0), (48, 16), (0, 96), (0, 0)], constant_values=128)


def read(path):
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    return [f.to_ndarray(format="rgb24") for f in frames], [f.time for f in frames]


def numbers(path):
    return [number_of(picture[48:80, :32]) for picture in read(path)[0]]


def sound(path):
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
    return np.concatenate([f.to_ndarray()[0] for f in frames]), frames[0].sample_rate


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("reordered.avi", {"codec": "libx264"}),
        ("uneven.mkv", {"times": np.cumsum([0, *[0.03, 0.25, 0.02] * 10])}),
    ],
)
def test_every_frame_is_kept_at_its_time(tmp_path, name, options):
    video = write_clip(tmp_path / name, framed(30), **options)
    library.render(video, work("cut:1 mix:2"), tmp_path / "out.mp4")
    assert numbers(tmp_path / "out.mp4") == list(range(30))
    expected = options.get("times", np.arange(30) / 10)[:30]
    assert read(tmp_path / "out.mp4")[1] == pytest.approx(expected, abs=1e-3)


def test_the_step_changes_on_its_own_frame_and_colours_are_kept(tmp_path):
    video = write_clip(tmp_path / "a.mp4", np.full((20, 240, 320, 3), (200, 60, 40)))
    labels = [r"$\frac{a$ %{n} <b>", "mix"]
    library.render(video, library.Timeline.from_frames(labels, fps=1), tmp_path / "out.mp4")
    pictures, palette = read(tmp_path / "out.mp4")[0], Palette(labels, ())
    for index, label in ((9, labels[0]), (10, labels[1])):
        colour = list(bytes.fromhex(palette[label].fill[1:]))
        assert pictures[index][12, 6].tolist() == pytest.approx(colour, abs=45)
        assert pictures[index][-3, 16 * index - 6].max() > 100  # the timeline so far
        assert pictures[index][120, 160].tolist() == pytest.approx([200, 60, 40], abs=6)
    long, short = ((pictures[i][:30].min(axis=2) > 150).sum() for i in (9, 10))  # white text
    assert long > 2 * short > 0


def test_a_phones_video_comes_out_upright_whatever_its_size(tmp_path):
    pictures = np.zeros((3, 65, 129, 3))
    pictures[:, :, 64:] = 255
    video = write_clip(tmp_path / "a.mp4", pictures, turn=(90,))
    library.render(video, work("background:0.2 a:0.1"), tmp_path / "out.mp4")
    picture = read(tmp_path / "out.mp4")[0][0]
    assert picture.shape == (130, 66, 3) and picture[50, 33, 0] > 200 > picture[90, 33, 0]


def test_the_sound_stays_in_step_in_the_video_and_in_clips(actline, tmp_path):
    beep = np.zeros(32_000, np.int16)
    beep[20_000:22_000] = 20_000 * np.sin(np.arange(2000))  # from 2.5 s
    with av.open(tmp_path / "a.mkv", "w") as container:
        pictures = container.add_stream("mpeg4", 10, width=128, height=96)
        track = container.add_stream("pcm_s16le", 8000, layout="mono")
        for index, picture in enumerate(framed(40)):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(picture)))
            frame = av.AudioFrame.from_ndarray(beep[None, 800 * index :][:, :800], layout="mono")
            frame.sample_rate, frame.pts = 8000, 800 * index
            container.mux(track.encode(frame) if index >= 5 else [])  # the sound begins late
    rows = ["start,end,label", "0,1,cut", "1.52,1.54,../tap", "2,3,cut", "3,4,background"]
    labels, clips = write_lines(tmp_path / "a.csv", rows), tmp_path / "clips"
    result = actline(
        "render", tmp_path / "a.mkv", labels, "-o", tmp_path / "b.mp4", "--clips", clips
    )
    assert result.status == 0, result.err
    assert {path.name: numbers(path) for path in clips.iterdir()} == {
        "a-001-cut.mp4": list(range(10)),
        "a-002-tap.mp4": [14],
        "a-003-cut.mp4": list(range(20, 30)),
    }
    for path, start, length in ((tmp_path / "b.mp4", 2.5, 4), (clips / "a-003-cut.mp4", 0.5, 1)):
        samples, rate = sound(path)
        assert np.argmax(abs(samples) > 0.2) / rate == pytest.approx(start, abs=0.03)
        assert len(samples) / rate == pytest.approx(length, abs=0.05)


def test_sound_without_timestamps_is_kept(tmp_path):
    with av.open(tmp_path / "a.wmv", "w") as container:
        pictures = container.add_stream("wmv2", 10, width=128, height=96)
        track = container.add_stream("wmav2", 48_000, layout="mono", bit_rate=128_000)
        for index, picture in enumerate(framed(20)):
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(picture)))
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 4800), np.int16), layout="mono")
            frame.sample_rate, frame.pts = 48_000, 4800 * index
            container.mux(track.encode(frame))
        container.mux(track.encode())
    library.render(tmp_path / "a.wmv", work("cut:2"), tmp_path / "b.mp4")
    samples, rate = sound(tmp_path / "b.mp4")
    assert len(samples) / rate == pytest.approx(2, abs=0.15)


def test_clips_of_one_step_from_labels_that_count_frames(actline, tmp_path):
    video = write_clip(tmp_path / "a.mp4", framed(9))
    labels = write_lines(
        tmp_path / "a.txt", ["cut", "cut", "cut", "mix", "mix", "cut", "cut", "cut", "cut"]
    )
    assert actline("render", video, labels, "--clips", tmp_path / "c", "--step", "mix").status == 0
    assert {p.name: numbers(p) for p in (tmp_path / "c").iterdir()} == {"a-002-mix.mp4": [3, 4]}


def test_bad_requests_are_refused_and_nothing_is_lost(actline, tmp_path):
    video = write_clip(tmp_path / "a.mp4", framed(5))
    labels = write_lines(tmp_path / "a.csv", ["start,end,label", "0,0.5,cut"])
    before, out = video.read_bytes(), ["-o", tmp_path / "b.mp4"]
    actline("render", video, labels).assert_refused("-o", "--clips")
    actline("render", video, labels, "-o", video).assert_refused("is the input")
    actline("render", video, labels, "-o", tmp_path / "b.avi").assert_refused(".mp4")
    actline("render", labels, video, *out).assert_refused("can't be read as a video")
    actline("render", video, labels, *out, "--forecast", labels).assert_refused("no forecast")
    actline("render", video, labels, "--clips", tmp_path, "--step", "cutt").assert_refused("'cut'?")
    assert video.read_bytes() == before and {*tmp_path.iterdir()} == {video, labels}
