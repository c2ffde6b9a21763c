import pytest

from actline import InputError, Segment, Timeline, read_timeline, write_timeline


@pytest.mark.parametrize(
    "content",
    [
        b"take cup\ntake cup\nstir\n",
        b"take cup\ntake cup\nstir",
        b"\xef\xbb\xbftake cup\r\ntake cup \r\nstir\r\n\r\n",
    ],
)
def test_every_line_is_a_frame(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    expected = Timeline([Segment(0, 1, "take cup"), Segment(1, 1.5, "stir")])
    assert read_timeline(tmp_path / "a.txt", fps=2) == expected


def test_an_empty_line_would_shift_the_frames_so_it_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("a\na\n\nb\n")
    with pytest.raises(InputError, match="line 3"):
        read_timeline(tmp_path / "a.txt", fps=1)


def test_a_header_would_shift_the_frames_so_it_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("Label\nstep 1\nstep 1\n")
    with pytest.raises(InputError, match="line 1"):
        read_timeline(tmp_path / "a.txt", fps=1)


def test_seconds_need_a_rate(tmp_path):
    timeline = Timeline([Segment(1, 2, "a")])
    with pytest.raises(InputError, match="`fps`"):
        write_timeline(timeline, tmp_path / "a.txt")
    write_timeline(timeline, tmp_path / "a.txt", fps=2)
    assert (tmp_path / "a.txt").read_text() == "background\nbackground\na\na\n"
    with pytest.raises(InputError, match="`fps`"):
        read_timeline(tmp_path / "a.txt")


def test_predictions_of_the_mstcn_code_are_read(shared, golden_json):
    expected = golden_json("../formats/expected.json")["mstcn/S1_Cheese_C1"]
    track = expected["tracks"]["default"]
    timeline = read_timeline(shared / "formats/mstcn/S1_Cheese_C1", fps=expected["fps"])
    assert len(timeline) == track["n_segments"]
    assert timeline.duration == pytest.approx(track["total_s"], abs=1e-3)
