"""Scores forecasts that are given as frame ranges."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from actline.formats.frame_spans import Forecasts, Span
from actline.metrics.anticipation import anticipation_scores, group_means, window, window_recalls
from actline.metrics.segmentation import Scores
from actline.timeline import UNLABELLED, Indices


def score_forecasts(
    truth: Mapping[str, Indices],
    classes: Sequence[str],
    forecasts: Forecasts,
    *,
    covered_only: bool = False,
    tail: Collection[str] | None = None,
) -> Scores:
    """`truth` holds whole recordings, as indices into `classes`."""
    position = {name: index for index, name in enumerate(classes)}
    recalls = {}
    for cell, by_recording in forecasts.items():
        frames = [
            frames_of_spans(by_recording.get(name, ()), *window(len(labels), *cell), position)
            for name, labels in truth.items()
        ]
        recalls[cell] = window_recalls(
            list(truth.values()), frames, len(classes), *cell, covered_only
        )
    scores = anticipation_scores(recalls, covered_only=covered_only)
    return scores | group_means(list(recalls.values()), classes, tail)


def frames_of_spans(
    spans: Sequence[Span], start: int, end: int, position: Mapping[str, int]
) -> Indices:
    frames = np.full(end - start, UNLABELLED)
    for span in spans:
        taken = slice(max(span.start - start, 0), max(span.end - start, 0))
        frames[taken] = position.get(span.label, len(position))  # unknown is wrong, not missing
    return frames
