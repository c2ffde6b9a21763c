"""Scores a model on held-out tags: the share of them at which it names the right step.

If the training tags were found to be late, each counts at the moment that it meant.
"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from actline.data.dataset import Dataset
from actline.data.model_input import open_input
from actline.errors import InputError
from actline.forecast.fitting import FittedForecaster
from actline.forecast.forecaster import Forecaster
from actline.labelling.pseudo_labels import find_frame, select_open_tags
from actline.metrics.anticipation import OBSERVE
from actline.run_folder import TAGS_SIGNATURE
from actline.segment.decoders import Decoding
from actline.segment.inference import FittedSegmenter
from actline.timeline import Segment, Timeline

_HORIZON = 0.5  # of a recording, as the longest of the usual protocol


def score_segmenter_on_tags(
    segmenter: FittedSegmenter, test: Dataset, decodings: Sequence[Decoding]
) -> list[dict[str, Any]]:
    """Give each decoder's scores, or none if no tag lies outside a timeline."""
    metadata, truth = segmenter.metadata, list[str]()
    guesses: list[list[str]] = [[] for _ in decodings]
    for recording in filter(select_open_tags, test):
        tags = select_open_tags(recording, metadata.tag_delay)
        truth += [tag.label for tag in tags]
        frames = [find_frame(tag, recording) for tag in tags]
        decoded = segmenter.decode(open_input(metadata, recording, None), decodings)
        for own, one in zip(guesses, decoded, strict=True):
            own += [metadata.classes[index] for index in one.labels[frames].tolist()]
    if not truth:
        return []
    steps = Counter(s.label for timeline in metadata.unpack_timelines() for s in timeline)
    steps = steps or Counter(truth)  # an imported model
    commonest = [max(steps, key=lambda name: (name not in test.background, steps[name]))]
    return [_score(truth, own, "commonest class", commonest * len(truth)) for own in guesses]


def score_forecaster_on_tags(fitted: FittedForecaster, test: Dataset) -> dict[str, Any]:
    """Cut each recording at the usual fractions, and score the tags in the half that follows."""
    check_forecasts_tags(reads_features=fitted.feature_metadata is not None)
    forecaster, rows = Forecaster.wrap(fitted), []
    for recording in test:
        tags = select_open_tags(
            recording, fitted.segmenter.metadata.tag_delay if fitted.segmenter else 0
        )
        for cut in (fraction * recording.duration for fraction in OBSERVE):
            forecast = forecaster.predict(recording, at=cut, horizon=_HORIZON * recording.duration)
            coming = Timeline(Segment(s.start, s.end, s.label) for s in forecast.segments)
            last = next((tag.label for tag in reversed(tags) if tag.time < cut), "")
            rows += [(t.label, guess, last) for t in tags if (guess := coming.label_at(t.time))]
    if not rows:
        raise InputError(
            f"{test.name}: no held-out tag lies between a fifth and four fifths of its recording, "
            "so no forecast can be scored. Tag more, or train with `fold='none'`."
        )
    truth, guesses, persisting = zip(*rows, strict=True)
    return _score(truth, guesses, "persist, from the last tag", persisting)


def check_forecasts_tags(*, reads_features: bool) -> None:
    if not reads_features:
        raise InputError(
            "The test recordings have only tags, and this forecaster reads labels, so it can't be "
            "scored. Label some in full, or train on features."
        )


def _score(
    truth: Sequence[str], guesses: Sequence[str], baseline_name: str, baseline: Sequence[str]
) -> dict[str, Any]:
    def score(guessed: Sequence[str]) -> dict[str, Any]:
        share = 100 * fmean(a == b for a, b in zip(truth, guessed, strict=True))
        return {"tags": {"accuracy": share, "count": len(truth)}, "signature": TAGS_SIGNATURE}

    return {"scores": score(guesses), "baseline_name": baseline_name, "baseline": score(baseline)}
