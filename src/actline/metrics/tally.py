"""Each test recording's counts, so that a fold can be scored again under any weighting of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from actline.formats.frame_spans import Span
from actline.metrics.anticipation import count_future_frames, frames_of_spans, window
from actline.metrics.counts import (
    OVERLAPS,
    Counts,
    Mask,
    Numbers,
    count_segmentation,
    known_mean,
    ratio,
)
from actline.timeline import Indices, frame_at


@dataclass(frozen=True)
class Cut:
    """One forecast, made at the frame `at`."""

    at: int
    spans: Sequence[Span]  # counted from the recording's start
    observe: float | None = None  # None on a clock
    persist: str | None = None  # the baseline's answer
    chances: Mapping[str, Sequence[int]] = field(default_factory=dict)  # percent, in each bin
    attending: Sequence[str] = ()  # the step that each row of its attention belongs to
    plan: Sequence[Span] = ()  # the likeliest, counted as `spans` are


@dataclass(frozen=True)
class Outcome:
    id: str
    fps: float | None
    n_frames: int
    truth: Sequence[Span]
    predicted: Sequence[Span] = ()
    cuts: Sequence[Cut] = ()


class Cell(NamedTuple):
    """Of MoC, as SCORES name it: ("0.2", "0.5"), or on a clock ("10s", "60s")."""

    cut: str
    horizon: str

    @property
    def key(self) -> str:
        return f"moc.{self.cut}.{self.horizon}"

    @property
    def is_on_a_clock(self) -> bool:
        return self.cut.endswith("s")

    @property
    def reach(self) -> float:
        """A fraction of the recording, or seconds."""
        return float(self.horizon.removesuffix("s"))


def labels_in(outcomes: Iterable[Outcome]) -> set[str]:
    labels: set[str] = set()
    for one in outcomes:
        labels.update(span.label for span in (*one.truth, *one.predicted))
        for cut in one.cuts:
            labels.update((span.label for span in (*cut.spans, *cut.plan)), cut.chances)
            labels.update([cut.persist] if cut.persist else ())
    return labels


class Tally:
    """The counts of N recordings and C classes. With `cells` of MoC it is of forecasts."""

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        classes: Sequence[str],
        background: Collection[str],
        cells: Sequence[Cell],
    ) -> None:
        n, n_classes = len(outcomes), len(classes)
        self._cells, self._place = cells, {name: index for index, name in enumerate(classes)}
        self._is_step = np.array([name not in background for name in classes], dtype=bool)
        # One for each cell, or for a segmentation just one.
        self.counts = [Counts.zeros(n, n_classes) for _ in range(len(cells) or 1)]
        self._edit = np.full(n, np.nan)
        self.confusion = np.zeros((n_classes, n_classes))  # frames: true class, then predicted
        for index, outcome in enumerate(outcomes):
            if outcome.truth:
                truth = frames_of_spans(outcome.truth, 0, outcome.n_frames, self._place)
                (self._add_forecasts if cells else self._add_timeline)(index, outcome, truth)

    @property
    def frames(self) -> Indices:
        """The true frames that were scored, (N, cells, C)."""
        return np.stack([counts.frames for counts in self.counts], axis=1)

    def _add_timeline(self, index: int, outcome: Outcome, truth: Indices) -> None:
        predicted = frames_of_spans(outcome.predicted, 0, outcome.n_frames, self._place)
        counts, (self._edit[index],) = count_segmentation(
            [(truth, predicted)], self._is_step, short_end=False
        )
        for name, own in vars(counts).items():
            getattr(self.counts[0], name)[index] = own[0]
        np.add.at(self.confusion, (truth[truth >= 0], predicted[truth >= 0]), 1.0)

    def _add_forecasts(self, index: int, outcome: Outcome, truth: Indices) -> None:
        for cell, counts in zip(self._cells, self.counts, strict=True):
            if cell.is_on_a_clock:
                reach = max(frame_at(cell.reach, outcome.fps or 1), 1)
                windows = [
                    (cut.spans, cut.at, min(cut.at + reach, len(truth)))
                    for cut in outcome.cuts
                    if cut.at < len(truth)
                ]
            else:
                cut = next((cut for cut in outcome.cuts if f"{cut.observe:g}" == cell.cut), None)
                observe = (cut and cut.observe) or float(cell.cut)
                windows = [(cut.spans if cut else (), *window(len(truth), observe, cell.reach))]
            futures = [truth[start:end] for _, start, end in windows]
            forecasts = [frames_of_spans(*own, self._place) for own in windows]
            confusion = count_future_frames(futures, forecasts, len(self._place))
            counts.frames[index], counts.correct[index] = (
                confusion.sum(axis=1),
                confusion.diagonal(),
            )
            self.confusion += confusion[:, :-1]

    def resample(self, weights: Numbers, is_tail: Mask | None) -> dict[str, Numbers]:
        """Give the flattened scores (B,) if the recordings count `weights` (B, N) times."""
        weighed = [counts.weigh(weights) for counts in self.counts]
        recalls = np.stack(
            [counts.compute_recalls() for counts in weighed], axis=1
        )  # (B, cells, C)
        groups = {} if is_tail is None else {"head.": ~is_tail, "tail.": is_tail}
        if self._cells:
            moc = known_mean(recalls, 2)
            scores = {cell.key: moc[:, k] for k, cell in enumerate(self._cells)}
            for name, members in groups.items():
                scores[f"{name}moc_mean"] = known_mean(known_mean(recalls[..., members], 2), 1)
            return scores | {"moc_mean": known_mean(moc, 1)}

        [counts] = weighed
        f1, class_f1 = counts.compute_f1(), counts.compute_class_f1()
        edit = ratio(weights @ np.nan_to_num(self._edit), weights @ ~np.isnan(self._edit))
        scores = {"accuracy": counts.compute_accuracy(), "edit": edit}
        groups["per_class."] = np.ones(len(self._place), dtype=bool)
        for name, members in groups.items():
            scores[f"{name}accuracy"] = known_mean(recalls[:, 0, members], 1)
        for i, overlap in enumerate(OVERLAPS):
            scores[f"f1.{overlap}"] = f1[:, i]
            for name, members in groups.items():
                scores[f"{name}f1.{overlap}"] = known_mean(class_f1[:, i, members], 1)
        return scores

    def scores(self, is_tail: Mask | None) -> dict[str, float]:
        found = self.resample(np.ones((1, len(self._edit))), is_tail)
        return {key: float(value[0]) for key, value in found.items() if np.isfinite(value[0])}

    def class_accuracy(self) -> Numbers:
        """(C,): NaN for a class that the truth lacks."""
        return known_mean(
            np.array([counts.pool().compute_recalls()[0] for counts in self.counts]), 0
        )

    def class_f1(self) -> Numbers:
        """(C,), at the strictest overlap."""
        return self.counts[0].pool().compute_class_f1()[0, -1]

    def by_recording(self) -> dict[str, Numbers]:
        """(N,) under each name."""
        if self._cells:
            correct = sum(counts.correct.sum(axis=1) for counts in self.counts)
            return {"accuracy": 100 * ratio(correct, self.frames.sum(axis=(1, 2)))}
        [counts] = self.counts
        has_segments = (counts.true_segments + counts.predicted_segments).any(axis=1)
        f1 = np.where(has_segments, counts.compute_f1()[:, -1], np.nan)
        return {"accuracy": counts.compute_accuracy(), "edit": self._edit, f"F1@{OVERLAPS[-1]}": f1}
