"""Writes a tiny model of the kind `spliced`, with what `segment` then prints.

    PYTHONPATH=tests python tests/promises/store_spliced.py tests/promises/stored/NAME

Run it into a new folder. An older folder is never rewritten.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

from actline import Segmenter
from helpers import TINY_MODELS, dataset_of, kitchen
from promises.store import printed

PRINTED = "printed.json"


def store(folder):
    folder.mkdir(parents=True)
    with contextlib.chdir(folder):
        features = np.concatenate([x for x, _ in kitchen(3, seed=1).values()])
        features[-40:] = 0  # an unfamiliar stretch
        np.save("new.npy", features)
        options = TINY_MODELS["spliced"] | {"hop": 1, "distrust": 0.8}
        segmenter = Segmenter("spliced", model_options=options)
        segmenter.fit(dataset_of(kitchen()), progress=False).save("offline")
        commands = ["segment offline new.npy --json"]
        Path(PRINTED).write_text(json.dumps({c: printed(c) for c in commands}, indent=1) + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]).resolve())
