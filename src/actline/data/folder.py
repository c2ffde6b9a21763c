"""Reads a dataset folder: videos or features, labels, tags.csv, mapping.txt and splits/."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actline.data.faults import Faults
from actline.data.features import Features
from actline.data.folder_features import drop_shared_ending, find_feature_sets, open_feature_set
from actline.data.folder_labels import check_against_mapping, read_dataset_tags, read_labels
from actline.data.folds import Fold, read_splits
from actline.data.footage import Footage, read_footage
from actline.data.joining import ended, join_recordings, report_coverage, report_trimming
from actline.data.label_files import (
    LABEL_FOLDERS,
    dataset_label_files,
)
from actline.data.mapping import read_mapping
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.data.videos import find_videos, recorded_extraction, uses_feature_files
from actline.errors import InputError, counted, listed, notice
from actline.formats.annotation import Annotation
from actline.formats.labels import SURROGATE
from actline.timeline import Tag
from actline.video.extractors import Extraction

Splits = Mapping[int, tuple[list[str], list[str]]]


@dataclass(frozen=True)
class Contents:
    recordings: list[Recording]
    classes: tuple[str, ...] | None  # None without a mapping
    folds: dict[int, Fold] | None  # None without split files
    annotations: Mapping[str, Annotation] = field(default_factory=dict)  # with gaps unfilled
    videos: Mapping[str, Path] = field(default_factory=dict)
    unreadable: Collection[str] = ()  # ids whose labels have a fault that was listed
    with_features: Collection[str] = ()  # ids that have a feature file, readable or not
    features: Sequence[Features] = ()  # every readable one, of every fold
    extraction: Extraction | None = None  # where the features come from videos
    broken: Mapping[str, str] = field(default_factory=dict)  # what is wrong with each such video
    # What scores are counted against, where label files mean nothing outside their layout.
    truths: Mapping[str, Annotation] = field(default_factory=dict)


def read_folder(
    root: Path, options: DataOptions, faults: Faults, *, from_videos: bool = False
) -> Contents:
    label_files = dataset_label_files(root)
    feature_sets = find_feature_sets(root / "features")
    videos = find_videos(root, faults)
    _report_subfolders(root)
    if not label_files and not feature_sets and not videos:
        raise _not_a_dataset(root)
    recorded = None
    if feature_sets and uses_feature_files(root, videos, options):
        recorded = recorded_extraction(root / "features")
    elif videos:
        feature_sets = {}
    if from_videos:
        feature_sets = {}
    feature_sets = drop_shared_ending(feature_sets, label_files, options.fps)
    with_features = {name for files in feature_sets.values() for name in files}
    annotations, unreadable = read_labels(label_files, {*with_features, *videos}, options, faults)
    ids = sorted({*annotations, *unreadable, *with_features})
    footage = None
    if recorded or (videos and not feature_sets):
        footage = read_footage(
            videos, annotations, options, faults, recorded=recorded, extracted=with_features
        )
        if footage.broken and not footage.features and not with_features:
            faults.add(InputError(f"{root} has no video that can be read. Replace them."))
        ids = sorted({*ids, *videos})
        unreadable |= {*annotations, *footage.broken} - footage.annotations.keys()
        # From here on, a frame is one that the videos are read at.
        annotations = footage.annotations
        options = dataclasses.replace(options, fps=footage.extraction.sample_fps)

    _check_spelling(root, ids)

    classes, mapping = None, root / "mapping.txt"
    with faults.checking():
        classes = read_mapping(mapping) if mapping.exists() else None
    for annotation in annotations.values() if classes is not None else ():
        check_against_mapping(annotation, classes or (), mapping, options, faults)
    tags: dict[str, list[Tag]] = {}
    with faults.checking():
        tags = read_dataset_tags(root / "tags.csv", set(ids), classes, options, faults)

    opened = {
        number: open_feature_set(files, annotations, options, faults)
        for number, files in (feature_sets or {None: {}}).items()
    }
    joined = {number: _joined(features, footage) for number, features in opened.items()}
    annotations = ended(annotations, next(iter(joined.values())), options.fps)
    by_feature_set = {
        number: join_recordings(ids, features, annotations, tags, options, faults)
        for number, features in joined.items()
    }
    label_frames = footage.label_frames if footage else {}
    for recordings in by_feature_set.values():
        for name, recording in recordings.items():
            recording._label_frames = label_frames.get(name)
    first = next(iter(by_feature_set.values()))
    report_trimming(first.values())
    report_coverage(annotations, first, options, rate_is_known=footage is not None)

    splits = {}
    with faults.checking():
        if (root / "splits").is_dir():
            splits = read_splits(root / "splits", set(ids), faults)
    folds = _folds(root, splits, by_feature_set, faults)
    _check_listed(root, splits, {*annotations, *tags, *unreadable}, faults, has_tags=bool(tags))
    _report_unlisted(first.values(), splits)
    return Contents(
        list(first.values()),
        classes,
        folds or None,
        annotations=annotations,
        videos=videos,
        unreadable=unreadable,
        with_features=with_features,
        features=[file for features in opened.values() for file in features.values()],
        extraction=footage.extraction if footage else None,
        broken=footage.broken if footage else {},
    )


def _not_a_dataset(root: Path) -> InputError:
    if root.name in ("videos", "features", *LABEL_FOLDERS):
        return InputError(f"{root} is only a part of a dataset. Give {root.parent}.")
    return InputError(
        f"{root} is not a dataset: it has no files in groundTruth/, annotations/, videos/ or "
        "features/. Give the folder that holds those, or make them and move the files in."
    )


def _check_spelling(root: Path, ids: Iterable[str]) -> None:
    """Python holds the bytes of a name that it can't decode as surrogates, which no file takes."""
    for name in ids:
        if SURROGATE.search(name):
            raise InputError(
                f"{root}: the name {name!a} is not text in this system's encoding. "
                "Rename its files, or set PYTHONUTF8=1 if they are named in UTF-8."
            )


