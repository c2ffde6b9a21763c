"""Whole commands that should start at once. Target: under 0.4 s.

Each is a fresh process, with bytecode compiled beforehand as after an installation. `score` reads
two synthetic label files. The last row is what it costs to import the libraries that `score` needs.
"""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import processes, synthetic


def rows(options: Namespace, folder: Path) -> Iterator[tuple[str, ...]]:
    rng = np.random.default_rng(0)
    labels = [synthetic.draw_labels(options.frames, rng) for _ in range(2)]
    files = sorted(synthetic.write_labels(folder / "labels", labels, synthetic.CLASSES).iterdir())
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    commands = {
        "actline --help": ("-m", "actline", "--help"),
        "actline score": ("-m", "actline", "score", *files),
        "numpy, and typer with one option": (
            *("-c", "import numpy, typer; typer.run(lambda n=1: None)"),
            *("--n", "2"),
        ),
    }
    yield "command", "least s", "median s"
    for name, command in commands.items():
        runs = range(1 + 2 * options.rounds)  # the first compiles
        _, *times = (processes.python(*command, **compiled).seconds for _ in runs)
        yield name, f"{min(times):.3f}", f"{statistics.median(times):.3f}"
