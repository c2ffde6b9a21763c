"""What `actline stats` does: the statistics of timelines, as a document, a table or a page."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from actline.analysis.inputs import Sources, Timelines, read_timelines
from actline.analysis.statistics import Document, compute_statistics
from actline.drawing import Palette, Swatch, format_length
from actline.errors import InputError, format_count, format_list, log
from actline.files import StrPath, user_path
from actline.formats.saving import write_table
from actline.reports import charts
from actline.reports.page import (
    Figure,
    Gain,
    Page,
    Section,
    Table,
    Tile,
    Time,
    Value,
    Verdict,
    choose_output,
    write_page,
)
from actline.reports.viewer import Viewer
from actline.timeline import rate_needed

_COLUMNS = ("recording", "start", "end", "duration", "label")
_MOST_DRAWN = 60  # rows of a figure; the tables have them all
_LONGEST_ORDER = 25  # steps
_MEASURES = {"duration": "whole recording", "idle": "idle time", "cycle": "cycle"}


def stats(
    inputs: Sources,
    output: StrPath | None = None,
    *,
    by: str | None = None,
    person: str | None = None,
    cycle: str | None = None,
    data: StrPath | None = None,
    playable: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Say how long steps take, in which orders they come, and how groups differ.

    This is `actline stats`, and it needs no PyTorch.

    Args:
        inputs: A dataset's folder, an annotation file, a folder of those, a `Dataset`, a
            `Timeline` or a dict of timelines by id; or a list of any of them.
        output: A .csv file, which gets a row for each segment, or an .html page.
        by: The column of recordings.csv whose values are compared, or "group" for what `groups`
            takes from each id.
        person: The column that names the person, who is the unit of the intervals. By default it
            is one named "person" or the like, or else the group.
        cycle: The step that starts each cycle of repetitive work. By default it is found.
        data: The dataset that the inputs belong to, for its options, metadata and videos.
        playable: Whether to make copies, beside the page, of videos that browsers can't play.
        **options: How to read the files, as for `Dataset.open`: `fps`, `background`, `groups`,
            `track`, `overlaps` and `points`.

    Returns:
        What `--json` prints: `steps`, `idle`, `cycles`, `transitions`, `orders`, `outliers`,
        `comparison` and `recordings`, with times in `unit`.

    Example:
        >>> from actline import Segment, Timeline
        >>> [cut] = stats(Timeline([Segment(0, 2, "cut"), Segment(4, 8, "cut")]))["steps"]
        >>> cut["count"], cut["mean"], cut["share"]
        (2, 3.0, 0.75)
    """
    path = None if output is None else user_path(output)
    kind = choose_output(path, (".csv", ".html"), playable=playable)
    if person is not None and by is None:
        raise InputError("`person` is the unit of a comparison. Add `by`, or leave it out.")
    timelines = read_timelines(inputs, options, data=data)
    document = compute_statistics(timelines, by=by, person=person, cycle=cycle)
    if path is not None:
        timelines.check_spared_by(path)
        if kind == ".csv":
            _write_segments(timelines, document, path)
        else:
            write_page(_StatsPage(timelines, document).build(), path, playable=playable)
        log.info("Wrote %s to %s", format_count(len(timelines.recordings), "recording"), path)
    return document


def _write_segments(timelines: Timelines, document: Document, path: Path) -> None:
    if timelines.in_frames:
        raise rate_needed(f"Writing seconds to {path}")
    metadata = [one["metadata"] for one in document["recordings"]]
    columns = [*dict.fromkeys(name for own in metadata for name in own)]
    header = [*_COLUMNS, *(f"recording_{c}" if c.lower() in _COLUMNS else c for c in columns)]
    rows = []
    for one, own in zip(timelines.recordings, metadata, strict=True):
        # As text, a negative number would be marked as a formula.
        cells = [own.get(name, "") for name in columns]
        facts = [float(cell) if re.fullmatch(r"-\d+\.\d+", cell) else cell for cell in cells]
        rows += [[one.id, s.start, s.end, s.duration, s.label, *facts] for s in one.timeline]
    write_table(path, header, rows)


def name_measure(measure: Document) -> str:
    """Give the words for what a comparison measures."""
    return measure["label"] or _MEASURES[measure["measure"]]


