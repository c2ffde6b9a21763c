"""A dataset folder's feature files: those that all folds share, and each fold's own."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from actline.data.faults import Faults
from actline.data.feature_files import check_columns, feature_files, open_features, report_missing
from actline.data.features import Features
from actline.data.label_files import file_id, labels_by_id
from actline.data.options import DataOptions
from actline.data.orientation import orient
from actline.errors import notice
from actline.files import visible_files
from actline.formats.annotation import UNSTATED_FPS, Annotation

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
