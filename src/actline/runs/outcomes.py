"""What happened in each test recording beside what the model said: a fold's `timelines.json`.

It lets a run be reported on without its dataset, and without torch. Times are in frames.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actline.data.recording import Recording
from actline.files import read_versioned, write_text
from actline.formats.frame_spans import Span
from actline.limits import MAX_FRAMES
from actline.runs.damage import number, rate, reading, text, whole
from actline.timeline import Indices, runs

FORMAT_VERSION = 1
TIMELINES = "timelines.json"

_MOST_CUTS = 6


@dataclass(frozen=True)
class Cut:
    """One forecast, made at the frame `at`."""

    at: int
    spans: Sequence[Span]  # counted from the recording's start
    observe: float | None = None  # None on a clock
    persist: str | None = None  # the baseline's answer
    chances: Mapping[str, Sequence[int]] = field(default_factory=dict)  # percent, in each bin
    attending: Sequence[str] = ()  # the step that each row of its attention belongs to


@dataclass(frozen=True)
class Outcome:
    id: str
    fps: float | None
    n_frames: int
    truth: Sequence[Span]
    predicted: Sequence[Span] = ()
    cuts: Sequence[Cut] = ()


def spans_of(labels: Indices, classes: Sequence[str]) -> list[Span]:
    found = zip(*(part.tolist() for part in runs(labels)), strict=True)
    return [Span(start, end, classes[label]) for label, start, end in found if label >= 0]


def scored_fps(recording: Recording) -> float | None:
    """The rate of the frames that segmentation scores: groundTruth's mean, or the features'."""
    own = recording._label_frames
    return recording.fps if own is None else (len(own.middles) - 0.5) / float(own.middles[-1])


def cuts_to_draw(n_cuts: int) -> list[int]:
    """A few, evenly spread. Only these keep their chances, or a clock's would fill megabytes."""
    n_drawn = min(n_cuts, _MOST_CUTS)
    return [(2 * index + 1) * n_cuts // (2 * n_drawn) for index in range(n_drawn)]


def write_outcomes(folder: Path, outcomes: Sequence[Outcome]) -> None:
    places: dict[str, int] = {}

    def place(label: str) -> int:
        return places.setdefault(label, len(places))

    def rows(spans: Sequence[Span]) -> list[list[int]]:
        return [[start, end, place(label)] for start, end, label in spans]

    def of_cut(cut: Cut) -> dict[str, Any]:
        extras = {
            "observe": cut.observe,
            "persist": None if cut.persist is None else place(cut.persist),
            "chances": [[place(label), row] for label, row in cut.chances.items()] or None,
            "attending": [place(label) for label in cut.attending] or None,
        }
        kept = {name: value for name, value in extras.items() if value is not None}
        return {"at": cut.at, "predicted": rows(cut.spans), **kept}

    recordings = [
        {"id": one.id, "fps": one.fps, "frames": one.n_frames, "truth": rows(one.truth)}
        | ({"predicted": rows(one.predicted)} if one.predicted else {})
        | ({"cuts": [of_cut(cut) for cut in one.cuts]} if one.cuts else {})
        for one in outcomes
    ]
    document = {"format_version": FORMAT_VERSION, "labels": list(places), "recordings": recordings}
    write_text(folder / TIMELINES, json.dumps(document, separators=(",", ":")) + "\n")


def read_outcomes(folder: Path) -> list[Outcome]:
    document = read_versioned(folder / TIMELINES, FORMAT_VERSION)

    def label(place: int) -> str:
        return text(document["labels"][whole(place)])

    def frame(stored: int) -> int:
        return whole(stored, most=MAX_FRAMES)

    def spans(rows: Sequence[Sequence[int]]) -> list[Span]:
        return [Span(whole(start, most=end), frame(end), label(i)) for start, end, i in rows]

    def cut(stored: Mapping[str, Any]) -> Cut:
        chances = stored.get("chances", ())
        return Cut(
            frame(stored["at"]),
            spans(stored["predicted"]),
            number(stored["observe"], 0, 1) if "observe" in stored else None,
            label(stored["persist"]) if "persist" in stored else None,
            {label(place): [*map(whole, row)] for place, row in chances},
            [*map(label, stored.get("attending", ()))],
        )

    with reading(folder / TIMELINES):
        return [
            Outcome(
                text(one["id"]),
                rate(one["fps"]),
                whole(one["frames"], 1, MAX_FRAMES),
                spans(one["truth"]),
                spans(one.get("predicted", ())),
                [*map(cut, one.get("cuts", ()))],
            )
            for one in document["recordings"]
        ]
