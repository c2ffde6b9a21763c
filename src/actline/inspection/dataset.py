"""Describes a dataset: its recordings, classes, transitions and folds."""

import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.faults import Faults
from actline.data.folder import Contents
from actline.data.joining import gap_share
from actline.data.recording import Recording
from actline.data.video_features import VideoFeatures
from actline.inspection.dataset_checks import (
    check_copies,
    check_features,
    check_folds,
    check_labels,
    check_unread,
)
from actline.metrics.groups import tail_mask
from actline.timeline import frame_at

_RARE_TRANSITION = 2  # times or fewer in the whole dataset


def describe_dataset(root: Path, stated: Mapping[str, Any], faults: Faults) -> dict[str, Any]:
    dataset, contents = Dataset._read(root, stated, faults)
    annotations = contents.annotations.values()
    # With no rate, a timeline is in frames or in seconds, whichever its file counts.
    in_seconds = [a.in_seconds for a in annotations if a.timeline]
    has_seconds = dataset.fps is not None or (bool(in_seconds) and all(in_seconds))
    has_frames = dataset.fps is not None or not any(in_seconds)
    units = {"seconds": has_seconds, "frames": has_frames}

    folds = {}
    with faults.checking():
        folds = {number: dataset.fold(number) for number in dataset.folds}
    width = check_features(dataset, contents, faults)
    check_labels(dataset, contents)
    check_unread(root, contents)
    check_copies(dataset, contents)
    missing = check_folds(folds, drawn=contents.folds is None)

    classes = _classes(dataset)
    sizes = [size for c in classes if (size := c["seconds"])]
    facts: dict[str, Any] = {
        "fps": dataset.fps,
        "feature_width": width,
        "extractor": dataset._options.extractor,
        "gaps": dataset._options.gap_label,
        "recordings": [_recording(r, contents) for r in dataset],
        "classes": classes,
        "imbalance": max(sizes) / min(sizes) if sizes else None,
        "rare_transitions": _rare_transitions(dataset),
        "folds_drawn": contents.folds is None,
        "folds": {
            str(number): {"train": len(train), "test": len(test), "untrained": missing[number]}
            for number, (train, test) in folds.items()
        },
    }
    for item in (*classes, *facts["recordings"]):
        item |= {unit: None for unit, is_known in units.items() if not is_known}
    return facts


def _recording(recording: Recording, contents: Contents) -> dict[str, Any]:
    annotation = contents.annotations.get(recording.id)
    timeline = annotation.timeline if annotation else recording._timeline
    video, features = contents.videos.get(recording.id), recording._features
    return {
        "id": recording.id,
        "frames": recording.n_frames,
        "seconds": (
            recording._timeline.duration
            if recording._timeline
            else recording.n_frames / recording._rate
        ),
        "n_segments": len(timeline or ()),
        "n_tags": len(recording.tags),
        "gap_share": max(gap_share(annotation, recording), 0.0)
        if annotation and timeline
        else None,
        "labels": annotation and str(annotation.path),
        "features": features.name if features and not isinstance(features, VideoFeatures) else None,
        "video": video and str(video),
    }


def _classes(dataset: Dataset) -> list[dict[str, Any]]:
    frames = dataset.frame_counts()
    segments = [(r.id, segment) for r in dataset for segment in r._timeline or ()]
    seconds = dict.fromkeys(frames, 0.0)
    for _, segment in segments:
        seconds[segment.label] += segment.duration
    n_segments = Counter(segment.label for _, segment in segments)
    n_recordings = Counter(label for _, label in {(name, s.label) for name, s in segments})
    n_tags = Counter(tag.label for recording in dataset for tag in recording.tags)
    tail = tail_mask(list(frames), frames, dataset._options.tail)
    assert tail is not None
    total = sum(seconds.values()) or 1.0
    return [
        {
            "label": label,
            "frames": frames[label],
            "seconds": seconds[label],
            "share": seconds[label] / total,
            "n_segments": n_segments[label],
            "n_recordings": n_recordings[label],
            "n_tags": n_tags[label],
            "tail": is_tail,
        }
        for label, is_tail in zip(frames, tail.tolist(), strict=True)
    ]


def _rare_transitions(dataset: Dataset) -> list[dict[str, Any]]:
    """Nobody knows what came before a step that follows an unlabelled stretch."""
    counts = Counter(
        (before.label, after.label)
        for r in dataset
        for before, after in itertools.pairwise(r._timeline or ())
        if before.label != after.label
        and frame_at(before.end, r._rate) == frame_at(after.start, r._rate)
    )
    rare = sorted((n, *pair) for pair, n in counts.items() if n <= _RARE_TRANSITION)
    return [{"from": before, "to": after, "count": n} for n, before, after in rare]
