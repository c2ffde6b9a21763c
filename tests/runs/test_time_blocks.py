"""A dataset of one long recording is scored on blocks of its time."""

import numpy as np
import pytest

from helpers import CLASSES, dataset_of, kitchen, weights_digest, write_dataset


def one_recording(n_cycles):
    features, labels = zip(*kitchen(n_cycles).values(), strict=True)
    return {"day": (np.concatenate(features), [label for cycle in labels for label in cycle])}


@pytest.mark.parametrize(("n_cycles", "n_blocks"), [(1, 0), (3, 3), (12, 5)])
def test_each_frame_is_tested_once_and_never_trained_on_in_that_fold(n_cycles, n_blocks):
    dataset = dataset_of(one_recording(n_cycles)).with_time_blocks()
    assert len(dataset.folds) == n_blocks
    truth, tested = dataset[0].frame_labels(CLASSES), []
    for number in dataset.folds:
        train, test = (side[0].frame_labels(CLASSES) for side in dataset.fold(number))
        assert ((train >= 0) != (test >= 0)).all() and (np.maximum(train, test) == truth).all()
        tested += np.flatnonzero(test >= 0).tolist()
    assert tested == list(range(len(truth) if n_blocks else 0))


@pytest.mark.slow
def test_train_scores_a_block_whose_labels_it_never_saw(actline, tiny, tmp_path):
    made = one_recording(6)
    features, labels = made["day"]
    changed = {"day": (features, [labels[0], *labels[:20], *labels[21:]])}  # boundaries of block 1
    for name, recordings in (("a", made), ("b", changed)):
        data, run = (
            write_dataset(tmp_path / name, recordings, splits=False),
            tmp_path / f"{name}-run",
        )
        trained = actline("train", "segment", data, *tiny["segment"], "-o", run, "--json")
    assert "blocks of its time" in trained.err
    assert weights_digest(tmp_path / "a-run" / "fold-1") == weights_digest(run / "fold-1")
    assert weights_digest(tmp_path / "a-run" / "model") != weights_digest(run / "model")
    assert "Tested on 1 time block" in actline("report", run).out
    assert (
        actline("evaluate", run, data, "--fold", 1, "--json").json["mean"] == trained.json["mean"]
    )
    actline("evaluate", run, data).assert_refused("flatter")
