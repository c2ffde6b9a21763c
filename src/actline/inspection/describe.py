"""What is in a file or folder, and what is wrong with it. Nothing here needs torch."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from actline.data.feature_files import FeatureFile, holds_features, read_feature_file
from actline.data.features import VideoFeatures
from actline.data.metadata import HELD, WEIGHTS, is_model, read_config
from actline.data.options import DataOptions
from actline.data.stream_spec import StreamSpec
from actline.data.training_files import open_together
from actline.errors import Faults, InputError, log, notice, silence_notices
from actline.files import read_json, unreadable
from actline.formats.annotation import DEFAULT_TRACK, Entry, report_alike
from actline.formats.annotation_file import AnnotationFile
from actline.formats.reading import check_in_seconds, read_file
from actline.formats.timeline_json import annotation_events, track_document
from actline.inspection.dataset import describe_dataset, describe_streams
from actline.run_folder import RESULTS, SCORES, RunFolder
from actline.video.extractors import DEFAULT_EXTRACTOR, Extraction
from actline.video.probe import is_video, probe


def describe(path: Path, options: Mapping[str, Any], recording: str | None) -> dict[str, Any]:
    """A JSON document with its `kind` first and its `problems` last."""
    if not path.exists():
        raise unreadable(path, FileNotFoundError())
    if recording is not None and path.is_dir():
        raise InputError(
            f"`recording` chooses within a file, and {path} is a folder. Leave it out."
        )
    with collect_problems() as problems:
        with silence_notices():
            is_recording = path.is_file() and holds_features(path, if_unsure=False)
        if is_recording and not (options.get("columns") or options.get("time_unit")):
            kind, facts = "recording", describe_recording(path, options, problems)
        elif path.is_file():
            kind, facts = "annotations", describe_annotations(path, options, recording, problems)
        elif RunFolder(path).exists:
            kind, facts = "run", describe_run(RunFolder(path), problems)
        elif is_model(path):
            kind, facts = "model", describe_model(path, problems)
        elif models := [m for m in RunFolder(path).models(None) if is_model(m)]:  # a run's fold
            kind, facts = "model", describe_model(models[-1], problems)
        else:
            kind, facts = "dataset", describe_dataset(path, options, problems)
    return {"kind": kind, "path": str(path), **facts, "problems": problems.document()}


# --- Gathers the errors and notices that other commands would give one at a time.


class Problems(Faults):
    def __init__(self) -> None:
        super().__init__(listing=True)
        self.notices: list[str] = []

    def document(self) -> list[dict[str, str]]:
        kinds = {"error": self.found, "warning": dict.fromkeys(self.notices)}
        return [{"severity": kind, "message": text} for kind in kinds for text in kinds[kind]]


@contextlib.contextmanager
def collect_problems() -> Iterator[Problems]:
    """Notices given inside the block are listed, not logged."""
    problems = Problems()

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            problems.notices.append(record.getMessage())
        return record.levelno < logging.WARNING

    log.addFilter(divert)
    try:
        yield problems
    finally:
        log.removeFilter(divert)


# --- Describes a video or a feature file, as a dataset would read it.


def describe_recording(path: Path, stated: Mapping[str, Any], faults: Faults) -> dict[str, Any]:
    options, rate = DataOptions.of(None, **stated), None
    if is_video(path):
        video = probe(path)
        extraction = Extraction(extractor=DEFAULT_EXTRACTOR, sample_fps=(rate := video.fps))
        file = FeatureFile(VideoFeatures(video, extraction))
    else:
        file = read_feature_file(path, may_lack_values=bool(options.poses))
    streams = [(StreamSpec(is_video=is_video(path)), {path.name: file})]
    opened = open_together(streams, {}, options, Faults(), video_fps=rate)
    features = opened.features[path.name]
    if not features.videos:
        with faults.collect():
            features.check()
    return {
        "frames": features.n_frames,
        "fps": opened.fps,
        "seconds": opened.fps and features.n_frames / opened.fps,
        "feature_width": None if features.videos else features.as_read.width,
        "streams": describe_streams(features.streams),
        "holes": [{"start": start, "end": end} for start, end in features.holes],
    }


# --- Describes an annotation file as it stands.


def describe_annotations(
    path: Path, stated: Mapping[str, Any], recording: str | None, faults: Faults
) -> dict[str, Any]:
    """`tracks` is None for a file of several recordings, until one is chosen."""
    options = DataOptions.of(None, **stated)
    file = read_file(path, options.fps, options.reading)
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
    with faults.collect():
        annotation = file.annotation(entry, dataclasses.replace(options.reading, track=(name,)))
        if options.overlaps or options.points:
            events = annotation_events(annotation)
    return track_document(events)


# --- Describes a saved model or a run, from its JSON files and the header of its weights.


def describe_model(folder: Path, faults: Faults) -> dict[str, Any]:
    config = read_config(folder)
    data = config.metadata
    facts: dict[str, Any] = {
        "task": config.kind,
        "actline_version": config.actline_version,
        "settings": config.settings,
        "fps": data.fps,
        "feature_width": data.feature_width,
        "extractor": (data.extraction or {}).get("extractor"),
        "streams": describe_streams(data.stream_specs) if data.streams else [],
        "gaps": data.gap_label,
        "classes": [{"label": label, "frames": n} for label, n in data.frames_by_class.items()],
        "trained_on": list(data.trained_on),
        "n_weights": None,
        "segmenter": None,
    }
    with faults.collect():
        facts["n_weights"] = _count_weights(folder / WEIGHTS)
    if is_model(folder / HELD):
        with faults.collect():
            facts["segmenter"] = describe_model(folder / HELD, faults)
    return facts


def describe_run(run: RunFolder, faults: Faults) -> dict[str, Any]:
    record = run.record()
    models = [folder for fold in (*run.folds(), None) for folder in run.models(fold)]
    for folder in models:
        with faults.collect():
            describe_model(folder, faults)
    for fold in run.folds():
        if not (run.part(fold) / SCORES).exists():
            notice(f"Fold {fold} is unfinished. Run its training command again to go on.")
    if not models:
        notice(f"{run.path} has no trained model yet. Run its training command again.")
    results = None
    with faults.collect():
        results = read_json(run.path / RESULTS) if (run.path / RESULTS).exists() else None
    return {
        "task": record.get("kind"),
        **{key: record.get(key) for key in ("seed", "settings", "data", "versions")},
        "models": [folder.relative_to(run.path).as_posix() for folder in models],
        "results": results,
    }


def _count_weights(path: Path) -> int:
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    except (OSError, SafetensorError):
        raise InputError(f"{path} is missing or cut short. Restore it from a copy.") from None
