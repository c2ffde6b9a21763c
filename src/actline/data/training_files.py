"""Opens the feature files of many recordings together, and settles how each stream is read."""

import contextlib
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actline.data.clocks import Clock, line_up, list_times, round_rate
from actline.data.feature_columns import (
    choose_columns,
    choose_poses,
    drop_copies_of_labels,
    find_positions,
)
from actline.data.feature_files import FeatureFile
from actline.data.features import Features, VideoFeatures, orient
from actline.data.label_files import is_correction
from actline.data.lengths import TOLERATED_FRAMES, LabelFrames
from actline.data.options import DataOptions
from actline.data.poses import NO_POSES, PoseLayout
from actline.data.stream_files import shorten_name
from actline.data.stream_spec import StreamSpec
from actline.data.streams import (
    Placement,
    assemble,
    check_clock_exists,
    follow_clock,
    measure_duration,
    place_files,
    report_missing,
    report_rates,
)
from actline.errors import Faults, InputError, format_list, notice
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.timeline import frame_count, with_gaps_labelled
from actline.video.probe import probe

Files = dict[str, FeatureFile]  # of one stream, by id

_SAME_RATE = 0.1  # lengths that differ by a smaller share are of streams at one rate
_USUAL_FPS = 30  # near enough to tell which axis is time
_ROWS_FOR_A_SPREAD = 4  # in a frame of video


@dataclass
class Opened:
    features: dict[str, Features]
    annotations: dict[str, Annotation]  # in each recording's own time
    fps: float | None
    label_frames: dict[str, LabelFrames] = field(default_factory=dict)


def open_together(
    streams: Sequence[tuple[StreamSpec, Files]],
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
    *,
    video_fps: float | None = None,
    videos: Mapping[str, Path] | None = None,
    is_dataset: bool = True,
) -> Opened:
    """`video_fps` is the rate that videos are read at. `options.fps` is that of other files.

    The `videos` are those that the features were made of, which may give their rate.
    A lone recording, which is no dataset, takes its rate from its clock only if its labels need it.
    """
    specs, files = [spec for spec, _ in streams], [own for _, own in streams]
    check_clock_exists((file for own in files for file in own.values()), options.clock)
    for n, spec in enumerate(specs):
        if files[n] and not spec.is_video:
            poses = _find_stated_poses(files[n], options, is_alone=len(specs) == 1)
            spec = replace(spec, clock=options.clock, clock_unit=options.clock_unit)
            spec = choose_poses(spec, files[n].values(), poses)
            _orient(spec, files[n], annotations, options, is_dataset=is_dataset)
            specs[n] = _read_stream(spec, files[n], annotations, options, faults)
    _check_stated(specs, options)

    fps = video_fps or options.fps
    needs_rate = is_dataset or any(a.in_seconds for a in annotations.values())
    if videos and fps is None and any(a.in_seconds for a in annotations.values()):
        for own in files:
            _time_by_videos(own, videos, annotations)
    clocked = [[f.clock.rate for f in own.values() if f.clock] for own in files]
    if fps is None and needs_rate:
        rates = [round_rate(own) if own else s.fps for own, s in zip(clocked, specs, strict=True)]
        fps = max(filter(None, rates), default=None)
    specs = _settle_rates(specs, files, annotations, options.fps, fps)
    for spec, own in zip(specs, files, strict=True):
        whose = "the stated rate" if options.fps else "the usual rate"
        whose = whose if len(specs) == 1 else f"the rate of {shorten_name(spec.name)}"
        report_rates(own.values(), spec.fps or fps, whose)
        report_missing(() if spec.poses else own.values())
    if fps is None and any(
        f.clock and not f.clock.keeps_to(f.clock.rate) for f in files[0].values()
    ):
        notice("The rows are not evenly spaced, but each is one frame. To follow them, give `fps`.")

    opened = Opened({}, dict(annotations), fps)
    placements, on_clock = {}, []
    for name in sorted({name for own in files for name in own} - faults.blamed):
        if name not in annotations and not all(name in own for own in files):
            notice(f"{name} has no labels and lacks a stream, so it is left out.")
            continue
        with faults.collect(name):
            parts = [_get_file(name, spec, own) for spec, own in zip(specs, files, strict=True)]
            placement = place_files(parts, specs, fps, options.origin)
            if name in annotations:
                on_clock.append(_line_up(name, parts[0], placement, opened, options, video_fps))
            placements[name] = placement
    if fps and not options.fps and not video_fps:  # labels with no features count frames too
        for name in annotations.keys() - placements.keys():
            if not annotations[name].in_seconds:
                opened.annotations[name] = annotations[name].retime(lambda t: t / (fps or 1))

    for n, spec in enumerate(specs):
        specs[n] = replace(spec, labels_on_clock=2 * sum(on_clock) > len(on_clock))
        if is_dataset and not options.feature_columns and not spec.is_video:
            labelled = _label_rows(files[n], spec, n, placements, opened)
            specs[n] = drop_copies_of_labels(specs[n], labelled)
    for name, placement in placements.items():
        with faults.collect(name):
            opened.features[name] = assemble(
                [own.pop(name) for own in files], specs, fps, placement
            )
    return opened


