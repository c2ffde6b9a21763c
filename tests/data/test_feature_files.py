"""Features that other programs wrote."""

import shutil

import numpy as np
import pytest

from actline import Dataset, InputError, Recording
from actline.data.feature_files import holds_features
from actline.data.feature_pipe import feature_rows
from actline.data.stream_spec import StreamSpec
from helpers import kitchen, write_dataset, write_lines

MADE = kitchen()


def table(features, row, header=()):
    return [*header, *(row(n, [repr(float(v)) for v in x]) for n, x in enumerate(features))]


NAMES = list("abcdef")
WRITERS = {
    "plain.txt": lambda x: table(x, lambda n, v: "  ".join(v), ["# by numpy"]),
    "turned.txt": lambda x: table(x.T, lambda n, v: " ".join(v)),
    "fisher.txt": lambda x: table(x, lambda n, v: "\t".join([f"{n + 1:.6f}", *v])),
    "every-fifth.txt": lambda x: table(x, lambda n, v: " ".join([str(5 * n), *v])),
    "pandas.csv": lambda x: table(x, lambda n, v: ",".join([str(n), *v]), [",0,1,2,3,4,5"]),
    "no-index.csv": lambda x: table(x, lambda n, v: ",".join(v), ["0,1,2,3,4,5"]),
    "timed.tsv": lambda x: table(
        x, lambda n, v: "\t".join([str(n / 2), *v]), ["\t".join(["Time (s)", *NAMES])]
    ),
    "german.csv": lambda x: table(
        x, lambda n, v: ";".join([str(n), *v]).replace(".", ","), [";".join(["Frame", *NAMES])]
    ),
}


def rewritten(root, kind):
    write_dataset(root, MADE)
    shutil.rmtree(root / "features")
    (root / "features").mkdir()
    for name, (features, _) in MADE.items():
        path = root / "features" / f"{name}.{kind.partition('.')[2]}"
        if kind == "archive.npz":
            np.savez(path, embeddings=features.T, times=np.arange(len(features)))
        else:
            write_lines(path, WRITERS[kind](features))
    return root


@pytest.mark.parametrize("kind", [*WRITERS, "archive.npz"])
def test_each_layout_gives_the_same_features(tmp_path, kind):
    dataset = Dataset.open(rewritten(tmp_path, kind))
    assert len(dataset) == len(MADE)
    for recording in dataset:
        np.testing.assert_array_equal(recording.features, MADE[recording.id][0])


@pytest.mark.parametrize("ending", ["-New", "_rgb_i3d", ".fv64"])
def test_an_ending_that_all_feature_files_share_is_dropped(tmp_path, caplog, ending):
    for path in list((rewritten(tmp_path, "fisher.txt") / "features").iterdir()):
        path.rename(path.with_stem(path.stem + ending))
    dataset = Dataset.open(tmp_path)
    assert [r.id for r in dataset] == sorted(MADE) and f"ends in {ending!r}" in caplog.text
    for recording in dataset:
        assert recording.is_labelled
        np.testing.assert_array_equal(recording.features, MADE[recording.id][0])


@pytest.mark.parametrize(
    ("names", "labels", "ids"),
    [
        (["a-1", "a-2"], ["start,end,label", "0,2,cut"], ["a", "a-1", "a-2"]),
        (["a1", "b1"], ["start,end,label", "0,2,cut"], ["a", "a1", "b1"]),
        (["a-1", "b-1"], ["recording,start,end,label", "a-1,0,2,cut"], ["a-1", "b-1"]),
    ],
)
def test_other_endings_are_part_of_the_id(tmp_path, names, labels, ids):
    write_lines(tmp_path / "annotations/a.csv", labels)
    for name in names:
        write_lines(tmp_path / f"features/{name}.csv", ["x", "0.5", "0.7"])
    assert [recording.id for recording in Dataset.open(tmp_path, fps=1)] == ids


