"""Joins features and labels into recordings, and says where they don't cover each other."""

import dataclasses
from collections.abc import Iterable, Mapping

from actline.data.faults import Faults
from actline.data.features import Features
from actline.data.lengths import report_early_ends, report_mostly_gaps
from actline.data.options import DataOptions
from actline.data.recording import Recording
from actline.errors import counted, listed, notice
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.timeline import Tag, rate_needed


def ended(
    annotations: Mapping[str, Annotation], features: Mapping[str, Features], fps: float | None
) -> dict[str, Annotation]:
    """A step that a last point starts goes on to the end of the features."""
    return {
        name: annotation.ended_at(features[name].n_frames / (fps or UNSTATED_FPS))
        if name in features
        else annotation
        for name, annotation in annotations.items()
    }


def join_recordings(
    ids: Iterable[str],
    features: Mapping[str, Features],
    annotations: Mapping[str, Annotation],
    tags: Mapping[str, list[Tag]],
    options: DataOptions,
    faults: Faults,
) -> dict[str, Recording]:
    unmatched = [a.path for a in annotations.values() if a.in_seconds and not options.fps]
    if unmatched and faults.listing:  # one fault, not one for each file
        faults.add(rate_needed(f"{unmatched[0]} is in seconds, so matching it to frames"))
    recordings = {}
    for name in ids:
        annotation = annotations.get(name)
        own_tags = [*tags.get(name, ()), *(annotation.tags if annotation else ())]
        if annotation is not None and not annotation.timeline:
            annotation = None  # with no segment, nobody has said where the pauses are
        if annotation is None and name not in features:
            continue
        recording = None
        if not (unmatched and faults.listing):
            with faults.checking():
                recording = Recording(
                    name, features.get(name), labels=annotation, tags=own_tags, fps=options.fps
                )
        if recording is None:
            with faults.checking():
                recording = _stand_in(name, features.get(name), annotation, options.fps)
        if recording and options.gap_label is not None and annotation and not annotation.partial:
            recording = recording._with_gaps_labelled(options.gap_label)
        if recording:
            recordings[name] = recording
    return recordings


def _stand_in(
    name: str, features: Features | None, annotation: Annotation | None, fps: float | None
) -> Recording:
    """For a recording with a listed fault, so that its labels still count in a survey."""
    if annotation is None:
        return Recording(name, features, fps=fps)
    return Recording(name, labels=dataclasses.replace(annotation, counts_frames=True), fps=fps)


def gap_share(annotation: Annotation, recording: Recording) -> float:
    """How much of the recording its file leaves without a label."""
    whole = max(annotation.timeline.duration, (recording._timeline or annotation.timeline).duration)
    return 1 - sum(segment.duration for segment in annotation.timeline) / whole


def report_coverage(
    annotations: Mapping[str, Annotation],
    recordings: Mapping[str, Recording],
    options: DataOptions,
    *,
    rate_is_known: bool,
) -> None:
    timed = {name: a for name, a in annotations.items() if a.timeline and name in recordings}
    report_early_ends(
        {
            name: (round(a.timeline.duration * recordings[name]._rate), recordings[name].n_frames)
            for name, a in timed.items()
            if not a.per_frame and not rate_is_known
        }
    )
    if options.gap_label is not None:
        shares = {
            name: gap_share(a, recordings[name]) for name, a in timed.items() if not a.partial
        }
        report_mostly_gaps(shares, options.gap_label)


def report_trimming(recordings: Iterable[Recording]) -> None:
    trimmed = [
        f"{r.id} ({r._features.n_frames} and {r._n_label_frames})"
        for r in recordings
        if r._features is not None and r._features.n_frames != r._n_label_frames
    ]
    if trimmed:
        notice(
            f"Features and labels differ by a frame or two in {counted(len(trimmed), 'recording')}"
            f", and are trimmed to the shorter: {listed(trimmed, 3)}."
        )
