"""Forms that the tools write and the real samples lack. Times are worked out by hand."""

import csv
import datetime
import gzip
import io
import json
from zipfile import ZipFile

import openpyxl
import pytest

from actline import InputError, read_timeline


@pytest.fixture
def events(actline, tmp_path):
    """Each track's segments, then its tags, in a file with that content."""

    def read(content, *flags):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / "a").write_bytes(content.encode() if isinstance(content, str) else content)
        tracks = actline("inspect", tmp_path / "a", "--json", *flags).json["tracks"]
        return {
            name: [tuple(item.values()) for item in (*track["segments"], *track["tags"])]
            for name, track in tracks.items()
        }

    return read


CUT_MIX = [(1, 2.52, "cut"), (2.52, 64, "mix")]


def eaf(slots, tiers, header=""):
    order = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}"' + ("/>" if ms is None else f' TIME_VALUE="{ms}"/>')
        for n, ms in enumerate(slots)
    )
    body = "".join(f'<TIER TIER_ID="{n}">{"".join(items)}</TIER>' for n, items in tiers.items())
    head = f"<HEADER>{header}</HEADER><TIME_ORDER>{order}</TIME_ORDER>"
    return f"<ANNOTATION_DOCUMENT>{head}{body}</ANNOTATION_DOCUMENT>"


def annotation(kind, key, label, attributes):
    value = f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>"
    return f'<ANNOTATION><{kind} ANNOTATION_ID="{key}" {attributes}>{value}</{kind}></ANNOTATION>'


def aligned(key, first, last, label):
    slots = f'TIME_SLOT_REF1="t{first}" TIME_SLOT_REF2="t{last}"'
    return annotation("ALIGNABLE_ANNOTATION", key, label, slots)


def child(key, parent, label, after=None):
    previous = f' PREVIOUS_ANNOTATION="{after}"' if after else ""
    return annotation("REF_ANNOTATION", key, label, f'ANNOTATION_REF="{parent}"{previous}')


def test_elan_spaces_untimed_slots_and_shares_a_parents_span(events):
    tiers = {
        "gloss": [child("g", "c2", "")],
        "parts": [child("c2", "a", "second", after="c1"), child("c1", "a", "first")],
        "steps": [aligned("a", 0, 1, "x"), aligned("b", 1, 2, "y"), aligned("c", 2, 3, "z")],
        "unused": [],
    }
    origin = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.mp4" TIME_ORIGIN="10000"/>'
    assert events(eaf([0, None, None, 6000], tiers, origin)) == {
        "gloss": [(11, 12, "gloss")],
        "parts": [(10, 11, "first"), (11, 12, "second")],
        "steps": [(10, 12, "x"), (12, 14, "y"), (14, 16, "z")],
        "unused": [],
    }


def test_an_elan_annotation_that_cannot_be_timed_is_named(tmp_path):
    (tmp_path / "a.eaf").write_text(eaf([0, None], {"steps": [aligned("a7", 0, 1, "x")]}))
    with pytest.raises(InputError, match="annotation a7: it has no time"):
        read_timeline(tmp_path / "a.eaf")


@pytest.mark.parametrize("value", ['"cut"', 'SYSTEM "label.txt"'])
def test_xml_entities_are_never_expanded(tmp_path, value):
    (tmp_path / "label.txt").write_text("cut")
    document = eaf([0, 1000], {"steps": [aligned("a", 0, 1, "&e;")]})
    (tmp_path / "a.eaf").write_text(f"<!DOCTYPE d [<!ENTITY e {value}>]>{document}")
    with pytest.raises(InputError, match="entities"):
        read_timeline(tmp_path / "a.eaf")


