import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from actline import Forecaster, Segmenter, extras
from actline.data.metadata import UNKNOWN_END
from actline.onnx_export import PlannerGraph, SegmenterGraph
from helpers import CLASSES, TINY_LSTM, TINY_MODELS, TINY_PLANNER, dataset_of, kitchen

pytestmark = pytest.mark.slow

LENGTHS = (1, 83, 700)
EXAMPLE = Path(__file__).parents[1] / "examples" / "run_onnx.py"


def segmenter(model, causal=False, stride=1, **options):
    options = TINY_MODELS[model] | options
    made = Segmenter(model, causal=causal, stride=stride, epochs=1, model_options=options)
    return made.fit(dataset_of(kitchen(3)), progress=False)


def exported(actline, model, folder):
    model.save(folder / "model")
    files = actline("export", folder / "model", folder / "out.onnx", "--json").json["files"]
    return [onnxruntime.InferenceSession(file["path"]) for file in files]


def metadata(session):
    return {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("spliced", {"pool": 3, "hop": 2, "distrust": 0.5}),
        ("spliced", {"distrust": 0.5, "causal": True}),
        ("ensemble", {"pool": 3, "hop": 2, "distrust": 0.5}),
        ("ensemble", {"pool": 3, "hop": 2, "distrust": 0.5, "causal": True}),
        ("mstcn", {"stride": 3}),
        ("mstcn", {"causal": True}),
        ("asformer", {"n_layers": 8}),
    ],
)
def test_onnxruntime_gives_the_networks_logits_at_any_length(actline, tmp_path, model, options):
    trained = segmenter(model, **options)
    [session], stride = exported(actline, trained, tmp_path), options.get("stride", 1)
    about = metadata(session)
    assert (about["classes"], about["fps"], about["kind"]) == (CLASSES, 2.0, "segmenter")
    assert session.get_inputs()[0].shape == [1, 6, "frames"]
    for length in LENGTHS:
        features = torch.randn(1, 6, length, generator=torch.Generator().manual_seed(length))
        with torch.no_grad():
            logits = trained.network.eval()(features[..., ::stride]).logits[-1]
        [found] = session.run(None, {"features": features.numpy()})
        wanted = logits.repeat_interleave(stride, dim=2)[..., :length]
        np.testing.assert_allclose(found, wanted, atol=2e-4)


def test_an_exported_planner_gives_the_forecast_and_its_segmenter_goes_beside_it(actline, tmp_path):
    causal = segmenter("ensemble", causal=True)  # of which the planner takes a single reading
    forecaster = Forecaster(segmenter=causal, epochs=1, model_options=TINY_PLANNER)
    forecaster.fit(dataset_of(kitchen()), progress=False)
    planner, held = exported(actline, forecaster, tmp_path)
    assert (metadata(planner)["kind"], metadata(held)["kind"]) == ("forecaster", "segmenter")
    features = np.concatenate([x for x, _ in kitchen(3, seed=1).values()])
    n_steps = set()
    for n_frames in (1, 30, len(features)):
        forecast = forecaster.predict(features[:n_frames], horizon=0.5)
        inputs = {
            "labels": np.array([CLASSES.index(s.label) for s in forecast.so_far]),
            "durations": np.float32([s.end - s.start for s in forecast.so_far]),
            "times": np.full(n_frames, 0.25, np.float32),
        }
        future, following, step, _ = planner.run(None, inputs)
        n_steps.add(len(forecast.so_far))
        first, left = forecast.segments[0], forecast.step_remaining
        assert future[-1, CLASSES.index(first.label)] == pytest.approx(first.probability, abs=1e-4)
        assert step == pytest.approx([left.p10, left.p50, left.p90], rel=1e-3)
        for candidate in forecast.next:
            found = following[CLASSES.index(candidate.label)]
            assert found == pytest.approx(candidate.probability, abs=1e-4)
    assert len(n_steps) == 3


def test_the_example_needs_onnxruntime_alone(actline, tmp_path):
    trained, (features, _) = segmenter("ensemble"), kitchen()["rec5"]
    exported(actline, trained, tmp_path)
    np.save(tmp_path / "x.npy", features)
    for library in ("torch", "actline"):
        (tmp_path / f"{library}.py").write_text("raise ImportError")
    (tmp_path / "run.py").write_text(EXAMPLE.read_text())
    command = [sys.executable, "run.py", "out.onnx", "x.npy"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    timeline = trained.predict(features, decoder="argmax")
    assert printed.stdout.splitlines() == [
        f"{s.start:.2f}\t{s.end:.2f}\t{s.label}" for s in timeline
    ]


def test_what_cannot_be_exported_is_refused(actline, tmp_path, monkeypatch):
    segmenter("diffact").save(tmp_path / "diffact")
    lstm = Forecaster("lstm", epochs=1, model_options=TINY_LSTM)
    lstm.fit(dataset_of(kitchen(3)), progress=False).save(tmp_path / "lstm")
    segmenter("mstcn").save(tmp_path / "mstcn")
    out = tmp_path / "out.onnx"
    for name in ("diffact", "lstm"):
        actline("export", tmp_path / name, out).assert_refused(name, "can't be exported")
    actline("export", tmp_path / "mstcn", tmp_path / "out.txt").assert_refused(".onnx")
    monkeypatch.setattr(extras, "has", lambda library: False)
    actline("export", tmp_path / "mstcn", out).assert_refused('pip install ".[onnx]"')
    assert not out.exists()


def test_a_graph_that_is_tied_to_one_length_is_not_written(actline, tmp_path, monkeypatch):
    segmenter("mstcn").save(tmp_path / "model")
    monkeypatch.setattr(SegmenterGraph, "forward", lambda self, x: x * int(x.shape[2]))
    result = actline("export", tmp_path / "model", tmp_path / "out.onnx")
    assert result.status == 1 and "disagree" in result.err and not list(tmp_path.glob("*.onnx"))


def test_an_output_that_was_never_trained_is_named(caplog):
    forecaster = Forecaster(inputs="labels", epochs=1, model_options=TINY_PLANNER)
    forecaster.fit(dataset_of(kitchen(3)), progress=False)
    PlannerGraph(forecaster.fitted)
    assert "remaining" not in caplog.text
    forecaster.fitted.metadata.work_ends.update(
        dict.fromkeys(forecaster.fitted.metadata.work_ends, UNKNOWN_END)
    )
    PlannerGraph(forecaster.fitted)
    assert "ignore the output `remaining`" in caplog.text
