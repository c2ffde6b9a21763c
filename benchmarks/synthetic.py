"""Synthetic labels and features, shaped like Breakfast's and laid out as the field's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

FPS = 15
CLASSES = [f"step_{number:02}" for number in range(48)]

_MEAN_SEGMENT_FRAMES = 320
_LEAST_SEGMENTS = 7
_NOISE_FRAMES = 4096


def draw_labels(n_frames: int, rng: np.random.Generator) -> np.ndarray:
    """(T,): segments of uneven lengths, from classes with a long tail."""
    n_segments = max(n_frames // _MEAN_SEGMENT_FRAMES, _LEAST_SEGMENTS)
    shares = 1 / np.arange(3, len(CLASSES) + 3)
    classes = rng.choice(len(CLASSES), n_segments, p=shares / shares.sum())
    lengths = rng.gamma(3, size=n_segments)
    return classes.repeat(rng.multinomial(n_frames, lengths / lengths.sum()))


def mistaken(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A prediction that is late, and has a false segment every 200 frames."""
    predicted = np.roll(labels, 20)
    for start in rng.integers(len(labels), size=len(labels) // 200):
        predicted[start : start + 15] = rng.integers(labels.max() + 1)
    return predicted


def write_labels(folder: Path, recordings: Iterable[np.ndarray], classes: Sequence[str]) -> Path:
    folder.mkdir(parents=True)
    lines = np.array([f"{name}\n" for name in classes], dtype=object)
    for number, labels in enumerate(recordings):
        (folder / f"{_name(number)}.txt").write_text("".join(lines[labels]), encoding="utf-8")
    return folder


class Extractor:
    """Features are a faint pattern for each class, under noise.

    Drawing gigabytes of noise would take minutes, so stretches of one sample are used again.
    """

    def __init__(self, width: int) -> None:
        self._rng = np.random.default_rng(0)
        self._patterns = 0.1 * self._rng.standard_normal((width, len(CLASSES)), np.float32)
        self._noise = self._rng.standard_normal((width, 2 * _NOISE_FRAMES), np.float32)

    def write(self, path: Path, labels: np.ndarray) -> Path:
        """(D, T) float32, a few channels at a time."""
        shape = len(self._noise), len(labels)
        starts = self._rng.integers(_NOISE_FRAMES, size=len(labels) // _NOISE_FRAMES + 1)
        with path.open("wb") as file:
            header = {"descr": self._noise.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for first in range(0, shape[0], 32):
                channels = slice(first, first + 32)
                block = self._patterns[channels].take(labels, axis=1)
                for index, start in enumerate(starts):
                    piece = block[:, index * _NOISE_FRAMES : (index + 1) * _NOISE_FRAMES]
                    piece += self._noise[channels, start : start + piece.shape[1]]
                file.write(block.data)
        return path


def write_dataset(folder: Path, n_recordings: int, n_frames: int, width: int) -> Path:
    rng, extractor = np.random.default_rng(0), Extractor(width)
    recordings = [draw_labels(n_frames, rng) for _ in range(n_recordings)]
    write_labels(folder / "groundTruth", recordings, CLASSES)
    (folder / "features").mkdir()
    for number, labels in enumerate(recordings):
        extractor.write(folder / "features" / f"{_name(number)}.npy", labels)
    (folder / "mapping.txt").write_text("".join(f"{i} {c}\n" for i, c in enumerate(CLASSES)))
    (folder / "actline.toml").write_text(f"fps = {FPS}\n")
    return folder


def _name(number: int) -> str:
    return f"synthetic-{number:05}"
