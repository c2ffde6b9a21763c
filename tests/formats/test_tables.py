"""Tables as people make them, where a wrong guess would go unseen."""

import datetime

import numpy as np
import openpyxl
import pytest

from actline import InputError, Timeline, read_timeline, write_timeline


@pytest.fixture
def read(tmp_path):
    def spans(text, encoding="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(encoding))
        return [(s.start, s.end, s.label) for s in read_timeline(tmp_path / "a.csv", **options)]

    return spans


@pytest.mark.parametrize(
    ("title", "suffix"),
    [("Video File", ""), ("youtube_id", ""), ("filepath", ""), ("Aufnahme", ".MP4")],
)
def test_the_rows_of_two_videos_are_never_one_timeline(read, title, suffix):
    text = f"{title},start,end,label\nv1{suffix},0,1,a\nv2{suffix},3,4,b\n"
    assert read(text, recording="v2") == [(3, 4, "b")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Session,start,end,label\n1,0,1,a\n2,3,4,b\n", "2 values of 'Session'"),
        ("Date,start,end,label\n2026-01-05,0,1,a\n2026-01-06,3,4,b\n", "2 values of 'Date'"),
        ("id,start,end,label\nv1,0,1,a\nv1,1,2,b\nv2,3,4,b\n", "2 values of 'id'"),
        ("start,duration_ms,label\n1000,2000,a\n", "name their column start_ms"),
        ("start,end,label\n0,99,a\n100,250,b\n", "start_frame and end_frame"),
        ("start,end,label\n00:00:00,00:45:00,a\n00:45:00,01:30:00,b\n", "time_unit='m:ss'"),
        ("start,label\n0,a\n5,b\n", "`points='starts'`"),
    ],
)
def test_a_doubtful_reading_is_pointed_out(read, caplog, text, words):
    read("id,session,start,end,label\n1,1,0,1,résumé\n2,1,1,3,b\n", "cp1252")
    assert not caplog.text
    read(text)
    assert words in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "Marker Name\tDescription\tIn\tOut\na\t\t00;00;00;00\t00;00;01;00\n"
        "b\t\t00;00;01;00\t00;00;02;00\n",
        "tmin\ttext\ttmax\n0\ta\t1\n1\tb\t2\n",
        "onset\tduration\ttrial_type\n0\t1\ta\n1\t1\tb\n",
        "start,duration,label\n0 days 00:00:00,0 days 00:00:01,a\n0 days 00:00:01,1,b\n",
        "Start (hh:mm:ss.ms),End (min:sec),label\n0,0:01,a\n0:00:01.0,0:02,b\n",
        "00:00:00.000\t00:00:01.000\ta\n00:00:01.000\t00:00:02.000\tb\n",
        ",label,\n0,a,\n1,a,\n2,b,\n3,b,\n",
        ",frame,time,label\n7,0,0,a\n8,1,0.5,a\n9,2,1,b\n10,3,1.5,b\n",
        "1\ta\n2\ta\n3\tb\n4\tb\n",
        "0.00e+00\ta\n2.00e+00\tb\n",
        "b,a,frame\n0,1,0\n0,1,1\n1,0,2\n1,0,3\n",
        "frame,label\n1,a\n2,a\n3,b\n4,b\n",
        '"","a","b"\n"1",TRUE,FALSE\n"2",TRUE,FALSE\n"3",FALSE,TRUE\n"4",FALSE,TRUE\n',
    ],
)
def test_other_programs_tables(read, text):
    assert read(text, fps=2) == [(0, 1, "a"), (1, 2, "b")]


def test_a_row_for_every_fifth_frame_lasts_until_the_next(read):
    assert read(",a,b\n0,1,0\n5,1,0\n10,0,1\n", fps=5) == [(0, 2, "a"), (2, 3, "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Steps\nDébut;Fin;Action\nearly;late;a\n", "line 2: .*none is known as 'start' or 'end'"),
        ("#REF!,1.5,a\n1.5,2.5,b\n2.5,3,a\n3,4,b\n4,5,a\n", "line 1: the start '#REF!'"),
        ("start (mm.ss),end (mm.ss),label\n0.00,1.30,a\n", "line 2: the end is '1.30', but"),
        ("start,end,label\n12:00:05 AM,12:00:45 AM,a\n", "line 2: .*no date, AM or PM"),
    ],
)
def test_a_refusal_names_what_to_change(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_workbook_with_merged_cells_and_minutes_typed_past_24(tmp_path):
    book = openpyxl.Workbook()
    early, late = datetime.time(1, 30), datetime.timedelta(hours=25, minutes=10)
    book.active.append(["video", "start", "end", "label"])
    book.active.append(["v", 0, early, "a"])
    book.active.append([None, early, late, "b"])
    for cell, shown in (("C2", "h:mm"), ("B3", "h:mm"), ("C3", "[h]:mm:ss")):
        book.active[cell].number_format = shown
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert [s.end for s in read_timeline(tmp_path / "a.xlsx")] == [90, 1510]


def test_a_table_of_several_recordings_is_never_written_over(tmp_path):
    (tmp_path / "a.csv").write_text("video,start,end,label\nv1,0,1,a\nv2,0,1,a\n")
    with pytest.raises(InputError, match="would be lost"):
        write_timeline(Timeline.from_frames(["a"], 1), tmp_path / "a.csv")


def test_features_are_not_taken_for_badly_encoded_text(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 2)))
    with pytest.raises(InputError, match="not an annotation file"):
        read_timeline(tmp_path / "a.npy")


def test_a_column_named_label_is_never_a_behaviour_of_that_name(read):
    assert read(",label\n0,1\n1,1\n2,0\n", fps=1) == [(0, 2, "1"), (2, 3, "0")]


def test_numbered_events_are_not_frames(read):
    text = "Unnamed: 0,time,label\n0,5,a\n1,9,b\n"
    assert read(text, fps=1, points="starts") == [(5, 9, "a")]


@pytest.mark.parametrize("name", ["a.mp4", "a.npy", "a.xlsx"])
def test_no_format_is_written_over_a_video_an_array_or_a_workbook(tmp_path, name):
    (tmp_path / name).write_bytes(b"\0")
    with pytest.raises(InputError, match="can't hold annotations"):
        write_timeline(Timeline.from_frames(["a"], 1), tmp_path / name, to="csv")
    assert (tmp_path / name).read_bytes() == b"\0"
