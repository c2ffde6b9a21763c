import numpy as np
import pytest

from actline import Dataset, Recording
from helpers import TINY_MODELS, write_lines

STEPS = ["pick", "place", "screw", "check"]
FPS = 10


def make_work(n, seed=0, *, steps=STEPS, cycles=3, pauses=0.0, noise=1.0):
    """id -> (features, labels): cycles of the steps, each with its own look and length."""
    rng, names = np.random.default_rng(seed), [*STEPS, "wipe", "background"]
    looks = 3 * np.eye(12)[: len(names)]
    made = {}
    for index in range(n):
        labels = []
        for step in steps * cycles:
            labels += [step] * int(rng.integers(8, 30))
            labels += ["background"] * int(rng.integers(8, 30)) * (rng.random() < pauses)
        clean = looks[[names.index(label) for label in labels]]
        features = clean + noise * rng.normal(size=clean.shape)
        made[f"take{seed}-{index}"] = features.astype(np.float32), labels
    return made


@pytest.fixture(scope="session")
def work():
    return make_work


@pytest.fixture(scope="session")
def in_memory():
    return lambda made: Dataset(Recording(k, x, labels=y, fps=FPS) for k, (x, y) in made.items())


@pytest.fixture(scope="session")
def write_work():
    def write(root, made, *, timelines=(), tagged=()):
        """Adds recordings to a folder. Those at neither list of positions stay unlabelled."""
        (root / "features").mkdir(parents=True, exist_ok=True)
        write_lines(root / "actline.toml", [f"fps = {FPS}"])
        rng, tags = np.random.default_rng(0), root / "tags.csv"
        rows = tags.read_text().splitlines() if tags.exists() else ["recording,time,label"]
        for index, (name, (features, labels)) in enumerate(made.items()):
            np.save(root / "features" / f"{name}.npy", features)
            if index in timelines:
                write_lines(root / "groundTruth" / f"{name}.txt", labels)
            for step in Recording(name, labels=labels, fps=FPS).timeline if index in tagged else ():
                rows.append(f"{name},{rng.uniform(step.start, step.end):.3f},{step.label}")
        if rows[1:]:
            write_lines(tags, rows)
        return root

    return write


@pytest.fixture(scope="session")
def small():
    """Settings of the default model that train in a moment."""
    return {"epochs": 1, "model_options": TINY_MODELS["spliced"] | {"width": 16}}


@pytest.fixture(scope="session")
def small_flags(tmp_path_factory, small):
    options = (f"{name} = {value}" for name, value in small["model_options"].items())
    path = tmp_path_factory.mktemp("config") / "small.toml"
    return "--config", write_lines(path, ["epochs = 1", "[model_options]", *options])
