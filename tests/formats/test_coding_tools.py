"""The files of Praat, Bento, Datavyu, Solomon Coder, SimBA and the like, in their other forms."""

import itertools
import json
import zipfile

import pytest

from actline import InputError, read_timeline
from helpers import write_lines

STEPS = [(1, 2, "cut"), (2, 3, "mix")]
TEXTGRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n4\n<exists>\n'
BENTO = "Bento annotation file\nMovie file(s): a.seq\nAnnotation framerate: 10\n\nCh1----------\n"


def spans(path, **options):
    return [(s.start, s.end, s.label) for s in read_timeline(path, **options)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            TEXTGRID + '2 ! "tiers"\n"IntervalTier" "hands" 0 4 3\n0 1 ""\n1 2 "cut"\n2 3 "mix"\n'
            '"TextTier" "bell" 0 4 1\n0.5 "a ""ding"" 7"',
            {"track": "hands"},
        ),
        (BENTO + ">cut\nStart\tStop\tDuration\n11\t20\t10\t\n\n>mix\n21\t30\t10", {}),
        (BENTO + ">cut,,\nStart,Stop,Duration\n1,1.9,1\n,,\n>mix,,\n2,2.9,1", {}),
        (BENTO + ">cut;;\n1;1,9;1\n>mix;;\n2;2,9;1", {}),
        (
            "#4\nh (MATRIX,true,)-hand|NOMINAL,act|NOMINAL\n00:00:01:000,00:00:02:000,(a\\,b,cut)\n"
            "00:00:02:000,00:00:03:000,(,mix)\nnotes (TEXT,true,)\n00:00:00:000,00:00:01:000,x, y",
            {"track": "h.act"},
        ),
        (
            "nFrame,time,h.ordinal,h.onset,h.offset,h.act,\n1,0,,,,,\n2,1000,0,1000,2000,cut,\n"
            "3,1500,0,1000,2000,cut,\n4,2000,1,2000,3000,mix,",
            {},
        ),
        ("Time;Zone;Behaviour\n0;;\n0,5;;\n1;a;cut\n1,5;a;cut\n2;b;mix\n2,5;b;mix", {}),
        ("Time,Behaviour\nms,-\n0,\n1000,cut\n2000,mix\nTotal,", {}),
        ("time,cut,mix,Remarks\n0,0,0,dark\n1,1,0,\n2,0,1,again\n3,0,0,", {}),
        ("Time,Default\n0,\n1,cut\n2,mix\n3,", {}),
        ("time_ms,ax,activity\n1000,0.3,cut\n1500,2,cut\n2000,1,mix\n2500,0,mix", {}),
        ("time\tcut\tmix\n0.0\t0\t0\n1.0\t1\t0\n2.0\t0\t1\n3.0\t0\t0", {}),
        ("frame,phase\n10,cut\n20,mix\n30,x\n75,y\n77,z\n99,x", {"fps": 10, "points": "starts"}),
    ],
)
def test_each_form_gives_the_steps(tmp_path, text, options):
    assert spans(write_lines(tmp_path / "a.csv", [text]), **options)[:2] == STEPS


def test_simbas_columns_are_told_apart_in_any_order(tmp_path):
    columns = {
        "": "0 1 2 3",
        "Nose_x": "1.5 2 3 4",
        "Probability_cut": "0 1 0.5 0",
        "Low_prob_detections_0.1": "1 0 1 1",
        "cut": "0 1 0 0",
        "mix": "0 0 1 0",
    }
    for names in itertools.islice(itertools.permutations(columns), 0, None, 7):
        rows = zip(*([name, *columns[name].split()] for name in names), strict=True)
        assert spans(write_lines(tmp_path / "a.csv", map(",".join, rows)), fps=1) == STEPS, names


def test_boris_subtracts_each_videos_creation_date(tmp_path):
    created = {"/v/a.mp4": 1714557603, "/v/b.mp4": 1714559000}
    times = [created["/v/a.mp4"] + 1.5, created["/v/b.mp4"] + 6.5]
    observation = {
        "file": {"1": ["a.mp4", "b.mp4"]},
        "time offset": 0.5,
        "media_creation_date_as_offset": True,
        "media_info": {"length": {"a.mp4": 4, "b.mp4": 4}, "media_creation_time": created},
        "events": [[time, "", "cut", "", ""] for time in times],
    }
    project = {
        "behaviors_conf": {"0": {"code": "cut", "type": "State event"}},
        "observations": {"day": observation},
    }
    assert spans(write_lines(tmp_path / "a.boris", [json.dumps(project)])) == [(1, 6, "cut")]


def test_label_studios_time_series_in_dates(tmp_path):
    region = {"start": "2024-05-01 10:00:03", "end": "2024-05-01 10:00:05.5"}
    task = {"id": 1, "csv": "/data/a.csv", "label": [region | {"timeserieslabels": ["cut"]}]}
    assert spans(write_lines(tmp_path / "a.json", [json.dumps([task])])) == [(0, 2.5, "cut")]


def test_an_archive_of_something_else_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("instances.json", "{}")
    with pytest.raises(InputError, match=r"archive of instances\.json.*annotations\.xml"):
        read_timeline(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXTGRID + '1\n"IntervalTier" "hands" 0 4 2\n0 1 "cut"', "a number is missing"),
        (BENTO + ">cut\n1\tsoon\t2", "line 7: .* is not a start"),
        ("#4\nh (MATRIX,true,)-a|NOMINAL\n00:00:01:000,00:00:02:000,(x,y)", "more values than"),
        ("Time,Behaviour\n0,\n1,a\n2,a\n3,a\n4,a\n5,a\n4,b", "line 8: the time is not after"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_timeline(write_lines(tmp_path / "a.txt", [text]))
