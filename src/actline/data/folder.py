"""Reads a dataset folder: videos or features, labels, tags.csv, mapping.txt and splits/."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from actline.data.feature_files import FeatureFile, check_width, read_feature_file
from actline.data.features import Features, VideoFeatures
from actline.data.folds import Fold, id_of, read_splits
from actline.data.label_files import LABEL_FOLDERS, dataset_label_files, file_id, labels_by_id
from actline.data.lengths import explain_shared_mismatch, report_early_ends, report_mostly_gaps
from actline.data.options import DataOptions
from actline.data.poses import NO_POSES
from actline.data.recording import Recording
from actline.data.stream_files import FoundStreams, StreamFiles, find_streams
from actline.data.stream_spec import StreamSpec
from actline.data.training_files import Files, Opened, open_together
from actline.data.videos import Footage, probe_videos, read_footage
from actline.errors import Faults, InputError, format_count, format_list, notice, suggest_spelling
from actline.files import read_numbered_lines, read_text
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
from actline.timeline import Tag, rate_needed, with_holes
from actline.video.extractors import Extraction
from actline.video.probe import is_video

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
    features: Sequence[tuple[str, Features]] = ()  # every readable one of every fold, by id
    fps: float | None = None  # where the features' clocks gave the rate
    streams: FoundStreams | None = None
    extraction: Extraction | None = None  # where the features come from videos
    broken: Mapping[str, str] = field(default_factory=dict)  # what is wrong with each such video
    # What scores are counted against, where label files mean nothing outside their layout.
    truths: Mapping[str, Annotation] = field(default_factory=dict)


def read_folder(
    root: Path, options: DataOptions, faults: Faults, *, from_videos: bool = False
) -> Contents:
    label_files = dataset_label_files(root)
    streams = find_streams(root, label_files, options, faults, from_videos=from_videos)
    videos, with_features = streams.videos, streams.feature_ids
    _report_subfolders(root)
    if not label_files and not streams.used:
        raise _not_a_dataset(root, streams)
    known = {*videos, *(name for stream in streams.used for name in stream.ids)}
    annotations, unreadable = read_labels(label_files, known, options, faults)
    ids = sorted({*annotations, *unreadable, *with_features})
    footage = None
    if filmed := [stream for stream in streams.used if stream.is_video]:
        footage = _read_footage(root, filmed, videos, annotations, options, faults)
        ids = sorted({*ids, *known})
        unreadable |= {*annotations, *footage.broken} - footage.annotations.keys()
        annotations = footage.annotations

    _check_spelling(root, ids)

    classes, mapping = None, root / "mapping.txt"
    with faults.collect():
        classes = read_mapping(mapping) if mapping.exists() else None
    for name, annotation in annotations.items() if classes is not None else ():
        for error in find_unmapped_labels(annotation, classes or (), mapping, options):
            faults.add(error, name)

    has_dates = any(annotation.started is not None for annotation in annotations.values())
    numbers = dict.fromkeys(number for stream in streams.used for number in stream.sets) or [None]
    opened = {
        number: _open_fold(streams, number, annotations, footage, options, faults)
        for number in numbers
    }
    own = next(iter(opened.values()))
    clocks_fps = None if footage or options.fps else own.fps
    # From here on, a frame is one that a model reads.
    options = dataclasses.replace(options, fps=own.fps)
    annotations = end_with_features(own.annotations, own.features, options.fps)
    features = [pair for fold in opened.values() for pair in fold.features.items()]
    if options.skip_bad or faults.listing:  # otherwise training does, when it comes to need them
        check_values(features, faults)
        spare = known - annotations.keys()
        for name in sorted(annotations.keys() - own.features.keys() - faults.blamed):
            if streams.used:
                faults.add(_explain_lack(annotations[name], name, spare, streams), name)
    tags: dict[str, list[Tag]] = {}
    with faults.collect():
        tags = read_dataset_tags(root / "tags.csv", set(ids), classes, options, faults)

    by_feature_set = {
        number: join_recordings(ids, fold.features, annotations, tags, options, faults)
        for number, fold in opened.items()
    }
    splits = {}
    with faults.collect():
        if (root / "splits").is_dir():
            splits = read_splits(root / "splits", set(ids), faults)
    _check_listed(root, splits, {*annotations, *tags, *unreadable}, faults)
    if options.skip_bad:
        unreadable |= faults.blamed
        annotations = {name: a for name, a in annotations.items() if name not in faults.blamed}
        for recordings, name in itertools.product(by_feature_set.values(), faults.blamed):
            recordings.pop(name, None)
        if faults.blamed and not all(by_feature_set.values()):
            faults.add(InputError(f"Every recording of {root} has a fault. Correct them."))
    label_frames = (footage.label_frames if footage else {}) | own.label_frames
    for recordings in by_feature_set.values():
        for name, recording in recordings.items():
            recording.label_frames = label_frames.get(name)
    first = next(iter(by_feature_set.values()))
    report_trimming(first.values())
    is_timed = footage is not None or any(s.usual_unit for _, f in features for s in f.streams)
    report_coverage(annotations, first, options, rate_is_known=is_timed)

    folds = _folds(root, splits, by_feature_set, faults)
    _report_unlisted(first.values(), splits)
    return Contents(
        list(first.values()),
        classes,
        folds or None,
        annotations=annotations,
        videos=videos,
        unreadable=unreadable,
        with_features=with_features,
        features=features,
        truths=annotations if has_dates else {},
        fps=clocks_fps,
        streams=streams,
        extraction=footage.extraction if footage else None,
        broken=footage.broken if footage else {},
    )


def _not_a_dataset(root: Path, streams: FoundStreams) -> InputError:
    if streams.unused:
        names = ",".join(stream.short_name for stream in streams.unused)
        return InputError(f"{root} has its files in folders. To read them, pass `streams={names}`.")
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
    folders = (root / name for name in LABEL_FOLDERS)
    for folder in filter(Path.is_dir, folders):
        if inner := sorted(p.name for p in folder.glob("[!._@]*/") if p.name != "timestamps"):
            notice(
                f"{folder}: the folders inside it are not read ({format_list(inner, 3)}). "
                f"Move any files that belong to the dataset up into {folder.name}/."
            )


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


def _check_listed(root: Path, splits: Splits, labelled: Collection[str], faults: Faults) -> None:
    for number, (_, test) in splits.items():
        for name in test:  # a training recording may be unlabelled
            if name not in labelled:
                faults.add(
                    InputError(
                        f"{root}: fold {number} lists {name}, but its label file is missing from "
                        f"{' or '.join(f'{folder}/' for folder in LABEL_FOLDERS)}. "
                        "Add it, or take the recording off the list."
                    ),
                    name,
                )


def _report_unlisted(recordings: Iterable[Recording], splits: Splits) -> None:
    in_a_fold = {name for sides in splits.values() for side in sides for name in side}
    unlisted = [r.id for r in recordings if (r.is_labelled or r.tags) and r.id not in in_a_fold]
    if splits and unlisted:
        notice(
            f"No split file lists {format_count(len(unlisted), 'labelled recording')} "
            f"({format_list(unlisted, 3)}), so no fold uses them. Add them to a train list."
        )


# --- A dataset folder's videos and feature files, opened for one fold or for all.


def _read_footage(
    root: Path,
    filmed: Sequence[StreamFiles],
    videos: Mapping[str, Path],
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
) -> Footage:
    """The annotations follow the first camera. A recording is lost with any of its videos."""
    own = (pair for files in filmed[0].sets.values() for pair in files.items())
    extracted = {name for name, path in own if not is_video(path)}
    recorded = filmed[0].recorded
    tags = defaultdict(list)
    with contextlib.suppress(InputError):  # `read_dataset_tags` reports it
        for name, tag, _ in read_tags(root / "tags.csv") if (root / "tags.csv").exists() else ():
            tags[name].append(tag)
    footage = read_footage(
        videos,
        annotations,
        options,
        faults,
        recorded=recorded,
        extracted=extracted,
        tags=tags.values(),
    )
    for stream in filmed[1:]:
        paths = {name: path for name, path in stream.for_fold(None).items() if is_video(path)}
        found, broken = probe_videos(paths, faults)
        footage.others.update({video.path: video for video in found.values()})
        footage.broken.update(broken)
    for name in footage.broken.keys() - extracted:
        footage.annotations.pop(name, None)
    if footage.broken and not footage.features.keys() - footage.broken.keys() and not extracted:
        faults.add(InputError(f"{root} has no video that can be read. Replace them."))
    return footage


def _open_fold(
    streams: FoundStreams,
    number: int | None,
    annotations: Mapping[str, Annotation],
    footage: Footage | None,
    options: DataOptions,
    faults: Faults,
) -> Opened:
    if not streams.used:
        return Opened({}, dict(annotations), options.fps)
    found = [
        (
            StreamSpec(name=stream.name, is_video=stream.is_video, fps=stream.fps),
            _read_files(stream, number, footage, options, faults),
        )
        for stream in streams.used
    ]
    video_fps = footage.extraction.sample_fps if footage else None
    return open_together(
        found, annotations, options, faults, video_fps=video_fps, videos=streams.videos
    )


def _read_files(
    stream: StreamFiles,
    number: int | None,
    footage: Footage | None,
    options: DataOptions,
    faults: Faults,
) -> Files:
    files, probed = {}, footage.videos if footage else {}
    may_be_poses = options.poses not in (None, NO_POSES) and not stream.is_video
    for name, path in stream.for_fold(number).items():
        if footage and name in footage.broken and (is_video(path) or not stream.is_video):
            continue
        with faults.collect(name):
            if not is_video(path):
                files[name] = read_feature_file(path, may_lack_values=may_be_poses)
                files[name].features.extraction = stream.recorded
            elif footage and path in probed:
                files[name] = FeatureFile(VideoFeatures(probed[path], footage.extraction))
    return files


def check_values(features: Sequence[tuple[str, Features]], faults: Faults) -> int | None:
    """Read every value of each recording's features, but extract none. Give their usual width."""
    widths = Counter(own.width for _, own in features if not own.videos)
    usual = max(widths, key=widths.__getitem__, default=None)
    for name, own in features:
        with faults.collect(name):
            if not own.videos:
                check_same_width(own, usual or 0)
            if not isinstance(own, VideoFeatures):
                own.check()
    return usual


