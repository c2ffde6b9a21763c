"""Each fault gets one line and exit status 2, before any training and with nothing written."""

import filelock
import numpy as np
import pytest

from helpers import write_dataset, write_lines


def rewrite_features(root, name, change):
    path = root / "features" / f"{name}.npy"
    np.save(path, change(np.load(path)))


def with_nan(features):
    features[2, 5] = np.nan
    return features


def append(path, line):
    path.write_text(path.read_text() + line + "\n")


def replace_line(path, number, line):
    lines = path.read_text().splitlines()
    lines[number - 1] = line
    write_lines(path, lines)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:200])


# rec7 is a test recording of fold 1: its faults too must be found before training.
FAULTS = {
    "missing features": (lambda d: (d / "features/rec7.npy").unlink(), ["rec7.npy", "missing"]),
    "missing labels": (lambda d: (d / "groundTruth/rec7.txt").unlink(), ["rec7", "missing"]),
    "missing list": (lambda d: (d / "splits/test.split1.bundle").unlink(), ["test.split1.bundle"]),
    "unknown recording": (
        lambda d: append(d / "splits/train.split1.bundle", "rec99.txt"),
        ["train.split1.bundle, line 7", "rec99"],
    ),
    "cut features": (lambda d: cut_short(d / "features/rec7.npy"), ["rec7.npy", "cut short"]),
    "text as features": (lambda d: (d / "features/rec1.npy").write_text("1 2"), ["rec1.npy"]),
    "pickled features": (
        lambda d: np.save(d / "features/rec1.npy", np.array([{}]), allow_pickle=True),
        ["rec1.npy"],
    ),
    "binary labels": (
        lambda d: (d / "groundTruth/rec1.txt").write_bytes(b"\x00\x81\xff"),
        ["rec1.txt", "not a text file"],
    ),
    "empty labels": (lambda d: (d / "groundTruth/rec1.txt").write_text(""), ["rec1.txt", "empty"]),
    "unmapped label": (
        lambda d: replace_line(d / "groundTruth/rec7.txt", 3, "Cut"),
        ["rec7.txt, line 3", "'Cut'", "mapping.txt", "did you mean 'cut'"],
    ),
    "class mapped twice": (lambda d: append(d / "mapping.txt", "4 cut"), ["mapping.txt, line 5"]),
    "NaN": (lambda d: rewrite_features(d, "rec7", with_nan), ["rec7.npy", "NaN", "frame 5"]),
    "narrower": (
        lambda d: rewrite_features(d, "rec7", lambda x: x[:4]),
        ["rec7.npy", "4 wide", "6 wide"],
    ),
    "half the rate": (
        lambda d: rewrite_features(d, "rec0", lambda x: x[:, ::2]),
        ["rec0.npy has 25", "rec0.txt has 49", "frame rates"],
    ),
    "train and test": (
        lambda d: append(d / "splits/test.split1.bundle", "rec0.txt"),
        ["test.split1.bundle, line 3", "rec0", "both train and test"],
    ),
    "broken options": (lambda d: (d / "actline.toml").write_text("fps: 3"), ["actline.toml"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["segment", "forecast"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_dataset(actline, tiny, tmp_path, task, fault):
    damage, words = FAULTS[fault]
    damage(write_dataset(tmp_path / "data"))
    result = actline("train", task, tmp_path / "data", *tiny[task], "-o", tmp_path / "run")
    result.assert_refused(*words)
    assert len(result.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--fold", "7"], ["no fold 7", "1, 2"]),
        (["--fold", "some"], ["--fold"]),
        (["--loss", "hinge"], ["'hinge'", "focal"]),
        (["--epochs", "many"], ["--epochs"]),
        (["--fps", "0"], ["fps"]),
        (["--gaps", "none"], ["gaps", "unlabelled"]),
        (["--groups", "("], ["regular expression"]),
        (["--config", "nowhere.toml"], ["nowhere.toml"]),
        (["--lr", "1"], ["--lr", "--help"]),
    ],
)
def test_a_bad_flag(actline, tmp_path, flags, words):
    data = write_dataset(tmp_path / "data")
    actline("train", "segment", data, "-o", tmp_path / "run", *flags).assert_refused(*words)
    assert not (tmp_path / "run").exists()


def test_an_output_folder_that_is_taken(actline, tiny, tmp_path):
    data, run = write_dataset(tmp_path / "data"), tmp_path / "run"
    command = ["train", "segment", data, *tiny["segment"], "-o"]
    assert actline(*command, run).status == 0
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    actline(*command, run, "--seed", 1).assert_refused("another run", "seed was 0, not 1")
    actline("train", "forecast", data, "-o", run).assert_refused("another run")
    with filelock.FileLock(run / ".lock"):
        actline(*command, run).assert_refused("Another process")
    actline(*command, tmp_path).assert_refused("neither a run nor an empty folder")
    actline(*command, data / "features" / "run").assert_refused("never written to")
    rewrite_features(data, "rec0", lambda x: x + 1)
    actline(*command, run).assert_refused("another run", "data were different")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.slow
@pytest.mark.parametrize(("task", "more"), [("segment", []), ("forecast", ["--horizon", 5])])
def test_input_that_a_model_cannot_take(actline, tiny, tmp_path, task, more):
    data, run = write_dataset(tmp_path / "data"), tmp_path / "run"
    assert actline("train", task, data, *tiny[task], "--fps", 2, "-o", run).status == 0
    good = data / "features" / "rec0.npy"
    np.save(tmp_path / "wide.npy", np.zeros((9, 40)))
    np.save(tmp_path / "nan.npy", with_nan(np.zeros((6, 40))))

    actline(task, run, tmp_path / "wide.npy", *more).assert_refused("wide.npy", "(9, 40)", "6 wide")
    actline(task, run, tmp_path / "nan.npy", *more).assert_refused("nan.npy", "NaN")
    actline(task, run, tmp_path / "no.npy", *more).assert_refused("no.npy", "no such file")
    actline(task, run, data / "mapping.txt", *more).assert_refused("not a feature file")
    actline(task, run, good, "--fps", 30, *more).assert_refused("30 fps", "2 fps")
    actline(task, run, good, "--fold", 2, *more).assert_refused("fold 2")
    actline(task, data, good, *more).assert_refused("not a model or a run")
    for index in range(8):
        rewrite_features(data, f"rec{index}", lambda x: x[:5])
    actline("evaluate", run, data).assert_refused("6 wide")


def test_a_labelling_folder_given_as_a_model_points_to_its_rounds(actline, tmp_path):
    (tmp_path / "models" / "round-1").mkdir(parents=True)
    (tmp_path / "models" / "round-1" / "run.json").write_text("{}")
    actline("segment", tmp_path, "new.npy").assert_refused("Give one of the folders in")
