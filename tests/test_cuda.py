"""What is trained on a GPU must learn there, and give the same answers on a CPU."""

import numpy as np
import pytest
import torch

import actline
from actline import Forecaster, Segmenter, Watcher
from actline.devices import training_precision
from actline.segment.mstcn import multi_stage_loss
from actline.segment.registry import LOSSES, MODELS
from actline.training.loop import Trainer, run_update
from actline.video.extractors import Extraction
from actline.video.pipeline import Pipeline
from actline.video.probe import probe
from clips import wandering, write_clip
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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("model", TINY_MODELS)
def test_autocast_stays_near_float32(model, dtype):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported():
        pytest.skip("this GPU has no bfloat16")
    torch.manual_seed(0)
    network = MODELS[model].network(6, 4, **TINY_MODELS[model]).cuda().eval()
    features, labels = torch.randn(1, 6, 150).cuda(), torch.arange(150)[None].cuda() // 40
    loss = LOSSES["cost-sensitive"](labels, 4).cuda()

    def outcome(mixed):
        with torch.autocast("cuda", dtype, enabled=mixed):
            logits = network(features).logits
            value = multi_stage_loss(logits, labels, loss)
        assert value.dtype == torch.float32
        grads = torch.autograd.grad(256 * value, [*network.parameters()], materialize_grads=True)
        return logits.float(), torch.cat([grad.flatten() for grad in grads])

    for found, expected, share in zip(outcome(True), outcome(False), (0.04, 0.15), strict=True):
        assert 0 < (found - expected).norm() < share * expected.norm()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("model", "options"),
    [*TINY_MODELS.items(), ("diffact", TINY_MODELS["diffact"] | {"soft_label_sigma": 1.4})],
)
def test_no_training_step_waits_for_the_gpu(model, options, loss, monkeypatch):
    def steps(trainer, phase):
        phase.state.train()
        precision = training_precision(trainer.device)
        batches = phase.batches(0, np.random.default_rng(0))[:8]
        try:
            for batch in batches:
                run_update(phase, phase.fetch(batch) if phase.fetch else batch, 1e-3, precision)
                torch.cuda.set_sync_debug_mode("error")  # the first step may set things up
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return [{"steps": len(batches)}]

    monkeypatch.setattr(Trainer, "run", steps)
    segmenter = Segmenter(model, loss, batch_size=1, model_options=options, device="cuda")
    assert segmenter.fit(dataset_of(kitchen())).history == [{"steps": 8}]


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


def test_a_causal_model_watches_alike_on_gpu_and_cpu(tmp_path):
    data = dataset_of(kitchen())
    options = {"causal": True, "epochs": 5, "device": "cuda"}
    segmenter = Segmenter(**options, model_options=TINY_MODELS["spliced"]).fit(data)
    Forecaster(**options, segmenter=segmenter).fit(data).save(tmp_path / "model")
    watchers = [Watcher(actline.load(tmp_path / "model", device=name)) for name in ("cuda", "cpu")]
    on_gpu, on_cpu = ([w.feed(row).label for row in data[0].features] for w in watchers)
    assert len(set(on_gpu)) > 1
    assert sum(a != b for a, b in zip(on_gpu, on_cpu, strict=True)) <= 1


@pytest.mark.parametrize("detail", ["fast", "full"])
def test_a_gpu_extracts_nearly_the_features_of_a_cpu(detail, tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**sizes, image_size=32, patch_size=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 32}')
    video = probe(write_clip(tmp_path / "a.mkv", wandering(70), codec="ffv1"))
    extraction = Extraction(extractor=str(tmp_path), sample_fps=5, detail=detail)
    on_gpu, on_cpu = (
        np.concatenate(list(Pipeline(extraction, name).rows(video, 0, video.n_frames(5))))[:, :128]
        for name in ("cuda", "cpu")
    )
    assert np.mean((on_gpu - on_cpu) ** 2) < 0.01 * on_cpu.var(axis=0).mean()