def _report_subfolders(root: Path) -> None:
    folders = (root / name for name in ("videos", *LABEL_FOLDERS))
    for folder in filter(Path.is_dir, folders):
        if inner := sorted(p.name for p in folder.glob("[!._@]*/") if p.name != "timestamps"):
            notice(
                f"{folder}: the folders inside it are not read ({listed(inner, 3)}). "
                f"Move any files that belong to the dataset up into {folder.name}/."
            )


def _joined(files: Mapping[str, Features], footage: Footage | None) -> Mapping[str, Features]:
    """The feature files, which `extract` wrote if there is footage, and the videos without one."""
    if footage is None:
        return files
    for features in files.values():
        features.extraction, features.time_first = footage.extraction, True
    return {**files, **footage.features}


def _folds(
    root: Path,
    splits: Splits,
    by_feature_set: Mapping[int | None, Mapping[str, Recording]],
    faults: Faults,
) -> dict[int, Fold]:
    folds = {}
    for number, sides in splits.items():
        own = by_feature_set.get(number, by_feature_set.get(None))
        if own is None:
            faults.add(
                InputError(
                    f"{root / 'features' / f'split{number}'} is missing. The other folds have "
                    "their own features, and those were fitted on this fold's test recordings."
                )
            )
            own = next(iter(by_feature_set.values()))
        folds[number] = Fold(*(tuple(own[n] for n in side if n in own) for side in sides))
    return folds


def _check_listed(
    root: Path, splits: Splits, labelled: Collection[str], faults: Faults, *, has_tags: bool
) -> None:
    for number, (train, test) in splits.items():
        # Beside weak labels, a recording with none is ordinary; elsewhere its file was lost.
        for name in test if has_tags else (*train, *test):
            if name not in labelled:
                faults.add(
                    InputError(
                        f"{root}: fold {number} lists {name}, but its label file is missing from "
                        f"{' or '.join(f'{folder}/' for folder in LABEL_FOLDERS)}. "
                        "Add it, or take the recording off the list."
                    )
                )


def _report_unlisted(recordings: Iterable[Recording], splits: Splits) -> None:
    in_a_fold = {name for sides in splits.values() for side in sides for name in side}
    unlisted = [r.id for r in recordings if (r.is_labelled or r.tags) and r.id not in in_a_fold]
    if splits and unlisted:
        notice(
            f"No split file lists {counted(len(unlisted), 'labelled recording')} "
            f"({listed(unlisted, 3)}), so no fold uses them. Add them to a train list."
        )
