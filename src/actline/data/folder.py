"""Reads a dataset folder: videos or features, labels, tags.csv, mapping.txt and splits/."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actline.data.feature_files import check_columns, feature_files, open_features, report_missing
from actline.data.features import Features, orient
from actline.data.folds import Fold, id_of, read_splits
from actline.data.label_files import LABEL_FOLDERS, dataset_label_files, file_id, labels_by_id
from actline.data.lengths import report_early_ends, report_mostly_gaps
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.data.videos import (
    Footage,
    find_videos,
    read_footage,
    recorded_extraction,
    uses_feature_files,
)
from actline.errors import Faults, InputError, format_count, format_list, notice, suggest_spelling
from actline.files import read_numbered_lines, read_text, visible_files
from actline.formats.annotation import (
    DEFAULT_TRACK,
    SURROGATE,
    UNSTATED_FPS,
    Annotation,
    compose_accents,
)
from actline.formats.boris import NO_SUBJECT
from actline.formats.plain_csv import read_tags
from actline.limits import MAX_CLASSES, check_limit
from actline.timeline import Tag, rate_needed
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
    with faults.collect():
        classes = read_mapping(mapping) if mapping.exists() else None
    for annotation in annotations.values() if classes is not None else ():
        check_against_mapping(annotation, classes or (), mapping, options, faults)
    tags: dict[str, list[Tag]] = {}
    with faults.collect():
        tags = read_dataset_tags(root / "tags.csv", set(ids), classes, options, faults)

    opened = {
        number: open_feature_set(files, annotations, options, faults)
        for number, files in (feature_sets or {None: {}}).items()
    }
    joined = {number: _join_sources(features, footage) for number, features in opened.items()}
    annotations = end_with_features(annotations, next(iter(joined.values())), options.fps)
    by_feature_set = {
        number: join_recordings(ids, features, annotations, tags, options, faults)
        for number, features in joined.items()
    }
    label_frames = footage.label_frames if footage else {}
    for recordings in by_feature_set.values():
        for name, recording in recordings.items():
            recording.label_frames = label_frames.get(name)
    first = next(iter(by_feature_set.values()))
    report_trimming(first.values())
    report_coverage(annotations, first, options, rate_is_known=footage is not None)

    splits = {}
    with faults.collect():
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
                f"{folder}: the folders inside it are not read ({format_list(inner, 3)}). "
                f"Move any files that belong to the dataset up into {folder.name}/."
            )


def _join_sources(files: Mapping[str, Features], footage: Footage | None) -> Mapping[str, Features]:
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
            f"No split file lists {format_count(len(unlisted), 'labelled recording')} "
            f"({format_list(unlisted, 3)}), so no fold uses them. Add them to a train list."
        )


# --- A dataset folder's feature files: those that all folds share, and each fold's own.


FeatureSets = dict[int | None, dict[str, Path]]


def find_feature_sets(folder: Path) -> FeatureSets:
    """The files that all folds share, under None, and those of each fold that has its own."""
    if not folder.is_dir():
        return {}
    own = {int(p.name[5:]): p for p in folder.iterdir() if re.fullmatch(r"split\d+", p.name)}
    sets: FeatureSets = {}
    for number, place in [(None, folder), *sorted(own.items())]:
        if files := feature_files(visible_files(place)):
            sets[number] = files
    return sets


def drop_shared_ending(
    sets: FeatureSets, label_files: Collection[Path], fps: float | None
) -> FeatureSets:
    """Reads `a-New.txt` as the features of `a`, if no labels match the names as they stand.

    Every feature file must have the ending, and it must begin with a mark such as - or _.
    """
    names = {name for files in sets.values() for name in files}
    labelled = set(map(file_id, label_files))
    if not names or names & labelled:
        return sets
    first = min(names)
    endings = (first[mark.start() :] for mark in re.finditer(r"(?<=.)[-_. ]", first))
    fitting = [
        ending
        for ending in endings
        if all(name.endswith(ending) and name != ending for name in names)
        and any(name.removesuffix(ending) in labelled for name in names)
    ]
    # A label file may also name its recording inside, and that comes first.
    if not fitting or names & labels_by_id(label_files, names, fps, Faults(listing=True)).keys():
        return sets
    ending = fitting[-1]  # the shortest
    notice(
        f"Every feature file's name ends in {ending!r}, so they are matched to the labels "
        "without that ending."
    )
    return {
        number: {name.removesuffix(ending): path for name, path in files.items()}
        for number, files in sets.items()
    }


def open_feature_set(
    files: Mapping[str, Path],
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
) -> dict[str, Features]:
    features = {}
    for name, path in files.items():
        with faults.collect():
            features[name] = open_features(path)
    if features:
        rate = options.fps or UNSTATED_FPS
        orient(features, {n: round(a.timeline.duration * rate) for n, a in annotations.items()})
    named = [file for file in features.values() if file.columns]
    for file in named[1:]:
        with faults.collect():
            check_columns(file, named[0].columns, f"{named[0].name} has")
    report_missing(features.values())
    return features


# --- A dataset folder's annotations and tags, by recording, checked against its mapping.


def read_labels(
    paths: Collection[Path], known: Collection[str], options: DataOptions, faults: Faults
) -> tuple[dict[str, Annotation], set[str]]:
    """The annotations by id, and the ids of those that can't be read."""
    found = labels_by_id(paths, known, options.fps, faults, options.reading)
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
        with faults.collect():
            annotations[name] = labels.annotation(options.reading, ends_later=name in known)
            where = labels.file.where(labels.entry)
            for segment in annotations[name].timeline:
                _check_one_line(segment.label, segment.start, where)
            for tag in annotations[name].tags:
                _check_one_line(tag.label, tag.time, where)
    for path, names in strays.items():
        notice(
            f"{path}: left out {format_count(len(names), 'recording')} ({format_list(names, 3)}), "
            "since no file in videos/ or features/ has the name of the media or the recording."
        )
    if not options.track:
        _report_mixed_tracks(annotations.values())
    return annotations, unreadable - annotations.keys()


