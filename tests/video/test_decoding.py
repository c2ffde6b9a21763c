"""Each frame gets the picture that a player shows at its middle."""

from fractions import Fraction

import numpy as np
import pytest

from actline import InputError, Segment
from actline.data.videos import choose_sample_fps
from actline.video import probe as probing
from actline.video.decoding import Resizer, samples
from actline.video.probe import probe
from clips import damage, number_of, numbered, wandering, write_clip, write_video_dataset
from helpers import write_lines


def seen(path, fps, start=0):
    video = probe(path)
    resize = Resizer(video.orientation, 32)
    return [number_of(resize(s.picture)) for s in samples(video, fps, start, video.n_frames(fps))]


def shown_at(times, fps, n_frames):
    middles = (np.arange(n_frames) + 0.5) / fps
    return np.maximum(np.searchsorted(times, middles + 1e-9) - 1, 0).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {"g": "20"}),
        ("a.mkv", "h264", {"g": "20"}),
        ("a.ts", "h264", {"g": "20"}),
        ("a.avi", "h264", {"g": "20"}),
        ("b.avi", "mpeg4", {"bf": "2"}),
        ("a.mpg", "mpeg2video", {"bf": "2"}),
        ("a.wmv", "wmv2", {}),
        ("12:30.mov", "mpeg4", {}),
        ("кухня 100% (1).mp4", "mpeg4", {}),
    ],
)
def test_containers_line_up_from_the_start_and_after_a_seek(
    tmp_path, monkeypatch, name, codec, options
):
    path = write_clip(tmp_path / name, numbered(200), 25, codec=codec, **options)
    assert probe(path).duration == pytest.approx(8, abs=0.002)
    assert seen(path, 25) == list(range(200))
    assert seen(path, 5) == list(range(2, 200, 5))
    assert seen(path, 25, start=133) == list(range(133, 200))
    monkeypatch.setattr(probing, "_READ_WHOLE_BYTES", 0)  # as for a large file
    assert probe(path).duration == pytest.approx(8, abs=0.002)


@pytest.mark.slow
def test_29_97_fps_does_not_drift(tmp_path):
    rate = Fraction(30000, 1001)
    path = write_clip(tmp_path / "a.mp4", numbered(3000), rate)
    assert seen(path, 2) == shown_at(np.arange(3000) / float(rate), 2, 200)
    assert seen(path, 29.97) == list(range(3000))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_is_read_by_timestamp(tmp_path, name):
    times = np.cumsum([0, *[0.033] * 30, *[0.41] * 5, 2.0, *[0.016] * 60, 0.1]).round(3)
    found = seen(write_clip(tmp_path / name, numbered(len(times)), times=times), 10)
    assert abs(len(found) - 10 * times[-1]) <= 1.5
    assert found == shown_at(times, 10, len(found))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a.mkv", "h264"), ("a.ts", "h264")]
)
def test_a_file_whose_clock_starts_late_is_timed_from_its_start(tmp_path, name, codec):
    path = write_clip(tmp_path / name, numbered(30), times=7 + np.arange(30) / 10, codec=codec)
    assert seen(path, 10) == list(range(30))


