"""Poses, in the files of their tools and as arrays, and the features that are derived from them."""

import io
import json
import pickle
import sys

import h5py
import numpy as np
import pytest

from actline import Dataset, InputError, Recording
from actline.data.poses import PoseFeatures, PoseLayout
from helpers import TINY_TCN, write_lines

NODES, ANIMALS = ["nose", "neck", "tail"], ["ann", "bob"]
LAYOUT = "2x3x2+1"


def walk(n_frames=60, seed=0):
    """(T, 2, 3, 3): two animals that come close for the second half, with some points unseen."""
    rng = np.random.default_rng(seed)
    body = np.array([[10, 0], [0, 0], [-20, 3]]) + rng.normal(0, 1, (n_frames, 2, 3, 2))
    body[: n_frames // 2, 1] += 150
    body[:, 1] += 15
    points = body + rng.uniform(200, 800, 2) + rng.normal(0, 1, (n_frames, 1, 1, 2)).cumsum(axis=0)
    poses = np.concatenate([points, rng.uniform(0.3, 1, (n_frames, 2, 3, 1))], axis=3).round(2)
    poses[5:9, 0, 2] = poses[12, 1] = poses[:2] = np.nan
    return poses


def derive(poses, layout=LAYOUT):
    return Recording("a", poses, poses=layout, fps=10).inputs


def cells(values):
    return ["" if np.isnan(value) else repr(value) for value in values.ravel().tolist()]


def deeplabcut_columns():
    return [("DLC", i, n, c) for i in ANIMALS for n in NODES for c in ("x", "y", "likelihood")]


def write_deeplabcut_csv(path, poses):
    titles = "scorer", "individuals", "bodyparts", "coords"
    head = zip(titles, *deeplabcut_columns(), strict=True)
    write_lines(path, map(",".join, [*head, *([str(n), *cells(p)] for n, p in enumerate(poses))]))


def write_deeplabcut_h5(path, poses, names=None):
    table = np.zeros(len(poses), [("index", "i8"), ("values_block_0", "f8", 18)])
    table["index"], table["values_block_0"] = range(len(poses)), poses.reshape(-1, 18)
    with h5py.File(path, "w") as file:
        file["df_with_missing/table"] = table
        file["df_with_missing"].attrs["pandas_type"] = "frame_table"
        names = np.bytes_(names or pickle.dumps(deeplabcut_columns(), 0))
        file["df_with_missing/table"].attrs["values_block_0_kind"] = names


def write_sleap_csv(path, poses, track=lambda frame, animal: ANIMALS[animal]):
    header = ["track", "frame_idx", "instance.score"]
    header += [f"{node}.{part}" for node in NODES for part in ("x", "y", "score")]
    found = zip(*np.nonzero(~np.isnan(poses).all(axis=(2, 3))), strict=True)
    rows = ([track(t, i), str(t), "0.9", *cells(poses[t, i])] for t, i in found)
    write_lines(path, map(",".join, [header, *rows]))


def write_sleap_h5(path, poses):
    with h5py.File(path, "w") as file:
        file["tracks"] = poses[..., :2].transpose(1, 3, 2, 0)
        file["point_scores"] = poses[..., 2].transpose(1, 2, 0)
        file["node_names"], file["track_names"] = NODES, ANIMALS


def write_slp(path, poses):
    import sleap_io as sio

    skeleton, video = sio.Skeleton([*NODES]), sio.Video("a.mp4", open_backend=False)
    tracks = [sio.Track(name) for name in ANIMALS]
    frames = [
        sio.LabeledFrame(
            video,
            number,
            [
                sio.PredictedInstance.from_numpy(own[:, :2], skeleton, own[:, 2], track=track)
                for own, track in zip(animals, tracks, strict=True)
                if not np.isnan(own).all()
            ],
        )
        for number, animals in enumerate(poses)
    ]
    sio.Labels(frames).save(str(path))


def write_fragments(path, poses):
    write_sleap_csv(
        path, poses, lambda frame, animal: f"track_{animal + 9 * (animal and frame > 12)}"
    )


WRITERS = {
    "aDLC_resnet50_cageMar1shuffle1_1000_el.csv": write_deeplabcut_csv,
    "aDLC_Resnet50_cageMar1shuffle1_snapshot_200_el_filtered.h5": write_deeplabcut_h5,
    "labels.v001.003_a.analysis.csv": write_sleap_csv,
    "a.mp4.predictions.000_a.analysis.h5": write_sleap_h5,
    "a.analysis.csv": write_fragments,
    "a.mp4.240501_100003.predictions.slp": write_slp,
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * n.endswith("slp")) for n in WRITERS]
)
def test_every_tools_file_gives_the_same_features(tmp_path, name):
    (tmp_path / "features").mkdir()
    WRITERS[name](tmp_path / "features" / name, walk())
    [recording] = Dataset.open(tmp_path, fps=10)
    assert recording.id == "a"
    np.testing.assert_allclose(recording.inputs, derive(walk()), atol=1e-4)


