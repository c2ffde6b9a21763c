"""What is kept of a fold's forecasts, for the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from actline.data.dataset import Dataset
from actline.forecast.outlook import Outlook
from actline.formats.frame_spans import Span
from actline.runs.outcomes import Cut, Outcome, cuts_to_draw, spans_of, write_outcomes


class Asked(NamedTuple):
    at: int
    observe: float | None
    outlook: Outlook
    persisting: Outlook


def keep_forecasts(folder: Path, test: Dataset, asked: Mapping[str, Sequence[Asked]]) -> None:
    """`asked` holds each recording's cuts, in order."""
    classes, outcomes = test.classes, []
    for recording in test:
        truth, own = recording._truth(classes), asked.get(recording.id, ())
        drawn = cuts_to_draw(len(own))
        cuts = [_cut(one, is_drawn=index in drawn) for index, one in enumerate(own)]
        spans = spans_of(truth, classes)
        outcomes.append(Outcome(recording.id, recording.fps, len(truth), spans, cuts=cuts))
    write_outcomes(folder, outcomes)


def _cut(asked: Asked, *, is_drawn: bool) -> Cut:
    at, observe, outlook, persisting = asked
    n_attending = 0 if outlook.attention is None else len(outlook.attention)
    return Cut(
        at,
        [Span(at + start, at + end, label) for start, end, label in outlook.spans],
        observe,
        next((span.label for span in persisting.spans), None),
        outlook.chances.in_bins() if is_drawn and outlook.chances else {},
        outlook.actions[1 : 1 + n_attending],
    )
