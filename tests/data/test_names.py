"""Names as people's machines spell them: of labels, tracks, recordings and folders."""

import os
import subprocess
import sys

import pytest

from actline import Dataset, InputError, read_timeline
from actline.formats.annotation import report_alike
from helpers import kitchen, write_dataset, write_lines

JOINED, APART = "caf\u00e9", "cafe\u0301"


def test_an_accent_is_one_letter_however_it_is_stored(tmp_path):
    rows = [f"{name},{name},{n},{n + 1},{name}" for n, name in enumerate((JOINED, APART))]
    path = write_lines(tmp_path / "a.csv", ["video,tier,start,end,label", *rows])
    for name in (JOINED, APART):
        assert [s.label for s in read_timeline(path, track=name, recording=name)] == [JOINED] * 2


@pytest.mark.parametrize(("own", "listed"), [(JOINED, APART), (APART, JOINED)])
def test_a_datasets_lists_match_its_files_across_machines(tmp_path, own, listed):
    for name in (own, "b"):
        write_lines(tmp_path / "groundTruth" / f"{name}.txt", [own, listed, "stir"])
    write_lines(tmp_path / "mapping.txt", [f"0 {listed}", "1 stir"])
    write_lines(tmp_path / "tags.csv", ["recording,time,label", f"{listed},1,{listed}"])
    write_lines(tmp_path / "splits/train.split1.bundle", [f"{listed}.txt"])
    write_lines(tmp_path / "splits/test.split1.bundle", ["b"])
    write_lines(tmp_path / "actline.toml", ["fps = 1", f'background = "{listed}"'])
    train, _ = Dataset.open(tmp_path).fold(1)
    assert (train.classes, train.background) == ((JOINED, "stir"), (JOINED,))
    assert (train[0].id, len(train[0].timeline), len(train[0].tags)) == (JOINED, 2, 1)


def test_a_track_spelled_in_two_ways_is_pointed_out(tmp_path, caplog):
    path = write_lines(tmp_path / "a.csv", ["tier,start,end,label", "hand,0,1,a", "Hand,1,2,b"])
    assert len(read_timeline(path, track="hand")) == 1
    assert "'hand' and 'Hand' differ only in case" in caplog.text


def test_score_points_out_a_label_that_only_looks_right(actline, tmp_path):
    write_lines(tmp_path / "truth/a.txt", ["take cup"] * 10)
    guess = write_lines(tmp_path / "a.txt", ["take\xa0cup"] * 10)
    rows = ["recording,observe,predict,start_frame,end_frame,label", "a,0.2,0.5,2,7,take\xa0cup"]
    for predicted in (guess, write_lines(tmp_path / "forecasts.csv", rows)):
        assert "differ only in" in actline("score", tmp_path / "truth", predicted).err


def test_a_tag_with_a_line_break_is_refused(tmp_path):
    write_lines(tmp_path / "groundTruth/a.txt", ["cut"] * 3)
    write_lines(tmp_path / "tags.csv", ["recording,time,label", 'a,1,"cut', 'again"'])
    with pytest.raises(InputError, match=r"tags.csv, line 2: .* line break"):
        Dataset.open(tmp_path, fps=1)


def test_a_read_only_dataset_with_spaces_and_other_scripts_in_its_paths(actline, tiny, tmp_path):
    made = {f"Zoë 切る [{n}]": pair for n, pair in enumerate(kitchen().values())}
    data, run = write_dataset(tmp_path / "данные (copy 2)", made), tmp_path / "résultats [1]"
    paths = [data, *data.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in paths}
    try:
        assert actline("inspect", data, "--json").json["problems"] == []
        trained = actline("train", "segment", data, *tiny["segment"], "-o", run, "--json").json
        scored = actline("score", data, run / "fold-1/predictions", "--json").json
        assert scored["accuracy"] == trained["mean"]["accuracy"]
        # Permissions don't stop an administrator.
        assert {path: path.stat().st_mtime_ns for path in (data, *data.rglob("*"))} == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_labels_in_any_script_convert_under_an_ascii_locale(tmp_path):
    source = write_lines(tmp_path / "a.csv", ["start,end,label", "0,1,切る café"])
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "actline", "convert", source, tmp_path / "a.srt"]
    subprocess.run(command, env=os.environ | plain, check=True, capture_output=True)
    assert read_timeline(tmp_path / "a.srt").labels == ("切る café",)


def test_labels_that_nearly_match_are_named_in_their_own_alphabet(caplog):
    report_alike(["Café", "café."])
    assert "'Café' and 'café.' differ only in" in caplog.text
