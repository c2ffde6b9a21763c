"""The formats. Each is one module and one line of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from actline.formats import (
    activitynet,
    audacity,
    boris,
    boris_aggregated,
    boris_tabular,
    breakfast,
    cholec80,
    cvat,
    elan,
    elan_tab,
    epic_kitchens,
    frame_labels,
    jigsaws,
    label_studio,
    mstcn_results,
    one_hot,
    salads,
    segments_csv,
    srt,
    tags_csv,
    timeline_json,
    via,
    via_csv,
    webvtt,
)
from actline.formats.annotation import Annotation
from actline.formats.entry import Entry
from actline.formats.source import Source


@dataclass(frozen=True)
class Format:
    recognises: Callable[[Source], bool]
    read: Callable[[Source], list[Entry]]
    write: Callable[[Annotation, Path, float | None], str] | None = None
    suffix: str | None = None  # of the files that we write
    own_fps: float | None = None  # of the dataset that the format comes from


# Tried in order, so the formats that are surest of themselves come first.
DOCUMENTS = {
    "elan": Format(elan.recognises, elan.read, elan.write, ".eaf"),
    "cvat": Format(cvat.recognises, cvat.read),
    "boris": Format(boris.recognises, boris.read, boris.write, ".boris"),
    "via": Format(via.recognises, via.read),
    "json": Format(timeline_json.recognises, timeline_json.read, timeline_json.write, ".json"),
    "label-studio": Format(label_studio.recognises, label_studio.read, label_studio.write, ".json"),
    "activitynet": Format(activitynet.recognises, activitynet.read),
}
FORMATS = DOCUMENTS | {
    "webvtt": Format(webvtt.recognises, webvtt.read, webvtt.write, ".vtt"),
    "srt": Format(srt.recognises, srt.read, srt.write, ".srt"),
    "mstcn": Format(mstcn_results.recognises, mstcn_results.read),
    "via-csv": Format(via_csv.recognises, via_csv.read),
    "boris-aggregated": Format(boris_aggregated.recognises, boris_aggregated.read),
    "boris-tabular": Format(boris_tabular.recognises, boris_tabular.read),
    "epic-kitchens": Format(epic_kitchens.recognises, epic_kitchens.read),
    "csv": Format(segments_csv.recognises, segments_csv.read, segments_csv.write, ".csv"),
    "tags": Format(tags_csv.recognises, tags_csv.read),
    "cholec80": Format(cholec80.recognises, cholec80.read, own_fps=25),
    "one-hot": Format(one_hot.recognises, one_hot.read),
    "elan-tab": Format(elan_tab.recognises, elan_tab.read),
    "breakfast": Format(breakfast.recognises, breakfast.read, own_fps=15),
    "jigsaws": Format(jigsaws.recognises, jigsaws.read, own_fps=30),
    "50salads": Format(salads.recognises, salads.read, own_fps=30),
    "audacity": Format(audacity.recognises, audacity.read),
    "frames": Format(frame_labels.recognises, frame_labels.read, frame_labels.write, ".txt"),
}
WRITABLE = {name: chosen for name, chosen in FORMATS.items() if chosen.write}
