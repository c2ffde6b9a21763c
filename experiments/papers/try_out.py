"""Tries every row of the sweep files beside it, on synthetic data of the real layout and width.

    python experiments/papers/try_out.py [FILE.toml ...]

A row keeps its network's size, and gets one epoch, fold, seed and draw. This shows that it runs;
its scores mean nothing. A file is named TABLES-DATASET-FEATURES.toml, which says what to generate.
The largest sweeps keep about 6 GB in the temporary folder while they run.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from actline.cli.main import main as actline

SWEEPS = sorted(Path(__file__).parent.glob("*.toml"))
N_CLASSES = {"breakfast": 48, "50salads": 19, "assembly101": 202}
N_FOLDS = {"breakfast": 4, "50salads": 5, "assembly101": 1}
WIDTHS = {"i3d": 2048, "fisher": 64, "tsm": 2048}
N_RECORDINGS, N_SEGMENTS = 5, 8


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def synthetic_recording(
    patterns: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Labels (T,) and features (T, D), from a pattern (C, D) for each class."""
    steps = rng.choice(len(patterns), N_SEGMENTS, replace=False)
    labels = np.repeat(steps, rng.integers(8, 20, N_SEGMENTS))
    features = patterns[labels] + rng.random((len(labels), patterns.shape[1]))
    return labels, features.astype(np.float32)


def write_ground_truth_layout(
    folder: Path, classes: list[str], patterns: np.ndarray, n_folds: int, *, as_text: bool
) -> None:
    """Breakfast's and 50 Salads', with I3D arrays or with Fisher vectors as text."""
    rng, names = np.random.default_rng(1), [f"synthetic-{i}" for i in range(N_RECORDINGS)]
    write_lines(folder / "mapping.txt", (f"{i} {name}" for i, name in enumerate(classes)))
    (folder / "features").mkdir()
    for name in names:
        labels, features = synthetic_recording(patterns, rng)
        write_lines(folder / "groundTruth" / f"{name}.txt", (classes[i] for i in labels))
        if as_text:
            numbered = np.column_stack([np.arange(1, len(labels) + 1), features])
            np.savetxt(folder / "features" / f"{name}.txt", numbered, fmt="%g")
        else:
            np.save(folder / "features" / f"{name}.npy", np.ascontiguousarray(features.T))
    for fold, tested in enumerate(names[:n_folds], 1):
        for side, own in (("train", [n for n in names if n != tested]), ("test", [tested])):
            write_lines(folder / "splits" / f"{side}.split{fold}.bundle", (f"{n}.txt" for n in own))


def write_assembly101_layout(folder: Path, classes: list[str], patterns: np.ndarray) -> None:
    """Two sequences, each a disassembly and then an assembly, seen from two views."""
    import lmdb

    rng, sequences = np.random.default_rng(1), {}
    actions = (f"{i},{name}" for i, name in enumerate(classes))
    write_lines(folder / "actions.csv", ["action_id,action_cls", *actions])
    write_lines(folder / "tail_actions.txt", classes[31:])
    for side in ("train", "val"):
        sequence, frames = f"synthetic-{side}", [patterns[:10]]  # labels start after the video
        for task in ("disassembly", "assembly"):
            labels, features = synthetic_recording(patterns, rng)
            offset, name = sum(map(len, frames)), f"{task}_{sequence}.txt"
            starts = np.flatnonzero(np.diff(labels, prepend=-1))
            spans = zip(starts, [*starts[1:], len(labels)], strict=True)
            lines = (f"{offset + a:09}\t{offset + b:09}\t{classes[labels[a]]}\t" for a, b in spans)
            write_lines(folder / "coarse_labels" / name, lines)
            write_lines(folder / "coarse_splits" / f"{side}_coarse_{task}.txt", [f"{name}\t\t-"])
            frames.append(features)
        sequences[sequence] = np.concatenate(frames).astype(np.float32)

    # As in the real data, a view may end before the labels do.
    for view, n_missing in (("C10095_rgb", 0), ("C10115_rgb", 5)):
        place = folder / "TSM_features" / view
        place.mkdir(parents=True)
        with lmdb.open(str(place), map_size=2**26) as store, store.begin(write=True) as writing:
            for sequence, features in sequences.items():
                for frame in range(1, len(features) - n_missing):
                    key = f"{sequence}/{view}/{view}_{frame:010}.jpg"
                    writing.put(key.encode(), features[frame].tobytes())


def write_synthetic_data(sweep: Path, folder: Path) -> Path:
    """The dataset that `sweep` expects, in small."""
    _, dataset, features = sweep.stem.split("-")
    named = read(sweep)["settings"].get("tail", [])  # a tail class must be in the data
    classes = [*named, *(f"step_{i}" for i in range(N_CLASSES[dataset] - len(named)))]
    patterns = np.random.default_rng(0).random((len(classes), WIDTHS[features]))
    if dataset == "assembly101":
        write_assembly101_layout(folder, classes, patterns)
    else:
        as_text = features == "fisher"
        write_ground_truth_layout(folder, classes, patterns, N_FOLDS[dataset], as_text=as_text)
    return folder


def read(sweep: Path) -> dict[str, Any]:
    return tomllib.loads(sweep.read_text(encoding="utf-8"))


def as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value)


def write_shortened(sweep: Path, path: Path) -> Path:
    """A copy of `sweep` with one epoch, fold, seed and draw."""
    document = read(sweep) | {"folds": [1], "seeds": [0]}
    if "draws" in document:
        document["draws"] = [0]
    for settings in (document["settings"], *document.get("rows", ())):
        settings["epochs"] = 1
    write_lines(path, (f"{key} = {as_toml(value)}" for key, value in document.items()))
    return path


def try_out(sweep: Path) -> bool:
    """Whether every row ran. Prints a line, and after a failure all that the sweep said."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        data = write_synthetic_data(sweep, folder / "data")
        shortened = write_shortened(sweep, folder / sweep.name)
        arguments = ["sweep", shortened, "--data", data, "-o", folder / "runs"]
        with contextlib.redirect_stdout(io.StringIO()) as said, contextlib.redirect_stderr(said):
            status = actline([str(argument) for argument in arguments])
    if status:
        print(said.getvalue(), file=sys.stderr)
    seconds = time.monotonic() - started
    print(f"{'FAILED' if status else 'ran':6}  {sweep.name} ({seconds:.0f} s)", flush=True)
    return status == 0


if __name__ == "__main__":
    outcomes = [try_out(sweep) for sweep in [Path(name) for name in sys.argv[1:]] or SWEEPS]
    sys.exit(not all(outcomes))
