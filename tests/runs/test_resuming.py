"""Training that is cut off anywhere ends, when run again, exactly as it would have."""

import json
import signal
import subprocess
import sys

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from actline.training import loop
from helpers import TINY_LSTM, TINY_MODELS, TINY_PLANNER, write_dataset, write_lines

METHODS = {
    name: ("segment", ["--model", name, "--loss", "cost-sensitive"], options)
    for name, options in TINY_MODELS.items()
} | {
    name: (
        "forecast",
        ["--model", "lstm", "--supervision", name, "--full-fraction", 0.5],
        TINY_LSTM,
    )
    for name in ("linear", "adaptive")
}
METHODS["planner"] = ("forecast", ["--inputs", "labels", "--full-fraction", 0.7], TINY_PLANNER)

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


def command_for(method, folder):
    task, flags, options = METHODS[method]
    lines = ["epochs = 3", "[model_options]", *(f"{k} = {v}" for k, v in options.items())]
    config, data = write_lines(folder / "config.toml", lines), write_dataset(folder / "data")
    return ["train", task, data, *flags, "--config", config, "--fold", "all", "-o"]


def contents(run):
    """Weights, multipliers (in the history), predictions and scores. The report names its run."""
    files = [path for path in run.rglob("[!.]*") if path.is_file() and path.name != "report.html"]
    return {str(path.relative_to(run)): path.read_bytes() for path in files}


@pytest.mark.parametrize("method", METHODS)
def test_cut_off_between_updates(actline, tmp_path, monkeypatch, method):
    monkeypatch.setattr(loop, "_TRAINING_PER_CHECKPOINT_TIME", 0)
    command, updates, limit = command_for(method, tmp_path), [], None

    def after_update(*_):
        updates.append(1)
        if len(updates) == limit:
            raise Killed

    with register_optimizer_step_post_hook(after_update):
        assert actline(*command, tmp_path / "whole").status == 0
        needed, stops = len(updates), 0
        # Cut off again and again, each time a little more than an epoch further on.
        limit = {"ensemble": 70, "planner": 70, "linear": 5, "adaptive": 5}.get(method, 8)
        for _ in range(needed):
            updates.clear()
            try:
                assert actline(*command, tmp_path / "cut").status == 0
                break
            except Killed:
                stops += 1
    assert 1 <= stops < needed
    assert contents(tmp_path / "cut") == contents(tmp_path / "whole")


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
