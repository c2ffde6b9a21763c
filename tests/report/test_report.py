"""`actline report` on one run, and the report that training ends with."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from actline.reports.study import Study
from helpers import write_dataset, write_lines
from made_runs import AWKWARD, write_run, wrong_for

KINDS = ["segment", "fractions", "clock"]
CLASSES = ["a", "b", "c", "d"]


def figures(path):
    return set(re.findall(r'data-figure="([^"]+)"', path.read_text()))


def timelines(path):
    data = re.search(r'type="application/json">(.*?)</script>', path.read_text())[1]
    return json.loads(data)["timelines"]


def copied(trained, kind, tmp_path, *, data=None, without=()):
    run = shutil.copytree(trained / kind, tmp_path / kind, ignore=shutil.ignore_patterns(*without))
    record = json.loads((run / "run.json").read_text())
    record["data"]["path"] = str(data or record["data"]["path"])
    (run / "run.json").write_text(json.dumps(record))
    return run


def test_training_ends_with_the_papers_figures(trained):
    common = {"class-distribution", "class-accuracy", "confusion", "examples", "spread", "loss"}
    own = {
        "segment": {"transition-accuracy", "multipliers"},
        "fractions": {"attention", "class-gain", "future-steps-seen-20", "horizon-seen-30"},
        "clock": {"class-gain", "future-steps", "horizon"},
    }
    for kind in KINDS:
        assert figures(trained / kind / "report.html") >= common | own[kind]


@pytest.mark.parametrize("kind", KINDS)
def test_the_counts_behind_figures_and_intervals_give_the_stored_scores(trained, kind):
    study = Study([trained / kind], None)
    for index, (number, fold) in enumerate(study.first.folds.items()):
        sides = [(study.tallies[study.first][index], fold.scores)]
        sides += [(study.persisting[index], fold.baseline)] if kind != "segment" else []
        for tally, stored in sides:
            again = tally.scores(study.tails[number])
            shared = again.keys() & stored.keys()
            assert len(shared) >= (17 if kind == "segment" else 5)
            assert {k: again[k] for k in shared} == pytest.approx({k: stored[k] for k in shared})


@pytest.mark.slow
def test_json_gives_the_results_and_torch_is_never_imported(trained, tmp_path):
    for kind, key in (("segment", "accuracy"), ("fractions", "moc_mean")):
        arguments = ["report", str(trained / kind), "-o", str(tmp_path / "a.html"), "--json"]
        code = (
            f"import sys; from actline.cli.main import main; status = main({arguments!r}); "
            "sys.exit(status or any(name in sys.modules for name in ('torch', 'matplotlib')))"
        )
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        printed = json.loads(done.stdout)
        results = json.loads((trained / kind / "results.json").read_text())
        assert printed["methods"][0]["scores"][key] == pytest.approx(results["mean"][key])
        assert printed["baselines"][0]["scores"][key] == pytest.approx(
            results["baseline"]["mean"][key]
        )
        assert (printed["signature"], printed["folds"]) == (results["mean"]["signature"], [1, 2])


@pytest.mark.parametrize(
    ("wrong", "badge", "words"),
    [
        ([[10, 30], [20, 20]], "Better than the baseline<", "right step 80% of the time"),
        ([[10, 10], [90, 90]], "in some folds", "from 10% to 90%, and beat the baseline in 1 of"),
        ([[80, 100]], "No better than the baseline", "never gets 3 steps right"),
    ],
)
def test_the_verdict_follows_the_scores(actline, tmp_path, wrong, badge, words):
    run = write_run(tmp_path / "run", CLASSES, [wrong_for(fold) for fold in wrong])
    assert words in actline("report", run).out
    assert badge in (run / "report.html").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_needs_neither_its_dataset_nor_its_weights(actline, trained, tmp_path, kind):
    run = copied(trained, kind, tmp_path, data=tmp_path / "gone", without=["weights.*", "*.html"])
    assert "notice" not in actline("report", run).err
    assert timelines(run / "report.html") == timelines(trained / kind / "report.html")


def test_missing_timelines_are_named_with_a_remedy_that_works(actline, tmp_path):
    run = tmp_path / "run"
    command = ["train", "forecast", write_dataset(tmp_path / "d"), "--model", "persist", "-o", run]
    actline(*command)
    before = timelines(run / "report.html")
    (run / "fold-1" / "timelines.json").unlink()
    actline("report", run).assert_refused("timelines.json is missing", "delete", "scores.json")
    (run / "fold-1" / "scores.json").unlink()
    actline(*command)
    assert actline("report", run).status == 0 and timelines(run / "report.html") == before


def test_a_forecast_keeps_the_chances_that_it_stated(trained):
    document = timelines(trained / "clock" / "report.html")
    cuts = [cut for one in document["recordings"] for cut in one["cuts"]]
    plans = [cut["tracks"][0] for cut in cuts if len(cut["tracks"]) == 2]
    assert len(plans) > 8 and all(plan["name"] == "plan" and plan["steps"] for plan in plans)
    tracks = [cut["tracks"][-1] for cut in cuts]
    assert len(tracks) > 8
    for track in tracks:
        totals = [sum(bins) for bins in zip(*(row for _, row in track["chances"]), strict=True)]
        assert len(totals) == 32 and 0 < max(totals) <= 104  # each of eight is rounded
    at_first = [sum(row[0] > 0 for _, row in track["chances"]) for track in tracks]
    assert sum(at_first) > 1.5 * len(tracks)  # the runners-up too


def test_an_unscored_run_says_so(actline, tiny, tmp_path):
    data = write_dataset(tmp_path / "data")
    actline("train", "segment", data, *tiny["segment"], "--fold", "none", "-o", tmp_path / "run")
    assert "Not tested" in (tmp_path / "run" / "report.html").read_text()
    assert figures(tmp_path / "run" / "report.html") == {"class-distribution", "loss"}


def test_a_report_that_fails_costs_training_nothing(actline, tmp_path, monkeypatch):
    command = ["train", "forecast", write_dataset(tmp_path / "data"), "--model", "persist"]
    with monkeypatch.context() as patch:
        patch.setattr("actline.reports.run_report.write_page", lambda *_: 1 / 0)
        result = actline(*command, "--json", "-o", tmp_path / "run")
    assert result.json == json.loads((tmp_path / "run" / "results.json").read_text())
    assert "The run is whole" in result.err and "actline report" in result.err
    assert not (tmp_path / "run" / "report.html").exists()
    assert actline("report", tmp_path / "run").status == 0
    assert "No better than the baseline" in (tmp_path / "run" / "report.html").read_text()


def test_a_sweep_writes_no_reports_and_its_runs_can_be_compared(actline, tmp_path):
    write_dataset(tmp_path / "data")
    lines = ['task = "forecast"', 'data = "data"', "seeds = [0, 1]", 'grid.model = ["persist"]']
    assert (
        actline("sweep", write_lines(tmp_path / "s.toml", lines), "-o", tmp_path / "s").status == 0
    )
    assert not list(tmp_path.rglob("*.html"))
    actline("report", tmp_path / "s").assert_refused("is a sweep", tmp_path / "s" / "runs")
    runs = sorted((tmp_path / "s" / "runs").iterdir())
    [method] = actline("report", *runs, "-o", tmp_path / "all.html", "--json").json["methods"]
    assert (method["name"], len(method["runs"])) == ("persist", 2)


def test_bad_input(actline, tmp_path):
    run = write_run(tmp_path / "run", CLASSES, [wrong_for([10, 20])])
    actline("report", tmp_path / "nothing").assert_refused("does not exist")
    actline("report", tmp_path).assert_refused("not a run")
    actline("report", run / "fold-1").assert_refused("part of a run", run)
    actline("report", run, "-o", run / "run.json").assert_refused(".html")
    actline("report", run, "--data", tmp_path / "nothing").assert_refused("--data")
    for name, text, words in (
        ("fold-1/history.json", "{}", "damaged"),
        ("fold-1/scores.json", '{"scores": 1}', "damaged"),
        ("fold-1/scores.json", '{"scores": {"accur', "cut short"),
        ("fold-1/timelines.json", '{"format_version": 2}', "Upgrade"),
        ("fold-1/timelines.json", '{"format_version": 1, "labels": []}', "damaged"),
        ("run.json", '{"format_version": 1}', "damaged"),
        ("run.json", '{"format_version": 2}', "Upgrade"),
    ):
        damaged = shutil.copytree(run, tmp_path / "damaged", dirs_exist_ok=True)
        (damaged / name).write_text(text)
        actline("report", damaged).assert_refused(damaged / name, words)
        assert not (damaged / "report.html").exists()
        shutil.rmtree(damaged)
    assert not (run / "report.html").exists()


def test_no_page_gives_away_where_its_files_lay(trained):
    for kind in KINDS:
        text = (trained / kind / "report.html").read_text()
        assert str(trained.parent) not in text
        assert all(label not in text for label in AWKWARD[:2])  # nor any markup unescaped


def test_where_background_fills_the_time_per_class_figures_lead(actline, tmp_path):
    true = np.repeat([0, 1], [90, 10])
    lazy = {f"rec{index}": (true, np.repeat([0, 1], [98, 2])) for index in range(3)}
    run = write_run(tmp_path / "run", ["background", "cut"], [lazy])
    headline, *points = actline("report", run, "--json").json["verdict"]
    assert "60% of the average class's time" in headline
    assert any("plain accuracy (92%) says little" in point for point in points)
    page = (run / "report.html").read_text("utf-8")
    assert page.index('data-table="scores-per-class"') < page.index('data-table="scores"')
    assert "Spread over folds" not in page
    assert actline("report", write_run(tmp_path / "two", ["cut", "mix"], [lazy, lazy])).status == 0
    assert "Spread over folds" in (tmp_path / "two" / "report.html").read_text("utf-8")
