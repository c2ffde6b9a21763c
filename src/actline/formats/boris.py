"""BORIS's projects and their two exports. An observation is a recording, and a subject a track."""

import dataclasses
import datetime
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from actline.errors import notice
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry, compose_accents
from actline.formats.media import as_path, base_name, is_url
from actline.formats.source import Source
from actline.formats.table import Row, Table, has_columns, header_name, split_records, table_with
from actline.formats.times import json_seconds, unit_of_unix_time
from actline.formats.writing import (
    MILLISECONDS,
    find_media,
    offered_labels,
    on_grid,
    relative_path,
    report_lost_tags,
    video_of,
)
from actline.limits import MAX_AT_ONCE
from actline.timeline import frame_at

# --- What BORIS's project and its two exports share: events that switch states on and off.


NO_SUBJECT = "No focal subject"

# Of both exports, in their several versions.
OBSERVATION_COLUMNS = {
    "observation": ["observation_id"],
    "subject": ["subject"],
    "media": ["media_file_name", "media_file_path", "media_file"],
    "lengths": ["media_duration_s", "total_length"],
    "offset": ["time_offset_s"],
    "source": ["source"],
}


class Mark(NamedTuple):
    time: float
    subject: str
    label: str
    modifiers: object
    kind: str  # start, stop, point, or state if the file doesn't say which end it is
    place: str


def add_marks(entry: Entry, marks: Iterable[Mark], offset: float, tool: str = "BORIS") -> None:
    """Pair starts with stops. `offset` is what BORIS added to the video's own time."""
    begun: dict[tuple[str, str, str], Mark] = {}
    by_time: dict[tuple[float, str, str, str], list[Mark]] = {}
    for mark in marks:
        subject = compose_accents(mark.subject) or NO_SUBJECT
        mark = mark._replace(
            time=round(mark.time - offset, 9), subject=subject, label=compose_accents(mark.label)
        )
        key = (mark.time, mark.subject, mark.label, repr(mark.modifiers))
        by_time.setdefault(key, []).append(mark)
    for (time, subject, label, modifiers), together in sorted(by_time.items()):
        state = (subject, label, modifiers)
        if len(together) > MAX_AT_ONCE:
            problem = f"{label!r} has more than {MAX_AT_ONCE:,} events at one moment."
            entry.fault(together[0].place, f"{problem} Delete the copies.")
            continue
        while together:
            # Where a state stops and starts again at one instant, the rows come in either order.
            wanted = "stop" if state in begun else "start"
            mark = next((m for m in together if m.kind == wanted), together[0])
            together.remove(mark)
            if mark.kind == "point":
                entry.add(time, time, label, mark.place, subject)
            elif mark.kind == "stop" and state not in begun:
                _report_unpaired(entry, mark, "stops at {:g} s, but never started", tool)
            elif state not in begun:
                begun[state] = mark
            elif mark.kind == "start":
                _report_unpaired(entry, begun[state], _LEFT_OPEN, tool)
                begun[state] = mark
            else:
                first = begun.pop(state)
                entry.add(first.time, time, label, first.place, subject)
    for mark in begun.values():
        _report_unpaired(entry, mark, _LEFT_OPEN, tool)


_LEFT_OPEN = "starts at {:g} s and never stops"


def _report_unpaired(entry: Entry, mark: Mark, problem: str, tool: str) -> None:
    whose = "" if mark.subject == NO_SUBJECT else f", for the subject {mark.subject!r}"
    remedy = f"Pair its start and stop events in {tool}."
    entry.fault(mark.place, f"{mark.label!r} {problem.format(mark.time)}{whose}. {remedy}")


def set_media(entry: Entry, files: Mapping[str, float | None]) -> None:
    """`files` are those of the first player, with their lengths."""
    if len(files) > 1:
        entry.playlist = dict(files)
    else:
        entry.media = tuple(files)
    if files and all(files.values()):
        entry.media_s = sum(filter(None, files.values()))


