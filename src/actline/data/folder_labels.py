"""A dataset folder's annotations and tags, by recording, checked against its mapping."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from actline.data.faults import Faults
from actline.data.folds import id_of
from actline.data.label_files import file_id, labels_by_id
from actline.data.options import DataOptions
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.files import read_text
from actline.formats.annotation import DEFAULT_TRACK, Annotation
from actline.formats.boris_events import NO_SUBJECT
from actline.formats.tags_csv import read_tags
from actline.timeline import Tag, rate_needed


def read_labels(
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
            annotations[name] = labels.annotation(options.reading, ends_later=name in known)
            where = labels.file.where(labels.entry)
            for segment in annotations[name].timeline:
                _check_one_line(segment.label, segment.start, where)
            for tag in annotations[name].tags:
                _check_one_line(tag.label, tag.time, where)
    for path, names in strays.items():
        notice(
            f"{path}: left out {counted(len(names), 'recording')} ({listed(names, 3)}), since no "
            "file in videos/ or features/ has the name of the media or the recording."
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
        found = listed((f"{name!r} in {path}" for name, path in tracks.items()), 3)
        notice(
            f"The files use different tracks, and all are read as the same kind of label: {found}. "
            "Name those that are meant with --track."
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
            _check_one_line(tag.label, tag.time, f"{path}, {row.place}")
            tags[name].append(tag)
    return dict(tags)
