"""Wrong arguments to a stored model, from the command line and from Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from actline import Dataset, InputError, Segmenter, Timeline, Watcher, load, write_timeline

STORED = Path(__file__).parents[1] / "promises" / "stored" / "format-1"
MODEL, NEW = STORED / "models" / "mstcn", STORED / "data" / "features" / "rec5.npy"


def test_a_timeline_never_replaces_its_input(actline, tmp_path):
    table = tmp_path / "a.csv"
    np.savetxt(table, np.load(NEW).T, delimiter=",")
    before = table.read_bytes()
    for source, output in ((table, table), (table, tmp_path), (tmp_path, tmp_path)):
        actline("segment", MODEL, source, "-o", output).assert_refused("a.csv is an input")
    assert table.read_bytes() == before


@pytest.mark.parametrize(
    "name", ["run.json", "fold-1/model/config.json", "fold-1/predictions/rec5.txt"]
)
def test_a_timeline_never_replaces_a_runs_file(actline, tmp_path, name):
    run = shutil.copytree(next(STORED.glob("runs/sweep/runs/*")), tmp_path / "run")
    before = (run / name).read_bytes()
    actline("segment", run, NEW, "-o", run / name).assert_refused("belongs to a model or a run")
    assert (run / name).read_bytes() == before


def test_a_timeline_may_lie_beside_a_model_but_not_replace_its_config(actline, tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model")
    actline("segment", model, NEW, "-o", model / "config.json").assert_refused("belongs to a model")
    for path in (model / "new.json", tmp_path / "config.json"):
        path.write_text("old")
        actline("segment", model, NEW, "-o", path)
        assert "segments" in path.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "cpu:"], "no device"),
        (["--device", "cpu:00"], "no device"),
        (["--fps", "0"], "--fps must be"),
        (["--to", "elan"], "Add -o"),
        (["-o", "a" * 300 + ".csv"], "too long"),
    ],
)
def test_a_bad_flag_of_segment(actline, flags, words):
    actline("segment", MODEL, NEW, *flags).assert_refused(words)


def test_a_fold_with_more_digits_than_python_reads(actline, tmp_path):
    data, fold = shutil.copytree(STORED / "data", tmp_path / "data"), ["--fold", "9" * 5000]
    actline("evaluate", MODEL, data, *fold).assert_refused("--fold")
    actline("train", "segment", data, "-o", tmp_path / "run", *fold).assert_refused("--fold")


CALLS = {
    "no device 'None'": lambda: Segmenter(device=None),
    "unknown setting 1": lambda: Segmenter(model_options={1: 2}),
    "no decoder 3": lambda: load(MODEL).predict(NEW, decoder=3),
    "`fps` must be .* not '2'": lambda: load(MODEL).predict(NEW, fps="2"),
    "`fps` must be .* not 1e-320": lambda: Watcher(load(STORED / "models/joined"), fps=1e-320),
    "fold must be a whole number": lambda: load(STORED / "runs/segment", fold="1"),
    "`observe` must be": lambda: load(STORED / "runs/forecast", observe=20),
    "takes an nn.Module": lambda: load(STORED / "models/own", network="mstcn"),
    "Leave out network=": lambda: load(STORED / "models/planner", network=torch.nn.ReLU()),
    "number must be a whole number": lambda: Dataset.open(STORED / "data").fold("1"),
    "use Dataset.open": lambda: Dataset(STORED / "data"),
    "a Timeline first": lambda: write_timeline("a.csv", Timeline()),
}


@pytest.mark.parametrize("words", CALLS)
def test_a_wrong_call(words):
    with pytest.raises(InputError, match=words):
        CALLS[words]()


def test_a_device_may_be_torchs_own():
    assert load(MODEL, device=torch.device("cpu")).predict(NEW) == load(MODEL).predict(NEW)


def test_a_class_named_twice_would_give_a_model_that_cannot_be_loaded(tmp_path):
    torch.save(load(MODEL).network.state_dict(), tmp_path / "epoch-1.model")
    with pytest.raises(InputError, match="'a' twice"):
        Segmenter.from_checkpoint(tmp_path / "epoch-1.model", ["a", "b", "a", "c"])
