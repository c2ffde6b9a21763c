"""Label Studio's JSON, JSON-MIN and CSV. A task is a recording, and a `from_name` a track."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from actline.errors import InputError, log, notice
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry
from actline.formats.boris import NO_SUBJECT
from actline.formats.media import base_name, is_media, stem
from actline.formats.source import Source
from actline.formats.table import Table, find_table
from actline.formats.times import (
    SECONDS_IN,
    is_moment,
    json_seconds,
    parse_moments,
    unit_of_unix_time,
)
from actline.formats.writing import offered_labels, on_grid, report_lost_tags, video_of
from actline.settings import Rate, check_value

_OWN_FPS = 24.0  # Label Studio's, where a project sets none
_OWN_FROM_NAME = "videoLabels"  # that of the TimelineLabels tag in its video template
_TYPES = ("timelinelabels", "labels", "timeserieslabels", "videorectangle")
_LABEL_KEYS = ("timelinelabels", "labels", "timeserieslabels")
_MEDIA_KEYS = ("video", "video_url", "audio", "audio_url", "url")
_SENSOR_SUFFIXES = (".csv", ".tsv", ".txt", ".json")


def is_export(source: Source) -> bool:
    return _table(source) is not None or any(
        isinstance(task.get("data"), dict) or "annotation_id" in task or any(_bare_regions(task))
        for task in _tasks(source)
    )


def read_export(source: Source) -> list[Entry]:
    table = _table(source)
    tasks = _tasks(source) if table is None else _tasks_in(table)
    # Beside people's work, a model's uncorrected guesses must not pass for labels.
    kind = "annotations" if any(task.get("annotations") for task in tasks) else "predictions"
    if kind == "predictions" and any("annotations" in t and t.get(kind) for t in tasks):
        notice(f"{source.path} has no annotations, so its predictions are read.")
    if not any("data" in task for task in tasks):  # JSON-MIN repeats a task for each annotation
        by_task: dict[object, list[Any]] = {}
        for number, task in enumerate(tasks):
            by_task.setdefault(task.get("id", f"#{number}"), []).append(task)
        tasks = [_best(source, versions) for versions in by_task.values()]
    return [_entry(source, task, kind) for task in tasks]


def _tasks(source: Source) -> list[dict[str, Any]]:
    tasks = source.json if isinstance(source.json, list) else [source.json]
    if not all(isinstance(task, dict) for task in tasks):
        return []
    # A target storage gets a file for each annotation, with its task inside.
    return [
        task["task"] | {"annotations": [task]}
        if isinstance(task.get("task"), dict) and "result" in task
        else task
        for task in tasks
    ]


def _table(source: Source) -> Table | None:
    if source.json is not None:
        return None
    return find_table(source.path, source.text, lambda h: {"annotation_id", "lead_time"} <= {*h})


def _tasks_in(table: Table) -> list[dict[str, Any]]:
    """The CSV export has the fields of JSON-MIN, with each list of regions in a cell."""
    return [
        {
            title: json.loads(cell) if cell.startswith("[{") else cell
            for title, cell in zip(table.titles, cells, strict=True)
        }
        for _, cells in table.list_records()
    ]


def _entry(source: Source, task: dict[str, Any], kind: str) -> Entry:
    data = task.get("data", task)
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    paths = [text for text in texts.values() if is_media(text)]
    paths = paths or [texts[key] for key in _MEDIA_KEYS if key in texts]
    paths = paths or [t for t in texts.values() if base_name(t).lower().endswith(_SENSOR_SUFFIXES)]
    entry = Entry(f"task {task.get('id', 1)}", tuple(paths[:1]))
    if paths:
        name = base_name(unquote(paths[0].rpartition("?d=")[2].partition("?")[0]))
        bare = re.sub(r"^[0-9a-f]{8}-", "", name)  # an upload's prefix, or a local file's date
        entry.id, alias = (name, bare) if "?d=" in paths[0] else (bare, name)
        entry.aliases = (alias,)
        if entry.id.lower().endswith(_SENSOR_SUFFIXES):
            entry.id = stem(entry.id)

    stated = json_seconds(data["fps"]) if data.get("fps") else None
    check_value(stated, Rate | None, f"{source.path}: a task's fps")
    regions = _regions(source, task, kind) if "data" in task else list(_bare_regions(task))
    for track, value in _time_sensor_regions(source, entry, regions):
        if "sequence" in value:
            notice(f"{source.path}: boxes are left out. Mark steps with TimelineLabels.")
            continue
        spans = [(value["start"], value["end"])] if "ranges" not in value else []
        for frames in value.get("ranges", ()):
            fps = stated or _users_rate(source)
            entry.frame_s = 1 / fps
            first, last = json_seconds(frames["start"]), json_seconds(frames["end"])
            spans.append((max(first - 1, 0) / fps, last / fps))
        labels = next((value[key] for key in _LABEL_KEYS if value.get(key)), ())
        if not labels:
            notice(f"{source.path}: regions with no label are left out.")
        for start, end in spans:
            for label in labels:
                entry.add(json_seconds(start), json_seconds(end), str(label), "", track)
    return entry


def _time_sensor_regions(
    source: Source, entry: Entry, regions: list[tuple[str, Any]]
) -> list[tuple[str, Any]]:
    """A time series' regions hold the values of its time column, which may be dates."""
    series = [value for _, value in regions if "timeserieslabels" in value]
    written = [value[edge] for value in series for edge in ("start", "end")]
    if not written:
        return regions
    if isinstance(written[0], str) and is_moment(written[0]):
        times = parse_moments(written)
    else:
        times = [*map(json_seconds, written)]
        unit = source.time_unit or unit_of_unix_time(times[0])
        scale = 1 / source.rate if unit == "frames" else SECONDS_IN.get(unit or "s", 1)
        times = [time * scale for time in times]
        entry.in_ticks, entry.counts_frames = unit is None, unit == "frames"
    entry.started = Entry.starting_at(min(times)).started
    moved = (round(time - (entry.started or 0), 6) for time in times)
    return [
        (track, value | {"start": next(moved), "end": next(moved)})
        if "timeserieslabels" in value
        else (track, value)
        for track, value in regions
    ]