def _check_one_line(label: str, time: float, where: str) -> None:
    """A run's predictions have a label on each line, so a break in one would shift the rest."""
    if "\n" in label or "\r" in label:
        raise InputError(
            f"{where}: the label {label!r} at {time:g} s holds a line break. Put it on one line."
        )


def _report_mixed_tracks(annotations: Iterable[Annotation]) -> None:
    """Each file has one track in use, but the steps in one may be the speech in another."""
    tracks = {a.track: a.path for a in annotations if a.track not in (DEFAULT_TRACK, NO_SUBJECT)}
    if len(tracks) > 1:
        found = format_list((f"{name!r} in {path}" for name, path in tracks.items()), 3)
        notice(
            f"The files use different tracks, and all are read as the same kind of label: {found}. "
            "Name those that are meant with `track`."
        )


def check_against_mapping(
    annotation: Annotation,
    classes: Collection[str],
    mapping: Path,
    options: DataOptions,
    faults: Faults,
) -> None:
    assert annotation.path is not None
    for label in annotation.labels:
        if label not in classes and label != options.gap_label:
            faults.add(
                InputError(
                    f"{annotation.path}{_line_with(annotation.path, label)}: the label {label!r} "
                    f"is not in {mapping}{suggest_spelling(label, classes)}. Correct it, or add it "
                    "there."
                )
            )


def _line_with(path: Path, label: str) -> str:
    cell = re.compile(rf"""(^|[,;|\t])\s*["']*{re.escape(label)}"?\s*($|[,;|\t])""")
    try:
        lines = enumerate(read_text(path).split("\n"), 1)
    except InputError:  # a workbook, or gzipped
        return ""
    return next((f", line {number}" for number, line in lines if cell.search(line)), "")


