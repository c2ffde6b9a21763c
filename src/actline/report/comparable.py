"""Refuses runs whose scores can't be set side by side."""

from collections.abc import Sequence

from actline.errors import InputError, listed
from actline.report.run import Fold, Run

_TASKS = {"segment": "a segmenter", "forecast": "a forecaster"}
_APART = "Make a report of each alone."


def common_folds(runs: Sequence[Run]) -> list[int]:
    """The folds that every run has scored, under one protocol and on the same recordings."""
    first, *others = runs
    for run in others:
        if run.task != first.task:
            raise InputError(
                f"{first.path} holds {_TASKS[first.task]} and {run.path} {_TASKS[run.task]}, whose "
                f"scores can't be compared. {_APART}"
            )
    folds = [number for number in first.folds if all(number in run.folds for run in others)]
    if others and not folds:
        have = (f"{run.path} has {listed(run.folds, 10)}" for run in runs)
        raise InputError(
            f"No fold was scored in every run ({listed(have, 4)}). "
            "Add one with the training command and --fold N."
        )
    for run in others:
        for number in folds:
            ours, theirs = first.folds[number], run.folds[number]
            if ours.signature != theirs.signature:
                raise InputError(
                    f"{first.path} and {run.path} were scored under different protocols "
                    f"({ours.signature} and {theirs.signature}), so their scores can't be "
                    f"compared. {_APART}"
                )
            if cause := _difference(ours, theirs):
                raise InputError(f"In fold {number}, {first.path} and {run.path} {cause}")
    return folds


def _difference(ours: Fold, theirs: Fold) -> str | None:
    """Features and training sets may differ, which is often the point. The test may not."""
    if [one.id for one in ours.outcomes] != [one.id for one in theirs.outcomes]:
        return f"were tested on different recordings, so their scores can't be compared. {_APART}"
    for a, b in zip(ours.outcomes, theirs.outcomes, strict=True):
        if a.truth != b.truth:
            return (
                f"were tested against different labels or rates (of {a.id}, for one), so their "
                f"scores can't be compared. {_APART}"
            )
    return None