def test_one_form_of_each_videos_poses_is_read(tmp_path):
    write_deeplabcut_csv(tmp_path / "features/aDLC_xshuffle1_9.csv", walk())
    (tmp_path / "features/aDLC_xshuffle1_9.h5").write_text("not read")
    assert [r.n_frames for r in Dataset.open(tmp_path)] == [60]


def test_features_owe_nothing_to_place_direction_or_unit():
    poses, moved = walk(), walk()
    turn = np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])
    moved[..., :2] = 0.01 * poses[..., :2] @ turn + [3, -2]
    np.testing.assert_allclose(derive(moved), derive(poses), atol=5e-3)


def test_swapping_two_individuals_only_turns_the_few_features_that_say_who_acts():
    features, swapped = derive(walk()), derive(walk()[:, ::-1])
    turned = np.abs(features - swapped).max(axis=0) > 1e-3
    assert 0 < turned.mean() < 0.25
    np.testing.assert_allclose(features[:, turned], -swapped[:, turned], atol=1e-3)


def test_three_dimensions_keep_which_way_is_up():
    poses = np.random.default_rng(0).normal(size=(20, 1, 5, 3))
    features = derive(poses, "1x5x3")
    np.testing.assert_allclose(derive(poses + 7, "1x5x3"), features, atol=1e-3)
    assert np.abs(derive(poses[..., [2, 1, 0]], "1x5x3") - features).max() > 0.5


@pytest.mark.parametrize("layout", ["1x1x2", "2x1x3", "3x4x2+1", "1x17x2+1", "2x2x2, 3 landmarks"])
def test_frame_by_frame_gives_what_the_whole_does(layout):
    rng, layout = np.random.default_rng(0), PoseLayout.parse(layout)
    rows = np.where(rng.random((40, layout.width)) < 0.2, np.nan, rng.random((40, layout.width)))
    whole, live = PoseFeatures(layout, 30).advance(rows), PoseFeatures(layout, 30)
    assert np.isfinite(whole).all() and whole.shape[1] == PoseFeatures.measure_width(layout)
    np.testing.assert_allclose([live.advance(row[None])[0] for row in rows], whole, atol=1e-4)


def test_a_missing_point_is_marked_and_not_frozen():
    poses = np.ones((40, 1, 2, 2))
    poses[:, 0, :, 0] = 5 * np.arange(40)[:, None] + [11, 1]  # a nose 10 ahead of a tail
    hidden = poses.copy()
    hidden[20:, 0, 1] = np.nan
    features, whole = derive(hidden, "1x2x2"), derive(poses, "1x2x2")
    assert features[19:21, -2:].tolist() == [[1, 1], [1, 0]]
    np.testing.assert_allclose(features[:, 0], whole[:, 0], atol=1e-5)  # the body doesn't stretch