def test_a_missing_value_or_frame_takes_the_last_known_one(tmp_path, caplog):
    lines = ["frame,a,b,c", "0,,1,", "1,5,NA,", "3,nan,3,", "4,7,4,"]
    features = Recording("a", write_lines(tmp_path / "a.csv", lines)).features
    assert features.T.tolist() == [[5, 5, 5, 5, 7], [1, 1, 1, 3, 4], [0] * 5]
    assert "a.csv (66.7%)" in caplog.text
    np.savez(tmp_path / "b.npz", features=[[1, np.nan, 3, np.nan], [2, 2, np.nan, 4]], x=[[0]])
    turned = Recording("b", tmp_path / "b.npz", labels=list("aabb")).features
    assert turned.T.tolist() == [[1, 1, 3, 3], [2, 2, 2, 4]]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["x,y", "1,2", "#N/A,3", "5,#DIV/0!"], [[1, 2], [1, 3], [5, 3]]),
        (["x", "1", "", '""', "3"], [[1], [1], [1], [3]]),
        ([",frame,x", "0,0,7", "1,1,8", "2,3,9"], [[7], [8], [8], [9]]),
        (["Frame #,t,Time [s],x", "0,0,0,7", "1,0.1,0.1,8"], [[7], [8]]),
        (["sep=;", "x;seen", "1,5;True", "2;False"], [[1.5, 1], [2, 0]]),
        (["1,5 2,5", "3,5 4"], [[1.5, 2.5], [3.5, 4]]),
        (["x,y,", "1,2,", "3,4,"], [[1, 2], [3, 4]]),
        (["1.5;2;;", "3;4;;"], [[1.5, 2], [3, 4]]),
        (["frame,x", "0,7", ",", "1,8", ",", ","], [[7], [8]]),
        (["x,y", "1,2", ",", "3,4"], [[1, 2], [1, 2], [3, 4]]),
        (["x,y", '0.5,"1,250"', '1,"-2,000.5"'], [[0.5, 1250], [1, -2000.5]]),
        (["x;y", "0,5;1.250", "1;2\xa0000,5"], [[0.5, 1250], [1, 2000.5]]),
        (["x;y", "\u22120,5;-1\xa0250,5"], [[-0.5, -1250.5]]),
        (["track;frame_idx;x", "mouse;0;7,5", "mouse;1;8"], [[7.5], [8]]),
        (
            ["scorer,s,s,n", "bodyparts,a,a,", "coords,x,y,", "0,1,2,ok", "1,3,4,ok"],
            [[1, 2], [3, 4]],
        ),
        (["frame,0,1", "0,7,7", "1,8,8"], [[7, 7], [8, 8]]),
        (["Scorer,s,s,", "bodyparts,a,a,", "coords,x,y,", "0,1,2,", ",,,"], [[1, 2]]),
    ],
)
def test_no_frame_is_lost_and_no_counter_becomes_a_feature(tmp_path, lines, expected):
    assert Recording("a", write_lines(tmp_path / "a.csv", lines)).features.tolist() == expected


@pytest.mark.parametrize(
    "header", ["frame,index,x", "t,x,y", ",frame,x", "frame,0,1", "Time (s),frame,x", "a,b,c,"]
)
def test_a_file_and_a_pipe_drop_the_same_columns(tmp_path, header):
    second = (9, 3, 5) if "index" in header else (0, 1, 2)  # of a finger, and no counter
    end = "," * header.endswith(",")
    rows = [f"{n},{value},{value * 2}{end}" for n, value in enumerate(second)]
    path = write_lines(tmp_path / "a.csv", [header, *rows])
    in_file = Recording("a", path).features
    with path.open("rb") as pipe:
        assert np.array_equal(
            [*feature_rows(pipe, "stdin", StreamSpec(width=in_file.shape[1]))], in_file
        )


def test_a_column_of_text_is_left_out_wherever_features_are_read(tmp_path, caplog):
    path = write_lines(tmp_path / "a.csv", ["x,video,y", '1,"day 1, left",2', "3,,4"])
    assert Recording("a", path).features.tolist() == [[1, 2], [3, 4]]
    assert "left out: 'video'" in caplog.text
    assert holds_features(path, if_unsure=False)
    with path.open("rb") as pipe:
        assert np.array_equal(
            [*feature_rows(pipe, "stdin", StreamSpec(width=2, columns=("x", "y")))],
            [[1, 2], [3, 4]],
        )


def test_of_deeplabcuts_outputs_the_filtered_poses_are_read(tmp_path):
    model = "DLC_resnet50_cageOct30shuffle1_6000"
    names = [f"a{model}{end}" for end in ("", "_filtered", "_filtered_skeleton", "_skeleton")]
    for value, name in enumerate([*names, "b_superanimal_topviewmouse_hrnetw32"]):
        write_lines(tmp_path / "features" / f"{name}.csv", ["x", value, value])
    assert {r.id: r.features[0, 0] for r in Dataset.open(tmp_path)} == {"a": 1, "b": 4}