def read_dataset_tags(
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
        with faults.collect():
            name = id_of(written, ids)
            if name is None:
                raise row.error(
                    f"the dataset has no recording {written!r}{suggest_spelling(written, ids)}. "
                    "Correct the name, or delete the row."
                )
            if classes is not None and tag.label not in classes:
                raise row.error(
                    f"the label {tag.label!r} is not in mapping.txt"
                    f"{suggest_spelling(tag.label, classes)}. Correct it, or add it there."
                )
            _check_one_line(tag.label, tag.time, f"{path}, {row.place}")
            tags[name].append(tag)
    return dict(tags)


# --- `mapping.txt`: the classes of a dataset, in the order that networks number them.


_NUMBERED = re.compile(r"(\d{1,18})(?:\s*[,;]\s*|\s+)(.+)")


def read_mapping(path: Path) -> tuple[str, ...]:
    """Lines of `number name`, as the field writes them, or bare names."""
    lines = [
        (n, compose_accents(line))
        for n, line in read_numbered_lines(path)
        if not line.startswith("#")
    ]
    if not lines:
        raise InputError(f"{path} is empty. List the classes as '0 name', or remove the file.")
    check_limit(path, len(lines), MAX_CLASSES, "classes", "Check that it is the right file.")
    matches = [_NUMBERED.fullmatch(line) for _, line in lines]
    numbered = sum(match is not None for match in matches) > len(lines) / 2

    names: dict[int, str] = {}
    for (line_number, line), match in zip(lines, matches, strict=True):
        where = f"{path}, line {line_number}"
        if numbered and match is None:
            raise InputError(f"{where}: {line!r} has no number. Write it as in '0 name'.")
        number, name = (int(match[1]), match[2]) if numbered and match else (line_number, line)
        if number in names or name in names.values():
            twice = number if number in names else repr(name)
            raise InputError(f"{where}: {twice} is listed twice. Give each class one line.")
        names[number] = name
    return tuple(names[number] for number in sorted(names))


# --- Joins features and labels into recordings, and says where they don't cover each other.


def end_with_features(
    annotations: Mapping[str, Annotation], features: Mapping[str, Features], fps: float | None
) -> dict[str, Annotation]:
    """A step that a last point starts goes on to the end of the features."""
    return {
        name: annotation.ended_at(features[name].n_frames / (fps or UNSTATED_FPS))
        if name in features
        else annotation
        for name, annotation in annotations.items()
    }


def join_recordings(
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
            with faults.collect():
                recording = Recording(
                    name, features.get(name), labels=annotation, tags=own_tags, fps=options.fps
                )
        if recording is None:
            with faults.collect():
                recording = _stand_in(name, features.get(name), annotation, options.fps)
        if recording and options.gap_label is not None and annotation and not annotation.partial:
            recording = recording.label_gaps(options.gap_label)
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


def gap_share(annotation: Annotation, recording: Recording) -> float:
    """How much of the recording its file leaves without a label."""
    whole = max(
        annotation.timeline.duration, (recording.label_timeline or annotation.timeline).duration
    )
    return 1 - sum(segment.duration for segment in annotation.timeline) / whole


def report_coverage(
    annotations: Mapping[str, Annotation],
    recordings: Mapping[str, Recording],
    options: DataOptions,
    *,
    rate_is_known: bool,
) -> None:
    timed = {name: a for name, a in annotations.items() if a.timeline and name in recordings}
    report_early_ends(
        {
            name: (round(a.timeline.duration * recordings[name].rate), recordings[name].n_frames)
            for name, a in timed.items()
            if not a.per_frame and not rate_is_known
        }
    )
    if options.gap_label is not None:
        shares = {
            name: gap_share(a, recordings[name]) for name, a in timed.items() if not a.partial
        }
        report_mostly_gaps(shares, options.gap_label)


def report_trimming(recordings: Iterable[Recording]) -> None:
    trimmed = [
        f"{r.id} ({r.feature_source.n_frames} and {r.n_label_frames})"
        for r in recordings
        if r.feature_source is not None and r.feature_source.n_frames != r.n_label_frames
    ]
    if trimmed:
        notice(
            "Features and labels differ by a frame or two in "
            f"{format_count(len(trimmed), 'recording')}, and are trimmed to the shorter: "
            f"{format_list(trimmed, 3)}."
        )
