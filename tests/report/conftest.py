import numpy as np
import pytest

from helpers import features_for, write_dataset
from made_runs import AWKWARD


@pytest.fixture(scope="package")
def awkward(tmp_path_factory):
    """A dataset whose labels mean something in HTML, JavaScript, spreadsheets or LaTeX."""
    rng, classes, made = np.random.default_rng(0), ["background", *AWKWARD], {}
    for index in range(8):
        labels = [name for name in classes for _ in range(rng.integers(8, 16))]
        made[f"rec{index}"] = features_for(labels, classes, rng), labels
    return write_dataset(tmp_path_factory.mktemp("awkward"), made, mapping=False)


@pytest.fixture(scope="package")
def trained(actline, tiny, awkward, tmp_path_factory):
    """A folder with a run of each kind, trained on two folds."""
    folder = tmp_path_factory.mktemp("trained")
    methods = {
        "segment": ["segment", *tiny["segment"], "--loss", "cost-sensitive"],
        "fractions": ["forecast", *tiny["forecast"], "--inputs", "labels", "--attention"],
        "clock": ["forecast", "--inputs", "labels", "--epochs", 1, "--length-unknown"],
    }
    for name, (task, *flags) in methods.items():
        flags += ["--fps", 1, "--fold", "all", "-o", folder / name]
        result = actline("train", task, awkward, *flags)
        assert result.status == 0 and "The report is in" in result.err, result.err
    return folder
