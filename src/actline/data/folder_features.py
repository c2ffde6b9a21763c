"""A dataset folder's feature files: those that all folds share, and each fold's own."""

import re
from collections.abc import Mapping
from pathlib import Path

from actline.data.faults import Faults
from actline.data.feature_files import check_columns, feature_files, open_features, report_missing
from actline.data.features import Features
from actline.data.options import DataOptions
from actline.data.orientation import orient
from actline.files import visible_files
from actline.formats.annotation import UNSTATED_FPS, Annotation


def find_feature_sets(folder: Path) -> dict[int | None, dict[str, Path]]:
    """The files that all folds share, under None, and those of each fold that has its own."""
    if not folder.is_dir():
        return {}
    own = {int(p.name[5:]): p for p in folder.iterdir() if re.fullmatch(r"split\d+", p.name)}
    sets: dict[int | None, dict[str, Path]] = {}
    for number, place in [(None, folder), *sorted(own.items())]:
        if files := feature_files(visible_files(place)):
            sets[number] = files
    return sets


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