def test_deeplabcuts_own_files(shared, tmp_path):
    folder = shared / "formats" / "deeplabcut"
    assert Recording("many", folder / "multi-animal.csv").features.shape == (100, 42)
    (tmp_path / "features").mkdir()
    name = "mouse 1DLC_resnet50_openfieldOct30shuffle1_6000.csv"
    shutil.copy(folder / "single-animal-missing.csv", tmp_path / "features" / name)
    write_lines(tmp_path / "annotations/mouse 1.csv", ["start,end,label", "1,6,sniff"])
    poses = Dataset.open(tmp_path, fps=30)["mouse 1"].features
    assert poses.shape == (200, 12) and np.isfinite(poses).all()
    assert poses[0, 2] == 0 and poses[0, 3] == pytest.approx(72.504768)


def test_an_unlikely_point_stays_where_it_was_last_seen(tmp_path):
    head = ["scorer,s,s,s", "bodyparts,nose,nose,nose", "coords,x,y,likelihood"]
    path = write_lines(tmp_path / "a.csv", [*head, "0,1,2,1", "1,500,600,0.25", "2,3,4,1"])
    assert Recording("a", path).features.tolist() == [[1, 2, 1], [1, 2, 0.25], [3, 4, 1]]
    write_lines(path, [",".join(line.split(",")[::-1]) for line in path.read_text().split()])
    assert Recording("a", path).features.tolist() == [[1, 2, 1], [0.25, 2, 1], [1, 4, 3]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        (["a,b", "1,2", "3,cut"], "line 3: 'cut' is not a number"),
        (["1.5 2", "", "3"], "line 3: the row has 1 cells"),
        (["frame,a", "0,1", "1,1", "1,2"], "line 4: the frame numbers"),
        (["time,a", "50,1", "51,1", "52,1", "3,1", "4,2"], "line 5: the clock 'time' jumps back"),
        (["scorer,a", "bodyparts,a", "0,1"], "DeepLabCut"),
        (["start,end,duration,label", "0,1,1,cut"], "line 2: 'cut' is not a number"),
        (["x,y,z", "1,2,low", "1,2,3"], "line 2: 'low' is not a number"),
        (["about 0.5,3", "1,2"], "line 1: 'about 0.5' is not a number"),
        (["a,,b,", "1,2,3,4"], "line 1: column 4 has no name"),
        (["x,y", '1,"1,250"'], "line 2: '1,250' could mean"),
    ],
)
def test_a_bad_table_is_refused_at_its_line(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        Recording("a", write_lines(tmp_path / "a.csv", lines))


def test_a_bad_archive_is_refused(tmp_path):
    np.savez(tmp_path / "two.npz", rgb=np.ones((5, 2)), flow=np.ones((5, 2)))
    np.savez(tmp_path / "pickle.npz", features=np.array([{}]))
    (tmp_path / "text.npz").write_text("1 2")
    for name, message in (("two", "rgb, flow"), ("pickle", "not a whole"), ("text", "not a whole")):
        with pytest.raises(InputError, match=message):
            Recording("a", tmp_path / f"{name}.npz")


@pytest.mark.slow
def test_tables_train_and_predict_and_their_columns_must_agree(actline, tiny, tmp_path):
    data, run = rewritten(tmp_path / "data", "german.csv"), tmp_path / "run"
    assert actline("train", "segment", data, *tiny["segment"], "--fps", 2, "-o", run).status == 0
    assert len(actline("segment", run, data / "features", "--json").json["recordings"]) == 8
    flags = ["--segmenter", run, "--model", "persist", "-o", tmp_path / "next", "--fps", 2]
    assert actline("train", "forecast", data, *flags).status == 0

    def forecast(path):
        return actline("forecast", tmp_path / "next", path, "--at", 5, "--horizon", 2, "--json")

    path = data / "features/rec7.csv"
    assert forecast(path).json["so_far"]
    numbers = write_lines(tmp_path / "steps.csv", ["start,end,label", "0,9,7"])
    assert forecast(numbers).json["segments"][0]["label"] == "7"

    as_it_was, rows = forecast(path).json, path.read_text().splitlines()
    write_lines(path, (";".join(row.split(";")[::-1]) for row in rows))
    assert forecast(path).json == as_it_was
    write_lines(path, [rows[0].replace("a;b", "z;b"), *rows[1:]])
    forecast(path).assert_refused("rec7.csv lacks 'a'")
    with pytest.raises(InputError, match="same columns"):
        Dataset.open(data)


def test_filling_in_never_reaches_past_a_forecasts_cut(tmp_path):
    path = write_lines(tmp_path / "a.csv", ["a,b", "1,", "2,", "3,9"])
    assert Recording("a", path).feature_source.first(2).frames().tolist() == [[1, 0], [2, 0]]