MEDIA_LINE = '"#file:///a.mp4 -- offset: 0, duration: 00:02:00.000, ms per sample: 40.0"\n\n'
ELAN_EXPORTS = {
    "milliseconds": "T\t\t1000\t2520\t1520\tcut\nT\t\t2520\t64000\t61480\tmix\n",
    "no participant": "T\t1.0\t2.52\t1.52\tcut\nT\t2.52\t64.0\t61.48\tmix\n",
    "numbered participant": "T\t7\t1000\t2520\t1520\tcut\nT\t7\t2520\t64000\t61480\tmix\n",
    "no duration": "T\tP\t00:00:01.000\t00:00:02.520\tcut\nT\tP\t00:00:02.520\t00:01:04.000\tmix\n",
    "three formats": (
        "T\t\t00:00:01.000\t1.0\t1000\t00:00:02.520\t2.52\t2520\tcut\n"
        "T\t\t00:00:02.520\t2.52\t2520\t00:01:04.000\t64.0\t64000\tmix\n"
    ),
    "time codes": MEDIA_LINE
    + "T\t\t00:00:01:00\t00:00:02:13\t00:00:01:13\tcut\n"
    + "T\t\t00:00:02:13\t00:01:04:00\t00:01:01:12\tmix\n",
    "commas": '"T","",1.0,2.52,1.52,"cut"\n"T","",2.52,64.0,61.48,"mix"\n',
    "decimal commas": "T\t\t1,000\t2,520\t1,520\tcut\nT\t\t2,520\t64,000\t61,480\tmix\n",
    "title and total": (
        "Steps\t\t\nT\t1.0\t2.52\t1.52\tcut\nT\t2.52\t64.0\t61.48\tmix\nTotal\t\t\t63\t\n"
    ),
    "header": MEDIA_LINE
    + "Begin Time - ss.msec\tEnd Time - ss.msec\tT\n1\t2.52\tcut\n2.52\t64\tmix\n",
    "header, length": "Begin Time - msec\tDuration - msec\tT\n1000\t1520\tcut\n2520\t61480\tmix\n",
    "header, PAL": (
        "Begin Time - PAL\tEnd Time - PAL\tT\n"
        "00:00:01:00\t00:00:02:13\tcut\n00:00:02:13\t00:01:04:00\tmix\n"
    ),
}


@pytest.mark.parametrize("name", ELAN_EXPORTS)
def test_elans_export_with_any_columns_ticked(events, name):
    assert events(ELAN_EXPORTS[name]) == {"T": CUT_MIX}


def test_elans_export_with_durations_alone_or_numbers_as_labels(events):
    assert events("T\t\t5.0\t1.5\t3\nT\t\t9.0\t2.0\t4\n") == {"T": [(5, 6.5, "3"), (9, 11, "4")]}
    assert events('T\t\t5.0\t6.5\t1.5\t"Go" she said\n') == {"T": [(5, 6.5, '"Go" she said')]}


def test_elans_columns_repeat_a_value_over_what_it_spans(events):
    text = "Begin Time - ss.msec\tEnd Time - ss.msec\tA\tB\n0\t9\tcook\t\n1\t2\tcook\tcut\n"
    assert events(text) == {"A": [(0, 9, "cook")], "B": [(1, 2, "cut")]}


def test_elans_columns_may_be_named_as_a_tables_label_is(events):
    text = "Begin Time - msec\tEnd Time - msec\tgesture\tB\n0\t900\twave\t\n900\t2000\t\tcut\n"
    assert events(text) == {"gesture": [(0, 0.9, "wave")], "B": [(0.9, 2, "cut")]}


def test_elans_export_with_a_header_added_or_its_last_tabs_trimmed(events):
    text = "Tier\tBegin Time - ss.msec\tEnd Time - ss.msec\tAnnotation\nA\t1\t2\tcut\nB\t1\t3\thi\n"
    assert events(text) == {"A": [(1, 2, "cut")], "B": [(1, 3, "hi")]}
    text = "cut\t\t1.0\t2.5\t1.5\nmix\t\t3.0\t4.0\t1.0\n"
    assert events(text) == {"cut": [(1, 2.5, "cut")], "mix": [(3, 4, "mix")]}


