import hashlib
import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from actline import InputError, load
from actline.video import builtin, extractors
from actline.video.extractors import DEFAULT_EXTRACTOR, Extraction
from actline.video.pipeline import Pipeline, load_pipeline
from actline.video.probe import probe
from clips import wandering, write_clip, write_steps, write_video_dataset
from helpers import write_lines

VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
PATCHES = {"image_size": 32, "patch_size": 8}


def save_model(folder, kind="vit", seed=0):
    import transformers as t

    torch.manual_seed(seed)
    make = {
        "vit": lambda: t.ViTForImageClassification(t.ViTConfig(**VIT, **PATCHES)),
        "resnet": lambda: t.ResNetModel(
            t.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
        ),
        "clip": lambda: t.CLIPModel(t.CLIPConfig(text_config=VIT, vision_config=VIT | PATCHES)),
        "siglip": lambda: t.SiglipVisionModel(t.SiglipVisionConfig(**VIT, **PATCHES)),
        "registers": lambda: t.Dinov2WithRegistersModel(
            t.Dinov2WithRegistersConfig(**VIT, **PATCHES, num_register_tokens=3)
        ),
        "dinov3": lambda: t.DINOv3ViTModel(
            t.DINOv3ViTConfig(**VIT, **PATCHES, num_register_tokens=2)
        ),
        "deit": lambda: t.DeiTModel(t.DeiTConfig(**VIT, **PATCHES)),
        "text": lambda: t.BertModel(t.BertConfig(**VIT, vocab_size=8)),
    }
    make[kind]().save_pretrained(folder)
    return folder


def pipeline(extractor, fps=5):
    return Pipeline(Extraction(extractor=str(extractor), sample_fps=fps), "cpu")


def features(of, path, start=0):
    video = probe(path)
    return np.concatenate(list(of.rows(video, start, video.n_frames(5))))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["builtin", "vit", "resnet", "clip"])
def test_a_frame_owes_nothing_to_later_pictures_or_to_where_extraction_began(tmp_path, kind):
    extractor = pipeline(kind if kind == "builtin" else save_model(tmp_path / kind, kind))
    pictures = wandering(40)
    other = np.concatenate([pictures[:20], wandering(30, seed=1)])
    paths = [
        write_clip(tmp_path / f"{n}.mkv", p, codec="ffv1") for n, p in enumerate((pictures, other))
    ]
    whole, changed = (features(extractor, path) for path in paths)
    assert whole.shape == (20, builtin.WIDTH + (0 if kind == "builtin" else 16))
    np.testing.assert_allclose(changed[:10], whole[:10], atol=1e-4)
    assert not np.allclose(changed[10], whole[10], atol=1e-2)
    np.testing.assert_allclose(features(extractor, paths[0], start=13), whole[13:], atol=1e-4)


def test_one_picture_gets_other_features_when_it_is_reached_from_another_side(tmp_path):
    pictures = np.zeros((11, 48, 48, 3), dtype=np.uint8)
    for step, picture in enumerate(pictures):
        picture[16:32, 10 + step : 26 + step] = 200
    clips = {"right": pictures[:10], "left": pictures[::-1][:10], "still": pictures[[5] * 10]}
    extractor = pipeline("builtin")
    rows = {
        name: features(extractor, write_clip(tmp_path / f"{name}.mkv", clip, codec="ffv1"))[2]
        for name, clip in clips.items()
    }
    _, right, _, left = np.stack([rows["right"], rows["left"], rows["still"]])[:, -14:-10].T
    assert right[0] > 3 * left[0] and left[1] > 3 * right[1] and right[2] == left[2] == 0