def _users_rate(source: Source) -> float:
    advice = f"the frameRate of the project's Video tag, which is {_OWN_FPS:g} unless it is set"
    if source.fps is None:
        raise InputError(f"{source.path} counts frames and states no rate. Give `fps`: {advice}.")
    if source.fps != _OWN_FPS:
        notice(f"Label Studio's frames are read at {source.fps:g} fps. That must be {advice}.")
    return source.fps


def _regions(source: Source, task: dict[str, Any], kind: str) -> list[tuple[str, Any]]:
    done = [a for a in task.get(kind) or () if isinstance(a, dict) and not a.get("was_cancelled")]
    if not done and task.get("drafts"):
        notice(
            f"{source.path}: drafts are left out. Submit them in Label Studio, and export again."
        )
    results = (_best(source, done)["result"] if done else None) or ()
    timed = [result for result in results if _is_timed(result.get("value"))]
    steps = [result for result in timed if result.get("type") in _TYPES]
    if timed and not steps:
        notice(
            f"{source.path}: regions of the type {timed[0].get('type')!r} are left out. Mark steps "
            "with TimelineLabels, TimeSeriesLabels, or Labels on audio."
        )
    return [(result["from_name"], result["value"]) for result in steps]


def _bare_regions(task: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for track, values in task.items():
        for value in values if isinstance(values, list) else ():
            if _is_timed(value) and any(key in value for key in _LABEL_KEYS):
                yield track, value


def _is_timed(value: Any) -> bool:
    """Regions of a text have a start and an end too, counted in letters."""
    if not isinstance(value, dict):
        return False
    in_seconds = {"start", "end"} <= value.keys() and "text" not in value
    return in_seconds or bool(value.get("ranges") or value.get("sequence"))


def _best(source: Source, versions: list[Any]) -> Any:
    if len(versions) > 1:
        notice(
            f"{source.path}: where a task has several annotations, the one marked as ground truth "
            "is read, or else the latest."
        )
    return max(
        reversed(versions), key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or "")
    )


def write_predictions(annotation: Annotation, path: Path, fps: float | None) -> str:
    from xml.sax.saxutils import quoteattr  # it imports urllib, which no reader should wait for

    if fps is None:
        notice(f"Label Studio counts frames, so times are rounded to {_OWN_FPS:g} fps. See `fps`.")
    rate = fps or _OWN_FPS
    is_unnamed = annotation.track in (DEFAULT_TRACK, NO_SUBJECT)
    from_name = annotation.from_name or (_OWN_FROM_NAME if is_unnamed else annotation.track)
    report_lost_tags(annotation.tags, path, "Label Studio has no point events")
    results = [
        {
            "id": f"r{number}",
            "type": "timelinelabels",
            "from_name": from_name,
            "to_name": "video",
            "value": {"ranges": [{"start": start + 1, "end": end}], "timelinelabels": [label]},
        }
        for number, (start, end, label) in enumerate(on_grid(annotation, rate, path), 1)
    ]
    labels = "".join(f"<Label value={quoteattr(name)}/>" for name in offered_labels(annotation))
    log.info(
        'For %s, Label Studio needs this labelling configuration: <View><Video name="video" '
        'value="$video" frameRate="%s"/><TimelineLabels name=%s toName="video">%s'
        "</TimelineLabels></View>",
        *(path, f"{rate:.10g}", quoteattr(from_name), labels),
    )
    # An export gives `data` back, so the corrected file still knows its rate.
    data = {"video": video_of(annotation, path), "fps": rate}
    task = {"data": data, "predictions": [{"model_version": "actline", "result": results}]}
    return json.dumps([task], indent=1, ensure_ascii=False) + "\n"
