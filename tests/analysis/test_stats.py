"""Statistics of timelines, held against a plain recount."""

import csv
import itertools
import statistics
from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats as textbook

import actline as library
from actline import Segment, Timeline
from helpers import frames, write_dataset, write_lines
from work import USUAL, examples, work, write_work


@st.composite
def timelines(draw):
    """In whole seconds, with gaps, pauses and repetitions."""
    parts = st.tuples(
        st.integers(0, 2), st.integers(1, 9), st.sampled_from(["a", "b", "c", "background"])
    )
    segments, end = [], 0
    for gap, length, label in draw(st.lists(parts, min_size=1, max_size=10)):
        segments.append(Segment(end + gap, end := end + gap + length, label))
    return Timeline(segments, end + draw(st.integers(0, 3)))


@given(st.lists(timelines(), min_size=1, max_size=6))
def test_it_agrees_with_a_plain_recount(recordings):
    steps = [[s for s in timeline if s.label != "background"] for timeline in recordings]
    assume(any(steps))
    found = library.stats(recordings)
    seconds = Counter(label for timeline in recordings for label in timeline.to_frames(1))
    assert found["duration"] == seconds.total()
    assert found["idle"]["total"] == seconds[None] + seconds["background"]
    assert {step["label"] for step in found["steps"]} == set(seconds) - {None, "background"}
    for step in found["steps"]:
        own = [[s for s in one if s.label == step["label"]] for one in steps]
        lengths = [s.end - s.start for one in own for s in one]
        padded = lengths if lengths[1:] else lengths * 2
        low, middle, high = statistics.quantiles(padded, method="inclusive")
        assert step == pytest.approx(
            {
                "label": step["label"],
                "count": len(lengths),
                "recordings": sum(map(bool, own)),
                "mean": statistics.mean(lengths),
                "sd": statistics.stdev(lengths) if lengths[1:] else None,
                **{"min": min(lengths), "p25": low, "median": middle, "p75": high},
                "max": max(lengths),
                "total": seconds[step["label"]],
                "share": seconds[step["label"]] / seconds.total(),
                "first": statistics.median(one[0].start for one in own if one),
            }
        )
    words = ["".join(s.label for s in one) for one in steps]
    pairs = Counter(word[i : i + 2] for word in words for i in range(len(word) - 1))
    assert {t["from"] + t["to"]: t["count"] for t in found["transitions"]} == pairs
    for one in found["transitions"]:
        leaving = sum(n for pair, n in pairs.items() if pair[0] == one["from"])
        assert one["share"] == pytest.approx(one["count"] / leaving)
    orders = Counter("".join(k for k, _ in itertools.groupby(word)) for word in words if word)
    assert {"".join(o["steps"]): o["recordings"] for o in found["orders"]} == orders


def write_study(root, rows):
    """Each row is a person, their skill, and how long they took to cut."""
    write_work(
        root / "annotations", {f"{p}_{i}": work(f"cut:{t}") for i, (p, _, t) in enumerate(rows)}
    )
    lines = (f"{p}_{i}.mp4,{p},{skill}" for i, (p, skill, _) in enumerate(rows))
    write_lines(root / "recordings.csv", ["recording,person,skill", *lines])
    return root


def cutting(document):
    return next(m["groups"] for m in document["comparison"]["measures"] if m["label"] == "cut")


def test_a_person_counts_once_however_often_they_were_recorded(actline, tmp_path):
    rows = [
        *[("a", "expert", 9), ("a", "expert", 11)] * 10,
        ("b", "expert", 14),
        ("c", "expert", 15),
    ]
    rows += [("d", "novice", 20), ("e", "novice", 31), ("f", "novice", 26), ("g", "novice", 40)]
    experts, novices = cutting(
        actline("stats", write_study(tmp_path, rows), "--by", "skill", "--json").json
    )
    assert (experts["n"], experts["mean"]) == (3, 13)
    alone = textbook.ttest_1samp([10, 14, 15], 0).confidence_interval()
    assert (experts["low"], experts["high"]) == pytest.approx(alone)
    welch = textbook.ttest_ind(
        [20, 31, 26, 40], [10, 14, 15], equal_var=False
    ).confidence_interval()
    assert (novices["difference"]["low"], novices["difference"]["high"]) == pytest.approx(welch)
    assert "cut: novice" in actline("stats", tmp_path, "--by", "Skill").out


