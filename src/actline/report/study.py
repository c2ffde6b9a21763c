"""The runs of one report, and the numbers that its parts share."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from actline.drawing.palette import Palette
from actline.errors import InputError, listed
from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.metrics.groups import tail_mask
from actline.report.comparable import common_folds
from actline.report.measures import measures_for
from actline.report.methods import Method, methods_of
from actline.report.run import Fold, Run, read_run
from actline.report.tally import Mask, Numbers, Tally, known_mean, labels_in
from actline.runs.outcomes import Outcome

_MOST_DETAILED = 4  # the methods that get figures of their own


class Row(NamedTuple):
    """A method or a baseline in a table."""

    name: str
    scores: Sequence[Sequence[Mapping[str, float]]]  # by run, then by fold
    is_baseline: bool = False

    def values(self, key: str) -> Numbers:
        """(runs, folds), NaN where there is none."""
        return np.array([[fold.get(key, np.nan) for fold in run] for run in self.scores])

    def mean(self, key: str) -> float | None:
        mean = float(known_mean(self.values(key)))
        return None if np.isnan(mean) else mean


class Study:
    """The first method is the reference, against which the others are measured."""

    def __init__(self, paths: Sequence[Path], data: Path | None) -> None:
        if data is not None and not data.is_dir():
            raise InputError(f"{data} is not a folder. Give --data the dataset's folder.")
        self.notes: list[str] = []
        distinct = {path.resolve(): path for path in paths}
        self.runs = self._usable([read_run(path, data) for path in distinct.values()])
        self.first = first = self.runs[0]
        self.folds = common_folds(self.runs)
        self.methods = methods_of(self.runs)
        self.detailed = self.methods[:_MOST_DETAILED]
        self.cells = list(dict.fromkeys(c for fold in self.folds_of(first) for c in fold.cells))
        self.signature = " and ".join(dict.fromkeys(f.signature for f in self.folds_of(first)))

        labels = labels_in(one for run in self.runs for one in self.outcomes_of(run))
        self.palette = Palette(first.train_frames, first.background)
        self.palette.add(labels)
        frames, tail = first.train_frames, first.tail or ()
        self.classes = sorted(labels | set(frames), key=lambda c: (c in tail, -frames.get(c, 0), c))
        self.is_tail = self._tail_by(frames)
        self.tails = {n: self._tail_by(first.folds[n].train_frames) for n in self.folds}
        self.tallies: dict[Run, list[Tally]] = {
            run: [self._tally(fold, fold.outcomes) for fold in self.folds_of(run)]
            for run in self.runs
        }

        self.rows = [self._row(method) for method in self.methods]
        self.measures = [
            measure
            for measure in measures_for(self.cells)
            if any(row.mean(measure.key) is not None for row in self.rows)
        ]
        self._note_gaps()

    def folds_of(self, run: Run) -> list[Fold]:
        return [run.folds[number] for number in self.folds]

    def outcomes_of(self, run: Run) -> list[Outcome]:
        return [one for fold in self.folds_of(run) for one in fold.outcomes]

    def tallies_of(self, method: Method) -> list[Tally]:
        return [tally for run in method.runs for tally in self.tallies[run]]

    def whose(self, method: Method) -> tuple[str, str]:
        """What to add to a part's file name and title, where several methods each have one."""
        if len(self.methods) == 1:
            return "", ""
        return f"-{self.methods.index(method) + 1}", f": {method.name}"

    def class_accuracy(self, method: Method) -> Numbers:
        """(C,): the mean over folds and runs."""
        return known_mean(np.array([t.class_accuracy() for t in self.tallies_of(method)]), 0)

    def confusion(self, method: Method) -> Numbers:
        return np.sum([tally.confusion for tally in self.tallies_of(method)], axis=0)

    @functools.cached_property
    def persisting(self) -> list[Tally] | None:
        """The first run's baseline in each fold, if it forecasts."""
        if not self.cells:
            return None
        folds = self.folds_of(self.first)
        return [self._tally(fold, [as_persist(one) for one in fold.outcomes]) for fold in folds]

    @functools.cached_property
    def baselines(self) -> list[Row]:
        """The reference's first. Methods that are shown different inputs have different ones."""
        if not self.folds:
            return []
        distinct: list[tuple[Method, str, list[Mapping[str, float]]]] = []
        for method in self.methods:
            folds = self.folds_of(method.runs[0])
            scores = [fold.baseline for fold in folds]
            if all(scores != other for _, _, other in distinct):
                distinct.append((method, folds[0].baseline_name, scores))
        rows = []
        for method, name, scores in distinct:
            if method is self.methods[0]:
                scores = self._completed(scores, self.persisting)
            whose = f" (for {method.name})" if sum(d[1] == name for d in distinct) > 1 else ""
            rows.append(Row(f"baseline: {name}{whose}", [scores], is_baseline=True))
        return rows

    def _usable(self, runs: Sequence[Run]) -> list[Run]:
        if len(runs) == 1:
            if runs[0].model is None and not runs[0].folds:
                raise InputError(
                    f"{runs[0].path} has no trained model yet. Run its training command again to "
                    "finish it."
                )
            return list(runs)
        unscored = [run for run in runs if not run.folds]
        if len(unscored) == len(runs):
            raise InputError(
                "None of these runs has a scored fold, so there is nothing to compare. Train each "
                "with --fold N or --fold all, to the end."
            )
        if unscored:
            self.notes.append(f"Left out, having no scores: {listed(r.name for r in unscored)}.")
        return [run for run in runs if run.folds]

    def _tail_by(self, train_frames: Mapping[str, int]) -> Mask | None:
        known = train_frames if any(train_frames.values()) else None
        return tail_mask(self.classes, known, self.first.tail)

    def _tally(self, fold: Fold, outcomes: Sequence[Outcome]) -> Tally:
        return Tally(outcomes, self.classes, self.first.background, fold.cells)

    def _row(self, method: Method) -> Row:
        scores = [
            self._completed([fold.scores for fold in self.folds_of(run)], self.tallies[run])
            for run in method.runs
        ]
        return Row(method.name, scores)

    def _completed(
        self, stored: Sequence[Mapping[str, float]], tallies: Sequence[Tally] | None
    ) -> list[Mapping[str, float]]:
        """With the reference's head and tail, which a run trained on other data may not share."""
        if tallies is None:
            return list(stored)
        completed: list[Mapping[str, float]] = []
        for scores, tally, is_tail in zip(stored, tallies, self.tails.values(), strict=True):
            again = tally.scores(is_tail).items()
            completed.append({**scores, **{k: v for k, v in again if k[:5] in ("head.", "tail.")}})
        return completed

    def _note_gaps(self) -> None:
        if extra := sorted({n for run in self.runs for n in run.folds} - set(self.folds)):
            self.notes.append(f"Folds that not every run has are left out: {listed(extra, 10)}.")
        elif len(self.runs) == 1 and self.first.unfinished:
            self.notes.append(f"Unfinished folds are left out: {listed(self.first.unfinished)}.")


def as_persist(outcome: Outcome) -> Outcome:
    """With the baseline's forecasts in place of the model's."""
    cuts = [
        dataclasses.replace(c, spans=[Span(c.at, MAX_FRAMES, c.persist)] if c.persist else [])
        for c in outcome.cuts
    ]
    return dataclasses.replace(outcome, cuts=cuts)
