"""Gives Breakfast's real, long-tailed labels synthetic features.

    python experiments/synthetic_breakfast.py BREAKFAST runs/synthetic-breakfast

It keeps fold 2, one camera of each performance, and every 15th frame. A frame's features are the
sum of its verb's and its object's pattern, so that rare classes resemble common ones, under noise
that lasts for a frame, a few seconds, a segment and a recording.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

import actline
from actline.timeline import runs

FOLD, STRIDE, WIDTH = 2, 15, 32


def one_camera(recordings: actline.Dataset) -> list[actline.Recording]:
    """Ids are person_camera_person_dish."""
    return list({recording.id.split("_", 2)[2]: recording for recording in recordings}.values())


def noise(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _, starts, ends = runs(labels)
    drift = gaussian_filter1d(rng.normal(size=(len(labels), WIDTH)), 3, axis=0)
    by_segment = np.repeat(rng.normal(size=(len(starts), WIDTH)), ends - starts, axis=0)
    by_frame, by_recording = rng.normal(size=drift.shape), rng.normal(size=WIDTH)
    return 2 * by_frame + 1.5 * drift / drift.std() + 1.25 * by_segment + by_recording


def main(source: Path, output: Path) -> None:
    rng, dataset = np.random.default_rng(0), actline.Dataset.open(source)
    classes = dataset.classes
    words = sorted({word for name in classes for word in name.split("_")})
    of_word = {word: rng.normal(size=WIDTH) for word in words}
    patterns = np.stack([sum(of_word[word] for word in name.split("_")) for name in classes])

    for folder in ("features", "groundTruth", "splits"):
        (output / folder).mkdir(parents=True, exist_ok=True)
    (output / "mapping.txt").write_text("".join(f"{i} {c}\n" for i, c in enumerate(classes)))
    for side, recordings in zip(("train", "test"), dataset.fold(FOLD), strict=True):
        kept = one_camera(recordings)
        (output / "splits" / f"{side}.split{FOLD}.bundle").write_text(
            "".join(f"{recording.id}.txt\n" for recording in kept)
        )
        for recording in kept:
            labels = recording.frame_labels(classes)[::STRIDE]
            features = (patterns[labels] + noise(labels, rng)) / 3  # about unit variance
            np.save(output / "features" / f"{recording.id}.npy", features.astype(np.float32))
            lines = "".join(f"{classes[label]}\n" for label in labels)
            (output / "groundTruth" / f"{recording.id}.txt").write_text(lines)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