@pytest.mark.parametrize("mark", ",;")
def test_vias_export_after_a_spreadsheet_saved_it(events, mark):
    lines = [
        '# ATTRIBUTE = {"1":{"aname":"steps","type":4,"options":{"0":"cut, chop","1":"mix"}}}',
        "# CSV_HEADER = id,file_list,temporal_coordinates,metadata",
        '"m","[""a.mp4""]","[1,2.5]","{""1"":""0""}"',
    ]
    saved = io.StringIO()
    csv.writer(saved, delimiter=mark).writerows(csv.reader(lines))
    assert events(saved.getvalue()) == {"steps": [(1, 2.5, "cut, chop")]}


def test_cvat_steps_in_an_attribute_of_a_tag(events):
    tag = '<image id="{}"><tag label="step"><attribute name="kind">{}</attribute></tag></image>'
    text = f"<annotations>{''.join(map(tag.format, range(3), 'aab'))}</annotations>"
    assert events(text, "--fps", 1, "--track", "kind") == {"kind": [(0, 2, "a"), (2, 3, "b")]}


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"annotations": [], "drafts": [{"result": []}]}, "drafts are left out"),
        ({"annotations": [{"result": None}]}, "no segment and no tag"),
        (
            {"annotations": [{"result": [{"type": "choices", "value": {"start": 1, "end": 2}}]}]},
            "of the type 'choices' are left out",
        ),
    ],
)
def test_an_export_that_yields_nothing_says_why(actline, tmp_path, task, words):
    (tmp_path / "a.json").write_text(json.dumps([{"data": {"video": "a.mp4"}} | task]))
    assert words in str(actline("inspect", tmp_path / "a.json", "--json").json["problems"])


def test_ranges_in_an_unknown_layout_are_not_a_label_a_frame(tmp_path):
    (tmp_path / "a.txt").write_text("<take><bread> (11-70) [1]\n<open><jam> (80-99) [1]\n")
    with pytest.raises(InputError, match="in no format"):
        read_timeline(tmp_path / "a.txt", fps=15)


def test_boris_offsets_modifiers_and_gzip(events):
    marks = [
        (11, "s", "left"),
        (12, "s", "right"),
        (13, "s", "left"),
        (14, "s", "right"),
        (15, "p", ""),
    ]
    project = {
        "behaviors_conf": {
            "0": {"code": "s", "type": "State event with coding map"},
            "1": {"code": "p", "type": "Point event"},
        },
        "observations": {
            "o": {"time offset": 10, "events": [[t, "", b, m, "", 25 * t] for t, b, m in marks]}
        },
    }
    expected = {"No focal subject": [(1, 3, "s"), (2, 4, "s"), (5, "p")]}
    assert events(gzip.compress(json.dumps(project).encode())) == expected


def test_boris_exports_in_any_row_order_with_an_offset(events):
    rows = ["12.5,a,s,START", "14,a,s,STOP", "11,a,s,START", "12.5,a,s,STOP"]
    text = "Observation id,o\nTime offset (s),10.0\n\nTime,Subject,Behavior,Status\n"
    assert events(text + "\n".join(rows)) == {"a": [(1, 2.5, "s"), (2.5, 4, "s")]}
    header = "Observation id\tTime offset (s)\tBehavior\tBehavior type\tStart (s)\tStop (s)\n"
    text = header + "o\t-1,000\ts\tSTATE\t0,500\t1,250\nother\t0\tp\tPOINT\t3,000\t3,000\n"
    assert events(text, "--recording", "o") == {"No focal subject": [(1.5, 2.25, "s")]}


