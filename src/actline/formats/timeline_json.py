"""actline's own JSON, which loses nothing. What `inspect` and `segment` print is read too."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from actline.files import check_version
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry, Event, compose_accents
from actline.formats.source import Source
from actline.formats.times import json_seconds

FORMAT_VERSION = 1


def is_timeline_json(source: Source) -> bool:
    if source.json_has("format_version", "tracks"):
        return True
    return any(
        isinstance(t, dict) and "segments" in t for _, ts in _parts(source) for t in ts.values()
    )


def read_timeline_json(source: Source) -> list[Entry]:
    check_version(source.path, source.json.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    entries = []
    for part, tracks in _parts(source):
        name = part.get("recording") or part.get("id")
        entry = Entry(name and str(name), tuple(map(str, part.get("media") or ())))
        entry.duration = part.get("duration") and json_seconds(part["duration"])
        for track, content in tracks.items():
            entry.tracks.setdefault(compose_accents(track.strip()) or DEFAULT_TRACK, [])
            for number, item in enumerate(content["segments"], 1):
                start, end = json_seconds(item["start"]), json_seconds(item["end"])
                place = f"segment {number}"
                entry.add(start, end, item["label"], place, track, item.get("confidence"))
            for number, item in enumerate(content.get("tags", ()), 1):
                time = json_seconds(item["time"])
                entry.add(time, time, item["label"], f"tag {number}", track)
        entries.append(entry)
    return entries


def _parts(source: Source) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each recording's own keys, and its tracks."""
    document = source.json if isinstance(source.json, dict) else {}
    if isinstance(document.get("tracks"), dict):
        return [(document, document["tracks"])]
    parts = document["recordings"] if isinstance(document.get("recordings"), list) else [document]
    return [(part, {DEFAULT_TRACK: part}) for part in parts if isinstance(part, dict)]


def track_document(events: Iterable[Event]) -> dict[str, list[dict[str, Any]]]:
    ordered = sorted(events)
    return {
        "segments": [
            {"start": e.start, "end": e.end, "label": e.label} for e in ordered if e.start < e.end
        ],
        "tags": [{"time": e.start, "label": e.label} for e in ordered if e.start == e.end],
    }


def write_timeline_json(annotation: Annotation, path: Path, fps: float | None) -> str:
    track = track_document(annotation_events(annotation))
    for item, segment in zip(track["segments"], annotation.timeline, strict=True):
        if segment.confidence is not None:
            item["confidence"] = segment.confidence
    document = {
        "format_version": FORMAT_VERSION,
        "recording": annotation.recording,
        "media": annotation.media,
        "duration": annotation.timeline.duration,
        "tracks": {annotation.track: track},
    }
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def annotation_events(annotation: Annotation) -> list[Event]:
    events = [Event(s.start, s.end, s.label) for s in annotation.timeline]
    return events + [Event(tag.time, tag.time, tag.label) for tag in annotation.tags]
