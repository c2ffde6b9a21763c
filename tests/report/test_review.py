"""The page about new recordings."""

import csv
import shutil

from actline import Segment, Timeline
from actline.reports.page import table_files
from actline.reports.review import Review, Segmented
from actline.run_folder import read_orders
from helpers import frames, kitchen, write_dataset


def segmented(name, *steps):
    """Each step is a label, its seconds and the confidence."""
    segments, start = [], 0
    for label, seconds, confidence in steps:
        segments.append(Segment(start, start := start + seconds, label, confidence=confidence))
    return Segmented(name, Timeline(segments), None)


def test_it_lists_times_new_orders_and_the_least_confident(tmp_path):
    recordings = [
        segmented("usual", ("cut", 10, 0.9), ("background", 1, 0.8), ("mix", 4, 0.7)),
        segmented("odd", ("mix", 6, 0.95), ("background", 2, 0.6), ("cut", 20, 0.3)),
        segmented("twice", ("cut", 1, 0.99), ("background", 1, 0.99), ("cut", 2, 0.99)),
    ]
    review = Review("steps", recordings, ["cut", "mix"], ["background"], {("cut", "mix")}, False)
    page = review.page(tmp_path / "out.html")
    tables = {
        part.name: list(csv.reader(table_files(part)["csv"].splitlines()))[1:]
        for part in page.parts()
        if hasattr(part, "rows")
    }
    assert tables["unseen-orders"] == [["odd", "mix", "cut", "8"]]
    assert tables["least-confident"][0] == ["odd", "cut", "8", "28", "30"]
    assert tables["time-in-steps"][0] == ["cut", "3", "10", "3", "20", "33"]
    assert ["twice", "cut", "2", "3"] in tables["time-by-recording"]
    assert "6 steps in 3 recordings, and is unsure of 1 segment" in page.verdict.headline


def test_a_run_keeps_the_orders_of_the_labels_that_it_was_shown(actline, tmp_path):
    made = kitchen()
    for name, other in (("rec0", "serve"), ("rec7", "cut")):  # one to train on, and one to test
        features, _ = made[name]
        made[name] = features, frames(other, 5, "background", 5, "mix", len(features) - 10)
    made["rec7"] = made["rec7"][0], made["rec7"][1][::-1]
    data = write_dataset(tmp_path / "data", made)
    actline("train", "forecast", data, "--model", "persist", "-o", tmp_path / "run")
    expected = {("cut", "mix"), ("mix", "serve"), ("serve", "mix")}
    assert read_orders(tmp_path / "run" / "fold-1") == expected


def test_segment_writes_the_page(actline, awkward, trained, tmp_path):
    command = [awkward / "features", "-o", tmp_path / "new.html"]
    assert len(actline("segment", trained / "segment", *command, "--json").json["recordings"]) == 8
    text = (tmp_path / "new.html").read_text()
    assert "Steps in 8 recordings" in text and "New orders" in text

    alone = shutil.copytree(trained / "segment" / "fold-1" / "model", tmp_path / "model")
    assert actline("segment", alone, *command).status == 0
    assert "order of the steps is not checked" in (tmp_path / "new.html").read_text()
    actline("segment", alone, *command, "--to", "csv").assert_refused("is a page")
