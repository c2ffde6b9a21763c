"""Compares a fresh fit with one that goes on from a model that lacked two of its recordings.

    python experiments/going_on.py DATA FOLD runs/going-on extractor=builtin

The time is the processor's, for `actline.train` without scoring or a report.
"""

import sys
import time
from pathlib import Path

import actline
from actline.data.folds import shuffle_names

SEEDS = (0, 1, 2)


def main(data: str, fold: str, output: str, *written: str) -> None:
    pairs = (option.split("=") for option in written)
    options = {name: float(value) if name.endswith("fps") else value for name, value in pairs}
    train, test = actline.Dataset.open(data, **options).fold(int(fold))
    fewer, runs = train.select(sorted(shuffle_names((r.id for r in train), 0)[2:])), Path(output)
    print("seed,fit,seconds,accuracy,F1@50")
    for seed in SEEDS:
        first = runs / f"first-{seed}"
        fits = {"first": (fewer, None), "init": (train, first), "fresh": (train, None)}
        for name, (recordings, init) in fits.items():
            run, started = runs / f"{name}-{seed}", time.process_time()
            settings = {"fold": "none", "seed": seed, "init": init}
            actline.train("segment", recordings, run, report=False, progress=False, **settings)
            seconds = time.process_time() - started
            scores = actline.evaluate(run, test, departures=False)
            accuracy, f1 = scores["accuracy"], scores["f1"]["50"]
            print(f"{seed},{name},{seconds:.1f},{accuracy:.1f},{f1:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
