import json

import numpy as np
import pytest
import torch

from actline import Dataset, InputError, load
from actline.video.decoding import samples
from actline.video.extractors import DEFAULT_EXTRACTOR, Extraction
from actline.video.pipeline import Pipeline, load_pipeline
from actline.video.probe import probe
from clips import wandering, write_clip, write_steps, write_video_dataset
from helpers import write_lines


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    """A tiny DINOv2 whose own pictures are 16 patches a side."""
    import transformers

    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Dinov2Config(**sizes, image_size=32, patch_size=2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
    return str(folder)


def pipeline(extractor, fps=5, **recipe):
    return Pipeline(Extraction(extractor=extractor, sample_fps=fps, **recipe), "cpu")


def features(of, path, start=0):
    video = probe(path)
    return np.concatenate(list(of.rows(video, start, video.n_frames(5))))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "a.mkv", wandering(70), codec="ffv1")


def test_fast_detail_shows_the_model_every_third_frame_and_keeps_all_motion(dino, clip):
    fast, full = pipeline(dino, detail="fast"), pipeline(dino)
    assert (fast.model.side, full.model.side) == (20, 32)
    rows = features(fast, clip)
    changes = np.flatnonzero(np.diff(rows[:, :16], axis=0).any(axis=1)) + 1
    assert changes.tolist() == list(range(3, 35, 3))
    np.testing.assert_array_equal(rows[:, 16:], features(pipeline("builtin"), clip))
    strides = [pipeline(dino, fps, detail="fast").stride for fps in (1, 2, 4, 5, 30)]
    assert strides == [1, 1, 2, 3, 3]


def test_fast_features_are_the_same_when_resumed_and_when_live(dino, clip, monkeypatch):
    monkeypatch.setenv("ACTLINE_PRECISION", "full")
    fast, video = pipeline(dino, detail="fast"), probe(clip)
    whole = features(fast, clip)
    for start in (1, 2, 3, 4, 11, 12, 34):
        np.testing.assert_allclose(features(fast, clip, start), whole[start:], atol=1e-4)
    live = map(fast.one_by_one(video.orientation, "live"), samples(video, 5, 0, len(whole)))
    np.testing.assert_allclose(list(live), whole, atol=1e-4)


@pytest.mark.slow
def test_machines_with_and_without_bfloat16_get_nearly_the_same_features(
    shared, tmp_path, monkeypatch
):
    videos, rows = [probe(p) for p in sorted((shared / "data/golfdb/videos").glob("*.mp4"))[:2]], []
    for precision in ("full", "mixed"):
        monkeypatch.setenv("ACTLINE_PRECISION", precision)
        made = pipeline(DEFAULT_EXTRACTOR, detail="fast")
        rows.append(np.concatenate([next(made.rows(v, 0, 4))[::3, :768] for v in videos]))
    exact, rounded = rows
    assert not np.array_equal(exact, rounded)
    # A model scales each column by its spread, so that is what the rounding must be small beside.
    assert np.mean((exact - rounded) ** 2) < 0.01 * exact.var(axis=0).mean()


@pytest.mark.slow
def test_a_model_labels_alike_on_a_machine_with_bfloat16(
    actline, tiny, dino, tmp_path, monkeypatch
):
    data, run = write_video_dataset(tmp_path / "data", 2), tmp_path / "run"
    monkeypatch.setenv("ACTLINE_PRECISION", "full")
    actline("train", "segment", data, *tiny["segment"], "--extractor", dino, "-o", run)
    probabilities = []
    for precision in ("full", "mixed"):
        monkeypatch.setenv("ACTLINE_PRECISION", precision)
        monkeypatch.setenv("ACTLINE_CACHE", str(tmp_path / precision))
        load_pipeline.cache_clear()  # as in a new process
        probabilities.append(load(run).predict_proba(data / "videos/v1.mp4"))
    load_pipeline.cache_clear()
    assert 0 < np.abs(probabilities[0] - probabilities[1]).max() < 0.05


def test_full_detail_is_never_rounded(dino, clip, monkeypatch):
    exact = features(pipeline(dino), clip)
    monkeypatch.setenv("ACTLINE_PRECISION", "mixed")
    np.testing.assert_array_equal(features(pipeline(dino), clip), exact)


@pytest.mark.parametrize("turn", [None, (90,)])
def test_a_crop_reads_its_region_of_the_upright_picture_and_nothing_else(tmp_path, turn):
    def corner_of(work, distraction):
        upright = np.tile(distraction, (1, 2, 2, 1))
        upright[:, :32, 32:] = work
        stored = np.rot90(upright, -1, (1, 2)) if turn else upright
        path = write_clip(tmp_path / "a.mkv", stored, codec="ffv1", turn=turn)
        return features(pipeline("builtin", crop=(0.5, 0, 1, 0.5)), path)

    work = wandering(10)
    rows = corner_of(work, wandering(10, seed=1))
    assert np.abs(rows - corner_of(work, wandering(10, seed=2))).mean() < 1e-3
    assert np.abs(rows - corner_of(wandering(10, seed=3), wandering(10, seed=1))).mean() > 1e-2


@pytest.mark.parametrize("crop", ["0,0,1", "0.5,0,0.5,1", "0,0,640,480", "left"])
def test_a_crop_that_is_no_region_is_refused(actline, tmp_path, crop):
    data = write_video_dataset(tmp_path, 1)
    actline("extract", data, "--crop", crop).assert_refused("--crop", "such as")


def test_each_recipe_has_its_own_features(tmp_path, dino):
    data, keys = write_video_dataset(tmp_path, 1), set()
    for options in ({}, {"detail": "full"}, {"crop": [0, 0, 1, 0.5]}, {"crop": [0, 0, 0.5, 1]}):
        keys.add(Dataset.open(data, extractor=dino, **options)[0].feature_source.entry.path)
    assert len(keys) == 4
    with pytest.raises(InputError, match="detail"):
        Dataset.open(data, detail="quick")


@pytest.mark.slow
def test_a_model_remembers_its_detail_and_crop(actline, tiny, dino, tmp_path):
    data, run = write_video_dataset(tmp_path / "data", 2), tmp_path / "run"
    write_lines(data / "actline.toml", [f"extractor = '{dino}'", "crop = [0, 0, 1, 0.5]"])
    assert actline("train", "segment", data, *tiny["segment"], "-o", run).status == 0
    made = load(run).fitted.metadata.made_with
    assert (made.detail, made.crop) == ("fast", (0, 0, 1, 0.5))
    write_steps(tmp_path / "new.mp4", (1, 1, 1))
    assert "cropped to" in actline("segment", run, tmp_path / "new.mp4").err


@pytest.mark.slow
def test_a_run_that_states_no_detail_goes_on_in_full_detail(actline, tiny, dino, tmp_path):
    data, run = write_video_dataset(tmp_path / "data", 2), tmp_path / "run"
    command = ["train", "segment", data, *tiny["segment"], "--extractor", dino, "-o", run]
    assert actline(*command, "--detail", "full").status == 0
    assert "detail" not in json.loads((run / "run.json").read_text())["data"]
    config = json.loads((run / "model/config.json").read_text())
    del config["data"]["extraction"]["detail"], config["data"]["extraction"]["crop"]
    (run / "model/config.json").write_text(json.dumps(config))

    again = actline(*command, "--fold", 2)
    assert again.status == 0 and "Extracting" not in again.err
    labelled = actline("segment", run, data / "videos")
    assert labelled.status == 0 and "Extracting" not in labelled.err
