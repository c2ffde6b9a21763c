"""The page about new recordings, which have no truth: what was found, and what to check."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from actline.analysis.inputs import Labelled
from actline.analysis.procedure import UNSURE, Checked, Procedure
from actline.drawing import Palette, format_length
from actline.errors import format_count
from actline.reports import charts
from actline.reports.check_report import describe_findings, list_flags, tabulate_findings
from actline.reports.page import Figure, Page, Section, Table, Tile, Value, Verdict
from actline.reports.viewer import Viewer
from actline.timeline import Segment

_MOST_TO_CHECK = 100


@dataclass(frozen=True)
class Review:
    model: str
    recordings: Sequence[Labelled]
    classes: Sequence[str]
    background: Collection[str]
    procedure: Procedure | None  # that of the model's training timelines, if it keeps them

    @property
    def in_frames(self) -> bool:
        return self.recordings[0].in_frames

    @functools.cached_property
    def _checked(self) -> list[Checked]:
        if self.procedure is None:
            return [Checked("", [], [])] * len(self.recordings)
        return [self.procedure.check(one.timeline) for one in self.recordings]

    def page(self) -> Page:
        palette = Palette(self.classes, self.background)
        sections = [
            Section(
                "Timelines",
                "A mark above a step means a departure from the procedure. The bar beneath it is "
                "taller the less sure the model is.",
                timelines=self._viewer(palette),
            ),
            Section(
                "To check",
                "Where the model, or the work, most likely went wrong. Click a row to see it.",
                [*tabulate_findings(self.recordings, self._checked), self._least_confident()],
            ),
            Section("Time in each step", "As the model labelled it.", [*self._time_spent(palette)]),
        ]
        one, *more = self.recordings
        title = f"Steps in {format_count(len(self.recordings), 'recording') if more else one.id}"
        return Page(title, f"Labelled by the model {self.model}", self._verdict(), sections)

    def _length(self, time: float) -> str:
        return format_length(time, in_frames=self.in_frames)

    @property
    def _unit(self) -> str:
        return "frames" if self.in_frames else "s"

    def _segments(self) -> list[tuple[int, Segment]]:
        return [(i, segment) for i, one in enumerate(self.recordings) for segment in one.timeline]

    def _times(self) -> dict[str, dict[int, list[float]]]:
        """The durations of each class's segments, by recording. The longest class comes first."""
        times: dict[str, dict[int, list[float]]] = {}
        for index, segment in self._segments():
            times.setdefault(segment.label, {}).setdefault(index, []).append(segment.duration)
        return dict(sorted(times.items(), key=lambda item: -sum(map(sum, item[1].values()))))

    def _verdict(self) -> Verdict:
        segments = [segment for _, segment in self._segments()]
        n_steps = sum(segment.label not in self.background for segment in segments)
        n_unsure = sum(_confidence(segment) < UNSURE for segment in segments)
        n_findings = sum(len(own.findings) for own in self._checked)
        total = sum(one.timeline.duration for one in self.recordings)
        times, points = self._times(), []
        for label in [label for label in times if label not in self.background][:1]:
            share = sum(map(sum, times[label].values())) / total
            points.append(f"“{label}” takes the most time: {share:.0%} of it.")
        if self.procedure is None:
            points.append(
                "The steps are not checked, since this model keeps no timelines from its training. "
                "Use `actline check` against its dataset."
            )
        else:
            points += describe_findings(self._checked)
            points += [] if n_findings else ["Nothing clearly departs from the procedure."]
        points.append("These are a model's labels. Check the least confident first.")
        tiles = [
            Tile("Recordings", f"{self._length(total)} in all", f"{len(self.recordings):,}"),
            Tile("Steps found", "pauses aside", f"{n_steps:,}"),
            Tile("Unsure", f"segments under {UNSURE:.0%} confidence", f"{n_unsure:,}"),
        ]
        if self.procedure is not None:
            tiles.append(Tile("Departures", "from the work in training", f"{n_findings:,}"))
        headline = (
            f"The model found {format_count(n_steps, 'step')} in "
            f"{format_count(len(self.recordings), 'recording')}, and is unsure of "
            f"{format_count(n_unsure, 'segment') if n_unsure else 'none'}."
        )
        if n_unsure or n_findings:
            return Verdict("mixed", "Some places need a look", headline, points, tiles)
        return Verdict("plain", "Nothing stands out", headline, points, tiles)

    def _viewer(self, palette: Palette) -> dict[str, object]:
        viewer, sureness = Viewer(palette), []
        for one, checked in zip(self.recordings, self._checked, strict=True):
            timeline, flags = one.timeline, list_flags(checked)
            sureness.append(sum(_confidence(s) * s.duration for s in timeline) / timeline.duration)
            facts = [f"confidence {sureness[-1]:.0%}"]
            facts += [format_count(len(flags), "departure")] if flags else []
            viewer.add_timeline(one, facts, flags)
        orders: dict[str, Sequence[float]] = {"least confident first": sureness}
        if any(counts := [-len(own.findings) for own in self._checked]):
            orders["most departures first"] = counts
        orders["longest first"] = [-one.timeline.duration for one in self.recordings]
        return viewer.document(orders)

    def _place(self, time: float) -> float:
        return round(time) if self.in_frames else float(time)

    def _least_confident(self) -> Table:
        least = sorted(self._segments(), key=lambda pair: _confidence(pair[1]))[:_MOST_TO_CHECK]
        rows: list[list[Value]] = [
            [
                self.recordings[i].id,
                s.label,
                *map(self._place, (s.start, s.end)),
                100 * _confidence(s),
            ]
            for i, s in least
        ]
        return Table(
            "least-confident",
            "Least confident segments",
            "Confidence ranks segments. It is not the chance of being right.",
            ["recording", "step", f"start ({self._unit})", f"end ({self._unit})", "confidence"],
            rows,
            [(index, segment.start, segment.end) for index, segment in least],
        )

    def _time_spent(self, palette: Palette) -> Iterator[Figure | Table]:
        bars, unit = [], self._unit
        summary: list[list[Value]] = []
        each: list[tuple[int, str, int, float]] = []
        for label, by_recording in self._times().items():
            totals = [sum(durations) for durations in by_recording.values()]
            usual, spread = median(totals), (min(totals), max(totals))
            among = format_count(len(totals), "recording")
            tip = f"{label}: usually {self._length(usual)}, in {among}"
            bars.append(charts.Column(label, usual, palette[label], tip, spread))
            summary.append([label, len(totals), *map(self._place, (usual, *spread, sum(totals)))])
            each += [(i, label, len(d), self._place(sum(d))) for i, d in by_recording.items()]
        caption = "The median over the recordings that have the step, with the least and the most."
        canvas = charts.columns(bars, f"time in a recording ({unit})")
        yield Figure("time-in-steps", "Time in each step", caption, canvas)
        header = ["step", "recordings", "median", "least", "most", "in all"]
        caption = f"In {'frames' if self.in_frames else 'seconds'}."
        yield Table("time-in-steps", "Across recordings", caption, header, summary)
        rows: list[list[Value]] = [
            [self.recordings[index].id, label, n, time] for index, label, n, time in sorted(each)
        ]
        header = ["recording", "step", "times", f"time ({unit})"]
        yield Table("time-by-recording", "In each recording", "", header, rows)


def _confidence(segment: Segment) -> float:
    return 1 if segment.confidence is None else segment.confidence
