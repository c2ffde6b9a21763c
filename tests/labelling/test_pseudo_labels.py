"""Tags become timelines, on synthetic work whose true steps are known."""

import numpy as np
import pytest

from actline import Dataset, Recording, Tag, Timeline, read_timeline
from actline.data.videos import _span, choose_sample_fps
from actline.labelling.pseudo_labels import (
    find_frame,
    label_bare_recordings,
    label_tagged_recordings,
)
from actline.labelling.simulation import Hiding, hide_labels
from helpers import write_lines


def agreement(truth, timelines):
    assert timelines
    pairs = ((truth[name].timeline, own) for name, own in timelines.items())
    return np.mean(np.concatenate([np.array(a.to_frames(10)) == b.to_frames(10) for a, b in pairs]))


@pytest.mark.parametrize(
    ("clicks", "delay"),
    [({}, 0), ({"missed": 0.2}, 0), ({"missed": 0.1, "late": 0.8, "jitter": 0.1}, 0.8)],
)
def test_boundaries_are_found_though_clicks_are_late_or_missing(work, in_memory, clicks, delay):
    truth = in_memory(work(10))
    made = label_tagged_recordings(hide_labels(truth, Hiding(**clicks), seed=0))
    assert made.tag_delay == pytest.approx(delay, abs=0.25)
    assert agreement(truth, made.timelines) > 0.93  # halfway between the tags gets about 0.8
    assert "background" not in made.train.classes
    assert abs(sum(map(len, made.timelines.values())) - 120) <= 3


def test_clicks_may_all_come_early_in_their_steps(work, in_memory):
    truth = in_memory(work(5))
    tagged = Dataset(
        r.with_labels(None, [Tag(s.start + 0.2, s.label) for s in r.timeline]) for r in truth
    )
    assert agreement(truth, label_tagged_recordings(tagged).timelines) > 0.93


def test_pauses_that_nobody_tagged_become_background(work, in_memory):
    truth = in_memory(work(10, pauses=0.3))
    tagged = hide_labels(truth, Hiding(pauses=False), seed=0)
    assert "background" not in tagged.classes
    assert agreement(truth, label_tagged_recordings(tagged).timelines) > 0.9


def test_the_last_tag_does_not_swallow_the_rest_when_tagging_stops(work, in_memory):
    truth = in_memory(work(6, cycles=6))
    tagged = hide_labels(truth, Hiding(), seed=0)
    begun = [r.with_labels(None, r.tags[:5]) for r in tagged[:3]]
    made = label_tagged_recordings(Dataset([*begun, *tagged[3:]]))
    assert agreement(truth, {r.id: made.timelines[r.id] for r in begun}) > 0.9


def test_a_persons_segments_stand_and_only_tagged_gaps_are_filled(tmp_path, work, write_work):
    made = work(4)
    data = write_work(tmp_path / "data", made, timelines=[1, 2, 3])
    name, (_, labels) = next(iter(made.items()))
    a, b, c, d, *_ = Timeline.from_frames(labels, 10)
    rows = [f"{s.start},{s.end},{s.label}" for s in (a, c)]
    rows += [f"{b.start + 0.3},{b.start + 0.3},{b.label}", f"{b.start},{b.end},(unlabelled)"]
    rows += [f"{d.start},{len(labels) / 10},(unlabelled)"]
    write_lines(data / "annotations" / f"{name}.csv", ["start,end,label", *rows])
    assert read_timeline(data / "annotations" / f"{name}.csv").segments == (a, c)
    assert label_tagged_recordings(Dataset.open(data)).timelines[name].segments == (a, b, c)


def test_bare_recordings_get_better_labels_than_the_guess(work, in_memory):
    truth, rng = in_memory(work(8)), np.random.default_rng(0)

    def guess(recording):
        right = np.eye(4)[truth[recording.id].frame_labels(truth.classes)]
        chances = np.exp(right + rng.normal(size=right.shape))  # right on half of the frames
        return (chances / chances.sum(axis=1, keepdims=True)).astype(np.float32)

    few = hide_labels(truth, Hiding(timelines=1, rest="unlabelled"), seed=0)
    made = label_bare_recordings(few, truth.classes, guess)
    assert len(made.timelines) == 7 and agreement(truth, made.timelines) > 0.9


@pytest.mark.parametrize("features", [np.zeros((30, 2)), np.eye(30, 600), np.arange(3.0)[:, None]])
@pytest.mark.parametrize("times", [(0, 0.25), (0.1, 0.1)])
def test_odd_recordings_still_keep_their_tags(features, times):
    tags = [Tag(time, label) for time, label in zip(times, "ab", strict=True)]
    made = label_tagged_recordings(Dataset([Recording("one", features, tags=tags, fps=10)]))
    assert made.timelines["one"].labels == ("a", "b")


@pytest.mark.parametrize(("time", "frame"), [(0.033, 1), (0.06, 1), (0.067, 2), (0.1, 2)])
def test_a_tag_belongs_to_the_frame_on_show(time, frame):
    assert find_frame(Tag(time, "a"), Recording("one", np.zeros((3, 1)), fps=30)) == frame


def test_tags_set_the_rate_at_which_videos_are_read():
    quick = [Tag(0.2 * index, "abc"[index % 3]) for index in range(9)]
    assert choose_sample_fps(_span(quick), [60]) == 15