def _get_file(name: str, spec: StreamSpec, files: Files) -> FeatureFile:
    if name not in files:
        folder, _, ending = spec.name.partition(":")
        raise InputError(
            f"{name} has no readable file in the stream {shorten_name(spec.name)!r}. Put one named "
            f"{name}{ending} in {folder}/, or choose the other streams with `streams`."
        )
    return files[name]


# --- What one stream's files share.


def _find_stated_poses(files: Files, options: DataOptions, *, is_alone: bool) -> str | None:
    """Among several streams, `poses` is meant for those that it fits."""
    if options.poses in (None, NO_POSES) or is_alone:
        return options.poses
    width = PoseLayout.parse(options.poses or "").width
    fits = any(file.poses or width in file.features.stored_shape for file in files.values())
    return options.poses if fits else None


def _orient(
    spec: StreamSpec,
    files: Files,
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    *,
    is_dataset: bool,
) -> None:
    """A lone recording is (T, D), unless its labels show otherwise."""
    features = {name: file.features for name, file in files.items()}
    if layout := spec.layout:
        for own in features.values():
            own.turn_to(layout.width, time_first_if_square=True)
    elif is_dataset or (annotations and len({*next(iter(features.values())).stored_shape}) > 1):
        rate = spec.fps or options.fps
        lengths = {
            name: round(a.timeline.duration * (rate or (_USUAL_FPS if a.in_seconds else 1)))
            for name, a in annotations.items()
        }
        orient(features, lengths, are_exact=all(a.per_frame for a in annotations.values()))


def _read_stream(
    spec: StreamSpec,
    files: Files,
    annotations: Mapping[str, Annotation],
    options: DataOptions,
    faults: Faults,
) -> StreamSpec:
    """Settle its columns, and read each file's clock. A file that can't be read is taken out."""
    rate, layout = spec.fps or options.fps, spec.layout
    if not spec.points:
        classes = {label for annotation in annotations.values() for label in annotation.labels}
        spec = choose_columns(spec, files, classes, options.feature_columns, faults)
        if layout and spec.width != layout.width:  # so that each file is refused for its shape
            spec = replace(spec, width=layout.width, columns=None, positions=None)
    for name in list(files):
        annotation, file = annotations.get(name), files.pop(name)
        times = list_times(annotation) if annotation and annotation.in_seconds else []
        is_known = times and annotation and not annotation.in_ticks
        with faults.collect(name):
            if not (spec.poses and file.poses):
                find_positions(file, spec)
            follow_clock(file, spec, rate, times[1] - times[0] if is_known else None)
            if annotation and rate:
                _extend_to_labels(file, annotation.timeline.duration * rate)
            files[name] = file
    units = Counter(file.clock.unit for file in files.values() if file.clock)
    usual: Any = max(units, key=units.__getitem__, default=None)
    return replace(spec, usual_unit=usual)


