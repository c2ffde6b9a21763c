"""Lists the formats. Each has a function that recognises it, and one that reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from actline.formats import (
    audacity,
    bento,
    boris,
    cvat,
    datavyu,
    elan,
    frame_labels,
    label_studio,
    noldus,
    plain_csv,
    praat,
    public_datasets,
    sampled_tables,
    subtitles,
    timeline_json,
    via,
)
from actline.formats.annotation import Annotation, Entry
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
    "elan": Format(elan.is_eaf, elan.read_eaf, elan.write_eaf, ".eaf"),
    "cvat": Format(cvat.is_cvat, cvat.read_cvat),
    "boris": Format(boris.is_project, boris.read_project, boris.write_project, ".boris"),
    "via": Format(via.is_project, via.read_project),
    "json": Format(
        timeline_json.is_timeline_json,
        timeline_json.read_timeline_json,
        timeline_json.write_timeline_json,
        ".json",
    ),
    "label-studio": Format(
        label_studio.is_export, label_studio.read_export, label_studio.write_predictions, ".json"
    ),
    "activitynet": Format(public_datasets.is_activitynet, public_datasets.read_activitynet),
}
FORMATS = DOCUMENTS | {
    "webvtt": Format(subtitles.is_webvtt, subtitles.read_webvtt, subtitles.write_webvtt, ".vtt"),
    "srt": Format(subtitles.is_srt, subtitles.read_srt, subtitles.write_srt, ".srt"),
    "mstcn": Format(frame_labels.is_mstcn_results, frame_labels.read_mstcn_results),
    "praat": Format(praat.is_textgrid, praat.read_textgrid),
    "bento": Format(bento.is_annot, bento.read_annot),
    "datavyu": Format(datavyu.is_database, datavyu.read_database),
    "datavyu-export": Format(datavyu.is_export, datavyu.read_export),
    "noldus": Format(noldus.is_event_log, noldus.read_event_log),
    "via-csv": Format(via.is_csv_export, via.read_csv_export),
    "boris-aggregated": Format(boris.is_aggregated, boris.read_aggregated),
    "boris-tabular": Format(boris.is_tabular, boris.read_tabular),
    "epic-kitchens": Format(public_datasets.is_epic_kitchens, public_datasets.read_epic_kitchens),
    "csv": Format(
        plain_csv.is_segments_table,
        plain_csv.read_segments_table,
        plain_csv.write_segments_table,
        ".csv",
    ),
    "sampled": Format(sampled_tables.is_sampled_labels, sampled_tables.read_sampled_labels),
    "tags": Format(plain_csv.is_tags_table, plain_csv.read_tags_table),
    "cholec80": Format(public_datasets.is_cholec80, public_datasets.read_cholec80, own_fps=25),
    "one-hot": Format(sampled_tables.is_one_hot, sampled_tables.read_one_hot),
    "elan-tab": Format(elan.is_tab_export, elan.read_tab_export),
    "breakfast": Format(public_datasets.is_breakfast, public_datasets.read_breakfast, own_fps=15),
    "jigsaws": Format(public_datasets.is_jigsaws, public_datasets.read_jigsaws, own_fps=30),
    "50salads": Format(public_datasets.is_salads, public_datasets.read_salads, own_fps=30),
    "audacity": Format(audacity.is_audacity, audacity.read_audacity),
    "table": Format(plain_csv.is_unnamed_table, plain_csv.read_unnamed_table),
    "frames": Format(
        frame_labels.is_frame_labels,
        frame_labels.read_frame_labels,
        frame_labels.write_frame_labels,
        ".txt",
    ),
}
WRITABLE = {name: chosen for name, chosen in FORMATS.items() if chosen.write}
