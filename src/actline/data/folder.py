"""Reads a dataset folder: videos or features, labels, tags.csv, mapping.txt and splits/."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actline.data.faults import Faults
from actline.data.feature_files import check_columns, feature_files, open_features, report_missing
from actline.data.features import Features
from actline.data.folds import Fold, id_of, read_splits
from actline.data.footage import Footage, read_footage
from actline.data.label_files import (
    LABEL_FOLDERS,
    dataset_label_files,
    file_id,
    labels_by_id,
)
from actline.data.lengths import report_early_ends, report_mostly_gaps
from actline.data.mapping import read_mapping
from actline.data.options import DataOptions
from actline.data.orientation import orient
from actline.data.recording import Recording
from actline.data.videos import find_videos, recorded_extraction, uses_feature_files
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.files import read_text, visible_files
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.tags_csv import read_tags
from actline.timeline import Tag, rate_needed
from actline.video.extractors import Extraction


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


def read_folder(
    root: Path, options: DataOptions, faults: Faults, *, from_videos: bool = False
) -> Contents:
    label_files = dataset_label_files(root)
    feature_sets = _find_feature_sets(root / "features")
    videos = find_videos(root)
    if not label_files and not feature_sets and not videos:
        raise InputError(
            f"{root} is not a dataset: it has no files in groundTruth/, annotations/, videos/ or "
            "features/. Give the folder that holds those."
        )
    recorded = None
    if feature_sets and uses_feature_files(root, videos, options):
        recorded = recorded_extraction(root / "features")
    elif videos:
        feature_sets = {}
    if from_videos:
        feature_sets = {}
    with_features = {name for files in feature_sets.values() for name in files}
    annotations, unreadable = _read_labels(label_files, {*with_features, *videos}, options, faults)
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

    classes, mapping = None, root / "mapping.txt"
    with faults.checking():
        classes = read_mapping(mapping) if mapping.exists() else None
    for annotation in annotations.values() if classes is not None else ():
        _check_labels(annotation, classes or (), mapping, options, faults)
    tags: dict[str, list[Tag]] = {}
    with faults.checking():
        tags = _read_tags(root / "tags.csv", set(ids), classes, options, faults)

    opened = {
        number: _open_features(files, annotations, options, faults)
        for number, files in (feature_sets or {None: {}}).items()
    }
    by_feature_set = {
        number: _recordings(ids, _joined(features, footage), annotations, tags, options, faults)
        for number, features in opened.items()
    }
    label_frames = footage.label_frames if footage else {}
    for recordings in by_feature_set.values():
        for name, recording in recordings.items():
            recording._label_frames = label_frames.get(name)
    first = next(iter(by_feature_set.values()))
    _report_trimming(first.values())
    _report_coverage(annotations, first, options, rate_is_known=footage is not None)

    folds, splits = {}, {}
    with faults.checking():
        if (root / "splits").is_dir():
            splits = read_splits(root / "splits", set(ids), faults)
    for number, sides in splits.items():
        own = by_feature_set.get(number, by_feature_set.get(None))
        if own is None:
            faults.add(
                InputError(
                    f"{root / 'features' / f'split{number}'} is missing. The other folds have "
                    "their own features, and those were fitted on this fold's test recordings."
                )
            )
            own = first
        # Beside weak labels, a recording with none is ordinary; elsewhere its file was lost.
        for name in sides[1] if tags else (*sides[0], *sides[1]):
            if name not in annotations and name not in tags and name not in unreadable:
                faults.add(
                    InputError(
                        f"{root}: fold {number} lists {name}, but its label file is missing from "
                        f"{' or '.join(f'{folder}/' for folder in LABEL_FOLDERS)}. "
                        "Add it, or take the recording off the list."
                    )
                )
        folds[number] = Fold(*(tuple(own[n] for n in side if n in own) for side in sides))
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


def gap_share(annotation: Annotation, recording: Recording) -> float:
    """How much of the recording its file leaves without a label."""
    whole = max(annotation.timeline.duration, (recording._timeline or annotation.timeline).duration)
    return 1 - sum(segment.duration for segment in annotation.timeline) / whole


def _read_labels(
    paths: Collection[Path], known: Collection[str], options: DataOptions, faults: Faults
) -> tuple[dict[str, Annotation], set[str]]:
    """The annotations by id, and the ids of those that can't be read."""
    found = labels_by_id(paths, known, options.fps, faults)
    read = {labels.file.path for labels in found.values()}
    unreadable = {file_id(path) for path in paths if path not in read and faults.found}
    annotations, strays = {}, defaultdict(list)
    for name, labels in found.items():
        if known and name not in known and labels.shares_file:
            strays[labels.file.path].append(name)
            continue
        unreadable.add(name)
        for fault in labels.file.faults(labels.entry):
            faults.add(InputError(fault))
        with faults.checking():
            annotations[name] = labels.annotation(options.reading)
    for path, names in strays.items():
        notice(
            f"{path}: left out {counted(len(names), 'recording')} ({listed(names, 3)}), since no "
            "file in videos/ or features/ has the name of the media or the recording."
        )
    return annotations, unreadable - annotations.keys()


