"""Tables of labelled frame ranges for many recordings: forecasts, and a recogniser's output."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from actline.errors import InputError
from actline.files import read_text, write_text
from actline.formats.source import open_sources
from actline.formats.table import Row, format_table, has_columns, read_rows


class Span(NamedTuple):
    """A label over the frames [start, end), counted from the recording's start."""

    start: int
    end: int
    label: str


Cell = tuple[float, float]  # the observed and the predicted fraction
Forecasts = Mapping[Cell, Mapping[str, Sequence[Span]]]

_RECORDING = {"recording": ["recording", "video"]}
_SPAN = {name: [name] for name in ("start_frame", "end_frame", "label")}
_FORECAST = _RECORDING | {"observe": ["observe"], "predict": ["predict"]} | _SPAN
_FRAMES = ("start_frame", "end_frame")


def read_spans(path: Path) -> dict[str, list[Span]]:
    """`video,start_frame,end_frame,label`, by recording."""
    return _by_recording(read_rows(path, read_text(path), _RECORDING | _SPAN, _FRAMES))


def is_forecast_table(path: Path) -> bool:
    """Forecasts on a clock are refused, since they would pass for a table of segments."""
    text = open_sources(path, None)[0].text
    if has_columns(text, {name: [name] for name in ("recording", "at", "start", "probability")}):
        raise InputError(
            f"{path} holds forecasts made on a clock, and only those made at fractions of a "
            "recording (forecasts.csv) can be scored from a file. Its run's results.json has "
            "the scores, and `actline evaluate RUN DATA --length-unknown` makes them again."
        )
    return has_columns(text, {name: _FORECAST[name] for name in ("observe", "predict")})


def read_forecasts(path: Path) -> Forecasts:
    by_cell = defaultdict(list)
    for row in read_rows(path, read_text(path), _FORECAST, ("observe", "predict", *_FRAMES)):
        observe, predict = row.number("observe"), row.number("predict")
        if not (observe > 0 and predict > 0 and observe + predict <= 1 + 1e-9):
            raise row.error(
                f"observe {observe:g} and predict {predict:g} don't fit in one recording. "
                "Give fractions of its length, such as 0.2 and 0.5."
            )
        by_cell[observe, predict].append(row)
    return {cell: _by_recording(rows) for cell, rows in sorted(by_cell.items())}


def write_forecasts(path: Path, forecasts: Forecasts) -> None:
    rows = (
        (recording, *cell, *span)
        for cell, by_recording in forecasts.items()
        for recording, spans in by_recording.items()
        for span in spans
    )
    write_text(path, format_table(list(_FORECAST), rows))


def _by_recording(rows: Sequence[Row]) -> dict[str, list[Span]]:
    found = defaultdict(list)
    for row in rows:
        span = Span(row.frame("start_frame"), row.frame("end_frame"), row.text("label"))
        if span.end < span.start:
            raise row.error(f"it ends at frame {span.end}, before its start. Fix one of the two.")
        if span.end > span.start:
            found[row.text("recording")].append((span, row))
    for spans in found.values():
        spans.sort(key=lambda pair: pair[0])
        for (before, earlier), (after, row) in itertools.pairwise(spans):
            if after.start < before.end:
                raise row.error(
                    f"frame {after.start} is also labelled on line {earlier.line}. "
                    "Give each frame one label; end_frame is the first frame after a step."
                )
    return {name: [span for span, _ in spans] for name, spans in found.items()}
