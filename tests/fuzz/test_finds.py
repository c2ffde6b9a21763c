"""Files that once ended in a traceback, a warning or a hang."""

import json

import pytest

from actline import Dataset, InputError, Recording, read_timeline
from helpers import write_lines

pytestmark = pytest.mark.filterwarnings("error")

TIMES = "T\t1.0\t2.5\t1.5\tcut"
ONE_STEP = {"segments": [{"start": 0, "end": 1, "label": "cut"}]}
BORIS = {"behaviors_conf": {}, "observations": {"a": {"file": {"1": ["a", True]}, "events": []}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(BORIS), "a value is empty, or of the wrong kind"),
        (f"{TIMES}\t.eaf\n{TIMES}\ta.eaf", "`recording`: 'unnamed', 'a'"),
        (f"{TIMES}\n{TIMES}\nT\t{'1' * 100_000}x\t2.5\t1.5\tcut", "line 3: the start"),
        (json.dumps(ONE_STEP).replace("cut", r"\ud800"), "half a character"),
        (json.dumps(ONE_STEP | {"duration": float("nan")}), "lasts nan s"),
        (json.dumps(ONE_STEP | {"format_version": "1"}), "Give the number 1"),
        ("start,end,label\n0,1," + "a" * 200_000, "line 2: the label has more than"),
    ],
    ids=lambda value: value[:20],
)
def test_an_annotation_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_timeline(write_lines(tmp_path / "a.txt", [text]), fps=2)


@pytest.mark.parametrize("video", ["", "clips/", "a" * 400], ids=len)
def test_any_name_of_a_video_can_go_into_an_elan_file(actline, tmp_path, video):
    source = write_lines(tmp_path / "a.json", [json.dumps(ONE_STEP | {"media": [video]})])
    assert actline("convert", source, tmp_path / "a.eaf").status == 0
    assert read_timeline(tmp_path / "a.eaf").labels == ("cut",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\x1f", "is empty"),
        ("1,2\n3," + "x" * 200_000, "line 2"),
        ("time,x\n0,1\n1e999,1\n1e999,1", "doesn't run"),
        ("frame,x\n0,1\n1,1\n1e30,1", "frame numbers run to"),
    ],
    ids=lambda value: value[:20],
)
def test_a_feature_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Recording("a", write_lines(tmp_path / "a.txt", [text]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("actline.toml", "fps = " + "9" * 400, "fps must be"),
        ("actline.toml", "fps = " + "9" * 5000, "not valid TOML"),
        ("tags.csv", f"recording,time,label\na,{'9' * 400}:00,cut", "line 2: .* is not a time"),
        ("tags.csv", "recording,time,label\na,1e308,cut", "line 2: the tag is at 1e.308 s"),
        ("mapping.txt", "0 cut\n1 mix\n" + "9" * 5000 + " stir", "line 3"),
    ],
    ids=lambda value: value[:20],
)
def test_a_datasets_file_is_refused(tmp_path, name, text, message):
    write_lines(tmp_path / "groundTruth/a.txt", ["cut"] * 3)
    write_lines(tmp_path / name, [text])
    with pytest.raises(InputError, match=message):
        Dataset.open(tmp_path, fps=2)


def test_a_file_of_nothing_but_faults_has_each_listed_once(actline, tmp_path):
    header = "Observation id,Behavior,Behavior type,Start (s),Stop (s)"
    path = write_lines(tmp_path / "a.csv", [header, "a,cut,STATE,1,2", *["b,cut,STATE,1,"] * 5000])
    assert len(actline("inspect", path, "--json").json["problems"]) == 5000
