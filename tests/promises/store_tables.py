"""Writes tiny models of feature tables, poses and streams, with what `segment` then prints.

    PYTHONPATH=tests python tests/promises/store_tables.py tests/promises/stored/NAME CASE...

Run it when the way in which such files become features changes, into a new folder.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np

from actline import Dataset, Segmenter
from actline.cli.main import main

N_ROWS = 40
HEADS = {
    "epoch": ["epoch (ms),a,b,c,d,e,label"],
    "no-header": [],
    "deeplabcut": ["scorer" + ",s" * 6, "bodyparts" + ",nose" * 3 + ",tail" * 3],
    "sleap": ["track,frame_idx,nose.x,nose.y,nose.score,tail.x,tail.y,tail.score"],
    "pairs": ["time," + ",".join(f"p{n}" for n in range(24))],
    "streams": ["time,a,b"],
}
HEADS["deeplabcut"].append("coords" + ",x,y,likelihood" * 2)
OPTIONS = {"pairs": {"poses": "2x4x2+1"}, "streams": {"streams": "fast,slow"}}


def _rows(case, rng):
    steps = np.arange(N_ROWS) // 10 % 2
    values = (rng.random((N_ROWS, 24)) + 0.4 * steps[:, None] * (np.arange(24) % 2)).round(2)
    for n, (step, own) in enumerate(zip(steps, values, strict=True)):
        yield {
            "epoch": [1714557603000 + 100 * n, *own[:5], step],
            "no-header": [n / 10, *own[:3]],
            "deeplabcut": [n, *own[:6]],
            "sleap": ["track_0", n, *own[:6]],
            "pairs": [n / 10, *own],
            "streams": [round(n / 10 + 0.04 * own[2], 3), *own[:2]],
        }[case]


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def printed(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main([*words, "--json"]) == 0, words
    document = json.loads(out.getvalue())
    return document["accuracy"] if words[0] == "evaluate" else document["recordings"][0]["segments"]


def store(cases):
    expected, rng = {}, np.random.default_rng(0)
    for case in cases:
        for name in ("a", "b"):
            rows = [",".join(map(str, row)) for row in _rows(case, rng)]
            parts = {"fast/": rows, "slow/": rows[::3]} if case == "streams" else {"": rows}
            for folder, own in parts.items():
                _write(Path(f"{case}/features/{folder}{name}.csv"), [*HEADS[case], *own])
            steps = (f"{n},{n + 1},{'ab'[n % 2]}" for n in range(4))
            _write(Path(f"{case}/annotations/{name}.csv"), ["start,end,label", *steps])
        sizes = {"n_stages": 1, "n_layers": 1, "width": 4}
        model = Segmenter("mstcn", model_options=sizes, epochs=12, learning_rate=0.02)
        model.fit(Dataset.open(case, fps=10, **OPTIONS.get(case, {}))[:1], progress=False)
        model.save(f"{case}/model")
        new = sorted(path.as_posix() for path in Path(case, "features").rglob("b.csv"))
        for words in (["segment", f"{case}/model", *new], ["evaluate", f"{case}/model", case]):
            expected[" ".join(words)] = printed(*words)
    _write(Path("predicted.json"), [json.dumps(expected, indent=1)])


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        store(sys.argv[2:])
