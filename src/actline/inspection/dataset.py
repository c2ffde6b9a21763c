"""Describes a dataset: its recordings, classes, transitions and folds."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from actline.data.dataset import Dataset, check_test_side
from actline.data.feature_files import FEATURE_SUFFIXES
from actline.data.features import VideoFeatures
from actline.data.folder import Contents, check_values, gap_share
from actline.data.label_files import label_files
from actline.data.recording import Recording
from actline.data.stream_files import shorten_name
from actline.data.stream_spec import StreamSpec
from actline.data.videos import RECORD
from actline.errors import Faults, InputError, format_count, format_list, notice
from actline.formats.media import VIDEO_SUFFIXES
from actline.metrics.counts import tail_mask
from actline.timeline import frame_at

_RARE_TRANSITION = 2  # times or fewer in the whole dataset


def describe_dataset(root: Path, stated: Mapping[str, Any], faults: Faults) -> dict[str, Any]:
    dataset, contents = Dataset.read(root, stated, faults)
    annotations = contents.annotations.values()
    # With no rate, a timeline is in frames or in seconds, whichever its file counts.
    in_seconds = [a.in_seconds for a in annotations if a.timeline]
    has_seconds = dataset.fps is not None or (bool(in_seconds) and all(in_seconds))
    has_frames = dataset.fps is not None or not any(in_seconds)
    units = {"seconds": has_seconds, "frames": has_frames}

    folds = {}
    with faults.collect():
        folds = {number: dataset.fold(number) for number in dataset.folds}
    features = [own for _, own in contents.features]
    if not features:  # a layout of its own, which checks nothing as it is read
        found = [(r.id, r.feature_source) for r in dataset if r.feature_source is not None]
        features = [own for _, own in found]
        check_values(found, faults)
    widths = Counter(own.as_read.width for own in features if not own.videos)
    check_trainable(dataset, folds, faults)
    check_unused(root, contents, faults)
    check_labels(dataset, contents)
    check_unread(root, contents)
    check_copies(dataset, contents)
    missing = check_folds(folds, drawn=contents.folds is None)

    classes = _classes(dataset)
    sizes = [size for c in classes if (size := c["seconds"])]
    facts: dict[str, Any] = {
        "fps": dataset.fps,
        "feature_width": max(widths, key=widths.__getitem__, default=None),
        "streams": describe_streams(features[0].streams) if features else [],
        "extractor": dataset.options.extractor,
        "gaps": dataset.options.gap_label,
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
    if faults.blamed and not faults.skips and any(r.id not in faults.blamed for r in dataset):
        notice(
            f"The errors of {format_list(sorted(faults.blamed))} need not stop the other "
            "recordings: `skip_bad` trains without them."
        )
    return facts


def describe_streams(specs: Iterable[StreamSpec]) -> list[dict[str, Any]]:
    return [
        {
            "name": shorten_name(spec.name),
            "is_video": spec.is_video,
            "fps": spec.fps,
            "clock_unit": spec.usual_unit,
            "columns": None if spec.poses else spec.columns,
            "poses": spec.poses,
            "n_features": spec.n_features,
        }
        for spec in specs
    ]


def _recording(recording: Recording, contents: Contents) -> dict[str, Any]:
    annotation = contents.annotations.get(recording.id)
    timeline = annotation.timeline if annotation else recording.label_timeline
    video, features = contents.videos.get(recording.id), recording.feature_source
    return {
        "id": recording.id,
        "frames": recording.n_frames,
        "seconds": (
            recording.label_timeline.duration
            if recording.label_timeline
            else recording.n_frames / recording.rate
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
    segments = [(r.id, segment) for r in dataset for segment in r.label_timeline or ()]
    seconds = dict.fromkeys(frames, 0.0)
    for _, segment in segments:
        seconds[segment.label] += segment.duration
    n_segments = Counter(segment.label for _, segment in segments)
    n_recordings = Counter(label for _, label in {(name, s.label) for name, s in segments})
    n_tags = Counter(tag.label for recording in dataset for tag in recording.tags)
    tail = tail_mask(list(frames), frames, dataset.options.tail)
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
        for before, after in itertools.pairwise(r.label_timeline or ())
        if before.label != after.label
        and frame_at(before.end, r.rate) == frame_at(after.start, r.rate)
    )
    rare = sorted((n, *pair) for pair, n in counts.items() if n <= _RARE_TRANSITION)
    return [{"from": before, "to": after, "count": n} for n, before, after in rare]


# --- Checks of a dataset that reading it doesn't make.


T = TypeVar("T")
Folds = Mapping[int, tuple[Dataset, Dataset]]


def check_trainable(dataset: Dataset, folds: Folds, faults: Faults) -> None:
    """What training refuses once the files are read. Other faults would only cause these."""
    if not folds and not faults.found:  # one long recording is scored on blocks of its time
        blocks = dataset.with_time_blocks()
        folds = {number: blocks.fold(number) for number in blocks.folds}
    for number, (train, test) in () if faults.found else folds.items():
        with faults.collect():
            check_test_side(test, number)
        try:
            train.check_classes()
        except InputError as error:
            faults.add(InputError(f"In fold {number} of {error}"))
    if not folds and not faults.found:
        with faults.collect():
            dataset.check_classes()


def check_unused(root: Path, contents: Contents, faults: Faults) -> None:
    if (streams := contents.streams) and streams.unused:
        folders = (stream.name.partition(":")[0] for stream in (*streams.used, *streams.unused))
        every = ",".join(dict.fromkeys(map(shorten_name, folders)))
        unused = format_list(stream.name.replace(":", "/*") for stream in streams.unused)
        message = (
            f"{root}: {format_count(len(streams.unused), 'stream')} "
            f"{'are' if streams.unused[1:] else 'is'} not used ({unused}). To train on all, pass "
            f"`streams={every}`."
        )
        if streams.used:
            notice(message)
        else:
            faults.add(InputError(message))


def check_labels(dataset: Dataset, contents: Contents) -> None:
    labelled = {r.id for r in dataset if r.label_timeline or r.tags} | set(contents.unreadable)
    labelled |= {name for name, a in contents.annotations.items() if a.timeline or a.tags}
    unlabelled = [name for name in contents.videos if name not in labelled]
    videos = [contents.videos[name].name for name in unlabelled]
    features = sorted(set(contents.with_features) - labelled - contents.videos.keys())
    for noun, names in (("video", videos), ("feature file", features)):
        if names:
            notice(
                f"There are no labels for {format_count(len(names), noun)}: "
                f"{format_list(names, 20)}. Put a file of the same name in annotations/, or "
                "training leaves them out."
            )
    if not any(r.label_timeline for r in dataset) and any(
        a.tags for a in contents.annotations.values()
    ):
        notice(
            "The annotations have only point events, and no segment to learn from. If each marks "
            "where a step starts, pass `points='starts'`."
        )
    used = {label for recording in dataset for label in recording.label_names}
    if unused := [name for name in contents.classes or () if name not in used]:
        notice(
            f"No recording has {format_list(unused, 10)}, so no model can learn that. "
            "Label an example, or take it off the list of classes."
        )


def check_unread(root: Path, contents: Contents) -> None:
    """Files that are passed over, since their suffix is not one that their folder is for."""
    for name, wanted in (("videos", VIDEO_SUFFIXES), ("features", FEATURE_SUFFIXES)):
        if not (root / name).is_dir() or (name == "features" and contents.with_features):
            continue
        files = [p for p in label_files(root / name) if p.name != RECORD]
        if unread := [path.name for path in files if path.suffix.lower() not in wanted]:
            notice(
                f"{root / name}: left out {format_count(len(unread), 'file')} "
                f"({format_list(unread, 3)}). Annotations belong in annotations/, and {name} end "
                f"in {format_list(wanted, 30)}."
            )


def check_copies(dataset: Dataset, contents: Contents) -> None:
    """Only files of one size are read."""
    videos = [path for path in contents.videos.values() if path.is_file()]
    copies = [
        [str(path) for path in same]
        for same_size in _alike(videos, lambda path: path.stat().st_size)
        for same in _alike(same_size, _digest)
    ]
    files = [
        r.feature_source for r in dataset if r.feature_source is not None and r.feature_source.path
    ]
    for same_shape in _alike(files, lambda features: features.stored_shape):
        paths = [
            features.path for features in same_shape if features.path and features.path.is_file()
        ]
        copies += [[str(path) for path in same] for same in _alike(paths, _digest)]
    for names in copies:
        notice(
            f"{' and '.join(names)} are duplicates. A model tested on a copy of what it learned "
            "from scores too well: keep one."
        )


def check_folds(folds: Folds, *, drawn: bool) -> dict[int, list[str]]:
    """The classes that each fold tests and doesn't train on."""
    missing = {}
    for number, sides in folds.items():
        train, test = ({label for r in side for label in r.label_names} for side in sides)
        missing[number] = sorted(test - train)
        if missing[number]:
            notice(
                f"Fold {number} tests {format_list(map(repr, missing[number]), 10)}, missing from "
                "its training recordings, and so scores 0 there. Label more "
                f"examples{'' if drawn else ', or move one in the split files'}."
            )
    return missing


def _alike(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
