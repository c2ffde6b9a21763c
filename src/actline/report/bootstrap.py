"""Paired bootstrap intervals over recordings, for each method's difference from the reference."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from actline.report.study import Study
from actline.report.tally import Numbers, known_mean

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


def differences(study: Study) -> Differences:
    reference, *others = study.rows
    resampled = _resampled(study) if others else []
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


def _resampled(study: Study) -> list[dict[str, Numbers]]:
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
                for key, values in tally.resampled(weights, is_tail).items():
                    found.setdefault(key, []).append(values)
        means.append({key: known_mean(np.array(values), 0) for key, values in found.items()})
    return means