def test_via_options_shapes_and_the_segment_export(events):
    regions = [([1, 2.52], [], "0"), ([2.52, 64], [], "mix"), ([3], [2, 0, 0, 5, 5], "0")]
    project = {
        "attribute": {"1": {"aname": "T", "type": 4, "options": {"0": "cut"}}},
        "file": {"5": {"fname": "a.mp4"}, "6": {"fname": "b.mp4"}},
        "view": {"1": {"fid_list": [6]}, "2": {"fid_list": [5]}},
        "metadata": {
            str(n): {"vid": "2", "z": z, "xy": xy, "av": {"1": value}}
            for n, (z, xy, value) in enumerate(regions)
        },
    }
    assert events(project, "--recording", "a") == {"T": CUT_MIX}
    export = (
        "# Exported using VGG Image Annotator\n"
        "# CSV_HEADER = metadata_id,file_list,"
        "temporal_segment_start,temporal_segment_end,metadata\n"
        '"1","[""a.mp4""]",1,2.52,"{""T"":""cut""}"\n"2","[""a.mp4""]",3,4,"{}"\n'
        '"3","[""a.mp4""]",5,,"{""T"":""drop""}"\n'
    )
    assert events(export) == {"T": [(1, 2.52, "cut"), (5, "drop")]}


def ranged(label, start, end):
    return {"ranges": [{"start": start, "end": end}], "timelinelabels": [label]}


def test_label_studio_takes_one_annotation_and_only_timed_results(events):
    def version(label, **more):
        values = [ranged(label, 1, 10), {"timelinelabels": ["no ranges"]}]
        results = [{"type": "timelinelabels", "from_name": "T", "value": v} for v in values]
        return {"result": [*results, {"type": "choices", "value": {"choices": ["x"]}}], **more}

    versions = [version("old"), version("new"), version("skipped", was_cancelled=True)]
    task = {"data": {"video": "/data/upload/1/0a1b2c3d-a.mp4"}, "annotations": versions}
    untouched = {"data": {"video": "b.mp4"}, "annotations": [], "predictions": [version("guess")]}
    assert events([task, untouched], "--fps", 10) == {"T": [(0, 1, "new")]}
    assert events([task, untouched], "--fps", 10, "--recording", "b") == {"default": []}
    versions[0]["ground_truth"] = True
    assert events(task, "--fps", 10, "--recording", "a.mp4") == {"T": [(0, 1, "old")]}


def test_label_studios_json_min(events):
    task = {"id": 3, "video": "/data/local-files/?d=clips/a%20b.mp4", "T": [ranged("cut", 11, 20)]}
    assert events([task], "--fps", 10, "--recording", "a b") == {"T": [(1, 2, "cut")]}


def cvat(tagged):
    meta = "<stop_frame>49</stop_frame><frame_filter>step=5</frame_filter>"
    images = "".join(f'<image id="{n}"><tag label="{label}"/></image>' for n, label in tagged)
    return (
        f"<annotations><version>1.1</version><meta><task>{meta}</task></meta>{images}</annotations>"
    )


def test_cvat_tags_on_every_frame_or_only_at_changes(events):
    dense = cvat([(10, "cut"), (15, "cut"), (20, "mix"), (25, "mix"), (40, "mix"), (45, "mix")])
    assert events(dense, "--fps", 10) == {"default": [(1, 2, "cut"), (2, 3, "mix"), (4, 5, "mix")]}
    sparse = cvat([(10, "cut"), (30, "mix")])
    assert events(sparse, "--fps", 10) == {"default": [(1, "cut"), (3, "mix")]}
    started = events(sparse, "--fps", 10, "--points", "starts")
    assert started == {"default": [(1, 3, "cut"), (3, 5, "mix")]}


def test_a_cvat_track_may_leave_and_return(events):
    shapes = "".join(
        f'<box frame="{n}" outside="{o}"/>' for n, o in ((0, 0), (2, 1), (4, 0), (5, 0))
    )
    found = events(f'<annotations><track label="cut">{shapes}</track></annotations>', "--fps", 2)
    assert found == {"default": [(0, 1, "cut"), (2, 3, "cut")]}


