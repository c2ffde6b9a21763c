"""The page that `score` writes: where two labellings of the same recordings differ."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from actline.drawing import Palette, format_length
from actline.errors import format_count
from actline.metrics.counts import ratio
from actline.reports import charts
from actline.reports.page import Figure, Page, Section, Table, Tile, Time, Value, Verdict
from actline.reports.viewer import Viewer
from actline.run_folder import spans_of
from actline.timeline import Indices, runs

_NO_LABEL = "(no label)"
_MOST_ROWS = 10_000


class Compared(NamedTuple):
    id: str
    truth: Indices
    predicted: Indices
    video: Path | None


class _Stretch(NamedTuple):
    """Frames that have one label on each side, and those differ."""

    recording: int
    start: int
    end: int
    label: str
    other: str
    is_boundary: bool  # both sides make the same change of step, at different times


@dataclass(frozen=True)
class Disagreements:
    names: tuple[str, str]  # of the truth and of the other side
    recordings: Sequence[Compared]
    classes: Sequence[str]
    background: Collection[str]
    fps: float | None
    scores: Mapping[str, Any]

    def page(self) -> Page:
        stretches = sorted(self._find_stretches(), key=lambda one: one.start - one.end)
        sections = [
            Section(
                "Timelines",
                "The first labelling, above the second. Red marks where they differ.",
                timelines=self._viewer(),
            ),
            Section(
                "Disagreements",
                "At a boundary both have the same two steps, and change at different times.",
                [*self._tabulate(stretches)],
            ),
            Section("Steps", "Precision and recall take the first as the truth.", [*self._steps()]),
        ]
        subtitle = f"{self.names[0]} (first) against {self.names[1]} (second)"
        return Page("Where two labellings differ", subtitle, self._verdict(stretches), sections)

    def _find_stretches(self) -> Iterator[_Stretch]:
        names, width = [*self.classes, _NO_LABEL], len(self.classes) + 1
        for index, one in enumerate(self.recordings):
            codes, starts, ends = runs(one.truth * width + one.predicted + 1)
            pairs = [(code // width, code % width - 1) for code in codes.tolist()]
            for place, (a, b) in enumerate(pairs):
                if a >= 0 and a != b:
                    around = {*pairs[max(place - 1, 0) : place], *pairs[place + 1 : place + 2]}
                    span, is_boundary = (int(starts[place]), int(ends[place])), {(a, a), (b, b)}
                    yield _Stretch(index, *span, names[a], names[b], around == is_boundary)

    def _length(self, n_frames: int) -> str:
        return format_length(n_frames / (self.fps or 1), in_frames=self.fps is None)

    def _time(self, frame: int) -> Value:
        return frame if self.fps is None else Time(frame / self.fps)

    def _verdict(self, stretches: Sequence[_Stretch]) -> Verdict:
        scores, kappa = self.scores, self.scores["kappa"]
        kappa_text = "undefined" if kappa is None else f"{kappa:.2f}".replace("-", "−")
        headline = f"They agree {scores['accuracy']:.1f}% of the time. Kappa is {kappa_text}."
        points = ["Cohen's kappa is 1 for full agreement, and 0 for what chance would give."]
        if total := sum(one.end - one.start for one in stretches):
            at_boundaries = sum(one.end - one.start for one in stretches if one.is_boundary)
            worst = scores["confusions"][0]
            points += [
                f"They differ for {self._length(total)}, and {at_boundaries / total:.0%} of that "
                "is only about when a step changes.",
                f"Most often the first has “{worst['label']}” where the second has "
                f"“{worst['predicted'] or _NO_LABEL}”: for {self._length(worst['frames'])}.",
            ]
        points.append(f"Compare only scores with this signature: {scores['signature']}")
        tiles = [
            Tile("Beyond chance", "Cohen's kappa", kappa_text),
            Tile("Time labelled alike", "accuracy", f"{scores['accuracy']:.1f}"),
            Tile("Order of the steps", "edit", f"{scores['edit']:.1f}"),
            Tile("Whole steps in common", "F1@50", f"{scores['f1']['50']:.1f}"),
        ]
        return Verdict(
            "plain", format_count(len(self.recordings), "recording"), headline, points, tiles
        )

    def _viewer(self) -> dict[str, Any]:
        viewer, agreements = Viewer(Palette(self.classes, self.background), "first"), []
        for name, truth, predicted, video in self.recordings:
            n_scored = int((truth >= 0).sum())
            agreements.append(((truth == predicted) & (truth >= 0)).sum() / max(n_scored, 1))
            viewer.add(
                name,
                [f"agreement {agreements[-1]:.0%}"] if n_scored else [],
                rate=self.fps,
                end=max(len(truth), 1),
                video=video,
                truth=spans_of(truth, self.classes),
                tracks=[viewer.track("second", spans_of(predicted, self.classes))],
            )
        return viewer.document({"least agreement first": agreements})

    def _tabulate(self, stretches: Sequence[_Stretch]) -> Iterator[Table]:
        shown, unit = stretches[:_MOST_ROWS], "frames" if self.fps is None else "s"
        rows: list[list[Value]] = [
            [
                self.recordings[one.recording].id,
                *map(self._time, (one.start, one.end, one.end - one.start)),
                *(one.label, one.other, "boundary" if one.is_boundary else "label"),
            ]
            for one in shown
        ]
        times = (f"{name} ({unit})" for name in ("start", "end", "length"))
        header = ["recording", *times, "first", "second", "kind"]
        caption = "The longest come first. Click one to see it."
        caption += f" {len(stretches) - len(shown):,} more are left out." * (
            len(stretches) > _MOST_ROWS
        )
        if rows:
            links = [(one.recording, one.start, one.end) for one in shown]
            yield Table("disagreements", "Disagreements", caption, header, rows, links)

    def _steps(self) -> Iterator[Figure | Table]:
        classes = self.scores["classes"]
        rows: list[list[Value]] = [
            [
                c["label"],
                *map(self._time, (c["frames"], c["predicted_frames"])),
                c["precision"],
                c["recall"],
            ]
            for c in classes
        ]
        header = ["step", "in the first", "in the second", "precision", "recall"]
        caption = f"Times are in {'frames' if self.fps is None else 'seconds'}."
        yield Table("classes", "Each step", caption, header, rows)

        place = {c["label"]: index for index, c in enumerate(classes)}
        percent = np.diag([c["recall"] or 0.0 for c in classes])
        for pair in self.scores["confusions"]:
            if pair["predicted"] is not None:
                i, j = place[pair["label"]], place[pair["predicted"]]
                percent[i, j] = ratio(100 * pair["frames"], classes[i]["frames"])
        canvas = charts.heat(percent, [*place], [*place], ("first", "second"), most=100)
        caption = "Each row shows what the second has during one step of the first."
        yield Figure("confusion", "Confusion", caption, canvas)
