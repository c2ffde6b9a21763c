"""What users stored with a release opens, whole, and gives what it gave. See store.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from actline.training.tensors import read_tensors
from promises import store_spliced, store_tables
from promises.store import TRAINING, printed

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/expected.json"))
CASES = [
    pytest.param(folder, command, expected, id=f"{folder.name}: {command}")
    for folder in FOLDERS
    for command, expected in json.loads((folder / "expected.json").read_text()).items()
    if "runs/interrupted" not in command
]


def assert_holds(found, expected, where="the output"):
    """A later release may print more keys, and another processor rounds differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index, value in enumerate(expected):
            assert_holds(found[index], value, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-3, abs=2e-3), where
    else:
        assert found == expected, where


@pytest.fixture
def in_a_copy(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "copy"))
    monkeypatch.setenv("ACTLINE_CACHE", "cache")


def test_the_first_format_is_kept():
    assert "format-1" in [folder.name for folder in FOLDERS]


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize(("folder", "command", "expected"), CASES)
def test_a_command_prints_what_it_did(command, expected):
    assert_holds(printed(command), expected)


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_an_interrupted_run_resumes(folder, capsys):
    """Its scores aren't promised, since they depend on how dropout draws its random numbers."""
    command = f"{TRAINING} runs/interrupted"
    expected = json.loads((folder / "expected.json").read_text())[command]
    [checkpoint] = Path("runs/interrupted").rglob("segmenter.safetensors")
    done = json.loads(read_tensors(checkpoint)[1]["history"])
    results = printed(command)
    assert f"resuming after epoch {len(done)} of 12" in capsys.readouterr().err
    epochs = json.loads(Path("runs/interrupted/fold-1/history.json").read_text())["epochs"]
    assert len(epochs) == 12 and epochs[: len(done)] == done
    assert epochs[-1]["loss"] < done[-1]["loss"]
    assert_holds(results["baseline"], expected["baseline"])
    assert results["mean"]["accuracy"] > results["baseline"]["mean"]["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lstm", "planner"])
def test_an_interrupted_forecaster_ends_as_under_its_own_release(model, tmp_path, monkeypatch):
    """`finished.json` holds what release 0.1.0 gave without the interruption."""
    stored = Path(__file__).parent / "stored"
    monkeypatch.chdir(shutil.copytree(stored / "interrupted-forecasters", tmp_path / "copy"))
    shutil.copytree(stored / "format-1" / "data", "data")
    finished = json.loads(Path("finished.json").read_text())
    [command] = [command for command in finished if command.endswith(model)]
    assert_holds(printed(command), finished[command]["results"])
    [history] = Path(model).rglob("history.json")
    losses = [epoch["loss"] for epoch in json.loads(history.read_text())["epochs"]]
    assert_holds(losses, finished[command]["losses"])


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_the_cache_is_still_found_and_extraction_still_agrees_with_it(monkeypatch):
    stored = sorted(Path("cache").rglob("*.npy"))
    cached = printed("extract footage --json")["recordings"]
    assert sorted(Path(r["features"]).resolve() for r in cached) == [p.resolve() for p in stored]

    monkeypatch.setenv("ACTLINE_CACHE", "empty")
    for old, new in zip(cached, printed("extract footage --json")["recordings"], strict=True):
        np.testing.assert_allclose(np.load(new["features"]), np.load(old["features"]), atol=0.02)


@pytest.mark.parametrize(
    ("folder", "command", "expected"),
    [
        pytest.param(path.parent, command, expected, id=f"{path.parent.name}: {command}")
        for path in sorted(Path(__file__).parent.glob("stored/*/predicted.json"))
        for command, expected in json.loads(path.read_text()).items()
    ],
)
def test_a_model_reads_tables_as_it_was_trained_to(folder, command, expected, monkeypatch):
    """The models of `plain-tables` read a clock, a label or raw poses, as release 0.1.0 did."""
    monkeypatch.chdir(folder)
    assert_holds(store_tables.printed(*command.split()), expected)


def test_a_spliced_model_gives_its_labels_confidence_and_unfamiliar_stretches(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "stored" / "spliced")
    for command, expected in json.loads(Path(store_spliced.PRINTED).read_text()).items():
        assert_holds(printed(command), expected)
