"""BORIS projects. An observation is a recording, and a subject is a track."""

import datetime
import json
from pathlib import Path
from typing import Any

from actline.errors import notice
from actline.formats.annotation import DEFAULT_TRACK, Annotation
from actline.formats.boris_events import NO_SUBJECT, Mark, add_marks, set_media
from actline.formats.entry import Entry
from actline.formats.media import as_path, base_name, is_url
from actline.formats.source import Source
from actline.formats.times import json_seconds
from actline.formats.writing import (
    MILLISECONDS,
    find_media,
    offered_labels,
    on_grid,
    relative_path,
    report_lost_tags,
    video_of,
)
from actline.timeline import frame_at


def recognises(source: Source) -> bool:
    return source.json_has("observations", "behaviors_conf")


def read(source: Source) -> list[Entry]:
    kinds = {
        str(b["code"]): "state" if b["type"].lower().startswith("state") else "point"
        for b in source.json["behaviors_conf"].values()
    }
    return [_entry(name, seen, kinds) for name, seen in source.json["observations"].items()]


def _entry(name: str, observation: dict[str, Any], kinds: dict[str, str]) -> Entry:
    entry = Entry(name)
    if observation.get("type") == "IMAGES":
        entry.fault("", "it codes pictures, not a video. Choose another observation.")
        return entry
    players = observation["file"] if isinstance(observation.get("file"), dict) else {}
    files = players.get("1") or []
    info = observation.get("media_info") or {}
    lengths = info.get("length") or {}
    set_media(entry, {file: json_seconds(lengths.get(file) or 0) or None for file in files})
    if entry.media:  # other cameras show the same moments, unless they are offset
        offsets = info.get("offset") or {}
        others = (own for n, own in players.items() if n != "1" and not offsets.get(n))
        entry.media += tuple(own[0] for own in others if len(own or ()) == 1)
    first, last = map(json_seconds, observation.get("observation time interval") or (0, 0))
    if first or last:
        entry.doubt(
            f"it was coded only from {first:g} s to {f'{last:g} s' if last else 'the end'}. "
            "Unless the rest is all background, cut the video or pass --gaps unlabelled."
        )
    marks = []
    for number, (time, subject, code, modifiers, *_) in enumerate(observation["events"], 1):
        place = f"event {number}"
        if code in kinds:
            marks.append(
                Mark(json_seconds(time), subject.strip(), code, modifiers, kinds[code], place)
            )
        else:
            entry.fault(place, f"{code!r} is not in the ethogram. Add it there, in BORIS.")
    add_marks(entry, marks, json_seconds(observation.get("time offset") or 0))
    return entry


def write(annotation: Annotation, path: Path, fps: float | None) -> str:
    subject = "" if annotation.track in (DEFAULT_TRACK, NO_SUBJECT) else annotation.track
    kinds = dict.fromkeys(offered_labels(annotation), "State event")
    lost = [tag for tag in annotation.tags if tag.label in kinds]
    report_lost_tags(lost, path, "in BORIS a label can't be both a state and a point")
    tags = [tag for tag in annotation.tags if tag.label not in kinds]
    kinds |= {tag.label: "Point event" for tag in tags}

    spans = on_grid(annotation, MILLISECONDS, path)
    marks = [(time, label) for start, end, label in spans for time in (start, end)]
    marks += [(frame_at(tag.time, MILLISECONDS), tag.label) for tag in tags]
    marks.sort(key=lambda mark: mark[0])  # stable, so a stop comes before the next start
    video = _media_path(annotation, path)
    date = datetime.datetime.now().isoformat(timespec="seconds")
    facts = _media_facts(annotation, marks[-1][0] if marks else 0)
    if annotation.media_facts is None:
        notice(
            f"{path} doesn't state all the facts of {video}, which could not be read here. Open "
            "the observation in BORIS before you export it, so that BORIS measures the video."
        )
    media_info = {name: {} if fact is None else {video: fact} for name, fact in facts.items()}
    observation = {
        "file": {str(player): [video] if player == 1 else [] for player in range(1, 9)},
        "type": "MEDIA",
        "date": date,
        "description": "",
        "time offset": 0.0,
        "events": [[time / MILLISECONDS, subject, label, "", ""] for time, label in marks],
        "observation time interval": [0, 0],
        "independent_variables": {},
        "visualize_spectrogram": False,
        "visualize_waveform": False,
        "close_behaviors_between_videos": False,
        "media_info": media_info | {"offset": {"1": 0.0}},
    }
    blank = dict.fromkeys(("key", "description", "category", "modifiers", "excluded"), "")
    project = {
        "time_format": "hh:mm:ss",
        "project_date": date,
        "project_name": path.stem,
        "project_description": "",
        "project_format_version": "7.0",
        "subjects_conf": {"0": {"key": "", "name": subject, "description": ""}} if subject else {},
        "behaviors_conf": {
            str(number): {"type": kind, "code": label, "coding map": "", **blank}
            for number, (label, kind) in enumerate(kinds.items())
        },
        "observations": {annotation.recording or path.stem: observation},
        "behavioral_categories": [],
        "independent_variables": {},
        "coding_map": {},
        "behaviors_coding_map": [],
        "converters": {},
    }
    return json.dumps(project) + "\n"  # ASCII, since BORIS reads in the system's encoding


def _media_path(annotation: Annotation, path: Path) -> str:
    """BORIS follows a relative path from the project's folder, so the two can move together."""
    location = video_of(annotation, path)
    if file := find_media(annotation, location):
        return relative_path(file, path) or file.as_posix()
    return location if is_url(as_path(location)) else base_name(location)


def _media_facts(annotation: Annotation, last_event_ms: int) -> dict[str, float | bool | None]:
    """None stands for unknown. BORIS measures a missing length or rate, but trusts a stated one."""
    length, fps, has_audio = annotation.media_facts or (annotation.media_s, None, None)
    # BORIS's export compares an event's decimal time with the length as a float, and so may drop
    # an event that lies exactly at the end.
    past_events = (last_event_ms + 1) / MILLISECONDS
    return {
        "length": length and max(length, past_events),
        "fps": fps,
        "hasVideo": True if annotation.media_facts else None,
        "hasAudio": has_audio,
    }
