"""What a Python program may do without a second thought."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import actline
from actline import Dataset, Forecaster, InputError, Recording, Segment, Segmenter, Tag
from helpers import CLASSES, TINY_PLANNER, TINY_TCN, dataset_of, kitchen, write_dataset


def trained(data, seed=0):
    segmenter = Segmenter("mstcn", model_options=TINY_TCN, epochs=4, learning_rate=0.03, seed=seed)
    return segmenter.fit(data, progress=False)


@pytest.mark.slow
def test_refitting_a_segmenter_leaves_a_forecaster_that_holds_it_alone():
    data = dataset_of(kitchen())
    segmenter = trained(data)
    forecaster = Forecaster(segmenter=segmenter, model_options=TINY_PLANNER, epochs=1).fit(data)
    before = forecaster.predict(data[0], at=15, horizon=5)
    segmenter.fit(dataset_of({k: (x, y[::-1]) for k, (x, y) in kitchen(seed=1).items()}))
    assert segmenter.predict(data[0]) != forecaster.segmenter.predict(data[0])
    assert forecaster.predict(data[0], at=15, horizon=5) == before


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    write_dataset(home / "data")
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    trained(Dataset.open("~/data", fps=2)).save("~/m")
    timeline = actline.load("~/m").predict("~/data/features/rec0.npy")
    actline.write_timeline(timeline, "~/steps.csv")
    assert actline.read_timeline("~/steps.csv") == timeline
    assert Recording("a", "~/data/features/rec0.npy", labels=timeline, fps=2).features.shape[1] == 6
    assert sorted(path.name for path in home.iterdir()) == ["data", "m", "steps.csv"]
    assert list(elsewhere.iterdir()) == []


def test_files_are_still_found_from_another_working_directory(tmp_path, monkeypatch):
    made = kitchen()
    write_dataset(tmp_path / "data", made)
    monkeypatch.chdir(tmp_path)
    dataset = Dataset.open("data")
    recording = Recording("a", "data/features/rec0.npy", labels=made["rec0"][1])
    monkeypatch.chdir(tmp_path / "data")
    for features in (dataset["rec0"].features, recording.features):
        np.testing.assert_array_equal(features, made["rec0"][0])


@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
def test_integer_labels_are_classes_in_numeric_order(container):
    data = Dataset([Recording("a", labels=container([10, 10, -1, 2, 0]))])
    assert data.classes == ("0", "2", "10")
    assert data[0].frame_labels(data.classes).tolist() == [2, 2, -1, 1, 0]
    assert (Segment(0, 1, 3).label, Tag(0, np.int64(3)).label) == ("3", "3")


def test_integer_labels_are_positions_among_named_classes():
    named = kitchen()
    numbered = {name: (x, [CLASSES.index(label) for label in y]) for name, (x, y) in named.items()}
    a, b = (trained(dataset_of(made, classes=CLASSES)) for made in (named, numbered))
    assert a.predict(named["rec0"][0]) == b.predict(named["rec0"][0])
    with pytest.raises(InputError, match="label 3, but the 3 classes are numbered 0 to 2"):
        dataset_of(numbered, classes=CLASSES[:3])
    with pytest.raises(InputError, match=r"text or an integer, not 0\.5"):
        Recording("a", labels=[0.5])


def test_integers_also_name_the_background_the_tail_and_the_classes_to_count_by(caplog):
    recording = Recording("a", labels=[0, 0, 2], fps=1)
    assert Dataset([recording], background=[0], tail=[2]).background == ("0",)
    assert Dataset([recording], classes=["idle", "b", "c"], background=[0]).background == ("idle",)
    assert recording.frame_labels([0, 1, 2]).tolist() == [0, 0, 2]
    assert caplog.messages == []
    Dataset([Recording("a", labels=recording.timeline, fps=1)], classes=["idle", "b", "c"])
    assert "0, 2 are taken as classes of their own" in caplog.text


def test_a_dataset_contains_its_recordings_and_their_ids():
    data = dataset_of(kitchen(3))
    assert ["rec0" in data, data[0] in data] == [True, True]
    assert ["rec0" in data[1:], data[0] in data[1:], "cut" in data] == [False, False, False]


def test_a_model_that_follows_from_another_choice_is_announced(caplog):
    Segmenter(), Segmenter("ensemble", decoder="viterbi"), Forecaster()
    assert caplog.messages == []
    assert Segmenter(decoder="viterbi").settings["model"] == "mstcn"
    assert Forecaster(supervision="full").settings["model"] == "lstm"
    assert ["mstcn" in caplog.messages[0], "lstm" in caplog.messages[1]] == [True, True]


@pytest.mark.slow
def test_seeded_fits_in_threads_give_the_weights_that_they_give_alone():
    data = dataset_of(kitchen())

    def weights(seed):
        return torch.cat([p.flatten() for p in trained(data, seed).network.parameters()])

    with ThreadPoolExecutor(3) as threads:
        together = list(threads.map(weights, range(3)))
    assert all(torch.equal(found, weights(seed)) for seed, found in enumerate(together))
