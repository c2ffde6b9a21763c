"""ELAN's .eaf files. A tier is a track."""

import datetime
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from actline.errors import counted, listed
from actline.formats.annotation import Annotation
from actline.formats.entry import Entry
from actline.formats.labels import composed
from actline.formats.media import AUDIO_SUFFIXES, VIDEO_SUFFIXES, base_name, is_url
from actline.formats.source import Source
from actline.formats.writing import (
    MILLISECONDS,
    check_labels,
    find_media,
    on_grid,
    relative_path,
    report_lost_tags,
)

_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
# ELAN's own names for media. The system's table differs by machine, and takes .ts for a text.
_MIME_TYPES = dict.fromkeys(AUDIO_SUFFIXES, "audio/*") | {
    ".wav": "audio/x-wav",
    ".mp4": "video/mp4",
    ".mpg": "video/mpeg",
    ".mpeg": "video/mpeg",
    ".mov": "video/quicktime",
    ".qt": "video/quicktime",
}


def recognises(source: Source) -> bool:
    return source.xml is not None and source.xml.tag == "ANNOTATION_DOCUMENT"


def read(source: Source) -> list[Entry]:
    root = source.xml
    assert root is not None
    for header in root.iter("HEADER"):
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            raise ValueError(f"its times are in {units}, where ELAN writes milliseconds.")
    origins = {
        d.get("MEDIA_URL") or d.get("RELATIVE_MEDIA_URL", ""): float(d.get("TIME_ORIGIN", 0))
        for d in root.iter("MEDIA_DESCRIPTOR")
    }
    videos = [url for url in origins if base_name(url).lower().endswith(VIDEO_SUFFIXES)]
    origin = next((origins[url] for url in (*videos, *origins)), 0.0)
    entry = Entry(media=tuple(url for url, own in origins.items() if url and own == origin))
    if others := [base_name(url) for url in videos if origins[url] != origin]:
        entry.doubt(
            f"times are on the clock of {base_name(videos[0])}, and don't fit {listed(others)}, "
            "whose offset differs. To use that, make it the master media in ELAN."
        )
    spans = _with_references(root, _aligned_spans(root))
    for tier in root.iter("TIER"):
        name = composed(tier.attrib["TIER_ID"].strip())
        entry.tracks[name] = []
        for element in tier.iterfind("ANNOTATION/*"):
            key = element.attrib["ANNOTATION_ID"]
            place = f"tier {name!r}, annotation {key}"
            if key not in spans:
                entry.fault(place, "it has no time. Align it in ELAN, or delete it.")
                continue
            start, end = ((time + origin) / MILLISECONDS for time in spans[key])
            label = (element.findtext("ANNOTATION_VALUE") or "").strip()
            entry.add(start, end, label or name, place, name)
        texts = [
            (a.findtext("ANNOTATION_VALUE") or "").strip() for a in tier.iterfind("ANNOTATION/*")
        ]
        if any(texts) and not all(texts):
            entry.doubt(
                f"the tier {name!r} has {counted(texts.count(''), 'annotation')} with no text, "
                "labelled with the tier's name. Fill in or delete any that were forgotten.",
                name,
            )
    return [entry]


def _aligned_spans(root: Element) -> dict[str, tuple[float, float]]:
    slots = {s.attrib["TIME_SLOT_ID"]: s.get("TIME_VALUE") for s in root.iter("TIME_SLOT")}
    times = {slot: float(value) for slot, value in slots.items() if value}
    tiers = [
        {
            a.attrib["ANNOTATION_ID"]: (a.attrib["TIME_SLOT_REF1"], a.attrib["TIME_SLOT_REF2"])
            for a in tier.iter("ALIGNABLE_ANNOTATION")
        }
        for tier in root.iter("TIER")
    ]
    # A tier may subdivide slots that only its parent's turn gives a time.
    n_timed = -1
    while n_timed < len(times) < len(slots):
        n_timed = len(times)
        for tier in sorted(tiers, key=len):
            _space_evenly(dict(tier.values()), times)
    return {
        key: (times[first], times[last])
        for tier in tiers
        for key, (first, last) in tier.items()
        if first in times and last in times
    }