def _find_feature_sets(folder: Path) -> dict[int | None, dict[str, Path]]:
    """The files that all folds share, under None, and those of each fold that has its own."""
    if not folder.is_dir():
        return {}
    own = {int(p.name[5:]): p for p in folder.iterdir() if re.fullmatch(r"split\d+", p.name)}
    sets: dict[int | None, dict[str, Path]] = {}
    for number, place in [(None, folder), *sorted(own.items())]:
        if files := feature_files(visible_files(place)):
            sets[number] = files
    return sets


def _open_features(
    files: Mapping[str, Path],
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
) -> dict[str, Features]:
    features = {}
    for name, path in files.items():
        with faults.checking():
            features[name] = open_features(path)
    if features:
        rate = options.fps or UNSTATED_FPS
        orient(features, {n: round(a.timeline.duration * rate) for n, a in annotations.items()})
    named = [file for file in features.values() if file.columns]
    for file in named[1:]:
        with faults.checking():
            check_columns(file, named[0].columns, f"{named[0].name} has")
    report_missing(features.values())
    return features


def _joined(files: Mapping[str, Features], footage: Footage | None) -> Mapping[str, Features]:
    """The feature files, which `extract` wrote if there is footage, and the videos without one."""
    if footage is None:
        return files
    for features in files.values():
        features.extraction, features.time_first = footage.extraction, True
    return {**files, **footage.features}


def _recordings(
    ids: Iterable[str],
    features: Mapping[str, Features],
    annotations: Mapping[str, Annotation],
    tags: Mapping[str, list[Tag]],
    options: DataOptions,
    faults: Faults,
) -> dict[str, Recording]:
    unmatched = [a.path for a in annotations.values() if a.in_seconds and not options.fps]
    if unmatched and faults.listing:  # one fault, not one for each file
        faults.add(rate_needed(f"{unmatched[0]} is in seconds, so matching it to frames"))
    recordings = {}
    for name in ids:
        annotation = annotations.get(name)
        own_tags = [*tags.get(name, ()), *(annotation.tags if annotation else ())]
        if annotation is not None and not annotation.timeline:
            annotation = None  # with no segment, nobody has said where the pauses are
        if annotation is None and name not in features:
            continue
        recording = None
        if not (unmatched and faults.listing):
            with faults.checking():
                recording = Recording(
                    name, features.get(name), labels=annotation, tags=own_tags, fps=options.fps
                )
        if recording is None:
            with faults.checking():
                recording = _stand_in(name, features.get(name), annotation, options.fps)
        if recording and options.gap_label is not None and annotation and not annotation.partial:
            recording = recording._with_gaps_labelled(options.gap_label)
        if recording:
            recordings[name] = recording
    return recordings


