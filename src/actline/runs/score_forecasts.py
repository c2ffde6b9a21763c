"""Scores forecasts that are given as frame ranges."""

from collections.abc import Mapping, Sequence

import numpy as np

from actline.formats.frame_spans import Forecasts, Span
from actline.metrics.anticipation import anticipation_scores, mean_over_classes, window
from actline.metrics.segmentation import Scores
from actline.timeline import UNLABELLED, Indices


def score_forecasts(
    truth: Mapping[str, Indices],
    classes: Sequence[str],
    forecasts: Forecasts,
    *,
    covered_only: bool = False,
) -> Scores:
    """`truth` holds whole recordings, as indices into `classes`."""
    position = {name: index for index, name in enumerate(classes)}
    cells = {}
    for (observe, predict), by_recording in forecasts.items():
        frames = [
            _frames(by_recording.get(name, ()), *window(len(labels), observe, predict), position)
            for name, labels in truth.items()
        ]
        cells[observe, predict] = mean_over_classes(
            list(truth.values()),
            frames,
            observe=observe,
            predict=predict,
            covered_only=covered_only,
        )
    return anticipation_scores(cells, covered_only=covered_only)


def _frames(spans: Sequence[Span], start: int, end: int, position: Mapping[str, int]) -> Indices:
    frames = np.full(end - start, UNLABELLED)
    for span in spans:
        taken = slice(max(span.start - start, 0), max(span.end - start, 0))
        frames[taken] = position.get(span.label, len(position))  # unknown is wrong, not missing
    return frames