def test_a_npy_may_lack_points_and_lie_either_way(tmp_path):
    np.save(tmp_path / "nested.npy", walk())
    np.save(tmp_path / "turned.npy", walk().reshape(60, -1).T)
    for name in ("nested", "turned"):
        np.testing.assert_array_equal(derive(tmp_path / f"{name}.npy"), derive(walk()))
    with pytest.raises(InputError, match="poses of 2x3x2 take 12 columns"):
        derive(walk(), "2x3x2")


@pytest.mark.slow
def test_a_token_of_poses_lasts_a_second_at_most():
    from actline import Segmenter

    labels = ["far"] * 400 + ["near"] * 400
    data = Dataset([Recording("a", walk(800), labels=labels, poses=LAYOUT, fps=10)])
    options = Segmenter().prepare(data).settings.model_options
    assert options["pool"] * options["hop"] ** 2 <= 10


def test_pickled_code_is_never_run(tmp_path):
    ran = tmp_path / "ran"
    write_deeplabcut_h5(tmp_path / "a.h5", walk(), f"cos\nmkdir\n(V{ran}\ntR.".encode())
    with pytest.raises(InputError, match="not a whole file of DeepLabCut's"):
        Recording("a", tmp_path / "a.h5")
    assert not ran.exists()


@pytest.mark.slow
def test_a_model_of_poses_takes_any_form_of_them_anywhere(actline, tmp_path, monkeypatch):
    from torch import nn

    from actline import Segmenter, Watcher

    for n in range(4):
        write_deeplabcut_csv(tmp_path / f"features/v{n}DLC_xshuffle1_9.csv", walk(seed=n))
        write_lines(tmp_path / f"annotations/v{n}.csv", ["start,end,label", "0,3,far", "3,6,near"])
    dataset, new = Dataset.open(tmp_path, fps=10), walk(seed=9)
    new[..., :2] += 5000
    model = Segmenter("mstcn", causal=True, model_options=TINY_TCN, epochs=15, learning_rate=0.02)
    model.fit(dataset, progress=False).save(tmp_path / "model")
    labels = model.predict_frames(new)
    assert labels[5:28] == ["far"] * 23 and labels[33:] == ["near"] * 27

    watcher = Watcher(model)
    assert [watcher.feed(row).label for row in new] == labels
    write_sleap_h5(tmp_path / "new.h5", new)
    write_deeplabcut_csv(tmp_path / "new.csv", new)
    assert model.predict_frames(tmp_path / "new.h5") == labels
    piped = io.BytesIO((tmp_path / "new.csv").read_bytes())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    for source in (tmp_path / "new.csv", "-"):
        lines = actline("watch", tmp_path / "model", source).out.splitlines()
        assert [json.loads(line)["label"] for line in lines] == labels

    own = Segmenter(nn.Conv1d(dataset[0].features.shape[1], 2, 1), epochs=1)
    assert len(own.fit(dataset, progress=False).predict_frames(dataset[0])) == 60


@pytest.mark.parametrize("shape", [(2, 2, 7), (7, 2, 2)])
def test_an_array_with_its_axes_in_another_order_is_refused(tmp_path, shape):
    write_lines(tmp_path / "groundTruth/a.txt", ["rest"] * 40)
    (tmp_path / "features").mkdir()
    np.save(tmp_path / "features/a.npy", np.random.default_rng(0).random((40, *shape)))
    with pytest.raises(InputError, match="Transpose it"):
        Dataset.open(tmp_path, fps=10, poses="2x7x2")


def test_a_table_with_all_its_x_columns_first_is_refused(tmp_path):
    write_lines(tmp_path / "groundTruth/a.txt", ["rest"] * 40)
    rows = [",".join(map(str, row)) for row in np.random.default_rng(0).random((40, 6))]
    write_lines(tmp_path / "features/a.csv", ["x1,x2,x3,y1,y2,y3", *rows])
    with pytest.raises(InputError, match="Reorder the columns"):
        Dataset.open(tmp_path, fps=10, poses="1x3x2")
