"""Procedures as users stored them: written in format 1, and kept in a model."""

import json
import shutil
from pathlib import Path

import actline
from work import work

FORMAT_1 = """format_version = 1
background = ["wait"]
[tasks.tea]
order = ["boil", "pour"]
steps.boil = {min_seconds = 5, max_seconds = 20, min_times = 1, max_times = 2}
steps.stir = {after = ["pour"], optional = true, repeats = true}
[tasks.saw]
steps.push.next = ["pull"]
steps.pull.next = ["push"]
"""


def find(text, against):
    [one] = actline.check(work(text), against)["recordings"]
    return one["task"], [(finding["kind"], finding["label"]) for finding in one["findings"]]


def test_a_written_procedure_means_what_it_did(tmp_path):
    (path := tmp_path / "procedure.toml").write_text(FORMAT_1)
    assert find("boil boil wait pour stir stir", path) == ("tea", [])
    assert find("boil:30 stir", path) == ("tea", [("slow", "boil"), ("skipped", "pour")])
    assert find("push pull push pull", path) == ("saw", [])


def test_a_models_timelines_are_read_as_they_were_packed(actline, tmp_path):
    model = shutil.copytree(Path(__file__).parent / "stored/format-1/models/mstcn", tmp_path / "m")
    actline("check", "--against", model, "-o", tmp_path / "p.toml").assert_refused("no timelines")
    config = json.loads((model / "config.json").read_text())
    config["data"]["timelines"] = ["1 0.0 10.0,2 10.0 20.0"] * 5
    (model / "config.json").write_text(json.dumps(config))
    _, first, second, *_ = config["data"]["classes"]
    assert find(f"{first}:50", model)[1] == [("slow", first), ("skipped", second)]
