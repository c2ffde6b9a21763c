"""The edit test, on labellers whose habits are known."""

import numpy as np
import pytest

from actline.segment.departures import Edit, Step, score_departures
from helpers import write_dataset

TRUTH = np.repeat([0, 1, 2, 3, 0], [4, 6, 8, 6, 4])  # 0 is background


def scores_of(label, truth=TRUTH, context=100):
    """`label` takes the true labels of some frames, which stand for their features."""

    def relabel(_, frames):
        return [label(truth[frames])]

    return score_departures([truth], [[label(truth)]], relabel, {0}, context)[0]


def test_a_labeller_that_reads_its_frames_reports_every_edit():
    assert scores_of(lambda seen: seen) == {
        **{"skipped": 100, "swapped": 100, "slowed": 100},
        **{"n_skipped": 3, "n_swapped": 2, "n_slowed": 3},
    }


def test_a_labeller_that_recites_the_routine_is_perfect_until_the_work_is_edited():
    scores = scores_of(lambda seen: TRUTH[np.arange(len(seen)) * len(TRUTH) // len(seen)])
    assert (scores["skipped"], scores["swapped"], scores["slowed"]) == (0, 0, 0)


def test_steps_that_were_wrong_before_the_edit_are_not_tried():
    scores = scores_of(lambda seen: np.where(seen == 2, 1, seen))
    # 2 is wrong, which leaves no pair to swap; and 1 is also given where it doesn't belong.
    assert (scores["n_skipped"], scores["n_swapped"], scores["n_slowed"]) == (1, 0, 2)
    assert scores["swapped"] is None


def test_a_step_that_comes_twice_or_fills_the_recording_is_not_skipped():
    assert scores_of(lambda seen: seen, np.repeat([1, 2, -1, 1], 5))["n_skipped"] == 1
    assert scores_of(lambda seen: seen, np.ones(5, dtype=int))["n_skipped"] == 0


def test_long_work_is_tried_on_a_sample_of_excerpts():
    lengths = []
    truth = np.repeat(np.tile([1, 2, 3], 100), 4)
    scores = scores_of(lambda seen: lengths.append(len(seen)) or seen, truth, context=10)
    assert scores["n_slowed"] == scores["n_swapped"] == 200
    assert max(lengths[1:]) == 10 + 5 * 4 + 10


def test_a_swap_leaves_the_pause_between_the_steps():
    edit = Edit("swapped", 0, (Step(1, 1, 3), Step(2, 4, 7)))
    assert edit.arrange(8, 100).tolist() == [0, 4, 5, 6, 3, 1, 2, 7]


def test_a_skipped_label_beyond_the_excerpt_still_counts():
    edit, before = Edit("skipped", 0, (Step(1, 10, 20),)), np.repeat([0, 1, 0, 1], [10, 10, 20, 1])
    frames = edit.arrange(len(before), 5)
    assert edit.applies_to(before)
    assert not edit.is_reported(before, before[frames], frames)


@pytest.mark.slow
def test_train_evaluate_and_the_report_give_it(actline, tiny, tmp_path):
    data, run = write_dataset(tmp_path / "data"), tmp_path / "run"
    trained = actline("train", "segment", data, *tiny["segment"], "--epochs", 30, "-o", run)
    assert "In edited recordings it reports" in trained.out
    assert "slowed steps reported" in (run / "report.html").read_text(encoding="utf-8")
    assert actline("evaluate", run, data, "--json").json["departures"]["n_slowed"] > 0
    assert "departures" not in actline("evaluate", run, data, "--no-departures", "--json").json
