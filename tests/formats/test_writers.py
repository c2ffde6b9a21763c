"""What is written reads back the same, here and in other people's readers."""

import json
import re
import unicodedata
from xml.etree import ElementTree

import av
import pympi
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from actline import InputError, Segment, Tag, Timeline, read_timeline, write_timeline
from actline.formats import WRITABLE
from actline.formats.annotation import Annotation
from actline.formats.annotation_file import Reading
from actline.formats.frame_spans import Span, read_forecasts, write_forecasts
from actline.formats.reading import read_file
from actline.formats.saving import write_annotation
from helpers import write_lines

AWKWARD = ["café 切る", "=1+1", "<b>x</b> & y", "a < b > c", r"{\an8}a\Nb", "7", "a --> b", "&amp;"]
TIMELINE = Timeline(Segment(n * 600.5, n * 600.5 + 1.25, label) for n, label in enumerate(AWKWARD))
IN_MS = [(round(s.start * 1000), round(s.end * 1000), s.label) for s in TIMELINE]

PIECES = [*"ab7 é<>&;,\"'=-#{}\\\t", "-->", "NOTE", "00:01", "<i>"]
LABELS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).map(str.strip)
STEPS = st.tuples(st.integers(0, 2), st.integers(1, 50), LABELS.filter(bool) | st.just("a"))


@pytest.mark.parametrize("name", WRITABLE)
@given(steps=st.lists(STEPS, min_size=1, max_size=6), fps=st.sampled_from([3, 29.97, 50]))
def test_what_is_written_reads_back(tmp_path_factory, name, steps, fps):
    segments, end = [], 0
    for gap, length, label in steps:
        start, end = end + gap, end + gap + length + 1
        segments.append(Segment(start / fps, end / fps, label))
    timeline = Timeline(segments)
    path = tmp_path_factory.getbasetemp() / f"written{WRITABLE[name].suffix}"
    write_timeline(timeline, path, fps=fps, to=name)
    if name == "frames":
        filled = [label or "background" for label in timeline.to_frames(fps)]
        assert read_timeline(path, fps=fps).to_frames(fps) == filled
    else:
        found = read_timeline(path)
        assert (len(found), found.to_frames(fps)) == (len(timeline), timeline.to_frames(fps))


TEXTS = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8) | LABELS
ANY_LABELS = TEXTS.map(lambda text: unicodedata.normalize("NFC", text.strip())).filter(bool)


@pytest.mark.parametrize("name", WRITABLE)
@given(labels=st.lists(ANY_LABELS, min_size=1, max_size=3, unique=True))
@example(labels=["a\0b"])
@example(labels=["a\rb"])
@example(labels=["a\u2060b"])
@example(labels=["\ufeffa", "a\x1a"])
@example(labels=["label", "'=1", "'a"])
@example(labels=['a "b" ,c', 'a\n"b" \nc'])
def test_any_label_reads_back_or_is_refused_in_writing(tmp_path_factory, name, labels):
    timeline = Timeline(Segment(n, n + 1, label) for n, label in enumerate(labels))
    path = tmp_path_factory.getbasetemp() / f"any{WRITABLE[name].suffix}"
    path.unlink(missing_ok=True)
    try:
        write_timeline(timeline, path, fps=4, to=name)
    except InputError as error:
        assert "Rename it" in str(error) and not "".join(labels).isprintable()
    else:
        assert read_timeline(path, fps=4) == timeline


@pytest.mark.parametrize("name", ["csv", "json", "boris"])
@given(
    marks=st.lists(st.tuples(st.integers(0, 10**7), LABELS.filter(bool)), min_size=1, max_size=4)
)
def test_tags_read_back(tmp_path_factory, name, marks):
    tags = tuple(sorted(Tag(milliseconds / 1000, label) for milliseconds, label in marks))
    path = tmp_path_factory.getbasetemp() / f"tags{WRITABLE[name].suffix}"
    write_annotation(Annotation(Timeline(), tags), path, None, name)
    file = read_file(path, None)
    assert file.annotation(file.entry(None), Reading()).tags == tags


@given(
    st.dictionaries(
        LABELS.filter(bool), st.lists(STEPS, min_size=1, max_size=3), min_size=1, max_size=3
    )
)
def test_forecasts_read_back(tmp_path_factory, drawn):
    spans = {
        name: [Span(60 * n + gap, 60 * n + gap + size, x) for n, (gap, size, x) in enumerate(steps)]
        for name, steps in drawn.items()
    }
    forecasts, path = {(0.2, 0.5): spans, (0.3, 0.1): spans}, tmp_path_factory.getbasetemp() / "f"
    write_forecasts(path, forecasts)
    assert read_forecasts(path) == forecasts


