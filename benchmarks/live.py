"""The cost of a live update, early and late in a recording: `python -m benchmarks.live`.

The models have their default sizes and are trained briefly on synthetic features, whose
step changes every 20 frames. Every frame is a network step, which is the dearest case. The
recording's middle is fed in large pieces, which leaves the state that single frames would; the
frames on which the clock runs are fed one by one. Early and late are timed in turn.

It also runs on the source of an earlier release: put that first in PYTHONPATH.
"""

import argparse
import time

import numpy as np
import torch

from actline import Dataset, Forecaster, Recording, Segmenter, Watcher

N_CLASSES, STEP_FRAMES, TIMED_FRAMES = 20, 20, 500


def recording(n_frames: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    labels = rng.integers(N_CLASSES, size=n_frames // STEP_FRAMES).repeat(STEP_FRAMES)
    means = np.random.default_rng(0).normal(size=(N_CLASSES, width))
    return (means[labels] + rng.normal(size=(len(labels), width))).astype(np.float32), labels


def models(width: int, fps: float) -> dict[str, Segmenter | Forecaster]:
    made = (recording(600, width, seed) for seed in range(4))
    data = Dataset(
        [Recording(f"r{n}", x, labels=list(map(str, y)), fps=fps) for n, (x, y) in enumerate(made)]
    )
    dearest = {"pool": 1, "hop": 1, "distrust": 1, "radius": 64}
    common = {"causal": True, "epochs": 2, "device": "cpu"}
    default = Segmenter(**common, model_options=dearest).fit(data, progress=False)
    return {
        "default segmenter": default,
        "default forecaster": Forecaster(**common, segmenter=default).fit(data, progress=False),
        "MS-TCN": Segmenter("mstcn", **common).fit(data, progress=False),
    }


def after(model: Segmenter | Forecaster, features: np.ndarray, n_frames: int) -> Watcher:
    watcher = Watcher(model)
    for start in range(0, n_frames, len(features)):
        watcher._take(features[: n_frames - start])
    return watcher


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=1074, help="the default extractor's")
    parser.add_argument("--fps", type=float, default=5)
    options = parser.parse_args()
    features, _ = recording(2000, options.width, seed=9)
    print(f"{options.width} features at {options.fps:g} fps, {torch.get_num_threads()} threads")
    print(f"{'ms an update, median (99th percentile)':40}{'after 1 min':>14}{'after 8 h':>14}")
    for name, model in models(options.width, options.fps).items():
        watchers = [after(model, features, round(s * options.fps)) for s in (60, 8 * 3600)]
        times: list[list[float]] = [[], []]
        for row in features[:TIMED_FRAMES]:
            for watcher, own in zip(watchers, times, strict=True):
                started = time.perf_counter()
                watcher.feed(row)
                own.append(1000 * (time.perf_counter() - started))
        cells = (f"{np.median(own):.1f} ({np.percentile(own, 99):.1f})" for own in times)
        print(f"{name:40}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
