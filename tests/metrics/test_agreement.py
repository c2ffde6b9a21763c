"""Cohen's kappa, precision and recall."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from actline.metrics import score_agreement
from helpers import frames, write_lines

LABELS = st.sampled_from(["a", "b", "c", None])


@given(st.lists(st.lists(st.tuples(LABELS, LABELS), min_size=1), min_size=1, max_size=3))
def test_they_follow_their_definitions(recordings):
    pairs = [pair for own in recordings for pair in own if pair[0] is not None]
    assume(pairs)
    found = score_agreement(*([[pair[i] for pair in own] for own in recordings] for i in (0, 1)))
    first, second = zip(*pairs, strict=True)
    seen = sum(a == b for a, b in pairs) / len(pairs)
    chance = sum(a == b for a in first for b in second) / len(pairs) ** 2
    assert found["kappa"] == (
        None if chance == 1 else pytest.approx((seen - chance) / (1 - chance))
    )
    assert {one["label"] for one in found["classes"]} == {*first, *second} - {None}
    for one in found["classes"]:
        right = 100 * pairs.count((one["label"], one["label"]))
        for name, side in (("recall", first), ("precision", second)):
            n = side.count(one["label"])
            assert one[name] == (pytest.approx(right / n) if n else None)


def test_score_gives_them_for_two_annotators(actline, tmp_path):
    first = write_lines(tmp_path / "a.txt", frames("yes", 25, "no", 25))
    second = write_lines(tmp_path / "b.txt", frames("yes", 20, "no", 5, "yes", 10, "no", 15))
    for files in ((first, second), (second, first)):  # 70% agree, and 50% would by chance
        assert actline("score", *files, "--json").json["kappa"] == pytest.approx(0.4)
    shown = actline("score", first, second).out
    assert "kappa: 0.400" in shown and ["yes", "25", "66.67", "80.00"] in map(
        str.split, shown.split("\n")
    )