@pytest.mark.slow
def test_the_default_extractor_tells_pictures_apart(actline, tmp_path):
    write_steps(tmp_path / "data/videos/a.mp4", (1, 2, 1))
    flags = ["--sample-fps", 1, "--device", "cpu", "--json"]
    done = actline("extract", tmp_path / "data", "-o", tmp_path / "out", *flags).json
    assert done["extractor"] == DEFAULT_EXTRACTOR
    assert len(json.loads((tmp_path / "out/extraction.json").read_text())["revision"]) == 40
    rows = np.load(tmp_path / "out/a.npy")
    assert rows.shape == (4, 2 * 384 + builtin.WIDTH)
    distances = np.linalg.norm(rows[:, :384] - rows[1, :384], axis=1)
    assert 5 * distances[2] < min(distances[0], distances[3])


def test_a_model_remembers_a_folder_and_notices_when_it_changes(actline, tiny, tmp_path):
    data = write_video_dataset(tmp_path / "data", 2)
    save_model(data / "eye")
    write_lines(data / "actline.toml", ['extractor = "eye"'])
    trained = actline("train", "segment", data, *tiny["segment"], "-o", tmp_path / "run")
    assert trained.status == 0, trained.err
    new = tmp_path / "new.mp4"
    write_steps(new, (1, 1, 1))
    assert load(tmp_path / "run").predict(new).duration == pytest.approx(3)

    write_steps(new, (1, 2, 1))
    save_model(data / "eye", seed=1)
    load_pipeline.cache_clear()  # as in a new process
    actline("segment", tmp_path / "run", new).assert_refused("eye", "has changed")
    shutil.rmtree(data / "eye")
    actline("segment", tmp_path / "run", new).assert_refused("eye", "does not exist")


def test_pickles_remote_code_and_text_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="reads text"):
        pipeline(save_model(tmp_path / "text", "text"))

    folder = save_model(tmp_path / "own")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    with pytest.raises(InputError, match="weights lack"):
        pipeline(folder)
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.C", "AutoModel": "mine.M"}}
    (folder / "config.json").write_text(json.dumps(config | own))
    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="custom code"):
        pipeline(folder)
    assert not (tmp_path / "ran").exists()

    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        pipeline(folder)


def test_a_folder_cannot_lead_transformers_to_other_files(tmp_path, monkeypatch):
    folder = save_model(tmp_path / "own")
    config = json.loads((folder / "config.json").read_text())

    def write(**more):
        (folder / "config.json").write_text(json.dumps(config | more))

    (folder / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    write(auto_map={"AutoConfig": "mine.C", "AutoModel": "mine.M"})
    assert pipeline(folder).model is not None and not (tmp_path / "ran").exists()
    (folder / "preprocessor_config.json").write_text('{"size": 2049}')
    with pytest.raises(InputError, match="2049 pixels wide"):
        pipeline(folder)

    monkeypatch.setattr("transformers.AutoModel.from_pretrained", None)  # must not be reached
    for more, cause in (
        ({"transformers_weights": "adapter_model.bin"}, "names adapter_model.bin"),
        ({"attn_implementation": "someone/kernel"}, "names a kernel"),
        ({"vision_config": {"_attn_implementation_internal": "a/b"}}, "names a kernel"),
    ):
        write(**more)
        with pytest.raises(InputError, match=cause):
            pipeline(folder)
    write()
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "part.bin"}}')
    with pytest.raises(InputError, match=r"names part\.bin"):
        pipeline(folder)


def pinned_to(name, *files, revision=None):
    """As earlier versions stored it: by these files alone, with registers counted as patches."""
    digests = "".join(hashlib.sha256(file.read_bytes()).hexdigest()[:32] for file in files)
    weights = hashlib.sha256(digests.encode()).hexdigest()[:32]
    return Extraction(extractor=str(name), sample_fps=5, weights=weights, revision=revision)


def network_files(folder):
    return folder / "config.json", folder / "model.safetensors"