def test_a_cvat_project_has_a_recording_for_each_task(events, tmp_path):
    def project(*frames):
        tasks = "".join(
            f"<task><id>{n}</id><name>t{n}</name><size>10</size><source>v{n}.mp4</source></task>"
            for n in (1, 2)
        )
        boxes = "".join(f'<box frame="{frame}" outside="0"/>' for frame in frames)
        track = f'<track label="cut" task_id="2">{boxes}</track>'
        meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
        return f"<annotations>{meta}{track}</annotations>"

    assert events(project(12, 13), "--fps", 1, "--recording", "v2") == {"default": [(2, 4, "cut")]}
    (tmp_path / "a.xml").write_text(project(2, 3))
    with pytest.raises(InputError, match="Export each task"):
        read_timeline(tmp_path / "a.xml", fps=1)


def test_cvat_steps_in_an_attribute_of_a_skeleton(events, tmp_path, caplog):
    shapes = "".join(
        f'<skeleton frame="{n}"><points outside="{int(n == 3)}"/>'
        f'<attribute name="action">{action}</attribute></skeleton>'
        for n, action in enumerate(["cut", "cut", "mix", "mix"])
    )
    text = f'<annotations><track label="cook">{shapes}</track></annotations>'
    assert events(text, "--fps", 1) == {"default": [(0, 3, "cook")]}
    chosen = events(text, "--fps", 1, "--track", "action")
    assert chosen == {"action": [(0, 2, "cut"), (2, 3, "mix")]}
    assert read_timeline(tmp_path / "a", fps=1).labels == ("cook",)
    assert "`track`: 'action'" in caplog.text


def test_label_studios_csv_and_its_storages_files(events):
    value = ranged("cut", 11, 20)
    cell = json.dumps([value]).replace('"', '""')
    table = f'annotation_id,id,lead_time,video,T\n1,1,3.5,/data/upload/1/0a1b2c3d-a.mp4,"{cell}"\n'
    result = {"type": "timelinelabels", "from_name": "T", "value": value}
    stored = {"result": [result], "task": {"id": 1, "data": {"video": "s3://b/a.mp4"}}}
    dated = {"video": "/data/local-files/?d=20240131-a.mp4", "T": [value]}
    for content, name in ((table, "a"), (stored, "a"), ([dated], "20240131-a")):
        assert events(content, "--fps", 10, "--recording", name) == {"T": [(1, 2, "cut")]}


def test_elans_times_are_on_the_videos_clock_not_the_sounds(events):
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="a.wav" TIME_ORIGIN="500"/>'
    media += '<MEDIA_DESCRIPTOR MEDIA_URL="a.MOV" TIME_ORIGIN="2000"/>'
    assert events(eaf([0, 1000], {"T": [aligned("a", 0, 1, "x")]}, media)) == {"T": [(2, 3, "x")]}


def observed(**observation):
    return {"behaviors_conf": {}, "observations": {"o": {"events": [], **observation}}}


def test_boris_knows_a_recording_by_any_camera_that_is_not_offset(actline, tmp_path):
    players = {"1": ["a.mp4"], "2": ["b.mp4"], "3": ["c.mp4"], "4": []}
    project = observed(file=players, media_info={"offset": {"2": 0.0, "3": 1.5}})
    (tmp_path / "a").write_text(json.dumps(project))
    assert actline("inspect", tmp_path / "a", "--json").json["media"] == ["a.mp4", "b.mp4"]


CAMERAS = (
    '<MEDIA_DESCRIPTOR MEDIA_URL="a.mp4"/><MEDIA_DESCRIPTOR MEDIA_URL="b.mp4" TIME_ORIGIN="9"/>'
)
BOX = {"type": "videorectangle", "from_name": "T", "value": {"sequence": [{"frame": 1}]}}
DOUBTFUL = {
    "don't fit b.mp4": eaf([], {}, CAMERAS),
    "1 annotation with no text": eaf(
        [0, 1, 2], {"T": [aligned("a", 0, 1, "x"), aligned("b", 1, 2, "")]}
    ),
    "coded only from 3 s to 7 s": json.dumps(observed(**{"observation time interval": [3, 7]})),
    "boxes are left out": json.dumps({"data": {}, "annotations": [{"result": [BOX]}]}),
}


