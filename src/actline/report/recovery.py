"""For a fold with no `timelines.json`: the same, from its predictions and its dataset."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import read_text
from actline.formats.frame_spans import Span, read_forecasts
from actline.formats.table import read_rows
from actline.report.tally import Cell, Tally, labels_in
from actline.runs.folder import CLOCK_FORECASTS, FORECASTS, PREDICTIONS
from actline.runs.outcomes import Cut, Outcome, chances_of, cuts_to_draw, scored_fps, spans_of
from actline.timeline import Timeline, frame_at


class Recovery:
    """Opens each dataset once, however many runs and folds need it."""

    def __init__(self) -> None:
        self._opened: dict[str, dict[str, Recording]] = {}

    def outcomes(
        self,
        folder: Path,
        data: Path,
        options: Mapping[str, Any],
        fps: float | None,
        cells: Sequence[Cell],
        scores: Mapping[str, float],
    ) -> list[Outcome]:
        """With the truth only if the dataset is there and still gives the fold's scores."""
        bare = _said(folder, fps)
        recordings = self._recordings(data, options) if bare else {}
        if not bare or any(one.id not in recordings for one in bare):
            return bare
        whole = [_with_truth(one, recordings[one.id]) for one in bare]
        if not cells and any(a.n_frames != b.n_frames for a, b in zip(bare, whole, strict=True)):
            return bare
        again = Tally(whole, sorted(labels_in(whole)), options["background"], cells).scores(None)
        gaps = [abs(again[key] - scores[key]) for key in again.keys() & scores.keys()]
        return whole if max(gaps, default=1) < 1e-6 else bare

    def _recordings(self, data: Path, options: Mapping[str, Any]) -> dict[str, Recording]:
        stated = {field.name: options.get(field.name) for field in dataclasses.fields(DataOptions)}
        if (key := repr((data, stated))) not in self._opened:
            try:
                self._opened[key] = {one.id: one for one in Dataset.open(data, **stated)}
            except InputError:  # the page says that the truth is missing, and how to give it
                self._opened[key] = {}
        return self._opened[key]


def _with_truth(outcome: Outcome, recording: Recording) -> Outcome:
    own = recording._label_frames if outcome.predicted else None
    if own is None:
        timeline, rate, fps = recording._timeline or Timeline(), recording._rate, recording.fps
    else:
        timeline, rate, fps = own.timeline, own.rate, scored_fps(recording)
    labels = timeline.to_indices(rate, timeline.labels)
    truth = spans_of(labels, timeline.labels)
    return dataclasses.replace(outcome, fps=fps, n_frames=len(labels), truth=truth)


def _said(folder: Path, fps: float | None) -> list[Outcome]:
    if (folder / FORECASTS).exists():
        cuts = _at_fractions(folder / FORECASTS)
    elif (folder / CLOCK_FORECASTS).exists() and fps:
        cuts = _on_a_clock(folder / CLOCK_FORECASTS, fps)
    else:
        return [_segmented(path, fps) for path in (folder / PREDICTIONS).glob("*.txt")]
    return [
        Outcome(name, fps, max(cut.spans[-1].end for cut in own), None, cuts=own)
        for name, own in cuts.items()
    ]


def _segmented(path: Path, fps: float | None) -> Outcome:
    spans, start = [], 0
    for label, lines in itertools.groupby(read_text(path).removesuffix("\n").split("\n")):
        spans.append(Span(start, start := start + len(list(lines)), label))
    return Outcome(path.stem, fps, start, None, spans)


def _at_fractions(path: Path) -> dict[str, list[Cut]]:
    furthest = {observe: found for (observe, _), found in read_forecasts(path).items()}
    cuts: dict[str, list[Cut]] = {}
    for observe, by_recording in furthest.items():
        for name, spans in by_recording.items():
            cuts.setdefault(name, []).append(Cut(spans[0].start, spans, observe))
    return cuts


def _on_a_clock(path: Path, fps: float) -> dict[str, list[Cut]]:
    times = ("at", "start", "end")
    columns = {name: [name] for name in ("recording", *times, "label", "probability")}
    found: dict[str, dict[int, list[tuple[Span, float | None]]]] = {}
    for row in read_rows(path, read_text(path), columns, times):
        at, start, end = (frame_at(row.number(name), fps) for name in times)
        chance = row.number("probability") if row.cells["probability"] else None
        pieces = found.setdefault(row.text("recording"), {}).setdefault(at, [])
        pieces.append((Span(start, end, row.text("label")), chance))
    cuts = {}
    for name, own in found.items():
        drawn = cuts_to_draw(len(own))
        cuts[name] = [
            Cut(at, [s for s, _ in pieces], chances=chances_of(pieces) if index in drawn else {})
            for index, (at, pieces) in enumerate(own.items())
        ]
    return cuts
