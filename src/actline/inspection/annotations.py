"""Describes an annotation file as it stands."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.faults import Faults
from actline.data.options import DataOptions
from actline.errors import InputError, notice
from actline.formats.annotation import DEFAULT_TRACK
from actline.formats.annotation_file import AnnotationFile
from actline.formats.entry import Entry
from actline.formats.labels import report_alike
from actline.formats.reading import check_in_seconds, read_file
from actline.formats.timeline_json import annotation_events, track_document


def describe_annotations(
    path: Path, stated: Mapping[str, Any], recording: str | None, faults: Faults
) -> dict[str, Any]:
    """`tracks` is None for a file of several recordings, until one is chosen."""
    options = DataOptions.of(None, **stated)
    file = read_file(path, options.fps)
    facts = {"format": file.format, "recordings": [_summary(entry) for entry in file.entries]}
    n_used = sum(not entry.is_empty for entry in file.entries)
    if not n_used:
        notice(f"{path} holds no segment and no tag. Check that the right thing was exported.")
    if recording is None and file.entries[1:] and n_used != 1:
        for entry in file.entries:
            for fault in file.faults(entry):
                faults.add(InputError(fault))
        return facts | {"recording": None, "tracks": None}

    entry = file.entry(recording)
    file.check(entry)
    check_in_seconds(file, entry, options.fps)
    names = file.tracks(entry, options.reading.track) if options.track else entry.main_tracks
    return facts | {
        "recording": entry.id,
        "media": [*entry.media, *entry.playlist],
        "gaps": None if entry.partial else options.gap_label,
        "tracks": {n: _track(file, entry, n, options, faults) for n in names or [DEFAULT_TRACK]},
    }


def _summary(entry: Entry) -> dict[str, Any]:
    events = [event for name in entry.main_tracks for event in entry.tracks[name]]
    n_tags = sum(event.start == event.end for event in events)
    return {
        "id": entry.id,
        "media": [*entry.media, *entry.playlist],
        "tracks": list(entry.tracks),
        "n_segments": len(events) - n_tags,
        "n_tags": n_tags,
    }


def _track(
    file: AnnotationFile, entry: Entry, name: str, options: DataOptions, faults: Faults
) -> dict[str, Any]:
    """Nothing is mended in what is shown, unless a rule was asked for."""
    events = entry.tracks.get(name, [])
    report_alike(event.label for event in events)
    with faults.checking():
        annotation = file.annotation(entry, dataclasses.replace(options.reading, track=(name,)))
        if options.overlaps or options.points:
            events = annotation_events(annotation)
    return track_document(events)
