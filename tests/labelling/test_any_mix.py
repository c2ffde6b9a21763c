"""Training from tags and unlabelled recordings, through the command line."""

import csv
import json

import numpy as np
import pytest

import actline as library
from helpers import weights_digest, write_lines

pytestmark = pytest.mark.slow


def agreement(path, labels):
    return np.mean(np.array(library.read_timeline(path).to_frames(10)) == labels)


def test_tags_alone_train_and_are_scored_as_tags(actline, tmp_path, work, write_work, small_flags):
    made = work(5)
    data, run = write_work(tmp_path / "data", made, tagged=range(5)), tmp_path / "run"
    done = actline("train", "segment", data, "-o", run, *small_flags, "--json")
    scores = done.json["mean"]
    assert scores.keys() == {"tags", "signature"}  # nothing is scored against a pseudo-label
    assert scores["tags"]["count"] == 12 and scores["tags"]["accuracy"] > 80
    assert done.json["baseline"]["mean"]["tags"]["accuracy"] == 25
    assert "fold 1: learning from 48 tags" in done.err and "notice" not in done.err
    assert "of 12 held-out tags" in (run / "report.html").read_text(encoding="utf-8")
    for name, (_, labels) in made.items():
        assert agreement(run / "pseudo-labels" / f"{name}.csv", labels) > 0.9

    again = actline("evaluate", run, data, "--fold", 1)
    assert f"{scores['tags']['accuracy']:.2f}" in again.out and "held-out tags" in again.out
    actline("evaluate", run, data).assert_refused("trained on every labelled recording")


def test_every_kind_of_label_trains_together(actline, tmp_path, work, write_work, small_flags):
    made = work(7)
    names = list(made)
    data = write_work(tmp_path / "data", made, timelines=[0, 1], tagged=[2, 3, 4])
    first, *_ = library.Recording("x", labels=made[names[2]][1], fps=10).timeline
    write_lines(
        data / "annotations" / f"{names[2]}.csv", ["start,end,label", f"0,{first.end},pick"]
    )
    flags = ("--fold", "none", "--gaps", "unlabelled", *small_flags)
    done = actline("train", "segment", data, "-o", run := tmp_path / "run", *flags)
    assert "2 timelines, 1 partial timeline, 35 tags" in done.err
    assert "2 unlabelled recordings" in done.err
    used = json.loads((run / "run.json").read_text())["labels_used"]["none"]
    assert used == {
        "timelines": 2,
        "partial_timelines": 1,
        "tagged": 2,
        "tags": 35,
        "unlabelled": 2,
    }
    written = sorted((run / "pseudo-labels").iterdir())
    assert [path.stem for path in written] == names[2:]
    assert all(agreement(path, made[path.stem][1]) > 0.9 for path in written)
    own, guessed, *_ = csv.DictReader(written[0].read_text().splitlines())
    assert (float(own["end"]), own["confidence"]) == (first.end, "")
    assert float(guessed["confidence"]) > 0.5

    fewer = actline("train", "segment", data, "-o", tmp_path / "b", *flags, "--learn-from", "tags")
    assert "Left out, having no labels: 2 recordings" in fewer.err


def test_a_forecaster_trains_from_tags_alone(actline, tmp_path, work, write_work):
    made = work(4, cycles=1)
    data, run = write_work(tmp_path / "data", made, tagged=range(4)), tmp_path / "run"
    write_lines(data / "splits/train.split1.bundle", list(made)[:3])
    write_lines(data / "splits/test.split1.bundle", list(made)[3:])
    done = actline("train", "forecast", data, "-o", run, "--epochs", 2, "--json")
    assert "learning from 12 tags" in done.err
    scores, baseline = done.json["mean"]["tags"], done.json["baseline"]["mean"]["tags"]
    assert scores["accuracy"] > baseline["accuracy"] == 0
    assert library.evaluate(run, data)["tags"] == scores
    assert "forecasts the right step" in (run / "report.html").read_text(encoding="utf-8")
    features, labels = next(iter(made.values()))
    forecast = library.load(run).predict(features[: labels.index("screw") - 5], horizon=5)
    assert forecast.next[0].label == "screw"


def test_training_from_tags_and_a_bare_recording_resumes_exactly(tmp_path, work, write_work, small):
    data = write_work(tmp_path / "data", work(4), tagged=range(3))
    settings = small | {"epochs": 2, "fold": "none", "report": False}
    library.train("segment", data, tmp_path / "whole", progress=False, **settings)

    def stop(progress):
        if progress.task == "all recordings: segmenter" and progress.done > 1:
            raise library.Cancelled

    with pytest.raises(library.Cancelled):
        library.train("segment", data, tmp_path / "broken", progress=stop, **settings)
    seen = []
    library.train("segment", data, tmp_path / "broken", progress=seen.append, **settings)
    assert next(one.done for one in seen if one.task == "all recordings: segmenter") == 1
    assert weights_digest(tmp_path / "whole") == weights_digest(tmp_path / "broken")