def _stand_in(
    name: str, features: Features | None, annotation: Annotation | None, fps: float | None
) -> Recording:
    """For a recording with a listed fault, so that its labels still count in a survey."""
    if annotation is None:
        return Recording(name, features, fps=fps)
    return Recording(name, labels=dataclasses.replace(annotation, counts_frames=True), fps=fps)


def _check_labels(
    annotation: Annotation,
    classes: Collection[str],
    mapping: Path,
    options: DataOptions,
    faults: Faults,
) -> None:
    assert annotation.path is not None
    for label in (*annotation.timeline.labels, *(tag.label for tag in annotation.tags)):
        if label not in classes and label != options.gap_label:
            faults.add(
                InputError(
                    f"{annotation.path}{_line_with(annotation.path, label)}: the label {label!r} "
                    f"is not in {mapping}{suggestion(label, classes)}. Correct it, or add it there."
                )
            )


def _line_with(path: Path, label: str) -> str:
    cell = re.compile(rf"""(^|[,;|\t])\s*["']*{re.escape(label)}"?\s*($|[,;|\t])""")
    try:
        lines = enumerate(read_text(path).split("\n"), 1)
    except InputError:  # a workbook, or gzipped
        return ""
    return next((f", line {number}" for number, line in lines if cell.search(line)), "")


def _read_tags(
    path: Path,
    ids: Collection[str],
    classes: Collection[str] | None,
    options: DataOptions,
    faults: Faults,
) -> dict[str, list[Tag]]:
    tags = defaultdict(list)
    for written, tag, row in read_tags(path) if path.exists() else ():
        if options.fps is None:
            raise rate_needed(f"{path} is in seconds, so matching it to frames")
        with faults.checking():
            name = id_of(written, ids)
            if name is None:
                raise row.error(
                    f"the dataset has no recording {written!r}{suggestion(written, ids)}. "
                    "Correct the name, or delete the row."
                )
            if classes is not None and tag.label not in classes:
                raise row.error(
                    f"the label {tag.label!r} is not in mapping.txt"
                    f"{suggestion(tag.label, classes)}. Correct it, or add it there."
                )
            tags[name].append(tag)
    return dict(tags)


def _report_coverage(
    annotations: Mapping[str, Annotation],
    recordings: Mapping[str, Recording],
    options: DataOptions,
    *,
    rate_is_known: bool,
) -> None:
    timed = {name: a for name, a in annotations.items() if a.timeline and name in recordings}
    report_early_ends(
        {
            name: (round(a.timeline.duration * recordings[name]._rate), recordings[name].n_frames)
            for name, a in timed.items()
            if not a.per_frame and not rate_is_known
        }
    )
    if options.gap_label is not None:
        shares = {
            name: gap_share(a, recordings[name]) for name, a in timed.items() if not a.partial
        }
        report_mostly_gaps(shares, options.gap_label)


def _report_trimming(recordings: Iterable[Recording]) -> None:
    trimmed = [
        f"{r.id} ({r._features.n_frames} and {r._n_label_frames})"
        for r in recordings
        if r._features is not None and r._features.n_frames != r._n_label_frames
    ]
    if trimmed:
        notice(
            f"Features and labels differ by a frame or two in {counted(len(trimmed), 'recording')}"
            f", and are trimmed to the shorter: {listed(trimmed, 3)}."
        )


def _report_unlisted(
    recordings: Iterable[Recording], splits: Mapping[int, tuple[list[str], list[str]]]
) -> None:
    in_a_fold = {name for sides in splits.values() for side in sides for name in side}
    unlisted = [r.id for r in recordings if (r.is_labelled or r.tags) and r.id not in in_a_fold]
    if splits and unlisted:
        notice(
            f"No split file lists {counted(len(unlisted), 'labelled recording')} "
            f"({listed(unlisted, 3)}), so no fold uses them. Add them to a train list."
        )
