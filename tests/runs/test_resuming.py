"""Training that is cut off anywhere ends, when run again, exactly as it would have."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from actline.forecast.weakly_supervised import SUPERVISIONS
from actline.segment.segmenter import resolve_segmenter_settings
from actline.training import loop
from helpers import (
    TINY_FORECASTERS,
    TINY_MODELS,
    TINY_PLANNER,
    weights_digest,
    write_dataset,
    write_lines,
)

pytestmark = pytest.mark.slow


def segmenter(model, *flags):
    return "segment", ["--model", model, "--loss", "cost-sensitive", *flags], TINY_MODELS[model]


def paper(model, supervision):
    flags = ["--model", model, "--supervision", supervision, "--observe", 0.3]
    hidden = [] if supervision == "full" else ["--full-fraction", 0.5]
    return "forecast", [*flags, *hidden], TINY_FORECASTERS[model]


def planner(*flags):
    return "forecast", ["--observe", 0.3, *flags], TINY_PLANNER


METHODS = {
    **{name: segmenter(name) for name in TINY_MODELS},
    **{f"causal {name}": segmenter(name, "--causal") for name in ("spliced", "mstcn")},
    **{f"lstm, {name}": paper("lstm", name) for name in SUPERVISIONS},
    **{f"{name}, adaptive": paper(name, "adaptive") for name in TINY_FORECASTERS},
    "planner on labels": planner("--inputs", "labels", "--full-fraction", 0.7),
    "planner with a segmenter": planner(),
    "causal planner": planner("--causal"),
}

# Runs actline, and dies without any clean-up at the n-th time that a file is put in place.
KILLED_AT_A_RENAME = """
import os, signal, sys
from actline.cli.main import main
left = int(sys.argv[1])
def count(event, arguments):
    global left
    left -= event == "os.rename" and ".partial" in str(arguments[0])
    if left == 0:
        left = -1
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main(sys.argv[2:])
"""


class Killed(BaseException):
    pass


def command_for(method, folder, folds="all"):
    task, flags, options = METHODS[method]
    # The recipes' epochs are long, however small the data.
    epochs = (
        2 if any(word in method for word in ("spliced", "ensemble", "planner", "segmenter")) else 3
    )
    lines = [f"epochs = {epochs}", "[model_options]", *(f"{k} = {v}" for k, v in options.items())]
    config, data = write_lines(folder / "config.toml", lines), write_dataset(folder / "data")
    return ["train", task, data, *flags, "--fps", 2, "--config", config, "--fold", folds, "-o"]


def contents(run):
    """Weights, multipliers (in the history), predictions and scores. The report names its run."""
    files = [path for path in run.rglob("[!.]*") if path.is_file() and path.name != "report.html"]
    return {str(path.relative_to(run)): path.read_bytes() for path in files}


@pytest.fixture
def every_epoch_saved(monkeypatch):
    monkeypatch.setattr(loop, "_TRAINING_PER_CHECKPOINT_TIME", 0)


@pytest.fixture
def quick(monkeypatch):
    def tiny(given, where):
        return resolve_segmenter_settings(given | {"model_options": TINY_MODELS["ensemble"]}, where)

    monkeypatch.setattr("actline.forecast.fitting.resolve_segmenter_settings", tiny)
    monkeypatch.setattr("actline.reports.run_report.report_on_training", lambda run: None)


@pytest.mark.parametrize("method", METHODS)
def test_cut_off_in_every_epoch_of_every_phase(
    actline, tmp_path, monkeypatch, every_epoch_saved, quick, method
):
    command, begun, run_epoch = command_for(method, tmp_path, 1), [], loop.Trainer._epoch

    def noting(trainer, phase, epoch, *rest):
        begun.append((phase.name, epoch))
        return run_epoch(trainer, phase, epoch, *rest)

    def die_unless_this_epoch_is_repeated(*_):
        if begun.count(begun[-1]) == 1:
            raise Killed

    monkeypatch.setattr(loop.Trainer, "_epoch", noting)
    assert actline(*command, tmp_path / "whole").status == 0
    epochs = begun.copy()
    begun.clear()
    with register_optimizer_step_post_hook(die_unless_this_epoch_is_repeated):
        for _ in epochs:
            with pytest.raises(Killed):
                actline(*command, tmp_path / "cut")
        assert actline(*command, tmp_path / "cut").status == 0
    assert len(epochs) >= 2 and Counter(begun) == dict.fromkeys(epochs, 2)
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_in_the_middle_of_a_write(actline, tmp_path, monkeypatch, name):
    command, sync, writes = command_for("mstcn", tmp_path, 1), os.fsync, []

    def signalled(descriptor):
        writes.append(sync(descriptor))
        if len(writes) == 3:
            signal.raise_signal(getattr(signal, name))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    monkeypatch.setattr(os, "fsync", signalled)
    stopped = actline(*command, tmp_path / "cut")
    signal.signal(signal.SIGINT, before)
    assert stopped.status == 1
    assert stopped.err.endswith("\nStopped. Run the same command again to go on.\n")
    assert not list(tmp_path.rglob("*.partial"))
    assert "resuming" in actline(*command, tmp_path / "cut").err
    assert actline(*command, tmp_path / "whole").status == 0
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint(actline, tmp_path, every_epoch_saved):
    resource = pytest.importorskip("resource")
    command, limits = command_for("mstcn", tmp_path, 1), resource.getrlimit(resource.RLIMIT_FSIZE)
    checkpoint, saved = tmp_path / "cut/fold-1/checkpoints/segmenter.safetensors", []

    def fill_the_disk(*_):
        if checkpoint.exists():
            saved.append(checkpoint.read_bytes())
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))

    try:
        with register_optimizer_step_post_hook(fill_the_disk):
            full = actline(*command, tmp_path / "cut", "--tensorboard")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.status == 1 and full.err.splitlines()[-1] == (
        f"error: {checkpoint} can't be written: {os.strerror(errno.EFBIG)}. "
        "Make room, and run the same command again to go on."
    )
    assert checkpoint.read_bytes() == saved[0] and not list(tmp_path.rglob("*.partial"))
    assert "resuming after epoch 1" in actline(*command, tmp_path / "cut").err
    assert actline(*command, tmp_path / "whole").status == 0
    assert weights_digest(tmp_path / "cut") == weights_digest(tmp_path / "whole")


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_while_writing_files(actline, tmp_path):
    command = [str(part) for part in command_for("mstcn", tmp_path)]
    assert actline(*command, tmp_path / "whole").status == 0
    for renames in (1, 7, 8):
        arguments = [KILLED_AT_A_RENAME, str(renames), *command, tmp_path / "cut"]
        killed = subprocess.run([sys.executable, "-c", *arguments], capture_output=True)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert actline(*command, tmp_path / "cut").status == 0
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")
    assert not list((tmp_path / "cut").rglob("*.partial"))
    history = json.loads((tmp_path / "cut" / "fold-1" / "history.json").read_text())
    assert any(multiplier for *_, multiplier in history["epochs"][-1]["transitions"])


@pytest.mark.parametrize("method", ["lstm, adaptive", "planner with a segmenter"])
def test_a_forecaster_goes_on_from_what_a_kill_leaves(
    actline, tmp_path, monkeypatch, quick, method
):
    """A copy of the run at some moment is what SIGKILL would leave, without a process to start."""
    command, whole, copies = command_for(method, tmp_path, 1), tmp_path / "whole", []
    command = [*command[:-1], "--observe", "0.2,0.3", "--epochs", 1, "-o"]

    def copying(rename, source, target):
        if source.is_dir() or target.parent.name == "shared":
            copies.append(shutil.copytree(whole, tmp_path / f"cut-{len(copies)}"))
        return rename(source, target)

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            rename = getattr(Path, name)
            patch.setattr(Path, name, lambda *paths, rename=rename: copying(rename, *paths))
        assert actline(*command, whole).status == 0
    assert len(copies) >= 2
    for copy in copies:
        assert list(copy.rglob("*.partial")) and actline(*command, copy).status == 0
        assert contents(copy) == contents(whole) and not list(copy.rglob("*.partial"))
