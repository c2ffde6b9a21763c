"""A small synthetic dataset with a long tail: people making tea, now and then with extras."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actline.files import make_folder, write_bytes, write_text
from actline.formats.saving import write_timeline
from actline.timeline import BACKGROUND, Timeline
from actline.video.extractors import BUILTIN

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


# --- The tea dataset as small videos: seen from above, a hand works at one thing after another.


_VIDEO_FPS = 2 * FPS
_ROWS, _COLUMNS = 48, 64
_THING_RADIUS, _HAND_RADIUS = 4, 5


def write_synthetic_videos(folder: Path, n_train: int = 32, n_test: int = 8) -> None:
    rng = np.random.default_rng(0)
    colours = rng.uniform(20, 200, (len(CLASSES), 3))
    make_folder(folder / "videos")
    for name in write_split(folder, n_train, n_test):
        labels = draw_labels(rng)
        write_labels(folder, name, labels)
        _encode(_pictures(labels, colours, rng), folder / "videos" / f"{name}.mp4")
    settings = f'extractor = "{BUILTIN}"\nsample_fps = {FPS}\nfps = {FPS}\n'
    write_text(folder / "actline.toml", settings)


def _pictures(
    labels: Sequence[str], colours: NDArray[np.float64], rng: np.random.Generator
) -> Iterator[NDArray[np.uint8]]:
    """Each step has its thing on the table. Light and layout differ from video to video."""
    grid = np.indices((_ROWS, _COLUMNS)).transpose(1, 2, 0)
    places = np.array([(9 + 15 * (n // 4), 9 + 15 * (n % 4)) for n in range(len(CLASSES))])
    places = places + rng.uniform(-2, 2, places.shape)

    def disc(centre: NDArray[np.float64], radius: int) -> NDArray[np.bool_]:
        return ((grid - centre) ** 2).sum(axis=-1) < radius**2

    table = np.full((_ROWS, _COLUMNS, 3), (110.0, 85.0, 60.0))
    for place, colour in zip(places[1:], colours[1:], strict=True):  # the first is the hand's rest
        table[disc(place, _THING_RADIUS)] = colour
    light = rng.uniform(0.8, 1.1)
    table, hand = (light * table).astype(np.uint8), places[0]
    for label in np.repeat(labels, _VIDEO_FPS // FPS):
        hand = hand + 0.6 * (places[CLASSES.index(label)] - hand) + rng.normal(0, 2, 2)
        picture = table.copy()
        picture[disc(hand, _HAND_RADIUS)] = light * np.array([225, 185, 160])
        yield picture


def _encode(pictures: Iterator[NDArray[np.uint8]], path: Path) -> None:
    import av

    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("h264", _VIDEO_FPS, {"preset": "ultrafast", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = _ROWS, _COLUMNS
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
