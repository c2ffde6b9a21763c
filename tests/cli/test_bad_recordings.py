"""`inspect` finds whatever training refuses, and one bad recording need not stop the rest."""

import shutil

import numpy as np
import pytest

from actline import Dataset, InputError, Segmenter
from helpers import TINY_TCN, kitchen, write_dataset, write_lines


def relabel(root, names, lines):
    for name in names:
        (root / f"groundTruth/{name}.txt").unlink()
        write_lines(root / f"annotations/{name}.csv", ["start,end,label", *lines])


OF_ONE_RECORDING = {
    "no features": lambda root: (root / "features/rec2.npy").unlink(),
    "cut short": lambda root: (root / "features/rec2.npy").write_text("x"),
    "NaN": lambda root: np.save(root / "features/rec2.npy", kitchen()["rec2"][0].T * np.nan),
    "other width": lambda root: np.save(root / "features/rec2.npy", kitchen()["rec2"][0].T[:5]),
    "other length": lambda root: np.save(root / "features/rec2.npy", np.ones((6, 200))),
    "labels too long": lambda root: relabel(root, ["rec2"], ["0,500,cut"]),
    "label not listed": lambda root: relabel(root, ["rec2"], ["0,5,fry"]),
    "unreadable labels": lambda root: relabel(root, ["rec2"], ["0,soon,cut"]),
    "labelled twice": lambda root: write_lines(root / "annotations/rec2.txt", ["cut"] * 3),
}
OF_THE_WHOLE = {
    "one class": lambda root: relabel(root, [f"rec{n}" for n in range(6)], ["0,5,cut"]),
    "nothing to test": lambda root: relabel(root, ["rec6", "rec7"], []),
    "no labels at all": lambda root: [shutil.rmtree(root / n) for n in ("groundTruth", "splits")],
    "only folders": lambda root: shutil.move(
        shutil.move(root / "features", root / "imu"), root / "features/imu"
    ),
}


@pytest.mark.parametrize("damage", OF_ONE_RECORDING | OF_THE_WHOLE)
def test_inspect_finds_what_training_refuses(actline, tiny, tmp_path, damage):
    data, flags = write_dataset(tmp_path / "data"), ["--fps", 2, "--gaps", "unlabelled"]
    (OF_ONE_RECORDING | OF_THE_WHOLE)[damage](data)
    refusal = actline("train", "segment", data, *flags, *tiny["segment"], "-o", tmp_path / "run")
    refusal.assert_refused()
    problems = actline("inspect", data, *flags, "--json").json["problems"]
    assert any(problem["severity"] == "error" for problem in problems)
    assert ("--skip-bad" in refusal.err) == (damage in OF_ONE_RECORDING)


@pytest.mark.parametrize("damage", OF_ONE_RECORDING)
def test_a_bad_recording_is_named_and_left_out(tmp_path, caplog, damage):
    OF_ONE_RECORDING[damage](write_dataset(tmp_path))
    dataset = Dataset.open(tmp_path, fps=2, skip_bad=True)
    assert "rec2 is left out" in caplog.text and dataset.check_features() == 6
    assert [r.id for r in dataset.fold(1)[0]] == ["rec0", "rec1", "rec3", "rec4", "rec5"]


def test_a_dataset_of_bad_recordings_alone_is_refused(tmp_path):
    relabel(write_dataset(tmp_path, kitchen(2), splits=False), ["rec0", "rec1"], ["0,500,cut"])
    with pytest.raises(InputError, match="Every recording"):
        Dataset.open(tmp_path, fps=2, skip_bad=True)


def test_segment_labels_the_other_files_first(actline, tmp_path):
    data = write_dataset(tmp_path / "data")
    model = Segmenter("mstcn", model_options=TINY_TCN, epochs=1)
    model.fit(Dataset.open(data, fps=2), progress=False).save(tmp_path / "model")
    OF_ONE_RECORDING["cut short"](data)
    result = actline("segment", tmp_path / "model", data / "features", "-o", tmp_path / "out")
    result.assert_refused("1 file could not be read", "rec2.npy")
    assert len(list((tmp_path / "out").iterdir())) == 7
