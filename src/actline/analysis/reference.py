"""Finds the procedure that work is checked against: in a file, in a model, or in timelines."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from actline.analysis.inputs import read_timelines
from actline.analysis.learning import learn_procedure
from actline.analysis.monitor import Monitor
from actline.analysis.procedure import Procedure
from actline.analysis.procedure_file import read_procedure
from actline.data.metadata import ModelMetadata, is_model, read_config
from actline.errors import InputError, format_count, notice
from actline.files import user_path
from actline.formats.annotation_file import Reading
from actline.formats.frame_spans import Span
from actline.run_folder import TIMELINES, RunFolder, model_folders, read_outcomes
from actline.timeline import Segment

_READING = [field.name for field in dataclasses.fields(Reading)]


def read_reference(
    against: Any,
    stated: Mapping[str, Any],
    *,
    implied: Mapping[str, Any] | None = None,
    fold: int | None = None,
    cache: dict[Any, Any] | None = None,
) -> tuple[Procedure, dict[str, Any]]:
    """Give the procedure, and the options with which its own timelines were read."""
    metadata = getattr(getattr(against, "fitted", None), "metadata", None)  # of a loaded model
    if metadata is not None and fold is not None:
        raise InputError("`fold` chooses among a run's models. Give its folder, or leave it out.")
    if isinstance(against, str | os.PathLike):
        path = user_path(against)
        if path.suffix.lower() == ".toml" and not path.is_dir():
            if fold is not None:
                raise InputError(f"{path} is a written procedure. Leave out `fold`.")
            written = read_procedure(path)
            background = [*written.background, *stated.get("background", ())]
            return dataclasses.replace(written, background=background), {}
        if is_model(path) or RunFolder(path).exists or RunFolder(path).models(None):
            metadata = read_config(model_folders(path, fold)[-1]).metadata
    if metadata is not None:
        procedure = learn_from_model(metadata, stated)
        if procedure is None:
            raise InputError(
                "This model keeps no timelines, since it was imported or is older than `actline "
                "check`. Give `against` the dataset that it was trained on."
            )
        reading = {name: metadata.reading.get(name) for name in _READING}
        return procedure, reading | {"fps": metadata.label_fps, "background": metadata.background}

    found = read_timelines(against, stated, implied=implied, fold=fold, cache=cache)
    # What a partly labelled recording lacks may well have been done.
    whole = [one for one in found.recordings if not one.partial] or found.recordings
    timelines = (one.instances for one in whole)
    procedure = learn_procedure(timelines, found.options.background, in_frames=found.in_frames)
    return procedure, {n: getattr(found.options, n) for n in (*_READING, "fps", "background")}


def report_false_alarms(against: Any, fold: int | None, procedure: Procedure) -> None:
    """Warn if a run's model often caused findings in its own test recordings, by its errors.

    Confidences can't show that, where a model is sure and wrong. This changes no finding.
    """
    if not (
        isinstance(against, str | os.PathLike) and (run := RunFolder(user_path(against))).exists
    ):
        return

    def find(spans: Sequence[Span], rate: float) -> set[tuple[str, str]]:
        steps = [Segment(start / rate, end / rate, label) for start, end, label in spans]
        return {(finding.kind, finding.label) for finding in procedure.check(steps).findings}

    parts = [run.part(number) for number in (run.folds() if fold is None else [fold])]
    alarms = [
        bool(find(one.predicted, one.fps or 1) - find(one.truth, one.fps or 1))
        for part in parts
        if (part / TIMELINES).is_file()
        for one in read_outcomes(part)
        if one.predicted and (one.fps is None) == procedure.in_frames
    ]
    if 3 * sum(alarms) > len(alarms):
        notice(
            f"This model's own errors caused findings in {sum(alarms)} of its "
            f"{format_count(len(alarms), 'test recording')}. Confirm each finding in its timelines "
            "by eye, or train it on more recordings."
        )


def make_monitor(metadata: ModelMetadata, against: Any, fps: float) -> Monitor | None:
    """Give what checks a live model's labels: `against`, or else the model's own procedure."""
    own = learn_from_model(metadata, {"fps": fps})
    procedure = own if against is None else read_reference(against, {}, implied={"fps": fps})[0]
    if procedure is None:
        return None
    pauses = [label for label in metadata.background if label not in procedure.labels]
    procedure = dataclasses.replace(procedure, background=[*procedure.background, *pauses])
    tasks = reversed(own.tasks) if own else ()  # so that the commonest task's lengths hold
    return Monitor(procedure, {k: v for task in tasks for k, v in task.lengths.items()})


def learn_from_model(
    metadata: ModelMetadata, stated: Mapping[str, Any] | None = None
) -> Procedure | None:
    """Learn the procedure of a model's training timelines, if it keeps them."""
    stated = stated or {}
    fps, background = metadata.fps or stated.get("fps"), metadata.background
    background = stated.get("background", background)
    timelines = metadata.unpack_timelines(1 if metadata.fps else fps or 1)
    if all(step.label in background for timeline in timelines for step in timeline):
        return None
    return learn_procedure(timelines, background, in_frames=fps is None)
