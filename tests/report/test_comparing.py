"""Several runs side by side."""

import json

import numpy as np
import pytest

from made_runs import write_run, wrong_for

CLASSES = ["a", "b", "c", "d"]
HARD_AND_EASY = [5, 15, 25, 35, 45, 55, 65, 75]


@pytest.fixture
def made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name, *folds, **more):
        pairs = [fold if isinstance(fold, dict) else wrong_for(fold) for fold in folds]
        return write_run(tmp_path / name, CLASSES, pairs, **more)

    return make


def gain(result, key="accuracy"):
    return result.json["methods"][1]["differences"][key]


def test_the_interval_is_paired(actline, made, tmp_path):
    """Recordings differ by 70 points, and yet two points on each of them are a clear gain."""
    before = made("before", HARD_AND_EASY, HARD_AND_EASY)
    after = made("after", *[[n - 2 for n in HARD_AND_EASY]] * 2, loss="focal")
    result = actline("report", before, after, "--json")
    assert gain(result) == pytest.approx({"difference": 2, "low": 2, "high": 2})
    text = (tmp_path / "report.html").read_text()
    assert "A clear difference" in text and 'data-figure="class-gain-2"' in text
    assert "clearly worse in accuracy" in actline("report", after, before).out


def test_the_interval_is_as_wide_as_theory_says(actline, made):
    changes = np.random.default_rng(0).integers(-20, 21, (20, 3))
    before = made("before", *np.full((20, 3), 50))
    result = actline("report", before, made("after", *(50 - changes), loss="focal"), "--json")
    error = np.sqrt((changes.var(axis=1, ddof=1) / 3).sum()) / 20
    assert gain(result)["difference"] == pytest.approx(changes.mean())
    assert gain(result)["high"] - gain(result)["low"] == pytest.approx(2 * 1.96 * error, rel=0.08)


def test_a_lead_from_one_recording_is_not_called_clear(actline, made, tmp_path):
    before, after = made("before", [50] * 8), made("after", [0, 52] + [50] * 6, loss="focal")
    found = gain(actline("report", before, after, "--json"))
    assert found["low"] < 0 < found["difference"] < found["high"]
    assert "No clear difference" in (tmp_path / "report.html").read_text()


def test_too_few_recordings_get_no_interval(actline, made):
    result = actline("report", made("a", [50, 60]), made("b", [10, 20], loss="focal"), "--json")
    assert gain(result) == {"difference": pytest.approx(40), "low": None, "high": None}
    assert "may be chance" in " ".join(result.json["verdict"])


def test_a_fold_of_one_recording_is_not_taken_as_certain(actline, made):
    before = made("before", [50, 50], [50], [50], [50], [50])
    after = made("after", [40, 40], [90], [10], [80], [0], loss="focal")
    assert gain(actline("report", before, after, "--json"))["low"] is None


def test_the_interval_of_few_recordings_is_students(actline, made):
    changes = np.array([-6, -2, 3, 7, 13, 15])
    result = actline("report", made("a", [50] * 6), made("b", 50 - changes, loss="focal"), "--json")
    error = changes.std(ddof=1) / np.sqrt(6)
    assert gain(result)["high"] - gain(result)["low"] == pytest.approx(2 * 2.571 * error, rel=0.1)


def test_a_setting_that_only_one_method_has_names_it(actline, made):
    given = [{"causal": False}, {"causal": True}, {"causal": True, "full_fraction": 0.2}]
    runs = [made(f"m-seed0-{n:010}", [10] * 5, **own) for n, own in enumerate(given)]
    names = [method["name"] for method in actline("report", *runs, "--json").json["methods"]]
    assert names == ["mstcn, not causal", "mstcn, causal", "mstcn, causal, 20% labelled"]


def test_a_causal_runs_delay_is_shown_alone_and_beside_an_offline_run(actline, made, tmp_path):
    offline, live = made("offline", [10] * 5), made("live", [20] * 5, causal=True)
    path = live / "fold-1" / "scores.json"
    stored = json.loads(path.read_text())
    stored["scores"]["delay"] = {"noticed": 90, "median": 1234.0, "p90": 2000.0}
    path.write_text(json.dumps(stored))
    assert "90% of new steps, typically 1,234 s after" in actline("report", live).out
    methods = actline("report", offline, live, "--json").json["methods"]
    assert [method["scores"]["delay.median"] for method in methods] == [None, 1234]
    assert 'data-table="scores-delay"' in (tmp_path / "report.html").read_text()


def test_draws_are_one_method_named_by_what_sets_it_apart(actline, made, tmp_path):
    runs = [
        made(f"{loss}-{draw}", [wrong + 10 * draw] * 5, loss=loss, draw=draw)
        for loss, wrong in (("ce", 40), ("focal", 20))
        for draw in range(3)
    ]
    methods = actline("report", *runs, "--json").json["methods"]
    found = [(m["name"], len(m["runs"]), round(m["scores"]["accuracy"])) for m in methods]
    assert found == [("mstcn, ce loss", 3, 50), ("mstcn, focal loss", 3, 70)]
    text = (tmp_path / "report.html").read_text()
    assert "Spread over draws" in text and "50.0 ± 10.0" in text


def test_only_what_every_run_has_is_compared(actline, made):
    both, one, none = made("both", [10] * 5, [90] * 5), made("one", [20] * 5), made("none")
    result = actline("report", both, one, none, "--json")
    assert (result.json["folds"], gain(result)["difference"]) == ([1], pytest.approx(-10))
    assert "left out: 2" in result.err and "having no scores: none" in result.err
    (both / "fold-1" / "scores.json").unlink()
    actline("report", both, one).assert_refused("No fold was scored in every run")


def test_other_features_may_be_compared_but_not_another_test(actline, made, tmp_path):
    first = made("first", [10] * 5)
    more = made("more", [10] * 6, fingerprint="other")
    actline("report", first, more).assert_refused("different recordings")
    relabelled = made("relabelled", wrong_for([10] * 5, length=26), fingerprint="other")
    actline("report", first, relabelled).assert_refused("different labels", "rec0")
    assert not (tmp_path / "report.html").exists()
    assert actline("report", first, made("features", [20] * 5, fingerprint="other")).status == 0


def test_different_protocols_are_refused(actline, trained, tmp_path):
    command = ["report", "-o", tmp_path / "a.html", trained / "fractions"]
    actline(*command, trained / "clock").assert_refused(
        "protocols", "observe:0.2", "length:unknown"
    )
    actline(*command, trained / "segment").assert_refused("a forecaster", "a segmenter")
    assert not (tmp_path / "a.html").exists()


def test_forecasters_are_compared(actline, awkward, trained, tmp_path):
    flags = ["--model", "persist", "--fps", 1, "--fold", "all", "--length-unknown"]
    persist = actline("train", "forecast", awkward, *flags, "--json", "-o", tmp_path / "p").json
    result = actline(
        "report", tmp_path / "p", trained / "clock", "-o", tmp_path / "a.html", "--json"
    )
    planner = result.json["methods"][1]["scores"]["moc_mean"]
    lead = gain(result, "moc_mean")["difference"]
    assert lead == pytest.approx(planner - persist["mean"]["moc_mean"])