def _extend_to_labels(file: FeatureFile, n_labels: float) -> None:
    """SLEAP's files end with the last animal found. Much later labels point to a wrong rate."""
    n_frames = file.features.n_frames
    if file.poses and file.poses.may_end_early and n_frames < round(n_labels) < 1.15 * n_frames:
        file.extend_unseen(round(n_labels))


def _time_by_videos(
    files: Files, videos: Mapping[str, Path], annotations: Mapping[str, Annotation]
) -> None:
    """A file with a row for each picture of its video has that video's rate."""
    for name, file in files.items():
        if file.clock is None and name in videos:
            with contextlib.suppress(InputError):  # then the user is asked for the rate
                video = probe(videos[name])
                if name in annotations:
                    _extend_to_labels(file, annotations[name].timeline.duration * video.fps)
                n_frames, n_pictures = file.features.n_frames, video.duration * video.fps
                if file.poses or abs(n_frames - n_pictures) <= TOLERATED_FRAMES + 0.5:
                    times = np.arange(n_frames) / video.fps
                    file.clock = Clock(video.path.name, 0.0, times, video.fps, "frames")


def _check_stated(specs: Sequence[StreamSpec], options: DataOptions) -> None:
    if options.poses not in (None, NO_POSES) and not any(spec.poses for spec in specs):
        raise InputError(
            f"`poses` is {options.poses}, and no stream has feature files of that many columns. "
            "Correct it, or leave it out."
        )
    known = {name for spec in specs for name in spec.columns or ()}
    if lacking := [name for name in options.feature_columns or () if name not in known]:
        raise InputError(
            f"`feature_columns` names {format_list(map(repr, lacking))}, which no feature file has "
            "as a column of measurements. Name columns as their header does."
        )


def _settle_rates(
    specs: Sequence[StreamSpec],
    files: Sequence[Files],
    annotations: Mapping[str, Annotation],
    stated: float | None,
    fps: float | None,
) -> list[StreamSpec]:
    """Give each of several streams its own rate. One with no clock lasts as long as the others."""
    if len(specs) == 1:
        return list(specs)
    specs = [
        replace(spec, fps=round_rate(rates))
        if (rates := [file.clock.rate for file in own.values() if file.clock]) and not spec.fps
        else spec
        for spec, own in zip(specs, files, strict=True)
    ]

    def measure_misfit(n: int) -> float:
        """Of a stream at the stated rate, with the labels. One whose rate is known has none."""
        if specs[n].is_video or specs[n].fps:
            return -2.0 if specs[n].is_video else -1.0
        ends = ((a.timeline.duration, files[n].get(name)) for name, a in annotations.items())
        shares = [end / measure_duration(f, specs[n], fps) for end, f in ends if f and end]
        return abs(float(np.log(max(shares, default=1))))

    at = min(range(len(specs)), key=measure_misfit)
    lengths = {name: measure_duration(file, specs[at], fps) for name, file in files[at].items()}
    cameras = [f.features for f in files[at].values() if isinstance(f.features, VideoFeatures)]
    likely = [stated, *(round(camera.video.fps, 3) for camera in cameras[:1]), specs[at].fps]
    for n, spec in enumerate(specs):
        rates = [
            f.features.n_frames / lengths[name] for name, f in files[n].items() if name in lengths
        ]
        if fps and rates and n != at and not (spec.is_video or spec.fps):
            rate = statistics.median(rates)
            own = next((r for r in likely if r and abs(rate / r - 1) < _SAME_RATE), None)
            specs[n] = replace(spec, fps=own or round_rate([*rates, 1.001 * rate]))
            if own is None:
                name = shorten_name(spec.name)
                notice(
                    f"The stream {name!r} has no clock. It lasts as long as the others at "
                    f"{specs[n].fps:g} rows a second. To state its rate, write {name}@RATE in "
                    "`streams`."
                )
    # A mean over a frame of video would erase the shaking that tells walking from standing.
    least = _ROWS_FOR_A_SPREAD * (fps or 0) if any(spec.is_video for spec in specs) else np.inf
    return [replace(s, spread=not s.poses and (s.fps or 0) >= least) for s in specs]


