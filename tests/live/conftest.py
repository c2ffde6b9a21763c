import pytest

from clips import write_video_dataset
from helpers import TINY_MODELS, write_dataset, write_lines


def _trained(actline, task, data, *flags):
    run = data.parent / task
    result = actline("train", task, data, "-o", run, "--causal", "--fold", "none", *flags)
    assert result.status == 0, result.err
    return run


def _small(folder):
    options = (f"{name} = {value}" for name, value in TINY_MODELS["ensemble"].items())
    lines = ["epochs = 2", "learning_rate = 0.02", "[model_options]", *options]
    return "--config", write_lines(folder / "small.toml", lines)


@pytest.fixture(scope="package")
def forecaster(actline, tmp_path_factory):
    data = tmp_path_factory.mktemp("live") / "data"
    write_dataset(data)
    return _trained(actline, "forecast", data, "--fps", 2, "--epochs", 1)


@pytest.fixture(scope="package")
def of_videos(actline, tmp_path_factory):
    data = write_video_dataset(tmp_path_factory.mktemp("live") / "data", 3)
    return _trained(actline, "segment", data, "--sample-fps", 5, *_small(data.parent))
