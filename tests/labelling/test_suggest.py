"""What to label next."""

import numpy as np
import pytest

import actline as library


def test_without_a_model_it_picks_varied_recordings_and_their_changes(
    actline, tmp_path, work, write_work
):
    made = work(5, noise=0.5) | work(1, 1, steps=["wipe", "background"], noise=0.5)
    data = write_work(tmp_path / "data", made, timelines=[0], tagged=[1])
    document = actline("suggest", data, "-n", 20, "--json").json
    order = [one["id"] for one in document["recordings"]]
    assert order[0] == "take1-0" and order[-1] == "take0-1" and "take0-0" not in order
    assert len(document["moments"]) == 20
    places = [(made[one["recording"]][1], round(one["time"] * 10)) for one in document["moments"]]
    assert np.mean([labels[frame - 2] != labels[frame + 1] for labels, frame in places]) > 0.8
    assert document == library.suggest(data, n=20)
    assert "1  take1-0" in actline("suggest", data).out
    actline("suggest", data, "-n", 0).assert_refused("a whole number from 1")


def test_nothing_is_suggested_once_all_is_labelled(actline, tmp_path, work, write_work):
    data = write_work(tmp_path / "data", work(2), timelines=[0, 1])
    assert actline("suggest", data, "--json").json == {"recordings": [], "moments": []}
    assert "fully labelled" in actline("suggest", data).out


@pytest.mark.parametrize("features", [np.zeros((40, 3)), np.ones((1, 3)), np.eye(700)[:30]])
def test_odd_features_still_get_an_answer(features):
    data = library.Dataset(library.Recording(name, features, fps=1) for name in "ab")
    assert {one["id"] for one in library.suggest(data)["recordings"]} == {"a", "b"}


@pytest.mark.slow
def test_with_a_model_it_finds_the_rare_step(actline, tmp_path, work, write_work, small):
    with_wipe = {"steps": ["pick", "place", "screw", "check"] * 2 + ["wipe"], "cycles": 1}
    made = work(3) | work(1, 1, **with_wipe) | work(4, 2) | work(1, 3, **with_wipe)
    data, run = write_work(tmp_path / "data", made, timelines=range(4)), tmp_path / "run"
    quiet = {"fold": "none", "learn_from": "tags", "progress": False, "report": False}
    library.train("segment", data, run, **small, **quiet)
    document = actline("suggest", data, "--model", run, "-n", 3, "--json").json
    assert document["recordings"][0] == {"id": "take3-0"}
    best = document["moments"][0]
    assert (best["recording"], best["label"], best["reason"]) == ("take3-0", "wipe", "rare")
    assert made["take3-0"][1][int(best["time"] * 10)] == "wipe"
    assert len(document["recordings"]) == len(document["moments"]) == 3
