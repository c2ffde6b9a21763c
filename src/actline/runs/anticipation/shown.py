"""What a forecaster, and persist beside it, are shown of a test recording."""

import dataclasses
from collections.abc import Sequence

from actline.data.dataset import Dataset
from actline.data.recording import Recording
from actline.errors import InputError, listed
from actline.forecast.forecaster import Forecaster
from actline.forecast.observation import Observation
from actline.forecast.preparation import reads_segmenter
from actline.forecast.settings import PERSIST
from actline.timeline import Timeline
from actline.training.card import frames_of


def shown(
    forecaster: Forecaster, recording: Recording, cut: int, recognised: Timeline | None = None
) -> tuple[Observation, Observation]:
    """Of the frames before `cut`. Persist gets the model's labels, or else the true ones."""
    forecaster._card.rate_for(recording.fps, recording.id)  # it counts time in its own frames
    if forecaster._settings.inputs == "labels":
        seen = _labels(recording, cut, forecaster.classes, recognised)
        return seen, seen
    assert forecaster._feature_card is not None
    source = forecaster._feature_card.recording_of(recording, None)
    seen = forecaster._seen_in(frames_of(source)[:cut], source.fps)
    return seen, seen if seen.is_recognised else _labels(recording, cut, ())


def _labels(
    recording: Recording, cut: int, classes: Sequence[str], recognised: Timeline | None = None
) -> Observation:
    if recognised is not None:
        seen = Observation.of_labels(recognised, classes, recording.fps)
        return dataclasses.replace(seen, is_recognised=True)
    assert recording._timeline is not None
    timeline = recording._timeline.until(cut / recording._rate)
    return Observation.of_labels(timeline, classes, recording.fps)


def baseline_name(forecaster: Forecaster) -> str:
    from_segmenter = reads_segmenter(forecaster._settings, forecaster._card)
    return PERSIST + (", from the segmenter's labels" if from_segmenter else "")


def check_unseen(forecaster: Forecaster, test: Dataset) -> None:
    segmenter = forecaster.segmenter
    if segmenter and (seen := [r.id for r in test if segmenter._card.has_seen(r)]):
        raise InputError(
            f"The segmenter was trained on test recordings ({listed(seen, 3)}), so a score would "
            "flatter it. Give a run with the same folds, or train with --fold none."
        )
