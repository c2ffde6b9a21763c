import sys

import lmdb
import numpy as np
import pytest

from actline import Dataset, InputError
from helpers import NOT_IN_SCORE, write_lines

LAST_FRAME = {"C1_rgb": 60, "C1_rgb2": 44}  # the second view ends before the labels do


@pytest.mark.slow
def test_the_real_labels_are_read_as_they_lie(actline, shared, tmp_path):
    root = shared / "data" / "assembly101"
    dataset = Dataset.open(root)
    train, test = dataset.fold(1)
    assert (len(train), len(test), len(dataset.classes), dataset.fps) == (393, 120, 202, 30)
    assert (dataset.classes[0], len(dataset.options.tail)) == ("inspect toy", 171)
    first = dataset[0].timeline[0]
    assert (first.start, round(first.end * 30), first.label) == (0, 3156 - 2833, "attach interior")

    run = actline("train", "forecast", root, "--model", "persist", "-o", tmp_path, "--json").json
    scored = actline(
        "score", root / "coarse_labels", tmp_path / "fold-1" / "forecasts.csv", "--json"
    )
    assert run["mean"].items() <= scored.json.items()


@pytest.fixture
def root(tmp_path):
    """Each stored frame holds its own number, and its sequence's."""
    root = tmp_path / "data"
    write_lines(root / "actions.csv", ["action_id,action_cls", "1,attach cabin", "0,inspect toy"])
    for name, side, start in (("assembly_s1", "train", 0), ("disassebly_s10", "val", 7)):
        lines = [f"{start:09}\t000000020\tattach cabin\t", "000000020\t000000050\tinspect toy\t"]
        write_lines(root / "coarse_labels" / f"{name}.txt", lines)
        listed = name.replace("disassebly", "disassembly")
        write_lines(root / "coarse_splits" / f"{side}_coarse_assembly.txt", [f"{listed}.txt\t\tx"])
    (root / "TSM_features").mkdir()
    for view, last in LAST_FRAME.items():
        with lmdb.open(str(root / "TSM_features" / view)) as db, db.begin(write=True) as store:
            for sequence in (1, 10):
                for frame in range(1, last + 1):
                    key = f"s{sequence}/{view}/{view}_{frame:010}.jpg"
                    store.put(key.encode(), np.float32([frame, sequence, 0]).tobytes())
    return root


def test_each_view_is_a_recording_aligned_with_its_labels(root, caplog):
    train, test = Dataset.open(root).fold(1)
    assert [r.id for r in test] == ["disassebly_s10@C1_rgb", "disassebly_s10@C1_rgb2"]
    assert test[0].features[:, :2].tolist() == [[frame, 10] for frame in range(7, 50)]
    assert test[1].frame_labels(test.classes).tolist() == [1] * 13 + [0] * 25
    assert train[0].features[:3, 0].tolist() == [1, 1, 2]
    assert "outlast the features of 2 views" in caplog.text


def test_a_segmenter_trains_on_it(actline, tiny, root, tmp_path):
    run = actline("train", "segment", root, *tiny["segment"], "-o", tmp_path / "run", "--json").json
    scored = actline("score", root, tmp_path / "run" / "fold-1" / "predictions", "--json")
    expected = {key: run["mean"][key] for key in run["mean"].keys() - NOT_IN_SCORE}
    assert expected.items() <= scored.json.items()


def test_without_the_extra_the_message_says_how_to_install_it(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(InputError, match=r'pip install "\.\[lmdb\]"'):
        Dataset.open(root)


def test_a_database_that_is_cut_short_is_refused(root):
    path = root / "TSM_features" / "C1_rgb" / "data.mdb"
    path.write_bytes(path.read_bytes()[:-4096])
    with pytest.raises(InputError, match="cut short"):
        Dataset.open(root)


def test_a_bad_label_line_is_named(root):
    write_lines(root / "coarse_labels" / "assembly_s1.txt", ["0\t9\tinspect toy", "5\t20\tx"])
    with pytest.raises(InputError, match=r"assembly_s1\.txt, line 2"):
        Dataset.open(root)
