"""Each test recording's counts, so that a fold can be scored again under any weighting of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.formats.frame_spans import Span
from actline.metrics.anticipation import window
from actline.metrics.counts import OVERLAPS, count
from actline.runs.damage import number
from actline.runs.outcomes import Outcome
from actline.runs.score_forecasts import frames_of_spans
from actline.timeline import frame_at

Numbers = NDArray[np.float64]
Mask = NDArray[np.bool_]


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


def cells_of(scores: Mapping[str, Any]) -> list[Cell]:
    cells = [Cell(cut, horizon) for cut, row in scores.get("moc", {}).items() for horizon in row]
    for key in (key for cell in cells for key in cell):
        number(float(key.removesuffix("s")), 0, 1e9 if cells[0].is_on_a_clock else 1)
    return cells


def labels_in(outcomes: Iterable[Outcome]) -> set[str]:
    labels: set[str] = set()
    for one in outcomes:
        labels.update(span.label for span in (*one.truth, *one.predicted))
        for cut in one.cuts:
            labels.update((span.label for span in cut.spans), cut.chances)
            labels.update([cut.persist] if cut.persist else ())
    return labels


def ratio(top: Any, bottom: Any) -> Numbers:
    """NaN where there is nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: Any, axis: int | None = None) -> Numbers:
    """As nanmean, without its warning where nothing is known."""
    return ratio(np.nansum(values, axis=axis), np.sum(~np.isnan(values), axis=axis))


class Tally:
    """N recordings, C classes, and K cells of MoC. Segmentation has no `cells`, and K = 1."""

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
        self.frames, self.correct = np.zeros((2, n, len(cells) or 1, n_classes))
        self.confusion = np.zeros((n_classes, n_classes))  # frames: true class, then predicted
        # Segmentation's own:
        self.true_segments, self.predicted_segments = np.zeros((2, n, n_classes))
        self.matched = np.zeros((n, len(OVERLAPS), n_classes))
        self.edit = np.full(n, np.nan)
        for index, outcome in enumerate(outcomes):
            if outcome.truth:
                (self._add_forecasts if cells else self._add_timeline)(index, outcome)

    def _add_timeline(self, index: int, outcome: Outcome) -> None:
        truth, predicted = (
            frames_of_spans(spans, 0, outcome.n_frames, self._place)
            for spans in (outcome.truth, outcome.predicted)
        )
        counts, (self.edit[index],) = count([(truth, predicted)], self._is_step, short_end=False)
        self.frames[index], self.correct[index] = counts.frames, counts.correct
        self.true_segments[index], self.matched[index] = counts.true_segments, counts.matched
        self.predicted_segments[index] = counts.predicted_segments
        np.add.at(self.confusion, (truth[truth >= 0], predicted[truth >= 0]), 1.0)

    def _add_forecasts(self, index: int, outcome: Outcome) -> None:
        true_starts, true_ends, true_labels = self._columns(outcome.truth)

        def overlaps(starts: Any, ends: Any) -> Any:
            """(stretches, true segments): the frames that each pair has in common."""
            last = np.minimum(ends[:, None], true_ends)
            return np.maximum(last - np.maximum(starts[:, None], true_starts), 0)

        for k, cell in enumerate(self._cells):
            if cell.is_on_a_clock:
                cuts, reach = outcome.cuts, max(frame_at(cell.reach, outcome.fps or 1), 1)
                windows = [(cut.at, cut.at + reach) for cut in cuts]
            else:
                cuts = [cut for cut in outcome.cuts if f"{cut.observe:g}" == cell.cut]
                observe = next((cut.observe for cut in cuts), None) or float(cell.cut)
                windows = [window(outcome.n_frames, observe, cell.reach)]
            scored = overlaps(*np.array(windows).reshape(-1, 2).T)
            np.add.at(self.frames[index, k], true_labels, scored.sum(axis=0))
            starts, ends, labels = self._columns([span for cut in cuts for span in cut.spans])
            limits = [end for cut, (_, end) in zip(cuts, windows, strict=False) for _ in cut.spans]
            shared = overlaps(starts, np.minimum(ends, limits))
            said, true = shared.nonzero()
            frames, is_right = shared[said, true], labels[said] == true_labels[true]
            np.add.at(self.correct[index, k], labels[said][is_right], frames[is_right])
            np.add.at(self.confusion, (true_labels[true], labels[said]), frames)

    def _columns(self, spans: Sequence[Span]) -> Any:
        rows = [(start, end, self._place[label]) for start, end, label in spans]
        return np.array(rows, dtype=np.int64).reshape(-1, 3).T

    def resampled(self, weights: Numbers, is_tail: Mask | None) -> dict[str, Numbers]:
        """The scores (B,), named as by `figures_of`, if recordings count `weights` (B, N)."""

        def summed(counts: Any) -> Numbers:
            return np.tensordot(weights, counts, axes=1)

        frames, correct = summed(self.frames), summed(self.correct)  # (B, K, C)
        recalls = 100 * ratio(correct, frames)
        groups = {} if is_tail is None else {"head.": ~is_tail, "tail.": is_tail}
        if self._cells:
            moc = known_mean(recalls, 2)
            scores = {cell.key: moc[:, k] for k, cell in enumerate(self._cells)}
            for name, members in groups.items():
                scores[f"{name}moc_mean"] = known_mean(known_mean(recalls[..., members], 2), 1)
            return scores | {"moc_mean": known_mean(moc, 1)}

        true, matched = summed(self.true_segments), summed(self.matched)
        segments = true + summed(self.predicted_segments)
        scores = {
            "accuracy": 100 * ratio(correct.sum(axis=(1, 2)), frames.sum(axis=(1, 2))),
            "edit": ratio(summed(np.nan_to_num(self.edit)), summed(~np.isnan(self.edit))),
        }
        groups["per_class."] = np.ones(len(self._place), dtype=bool)
        for name, members in groups.items():
            scores[f"{name}accuracy"] = known_mean(recalls[:, 0, members], 1)
        for i, overlap in enumerate(OVERLAPS):
            scores[f"f1.{overlap}"] = 200 * matched[:, i].sum(1) / np.maximum(segments.sum(1), 1)
            by_class = 200 * ratio(matched[:, i], np.where(true > 0, segments, 0))
            for name, members in groups.items():
                scores[f"{name}f1.{overlap}"] = known_mean(by_class[:, members], 1)
        return scores

    def scores(self, is_tail: Mask | None) -> dict[str, float]:
        found = self.resampled(np.ones((1, len(self.frames))), is_tail)
        return {key: float(value[0]) for key, value in found.items() if np.isfinite(value[0])}

    def class_accuracy(self) -> Numbers:
        """(C,): NaN for a class that the truth lacks."""
        return known_mean(100 * ratio(self.correct.sum(axis=0), self.frames.sum(axis=0)), 0)

    def class_f1(self) -> Numbers:
        """(C,), at the strictest overlap."""
        true = self.true_segments.sum(axis=0)
        segments = np.where(true > 0, true + self.predicted_segments.sum(axis=0), 0)
        return 200 * ratio(self.matched[:, -1].sum(axis=0), segments)

    def by_recording(self) -> dict[str, Numbers]:
        """(N,) under each name."""
        right = 100 * ratio(self.correct.sum(axis=(1, 2)), self.frames.sum(axis=(1, 2)))
        if self._cells:
            return {"accuracy": right}
        segments = (self.true_segments + self.predicted_segments).sum(axis=1)
        f1 = 200 * ratio(self.matched[:, -1].sum(axis=1), segments)
        return {"accuracy": right, "edit": self.edit, f"F1@{OVERLAPS[-1]}": f1}
