"""Writes what users store, tiny and synthetic, with what each command then prints.

    PYTHONPATH=tests python tests/promises/store.py tests/promises/stored/NAME

Run it when a format's version is raised, into a new folder. An older folder is never rewritten.
"""

import contextlib
import io
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from torch import nn

from actline import Dataset, Forecaster, Segmenter, load
from actline.cli.main import main
from actline.segment.registry import LOSSES
from actline.training import loop
from clips import write_video_dataset
from helpers import (
    TINY_FORECASTERS,
    TINY_MODELS,
    TINY_PLANNER,
    TINY_TCN,
    kitchen,
    write_dataset,
    write_lines,
)

NEW = "data/features/rec5.npy"
TRAINING = "train segment data --model mstcn --config tiny.toml --json -o"


def own_network():
    return nn.Conv1d(6, 4, kernel_size=3, padding=1)


def printed(command):
    """What a command prints as JSON. `own MODEL` stands for Python that loads one's own module."""
    words = shlex.split(command)
    if words[0] == "own":
        return load(words[1], network=own_network()).predict_frames(NEW)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(words) == 0, command
    if words[0] == "watch":
        return [json.loads(line) for line in out.getvalue().splitlines()[::10]]
    document = json.loads(out.getvalue())
    document.pop("verdict", None)  # a report's wording may improve
    return document


def _models():
    train, _ = Dataset.open("data").fold(1)
    quick = {"epochs": 20, "learning_rate": 0.02}

    def saved(name, model):
        model.fit(train, progress=False).save(f"models/{name}")
        return model

    for name, options in TINY_MODELS.items():
        saved(name, Segmenter(name, "cost-sensitive", model_options=options, **quick))
        yield f"segment models/{name} {NEW} --json"
    for decoder in ("argmax", "tau-norm", "ncm", "viterbi"):
        yield f"segment models/mstcn {NEW} --decoder {decoder} --json"
    for name in ("mstcn", "ensemble"):
        options = TINY_MODELS[name]
        causal = saved(
            f"causal-{name}", Segmenter(name, causal=True, model_options=options, **quick)
        )
        yield f"watch models/causal-{name} {NEW}"
    saved("own", Segmenter(own_network(), **quick))
    yield "own models/own"

    forecasters = {
        "persist": Forecaster("persist", inputs="labels"),
        "planner": Forecaster(inputs="labels", model_options=TINY_PLANNER, **quick),
        "joined": Forecaster(segmenter=causal, causal=True, model_options=TINY_PLANNER, **quick),
    }
    for name, options in TINY_FORECASTERS.items():
        weak = {"full_fraction": 0.5, "model_options": options, "epochs": 4}
        forecasters[name] = Forecaster(name, "adaptive", **weak)
    for name, forecaster in forecasters.items():
        saved(name, forecaster)
        source = "data/groundTruth/rec5.txt" if name in ("persist", "planner") else NEW
        yield f"forecast models/{name} {source} --at 8 --horizon 10 --json"
    yield f"watch models/joined {NEW}"


def _runs():
    options = [f"model_options.{name} = {value}" for name, value in TINY_TCN.items()]
    settings = ['loss = "cost-sensitive"', "epochs = 12", "learning_rate = 0.02", *options]
    write_lines(Path("tiny.toml"), settings)
    write_lines(Path("planner.toml"), [f"model_options.{k} = {v}" for k, v in TINY_PLANNER.items()])
    forecasting = "train forecast data --inputs labels --epochs 4 --config planner.toml --json -o"
    for run, command in (("runs/segment", TRAINING), ("runs/forecast", forecasting)):
        printed(f"{command} {run}")
        yield f"evaluate {run} data --json"
        yield f"report {run} -o {run}.html --json"
        yield f"{command} {run} --fold 2"  # a run can be added to
    yield "score data runs/segment/fold-1/predictions --json"
    yield "score data runs/forecast/fold-1/forecasts.csv --json"

    def save_and_stop(*arguments, save=loop.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(loop, "save_checkpoint", save_and_stop):
        assert main(shlex.split(f"{TRAINING} runs/interrupted")) == 1
    yield f"{TRAINING} runs/interrupted"

    sweep = ["format_version = 1", 'data = "data"', "folds = [1]", "[settings]", 'model = "mstcn"']
    write_lines(Path("sweep.toml"), [*sweep, *settings])
    printed("sweep sweep.toml -o runs/sweep --json")
    yield "sweep sweep.toml -o runs/sweep --dry-run --json"  # nothing is trained twice

    # A run's name is a digest of its settings, which a new setting must not change.
    grids = {
        "segment": {"model": [*TINY_MODELS], "loss": [*LOSSES]},
        "forecast": {"model": ["planner", *TINY_FORECASTERS]},
    }
    for task, grid in grids.items():
        axes = [f"{name} = {json.dumps(values)}" for name, values in grid.items()]
        lines = [f'task = "{task}"', 'data = "data"', "folds = [1]", "[grid]", *axes]
        write_lines(Path(f"every-{task}.toml"), lines)
        yield f"sweep every-{task}.toml -o runs/sweep --dry-run --json"


def _videos():
    write_video_dataset(Path("footage"), 2)
    printed("extract footage -o extracted --json")
    segmenter = Segmenter("mstcn", model_options=TINY_TCN, epochs=30, learning_rate=0.01)
    segmenter.fit(Dataset.open("footage"), progress=False).save("models/video")
    yield "segment models/video footage/videos/v1.mp4 --json"
    yield "segment models/video extracted/v1.npy --json"


def store(folder):
    folder.mkdir(parents=True)
    os.environ["ACTLINE_CACHE"] = "cache"
    with contextlib.chdir(folder):
        write_dataset(Path("data"), kitchen(6))
        write_lines(Path("data/actline.toml"), ["format_version = 1", "fps = 2", 'tail = ["mix"]'])
        commands = [*_models(), *_runs(), *_videos()]
        shutil.rmtree(next(Path("cache").glob("*/digests")))  # they hold for one machine only
        for path in [*Path().rglob("*.lock"), *Path().rglob("report.html")]:
            path.unlink()
        for path in Path().rglob("run.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))

    expected = {}
    for command in commands:
        with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            expected[command] = printed(command)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]).resolve())