def check_same_width(features: Features, width: int) -> None:
    if features.width != width:
        raise InputError(
            f"{features.name} has features {features.width} wide, but the other "
            f"recordings' are {width} wide. Make them all with one extractor."
        )
    check_width(features.name, width)


def _explain_lack(
    annotation: Annotation, name: str, known: Collection[str], streams: FoundStreams
) -> InputError:
    hint = suggest_spelling(name, known)
    if all(stream.name.startswith("videos") for stream in streams.used):
        return InputError(
            f"{annotation.path} has no video: nothing in videos/ is named {name}{hint}. Add it, or "
            "remove the labels."
        )
    return InputError(
        f"{annotation.path} has no features: nothing in features/ is named {name}{hint}. Add it, "
        "or remove the recording."
    )


# --- A dataset folder's annotations and tags, by recording, checked against its mapping.


def read_labels(
    paths: Collection[Path], known: Collection[str], options: DataOptions, faults: Faults
) -> tuple[dict[str, Annotation], set[str]]:
    """The annotations by id, and the ids of those that can't be read."""
    found = labels_by_id(paths, known, options.fps, faults, options.reading)
    read = {labels.file.path for labels in found.values()}
    unreadable = {file_id(path) for path in paths if path not in read} & faults.blamed
    annotations, strays = {}, defaultdict(list)
    for name, labels in found.items():
        if known and name not in known and labels.shares_file:
            strays[labels.file.path].append(name)
            continue
        unreadable.add(name)
        for fault in labels.file.faults(labels.entry):
            faults.add(InputError(fault), name)
        if labels.entry.faults:
            continue
        with faults.collect(name):
            is_known = name in known
            annotations[name] = labels.annotation(
                options.reading, ends_later=is_known, has_clock=is_known
            )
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


