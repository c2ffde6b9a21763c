"""The page about new recordings, which have no truth: what was found, and what to check."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from actline.drawing import Palette, time_text
from actline.errors import format_count
from actline.reports import charts
from actline.reports.page import Figure, Page, Section, Table, Tile, Value, Verdict
from actline.reports.viewer import Viewer
from actline.run_folder import changes
from actline.timeline import Segment, Timeline

_UNSURE = 0.5  # below it, the network itself thinks the label likelier wrong than right
_MOST_TO_CHECK = 100


class Segmented(NamedTuple):
    id: str
    timeline: Timeline
    video: Path | None


@dataclass(frozen=True)
class Review:
    model: str
    recordings: Sequence[Segmented]
    classes: Sequence[str]
    background: Collection[str]
    orders: Collection[tuple[str, str]] | None  # those seen in training, if known
    in_frames: bool

    def page(self, path: Path) -> Page:
        palette = Palette(self.classes, self.background)
        sections = [
            Section(
                "Timelines",
                "A mark above a step means an order never seen in training. The bar beneath it is "
                "taller the less sure the model is.",
                timelines=self._viewer(palette, path),
            ),
            Section(
                "To check",
                "Where the model, or the work, most likely went wrong. Click a row to see it.",
                [self._least_confident(), *self._unseen_table()],
            ),
            Section("Time in each step", "As the model labelled it.", [*self._time_spent(palette)]),
        ]
        one, *more = self.recordings
        title = f"Steps in {format_count(len(self.recordings), 'recording') if more else one.id}"
        return Page(title, f"Labelled by the model {self.model}", self._verdict(), sections)

    def _time(self, time: float) -> str:
        return time_text(time, in_frames=self.in_frames)

    def _length(self, time: float) -> str:
        return self._time(time) + (" frames" if self.in_frames else "")

    @property
    def _unit(self) -> str:
        return "frames" if self.in_frames else "s"

    def _segments(self) -> list[tuple[int, Segment]]:
        return [(i, segment) for i, one in enumerate(self.recordings) for segment in one.timeline]

    def _unseen(self, timeline: Timeline) -> list[tuple[Segment, Segment]]:
        if self.orders is None:
            return []
        found = changes(timeline, self.background)
        return [(a, b) for a, b in found if (a.label, b.label) not in self.orders]

    def _times(self) -> dict[str, dict[int, list[float]]]:
        """The durations of each class's segments, by recording. The longest class comes first."""
        times: dict[str, dict[int, list[float]]] = {}
        for index, segment in self._segments():
            times.setdefault(segment.label, {}).setdefault(index, []).append(segment.duration)
        return dict(sorted(times.items(), key=lambda item: -sum(map(sum, item[1].values()))))

    def _verdict(self) -> Verdict:
        segments = [segment for _, segment in self._segments()]
        n_steps = sum(segment.label not in self.background for segment in segments)
        n_unsure = sum(_confidence(segment) < _UNSURE for segment in segments)
        unseen = [self._unseen(one.timeline) for one in self.recordings]
        n_unseen, total = sum(map(len, unseen)), sum(o.timeline.duration for o in self.recordings)
        times, points = self._times(), []
        for label in [label for label in times if label not in self.background][:1]:
            share = sum(map(sum, times[label].values())) / total
            points.append(f"“{label}” takes the most time: {share:.0%} of it.")
        if self.orders is None:
            points.append(
                "The order of the steps is not checked, since this model comes without the orders "
                "that it saw in training. Give its run folder, which has them."
            )
        elif n_unseen:
            where = format_count(sum(map(bool, unseen)), "recording")
            points.append(
                f"In {where}, a step follows one that it never followed in training: either the "
                "work was done differently, or the model is wrong there."
            )
        else:
            points.append("Every step follows one that it also followed in training.")
        points.append("These are a model's labels. Check the least confident first.")
        tiles = [
            Tile("Recordings", f"{self._length(total)} in all", f"{len(self.recordings):,}"),
            Tile("Steps found", "pauses aside", f"{n_steps:,}"),
            Tile("Unsure", f"segments under {_UNSURE:.0%} confidence", f"{n_unsure:,}"),
        ]
        if self.orders is not None:
            tiles.append(Tile("New orders", "never seen in training", f"{n_unseen:,}"))
        headline = (
            f"The model found {format_count(n_steps, 'step')} in "
            f"{format_count(len(self.recordings), 'recording')}, and is unsure of "
            f"{format_count(n_unsure, 'segment') if n_unsure else 'none'}."
        )
        if n_unsure or n_unseen:
            return Verdict("mixed", "Some places need a look", headline, points, tiles)
        return Verdict("plain", "Nothing stands out", headline, points, tiles)

    def _viewer(self, palette: Palette, path: Path) -> dict[str, object]:
        viewer, sureness, n_unseen = Viewer(palette, path), [], []
        for name, timeline, video in self.recordings:
            steps = [(round(s.start, 3), round(s.end, 3), s.label) for s in timeline]
            flags = [
                (round(b.start, 3), f"{b.label} never followed {a.label} in training")
                for a, b in self._unseen(timeline)
            ]
            sureness.append(sum(_confidence(s) * s.duration for s in timeline) / timeline.duration)
            n_unseen.append(-len(flags))
            facts = [f"confidence {sureness[-1]:.0%}"]
            confidence = [round(100 * _confidence(segment)) for segment in timeline]
            viewer.add(
                name,
                facts + ([format_count(len(flags), "new order")] if flags else []),
                rate=None if self.in_frames else 1,
                end=round(timeline.duration, 3),
                video=video,
                tracks=[viewer.track("predicted", steps, confidence=confidence)],
                flags=flags,
            )
        orders: dict[str, Sequence[float]] = {"least confident first": sureness}
        orders |= {"most new orders first": n_unseen} if any(n_unseen) else {}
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

    def _unseen_table(self) -> Iterator[Table]:
        found = [
            (i, *p) for i, one in enumerate(self.recordings) for p in self._unseen(one.timeline)
        ]
        if found:
            yield Table(
                "unseen-orders",
                "Orders never seen in training",
                "Pauses between the two steps are ignored.",
                ["recording", "after", "came", f"at ({self._unit})"],
                [
                    [self.recordings[i].id, a.label, b.label, self._place(b.start)]
                    for i, a, b in found
                ],
                [(index, b.start, b.end) for index, _, b in found],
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
