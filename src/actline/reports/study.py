"""The runs of one report, and the numbers that its parts share."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from actline.drawing import Palette
from actline.errors import InputError, format_list
from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.metrics.counts import Mask, Numbers, known_mean, tail_mask
from actline.metrics.tally import Outcome, Tally, labels_in
from actline.reports.measures import measures_for
from actline.reports.runs import Fold, Method, Run, common_folds, methods_of, read_run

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
            raise InputError(f"{data} is not a folder. Give `data` the dataset's folder.")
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
        pauses = sum(frames.get(label, 0) for label in first.background)
        self.background_share = pauses / max(sum(frames.values()), 1)
        # Saying "background" throughout would then get most of the frames right.
        self.is_mostly_background = self.background_share > 0.5 and not self.cells
        self.measures = [
            measure
            for measure in measures_for(self.cells, per_class_first=self.is_mostly_background)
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
                scores = self._add_head_and_tail(scores, self.persisting)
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
                "with `fold=N` or `fold='all'`, to the end."
            )
        if unscored:
            self.notes.append(
                f"Left out, having no scores: {format_list(r.name for r in unscored)}."
            )
        return [run for run in runs if run.folds]

    def _tail_by(self, train_frames: Mapping[str, int]) -> Mask | None:
        known = train_frames if any(train_frames.values()) else None
        return tail_mask(self.classes, known, self.first.tail)

    def _tally(self, fold: Fold, outcomes: Sequence[Outcome]) -> Tally:
        return Tally(outcomes, self.classes, self.first.background, fold.cells)

    def _row(self, method: Method) -> Row:
        scores = [
            self._add_head_and_tail([fold.scores for fold in self.folds_of(run)], self.tallies[run])
            for run in method.runs
        ]
        return Row(method.name, scores)

    def _add_head_and_tail(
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
            self.notes.append(
                f"Folds that not every run has are left out: {format_list(extra, 10)}."
            )
        elif len(self.runs) == 1 and self.first.unfinished:
            self.notes.append(
                f"Unfinished folds are left out: {format_list(self.first.unfinished)}."
            )


def as_persist(outcome: Outcome) -> Outcome:
    """With the baseline's forecasts in place of the model's."""
    cuts = [
        dataclasses.replace(c, spans=[Span(c.at, MAX_FRAMES, c.persist)] if c.persist else [])
        for c in outcome.cuts
    ]
    return dataclasses.replace(outcome, cuts=cuts)


# --- Paired bootstrap intervals over recordings, for each method's difference from the reference.


N_RESAMPLES = 2000
FEWEST_RECORDINGS = 5  # with fewer, resampling gives intervals that are far too narrow


class Difference(NamedTuple):
    """With the 95% interval, where there is one."""

    difference: float
    low: float | None = None
    high: float | None = None

    @property
    def sign(self) -> int:
        """1 or -1 where the whole interval lies to one side of zero; else 0."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)


Differences = Mapping[str, Mapping[str, Difference]]  # by method, then by score


def compute_differences(study: Study) -> Differences:
    reference, *others = study.rows
    resampled = _resample(study) if others else []
    found: dict[str, dict[str, Difference]] = {}
    for index, row in enumerate(others, 1):
        found[row.name] = own = {}
        for key in (measure.key for measure in study.measures):
            ours, theirs = row.mean(key), reference.mean(key)
            if ours is None or theirs is None:
                continue
            own[key] = Difference(ours - theirs)
            if not (resampled and key in resampled[0]):
                continue
            if np.isfinite(gaps := resampled[index][key] - resampled[0][key]).any():
                own[key] = Difference(ours - theirs, *_interval(gaps, study))
    return found


def _interval(gaps: Numbers, study: Study) -> list[float]:
    """Widened as Student's t widens a normal one: of ten recordings, it would else hold 87%."""
    from scipy.special import ndtri, stdtrit

    freedom = sum(len(tally.frames) - 1 for tally in study.tallies[study.first])
    middle, *ends = np.nanpercentile(gaps, [50, 2.5, 97.5])
    widening = stdtrit(freedom, 0.975) / ndtri(0.975)
    return [round(float(middle + widening * (end - middle)), 9) for end in ends]


def _resample(study: Study) -> list[dict[str, Numbers]]:
    """Each method's mean over folds and runs. Every run is given the same draws of each fold."""
    by_fold = [len(fold.outcomes) for fold in study.folds_of(study.first)]
    # A fold of one recording is the same in every draw, and so would count as certain.
    if sum(by_fold) < FEWEST_RECORDINGS or min(by_fold) < 2:
        return []
    rng = np.random.default_rng(0)
    # One fewer than a fold has: drawing n of n understates the variance by (n - 1) / n.
    draws = [rng.multinomial(n - 1, np.full(n, 1 / n), N_RESAMPLES).astype(float) for n in by_fold]
    means = []
    for method in study.methods:
        found: dict[str, list[Numbers]] = {}
        for run in method.runs:
            folds = zip(study.tallies[run], draws, study.tails.values(), strict=True)
            for tally, weights, is_tail in folds:
                for key, values in tally.resample(weights, is_tail).items():
                    found.setdefault(key, []).append(values)
        means.append({key: known_mean(np.array(values), 0) for key, values in found.items()})
    return means
