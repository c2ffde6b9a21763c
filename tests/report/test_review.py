"""The page about new recordings."""

import csv
import json
import shutil

from actline import Segment, Timeline
from actline.analysis.inputs import Labelled
from actline.analysis.learning import learn_procedure
from actline.reports.page import table_files
from actline.reports.review import Review


def segmented(name, *steps):
    """Each step is a label, its seconds and the confidence."""
    segments, start = [], 0
    for label, seconds, confidence in steps:
        segments.append(Segment(start, start := start + seconds, label, confidence=confidence))
    return Labelled(name, Timeline(segments))


def test_it_lists_times_departures_and_the_least_confident():
    recordings = [
        segmented("usual", ("cut", 10, 0.9), ("background", 1, 0.8), ("mix", 4, 0.7)),
        segmented("odd", ("mix", 6, 0.95), ("background", 2, 0.6), ("cut", 20, 0.3)),
        segmented("twice", ("cut", 1, 0.99), ("background", 1, 0.99), ("cut", 2, 0.99)),
    ]
    usual = [recordings[0].timeline] * 6
    procedure = learn_procedure(usual, ["background"]).without_lengths()
    page = Review("steps", recordings, ["cut", "mix"], ["background"], procedure).page()
    tables = {
        part.name: list(csv.reader(table_files(part)["csv"].splitlines()))[1:]
        for part in page.parts()
        if hasattr(part, "rows")
    }
    assert [row[:2] for row in tables["findings"]] == [["twice", "skipped"]]
    doubts = {(row[0], row[1]) for row in tables["doubtful"]}
    assert doubts == {("odd", "order"), ("odd", "skipped"), ("twice", "repeated")}
    assert tables["least-confident"][0] == ["odd", "cut", "8", "28", "30"]
    assert tables["time-in-steps"][0] == ["cut", "3", "10", "3", "20", "33"]
    assert ["twice", "cut", "2", "3"] in tables["time-by-recording"]
    assert "6 steps in 3 recordings, and is unsure of 1 segment" in page.verdict.headline


def test_segment_writes_the_page(actline, awkward, trained, tmp_path):
    command = [awkward / "features", "-o", tmp_path / "new.html"]
    assert len(actline("segment", trained / "segment", *command, "--json").json["recordings"]) == 8
    text = (tmp_path / "new.html").read_text()
    assert "Steps in 8 recordings" in text and "Departures" in text

    alone = shutil.copytree(trained / "segment" / "fold-1" / "model", tmp_path / "model")
    assert actline("segment", alone, *command).status == 0
    assert "Departures" in (tmp_path / "new.html").read_text()
    config = json.loads((alone / "config.json").read_text())
    del config["data"]["timelines"]  # as in the first release
    (alone / "config.json").write_text(json.dumps(config))
    assert actline("segment", alone, *command).status == 0
    assert "The steps are not checked" in (tmp_path / "new.html").read_text()
    actline("segment", alone, *command, "--to", "csv").assert_refused("is a page")
