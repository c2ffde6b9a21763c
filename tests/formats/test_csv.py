import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actline import InputError, Segment, Timeline, read_timeline, write_timeline

EXPECTED = Timeline([Segment(0, 1.5, "café"), Segment(1.5, 1250.25, "cut, then mix")])
CLEAN = 'start,end,label\n0,1.5,café\n1.5,1250.25,"cut, then mix"\n'
AS_SAVED = {
    "clean": CLEAN.encode(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "western": CLEAN.encode("cp1252"),
    "no final newline": CLEAN.strip().encode(),
    "european": "start;end;label\n0;1,5;café\n1,5;1.250,25;cut, then mix\n".encode(),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"').encode(),
    "tabs": "start\tend\tlabel\n0\t1.5\tcafé\n1.5\t1250.25\tcut, then mix\n".encode(),
    "title and blanks": ("My steps,,\n\n" + CLEAN + ",,\n\n").encode(),
    "clock": CLEAN.replace("1250.25", "20:50.25").replace("1.5", "00:00:01.5").encode(),
    "other order and names": (
        'Label, Note, End (s), Start (s)\n"cut, then mix" , x, 1250.25, 1.5\n café , , 1.5, 0\n'
    ).encode(),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / "a.csv").write_bytes(AS_SAVED[name])
    assert read_timeline(tmp_path / "a.csv") == EXPECTED


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,1,a\n2,1,b", "line 3: 'b' ends at 1 s, before its start"),
        ("0,2,a\n1,3,b", r"line 3: 'b' starts at 1 s, while 'a' \(line 2\)"),
        ("0,soon,a", "line 2: the end 'soon' is not a number"),
        ("0,nan,a", "line 2: the end 'nan' is not a number"),
        ("-1,1,a", "line 2: the start -1 is negative"),
        ("0,1,", "line 2: the label is empty"),
        ("0,1,5,a", "line 2: 4 cells under 3 column names"),
        ('0,"1,250",a', "line 2: the end '1,250' could mean 1250 or 1.250"),
        ('0,1,"a\n1,2,b', "line 2: a quote"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, message):
    (tmp_path / "a.csv").write_text(f"start,end,label\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_timeline(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "1 30 pour\n31 40 a\n",
        "{\n}",
        "0 pour\n1 pour\n",
        "step,start,end\n1,0,5\n",
    ],
)
def test_another_kind_of_table_is_never_taken_for_frame_labels(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(
        InputError, match=r"no format that actline reads|no column is plainly the label"
    ):
        read_timeline(tmp_path / name, fps=1)


LABELS = st.text(st.sampled_from("ab=+-@'\",; é1\n"), min_size=1).filter(lambda s: s == s.strip())


@given(st.lists(LABELS | st.none(), max_size=12), LABELS, st.sampled_from([3, 29.97, 50]))
def test_what_is_written_reads_back(tmp_path_factory, labels, last, fps):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_timeline(Timeline.from_frames([*labels, last], fps), path)
    assert read_timeline(path).to_frames(fps) == [*labels, last]


def test_a_label_never_becomes_a_formula(tmp_path):
    labels = ["=1+1", "@cmd", "-x", "+y", "-1"]
    write_timeline(Timeline.from_frames(labels, 1), tmp_path / "a.csv")
    written = [row["label"] for row in csv.DictReader((tmp_path / "a.csv").read_text().split())]
    assert written == ["'=1+1", "'@cmd", "'-x", "'+y", "-1"]