def _is_clear(difference: Document | None) -> bool:
    if difference is None or difference["low"] is None:
        return False
    return not difference["low"] <= 0 <= difference["high"]


class _StatsPage:
    def __init__(self, timelines: Timelines, document: Document) -> None:
        self._timelines, self._document = timelines, document
        self._steps: Sequence[Document] = document["steps"]
        self._palette = Palette(timelines.labels, timelines.options.background)
        self._unit = "frames" if timelines.in_frames else "s"

    def build(self) -> Page:
        sections = [*self._compare(), self._durations(), self._process(), self._outliers()]
        sections.append(self._recordings())
        n_recordings = format_count(len(self._timelines.recordings), "recording")
        subtitle = f"{n_recordings}, with {format_count(len(self._steps), 'kind')} of step"
        title = f"Statistics of {self._timelines.name}"
        return Page(title, subtitle, self._summarise(), sections, first="Summary")

    def _length(self, time: float) -> str:
        return format_length(time, in_frames=self._timelines.in_frames)

    def _summarise(self) -> Verdict:
        document, steps, n = self._document, self._steps, len(self._timelines.recordings)
        longest = max(steps, key=lambda step: step["total"])
        mean = self._length(document["duration"] / n)
        headline = (
            f"{f'A recording lasts {mean} on average' if n > 1 else f'It lasts {mean}'}, and "
            f"“{longest['label']}” takes the most time: {longest['share']:.0%} of it."
        )
        points = [*self._describe_differences()]
        if common := [step for step in steps if step["count"] >= 5 and step["p25"] < step["p75"]]:
            uneven = max(common, key=lambda step: step["p75"] - step["p25"])
            low, high = (self._length(uneven[key]) for key in ("p25", "p75"))
            points.append(f"“{uneven['label']}” varies most: half take from {low} to {high}.")
        if (order := document["orders"][0])["recordings"] > 1:
            points.append(f"{order['recordings']:,} of {n:,} recordings share the commonest order.")
        elif n > 1:
            points.append("No two recordings have their steps in the same order.")
        tiles = [
            Tile("Recordings", f"{self._length(document['duration'])} in all", f"{n:,}"),
            Tile("Steps done", "pauses aside", f"{sum(step['count'] for step in steps):,}"),
            Tile("Idle", "of the time is in no step", f"{document['idle']['share']:.0%}"),
            Tile("Outliers", "unusually long or short steps", f"{len(document['outliers']):,}"),
        ]
        if cycles := document["cycles"]:
            usual, count = self._length(cycles["median"]), format_count(cycles["count"], "cycle")
            points.append(f"The work repeats: “{cycles['step']}” usually comes every {usual}.")
            tiles.insert(2, Tile("Cycle time", f"the median of {count}", usual))
        return Verdict("plain", "Summary", headline, points, tiles)

    def _describe_differences(self) -> Iterator[str]:
        if (comparison := self._document["comparison"]) is None:
            return
        differences = [
            (name_measure(measure), group["difference"])
            for measure in comparison["measures"]
            for group in measure["groups"]
            if group["difference"] and group["difference"]["low"] is not None
        ]
        clear = [f"“{name}”" for name, difference in differences if _is_clear(difference)]
        if not differences:
            yield f"By {comparison['by']}, there are too few people or groups for any interval."
            return
        found = f", in {format_list(dict.fromkeys(clear), 3)}" if clear else ""
        yield (
            f"By {comparison['by']}, {len(clear):,} of {len(differences):,} differences from "
            f"“{comparison['groups'][0]['name']}” are clear{found}. One in 20 would be by chance."
        )

    def _compare(self) -> Iterator[Section]:
        if (comparison := self._document["comparison"]) is None:
            return
        by, person, groups = comparison["by"], comparison["person"], comparison["groups"]
        colours = {group["name"]: charts.series_colour(i) for i, group in enumerate(groups)}
        rows: list[list[Value]] = []
        drawn: list[tuple[bool, charts.Ranges]] = []
        for measure in comparison["measures"]:
            name, ranges = name_measure(measure), []
            for group in measure["groups"]:
                gap, keys = group["difference"] or {}, ("mean", "low", "high")
                gaps = [None if gap.get(key) is None else Gain(gap[key]) for key in keys]
                times = [None if group[key] is None else Time(group[key]) for key in keys]
                clear = "clear" if _is_clear(group["difference"]) else ""
                rows.append([name, group["name"], group["n"], *times, *gaps, clear])
                ends = [group["mean"] if group[k] is None else max(group[k], 0) for k in keys[1:]]
                tip = f"{name}, {group['name']}: {self._length(group['mean'])} (n = {group['n']})"
                swatch = Swatch(colours[group["name"]])
                ranges.append(charts.Range(ends[0], group["mean"], ends[1], swatch, tip))
            drawn.append((measure["label"] is not None, (name, ranges)))

        parts: list[Figure | Table] = []
        for is_step, title in ((False, "Whole recordings"), (True, "Each step")):
            own = [row for kind, row in drawn if kind == is_step]
            most = max(2 * _MOST_DRAWN // len(groups), 3)
            caption = "Means, with 95% intervals." + " The table has the rest." * (len(own) > most)
            if len(groups) > charts.N_SERIES:  # too many to tell by colour, so each gets a row
                title, caption = f"The whole recording, by {by}", "Means, with 95% intervals."
                named = zip(comparison["measures"][0]["groups"], own[0][1], strict=False)
                own = [
                    (g["name"], [r._replace(swatch=Swatch(charts.series_colour(0)))])
                    for g, r in named
                ]
                canvas = charts.ranges(own[:_MOST_DRAWN], f"time ({self._unit})")
                parts.append(Figure("groups", title, caption, canvas))
                break
            if own:
                canvas = charts.ranges(own[:most], f"time ({self._unit})")
                canvas.legend([(name, Swatch(colour)) for name, colour in colours.items()], 8)
                parts.append(
                    Figure("groups-steps" if is_step else "groups", title, caption, canvas)
                )
        header = ["time of", by, "n", f"mean ({self._unit})", "low", "high"]
        header += ["difference", "its low", "its high", "it is"]
        caption = (
            f"Differences are from “{groups[0]['name']}”. A clear one's interval excludes zero."
        )
        parts.append(Table("groups", "Means and differences", caption, header, rows))
        unit = f"{person} counts once, by their own mean" if person else "recording counts once"
        yield Section(f"By {by}", f"Each {unit}, and n is their number.", parts)

    def _durations(self) -> Section:
        steps = self._steps
        longest = {s["label"] for s in sorted(steps, key=lambda s: -s["total"])[:_MOST_DRAWN]}
        boxes, shares = [], []
        for step in (step for step in steps if step["label"] in longest):
            label, swatch = step["label"], self._palette[step["label"]]
            tip = f"{label}: usually {self._length(step['median'])}, in {step['count']:,} times"
            low, *box, high = (step[key] for key in ("min", "p25", "p75", "max"))
            boxes.append((label, [charts.Range(low, step["median"], high, swatch, tip, box)]))
            share, tip = 100 * step["share"], f"{label}: {step['share']:.1%} of the time"
            shares.append((label, [charts.Range(0, share, share, swatch, tip, (0, share))]))
        some = f" These {_MOST_DRAWN} take the most time." if len(steps) > _MOST_DRAWN else ""
        caption = "A box holds the middle half, with the median. Its line runs from least to most."
        canvas = charts.ranges(boxes, f"duration ({self._unit})")
        parts: list[Figure | Table] = [Figure("durations", "Duration", caption + some, canvas)]
        caption = f"{self._document['idle']['share']:.1%} of the time is idle.{some}"
        canvas = charts.ranges(shares, "share of all time (%)")
        parts.append(Figure("shares", "Share of the time", caption, canvas))

        keys = ("mean", "sd", "min", "median", "max", "first")
        rows: list[list[Value]] = [
            [s["label"], s["count"], s["recordings"], *_times(s, keys), 100 * s["share"]]
            for s in steps
        ]
        header = ["step", "times", "recordings", "mean", "s.d.", "least", "median", "most"]
        header += ["first at", "% of time"]
        caption = f"In {self._timelines.unit}. “First at” is the median time of its first start."
        parts.append(Table("steps", "Steps", caption, header, rows))
        return Section("Durations", "The steps are in the order in which they usually come.", parts)

    def _process(self) -> Section:
        transitions, parts = self._document["transitions"], list[Figure | Table]()
        if transitions:
            common = {s["label"] for s in sorted(self._steps, key=lambda s: -s["count"])[:30]}
            nodes = [(s["label"], s["count"]) for s in self._steps if s["label"] in common]
            edges = [
                (one["from"], one["to"], one["count"])
                for one in transitions
                if {one["from"], one["to"]} <= common
            ][:50]
            # In a crowded map, the rarest arrows would only hide the others.
            edges = edges[:20] + [edge for edge in edges[20:] if 10 * edge[2] >= edges[0][2]]
            caption = "Arrows on the right skip ahead, and those on the left go back."
            if len(edges) < len(transitions):
                caption += f" These are the {len(edges)} commonest of {len(transitions):,}."
            canvas = charts.process_map(nodes, edges, self._palette)
            parts.append(Figure("process", "Map of the process", caption, canvas))
            rows: list[list[Value]] = [
                [one["from"], one["to"], one["count"], 100 * one["share"]] for one in transitions
            ]
            header, caption = ["from", "to", "times", "%"], "The share is of all that leave a step."
            parts.append(Table("transitions", "Transitions", caption, header, rows))
        orders = self._document["orders"]
        if orders[0]["recordings"] > 1:
            rows = [[_format_order(o["steps"]), o["recordings"], 100 * o["share"]] for o in orders]
            header, caption = ["order", "recordings", "%"], "An immediate repeat counts once."
            parts.append(Table("orders", "Common orders", caption, header, rows, is_wide=True))
        if cycles := self._document["cycles"]:
            timed = [
                (i, one) for i, one in enumerate(self._document["recordings"]) if one["cycles"]
            ]
            rows = [
                [one["id"], number, Time(time)]
                for _, one in timed
                for number, time in enumerate(one["cycles"], 1)
            ]
            links = []
            for index, _ in timed:
                timeline = self._timelines.recordings[index].timeline
                starts = [step.start for step in timeline if step.label == cycles["step"]]
                links += [(index, a, b) for a, b in itertools.pairwise(starts)]
            caption = f"From one start of “{cycles['step']}” to the next. Click one to see it."
            header = ["recording", "cycle", f"time ({self._unit})"]
            parts.append(Table("cycles", "Cycles", caption, header, rows, links))
        return Section("Process", "Which step follows which, whatever pause lies between.", parts)

    def _outliers(self) -> Section:
        outliers = self._document["outliers"]
        place = {one.id: index for index, one in enumerate(self._timelines.recordings)}
        rows: list[list[Value]] = [
            [
                o["recording"],
                o["label"],
                *map(Time, (o["start"], o["end"] - o["start"], o["ratio"])),
            ]
            for o in outliers
        ]
        header = ["recording", "step", f"start ({self._unit})", f"duration ({self._unit})"]
        links = [(place[o["recording"]], o["start"], o["end"]) for o in outliers]
        caption = "The furthest from the median come first. Click one to see it, and its video."
        table = Table("outliers", "Outliers", caption, [*header, "× the median"], rows, links)
        lead = "Steps that took unusually long, or were unusually quick."
        return Section("Outliers", lead, [table] if rows else [])

    def _recordings(self) -> Section:
        viewer, described = Viewer(self._palette), self._document["recordings"]
        flags: dict[str, list[tuple[float, str]]] = {one["id"]: [] for one in described}
        for outlier in self._document["outliers"]:
            text = f"{outlier['ratio']:.2g} times its median"
            flags[outlier["recording"]].append((outlier["start"], text))
        by = (self._document["comparison"] or {}).get("by")
        for one, own in zip(self._timelines.recordings, described, strict=True):
            facts = [f"{by} {own['metadata'][by]}"] if own["metadata"].get(by) else []
            viewer.add_timeline(one, [*facts, format_count(own["steps"], "step")], flags[one.id])
        orders = {
            "most outliers first": [-len(own) for own in flags.values()],
            "longest first": [-one["duration"] for one in described],
            "shortest first": [one["duration"] for one in described],
        }
        return Section("Timelines", "A mark shows an outlier.", timelines=viewer.document(orders))


def _format_order(steps: Sequence[str]) -> str:
    rest = [f"{len(steps) - _LONGEST_ORDER:,} more"] if len(steps) > _LONGEST_ORDER else []
    return " → ".join([*steps[:_LONGEST_ORDER], *rest])


def _times(step: Document, keys: Sequence[str]) -> list[Value]:
    return [None if step[key] is None else Time(step[key]) for key in keys]