def _space_evenly(following: dict[str, str], times: dict[str, float]) -> None:
    """Give a time to each slot that lies between two timed ones along a tier."""
    for first in [slot for slot in following if slot in times]:
        chain = [following[first]]
        while chain[-1] not in times and chain[-1] in following and len(chain) <= len(following):
            chain.append(following[chain[-1]])
        if chain[-1] in times:
            step = (times[chain[-1]] - times[first]) / len(chain)
            times.update({slot: times[first] + step * n for n, slot in enumerate(chain[:-1], 1)})


def _with_references(
    root: Element, spans: dict[str, tuple[float, float]]
) -> dict[str, tuple[float, float]]:
    """The children of one parent on one tier share its span evenly."""
    families: dict[str, list[list[str]]] = defaultdict(list)
    for tier in root.iter("TIER"):
        children = defaultdict(list)
        for child in tier.iter("REF_ANNOTATION"):
            children[child.attrib["ANNOTATION_REF"]].append(child)
        for parent, elements in children.items():
            families[parent].append(_in_order(elements))
    timed = list(spans)
    while timed:
        start, end = spans[parent := timed.pop()]
        for family in families.pop(parent, ()):
            edges = [start + (end - start) * n / len(family) for n in range(len(family))] + [end]
            spans.update({key: (edges[n], edges[n + 1]) for n, key in enumerate(family)})
            timed += family
    return spans


def _in_order(siblings: list[Element]) -> list[str]:
    after = {e.get("PREVIOUS_ANNOTATION"): e.attrib["ANNOTATION_ID"] for e in siblings}
    chain, key = [], None
    while key in after:
        chain.append(key := after.pop(key))
    unchained = len(chain) < len(siblings)
    return [e.attrib["ANNOTATION_ID"] for e in siblings] if unchained else chain


def write(annotation: Annotation, path: Path, fps: float | None) -> str:
    check_labels(annotation, path, r"[\x00-\x08\x0b-\x1f\ufffe\uffff]", "a control character")
    report_lost_tags(annotation.tags, path, "ELAN has no point events")
    spans = on_grid(annotation, MILLISECONDS, path)
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    root = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="", DATE=date)
    root.attrib |= {"FORMAT": "3.0", "VERSION": "3.0"}
    header = SubElement(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    for location in annotation.media:
        SubElement(header, "MEDIA_DESCRIPTOR", _descriptor(annotation, location, path))
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(spans))
    order = SubElement(root, "TIME_ORDER")
    tier = SubElement(root, "TIER", LINGUISTIC_TYPE_REF="default-lt", TIER_ID=annotation.track)
    for number, (start, end, label) in enumerate(spans, 1):
        slots = {"TIME_SLOT_REF1": f"ts{2 * number - 1}", "TIME_SLOT_REF2": f"ts{2 * number}"}
        for slot, time in zip(slots.values(), (start, end), strict=True):
            SubElement(order, "TIME_SLOT", TIME_SLOT_ID=slot, TIME_VALUE=str(time))
        holder = SubElement(tier, "ANNOTATION")
        element = SubElement(holder, "ALIGNABLE_ANNOTATION", slots, ANNOTATION_ID=f"a{number}")
        SubElement(element, "ANNOTATION_VALUE").text = label
    kind = {"LINGUISTIC_TYPE_ID": "default-lt", "TIME_ALIGNABLE": "true"}
    SubElement(root, "LINGUISTIC_TYPE", kind, GRAPHIC_REFERENCES="false")
    ElementTree.indent(root, "    ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _descriptor(annotation: Annotation, location: str, path: Path) -> dict[str, str]:
    """A file that isn't on this machine is looked for beside the .eaf."""
    name = base_name(location)
    file = find_media(annotation, location) or (path.parent / name).absolute()
    relative = relative_path(file, path) or name
    return {
        "MEDIA_URL": location if is_url(location) else file.as_uri(),
        "MIME_TYPE": _MIME_TYPES.get(file.suffix.lower(), "video/*"),
        "RELATIVE_MEDIA_URL": relative if relative.startswith("../") else f"./{relative}",
    }
