"""Compares a fresh fit with one that goes on from a model that lacked two of its recordings.

    python experiments/going_on.py DATA FOLD runs/going-on extractor=builtin

The time is the processor's, for `actline.train` without scoring or a report.
"""

import sys
import time
from pathlib import Path

import actline
from actline.data.folds import shuffle_names


def main(data: str, fold: str, output: str, *written: str) -> None:
    pairs = (option.split("=") for option in written)
    options = {name: float(value) if name.endswith("fps") else value for name, value in pairs}
    train, test = actline.Dataset.open(data, **options).fold(int(fold))
    fewer, runs = train.select(sorted(shuffle_names((r.id for r in train), 0)[2:])), Path(output)
    fits = {"first": (fewer, None), "init": (train, runs / "first"), "fresh": (train, None)}
    print("fit,seconds,accuracy,F1@50")
    for name, (recordings, init) in fits.items():
        started = time.process_time()
        actline.train(
            "segment", recordings, runs / name, fold="none", init=init, report=False, progress=False
        )
        seconds = time.process_time() - started
        scores = actline.evaluate(runs / name, test, departures=False)
        print(f"{name},{seconds:.1f},{scores['accuracy']:.1f},{scores['f1']['50']:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
