"""Writes a labelling page's folder, a run from tags and one with `--init`, with what they give.

    PYTHONPATH=tests python tests/promises/store_labelling.py tests/promises/stored/NAME

Run it into a new folder. An older folder is never rewritten.
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from actline import Segment, Timeline, write_timeline
from actline.app.rounds import Rounds
from actline.app.server import Page
from helpers import TINY_MODELS, TINY_PLANNER, kitchen, write_lines
from promises.store import printed

PRINTED, SHOWN = "printed.json", "shown.json"
FROM_TAGS = "train segment tagged --config page/models/segment.toml --json -o runs/tags"
GOING_ON = "train segment page --init runs/tags --json -o runs/init"


@contextlib.contextmanager
def open_page(root):
    """Gives a function that asks the server as the page does."""
    page = Page(Path(root).resolve())

    def ask(call, **body):
        answer = page.app.test_client().post(f"/api/{call}?token={page.token}", json=body).json
        assert "problem" not in answer, answer
        return answer["result"]

    with contextlib.closing(page):
        yield ask


def wait_for(ask, job):
    while (found := ask("state")[job])["state"] == "running":
        time.sleep(0.1)
    assert found["state"] == "done", found


def train_round(ask):
    ask("train")
    wait_for(ask, "training")


def shown(root):
    """What the page shows of a folder. No process is started to rank its recordings."""
    with mock.patch.object(Rounds, "_follow_up"), open_page(root) as ask:
        while (state := ask("state"))["unread"]:
            pass
        recordings = {}
        for one in state["recordings"]:
            opened = ask("open", name=one["id"])
            kept = {key: opened[key] for key in ("steps", "tags", "duration", "source")}
            recordings[one["id"]] = kept | {"state": one["state"]}
    kept = {key: state[key] for key in ("steps", "pause", "faults", "rounds")}
    return kept | {"model": Path(state["model"]).name, "recordings": recordings}


def _write_features(root, made):
    """Gives each recording's steps."""
    (root / "features").mkdir(parents=True)
    for name, (features, _) in made.items():
        np.save(root / "features" / f"{name}.npy", features.T)
    timelines = {name: Timeline.from_frames(labels, 2) for name, (_, labels) in made.items()}
    return {name: [(s.start, s.end, s.label) for s in own] for name, own in timelines.items()}


def _tag(steps):
    return [((start + end) / 2, label) for start, end, label in steps]


def _label_on_the_page():
    root = Path("page")
    steps = _write_features(root, kitchen(7))
    for task, options in (("segment", TINY_MODELS["spliced"]), ("forecast", TINY_PLANNER)):
        lines = [f"model_options.{name} = {value}" for name, value in options.items()]
        write_lines(root / "models" / f"{task}.toml", ["epochs = 4", *lines])
    theirs = Timeline([Segment(0, steps["rec3"][-1][1], "cut")])
    write_timeline(theirs, root / "annotations" / "rec3.srt")

    with open_page(root) as ask:

        def save(name, steps=(), tags=()):
            opened = ask("open", name=name)
            kept = {key: opened[key] for key in ("version", "duration")}
            ask("save", name=name, steps=steps, tags=tags, **kept)

        ask("settings", changes={"fps": 2})
        ask("add-steps", names=["serve", "mix", "wash up"])
        save("rec0", tags=_tag(steps["rec0"]))
        save("rec1", steps["rec1"][1:2], _tag(steps["rec1"][2:]))
        save("rec2", steps["rec2"])
        save("rec3", steps["rec3"])
        train_round(ask)
        save("rec4", steps["rec4"])
        train_round(ask)
        wait_for(ask, "forecaster")
        ask("rename-step", old="mix", new="stir")
    shutil.rmtree(root / "models" / "round-1-forecast", ignore_errors=True)
    yield "stats page --json"
    yield "segment page/models/round-2 page/features/rec6.npy --json"
    yield "forecast page/models/round-2-forecast page/features/rec6.npy --at 8 --horizon 10 --json"
    yield "report page/models/round-2 -o round.html --json"


def _train_from_tags():
    steps = _write_features(Path("tagged"), kitchen(5))
    rows = [
        f"{name},{at},{label.replace('mix', 'stir')}"
        for name in [*steps][:-1]  # the last has no label
        for at, label in _tag(steps[name])
    ]
    write_lines(Path("tagged/tags.csv"), ["recording,time,label", *rows])
    write_lines(Path("tagged/actline.toml"), ["fps = 2"])
    for run, data, command in (("runs/tags", "tagged", FROM_TAGS), ("runs/init", "page", GOING_ON)):
        printed(command)
        yield f"evaluate {run} {data} --fold 1 --json"
        yield f"segment {run} page/features/rec6.npy --json"
    yield "score page/annotations/rec2.csv runs/tags/pseudo-labels/rec2.csv --fps 2 --json"


def store(folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as cache, contextlib.chdir(folder):
        os.environ["ACTLINE_CACHE"] = cache
        commands = [*_label_on_the_page(), *_train_from_tags()]
        for path in [*Path().rglob("*.lock"), *Path().rglob("report.html")]:
            path.unlink()
        for path in Path().rglob("*.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))

        with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            found = {SHOWN: shown("page"), PRINTED: {c: printed(c) for c in commands}}
        for name, document in found.items():
            Path(name).write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]).resolve())
