"""Models keep what `check` needs, and `segment`, `watch` and `render` work with it."""

import json

import av
import numpy as np
import pytest

import actline as library
from clips import write_clip
from helpers import CLASSES, TINY_TCN, dataset_of, features_for, frames, kitchen, write_lines

pytestmark = pytest.mark.slow

NO_MIX = frames("background", 10, "cut", 12, "serve", 12)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It sees three frames at a time, so it has no habit to lean on."""
    options = TINY_TCN | {"n_stages": 1, "n_layers": 1}
    segmenter = library.Segmenter(
        model="mstcn", model_options=options, causal=True, epochs=15, learning_rate=0.02
    )
    folder = tmp_path_factory.mktemp("model")
    segmenter.fit(dataset_of(kitchen()), progress=False).save(folder)
    return folder


def without_mixing():
    return features_for(NO_MIX, CLASSES, np.random.default_rng(0), noise=0.05)


def test_a_model_gives_the_findings_of_its_dataset(actline, model, tmp_path):
    file = write_lines(tmp_path / "a.txt", frames("cut", 60, "serve", 12))
    expected = library.check(file, dataset_of(kitchen()))
    assert [f["kind"] for f in expected["recordings"][0]["findings"]] == ["slow", "skipped"]
    assert actline("check", file, "--against", model, "--json").json == expected
    assert library.check(file, library.load(model)) == expected


def test_many_recordings_go_into_one_table_that_check_reads(actline, model, tmp_path):
    np.save(tmp_path / "odd.npy", without_mixing())
    np.save(tmp_path / "usual.npy", kitchen()["rec0"][0])
    for _ in range(2):  # it replaces its own table
        assert actline("segment", model, tmp_path, "-o", tmp_path / "out" / "all.csv").status == 0
    assert (
        (tmp_path / "out/all.csv").read_text().startswith("recording,start,end,label,confidence\n")
    )
    checked = actline("check", tmp_path / "out/all.csv", "--against", model, "--json").json
    found = {r["id"]: [f["label"] for f in r["findings"]] for r in checked["recordings"]}
    assert found == {"odd": ["mix"], "usual": []}


def test_watch_gives_a_finding_as_it_happens(actline, model, tmp_path):
    np.save(tmp_path / "odd.npy", without_mixing())

    def watch(*flags):
        lines = map(
            json.loads, actline("watch", model, tmp_path / "odd.npy", *flags).out.splitlines()
        )
        return [
            (u["time"], f["kind"], f["label"]) for u in lines for f in u["findings"] + u["doubtful"]
        ]

    [(time, *finding)] = watch()
    assert finding == ["skipped", "mix"] and 11 < time <= 14
    rules = write_lines(
        tmp_path / "p.toml", ['order = ["cut", "serve"]', "steps.cut.max_seconds = 3"]
    )
    [(time, *finding)] = watch("--against", rules)
    assert finding == ["slow", "cut"] and 8 < time <= 10


def test_a_forecaster_keeps_only_the_timelines_that_it_was_shown():
    forecaster = library.Forecaster(
        inputs="labels", supervision="subset", full_fraction=0.25, epochs=1
    )
    assert len(forecaster.fit(dataset_of(kitchen()), progress=False).fitted.metadata.timelines) == 2


def test_a_forecasters_forecast_is_drawn(actline, tmp_path):
    forecaster = library.Forecaster(inputs="labels", epochs=1)
    forecaster.fit(dataset_of(kitchen()), progress=False).save(tmp_path / "next")
    video = write_clip(tmp_path / "a.mp4", np.full((12, 120, 160, 3), 128), rate=2)
    labels = write_lines(tmp_path / "a.csv", ["start,end,label", "0,3,cut", "3,6,mix"])
    pictures = []
    for flags in ([], ["--forecast", tmp_path / "next"]):
        assert actline("render", video, labels, "-o", tmp_path / "b.mp4", *flags).status == 0
        with av.open(tmp_path / "b.mp4") as container:
            pictures.append([f.to_ndarray(format="gray") for f in container.decode(video=0)][4])
    plain, with_forecast = ((picture[:60] < 80).sum() for picture in pictures)
    assert with_forecast > 2 * plain > 0