def assert_described(model, mean, std, first_patch):
    """Of a single picture, in which nothing has moved, the second half is the patches' mean."""
    pixels = np.random.default_rng(0).integers(256, size=(1, 32, 32, 3), dtype=np.uint8)
    x = (torch.from_numpy(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)
    tokens = model.network(pixel_values=x.permute(0, 3, 1, 2)).last_hidden_state[0].detach()
    row = model.describe(pixels, None)[0][0]
    np.testing.assert_allclose(row[8:], tokens[first_patch:].mean(dim=0), atol=1e-5)


IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize("kind", ["vit", "registers", "dinov3", "deit"])
def test_only_patches_count_as_patches_but_stored_models_keep_their_features(tmp_path, kind):
    folder = save_model(tmp_path / kind, kind)
    new = Extraction(extractor=str(folder), sample_fps=5).pin()
    old = pinned_to(folder, *network_files(folder))
    assert_described(Pipeline(new, "cpu").model, *IMAGENET, first_patch=-16)
    assert_described(Pipeline(old, "cpu").model, *IMAGENET, first_patch=1)
    video = write_clip(tmp_path / "a.mp4", wandering(2))
    assert (new.key(video) == old.key(video)) == new.gives_same_as(old) == (kind == "vit")


def test_a_saved_processors_settings_come_first_but_not_for_stored_models(tmp_path, caplog):
    folder = save_model(tmp_path, "siglip")
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": halves}))
    assert_described(pipeline(folder).model, 0.5, 0.5, first_patch=0)
    assert "processor's settings" not in caplog.text
    old = pinned_to(folder, *network_files(folder))
    assert_described(Pipeline(old, "cpu").model, *IMAGENET, first_patch=0)
    assert "without its processor's settings" in caplog.text

    (beside := folder / "preprocessor_config.json").write_text('{"do_normalize": false}')
    assert_described(pipeline(folder).model, 0.5, 0.5, first_patch=0)
    old = pinned_to(folder, *network_files(folder), beside)
    assert_described(Pipeline(old, "cpu").model, 0, 1, first_patch=0)
    (folder / "processor_config.json").write_text('{"processor_class": "SiglipProcessor"}')
    assert Extraction(extractor=str(folder), sample_fps=5).pin() == old


@pytest.mark.slow
def test_a_cache_without_the_processors_settings_is_completed(tmp_path, monkeypatch):
    from huggingface_hub import snapshot_download

    fresh = Extraction(extractor=DEFAULT_EXTRACTOR, sample_fps=5)
    whole = fresh.model_files().folder
    bare = tmp_path / whole.parents[1].name / "snapshots" / whole.name
    bare.mkdir(parents=True)
    for file in network_files(whole):
        shutil.copy(file, bare)
    (bare.parents[1] / "refs").mkdir()
    (bare.parents[1] / "refs/main").write_text(whole.name)
    old = pinned_to(DEFAULT_EXTRACTOR, *network_files(whole), revision=whole.name)
    expected = fresh.pin()
    assert expected.weights != old.weights
    assert Pipeline(old, "cpu").model.side == 518  # as on a machine with every file

    def snapshot(*arguments, **options):
        calls.append(options.get("local_files_only", False))
        return snapshot_download(*arguments, **options, cache_dir=tmp_path)

    calls = []
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr(extractors, "_download", extractors._download.__wrapped__)
    assert old.model_files().folder == bare and all(calls)  # a stored model needs no network
    assert fresh.pin() == expected and Pipeline(expected, "cpu").model.side == 224
    assert (bare / "preprocessor_config.json").exists()


def test_a_gated_model_says_to_log_in(actline, tmp_path, monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    refusal = GatedRepoError("401 Client Error.", response=Mock(headers={}))
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=refusal))
    result = actline("extract", write_video_dataset(tmp_path, 1), "--extractor", "a/gated")
    result.assert_refused("a/gated is gated", "hf auth login")


def test_a_failed_download_names_the_extractor_that_needs_none(actline, tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    data = write_video_dataset(tmp_path, 1)
    actline("extract", data, "--extractor", "a/b").assert_refused("a/b", "--extractor builtin")
    actline("extract", data, "--extractor", "bultin").assert_refused("did you mean 'builtin'")
