import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "from_true", "from_recognised"), [("breakfast", 49.4, 16.2), ("50salads", 20.4, 14.6)]
)
def test_persist(actline, shared, tmp_path, name, from_true, from_recognised):
    data, flags = shared / "data" / name, ["--fold", "all", "--json"]
    method = ["--model", "persist", "--inputs", "labels"]
    results = actline("train", "forecast", data, *method, *flags, "-o", tmp_path).json
    assert round(results["mean"]["moc_mean"], 1) == from_true
    noisy = actline("evaluate", tmp_path, data, "--observed-from", data / "recognised", *flags).json
    assert round(noisy["mean"]["moc_mean"], 1) == from_recognised


def test_both_papers_run_on_real_features(actline, shared, tiny, tmp_path):
    data = shared / "data" / "50salads-spatialcnn"
    features = data / "features" / "split2" / "rgb-01-1.npy"
    common = [data, "--fps", 3, "--fold", 2, "--json"]

    method = ["--loss", "cost-sensitive", "--decoder", "sncm", "--epochs", 4]
    run = tmp_path / "segment"
    results = actline("train", "segment", *common, *tiny["segment"], *method, "-o", run).json
    assert results["mean"]["accuracy"] > results["baseline"]["mean"]["accuracy"]
    assert len(actline("segment", run, features, "--json").json["recordings"][0]["segments"]) > 5

    method = ["--inputs", "features", "--supervision", "adaptive", "--full-fraction", 0.2]
    run = tmp_path / "forecast"
    assert actline("train", "forecast", *common, *tiny["forecast"], *method, "-o", run).status == 0
    forecast = actline("forecast", run, features, "--at", 90, "--horizon", 60, "--json").json
    assert (forecast["segments"][0]["start"], forecast["segments"][-1]["end"]) == (90, 150)