def test_a_group_that_is_spelled_in_two_ways_is_joined_or_named(actline, tmp_path):
    rows = [("a", "\u00e9lite", 9), ("b", "e\u0301lite", 11), ("c", "new", 20), ("d", "New", 30)]
    result = actline("stats", write_study(tmp_path, rows), "--by", "skill", "--json")
    assert [group["n"] for group in cutting(result.json)] == [1, 1, 2]
    assert "'new' and 'New' differ only" in result.err


def test_people_in_both_groups_are_paired(tmp_path):
    before, after = [10, 20, 40], [8, 17, 38]
    rows = [*zip("abc", "111", before, strict=True), *zip("abc", "222", after, strict=True)]
    gap = cutting(library.stats(write_study(tmp_path, rows), by="skill"))[1]["difference"]
    paired = textbook.ttest_rel(after, before).confidence_interval()
    assert (gap["low"], gap["high"]) == pytest.approx(paired)


def test_people_are_compared_by_their_recordings(actline, tmp_path):
    write_study(tmp_path, [("a", "", 9), ("a", "", 11), ("b", "", 14)])
    (tmp_path / "recordings.csv").unlink()
    actline("stats", tmp_path, "--by", "person").assert_refused("recordings.csv", "--groups")
    a, b = cutting(actline("stats", tmp_path, "--groups", "^.", "--by", "group", "--json").json)
    assert (a["n"], a["mean"], b["n"], b["low"]) == (2, 10, 1, None)


def test_the_table_has_a_row_for_each_segment_with_the_metadata(actline, tmp_path):
    write_work(tmp_path / "in", {"a": work("=cut:1.5 mix:2"), "b": work("mix:3")})
    lines = ["Study 7", "Recording;site;duration;angle", "a;Zürich;60;-1.5", "gone;x;1;1"]
    write_lines(tmp_path / "in" / "recordings.csv", lines)
    assert actline("stats", tmp_path / "in", "-o", tmp_path / "all.csv").status == 0
    assert list(csv.reader((tmp_path / "all.csv").read_text("utf-8").splitlines())) == [
        ["recording", "start", "end", "duration", "label", "site", "recording_duration", "angle"],
        ["a", "0", "1.5", "1.5", "'=cut", "Zürich", "60", "-1.5"],
        ["a", "1.5", "3.5", "2", "mix", "Zürich", "60", "-1.5"],
        ["b", "0", "3", "3", "mix", "", "", ""],
    ]
    assert library.stats(tmp_path / "all.csv")["steps"] == library.stats(tmp_path / "in")["steps"]
    for input_file in ("a.csv", "recordings.csv"):
        actline("stats", tmp_path / "in", "-o", tmp_path / "in" / input_file).assert_refused(
            "input"
        )


def test_cycles_are_found_only_where_work_repeats():
    found = library.stats(work("setup " + "lift turn:5 lift:2 drop background:3 " * 4))
    assert found["cycles"]["step"] == "turn" and found["recordings"][0]["cycles"] == [30] * 3
    assert library.stats(work("a b a b c d e f a g"))["cycles"] is None
    assert library.stats(work("a b a b c d e f a g"), cycle="a")["cycles"]["max"] == 60


def test_the_furthest_outlier_comes_first():
    odd = examples(*[USUAL] * 9, "pick:30 place screw:1 check pack")
    assert [(o["recording"], o["label"]) for o in library.stats(odd)["outliers"]][:2] == [
        ("r9", "screw"),
        ("r9", "pick"),
    ]


