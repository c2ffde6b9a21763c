import pytest
from hypothesis import given
from hypothesis import strategies as st

from actline import InputError, read_timeline
from helpers import write_lines


def read(folder, rows, **choice):
    lines = ["start,end,label", *(",".join(map(str, row)) for row in rows)]
    timeline = read_timeline(write_lines(folder / "overlaps.csv", lines), **choice)
    return [(s.start, s.end, s.label) for s in timeline]


def test_a_sliver_and_a_duplicate_are_mended_with_a_notice(tmp_path, caplog):
    assert read(tmp_path, [(0, 2.04, "a"), (2, 4, "b"), (2, 4, "b")]) == [(0, 2, "a"), (2, 4, "b")]
    assert "1 sliver of overlap, up to 0.04 s" in caplog.text and "1 duplicate" in caplog.text


@pytest.mark.parametrize("second", [(1.8, 4), (1.95, 2), (1.93, 2.02), (0, 4)])
def test_more_than_a_sliver_is_refused_with_the_rules(tmp_path, second):
    with pytest.raises(
        InputError, match=r"line 3: 'b'.*line 2.*`overlaps='later'`.*earlier.*combine"
    ):
        read(tmp_path, [(0, 2, "a"), (*second, "b")])


def test_one_shared_frame_is_a_sliver_at_any_rate(tmp_path):
    path = write_lines(tmp_path / "a.txt", ["1-4 a", "4-8 b"])
    assert read_timeline(path, fps=2).to_frames(2) == [*"aaabbbbb"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("later", [(0, 2, "a"), (2, 3, "b"), (3, 5, "a"), (5, 8, "c"), (8, 9, "c")]),
        ("earlier", [(0, 6, "a"), (6, 8, "c"), (8, 9, "c")]),
        (
            "combine",
            [(0, 2, "a"), (2, 3, "a+b"), (3, 5, "a"), (5, 6, "a+c"), (6, 8, "c"), (8, 9, "c")],
        ),
    ],
)
def test_each_rule(tmp_path, rule, expected):
    rows = [(0, 6, "a"), (2, 3, "b"), (5, 8, "c"), (8, 9, "c")]
    assert read(tmp_path, rows, overlaps=rule) == expected


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6), st.sampled_from("abc")), max_size=6),
    st.sampled_from(["later", "earlier", "combine"]),
)
def test_every_moment_gets_the_label_that_its_rule_says(tmp_path_factory, drawn, rule):
    rows = sorted((start, start + length, label) for start, length, label in drawn)
    settled = read(tmp_path_factory.getbasetemp(), rows, overlaps=rule)
    for moment in range(18):
        there = sorted((r for r in rows if r[0] <= moment < r[1]), key=lambda r: (r[0], -r[1]))
        winners = {"later": there[-1:], "earlier": there[:1], "combine": there}[rule]
        found = "".join(label for start, end, label in settled if start <= moment < end)
        assert found == "+".join(sorted({label for _, _, label in winners}))


def test_tracks_can_be_joined_and_points_can_start_steps(tmp_path):
    rows = ["tier,start,end,label", "A,0,1,a", "B,1,2,b", "C,0,0,x", "C,3,3,y", "C,5,5,end"]
    path = write_lines(tmp_path / "a.csv", rows)
    assert read_timeline(path, track=["A", "B"]).to_frames(1) == [*"ab"]
    assert read_timeline(path, track="C", points="starts").to_frames(1) == [*"xxxyy"]
    with pytest.raises(InputError, match=r"no track 'a' \(did you mean 'A'"):
        read_timeline(path, track="a")
    with pytest.raises(InputError, match="overlaps must be 'later' or"):
        read_timeline(path, track="A", overlaps="first")
