"""Turns one recording's files, one for each stream, into its features at one rate.

Each file's clock is read, the files are placed on one time axis, and each is brought to the rate.
A recording's time counts from its first row, or from the start of its video.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from actline.data.clocks import (
    NO_CLOCK,
    Clock,
    Origin,
    Ticks,
    Timing,
    choose_unit,
    read_clock,
    resample,
)
from actline.data.feature_columns import arrange_poses, find_positions, select_columns
from actline.data.feature_files import FeatureFile
from actline.data.features import (
    DerivedFeatures,
    Features,
    JoinedFeatures,
    LoadedFeatures,
    VideoFeatures,
    fill_forward,
)
from actline.data.lengths import TOLERATED_FRAMES
from actline.data.stream_files import shorten_name
from actline.data.stream_spec import StreamSpec
from actline.errors import InputError, format_count, format_list, notice, suggest_spelling
from actline.formats.annotation import UNSTATED_FPS
from actline.limits import MAX_FILE_BYTES, check_size
from actline.timeline import Stretch, frame_at, frame_count

_LEAST_HOLE_S = 1.0
_LEAST_COVERED = 0.5  # of a recording, by each of its streams


# --- Reads a file's clock.


@np.errstate(all="ignore")  # a clock that overflows is refused, and needs no warning as well
def follow_clock(
    file: FeatureFile, spec: StreamSpec, fps: float | None, labelled_s: float | None = None
) -> None:
    """Give the file its `clock`, or place its rows by their frame numbers, if it has either.

    `fps` is the rate that the rows are expected at, and `labelled_s` how long its labels last.
    """
    if not file.ticks or spec.clock == NO_CLOCK:
        return
    assert file.lines is not None
    counters, failure = [], None
    for ticks in _list_clocks(file, spec):
        is_stated = spec.clock_unit and (ticks.name == spec.clock or ticks.kind != "counter")
        is_stated = is_stated or spec.clock_unit == "frames"
        unit = (
            spec.clock_unit if is_stated else choose_unit(ticks, fps, labelled_s, spec.usual_unit)
        )
        if unit == "rows" or (unit == "frames" and fps is None):
            counters.append(ticks)
        elif unit or (ticks.kind == "time" and len(ticks.values) > 1):
            try:
                file.clock = file.clock or read_clock(
                    file.name, ticks, unit or "s", fps, file.lines
                )
            except InputError as error:
                failure = failure or error
            if file.clock and file.clock.name == ticks.name and not is_stated:
                _report_guessed_unit(ticks, file.clock)
    if counters and (file.clock is None or _agree(file.clock, counters[0], fps)):
        if file.clock is None and counters[0].kind == "time" and fps and not spec.usual_unit:
            notice(
                f"The column {counters[0].name!r} rises by 1, and is taken to count frames. If it "
                "is in seconds, pass `clock_unit='s'`."
            )
        _place_by_counter(file, counters[0])
    elif file.clock is None and failure is not None:
        raise failure


def _list_clocks(file: FeatureFile, spec: StreamSpec) -> list[Ticks]:
    """The columns that could time the rows, the best first. A feature never does."""
    features = set(find_positions(file, spec))
    if stated := [ticks for ticks in file.ticks if ticks.name == spec.clock]:
        return stated[:1]
    own = [t for t in file.ticks if t.column is None or t.column not in features]
    own = [t for t in own if t.kind != "other" or t.rises_steadily()]

    def rank(ticks: Ticks) -> tuple[bool, bool, bool]:
        is_coarse = np.mean(np.diff(ticks.values[:1000]) == 0) > 0.1 if len(ticks.values) > 1 else 0
        return not ticks.is_named_as_time, bool(is_coarse), "frame" not in ticks.name.casefold()

    return sorted(own, key=rank)


def check_clock_exists(files: Iterable[FeatureFile], name: str | None) -> None:
    known = {ticks.name for file in files for ticks in file.ticks}
    if name not in (None, NO_CLOCK, *known):
        raise InputError(
            f"`clock` names {name!r}, and no feature file has a rising column of that name"
            f"{suggest_spelling(name or '', known)}. Name one, or none."
        )


def _agree(clock: Clock, counter: Ticks, fps: float | None) -> bool:
    """Whether the frame numbers put every row where its time does. They also show lost rows."""
    steps = np.diff(counter.values)
    if fps is None or clock.rows is not None or not (len(steps) and steps.min() > 0):
        return False
    frames = (counter.values - counter.values[0]) / steps.min()
    is_even = not np.any(steps % steps.min()) and frames[-1] < 10 * len(frames)
    return bool(is_even and np.abs(clock.times * fps - frames).max() < 0.5)


def _place_by_counter(file: FeatureFile, counter: Ticks) -> None:
    file.place_on_frames(counter)
    if clock := file.clock:
        n_frames = file.features.n_frames
        file.clock = replace(clock, times=np.linspace(0, clock.times[-1], n_frames))
        file.first_frame = 0


def _report_guessed_unit(ticks: Ticks, clock: Clock) -> None:
    is_plain = clock.unit == "s" or clock.is_dated or ticks.unit or clock.unit in ticks.name.lower()
    if not is_plain:
        notice(
            f"The clock {ticks.name!r} is read in {clock.unit}, which gives about "
            f"{float(f'{clock.rate:.2g}'):g} rows a second. If that is wrong, pass `clock_unit`."
        )


# --- Places a recording's files on one time axis.


class Placement(NamedTuple):
    offsets: list[float]  # of each file's first row, in the recording's time
    timing: Timing


def measure_duration(file: FeatureFile, spec: StreamSpec, fps: float | None) -> float:
    if isinstance(file.features, VideoFeatures):
        return file.features.video.duration
    return (
        file.clock.duration if file.clock else file.features.n_frames / _get_rate(file, spec, fps)
    )


def _get_rate(file: FeatureFile, spec: StreamSpec, fps: float | None) -> float:
    return file.clock.rate if file.clock else spec.fps or fps or UNSTATED_FPS


def place_files(
    files: Sequence[FeatureFile],
    specs: Sequence[StreamSpec],
    fps: float | None,
    origin: Origin | None = None,
) -> Placement:
    """Clocks that overlap are one clock. A video, or a file with none, starts the recording."""
    pairs = list(zip(files, specs, strict=True))
    lengths = [measure_duration(file, spec, fps) for file, spec in pairs]
    starts = {
        n: file.clock.start if file.clock else file.first_frame / _get_rate(file, spec, fps)
        for n, (file, spec) in enumerate(pairs)
        if file.clock or file.first_frame
    }
    first = min(starts.values(), default=0.0)
    offsets = [starts.get(n, first) - first for n in range(len(files))]
    latest, ends = max(offsets), [offsets[n] + lengths[n] for n in starts]
    if len(starts) > 1 and min(ends) - latest < _LEAST_COVERED * min(lengths[n] for n in starts):
        notice(
            "The clocks of some recordings' streams don't overlap, so each is taken to start with "
            "its first row. If they started at different moments, put them on one clock."
        )
        offsets = [0.0] * len(files)
    elif starts and (untimed := [length for n, length in enumerate(lengths) if n not in starts]):
        # A sensor that was switched on a little before or after the camera keeps the camera's time.
        whole, end = max(untimed), max(ends)
        fits = abs(first) < 0.1 * whole or abs(first + end - whole) < abs(end - whole)
        if origin == "clock" or (fits and origin is None):
            offsets = [starts.get(n, 0.0) for n in range(len(files))]
            first = 0.0
        elif origin is None:
            notice(
                "Some streams' clocks start far from 0, and another stream has no clock, so their "
                "first rows are taken as its start. Cut them so that they start together."
            )
    ends = [offset + length for offset, length in zip(offsets, lengths, strict=True)]
    filmed = [end for end, spec in zip(ends, specs, strict=True) if spec.is_video]
    at = min(starts, default=0)
    clock, step = files[at].clock, 1 / _get_rate(*pairs[at], fps)
    timing = Timing(
        first, max(filmed or ends), step, clock.unit if clock else "rows", files[at].name
    )
    return Placement(offsets, timing)


# --- Brings each file to the rate, and joins them.


def assemble(
    files: Sequence[FeatureFile],
    specs: Sequence[StreamSpec],
    fps: float | None,
    placement: Placement,
) -> Features:
    """Without `fps`, each row is a frame."""
    timing, is_alone = placement.timing, len(files) == 1
    n_frames = None if is_alone else max(frame_count(timing.duration, fps or UNSTATED_FPS), 1)
    parts, holes = [], []
    for file, spec, offset in zip(files, specs, placement.offsets, strict=True):
        parts.append(_bring_to_rate(file, spec, fps, offset, n_frames))
        own = [(a + offset, b + offset) for a, b in _find_holes(file, spec, fps)]
        if not is_alone:
            own += _find_uncovered(file, spec, fps, offset, timing.duration)
        own = [
            (max(a, 0), min(b, timing.duration)) for a, b in own if b > 0 and a < timing.duration
        ]
        _report_holes(file.name, own if fps else [])
        holes += own if fps else []
    features = parts[0] if is_alone else JoinedFeatures(parts, n_frames or 0)
    features.holes, features.streams = tuple(sorted(holes)), tuple(specs)
    features.paths = tuple(filter(None, map(_get_path, files)))
    features.clock_start = timing.start if fps and abs(timing.start) > 1.5 * timing.step else 0.0
    return features


def _get_path(file: FeatureFile) -> Path | None:
    features = file.features
    return features.video.path if isinstance(features, VideoFeatures) else features.path


def _find_holes(file: FeatureFile, spec: StreamSpec, fps: float | None) -> list[Stretch]:
    if isinstance(file.features, VideoFeatures):
        return list(file.features.video.holes)
    rate = _get_rate(file, spec, fps)
    skipped = [
        (a / rate, b / rate) for a, b in file.skipped if b - a > max(_LEAST_HOLE_S * rate, 5)
    ]
    return skipped + (file.clock.find_holes() if file.clock else [])


def _find_uncovered(
    file: FeatureFile, spec: StreamSpec, fps: float | None, offset: float, duration: float
) -> list[Stretch]:
    """The stretches before and after a stream, in which only the others ran."""
    end, rate = offset + measure_duration(file, spec, fps), _get_rate(file, spec, fps)
    if min(end, duration) - max(offset, 0) < _LEAST_COVERED * duration:
        fitting = f"{shorten_name(spec.name)}@{rate * (end - offset) / duration:.3g}"
        raise InputError(
            f"{file.name} runs from {offset:g} to {end:g} s, at {rate:.4g} rows a second, but its "
            f"recording lasts {duration:g} s. Check that the streams belong together, or state its "
            f"rate, as in `streams='{fitting}'`."
        )
    least = max(_LEAST_HOLE_S, TOLERATED_FRAMES / rate)
    return [(a, b) for a, b in ((0, offset), (end, duration)) if b - a > least]


def _report_holes(name: str, holes: Sequence[Stretch]) -> None:
    if holes:
        shown = format_list((f"{start:.5g} to {end:.5g} s" for start, end in holes), 3)
        notice(
            f"{name} has {format_count(len(holes), 'hole')}, in which nothing was recorded "
            f"({shown}). A hole is left unlabelled."
        )


def _bring_to_rate(
    file: FeatureFile, spec: StreamSpec, fps: float | None, offset: float, n_frames: int | None
) -> Features:
    if isinstance(file.features, VideoFeatures):
        return file.features
    layout, clock = spec.layout, file.clock if fps else None
    shown = file.features if layout and file.poses else select_columns(file, spec)
    if layout is None:
        return _retime(shown, clock, spec.fps or fps, fps, offset, n_frames, spread=spec.spread)

    assert isinstance(shown, LoadedFeatures)
    rows = arrange_poses(file, spec) if file.poses else shown.unfilled()
    own_fps = spec.fps or fps
    if clock and own_fps and not (clock.rows is None and clock.keeps_to(own_fps)):
        rows = rows if clock.rows is None else rows[clock.rows]
        n_own = max(frame_count(clock.duration, own_fps), 1)
        rows = resample(rows, clock.times, own_fps, n_own, row_rate=None)
        for start, end in clock.find_holes():
            rows[frame_at(start, own_fps) : frame_at(end, own_fps)] = np.nan
        shown = shown.with_values(rows, shown.columns)
    derived = DerivedFeatures(shown, rows, layout, own_fps)
    return _retime(derived, None, own_fps, fps, offset, n_frames, spread=spec.spread)


def _retime(
    features: Features,
    clock: Clock | None,
    own_fps: float | None,
    fps: float | None,
    offset: float,
    n_frames: int | None,
    *,
    spread: bool,
) -> Features:
    """Without a clock, the rows come evenly at `own_fps`."""
    if fps is None or own_fps is None:
        return features
    if clock is None:
        if own_fps == fps and abs(offset) * fps < 0.5 and not spread:
            return features
        clock = Clock("", 0, np.arange(features.n_frames) / own_fps, own_fps, "s")
    if clock.rows is None and clock.keeps_to(fps, offset) and not spread:
        return features
    n_frames = n_frames or max(frame_count(clock.duration + offset, fps), 1)
    check_size(features.name, 4 * n_frames * features.width, 4 * MAX_FILE_BYTES, f"at {fps:g} fps")
    rows = features.unfilled() if isinstance(features, LoadedFeatures) else features.frames()
    rows = fill_forward(rows if clock.rows is None else rows[clock.rows])
    with np.errstate(all="ignore"):
        times = clock.times + offset
        frames = resample(rows, times, fps, n_frames, row_rate=clock.rate, spread=spread)
    for start, end in clock.find_holes():  # what comes after a hole must not show before it
        frames[max(frame_at(start + offset, fps), 1) : max(frame_at(end + offset, fps), 0)] = np.nan
    resampled = LoadedFeatures(features.path or features.name, frames, rows_are_frames=True)
    resampled.columns = None if spread else features.columns
    return resampled


def report_rates(files: Iterable[FeatureFile], fps: float | None, whose: str) -> None:
    """Name the clocks that disagree with the rate. `whose` says where that comes from."""
    rates = {
        Path(file.name).name: file.clock.rate
        for file in files
        if fps and file.clock and file.clock.disagrees_with(fps)
    }
    if fps and rates:
        worst = sorted(rates, key=lambda name: -abs(math.log(rates[name] / fps)))
        notice(
            f"The clock of {format_count(len(rates), 'feature file')} disagrees with {whose}, "
            f"{fps:g} fps: {format_list((f'{n} ({rates[n]:.4g} Hz)' for n in worst), 3)}. Rows are "
            "placed by their clock, and brought to that rate."
        )


def report_missing(files: Iterable[FeatureFile]) -> None:
    """Of plain features. In poses, a missing point is marked as that."""
    shares = {
        Path(f.name).name: f.n_missing / (f.n_frames * f.width)
        for f in (file.features for file in files)
        if isinstance(f, LoadedFeatures) and f.n_missing
    }
    if shares:
        worst = (f"{n} ({shares[n]:.1%})" for n in sorted(shares, key=lambda n: -shares[n]))
        notice(
            f"Values are missing or unreliable in {format_count(len(shares), 'feature file')}, and "
            f"the last known value stands in for each: {format_list(worst, 3)}."
        )
