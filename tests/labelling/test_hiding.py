"""Labels that a sweep hides never reach training."""

import dataclasses
import json

import pytest

import actline as library
from actline import Dataset, Recording, Timeline
from actline.labelling.simulation import Hiding, hide_labels
from helpers import weights_digest, write_lines


def test_each_step_gets_one_tag_and_more_timelines_keep_the_same_ones(work, in_memory):
    truth = in_memory(work(6))
    two, four = (hide_labels(truth, Hiding(timelines=n), seed=0) for n in (2, 4))
    assert {r.id for r in two.select_labelled()} < {r.id for r in four.select_labelled()}
    for hidden in two.select(lambda r: not r.is_labelled):
        steps = truth[hidden.id].timeline
        pairs = zip(steps, hidden.tags, strict=True)
        assert all(s.start <= t.time < s.end and s.label == t.label for s, t in pairs)
    on_time, other, late = (
        hide_labels(truth, hiding, seed)[0].tags
        for hiding, seed in ((Hiding(), 0), (Hiding(), 1), (Hiding(missed=0.4, late=0.5), 0))
    )
    assert on_time != other and 3 < len(late) < 12
    assert {round(t.time - 0.5, 6) for t in late[:-1]} < {round(t.time, 6) for t in on_time}


@pytest.mark.slow
@pytest.mark.parametrize("rest", ["tags", "unlabelled"])
def test_what_is_hidden_changes_no_weight(tmp_path, work, in_memory, small, rest):
    truth = in_memory(work(3))
    hide = {"timelines": 1, "rest": rest}
    visible = hide_labels(truth, Hiding(**hide), seed=0)

    def tamper(recording):
        if rest == "tags" or recording.is_labelled:  # then only what is visible is passed
            return recording
        steps = (dataclasses.replace(s, label="secret") for s in truth[recording.id].timeline)
        return Recording(recording.id, recording.features, labels=Timeline(steps), fps=10)

    quiet = small | {"fold": "none", "progress": False, "report": False}
    library.train("segment", truth, tmp_path / "a", hide=hide, **quiet)
    other = None if rest == "tags" else hide
    library.train("segment", Dataset(map(tamper, visible)), tmp_path / "b", hide=other, **quiet)
    assert weights_digest(tmp_path / "a") == weights_digest(tmp_path / "b")
    configs = [(tmp_path / run / "model/config.json").read_text() for run in "ab"]
    assert configs[0] == configs[1]


@pytest.mark.slow
def test_a_sweep_hides_training_labels_and_scores_on_real_ones(actline, tmp_path, work, write_work):
    write_work(tmp_path / "data", work(3, cycles=1), timelines=range(3))
    lines = ['data = "data"', "folds = [1]", "[settings]", 'model = "mstcn"', "epochs = 1"]
    lines += [
        "model_options = {n_stages = 1, n_layers = 2, width = 4}",
        "[[rows]]",
        "hide.timelines = 0",
    ]
    lines += ["[[rows]]", "hide.timelines = 1", "hide.late = 0.1"]
    file = write_lines(tmp_path / "few.toml", lines)
    rows = actline("sweep", file, "-o", tmp_path / "out", "--json").json["rows"]
    assert all("f1.50" in row["mean"] for row in rows)
    records = (json.loads(p.read_text()) for p in (tmp_path / "out").glob("runs/*/run.json"))
    used = sorted((u["timelines"], u["tags"]) for r in records for u in r["labels_used"].values())
    assert used == [(0, 8), (1, 4)]
    write_lines(file, [*lines, "hide.missed = 2"])
    actline("sweep", file, "-o", tmp_path / "out").assert_refused("hide: missed", "below 1")
