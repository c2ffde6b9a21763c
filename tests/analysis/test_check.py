"""Departures from a learnt procedure, and from a written one."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actline as library
from actline.analysis.learning import learn_lengths, learn_procedure
from actline.analysis.monitor import Monitor
from clips import numbered, write_clip
from helpers import write_lines
from made_runs import write_run
from work import USUAL, examples, work, write_work

CLEAN = examples(*[USUAL] * 8)
MISTAKES = ["pick screw place check pack", "pick place check pack", f"{USUAL} pack", f"{USUAL} x"]
FLAWED = examples(*[USUAL] * 16, *MISTAKES, "pick place:90 screw check pack")
EDITS = {
    USUAL: [],
    "pick background:50 place screw check pack": [],
    "pick place check pack": [("skipped", "screw", 20, 20)],
    "place screw check pack": [("skipped", "pick", 0, 0)],
    "pick place screw check": [("skipped", "pack", 40, 40)],
    "pick screw place check pack": [("order", "screw", 10, 20), ("order", "place", 20, 30)],
    "pick place screw check screw pack": [("repeated", "screw", 40, 50)],
    "pick place phone screw check pack": [("unexpected", "phone", 20, 30)],
    "pick place:40 screw check pack": [("slow", "place", 10, 50)],
    "pick place:2 screw check pack": [("fast", "place", 10, 12)],
}
WRITTEN = [
    f"order = {json.dumps(USUAL.split())}",
    "steps.place = {min_seconds = 5, max_seconds = 20}",
]


def found(text, against, key="findings"):
    [checked] = library.check(work(text), against)["recordings"]
    return [(f["kind"], f["label"], f["start"], f["end"]) for f in checked[key]]


def named(text, against, key="findings"):
    return {finding[:2] for finding in found(text, against, key)}


@pytest.mark.parametrize("source", ["clean", "flawed", "written", "written out"])
def test_each_departure_is_found_with_its_time_and_nothing_else_is(source, tmp_path):
    against = {"clean": CLEAN, "flawed": FLAWED}.get(source, tmp_path / "procedure.toml")
    if source == "written":
        write_lines(against, WRITTEN)
    elif source == "written out":
        library.check(None, FLAWED, against)
    assert {text: found(text, against) for text in EDITS} == EDITS


def test_the_mistakes_among_the_examples_are_found_in_them():
    checked = library.check(FLAWED, FLAWED)["recordings"]
    kinds = [{finding["kind"] for finding in one["findings"]} for one in checked]
    assert kinds == [set()] * 16 + [{"order"}, {"skipped"}, {"repeated"}, {"unexpected"}, {"slow"}]


def test_a_finding_is_a_sentence_with_its_evidence():
    [checked] = library.check(work("pick place check pack"), FLAWED)["recordings"]
    assert [finding["message"] for finding in checked["findings"]] == [
        "“screw” was skipped: it belongs at 20 s, before “check”. 20 of 21 recordings have it."
    ]


def test_what_people_do_either_way_is_no_rule():
    ways = examples(*["a b c d", "a c b d", "a b b c wipe d", "a c b b wipe d"] * 6)
    assert found("a c b d", ways) == found("a b b c wipe d", ways) == []
    assert named("b a c d", ways) == {("order", "a"), ("order", "b")}


def test_tasks_are_told_apart_even_when_they_share_most_steps(tmp_path):
    tasks = examples(*["cup water tea stir", "cup water coffee stir", "saw sand paint"] * 8)
    library.check(None, tasks, tmp_path / "tasks.toml")
    for against in (tasks, tmp_path / "tasks.toml"):
        assert found("cup water coffee stir", against) == found("saw sand paint", against) == []
        assert named("cup tea stir", against) == {("skipped", "water")}
        assert named("saw sand stir paint", against) == {("unexpected", "stir")}
        assert named("cup water stir", against) in ({("skipped", "tea")}, {("skipped", "coffee")})


def test_work_that_repeats_is_checked_in_every_cycle(tmp_path):
    cycle = "lift turn drop walk "
    cycles = examples(*(cycle * n for n in (4, 5, 7, 9)))
    library.check(None, cycles, tmp_path / "cycle.toml")
    for against in (cycles, tmp_path / "cycle.toml"):
        assert found(cycle * 12, against) == []
        assert found(f"{cycle} lift drop walk {cycle}", against) == [("skipped", "turn", 50, 50)]
        swapped = [("order", "drop", 50, 60), ("order", "turn", 60, 70)]
        assert found(f"{cycle} lift drop turn walk {cycle}", against) == swapped
        assert found(f"{cycle} lift {cycle}", against) == [("repeated", "lift", 50, 60)]


@pytest.mark.parametrize(
    ("text", "firm", "doubtful"),
    [
        ("pick place check:0.5:0.9 screw check pack", set(), {"order", "repeated"}),
        ("pick place screw:10:0.3 check pack", set(), {"skipped"}),
        ("pick place:5:0.9 background:1 place:4 screw check pack", set(), {"repeated"}),
        ("pick place screw place:10:0.7 check pack", set(), {"repeated"}),
        ("pick place screw place:10:0.9 check pack", {"repeated"}, set()),
        ("pick:3:0.9 place screw check pack", set(), {"fast"}),
        ("pick place:3:0.9 screw check pack", {"fast"}, set()),
        ("pick place:10:0.9 check pack", {"skipped"}, set()),
        ("pick screw:10:0.9 place check pack", {"order"}, set()),
    ],
)
def test_a_models_doubt_is_marked_apart(text, firm, doubtful):
    assert {kind for kind, _ in named(text, CLEAN)} == firm
    assert {kind for kind, _ in named(text, CLEAN, "doubtful")} == doubtful


@pytest.mark.parametrize(("n_wrong", "is_warned"), [(1, False), (3, True)])
def test_a_run_whose_errors_cause_findings_says_so(actline, tmp_path, n_wrong, is_warned):
    true = np.repeat([0, 1, 2], 20)
    pairs = {f"r{i}": (true, np.minimum(true, 1 if i < n_wrong else 2)) for i in range(4)}
    config = write_run(tmp_path / "run", ["a", "b", "c"], [pairs]) / "fold-1/model/config.json"
    stored = json.loads(config.read_text())
    stored["data"]["timelines"] = ["0 0 10,1 10 20,2 20 30"] * 5
    config.write_text(json.dumps(stored))
    result = actline(
        "check", write_work(tmp_path / "in", examples("a b c")), "--against", tmp_path / "run"
    )
    assert "No findings" in result.out and ("in 3 of its 4 test" in result.err) == is_warned


def test_confidence_survives_a_file(actline, tmp_path):
    unsure = work("pick place screw:10:0.3 check pack")
    library.write_timeline(unsure, tmp_path / "a.json")
    library.write_timeline(unsure, tmp_path / "b.json")
    assert actline("convert", *tmp_path.glob("*.json"), tmp_path / "all.csv").status == 0
    for file in ("a.json", "all.csv"):
        first = library.check(tmp_path / file, CLEAN)["recordings"][0]
        assert [finding["label"] for finding in first["doubtful"]] == ["screw"]


def test_an_overlap_makes_neither_a_repeat_nor_a_skip(tmp_path):
    file = write_lines(
        tmp_path / "a.csv", ["start,end,label", "0,30,boil", "10,20,chop", "10,20,talk"]
    )
    rules = write_lines(
        tmp_path / "p.toml", ['order = ["boil", "chop", "talk"]', "steps.boil.min_seconds = 25"]
    )
    assert library.check(file, rules, overlaps="later")["recordings"][0]["findings"] == []


def test_a_written_step_may_be_optional_repeated_or_counted(tmp_path):
    lines = [
        'background = ["wait"]',
        "steps.wash = {}",
        'steps.dry = {after = ["wash"], optional = true}',
        'steps.bolt = {after = ["dry"], min_times = 2, max_times = 3}',
        "steps.look = {repeats = true}",
    ]
    rules = write_lines(tmp_path / "p.toml", lines)
    assert found("look wash wait bolt look bolt look", rules) == []
    assert named("bolt wash bolt look", rules) == {("order", "bolt"), ("order", "wash")}
    assert found("wash bolt look", rules) == [("skipped", "bolt", 20, 20)]
    assert found("wash bolt bolt bolt bolt look", rules) == [("repeated", "bolt", 40, 50)]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["steps.a = {}", 'steps.b.after = ["aa", "A"]'], ["step 'b'", "no step 'aa'"]),
        (['order = ["a", "b"]', 'steps.a.after = ["b"]'], ["circle"]),
        (['order = ["a", "b", "a"]'], ["twice"]),
        (["steps.a.optinal = true"], ["did you mean 'optional'"]),
        (["steps.a = {min_seconds = 9, max_seconds = 2}"], ["min is above"]),
        (["steps.a = 3"], ["step 'a'"]),
        (["format_version = 2"], ["Upgrade"]),
        ([], ["names no step"]),
    ],
)
def test_a_faulty_procedure_is_refused(actline, tmp_path, lines, words):
    rules = write_lines(tmp_path / "p.toml", lines)
    actline("check", write_work(tmp_path / "in", CLEAN), "--against", rules).assert_refused(
        rules, *words
    )


def test_any_label_survives_being_written_out(tmp_path):
    labels = ['say "hi"', "a.b\\c", "резать\x7f", "[x] # y"]
    timeline = library.Timeline.from_frames(labels, fps=1)
    library.check(None, [timeline] * 5, tmp_path / "p.toml")
    assert library.check(timeline, tmp_path / "p.toml")["recordings"][0]["findings"] == []
    with pytest.raises(library.InputError, match="may hold edits"):
        library.check(None, [timeline] * 5, tmp_path / "p.toml")


def test_a_fold_learns_from_its_training_side_alone(actline, tmp_path):
    timelines = examples(*[USUAL] * 6, *["pick screw place check pack"] * 6)
    write_work(tmp_path / "annotations", timelines)
    for side, names in (("train", [*timelines][:6]), ("test", [*timelines][6:])):
        write_lines(tmp_path / "splits" / f"{side}.split1.bundle", names)
    command = ["check", tmp_path / "annotations" / "r7.csv", "--against", tmp_path]
    assert "No findings in 1 recording" in actline(*command).out
    assert "“screw” at" in actline(*command, "--fold", 1).out
    actline(*command, "--fold", 2).assert_refused("no fold 2")
    assert actline(*command, "--fold", 1, "-o", tmp_path / "found.csv").status == 0
    rows = list(csv.DictReader((tmp_path / "found.csv").read_text("utf-8").splitlines()))
    assert [(row["recording"], row["kind"], row["doubtful"]) for row in rows] == [
        ("r7", "order", "0")
    ] * 2


def test_frames_with_no_rate_are_never_held_against_seconds(actline, tmp_path):
    file = write_lines(tmp_path / "a.txt", work(USUAL).to_frames(30))
    command = ["check", file, "--against", write_work(tmp_path / "usual", CLEAN), "--json"]
    result = actline(*command)
    assert result.json["recordings"][0]["findings"] == [] and "Durations are not" in result.err
    assert actline(*command, "--fps", 30).json["recordings"][0]["findings"] == []
    assert len(actline(*command, "--fps", 3).json["recordings"][0]["findings"]) == 5


WORDS = st.lists(st.sampled_from(["a", "b:3", "c:1:0.2", "d:40", "background"]), max_size=14)


@given(st.lists(WORDS, min_size=1, max_size=6), WORDS)
def test_any_findings_are_well_formed(references, words):
    timelines = [work(" ".join(["a", *own])) for own in references]
    procedure, timeline = learn_procedure(timelines, ["background"]), work(" ".join(words))
    _, findings, doubtful = procedure.check(timeline)
    monitor = Monitor(procedure, {})
    for finding in (*findings, *doubtful, *(f for step in timeline for f in monitor.follow(step))):
        assert 0 <= finding.start <= finding.end <= timeline.duration
        assert 0.5 <= finding.score <= 1 and finding.label in finding.message


def follow(text, timelines):
    """Give each finding with the time at which a live check reports it."""
    lengths = learn_lengths(step for timeline in timelines.values() for step in timeline)
    monitor = Monitor(learn_procedure(timelines.values(), ["background"]), lengths)
    return [
        (finding.kind, finding.label, now)
        for step in work(text)
        for now in range(int(step.start) + 1, int(step.end) + 1)
        for finding in monitor.follow(library.Segment(step.start, now, step.label))
    ]


def test_live_findings_come_once_and_soon_after_they_happen():
    assert follow(USUAL, CLEAN) == follow("pick pack:1 place screw check pack", CLEAN) == []
    [(kind, label, when)] = follow("pick place check pack", CLEAN)
    assert (kind, label) == ("skipped", "screw") and 20 < when <= 23
    [(kind, label, when)] = follow("pick place:200 screw check pack", CLEAN)
    assert (kind, label) == ("slow", "place") and when < 35
    cycle = "lift turn drop walk "
    late = follow(f"{cycle * 30} lift drop walk {cycle * 3}", examples(*[cycle * 6] * 4))
    assert [finding[:2] for finding in late] == [("skipped", "turn")]


def test_the_start_of_a_long_task_is_not_taken_for_a_short_one():
    long = " ".join(f"step{index}" for index in range(20))
    tasks = examples(*[long, "saw sand"] * 6)
    assert follow(long, tasks) == []
    assert named("step0 step1", tasks) == {("skipped", step) for step in long.split()[2:]}


@pytest.mark.slow
def test_stats_check_and_render_import_no_torch(tmp_path):
    write_work(tmp_path / "in", CLEAN)
    write_clip(tmp_path / "r0.mp4", numbered(5))
    commands = [
        "stats in -o a.html",
        "check in --against in -o b.html",
        "render r0.mp4 in -o c.mp4",
    ]
    program = (
        "import sys; from actline.cli.main import main; "
        f"assert not any(main(c.split()) for c in {commands}); assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_a_skip_in_a_partly_labelled_recording_says_that_it_may_be_none(tmp_path):
    write_work(tmp_path, {"a": work("pick (unlabelled) screw check pack")})
    [finding] = library.check(tmp_path, CLEAN)["recordings"][0]["findings"]
    assert finding["message"].endswith("It may lie in time that nobody labelled.")


@pytest.mark.parametrize("name", ["r0.csv", "recordings.csv"])
def test_findings_never_replace_what_the_procedure_is_learnt_from(actline, tmp_path, name):
    usual = write_work(tmp_path / "usual", CLEAN)
    write_lines(usual / "recordings.csv", ["recording,site", "r0,north"])
    before, today = (usual / name).read_text(), write_work(tmp_path / "today", {"a": work(USUAL)})
    assert "Write a new file" in actline("check", today, "--against", usual, "-o", usual / name).err
    assert (usual / name).read_text() == before