def test_pictures_that_start_after_the_sound_keep_their_place(tmp_path):
    times = 1 + np.arange(20) / 10
    path = write_clip(tmp_path / "a.mkv", numbered(20), times=times, sound=(0, 6))
    assert seen(path, 10) == [0] * 10 + list(range(20))


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_turned_clip_is_seen_upright(tmp_path, degrees, mirrored):
    # A player turns it anticlockwise by `degrees`, and then mirrors it.
    upright = numbered(12).repeat(2, axis=1)
    stored = np.rot90(upright[:, :, ::-1] if mirrored else upright, -degrees // 90, axes=(1, 2))
    path = write_clip(tmp_path / "a.mp4", stored, turn=(degrees, mirrored))
    assert seen(path, 10) == list(range(12))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_metadata_that_is_not_utf_8_does_not_stop_a_video_from_opening(tmp_path, name):
    path = write_clip(tmp_path / name, numbered(12))
    assert b"Lavf" in path.read_bytes()  # the name of the program that wrote it
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert seen(path, 10) == list(range(12))


def write_tagged(path, **tags):
    options = {"x264-params": ":".join(f"{name}={value}" for name, value in tags.items())}
    return write_clip(path, numbered(20), codec="h264", **options)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_keeps_its_pixels_and_gets_one_notice(actline, tmp_path, transfer):
    def pixels(path):
        video = probe(path)
        return [Resizer(video.orientation, 8)(s.picture) for s in samples(video, 10, 0, 20)]

    data = write_video_dataset(tmp_path, 3)
    assert "HDR" not in actline("inspect", data).out
    paths = [data / "videos" / f"v{n}.mp4" for n in range(3)]
    for path, tag in zip(paths, (transfer, transfer, "bt709"), strict=True):
        write_tagged(path, transfer=tag)
        write_lines(data / "annotations" / f"{path.stem}.csv", ["start,end,label", "0,2,cut"])
    np.testing.assert_array_equal(pixels(paths[0]), pixels(paths[2]))
    said = " ".join(actline("inspect", data).out.split())
    assert said.count("no tone mapping") == 1 and "v1.mp4 are HDR" in said
    assert "export everything as SDR" in said


@pytest.mark.parametrize(
    "matrix", ["bt709", "fcc", "bt470bg", "smpte170m", "smpte240m", "bt2020nc"]
)
def test_a_usual_colour_matrix_is_read(tmp_path, matrix):
    assert seen(write_tagged(tmp_path / "a.mp4", colormatrix=matrix), 10) == list(range(20))


@pytest.mark.parametrize(
    ("matrix", "name"),
    [
        ("YCgCo", "YCgCo"),
        ("bt2020c", "BT.2020 with constant luminance"),
        ("smpte2085", "number 11"),
        ("chroma-derived-nc", "number 12"),
        ("chroma-derived-c", "number 13"),
        ("ICtCp", "ICtCp"),
    ],
)
def test_a_rare_colour_matrix_is_refused_by_name(tmp_path, matrix, name):
    with pytest.raises(probing.BrokenVideo, match=f"a.mp4 .* colour matrix is {name}"):
        probe(write_tagged(tmp_path / "a.mp4", colormatrix=matrix))


def test_a_rare_colour_matrix_that_begins_midway_is_refused(tmp_path):
    first = write_tagged(tmp_path / "first.ts", colormatrix="bt709")
    options = {"times": 2 + np.arange(20) / 10, "x264-params": "colormatrix=YCgCo"}
    second = write_clip(tmp_path / "second.ts", numbered(20), codec="h264", **options)
    (tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    with pytest.raises(probing.BrokenVideo, match="colour matrix is YCgCo"):
        seen(tmp_path / "a.ts", 10)


def test_a_broken_file_is_refused_with_its_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    for name, muxing in (("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", {})):
        path = write_clip(tmp_path / name, wandering(100), muxing=muxing)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    damage(write_clip(tmp_path / "holed.mp4", wandering(100)))
    part = write_clip(tmp_path / "part.ts", numbered(50), 25, codec="mpeg2video").read_bytes()
    (tmp_path / "joined.ts").write_bytes(part + part)
    causes = {"empty.mp4": "", "text.mp4": "", "cut.mp4": "cut short", "cut.mkv": "cut short"}
    for name, cause in (causes | {"holed.mp4": "damaged from", "joined.ts": "jumps back"}).items():
        with pytest.raises(InputError, match=f"{name} can't be read as a video: .*{cause}"):
            seen(tmp_path / name, 10)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, text):
    write_clip(tmp_path / "other.ts", numbered(20))
    (tmp_path / "a.mp4").write_text(text)
    with pytest.raises(InputError, match=r"read as a video: (it is a playlist|invalid data)"):
        probe(tmp_path / "a.mp4")


def test_a_raw_stream_is_refused_and_not_taken_for_one_picture(tmp_path):
    path = write_clip(tmp_path / "a.h264", numbered(30), codec="h264").rename(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="no timestamps"):
        probe(path)


def test_an_absurd_length_or_size_is_refused(tmp_path):
    write_clip(tmp_path / "long.mkv", numbered(2), times=[0, 2e6], codec="ffv1")
    (tmp_path / "large.avi").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C420\nFRAME\n")
    for name, cause in (("long.mkv", "limit of 7 days"), ("large.avi", "16000 by 16000")):
        with pytest.raises(InputError, match=f"{name} can't be read as a video: .*{cause}"):
            probe(tmp_path / name)


def test_the_decoder_too_holds_to_the_limit_on_pixels(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", numbered(3))
    monkeypatch.setitem(probing.PIXEL_LIMIT, "max_pixels", "100")
    with pytest.raises(InputError, match="can't be read as a video"):
        probe(path)


@pytest.mark.parametrize("rate", ["1e9", "1e-300"])
def test_an_absurd_sampling_rate_is_refused(actline, tmp_path, rate):
    data = write_video_dataset(tmp_path, 1)
    actline("extract", data, "--sample-fps", rate).assert_refused("sample_fps", "0.001 to 10,000")


@pytest.mark.parametrize(
    ("lengths", "own", "expected"),
    [
        ([20, 30], 30, 1),
        ([2, 2], 30, 2),
        ([0.7], 30, 5),
        ([0.01, 9, 9, 9, 9, 9], 30, 1),  # one slip of the mouse
        ([0.07], 29.97, 29.97),
        ([0.1], 25, 25),
        ([20], 1e-5, 0.001),
        ([20], 1e9, 1),
    ],
)
def test_the_default_rate_follows_the_shortest_class(lengths, own, expected):
    steps = [Segment(0, 60, "long")] * 50 + [Segment(0, length, "short") for length in lengths]
    assert choose_sample_fps(steps, [own]) == expected