def find_unmapped_labels(
    annotation: Annotation, classes: Collection[str], mapping: Path, options: DataOptions
) -> Iterator[InputError]:
    assert annotation.path is not None
    for label in annotation.labels:
        if label not in classes and label != options.gap_label:
            yield InputError(
                f"{annotation.path}{_line_with(annotation.path, label)}: the label {label!r} is "
                f"not in {mapping}{suggest_spelling(label, classes)}. Correct it, or add it there."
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
    lengths = {
        features[name].name: (
            features[name].n_frames,
            round(a.timeline.duration * (options.fps or 1)),
        )
        for name, a in annotations.items()
        if a.per_frame and name in features
    }
    shape = next((f.stored_shape for f in features.values() if f.name in [*lengths][:1]), (0, 0))
    if mismatch := explain_shared_mismatch(lengths, shape, options.fps):
        faults.add(mismatch)
    recordings = {}
    for name in ids:
        annotation = annotations.get(name)
        own_tags = [*tags.get(name, ()), *(annotation.tags if annotation else ())]
        if annotation is not None and not annotation.timeline:
            annotation = None  # with no segment, nobody has said where the pauses are
        if annotation is None and name not in features:
            continue
        recording = None
        if not ((unmatched or mismatch) and faults.listing):
            with faults.collect(name):
                recording = Recording(
                    name, features.get(name), labels=annotation, tags=own_tags, fps=options.fps
                )
        if recording is None and not options.skip_bad:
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
    labelled = sum(segment.duration for segment in with_holes(annotation.timeline, recording.holes))
    return 1 - (labelled + sum(end - start for start, end in recording.holes)) / whole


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
