"""CVAT's XML 1.1, with actions as tracks of shapes or as tags on frames."""

import re
from collections import defaultdict
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from actline.errors import InputError, notice
from actline.formats.entry import Entry
from actline.formats.source import Source


def recognises(source: Source) -> bool:
    return source.xml is not None and source.xml.tag == "annotations"


def read(source: Source) -> list[Entry]:
    root, rate = source.xml, source.rate
    assert root is not None
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise InputError(f"{source.path} is a CVAT project of several tasks. Export each task.")
    stepped = re.search(r"step\s*=\s*([1-9]\d*)", root.findtext("meta//frame_filter") or "")
    step = int(stepped[1]) if stepped else 1
    entry = Entry.in_frames(rate)
    entry.frame_s = step / rate
    entry.id = root.findtext("meta//task/name")
    entry.media = tuple(filter(None, [root.findtext("meta//source")]))
    if last := root.findtext("meta//stop_frame"):
        entry.media_s = (int(last) + 1) / rate

    for track in root.iterfind("track"):
        for start, end in _visible(track, step):
            entry.add(start / rate, end / rate, track.attrib["label"], f"track {track.get('id')}")

    tagged = defaultdict(set)
    for image in root.iterfind("image"):
        for tag in image.iterfind("tag"):
            tagged[tag.attrib["label"]].add(int(image.attrib["id"]))
    runs = [
        (start, end, label)
        for label, frames in tagged.items()
        for start, end in _joined((frame, frame + step) for frame in sorted(frames))
    ]
    lone = 2 * sum(end - start == step for start, end, _ in runs) > len(runs)
    if lone:
        notice(
            f"{source.path} tags single frames, which are read as point events. If each marks "
            "where a step starts, pass --points starts."
        )
    for start, end, label in runs:
        entry.add(start / rate, (start if lone else end) / rate, label, f"frame {start}")
    if not entry.tracks and root.find("image/*") is not None:
        raise InputError(f"{source.path} has shapes on images, not tracks. Export it 'for video'.")
    return [entry]


def _visible(track: Element, step: int) -> list[tuple[int, int]]:
    """A shape lasts until the next, whether or not the frames between them were exported."""
    shapes = sorted(
        (int(s.attrib["frame"]), s.get("outside")) for s in track if "frame" in s.attrib
    )
    ends = [frame for frame, _ in shapes[1:]] + [frame + step for frame, _ in shapes[-1:]]
    pairs = zip(shapes, ends, strict=True)
    return _joined((frame, end) for (frame, outside), end in pairs if outside != "1")


def _joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return joined
