"""CVAT's XML 1.1, with actions as tracks of shapes or as tags on frames."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element

from actline.errors import InputError, format_list
from actline.formats.annotation import DEFAULT_TRACK, Entry
from actline.formats.source import Source

_MARKS = ("track", "image")


def is_cvat(source: Source) -> bool:
    return source.xml is not None and source.xml.tag == "annotations"


def read_cvat(source: Source) -> list[Entry]:
    root = source.xml
    assert root is not None
    tasks = root.findall("meta/project/tasks/task")
    if len(tasks) < 2:
        return [_entry(source, root, list(root), 0)]
    # A project numbers the frames of each subset's tasks one after another.
    entries, offsets = [], defaultdict[str | None, int](int)
    for task in tasks:
        own = [element for element in root if element.get("task_id") == task.findtext("id")]
        subset = task.findtext("subset")
        entries.append(_entry(source, task, own, offsets[subset]))
        first, size = (int(task.findtext(name) or 0) for name in ("start_frame", "size"))
        n_frames = first + size * _step(task)
        shapes = (shape for element in own for shape in element if "frame" in shape.attrib)
        frames = [int(shape.attrib["frame"]) for shape in shapes]
        frames += [int(element.attrib["id"]) for element in own if element.tag == "image"]
        if not all(0 <= frame - offsets[subset] <= n_frames for frame in frames):
            entries[-1].faults[:] = [("", "its frame numbers lie outside it. Export each task.")]
        offsets[subset] += n_frames
    if any("task_id" not in element.attrib for element in root if element.tag in _MARKS):
        raise InputError(f"{source.path} doesn't say which task each mark is for. Export each.")
    return entries


def _step(task: Element) -> int:
    stepped = re.search(r"step\s*=\s*([1-9]\d*)", task.findtext(".//frame_filter") or "")
    return int(stepped[1]) if stepped else 1


def _entry(source: Source, task: Element, marks: Sequence[Element], offset: int) -> Entry:
    """`offset` is the number that the file gives to the first frame of the task's video."""
    rate, step = source.rate, _step(task)
    entry = Entry.in_frames(rate)
    entry.frame_s = step / rate
    entry.id = task.findtext("name") or task.findtext("meta//task/name")
    entry.media = tuple(filter(None, [task.findtext(".//source")]))
    if last := task.findtext(".//stop_frame"):
        entry.media_s = (int(last) + 1) / rate
        first = int(task.findtext(".//start_frame") or 0) / rate
        entry.unlabelled = ((0.0, first),) * (first > 0) + ((entry.media_s, math.inf),)

    def add(start: int, end: int, label: str, place: str, track: str = DEFAULT_TRACK) -> None:
        entry.add((start - offset) / rate, (end - offset) / rate, label, place, track)

    for track in (element for element in marks if element.tag == "track"):
        place = f"track {track.get('id')}"
        by_value = defaultdict(list)
        for start, end, shape in _visible(track, step):
            for value in _values(track.attrib["label"], shape):
                by_value[value].append((start, end))
        for (name, label), spans in by_value.items():
            for start, end in _join_spans(spans):
                add(start, end, label, place, name)

    images = [element for element in marks if element.tag == "image"]
    tagged = _find_tagged_spans(images, step)
    runs = [span for (name, _), spans in tagged.items() if name == DEFAULT_TRACK for span in spans]
    lone = 2 * sum(end - start == step for start, end in runs) > len(runs)
    if lone:
        entry.doubt(
            "it tags single frames, which are read as point events. If each marks where a step "
            "starts, pass `points='starts'`."
        )
    for (name, label), spans in tagged.items():
        for start, end in spans:
            add(start, start if lone else end, label, f"frame {start}", name)

    entry.spare_tracks = entry.tracks.keys() - {DEFAULT_TRACK}
    if entry.spare_tracks:
        entry.doubt(
            "the labels of its shapes and tags are read. If the steps are in an attribute, choose "
            f"it with `track`: {format_list(map(repr, sorted(entry.spare_tracks)))}.",
            DEFAULT_TRACK,
        )
    if not entry.tracks and any(len(image) for image in images):
        entry.fault("", "it has shapes on images, not tracks. Export it 'for video'.")
    root = source.xml
    assert root is not None
    has_tags = any(label.findtext("type") == "tag" for label in root.iter("label"))
    if has_tags and all(root.find(kind) is None for kind in _MARKS):
        entry.fault(
            "",
            "its labels are tags, and it holds none. CVAT's export 'for video' drops tags: export "
            "it 'for images'.",
        )
    return entry


def _values(label: str, mark: Element) -> Iterator[tuple[str, str]]:
    """What a shape or a tag says in each track."""
    yield DEFAULT_TRACK, label
    for attribute in mark.iterfind("attribute"):
        if value := (attribute.text or "").strip():
            yield attribute.attrib["name"].strip(), value


def _find_tagged_spans(
    images: Iterable[Element], step: int
) -> dict[tuple[str, str], list[tuple[int, int]]]:
    """The runs of frames of each track and label."""
    tagged = defaultdict(set)
    for image in images:
        for tag in image.iterfind("tag"):
            for value in _values(tag.attrib["label"], tag):
                tagged[value].add(int(image.attrib["id"]))
    return {
        value: _join_spans((frame, frame + step) for frame in sorted(frames))
        for value, frames in tagged.items()
    }


def _visible(track: Element, step: int) -> Iterator[tuple[int, int, Element]]:
    """A shape lasts until the next, whether or not the frames between them were exported."""
    shapes = sorted((s for s in track if "frame" in s.attrib), key=lambda s: int(s.attrib["frame"]))
    frames = [int(shape.attrib["frame"]) for shape in shapes]
    ends = frames[1:] + [frame + step for frame in frames[-1:]]
    for start, end, shape in zip(frames, ends, shapes, strict=True):
        # A skeleton leaves when all its points do.
        parts = [shape] if "outside" in shape.attrib else shape.findall("points") or [shape]
        if start < end and any(part.get("outside") != "1" for part in parts):
            yield start, end, shape


def _join_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return joined