def test_pympi_reads_written_elan(tmp_path):
    write_timeline(TIMELINE, tmp_path / "a.eaf")
    document = pympi.Eaf(str(tmp_path / "a.eaf"))
    assert document.get_annotation_data_for_tier("default") == IN_MS
    assert ("lastUsedAnnotationId", str(len(IN_MS))) in document.get_properties()
    root = ElementTree.parse(tmp_path / "a.eaf").getroot()
    assert [child.tag for child in root] == ["HEADER", "TIME_ORDER", "TIER", "LINGUISTIC_TYPE"]


@pytest.mark.parametrize("suffix", [".srt", ".vtt"])
def test_ffmpeg_reads_written_subtitles_as_text(tmp_path, suffix):
    write_timeline(TIMELINE, tmp_path / f"a{suffix}")
    cues = []
    with av.open(str(tmp_path / f"a{suffix}")) as container:
        for packet in container.demux(container.streams.subtitles[0]):
            for subtitle in packet.decode() if packet.size else ():
                # FFmpeg gives ASS, in which it escapes text as actline does, and a style is {\b1}.
                text = subtitle.ass.decode().split(",", 8)[8].replace("\\{{}", "{")
                assert not re.search(r"\{\\[a-z]|\\N", text)
                start, length = (
                    round(t * packet.time_base * 1000) for t in (packet.pts, packet.duration)
                )
                cues.append((start, start + length, text.replace("\u2060", "")))
    assert cues == IN_MS


def test_a_boris_project_declares_what_it_uses(actline, tmp_path):
    rows = ["subject,start,end,label", "Zoë,0,1,café", "Zoë,1,2,café", "Zoë,1.5,1.5,drop"]
    assert (
        actline("convert", write_lines(tmp_path / "a.csv", rows), tmp_path / "a.boris").status == 0
    )
    project = json.loads((tmp_path / "a.boris").read_text(encoding="ascii"))
    kinds = {b["code"]: b["type"] for b in project["behaviors_conf"].values()}
    assert kinds == {"café": "State event", "drop": "Point event"}
    assert [subject["name"] for subject in project["subjects_conf"].values()] == ["Zoë"]
    assert [event[0] for event in project["observations"]["a"]["events"]] == [0, 1, 1, 1.5, 2]


def test_label_studio_gets_frames_from_one_and_its_configuration(actline, tmp_path):
    source = write_lines(tmp_path / "a.csv", ["start,end,label", "0,1,a<b", "2,2.5,c"])
    result = actline("convert", source, tmp_path / "a.json", "--to", "label-studio", "--fps", 10)
    (task,) = json.loads((tmp_path / "a.json").read_text())
    ranges = [region["value"]["ranges"] for region in task["predictions"][0]["result"]]
    assert ranges == [[{"start": 1, "end": 10}], [{"start": 21, "end": 25}]]
    view = ElementTree.fromstring(re.search("<View>.*</View>", result.err)[0])
    assert view.find("Video").get("frameRate") == "10"
    assert [label.get("value") for label in view.iter("Label")] == ["a<b", "c"]


@pytest.mark.parametrize("name", WRITABLE)
def test_tags_are_kept_or_their_loss_is_said(actline, tmp_path, name):
    source = write_lines(tmp_path / "in.csv", ["start,end,label", "0,2,cut", "1,1,drop"])
    output = tmp_path / f"out{WRITABLE[name].suffix}"
    said = actline("convert", source, output, "--to", name, "--fps", 5).err
    (track,) = actline("inspect", output, "--json", "--fps", 5).json["tracks"].values()
    keeps = name in ("csv", "json", "boris")
    assert track["tags"] == [{"time": 1, "label": "drop"}] * keeps
    assert ("leaves out 1 tag" in said) != keeps


def test_what_a_format_cannot_hold_is_never_lost_silently(tmp_path, caplog):
    write_timeline(Timeline([Segment(0, 1, "a"), Segment(1, 1.0001, "blip")]), tmp_path / "a.eaf")
    assert "leaves out 1 segment" in caplog.text and "blip" in caplog.text
    write_timeline(Timeline([Segment(0, 1, "start,end,label")]), tmp_path / "a.txt", fps=1)
    assert "won't read it back" in caplog.text
    for name, label in (("a.srt", "a\n\nb"), ("a.txt", "a\nb"), ("a.eaf", "a\x1bb")):
        with pytest.raises(InputError, match="Rename it"):
            write_timeline(Timeline([Segment(0, 1, label)]), tmp_path / name, fps=1)
