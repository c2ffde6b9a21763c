import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actline import InputError, Segment, Timeline
from actline.timeline import frame_at, with_gaps_labelled

RATES = st.sampled_from([0.5, 1, 3, 15, 25, 29.97, 30000 / 1001, 50, 1000])
FRAMES = st.lists(st.sampled_from(["a", "b", "c", None]), max_size=200)


@given(FRAMES, RATES)
def test_frames_to_seconds_and_back_is_exact(labels, fps):
    assert Timeline.from_frames(labels, fps).to_frames(fps) == labels


@given(st.integers(0, 10_000_000), RATES)
def test_a_time_rounded_to_six_decimals_lands_on_its_frame(frame, fps):
    assert frame_at(round(frame / fps, 6), fps) == frame


@st.composite
def timelines(draw):
    """On a grid of 1/64 s from 1/256 s, so that no edge lies on the middle of a frame."""
    edges = sorted(draw(st.sets(st.integers(0, 640), min_size=1, max_size=12)))
    spans = itertools.pairwise(edge / 64 + 1 / 256 for edge in edges)
    labelled = [(start, end, draw(st.sampled_from(["a", "b", None]))) for start, end in spans]
    return Timeline((Segment(*span) for span in labelled if span[2]), 10 + 1 / 256)


def slow_label_at(timeline, time):
    return next((s.label for s in timeline.segments if s.start <= time < s.end), None)


@given(timelines(), st.sampled_from([0.5, 1, 3, 15, 25]))
def test_each_frame_has_the_label_at_its_middle(timeline, fps):
    middles = ((frame + 0.5) / fps for frame in itertools.count())
    inside = list(itertools.takewhile(lambda time: time < timeline.duration, middles))
    expected = [slow_label_at(timeline, time) for time in inside]
    assert timeline.to_frames(fps) == [timeline.label_at(time) for time in inside] == expected
    indices = [{"b": 0, "a": 1, None: -1}[label] for label in expected]
    assert timeline.to_indices(fps, ["b", "a"]).tolist() == indices


@given(timelines(), st.integers(0, 400), RATES)
def test_cutting_or_filling_gaps_moves_no_frame(timeline, n_frames, fps):
    labels = timeline.to_frames(fps)
    assert timeline.until(n_frames / fps).to_frames(fps) == (labels + [None] * 400)[:n_frames]
    assert with_gaps_labelled(timeline, "-", fps).to_frames(fps) == [x or "-" for x in labels]


def test_a_frame_takes_the_label_at_its_middle():
    timeline = Timeline([Segment(0, 1.4, "a"), Segment(1.4, 2.6, "b"), Segment(3.5, 4, "c")])
    assert timeline.to_frames(1) == ["a", "b", "b", "c"]


def test_repetitions_stay_apart_and_segments_are_sorted():
    timeline = Timeline([Segment(1, 2, "a"), Segment(0, 1, "a")], duration=5)
    assert [(s.start, s.end) for s in timeline] == [(0, 1), (1, 2)]
    assert [timeline.label_at(t) for t in (-1, 0, 1.99, 2)] == [None, "a", "a", None]


def test_until_cuts_and_extends():
    timeline = Timeline([Segment(0, 2, "a"), Segment(2, 4, "b")])
    assert timeline.until(3) == Timeline([Segment(0, 2, "a"), Segment(2, 3, "b")])
    assert timeline.until(2).labels == ("a",)
    assert timeline.until(5).to_frames(1) == ["a", "a", "b", "b", None]


def test_only_gaps_that_hold_a_frame_are_filled():
    timeline = Timeline([Segment(1, 1.99, "a"), Segment(2, 3, "b")], duration=4)
    assert [s.label for s in with_gaps_labelled(timeline, "-", 1)] == ["-", "a", "b", "-"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Segment(1, 1, "a"),
        lambda: Segment(-1, 1, "a"),
        lambda: Segment(0, float("nan"), "a"),
        lambda: Segment(0, 1, ""),
        lambda: Timeline([Segment(0, 2, "a"), Segment(1, 3, "b")]),
        lambda: Timeline([Segment(0, 2, "a")], duration=1),
        lambda: Timeline.from_frames(["a"], 0),
        lambda: Timeline([Segment(0, 1e12, "a")]).to_frames(30),
    ],
)
def test_impossible_timelines_are_refused(make):
    with pytest.raises(InputError):
        make()