@pytest.mark.parametrize("words", DOUBTFUL)
def test_what_a_file_may_mean_otherwise_is_pointed_out(tmp_path, caplog, words):
    (tmp_path / "a").write_text(DOUBTFUL[words])
    read_timeline(tmp_path / "a")
    assert words in caplog.text


SEGMENTS = [{"segment": [str(a), str(b)], "label": label, "score": 1} for a, b, label in CUT_MIX]
SAME_STEPS = {
    "activitynet, strings": {"database": {"v": {"annotations": SEGMENTS}, "test": {"subset": "x"}}},
    "activitynet, predictions": {"version": "1.3", "results": {"v": SEGMENTS}},
    "audacity, decimal commas": "1,000000\t2,520000\tcut\n2,520000\t64,000000\tmix\n",
    "srt, no numbers": "00:00:01.000 --> 00:00:02.520\ncut\n\n00:00:02,520 --> 00:01:04,000\nmix",
    "srt, no blank lines": (
        "1\r\n00:00:01,000 --> 00:00:02,520\r\ncut\r\n2\r\n00:00:02,520 --> 00:01:04,000\r\nmix"
    ).encode("utf-16"),
    "webvtt, markup": (
        "WEBVTT - steps\nKind: captions\n\nSTYLE\n::cue { color: red }\n\n"
        "00:01.000 --> 00:02.520 align:start\n<v Ann><b>cut</b>\n\nNOTE later\n\n"
        "NOTES\n00:02.520 --> 01:04.000\nm&#105;x\n"
    ),
    "units row": "start,end,label\n(ms),(ms),\n1000,2520,cut\n2520,64000,mix\n",
    "dashes row": "start,end,label\n-,-,\n1,2.52,cut\n2.52,64,mix\n",
    "unit in the header": "startTime [ms];endTime [ms];Step\n1000;2 520;cut\n2 520;64 000;mix\n",
    "unit in the cells": "onset,offset,behavior\n1 s,2.52 s,cut\n2.52 s,64 s,mix\n",
    "durations": "start,duration (ms),offset,label\n1,1520,9,cut\n2.52,61480,9,mix\n",
    "total row": "label,start,end\ncut,1,2.52\nmix,2.52,64\nTotal,,63\n",
    "time codes": "start,end,label\n00:00:01:00,00:00:02:13,cut\n00:00:02:13,00:01:04:00,mix\n",
    "frames": "start_frame,end_frame,label\n25,63,cut\n63,1600,mix\n",
    "inclusive frames": "start frame,end frame,label\n25,62,cut\n63,1599,mix\n",
    "both units": "start_frame,end_frame,start_s,end_s,label\n0,1,1,2.52,cut\n1,2,2.52,64,mix\n",
}


@pytest.mark.parametrize("name", SAME_STEPS)
def test_the_same_two_steps(events, name):
    assert events(SAME_STEPS[name], "--fps", 25) == {"default": CUT_MIX}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Frame\tPhase\n0\tPrep\n1\tPrep\n2\tClip\n", [(0, 2, "Prep"), (2, 3, "Clip")]),
        (
            "### Scores: ###\n0.5\n### Frame level recognition: ###\na a b",
            [(0, 2, "a"), (2, 3, "b")],
        ),
        ("0.5\t0.5\tdrop\n1.0\t2.0\t\n", [(1, 2, "unnamed"), (0.5, "drop")]),
        (",speed,angle,a,b\n0,0.5,0,1,0\n1,0.7,0.3,1,0\n2,1,7,0,1\n", [(0, 2, "a"), (2, 3, "b")]),
        (",a,b,c\n0.0,1.0,0.0,0.0\n1.0,0.0,0.0,1.0\n", [(0, 1, "a"), (1, 2, "c")]),
        (",a,b\n0,1,0\n1,-1,-1\n2,1,0\n", [(0, 1, "a"), (2, 3, "a")]),
        ("start_frame,end_frame,label\n1,2,a\n3,5,b\n", [(0, 2, "a"), (2, 5, "b")]),
        ("start;end;label\n0;1 250,5;a\n", [(0, 1250.5, "a")]),
        ("label,start,end\ncut,0,1\ntotal,1,2\n", [(0, 1, "cut"), (1, 2, "total")]),
        ("time,label\n1.5,a\n0:04,b\n", [(1.5, "a"), (4, "b")]),
    ],
)
def test_small_files(events, text, expected):
    assert events(text, "--fps", 1) == {"default": expected}


