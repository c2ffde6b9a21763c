import numpy as np
import pytest

from actline import Dataset, InputError, Recording, Tag
from helpers import CLASSES, dataset_of, kitchen, write_dataset, write_lines


def test_the_fields_layout_is_read_as_it_lies(tmp_path):
    made = kitchen()
    root = write_dataset(tmp_path, made)
    before = sorted(root.rglob("*"))
    dataset = Dataset.open(root, fps=2)
    train, test = dataset.fold(1)
    assert (dataset.classes, dataset.folds) == (tuple(CLASSES), (1, 2))
    assert (len(train), [r.id for r in test]) == (6, ["rec6", "rec7"])
    assert np.array_equal(test[0].features, made["rec6"][0])
    assert not test[0].features.flags.owndata
    assert test["rec7"].timeline.to_frames(2) == made["rec7"][1]
    assert sorted(root.rglob("*")) == before


@pytest.mark.parametrize("time_first", [True, False])
@pytest.mark.parametrize("lengths", [(5, 9, 20), (9, 9, 9), (20, 20, 20), (12, 12, 7)])
def test_time_is_found_on_either_axis(tmp_path, lengths, time_first):
    rng = np.random.default_rng(0)
    made = {f"r{i}": (rng.normal(size=(n, 12)), ["cut"] * n) for i, n in enumerate(lengths)}
    root = write_dataset(tmp_path, made, splits=False)
    for name, (features, _) in made.items():
        np.save(root / "features" / f"{name}.npy", features if time_first else features.T)
    for recording in Dataset.open(root):
        assert np.array_equal(recording.features, made[recording.id][0])


def test_each_fold_reads_its_own_features(shared):
    root = shared / "data" / "50salads-spatialcnn"
    dataset = Dataset.open(root, fps=3)
    for number in (2, 5):
        for recording in (side[0] for side in dataset.fold(number)):
            stored = np.load(root / "features" / f"split{number}" / f"{recording.id}.npy")
            assert np.array_equal(recording.features, stored.T)


def test_a_fold_never_borrows_another_folds_features(tmp_path):
    root = write_dataset(tmp_path / "data")
    (root / "features").rename(tmp_path / "split1")
    (root / "features").mkdir()
    (tmp_path / "split1").rename(root / "features" / "split1")
    with pytest.raises(InputError, match="split2 is missing"):
        Dataset.open(root)


def test_gaps_are_background_unless_called_unlabelled(shared, caplog):
    root = shared / "data" / "hapt"
    partial = Dataset.open(root, fps=50, gaps="unlabelled")
    n_frames = sum(recording.n_frames for recording in partial)
    assert (n_frames, len(partial.classes), caplog.text) == (1_122_772, 12, "")
    assert 1 - sum(partial.frame_counts().values()) / n_frames == pytest.approx(0.274, abs=5e-4)

    filled = Dataset.open(root, fps=50)
    assert filled.classes == (*partial.classes, "background")
    assert sum(filled.frame_counts().values()) == n_frames
    assert "`gaps='unlabelled'`" in caplog.text


def test_without_a_rate_frames_work_and_seconds_are_refused(tmp_path):
    recording = Dataset.open(write_dataset(tmp_path))[0]
    assert len(recording.frame_labels(CLASSES)) == recording.n_frames
    for attribute in ("timeline", "duration"):
        with pytest.raises(InputError, match="`fps`"):
            getattr(recording, attribute)


def test_flags_override_the_options_file(tmp_path):
    root = write_dataset(tmp_path)
    (root / "actline.toml").write_text('fps = 15\nbackground = "serve"\n')
    assert (Dataset.open(root).fps, Dataset.open(root).background) == (15, ("serve",))
    assert Dataset.open(root, fps=30).fps == 30
    (root / "actline.toml").write_text("fsp = 15\n")
    with pytest.raises(InputError, match=r"actline\.toml: unknown setting 'fsp'"):
        Dataset.open(root)


@pytest.mark.parametrize("extra", [-2, -1, 1, 2])
def test_a_frame_or_two_is_trimmed_with_a_notice(tmp_path, caplog, extra):
    made = kitchen()
    features, labels = made["rec3"]
    made["rec3"] = features, [*labels, "serve", "serve"][: len(labels) + extra]
    recording = Dataset.open(write_dataset(tmp_path, made))["rec3"]
    shorter = len(labels) + min(extra, 0)
    assert len(recording.features) == len(recording.frame_labels(CLASSES)) == shorter
    assert "trimmed" in caplog.text and "rec3" in caplog.text


def test_drawn_folds_test_each_recording_once_and_split_no_group():
    made = {f"person{i % 7}_take{i}": pair for i, pair in enumerate(kitchen(20).values())}
    dataset = dataset_of(made, groups=r"person\d+")
    tested = []
    for number in dataset.folds:
        train, test = ({r.id.split("_")[0] for r in side} for side in dataset.fold(number))
        assert not train & test and len(train | test) == 7
        tested += [recording.id for recording in dataset.fold(number)[1]]
    assert (len(dataset.folds), sorted(tested)) == (5, sorted(made))


def test_split_lists_may_hold_ids_names_or_paths(tmp_path):
    root = write_dataset(tmp_path)
    lines = ["#bundle", "./data/groundTruth/rec6.txt", "", "rec7 "]
    write_lines(root / "splits" / "test.split1.bundle", lines)
    assert [r.id for r in Dataset.open(root).fold(1)[1]] == ["rec6", "rec7"]


def test_tags_are_weak_labels(tmp_path):
    root = write_dataset(tmp_path, splits=False)
    (root / "groundTruth" / "rec0.txt").unlink()
    write_lines(root / "tags.csv", ["recording,time,label", "rec0,6.5,cut"])
    dataset = Dataset.open(root, fps=2)
    assert (dataset["rec0"].tags, dataset["rec0"].timeline) == ((Tag(6.5, "cut"),), None)
    assert all(r.is_labelled for n in dataset.folds for r in dataset.fold(n)[1])


def test_recordings_of_one_dataset_share_a_rate_and_no_id():
    with pytest.raises(InputError, match="one frame rate"):
        Dataset([Recording("a", labels=["x"], fps=1), Recording("b", labels=["x"], fps=2)])
    with pytest.raises(InputError, match="id 'a'"):
        Dataset([Recording("a", labels=["x"])] * 2)
