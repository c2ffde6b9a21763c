"""Checks of a dataset that reading it doesn't make."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from actline.data.checks import check_values, commonest_width
from actline.data.dataset import Dataset
from actline.data.faults import Faults
from actline.data.feature_files import ARRAY_SUFFIXES, TEXT_SUFFIXES
from actline.data.folder import Contents
from actline.data.label_files import label_files
from actline.data.video_features import VideoFeatures
from actline.data.videos import RECORD
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.formats.media import VIDEO_SUFFIXES

T = TypeVar("T")
Folds = Mapping[int, tuple[Dataset, Dataset]]


def check_features(dataset: Dataset, contents: Contents, faults: Faults) -> int | None:
    """Reads every value. Gives the width that most files have."""
    files = contents.features or [r._features for r in dataset if r._features is not None]
    files = [features for features in files if not isinstance(features, VideoFeatures)]
    if not files and not contents.with_features:
        return None
    width = commonest_width(files) if files else 0
    for features in files:
        with faults.checking():
            check_values(features, width)
    for name, annotation in contents.annotations.items():
        if name not in contents.with_features and name not in contents.videos:
            faults.add(
                InputError(
                    f"{annotation.path} has no features: {name}.npy is missing from features/. "
                    "Add it, or remove the recording."
                )
            )
    return width or None


def check_labels(dataset: Dataset, contents: Contents) -> None:
    labelled = {r.id for r in dataset if r._timeline or r.tags} | set(contents.unreadable)
    labelled |= {name for name, a in contents.annotations.items() if a.timeline or a.tags}
    unlabelled = [name for name in contents.videos if name not in labelled]
    videos = [contents.videos[name].name for name in unlabelled]
    features = sorted(set(contents.with_features) - labelled - contents.videos.keys())
    for noun, names in (("video", videos), ("feature file", features)):
        if names:
            notice(
                f"There are no labels for {counted(len(names), noun)}: {listed(names, 20)}. "
                "Put a file of the same name in annotations/, or training leaves them out."
            )
    lost = sorted(contents.annotations.keys() - contents.videos.keys())
    if lost and contents.videos and not contents.with_features:
        named = (f"{name}{suggestion(name, unlabelled)}" for name in lost)
        notice(
            f"There is no video for the labels of {listed(named, 20)}. "
            "Add each to videos/ under that name, or remove its labels."
        )
    if not any(r._timeline for r in dataset) and any(a.tags for a in contents.annotations.values()):
        notice(
            "The annotations have only point events, and no segment to learn from. If each marks "
            "where a step starts, pass --points starts."
        )
    used = {label for recording in dataset for label in recording._label_names}
    if unused := [name for name in contents.classes or () if name not in used]:
        notice(
            f"No recording has {listed(unused, 10)}, so no model can learn that. "
            "Label an example, or take it off the list of classes."
        )


def check_unread(root: Path, contents: Contents) -> None:
    """Files that are passed over, since their suffix is not one that their folder is for."""
    for name, wanted in (("videos", VIDEO_SUFFIXES), ("features", ARRAY_SUFFIXES + TEXT_SUFFIXES)):
        if not (root / name).is_dir() or (name == "features" and contents.with_features):
            continue
        files = [p for p in label_files(root / name) if p.name != RECORD]
        if unread := [path.name for path in files if path.suffix.lower() not in wanted]:
            notice(
                f"{root / name}: left out {counted(len(unread), 'file')} ({listed(unread, 3)}). "
                f"Annotations belong in annotations/, and {name} end in {listed(wanted, 30)}."
            )


def check_copies(dataset: Dataset, contents: Contents) -> None:
    """Only files of one size are read."""
    videos = [path for path in contents.videos.values() if path.is_file()]
    copies = [
        [str(path) for path in same]
        for same_size in _alike(videos, lambda path: path.stat().st_size)
        for same in _alike(same_size, _digest)
    ]
    files = [r._features for r in dataset if r._features is not None and r._features.path]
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
        train, test = ({label for r in side for label in r._label_names} for side in sides)
        missing[number] = sorted(test - train)
        if missing[number]:
            notice(
                f"Fold {number} tests {listed(map(repr, missing[number]), 10)}, missing from its "
                "training recordings, and so scores 0 there. Label more examples"
                f"{'' if drawn else ', or move one in the split files'}."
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