def test_drop_frame_time_codes_keep_up_with_the_clock(events):
    found = events("start,end,label\n01:00:00;00,01:00:00:00,a\n", "--fps", 30000 / 1001)
    assert found["default"][0][:2] == pytest.approx((3599.9964, 3603.6))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#REF!\t1.5\ta\n1.5\t2.5\tb\n", "no format"),
        ("0.5\t1.5\ta\n#N/A\t2.5\tb\n", "line 2: the start '#N/A'"),
        ("0\ta\n25\ta\n75\tb\n", "line 3: frame 75 follows 25"),
        ("1-30 SIL\n31 40 a\n", "line 2: '31 40 a' is not like"),
        (",a,b\n0,1,0\n1,2,0\n", "line 3: 'a' is '2'"),
        ("1\n00:00:01,000 --> 00:00:02,000\na\n\n2\n00:00:03,000 -> 00:00:04,000\nb\n", "line 6"),
        ("Time,Behavior,Status\n1,s,START\n2,s,START\n3,s,STOP\n", "line 2: 's' .* never stops"),
        ("0.1,0.5,0.3,0.9\n0.2,0.7,0.1,0.4\n", "no format"),
        (
            "file_list,temporal_segment_start,temporal_segment_end,metadata\na.mp4,,2,{}\n",
            "line 2: the start is empty",
        ),
        ("start,end,label\n00:00:01:12,00:00:02:00,a\n", "frame 12 of a second at 2 fps"),
        ('{"observations": {},\n "behaviors_conf": {', "line 2: not valid JSON"),
        ('{"database": {"v": {"annotations": [{"segment": [0, 1]}]}}}', "'label' is missing"),
        ('{"format_version": 2, "tracks": {}}', "Upgrade actline"),
        ("<annotations>\n<track></annotations>", "line 2: not valid XML"),
        ("53704269 268768513 cut_tomato_core\n", "timestamps-a.txt"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_timeline(tmp_path / "a.txt", fps=2)


def test_a_workbook_with_times_and_a_sheet_for_each_recording(events, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Labelled in May"])
    clock = [datetime.time(0, 0, 1), datetime.time(0, 0, 2, 520000), datetime.timedelta(seconds=64)]
    for name, times in (("numbers", [1, 2.52, 64]), ("clock", clock)):
        sheet = book.create_sheet(name)
        for row in (["Steps"], ["Start", "End", "Label"], [*times[:2], "cut"], [*times[1:], "mix"]):
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    for name in ("numbers", "clock"):
        found = events((tmp_path / "book.xlsx").read_bytes(), "--recording", name)
        assert found == {"default": CUT_MIX}


def test_entities_in_a_workbook_are_not_expanded_either(tmp_path):
    book = openpyxl.Workbook()
    for row in (["start", "end", "label"], [0, 1234, "cut"]):
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(tmp_path / "a.xlsx", "w") as edited:
        for name in plain.namelist():
            part = plain.read(name)
            if name.endswith("sheet1.xml"):
                part = b'<!DOCTYPE d [<!ENTITY e "5">]>' + part.replace(b"1234", b"&e;")
            edited.writestr(name, part)
    with pytest.raises(InputError, match="not a readable"):
        read_timeline(tmp_path / "a.xlsx")
