"""A small synthetic dataset with a long tail: people making tea, now and then with extras."""

import io
from pathlib import Path

import numpy as np

from actline.files import write_bytes, write_text
from actline.formats import write_timeline
from actline.timeline import BACKGROUND, Timeline

FPS = 2

_WIDTH = 16
_NOISE = 1.5
# Each step's typical seconds, and the share of recordings that have it.
_STEPS = (
    (BACKGROUND, 4, 1.0),
    ("fill kettle", 10, 1.0),
    ("take cup", 6, 1.0),
    ("rinse cup", 4, 0.2),
    ("add teabag", 6, 1.0),
    ("pour water", 12, 1.0),
    ("add sugar", 3, 0.25),
    ("stir", 18, 1.0),
    ("add lemon", 3, 0.15),
    ("serve", 8, 1.0),
)
CLASSES = tuple(name for name, _, _ in _STEPS)


def write_synthetic_dataset(folder: Path, n_train: int = 32, n_test: int = 8) -> None:
    """Features are a pattern for each class, under noise that hides it in any single frame."""
    rng = np.random.default_rng(0)
    patterns = {name: rng.normal(size=_WIDTH) for name in CLASSES}
    for name in write_split(folder, n_train, n_test):
        labels = draw_labels(rng)
        features = np.stack([patterns[label] for label in labels])
        features += _NOISE * rng.normal(size=features.shape)
        buffer = io.BytesIO()
        np.save(buffer, features.astype(np.float32))
        write_bytes(folder / "features" / f"{name}.npy", buffer.getvalue())
        write_labels(folder, name, labels)
    write_text(folder / "actline.toml", f"fps = {FPS}\n")


def draw_labels(rng: np.random.Generator) -> list[str]:
    """One recording's label for each frame."""
    pace = rng.uniform(0.8, 1.25)
    return [
        label
        for label, seconds, share in _STEPS
        if rng.random() < share
        for _ in range(round(seconds * FPS * pace * rng.uniform(0.85, 1.15)))
    ]


def write_labels(folder: Path, name: str, labels: list[str]) -> None:
    write_timeline(Timeline.from_frames(labels, FPS), folder / "annotations" / f"{name}.csv")


def write_split(folder: Path, n_train: int, n_test: int) -> list[str]:
    """Gives the ids that it lists."""
    ids = [f"tea-{number:02}" for number in range(1, n_train + n_test + 1)]
    for side, names in (("train", ids[:n_train]), ("test", ids[n_train:])):
        write_text(folder / "splits" / f"{side}.split1.bundle", "".join(f"{n}\n" for n in names))
    return ids
