import pytest

from actline import InputError, Timeline
from actline.metrics import Protocol, score_segmentation
from actline.metrics.summary import average_scores
from helpers import frames


def test_unlabelled_frames_count_for_nothing_and_keep_segments_apart():
    truth = frames("a", 4, None, 3, "a", 4)
    for in_the_gap in ("a", "b"):
        scores = score_segmentation([truth], [frames("a", 4, in_the_gap, 3, "a", 4)])
        assert (scores["accuracy"], scores["edit"], scores["f1"]["50"]) == (100, 100, 100)
    assert score_segmentation([truth], [frames("a", 7, "b", 4)])["f1"]["50"] == 50


def test_indices_may_have_none_among_them_and_the_signature_says_that_there_are_gaps():
    scores = score_segmentation([[0, None, -1, 1]], [[0, 1, 1, 1]], classes=["a", "b"])
    assert scores["accuracy"] == 100
    assert scores["signature"] == Protocol().signature + "|gaps:unlabelled"


def test_head_is_at_least_the_mean_of_the_classes_seen_in_training():
    truth = [frames("big", 4, "mean", 4, "small", 4, "new", 4)]
    predicted = [frames("big", 6, "mean", 2, "small", 1, "big", 7)]
    counts = {"big": 90, "mean": 50, "small": 10, "new": 0}
    scores = score_segmentation(truth, predicted, train_frames=counts)
    assert (scores["head"]["accuracy"], scores["tail"]["accuracy"]) == (75, 12.5)

    listed = score_segmentation(truth, predicted, train_frames=counts, tail=["big"])
    assert (listed["head"]["accuracy"], listed["tail"]["accuracy"]) == (25, 100)
    assert listed["signature"] != scores["signature"]
    assert score_segmentation(truth, predicted, tail=[])["tail"]["accuracy"] is None


def test_transition_accuracy_is_recall_by_previous_action():
    truth, predicted = frames("a", 2, "b", 4, "a", 2), frames("a", 3, "b", 5)
    rows = score_segmentation([truth], [predicted], details=True)["transitions"]
    found = {(row["previous"], row["label"]): row["accuracy"] for row in rows}
    assert found == {(None, "a"): 100, ("a", "b"): 75, ("b", "a"): 0}


def test_each_protocol_has_its_own_signature():
    variants = [{}, {"end": "T-1"}, {"aggregation": "per-recording"}, {"background": ()}]
    assert len({Protocol(**variant).signature for variant in variants}) == len(variants)
    assert Protocol(background=["b", "a"]) == Protocol(background=("a", "b"))


def test_a_fold_that_lacks_a_figure_is_left_out_of_its_mean():
    folds = [{"a": 1.0, "tail": None, "signature": "s"}, {"a": 3.0, "tail": 5.0, "signature": "s"}]
    assert average_scores(folds) == {"a": 2.0, "tail": 5.0, "signature": "s"}


@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        (["a", "b"], ["a", "b"]),  # one recording, not in a list
        ([["a", "b"]], [["a"]]),
        ([["a"]], []),
        ([["a"]], [[0]]),
        ([[0]], [[0.5]]),
        ([[None]], [["a"]]),
        ([["a", -1]], [["a", "a"]]),
        ([["a", None]], [[0, 0]]),
        ([Timeline.from_frames("ab", 1)], [Timeline.from_frames("ab", 1)]),
    ],
)
def test_input_that_cannot_be_meant_is_refused(truth, predicted):
    with pytest.raises(InputError):
        score_segmentation(truth, predicted)


def test_one_tail_class_may_be_named_alone():
    alone, in_a_list = (
        score_segmentation([["cut", "c"]], [["cut", "cut"]], tail=tail) for tail in ("cut", ["cut"])
    )
    assert alone == in_a_list and alone["tail"]["accuracy"] == 100


def test_training_frames_of_no_class_are_refused():
    with pytest.raises(InputError, match=r"No key of train_frames \(0, 1\) is a class \(a, b\)"):
        score_segmentation([[0, 1]], [[0, 0]], classes=["a", "b"], train_frames={0: 5, 1: 1})


def test_an_absurd_class_index_is_refused():
    with pytest.raises(InputError, match="limit is 10,000 classes"):
        score_segmentation([[0, 10**12]], [[0, 0]])
