"""Reads a dataset folder: features/, groundTruth/ or annotations/, tags.csv, mapping, splits/."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from actline.data.features import Features
from actline.data.folds import Fold, id_of, read_splits
from actline.data.lengths import report_early_ends
from actline.data.mapping import read_mapping
from actline.data.options import DataOptions
from actline.data.orientation import orient
from actline.data.recording import Recording
from actline.errors import InputError, counted, listed, notice, suggestion
from actline.files import read_text, visible_files
from actline.formats import read_annotation
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.tags_csv import read_tags
from actline.timeline import Tag, rate_needed

LABEL_FOLDERS = ("groundTruth", "annotations")


@dataclass(frozen=True)
class Contents:
    recordings: list[Recording]
    classes: tuple[str, ...] | None  # None without a mapping
    folds: dict[int, Fold] | None  # None without split files


def read_folder(root: Path, options: DataOptions) -> Contents:
    label_files = find_label_files(root)
    feature_sets = _find_feature_sets(root / "features")
    ids = sorted({*label_files, *(name for files in feature_sets.values() for name in files)})
    if not label_files and not feature_sets:
        raise InputError(
            f"{root} is not a dataset: it has no files in groundTruth/, annotations/ or features/."
            " Give the folder that holds those."
        )

    mapping = root / "mapping.txt"
    classes = read_mapping(mapping) if mapping.exists() else None
    annotations = {name: read_annotation(path, options.fps) for name, path in label_files.items()}
    if classes is not None:
        for annotation in annotations.values():
            _check_labels(annotation, classes, mapping, options)
    tags = _read_tags(root / "tags.csv", set(ids), classes, options)

    by_feature_set = {
        number: _recordings(ids, files, annotations, tags, options)
        for number, files in (feature_sets or {None: {}}).items()
    }
    first = next(iter(by_feature_set.values()))
    _report_trimming(first.values())
    report_early_ends(
        {
            str(a.path): (round(a.timeline.duration * first[name]._rate), first[name].n_frames)
            for name, a in annotations.items()
            if a.timeline and not a.per_frame
        }
    )

    folds = {}
    splits = read_splits(root / "splits", set(ids)) if (root / "splits").is_dir() else {}
    for number, sides in splits.items():
        own = by_feature_set.get(number, by_feature_set.get(None))
        if own is None:
            raise InputError(
                f"{root / 'features' / f'split{number}'} is missing. The other folds have their "
                "own features, and those were fitted on this fold's test recordings."
            )
        # Beside weak labels, a recording with none is ordinary; elsewhere its file was lost.
        for name in sides[1] if tags else (*sides[0], *sides[1]):
            if name not in annotations and name not in tags:
                raise InputError(
                    f"{root}: fold {number} lists {name}, but its label file is missing from "
                    f"{' or '.join(f'{folder}/' for folder in LABEL_FOLDERS)}. "
                    "Add it, or take the recording off the list."
                )
        folds[number] = Fold(*(tuple(own[n] for n in side if n in own) for side in sides))
    _report_unlisted(first.values(), splits)
    return Contents(list(first.values()), classes, folds or None)


def find_label_files(root: Path) -> dict[str, Path]:
    folders = [root / name for name in LABEL_FOLDERS if (root / name).is_dir()]
    return files_by_id(path for folder in folders for path in visible_files(folder))


def files_by_id(paths: Iterable[Path]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in paths:
        if path.stem.upper() in ("README", "LICENSE", "LICENCE"):
            continue
        # Prediction files often have no extension, and their ids may hold dots.
        has_extension = re.fullmatch(r"\.[A-Za-z][A-Za-z0-9]{1,5}", path.suffix)
        name = unicodedata.normalize("NFC", path.stem if has_extension else path.name)
        if name in files:
            raise InputError(f"{files[name]} and {path} are both for {name}. Keep one of them.")
        files[name] = path
    return files


def _find_feature_sets(folder: Path) -> dict[int | None, dict[str, Path]]:
    """The files that all folds share, under None, and those of each fold that has its own."""
    if not folder.is_dir():
        return {}
    own = {int(p.name[5:]): p for p in folder.iterdir() if re.fullmatch(r"split\d+", p.name)}
    sets: dict[int | None, dict[str, Path]] = {}
    for number, place in [(None, folder), *sorted(own.items())]:
        if files := files_by_id(p for p in visible_files(place) if p.suffix.lower() == ".npy"):
            sets[number] = files
    return sets


def _recordings(
    ids: Iterable[str],
    feature_files: Mapping[str, Path],
    annotations: Mapping[str, Annotation],
    tags: Mapping[str, list[Tag]],
    options: DataOptions,
) -> dict[str, Recording]:
    features = {name: Features(path) for name, path in feature_files.items()}
    if features:
        rate = options.fps or UNSTATED_FPS
        orient(features, {n: round(a.timeline.duration * rate) for n, a in annotations.items()})
    recordings = {}
    for name in ids:
        annotation = annotations.get(name)
        own_tags = [*tags.get(name, ()), *(annotation.tags if annotation else ())]
        if annotation is not None and not annotation.timeline:
            annotation = None  # with no segment, nobody has said where the pauses are
        if annotation is None and name not in features:
            continue
        recording = Recording(
            name,
            features.get(name),
            labels=annotation,
            tags=own_tags,
            fps=options.fps,
        )
        if options.gap_label is not None and annotation and not annotation.per_frame:
            recording = recording._with_gaps_labelled(options.gap_label)
        recordings[name] = recording
    return recordings


def _check_labels(
    annotation: Annotation, classes: Collection[str], mapping: Path, options: DataOptions
) -> None:
    assert annotation.path is not None
    for label in (*annotation.timeline.labels, *(tag.label for tag in annotation.tags)):
        if label not in classes and label != options.gap_label:
            raise InputError(
                f"{annotation.path}{_line_with(annotation.path, label)}: the label {label!r} is "
                f"not in {mapping}{suggestion(label, classes)}. Correct it, or add it there."
            )


def _line_with(path: Path, label: str) -> str:
    cell = re.compile(rf"""(^|[,;|\t])\s*["']*{re.escape(label)}"?\s*($|[,;|\t])""")
    lines = enumerate(read_text(path).split("\n"), 1)
    return next((f", line {number}" for number, line in lines if cell.search(line)), "")


def _read_tags(
    path: Path, ids: Collection[str], classes: Collection[str] | None, options: DataOptions
) -> dict[str, list[Tag]]:
    tags = defaultdict(list)
    for written, tag, row in read_tags(path) if path.exists() else ():
        if options.fps is None:
            raise rate_needed(f"{path} is in seconds, so matching it to frames")
        name = id_of(written, ids)
        if name is None:
            raise row.error(
                f"the dataset has no recording {written!r}{suggestion(written, ids)}. "
                "Correct the name, or delete the row."
            )
        if classes is not None and tag.label not in classes:
            raise row.error(
                f"the label {tag.label!r} is not in mapping.txt{suggestion(tag.label, classes)}. "
                "Correct it, or add it there."
            )
        tags[name].append(tag)
    return dict(tags)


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
    unlisted = [r.id for r in recordings if r.is_labelled and r.id not in in_a_fold]
    if splits and unlisted:
        notice(
            f"No split file lists {counted(len(unlisted), 'labelled recording')} "
            f"({listed(unlisted, 3)}), so no fold uses them."
        )
