"""ActivityNet's JSON, and the datasets and prediction files that borrow its layout."""

from typing import Any

from actline.formats.entry import Entry
from actline.formats.source import Source
from actline.formats.times import json_seconds


def recognises(source: Source) -> bool:
    return any(
        isinstance(segments := _segments(video), list)
        and any(isinstance(item, dict) and "segment" in item for item in segments)
        for video in _videos(source).values()
    ) or (source.json_has("database") and bool(_videos(source)))


def read(source: Source) -> list[Entry]:
    entries = []
    for name, video in _videos(source).items():
        if not isinstance(video, dict | list):
            continue  # such as "version", in a file with no database level
        entry = Entry(name, aliases=(name[2:] if name.startswith("v_") else f"v_{name}",))
        for number, item in enumerate(_segments(video) or (), 1):
            start, end = map(json_seconds, item["segment"])
            label = "" if item["label"] is None else str(item["label"])
            entry.add(start, end, label, f"annotation {number}")
        entries.append(entry)
    return entries


def _videos(source: Source) -> dict[str, Any]:
    document = source.json if isinstance(source.json, dict) else {}
    videos = document.get("database", document.get("results", document))
    return videos if isinstance(videos, dict) else {}


def _segments(video: Any) -> Any:
    return video.get("annotations") if isinstance(video, dict) else video
