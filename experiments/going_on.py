"""Compares a fresh fit with one that goes on from a model that lacked two of its recordings.

    python experiments/going_on.py DATA FOLD runs/going-on extractor=builtin

The time is the processor's, for `actline.train` without scoring or a report.
"""

import itertools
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
    for seed, name in itertools.product(SEEDS, ("first", "init", "fresh")):
        run, started = runs / f"{name}-{seed}", time.process_time()
        actline.train(
            "segment",
            fewer if name == "first" else train,
            run,
            fold="none",
            seed=seed,
            init=runs / f"first-{seed}" if name == "init" else None,
            report=False,
            progress=False,
        )
        seconds = time.process_time() - started
        scores = actline.evaluate(run, test, departures=False)
        print(f"{seed},{name},{seconds:.1f},{scores['accuracy']:.1f},{scores['f1']['50']:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