def observations(rows: Sequence[Row], name: str | None = None) -> list[tuple[Entry, list[Row]]]:
    """An export's rows by observation, each with an empty entry that knows its media."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        written = compose_accents(row.cells.get("observation", ""))
        groups.setdefault(written or name, []).append(row)
    found = []
    for own_name, own in groups.items():
        entry = Entry(own_name)
        files = {row.cells.get("media", ""): None for row in own}
        files = {file: None for file in files if file not in ("", "NA")}
        set_media(entry, files)
        lengths = own[0].cells.get("lengths", "")
        if played := _read_first_player(own[0].cells.get("source", ""), lengths):
            entry.media, entry.playlist = (), {}
            set_media(entry, played)
        elif re.search(r"\d;\s*\d", lengths):  # more files, with no events
            entry.media, entry.playlist = (), dict(files)
        elif re.fullmatch(r"\d{1,7}([.,]\d+)?", lengths):
            entry.media_s = float(lengths.replace(",", ".")) or None
        found.append((entry, own))
    return found


def _read_first_player(source: str, lengths: str) -> dict[str, float | None]:
    """Newer exports list the videos as `player #1:a.mp4;b.mp4`, and their lengths as `4.0;4.0`."""
    players = re.split(r"[\s|;]?player #\d:", source)[1:]
    files = [file.strip() for player in players[:1] for file in player.split(";")]
    seconds = re.findall(r"\d{1,7}(?:[.,]\d+)?", lengths)
    if not files or len(seconds) < len(files) or ";" not in lengths:
        return {}
    return {f: float(s.replace(",", ".")) or None for f, s in zip(files, seconds, strict=False)}


def _check_not_dated(row: Row, column: str) -> None:
    if unit_of_unix_time(row.seconds(column) - offset_of(row)) == "s":
        raise row.error(
            "the time includes the video's creation date, which the export doesn't state. Use the "
            "BORIS project."
        )


def offset_of(row: Row) -> float:
    if row.cells.get("offset", "") in ("", "NA"):
        return 0.0
    # It may be the table's only number with a comma.
    mark = "," if "," in row.cells["offset"] else "."
    return dataclasses.replace(row, decimal_mark=mark).number("offset", signed=True)


# --- BORIS projects. An observation is a recording, and a subject is a track.


def is_project(source: Source) -> bool:
    return source.json_has("observations", "behaviors_conf")


def read_project(source: Source) -> list[Entry]:
    kinds = {
        str(b["code"]): "state" if b["type"].lower().startswith("state") else "point"
        for b in source.json["behaviors_conf"].values()
    }
    return [
        _read_observation(name, seen, kinds) for name, seen in source.json["observations"].items()
    ]


def _read_observation(name: str, observation: dict[str, Any], kinds: dict[str, str]) -> Entry:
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
            "Unless the rest is all background, cut the video or pass `gaps='unlabelled'`."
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
    offset = json_seconds(observation.get("time offset") or 0)
    if observation.get("media_creation_date_as_offset") and info.get("media_creation_time"):
        created = {base_name(f): json_seconds(t) for f, t in info["media_creation_time"].items()}
        videos = [(created[base_name(file)], entry.playlist.get(file) or 0) for file in files]
        marks = [m._replace(time=_without_creation_date(m.time, offset, videos)) for m in marks]
    add_marks(entry, marks, offset)
    return entry


def _without_creation_date(
    time: float, offset: float, videos: Sequence[tuple[float, float]]
) -> float:
    """BORIS adds the date of the video that is playing. `videos` has each one's date and length."""
    start, misses = 0.0, []
    for created, length in videos:
        own = round(time - created, 6)
        misses.append((max(start - (own - offset), own - offset - start - length, 0), own))
        start += length
    return min(misses)[1] if misses and unit_of_unix_time(time - offset) else time


def write_project(annotation: Annotation, path: Path, fps: float | None) -> str:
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


# --- BORIS's "aggregated events" export: a row for each segment or point.


_AGGREGATED_COLUMNS = {
    "start": ["start_s"],
    "end": ["stop_s"],
    "label": ["behavior"],
    "kind": ["behavior_type"],
}


def is_aggregated(source: Source) -> bool:
    return has_columns(source.text, _AGGREGATED_COLUMNS)


def read_aggregated(source: Source) -> list[Entry]:
    table = table_with(source.path, source.text, _AGGREGATED_COLUMNS)
    entries = []
    for entry, rows in observations(
        table.rows(_AGGREGATED_COLUMNS | OBSERVATION_COLUMNS, ["start", "end"], grouped=False)
    ):
        for row in rows:
            last = "start" if row.cells["kind"].upper() == "POINT" else "end"
            if row.cells[last] in ("", "NA", "UNPAIRED"):
                entry.fault(row.place, "a state has no stop. Pair its events in BORIS.")
                continue
            _check_not_dated(row, "start")
            start, end = (round(row.seconds(c) - offset_of(row), 9) for c in ("start", last))
            subject = row.cells.get("subject") or NO_SUBJECT
            entry.add(start, end, row.text("label"), row.place, subject)
        entries.append(entry)
    return entries or [Entry()]


# --- BORIS's "tabular events" export: a row for each start, stop and point.


_TABULAR_COLUMNS = {"time": ["time"], "label": ["behavior"], "status": ["behavior_type", "status"]}


def is_tabular(source: Source) -> bool:
    return has_columns(source.text, _TABULAR_COLUMNS)


def read_tabular(source: Source) -> list[Entry]:
    table = table_with(source.path, source.text, _TABULAR_COLUMNS)
    modifiers = {name: [name] for name in table.header if name.startswith("modifier")}
    rows = table.rows(_TABULAR_COLUMNS | OBSERVATION_COLUMNS | modifiers, ["time"], grouped=False)
    stated, in_turn = _preamble(table, rows[0].decimal_mark if rows else ".")
    entries = []
    for entry, own in observations(rows, stated.cells.get("observation")):
        marks = []
        for row in own:
            if (kind := row.text("status").lower()) not in ("start", "stop", "point"):
                raise row.error(
                    f"the status is {row.cells['status']!r}. Give START, STOP or POINT."
                )
            _check_not_dated(row, "time")
            modified = [row.cells[name] for name in modifiers]
            subject, label = row.cells.get("subject", ""), row.text("label")
            marks.append(Mark(row.seconds("time"), subject, label, modified, kind, row.place))
        if len(in_turn) > 1:  # even if all the events fall in one of them
            entry.media, entry.playlist = (), dict.fromkeys(in_turn)
        add_marks(entry, marks, offset_of(own[0]) or offset_of(stated))
        entries.append(entry)
    return entries or [Entry(stated.cells.get("observation"))]


def _preamble(table: Table, decimal_mark: str | None) -> tuple[Row, list[str]]:
    """Older versions state the observation, its offset and its videos above the header."""
    text = "\n".join(table.text.split("\n", table.line)[: table.line - 1])
    wanted = {"observation_id": "observation", "time_offset_s": "offset"}
    cells, line, videos = {}, 1, []
    for number, record in split_records(table.path, text, table.delimiter):
        title = header_name(record[0]) if record[1:] else ""
        if title in wanted:
            cells[wanted[title]], line = record[1], number
        elif title == "player_1":
            videos.append(record[1])
    return Row(table.path, line, cells, decimal_mark), videos
