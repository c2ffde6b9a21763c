"""What is written reads back the same, here and in other people's readers."""

import json
import re
import unicodedata
from decimal import Decimal
from xml.etree import ElementTree

import av
import pympi
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from actline import InputError, Segment, Tag, Timeline, read_timeline, write_timeline
from actline.formats.annotation import Annotation
from actline.formats.annotation_file import Reading
from actline.formats.catalogue import WRITABLE
from actline.formats.frame_spans import Span, read_forecasts, write_forecasts
from actline.formats.reading import read_file
from actline.formats.saving import write_annotation
from clips import wandering, write_clip
from helpers import write_lines

AWKWARD = ["café 切る", "=1+1", "<b>x</b> & y", "a < b > c", r"{\an8}a\Nb", "7", "a --> b", "&amp;"]
TIMELINE = Timeline(Segment(n * 600.5, n * 600.5 + 1.25, label) for n, label in enumerate(AWKWARD))
IN_MS = [(round(s.start * 1000), round(s.end * 1000), s.label) for s in TIMELINE]

PIECES = [*"ab7 é<>&;,\"'=-#{}\\\t", "-->", "NOTE", "00:01", "<i>"]
LABELS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).map(str.strip)
STEPS = st.tuples(st.integers(0, 2), st.integers(1, 50), LABELS.filter(bool) | st.just("a"))


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def boris_observation(actline, source, output):
    result = actline("convert", source, output)
    assert result.status == 0, result.err
    (observation,) = json.loads(output.read_text())["observations"].values()
    return observation, result.err


def annotated(path, media, end):
    """A BORIS project with one step, which states nothing about its video."""
    events = [[time, "", "cut", "", ""] for time in (0, end)]
    project = {
        "behaviors_conf": {"0": {"code": "cut", "type": "State event"}},
        "observations": {"a": {"file": {"1": [media]}, "events": events}},
    }
    return write_lines(path, [json.dumps(project)])


@pytest.mark.parametrize("sound", [None, (0, 2)])
def test_boris_gets_a_relative_path_and_the_videos_own_facts(actline, tmp_path, sound):
    write_clip(tmp_path / "videos/a.mkv", wandering(20), rate=10, sound=sound)
    source = annotated(tmp_path / "in.boris", str(tmp_path / "videos/a.mkv"), 1)
    for output, video in (("videos/a.boris", "a.mkv"), ("out/a.boris", "../videos/a.mkv")):
        observation, said = boris_observation(actline, source, tmp_path / output)
        assert observation["file"]["1"] == [video]
        facts = {"length": 2, "fps": 10, "hasVideo": True, "hasAudio": sound is not None}
        assert {name: observation["media_info"][name][video] for name in facts} == facts
        assert "could not be read" not in said


def test_a_relative_path_leads_out_of_a_linked_folder(actline, tmp_path):
    write_clip(tmp_path / "a.mkv", wandering(20))
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/er")
    source = annotated(tmp_path / "in.boris", "C:\\films\\a.mkv", 1)
    observation, _ = boris_observation(actline, source, tmp_path / "link/a.boris")
    assert observation["file"]["1"] == ["../../a.mkv"]


def test_boris_is_told_nothing_about_a_video_that_is_not_here(actline, tmp_path):
    source = annotated(tmp_path / "in.boris", "C:\\films\\a.mp4", 1)
    observation, said = boris_observation(actline, source, tmp_path / "a.boris")
    assert observation["file"]["1"] == ["a.mp4"]
    facts = [observation["media_info"][name] for name in ("length", "fps", "hasVideo", "hasAudio")]
    assert facts == [{}] * 4 and "BORIS measures the video" in said


def test_a_stop_at_the_videos_end_lies_within_the_length_as_boris_compares_them(actline, tmp_path):
    write_clip(tmp_path / "a.mkv", wandering(23), rate=10)
    source = annotated(tmp_path / "in.boris", "a.mkv", 2.3)  # the float 2.3 is less than 2.3
    observation, _ = boris_observation(actline, source, tmp_path / "a.boris")
    assert observation["events"][-1][0] == 2.3
    assert Decimal("2.3") <= observation["media_info"]["length"]["a.mkv"] <= 2.301


@pytest.mark.parametrize(
    ("video", "mime_type"),
    [
        *((f"a{suffix}", "video/*") for suffix in (".mts", ".ts", ".3gp", ".mkv")),
        *(("a.MP4", "video/mp4"), ("a.wav", "audio/x-wav"), ("a.mp3", "audio/*")),
    ],
)
def test_elan_gets_its_own_mime_types(tmp_path, video, mime_type):
    write_annotation(Annotation(TIMELINE, media=(video,)), tmp_path / "a.eaf", None, None)
    (media,) = pympi.Eaf(str(tmp_path / "a.eaf")).media_descriptors
    assert media["MIME_TYPE"] == mime_type


def test_label_studios_from_name_is_the_templates_or_the_tracks_or_given(actline, tmp_path):
    def from_name():
        (task,) = json.loads(output.read_text())
        return task["predictions"][0]["result"][0]["from_name"]

    output = tmp_path / "a.json"
    write_timeline(TIMELINE, output, to="label-studio")
    assert from_name() == "videoLabels"
    write_timeline(TIMELINE, output, to="label-studio", from_name="steps")
    assert from_name() == "steps"

    source = write_lines(tmp_path / "a.csv", ["subject,start,end,label", "cook,0,1,cut"])
    for flags, name in (([], "cook"), (["--from-name", "default"], "default")):
        said = actline("convert", source, output, "--to", "label-studio", *flags).err
        assert from_name() == name and f'<TimelineLabels name="{name}"' in said
    actline("convert", source, output, "--from-name", "a").assert_refused("--to label-studio")
    with pytest.raises(InputError, match="is empty"):
        write_timeline(TIMELINE, output, to="label-studio", from_name=" ")
