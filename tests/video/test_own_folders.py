"""Folders as people fill them: names that nearly match, files in the wrong place."""

import json
import shutil

import numpy as np
import pytest

from actline import Dataset
from clips import write_steps
from helpers import write_lines

STEPS = ["start,end,label", "0,6,cut", "6,10,mix"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "ten-seconds.mp4"
    write_steps(path, (2, 4, 4))
    return path


@pytest.fixture
def folder(tmp_path, clip):
    """`files` maps a name in annotations/ to its lines, or to a JSON document."""

    def make(videos, files):
        for name in videos:
            (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clip, tmp_path / "videos" / name)
        for name, content in files.items():
            lines = content if isinstance(content, list) else [json.dumps(content)]
            write_lines(tmp_path / "annotations" / name, lines)
        return tmp_path

    return make


def problems(actline, root, *flags):
    return "\n".join(
        p["message"] for p in actline("inspect", root, "--json", *flags).json["problems"]
    )


def spans(recording):
    return [(s.start, s.end, s.label) for s in recording.timeline]


def test_the_last_point_starts_a_step_that_ends_with_the_recording(actline, folder, caplog):
    tags = "".join(
        f'<image id="{n}"><tag label="{x}"/></image>' for n, x in ((0, "cut"), (60, "mix"))
    )
    files = {
        "a.csv": ["time,label", "0,cut", "6,mix"],
        "b.xml": [f"<annotations>{tags}</annotations>"],
    }
    root = folder(["a.mp4", "b.mp4"], files)
    assert "only point events" in problems(actline, root)
    expected = [(0, 6, "cut"), (6, 10, "mix")]
    assert [spans(r) for r in Dataset.open(root, points="starts")] == [expected] * 2
    flags = ["--points", "starts", "--extractor", "builtin", "--sample-fps", 1]
    assert actline("extract", root, *flags, "-o", root / "features").status == 0
    assert [spans(r) for r in Dataset.open(root, points="starts")] == [expected] * 2
    (root / "features" / "extraction.json").unlink()
    for name in "ab":
        np.save(root / "features" / f"{name}.npy", np.zeros((100, 3)))
    dataset = Dataset.open(root, points="starts", fps=10)
    assert [(spans(r), r.tags) for r in dataset] == [(expected, ())] * 2
    assert "stays a tag" not in caplog.text


def test_names_that_tools_change_still_find_their_videos(folder):
    regions = [{"start": 0, "end": 6, "labels": ["cut"]}]
    files = {
        "export.json": {"video": "/data/upload/1/0a1b2c3d-my_clip_1.mp4", "steps": regions},
        "img_1.csv": STEPS,
        "b_labels.csv": [",cut", *(f"{frame},1" for frame in range(100))],
        "b.wav": ["\0"],
        "template.etf": ["<ANNOTATION_DOCUMENT/>"],
    }
    dataset = Dataset.open(folder(["my clip (1).mp4", "IMG_1.MOV", "b.mp4"], files))
    assert {r.id: r.is_labelled for r in dataset} == {"IMG_1": True, "b": True, "my clip (1)": True}


def test_a_corrected_boris_file_joins_those_of_a_named_subject(actline, folder):
    root = folder(["a.mp4"], {"a.csv": STEPS})
    actline("convert", root / "annotations/a.csv", root / "annotations/a.boris")
    (root / "annotations/a.csv").unlink()
    assert Dataset.open(root, track="cook")["a"].is_labelled


def test_inspect_names_all_that_is_passed_over_or_doubtful(actline, folder):
    files = {
        "a.csv": ["video,tier,start,end,label", "b.mp4,hands,0,6,cut"],
        "b.csv": ["tier,start,end,label", "speech,0,6,hello"],
        "notes.txt": ["ask about b", "redo a"],
        "mondy.csv": ["start,end,label", "0,6,cut"],
        "monday2.csv": ["start,end,label", '0,6,"cut', 'it"'],
    }
    root = folder(["a.mp4", "a.mov", "b.mp4", "monday.mp4", "c.h264", "day2/d.mp4"], files)
    found = problems(actline, root)
    for words in (
        "a.mp4 are both for a",
        "says inside that it is for b",
        "different tracks",
        "at 0 s holds a line break",
        "notes.txt has no video",
        "named mondy (did you mean 'monday'?)",
        "left out 1 file (c.h264)",
        "not used (videos/day2)",
    ):
        assert words in found
    actline("extract", root / "videos").assert_refused("the folder above")


@pytest.mark.parametrize(("length", "is_said"), [(10.4, False), (25, True)])
def test_labels_made_on_another_length_of_video_are_pointed_out(folder, caplog, length, is_said):
    header = "Observation id,Media file,Total length,Behavior,Behavior type,Start (s),Stop (s)"
    Dataset.open(folder(["a.mp4"], {"o.csv": [header, f"o,a.mp4,{length},cut,STATE,1,9"]}))
    assert ("the labels may be shifted" in caplog.text) == is_said


def test_a_part_of_a_dataset_leads_to_the_whole(actline, folder):
    root = folder(["a.mp4"], {"a.csv": STEPS})
    assert f"Give {root}." in actline("inspect", root / "videos").err