# --- Annotations, in each recording's own time.


def _line_up(
    name: str,
    file: FeatureFile,
    placement: Placement,
    opened: Opened,
    options: DataOptions,
    video_fps: float | None,
) -> bool:
    """Replace the recording's annotation. Give whether it was on a clock that starts late."""
    annotation, fps, clock = opened.annotations[name], opened.fps, file.clock
    if fps is None:
        if annotation.in_seconds or annotation.per_frame:
            return False
        fps = UNSTATED_FPS
    if not annotation.in_seconds:
        written_at = options.fps or UNSTATED_FPS
        n_labels = frame_count(annotation.timeline.duration, written_at)
        is_one_a_row = abs(n_labels - file.features.n_frames) <= TOLERATED_FRAMES
        counts_rows = is_one_a_row if annotation.per_frame else options.fps is None
        offset = placement.offsets[0]
        if clock and counts_rows and not (clock.rows is None and clock.keeps_to(fps, offset)):
            edges = np.append(clock.times, clock.duration) + offset
            _follow_rows(name, edges, written_at, opened, options)
            return False
        if written_at != fps:
            annotation = annotation.retime(lambda t: t * written_at / (fps or 1))
        if annotation.per_frame:
            opened.annotations[name] = annotation
            return False
    is_from_start = (video_fps and not annotation.in_ticks) or is_correction(annotation.path)
    origin = "first-row" if is_from_start else options.origin
    opened.annotations[name], is_on_clock = line_up(annotation, placement.timing, origin)
    return is_on_clock


def _follow_rows(
    name: str, edges: NDArray[np.float64], written_at: float, opened: Opened, options: DataOptions
) -> None:
    """Labels that count a file's rows take those rows' times, and are scored row by row."""
    annotation, rows = opened.annotations[name], np.arange(len(edges))
    if annotation.per_frame:
        whole = annotation.timeline
        if options.gap_label is not None and not annotation.partial:
            whole = with_gaps_labelled(whole, options.gap_label, written_at)
        middles = np.arange(frame_count(whole.duration, written_at)) + 0.5
        opened.label_frames[name] = LabelFrames(whole, written_at, np.interp(middles, rows, edges))
    timed = annotation.retime(lambda t: float(np.interp(t * written_at, rows, edges)))
    opened.annotations[name] = replace(timed, per_frame=False, counts_frames=False)


def _label_rows(
    files: Files, spec: StreamSpec, at: int, placements: Mapping[str, Placement], opened: Opened
) -> list[tuple[FeatureFile, NDArray[np.int64]]]:
    """Each table with the class of each row. Gaps are a class, unless they are unlabelled."""
    numbers: dict[str, int] = {"": 0}
    labelled = []
    for name, placement in placements.items():
        file, annotation = files[name], opened.annotations.get(name)
        if file.lines is None or annotation is None or not annotation.timeline:
            continue
        rate = file.clock.rate if file.clock else spec.fps or opened.fps or UNSTATED_FPS
        times = file.clock.times if file.clock else np.arange(file.features.n_frames) / rate
        middles = times + placement.offsets[at] + 0.5 / rate
        steps = annotation.timeline.segments
        starts, ends = np.array([(step.start, step.end) for step in steps]).T
        classes = np.array([numbers.setdefault(step.label, len(numbers)) for step in steps])
        within = np.searchsorted(starts, middles, side="right") - 1
        labels = np.full(file.features.n_frames, -1)
        rows = slice(None) if file.clock is None or file.clock.rows is None else file.clock.rows
        gap = -1 if annotation.partial else 0
        labels[rows] = np.where((within >= 0) & (middles < ends[within]), classes[within], gap)
        labelled.append((file, labels))
    return labelled
