"""Which recordings `evaluate` scores, and what it calls them."""

import torch

from actline import load
from helpers import write_dataset


def test_a_model_that_knows_no_training_set_gets_a_fold_only_from_split_files(
    actline, tiny, tmp_path
):
    split, plain = (
        write_dataset(tmp_path / "split"),
        write_dataset(tmp_path / "plain", splits=False),
    )
    trained = actline("train", "segment", split, *tiny["segment"], "--json", "-o", tmp_path / "run")
    torch.save(load(tmp_path / "run").network.state_dict(), tmp_path / "w.model")
    model = tmp_path / "imported"
    actline("import", tmp_path / "w.model", "--mapping", split / "mapping.txt", "-o", model)

    found = actline("evaluate", model, split, "--fold", 1, "--json").json["folds"]["1"]
    assert found["accuracy"] == trained.json["folds"]["1"]["accuracy"]
    actline("evaluate", model, split, "--fold", 3).assert_refused("no split files for fold 3")
    actline("evaluate", model, plain, "--fold", 1).assert_refused("leave out --fold")
    whole = actline("evaluate", model, plain, "--json")
    assert list(whole.json["folds"]) == ["all"] and "every recording is scored" in whole.err
