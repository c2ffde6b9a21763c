"""Checks that hold a dataset's parts against each other."""

from collections import Counter
from collections.abc import Iterable, Sequence

from actline.data.feature_files import check_width
from actline.data.features import Features
from actline.data.folder import Contents
from actline.data.folds import group_of
from actline.data.options import DataOptions
from actline.errors import InputError, listed, notice, suggestion
from actline.formats.labels import report_alike
from actline.timeline import BACKGROUND


def check_options(
    name: str, options: DataOptions, classes: Sequence[str], contents: Contents
) -> None:
    for label in options.tail or ():
        if label not in classes:
            raise InputError(
                f"--tail names {label!r}, which is no class of {name}"
                f"{suggestion(label, classes)}. Its classes: {listed(classes, 8)}."
            )
    for label in sorted(set(options.background) - {BACKGROUND, *classes}):
        notice(f"The background label {label!r} is not in use{suggestion(label, classes)}.")
    report_alike(classes)
    for number, fold in (contents.folds or {}).items() if options.groups else ():
        train, test = ({group_of(r.id, options.groups) for r in s} for s in (fold.train, fold.test))
        if both := sorted(train & test):
            notice(f"The split files of fold {number} put {listed(both)} on both sides.")
    if contents.classes and options.gap_label in classes[len(contents.classes) :]:
        notice(
            f"Stretches with no annotation are taken as {options.gap_label!r}, which "
            "mapping.txt doesn't list. If nobody labelled them, pass --gaps unlabelled."
        )


def commonest_width(files: Iterable[Features]) -> int:
    return Counter(features.width for features in files).most_common(1)[0][0]


def check_values(features: Features, width: int) -> None:
    """Reads every value. `width` is that of the dataset's other features."""
    if features.width != width:
        raise InputError(
            f"{features.name} has features {features.width} wide, but the other "
            f"recordings' are {width} wide. Make them all with one extractor."
        )
    check_width(features.name, width)
    features.check()
