"""Against the outputs of the published scorers."""

import numpy as np
import pytest

from actline.metrics import Protocol, mean_over_classes, score_segmentation
from actline.metrics.anticipation import window, window_recalls
from actline.metrics.counts import OVERLAPS, count_segmentation

PROTOCOLS = {
    "pooled_end_T": {},
    "pooled_end_T_minus_1": {"end": "T-1"},
    "per_video_end_T": {"aggregation": "per-recording"},
}
# Where the reference fails, or skips the frames that a forecast doesn't reach.
OUR_EDIT, OUR_F1 = 100.0, {"10": 0.0, "25": 0.0, "50": 0.0}
OUR_MOC = {"forecast_shorter_than_window": 7 / 12, "pooled_over_videos": 173 / 264}


@pytest.fixture(params=range(16))
def case(request, golden_json):
    return golden_json("metrics.json")["segmentation"][request.param]


def scores_of(case, **protocol):
    background = [] if case["background"] is None else [case["background"]]
    chosen = Protocol(background=background, **protocol)
    return score_segmentation(case["labels"], case["predictions"], protocol=chosen, details=True)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_accuracy_edit_and_f1(case, name):
    scores, expected = scores_of(case, **PROTOCOLS[name]), case[name]
    f1 = {k: OUR_F1[k] if v is None else v for k, v in (expected["f1"] or OUR_F1).items()}
    edit = OUR_EDIT if expected["edit"] is None else expected["edit"]
    assert scores["accuracy"] == pytest.approx(expected["accuracy"], abs=1e-9)
    assert scores["edit"] == pytest.approx(edit, abs=1e-9)
    assert scores["f1"] == pytest.approx(f1, abs=1e-9)


@pytest.mark.parametrize("name", ["pooled_end_T", "pooled_end_T_minus_1"])
def test_true_and_false_positives(case, name):
    scored = np.arange(5) != case["background"]
    pairs = [np.array(pair) for pair in zip(case["labels"], case["predictions"], strict=True)]
    counts, _ = count_segmentation(pairs, scored, short_end=name.endswith("minus_1"))
    for k, tp in zip(OVERLAPS, counts.matched.sum(axis=(0, 2)), strict=True):
        found = [tp, counts.predicted_segments.sum() - tp, counts.true_segments.sum() - tp]
        assert found == ((case[name]["tp_fp_fn"] or {}).get(str(k)) or [0, 1, 0])


@pytest.mark.parametrize(
    ("name", "end", "tolerance"),
    [("per_class_end_T", "T", 1e-5), ("per_class_end_T_minus_1", "T-1", 0.11)],
)
def test_per_class_scores(case, name, end, tolerance):
    scores, expected = scores_of(case, end=end), case[name]
    assert [row["label"] for row in scores["classes"]] == case["classes_present"]
    assert scores["per_class"]["accuracy"] == pytest.approx(expected["accuracy"], abs=tolerance)
    for row in scores["classes"]:
        recall = expected["accuracy_by_class"][row["label"]]
        assert row["accuracy"] == pytest.approx(recall, abs=tolerance)

    steps = [row for row in scores["classes"] if row["label"] != case["background"]]
    for k, mean in scores["per_class"]["f1"].items():
        by_class = [expected["f1_by_class"][k][row["label"]] for row in steps]
        assert [row["f1"][k] for row in steps] == pytest.approx(by_class, abs=1e-5)
        assert mean == (pytest.approx(np.mean(by_class), abs=1e-5) if steps else None)


@pytest.mark.parametrize("index", range(7))
def test_mean_over_classes(golden_json, index):
    case = golden_json("metrics.json")["anticipation"][index]
    truth, forecasts = case["labels"], case["forecasts"]
    cell = {"observe": case["observe"], "predict": case["predict"]}
    assert [list(window(len(labels), **cell)) for labels in truth] == case["windows"]

    arrays = [[np.array(a, dtype=int) for a in side] for side in (truth, forecasts)]
    counts = zip(case["correct_by_class"], case["wrong_by_class"], strict=True)
    expected = [right / (right + wrong) if right + wrong else np.nan for right, wrong in counts]
    np.testing.assert_array_equal(window_recalls(*arrays, 5, **cell, covered_only=True), expected)

    covered = mean_over_classes(truth, forecasts, **cell, covered_only=True)
    assert covered == pytest.approx(100 * case["moc"], abs=1e-9)
    ours = OUR_MOC.get(case["name"], case["moc"])
    assert mean_over_classes(truth, forecasts, **cell) == pytest.approx(100 * ours, abs=1e-9)
