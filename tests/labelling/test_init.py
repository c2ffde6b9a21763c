"""Going on from a model."""

import json
import shutil

import pytest

import actline as library

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def first(tmp_path_factory, work, write_work, small):
    root = tmp_path_factory.mktemp("first")
    data = write_work(root / "data", work(6), timelines=range(6))
    library.train("segment", data, root / "run", progress=False, report=False, **small)
    return data, root / "run"


def read_record(run):
    return json.loads((run / "run.json").read_text())


def test_what_the_first_model_saw_is_never_scored(actline, tmp_path, first, work, write_work):
    old, run = first
    data = write_work(shutil.copytree(old, tmp_path / "data"), work(5, 1), timelines=range(5))
    seen = set(library.load(run, fold=1).fitted.metadata.trained_on)
    assert seen & {r.id for r in library.Dataset.open(data).fold(1)[1]}  # the drawn fold has moved
    scores = actline("train", "segment", data, "-o", tmp_path / "b", "--init", run, "--json").json
    assert scores["mean"]["accuracy"] > 90
    held_out = {path.stem for path in (tmp_path / "b/fold-1/predictions").iterdir()}
    assert held_out >= set(read_record(run)["held_out"]["1"]) and not held_out & seen

    # It stays seen in a model that went on without it.
    new = write_work(tmp_path / "new", work(2, 2), timelines=range(2))
    done = actline("train", "segment", new, "-o", tmp_path / "c", "--init", run, "--fold", "none")
    assert done.status == 0
    actline("evaluate", tmp_path / "c", old).assert_refused("trained on every labelled recording")


def test_a_model_that_saw_everything_leaves_no_score(actline, tmp_path, first):
    data, run = first
    done = actline(
        "train", "segment", data, "-o", tmp_path / "b", "--init", run / "model", "--json"
    )
    assert done.json["folds"] == {} and "--init has seen all" in done.err
    used = read_record(tmp_path / "b")["settings_used"]["none"]
    assert used["epochs"] == 1 and used["model_options"]["width"] == 16


def test_weights_follow_their_classes_when_one_is_added(tmp_path, first, work, write_work):
    _, run = first
    steps = ["pick", "wipe", "place", "screw", "check"]
    made = work(3, 3, steps=steps)
    renamed = {k: (x, [y.replace("wipe", "brush") for y in ys]) for k, (x, ys) in made.items()}
    data = write_work(tmp_path / "data", renamed, timelines=range(3))
    quiet = {"fold": "none", "progress": False, "report": False, "init": run}
    library.train("segment", data, tmp_path / "still", epochs=1, learning_rate=1e-9, **quiet)
    old, still = library.load(run), library.load(tmp_path / "still")
    assert still.classes == ("brush", *old.classes)
    kept = still.network.members.out.weight[..., 1:] - old.network.members.out.weight
    assert kept.abs().max() < 1e-5

    library.train("segment", data, tmp_path / "on", **quiet)
    [(features, _)] = work(1, 4, steps=steps, cycles=1).values()
    found = [s.label for s in library.load(tmp_path / "on").predict(features)]
    assert found == ["pick", "brush", "place", "screw", "check"]


def test_what_the_weights_do_not_fit_is_refused(actline, tmp_path, first, work, write_work):
    data, run = first
    command = ("train", "segment", "-o", tmp_path / "b", "--fold", "none", "--init")
    actline(*command, run, data, "--model", "mstcn").assert_refused("--model spliced", "mstcn")
    actline(*command, tmp_path / "lost", data).assert_refused("does not exist")
    narrow = {name: (x[:, :5], y) for name, (x, y) in work(2).items()}
    other = write_work(tmp_path / "narrow", narrow, timelines=range(2))
    actline(*command, run, other).assert_refused("12 wide")
    assert not (tmp_path / "b").exists()
