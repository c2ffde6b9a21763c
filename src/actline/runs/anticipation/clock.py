"""The users' protocol: cuts on a clock and horizons in seconds, so no length is given away."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError
from actline.files import write_text
from actline.forecast.forecaster import Forecaster
from actline.forecast.outlook import Outlook
from actline.formats.table import format_table
from actline.metrics.planning import UNKNOWN_END
from actline.runs.anticipation.clock_cuts import HORIZONS, ClockCut, clock_cuts, tick_for
from actline.runs.anticipation.clock_scores import clock_scores
from actline.runs.anticipation.kept import Asked, keep_forecasts
from actline.runs.anticipation.shown import baseline_name, shown
from actline.runs.folder import CLOCK_FORECASTS
from actline.timeline import frame_at
from actline.training.card import Card

_CUTS_PER_PASS = 16


def checked_clock(card: Card, test: Dataset) -> tuple[float, list[ClockCut]]:
    """The seconds between its cuts, and the cuts."""
    tick = tick_for(card, test)
    cuts = list(clock_cuts(test, tick))
    if not any((cut.future >= 0).any() for cut in cuts):
        raise InputError("No test recording has a label after the clock's first cut. Label more.")
    return tick, cuts


def score_on_a_clock(
    forecaster: Forecaster, test: Dataset, *, output: Path | None = None
) -> dict[str, Any]:
    """Beside persist, whose time remaining is that of the training recordings that ran as long."""
    card = forecaster._card
    (tick, cuts), outlooks, persisting = checked_clock(card, test), [], []
    usual = {frame: _usually_remaining(card, frame) for frame in {cut.frame for cut in cuts}}
    for recording, frames in _batches(cuts):
        n_frames = max(frame_at(HORIZONS[-1] * tick, recording._rate), 1)
        seen, for_persist = zip(*(shown(forecaster, recording, f) for f in frames), strict=True)
        outlooks += forecaster._outlooks(seen, None, n_frames)
        persisting += [
            Outlook.certain(labels.persisting(n_frames), remaining=usual[frame])
            for frame, labels in zip(frames, for_persist, strict=True)
        ]
    if output is not None:
        write_text(output / CLOCK_FORECASTS, _table(cuts, outlooks))
        asked: dict[str, list[Asked]] = {}
        for cut, *answers in zip(cuts, outlooks, persisting, strict=True):
            asked.setdefault(cut.recording.id, []).append(Asked(cut.frame, None, *answers))
        keep_forecasts(output, test, asked)
    return {
        "scores": clock_scores(cuts, outlooks, test, tick),
        "baseline_name": baseline_name(forecaster),
        "baseline": clock_scores(cuts, persisting, test, tick),
        "parameters": sum(p.numel() for p in forecaster.network.parameters()),
    }


def _batches(cuts: Sequence[ClockCut]) -> Iterator[tuple[Recording, list[int]]]:
    """Each is of one recording, so that not even rounding depends on which others are scored."""
    for recording, own in itertools.groupby(cuts, lambda cut: cut.recording):
        frames = [cut.frame for cut in own]
        for start in range(0, len(frames), _CUTS_PER_PASS):
            yield recording, frames[start : start + _CUTS_PER_PASS]


def _usually_remaining(card: Card, frame: int) -> list[float] | None:
    """Percentiles over the training recordings that ran as long, if any shows its work's end."""
    ends = {name: end for name, end in card.work_ends.items() if end != UNKNOWN_END}
    left = [max(end - frame, 0) for name, end in ends.items() if card.trained_on[name] > frame]
    return np.percentile(left or [0], [10, 50, 90]).tolist() if ends else None


def _table(cuts: Sequence[ClockCut], outlooks: Sequence[Outlook]) -> str:
    rows = (
        (
            cut.recording.id,
            *(round((cut.frame + n) / cut.recording._rate, 6) for n in (0, span.start, span.end)),
            span.label,
            "" if probability is None else round(probability, 4),
        )
        for cut, outlook in zip(cuts, outlooks, strict=True)
        for span, probability in zip(outlook.spans, outlook.probabilities, strict=True)
    )
    return format_table(["recording", "at", "start", "end", "label", "probability"], rows)