def test_frames_stay_frames_until_a_rate_is_stated(actline, tmp_path):
    data = write_dataset(tmp_path / "data")
    in_frames, in_seconds = (actline("stats", data, "--json", *f).json for f in ([], ["--fps", 4]))
    assert (in_frames["unit"], in_seconds["unit"]) == ("frames", "seconds")
    assert in_frames["duration"] == 4 * in_seconds["duration"]
    assert library.stats(library.Dataset.open(data, fps=4)) == in_seconds
    actline("stats", data, "-o", tmp_path / "a.csv").assert_refused("--fps")
    seconds = write_work(tmp_path / "more", {"x": work("cut")})
    actline("stats", data, seconds).assert_refused("counts frames", "--fps")


def test_bad_input_is_refused(actline, tmp_path):
    folder = write_work(tmp_path / "in", {"a": work("cut")})
    actline("stats", tmp_path / "nowhere").assert_refused("no such file")
    actline("stats", folder, folder).assert_refused("Two inputs", "'a'")
    actline("stats", folder, "-o", tmp_path / "a.xlsx").assert_refused(".csv or .html")
    actline("stats", folder, "--playable").assert_refused(".html")
    actline("stats", folder, "--cycle", "cut").assert_refused("twice")
    actline("stats", folder, "--background", "cut").assert_refused("only background")
    actline("stats", write_lines(tmp_path / "a.mp4", [])).assert_refused("actline segment")
    write_lines(folder / "recordings.csv", ["recording,site", "a,x", "a,y"])
    actline("stats", folder).assert_refused("line 3", "second row")


def test_convert_joins_recordings_into_one_table(actline, tmp_path):
    write_lines(tmp_path / "in" / "a.csv", ["start,end,label", "0,1,cut", "2,2,beep"])
    write_lines(tmp_path / "in" / "b.txt", frames("mix", 4))
    command = ["convert", tmp_path / "in"]
    actline(*command, tmp_path / "all.csv").assert_refused("--fps")
    actline(*command, tmp_path / "all.eaf").assert_refused("one table")
    assert actline(*command, tmp_path / "all.csv", "--fps", 2).status == 0
    expected = "recording,start,end,label\na,0,1,cut\na,2,2,beep\nb,0,2,mix\n"
    assert (tmp_path / "all.csv").read_text() == expected
    assert actline("convert", tmp_path / "all.csv", tmp_path / "again.csv").status == 0
    assert (tmp_path / "again.csv").read_text() == expected


def test_time_that_nobody_labelled_is_not_idle(actline, tmp_path):
    rows = ["start,end,label", "0,2,cut", "2,7,(unlabelled)", "7,8,background", "8,10,mix"]
    result = actline("stats", write_lines(tmp_path / "a.csv", rows), "--json")
    assert result.json["idle"] == {"total": 1, "share": 0.1}
    assert "Only partly labelled, so steps may be missing: a." in result.err


def test_a_printed_comparison_begins_on_a_line_of_its_own(actline, tmp_path):
    write_work(tmp_path, examples(USUAL, USUAL))
    write_lines(tmp_path / "recordings.csv", ["recording,site", "r0,north", "r1,south"])
    assert "\n\nEach recording counts once." in actline("stats", tmp_path, "--by", "site").out


def test_converting_keeps_unlabelled_time_or_says_that_it_cannot(actline, tmp_path):
    source = tmp_path / "annotations/a.csv"
    source.parent.mkdir()
    source.write_text("start,end,label\n0,2,cut\n2,5,(unlabelled)\n5,6,mix\n")
    actline("convert", source, tmp_path / "b.csv")
    assert "(unlabelled)" in (tmp_path / "b.csv").read_text()
    assert "--gaps unlabelled" in actline("convert", source, tmp_path / "b.eaf").err
    actline("stats", tmp_path, "-o", source.with_name("s.csv")).assert_refused("dataset's labels")
