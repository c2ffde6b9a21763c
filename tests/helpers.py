"""Small synthetic datasets with known answers, and ways to compare models."""

import hashlib

import numpy as np

from actline import Dataset, Recording

TINY_TCN = {"n_stages": 2, "n_layers": 3, "width": 8}
TINY_MODELS = {
    "spliced": {"n_members": 2, "n_layers": 2, "width": 8},
    "ensemble": {"n_members": 2, "n_layers": 2, "width": 8},
    "mstcn": TINY_TCN,
    "asformer": {"n_decoders": 1, "n_layers": 3, "width": 8},
    "diffact": {
        "encoder_layers": 2,
        "encoder_width": 8,
        "condition_layers": [0, 1],
        "channel_dropout": 0.1,
        "temporal_dropout": 0.1,
        "encoder_dropout": 0.1,
        "decoder_layers": 2,
        "decoder_width": 8,
        "step_width": 8,
        "sampling_steps": 3,
        "boundary_sigma": 1,
        "median": 3,
    },
}
TINY_LSTM = {"width": 16, "n_snippets": 4}
TINY_PLANNER = {"n_members": 2, "width": 8}
TINY_FORECASTERS = {
    "lstm": TINY_LSTM,
    "one-shot": TINY_LSTM,
    "aggregates": {"width": 8, "coupling_width": 4, "decoder_width": 8, "max_features": 5},
}
NOT_IN_SCORE = {"departures", "confidence", "rare_transitions"}  # `train` and `evaluate` add them
CLASSES = ["background", "cut", "mix", "serve"]


def frames(*runs):
    """frames("a", 2, "b", 1) -> ["a", "a", "b"]."""
    return [label for label, n in zip(runs[::2], runs[1::2], strict=True) for _ in range(n)]


def features_for(labels, classes, rng, noise=0.3, width=6):
    """(T, width): each class's own axis, under noise."""
    clean = np.eye(width)[[classes.index(label) for label in labels]]
    return (clean + noise * rng.normal(size=clean.shape)).astype(np.float32)


def kitchen(n=8, seed=0):
    """id -> (features, labels), each with the four classes in order."""
    rng = np.random.default_rng(seed)
    made = {}
    for index in range(n):
        labels = [name for name in CLASSES for _ in range(rng.integers(8, 16))]
        made[f"rec{index}"] = features_for(labels, CLASSES, rng), labels
    return made


def dataset_of(made, fps=2.0, **options):
    return Dataset([Recording(k, x, labels=y, fps=fps) for k, (x, y) in made.items()], **options)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_dataset(root, made=None, *, mapping=True, splits=True):
    """The field's layout. Fold 1 tests on the last two recordings, and fold 2 on the first two."""
    made = made or kitchen()
    (root / "features").mkdir(parents=True)
    for name, (features, labels) in made.items():
        np.save(root / "features" / f"{name}.npy", features.T)
        write_lines(root / "groundTruth" / f"{name}.txt", labels)
    if mapping:
        write_lines(root / "mapping.txt", (f"{i} {name}" for i, name in enumerate(CLASSES)))
    if splits:
        files = [f"{name}.txt" for name in made]
        for number, test in ((1, files[-2:]), (2, files[:2])):
            train = [name for name in files if name not in test]
            write_lines(root / "splits" / f"train.split{number}.bundle", train)
            write_lines(root / "splits" / f"test.split{number}.bundle", test)
    return root


def weights_digest(folder):
    """Of every weights file under a model folder or a run."""
    files = sorted(folder.rglob("weights.safetensors"))
    assert files
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
