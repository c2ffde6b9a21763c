"""What is trained on a GPU must learn there, and give the same answers on a CPU."""

import pytest
import torch

import actline
from actline import Forecaster, Segmenter
from helpers import TINY_FORECASTERS, TINY_MODELS, dataset_of, kitchen

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")


@pytest.mark.parametrize("model", TINY_MODELS)
def test_a_segmenter_moves_from_gpu_to_cpu(model, tmp_path):
    data = dataset_of(kitchen())
    trained = Segmenter(
        model,
        "cost-sensitive",
        epochs=20,
        learning_rate=0.01,
        model_options=TINY_MODELS[model],
        device="cuda",
    ).fit(data)
    assert trained.history[-1]["loss"] < trained.history[0]["loss"]
    trained.save(tmp_path / "model")
    moved = actline.load(tmp_path / "model", device="cpu")
    features = torch.tensor(data[0].features).T[None]
    with torch.no_grad():
        on_gpu, on_cpu = trained.network(features.cuda()), moved.network(features)
    torch.testing.assert_close(on_gpu.logits.cpu(), on_cpu.logits, atol=2e-2, rtol=1e-2)
    for decoder in ("argmax", "tau-norm", "ncm", "sncm", "viterbi"):
        labels = (m.predict_frames(data[0], decoder=decoder) for m in (trained, moved))
        assert sum(a != b for a, b in zip(*labels, strict=True)) <= 1


@pytest.mark.parametrize("model", [*TINY_FORECASTERS, "planner"])
def test_a_forecaster_moves_from_gpu_to_cpu(model, tmp_path):
    data = dataset_of(kitchen())
    trained = Forecaster(
        model,
        "weak-labels" if model == "planner" else "adaptive",
        full_fraction=0.5,
        epochs=5,
        model_options=TINY_FORECASTERS.get(model),
        device="cuda",
    ).fit(data)
    trained.save(tmp_path / "model")
    moved = actline.load(tmp_path / "model", device="cpu")
    on_gpu, on_cpu = (m.predict(data[0], at=6, horizon=5).segments[0] for m in (trained, moved))
    assert on_gpu.label == on_cpu.label
    assert on_gpu.probability == pytest.approx(on_cpu.probability, abs=1e-2)
