"""Scoring all of Breakfast against synthetic predictions. Target: under a second.

The target is for `score_segmentation` on labels in memory, as a run is scored. The last row adds
starting Python and reading two text files for each recording, from the page cache. Without the
dataset, synthetic labels of its size stand in. Each time is the least seen.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from actline import Dataset
from actline.metrics import score_segmentation
from benchmarks import processes, synthetic
from benchmarks.timing import seconds


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    rng, size = np.random.default_rng(0), options.scored_recordings
    if (options.breakfast / "groundTruth").is_dir():
        data = Dataset.open(options.breakfast)[:size]
        source, classes = "Breakfast", data.classes
        truth = [recording.frame_labels(classes) for recording in data]
    else:
        source, classes = "synthetic", synthetic.CLASSES
        truth = [synthetic.draw_labels(options.frames, rng) for _ in range(size)]
    sides = {"truth": truth, "predicted": [synthetic.mistaken(labels, rng) for labels in truth]}
    names = np.array(classes, dtype=object)
    named = [[names[labels].tolist() for labels in side] for side in sides.values()]
    folders = [synthetic.write_labels(folder / name, sides[name], classes) for name in sides]

    calls = {
        "class indices in memory": lambda: score_segmentation(*sides.values(), classes=classes),
        "class names in memory": lambda: score_segmentation(*named),
        "actline score, with reading": lambda: processes.actline("score", *folders),
    }
    yield f"{source}: {len(truth):,} recordings, {sum(map(len, truth)):,} frames", "seconds"
    for name, call in calls.items():
        yield name, f"{seconds([call], min(options.rounds, 2))[0]:.2f}"
