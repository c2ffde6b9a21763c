"""A feature file's clock: finding it, bringing rows to a rate by it, and lining labels up."""

import datetime
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, notice
from actline.formats.annotation import Annotation
from actline.formats.columns import unit_in_name
from actline.formats.table import header_name
from actline.formats.times import SECONDS_IN, format_moment, unit_of_unix_time
from actline.limits import MAX_FPS, MAX_FRAMES, MIN_FPS
from actline.timeline import Stretch

ClockUnit = Literal["s", "ms", "us", "ns", "min", "h", "frames", "rows"]
Origin = Literal["clock", "first-row"]  # what the times of annotations count from
Times = NDArray[np.float64]

NO_CLOCK = "none"

_TIME_WORDS = re.compile(
    r"(.*_)?(time|times|timestamps?|datetime|date|epoch|elapsed|clock|uptime|ts|t|secs?|seconds|"
    r"millis|micros|nanos|ms|zeit|temps|tiempo|tempo|tijd|tid|czas|время|时间|時間|時刻)(_.*)?"
)
_LEAST_ROWS_TO_RISE = 10  # fewer may rise by chance
_LEAST_HOLE_S, _LEAST_HOLE_ROWS = 1.0, 5
_MOST_TICKS = 1e30  # a larger value, like NaN, is no time
_DAY_S = 86_400
_MUCH_FASTER = 1.5  # rows are averaged, not interpolated, from this many to a frame
_VALUES_IN_A_BLOCK = 1_000_000


class Ticks(NamedTuple):
    """A column that may be a clock."""

    name: str
    values: Times
    # A time or a counter is so by its name. Any other column must show it by rising.
    kind: Literal["time", "counter", "other"]
    column: int | None = None  # its place among the file's features, if it is one of them
    unit: str | None = None  # where the file states it
    is_first: bool = False

    @property
    def is_named_as_time(self) -> bool:
        return self.kind == "time" or _TIME_WORDS.fullmatch(header_name(self.name)) is not None

    def rises_steadily(self) -> bool:
        """Whether a column that might be a feature is a clock."""
        steps = np.diff(self.values[np.abs(self.values) < _MOST_TICKS])
        steps = -steps if steps.sum() < 0 and self.is_named_as_time else steps
        if len(steps) + 1 < (3 if self.is_named_as_time else _LEAST_ROWS_TO_RISE):
            return False
        rising = steps[steps > 0]
        if len(rising) < 2 or np.mean(steps < 0) > 0.02:
            return False
        # A coarse clock repeats each value equally often. A sum of times stands still at will.
        repeats = np.diff(np.flatnonzero(steps > 0))
        is_coarse = self.is_named_as_time and np.mean(repeats > 3 * np.median(repeats)) < 0.02
        usual = np.median(rising)
        is_even = np.mean((usual / 4 < rising) & (rising < 4 * usual)) >= 0.9
        return bool((is_even and len(rising) >= 0.95 * len(steps)) or is_coarse)


@dataclass(frozen=True)
class Clock:
    """When a file's rows were measured."""

    name: str
    start: float  # of the first row, in seconds on the file's own clock
    times: Times  # of the rows, from the first
    rate: float  # rows a second, leaving aside those that were lost
    unit: str
    rows: NDArray[np.int64] | None = None  # those that have a time, in its order; None if all

    @property
    def duration(self) -> float:
        return float(self.times[-1]) + 1 / self.rate

    @property
    def is_dated(self) -> bool:
        return unit_of_unix_time(self.start) == "s"

    def find_holes(self) -> list[Stretch]:
        least = max(_LEAST_HOLE_S, _LEAST_HOLE_ROWS / self.rate) + 1 / self.rate
        before = np.flatnonzero(np.diff(self.times) > least)
        starts = (self.times[before] + 1 / self.rate).round(6)
        return list(zip(starts.tolist(), self.times[before + 1].round(6).tolist(), strict=True))

    def keeps_to(self, fps: float, offset: float = 0.0) -> bool:
        """Whether each row is simply the next frame at `fps`."""
        off = (self.times + offset) * fps - np.arange(len(self.times))
        return bool(np.abs(off).max() < 0.5)

    def disagrees_with(self, fps: float) -> bool:
        excess = abs(self.rate / fps - 1)
        if excess <= 0.002 or excess * len(self.times) <= 1.5 or len(self.times) < 2:
            return False
        # Where rows come this unevenly, a lost one looks like a late one, and the rate is rough.
        jitter = np.ptp(np.quantile(np.diff(self.times), [0.25, 0.75])) * self.rate
        return excess > 0.03 or bool(jitter < 0.2)


# --- From a column of ticks to seconds.


def choose_unit(
    ticks: Ticks, fps: float | None, labelled_s: float | None, usual: str | None
) -> str | None:
    """The unit of a column's ticks, or None if it is no clock after all.

    "frames" are at `fps`, and with "rows" the column's usual step is one frame. `labelled_s` is how
    long the labels last, and `usual` is the unit that a model's training files had.
    """
    values = ticks.values[np.abs(ticks.values) < _MOST_TICKS]
    if len(values) < 2 or not (steps := np.abs(np.diff(values))).any():
        return None
    named = ticks.unit or unit_in_name(header_name(ticks.name))
    if named in SECONDS_IN and (ticks.is_named_as_time or ticks.is_first):
        return named
    if ticks.kind != "counter" and (unix := unit_of_unix_time(values[0])):
        return unix
    step = _measure_step(steps)
    is_whole = not np.any(values % 1) and steps.all()
    is_too_short = bool(fps and labelled_s and labelled_s > 1.1 * np.ptp(values) / step / fps + 1)
    if ticks.kind == "counter" or (is_whole and not ticks.is_named_as_time and step == 1):
        fits = fps and labelled_s and labelled_s < 1.1 * (np.ptp(values) + step) / fps
        return "frames" if is_too_short and fits else "rows"
    if is_whole and np.median(steps) == 1:  # a `time` of 0, 1, 2 is as often a count of frames
        cover = (labelled_s or 0) / (np.ptp(values) * SECONDS_IN["ms"])
        if (0.8 if fps else 0.1) < cover < 1.1 and (fps or 0) < 500:  # a logger at 1 kHz
            return "ms"
        return usual or ("s" if fps is None or is_too_short else "rows")

    def measure_rate_misfit(unit: str) -> float:
        return abs(math.log(step * SECONDS_IN[unit] * (fps or 6)))

    def measure_misfit(unit: str) -> float:
        """A stream may be far slower than the rate, and labels may cover little of a file."""
        excess = math.log(labelled_s / np.ptp(values) / SECONDS_IN[unit]) if labelled_s else 0
        by_rate = measure_rate_misfit(unit) * (1 if fps else 0.2)
        is_as_trained = unit == usual == "s" and step < 1.5 and fps is not None
        return by_rate + max(excess / 2, -excess / 4) - 3 * is_as_trained

    unit = min(("s", "ms", "us", "ns"), key=measure_misfit)
    is_credible = ticks.is_named_as_time or ticks.is_first
    return unit if is_credible or (fps and measure_rate_misfit(unit) < math.log(1.25)) else None


def _measure_step(steps: Times, least_hole: float = 0.0) -> float:
    """The mean step, less holes and, where the rest are regular, lost rows."""
    moving = steps[steps > 0]
    median = float(np.median(moving))
    unbroken = steps[steps <= max(10 * median, 5 * float(np.quantile(moving, 0.98)), least_hole)]
    usual = unbroken[unbroken < 1.5 * median]
    is_regular = np.mean(usual < 0.5 * median) < 0.01 and 2 * usual.sum() > unbroken.sum()
    return float((usual if is_regular else unbroken).mean())


def read_clock(
    path: object, ticks: Ticks, unit: str, fps: float | None, lines: NDArray[Any]
) -> Clock:
    """Put the ticks in order and in seconds. `lines` are those of the rows, for messages."""
    rows = np.flatnonzero(np.abs(ticks.values) < _MOST_TICKS)
    seconds = 1 / (fps or 1) if unit == "frames" else SECONDS_IN[unit]
    if len(rows) < max(2, len(ticks.values) / 2) or np.ptp(ticks.values[rows]) == 0:
        raise _explain_bad_clock(f"{path}", ticks, "doesn't run")
    if np.mean(np.diff(ticks.values[rows]) < 0) > np.mean(np.diff(ticks.values[rows]) > 0):
        rows = rows[::-1]  # newest first
    start = float(ticks.values[rows[0]])
    times = (ticks.values[rows] - start) * seconds
    steps = np.diff(times)
    if ticks.unit == "s" and start * seconds < _DAY_S:  # midnight, or a spreadsheet's mm:ss
        for period in (3600, _DAY_S):
            steps[np.abs(steps + period) < 0.01 * period] += period
        times = np.concatenate([[0], np.cumsum(steps)]) if np.any(np.diff(times) < steps) else times
    if not (steps > 0).any() or not np.isfinite(times).all():
        raise _explain_bad_clock(f"{path}", ticks, "doesn't run")
    if steps.min() < 0:
        if -steps.min() > max(_LEAST_HOLE_S, 20 * np.median(steps[steps > 0])):
            where = f"{path}, line {lines[rows[steps.argmin() + 1]]}"
            raise _explain_bad_clock(where, ticks, f"jumps back by {-steps.min():g} s")
        order = np.argsort(times, kind="stable")  # packets that overtook each other
        rows, times = rows[order], times[order]
    times = _spread_repeats(times)
    steps, start = np.diff(times), start * seconds + float(times[0])
    rate = 1 / _measure_step(steps, _LEAST_HOLE_S if np.median(steps) < 0.01 else 0)
    if not MIN_FPS <= rate <= MAX_FPS:
        raise _explain_bad_clock(f"{path}", ticks, f"gives {rate:.3g} rows a second")
    if np.ptp(times) * (fps or rate) > min(max(1000 * len(times), 1e6), MAX_FRAMES):
        where = f"{path}, line {lines[rows[steps.argmax() + 1]]}"
        raise _explain_bad_clock(where, ticks, f"jumps ahead by {steps.max():g} s")
    is_whole = len(rows) == len(ticks.values) and bool(np.all(np.diff(rows) == 1))
    return Clock(ticks.name, start, times - times[0], rate, unit, None if is_whole else rows)


def _explain_bad_clock(where: str, ticks: Ticks, problem: str) -> InputError:
    return InputError(
        f"{where}: the clock {ticks.name!r} {problem}. Correct it or split the file, name another "
        "column with `clock`, or pass `clock='none'` to take each row as a frame."
    )


def _spread_repeats(times: Times) -> Times:
    """Rows that share a coarse time lie evenly between it and the next."""
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf) > 0)
    if len(firsts) == len(times):
        return times
    counts, stamps = np.diff(firsts, append=len(times)), times[firsts]
    usual_count, usual_span = np.median(counts), np.median(np.diff(stamps))
    spans = np.diff(stamps, append=np.inf)
    is_cut = spans > 2.5 * usual_span  # by a hole, or the end
    spans[is_cut] = usual_span * np.minimum(counts[is_cut] / usual_count, 2)
    late = spans[0] * max(1 - counts[0] / usual_count, 0)  # the log began partway through it
    stamps[0], spans[0] = stamps[0] + late, spans[0] - late
    within = np.arange(len(times)) - np.repeat(firsts, counts)
    return np.repeat(stamps, counts) + within * np.repeat(spans / counts, counts)


def round_rate(rates: Sequence[float]) -> float:
    """The nominal rate of clocks or files that ran at about these."""
    rate = statistics.median(rates)
    tolerance = 9e-4 if max(rates) < 1.0001 * min(rates) else 0.01  # 29.97 stays
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 5))
    return next(r for r in rounded if abs(r / rate - 1) <= tolerance)


# --- Brings rows to a rate.


def resample(
    values: NDArray[Any],
    times: Times,
    fps: float,
    n_frames: int,
    *,
    row_rate: float | None,
    spread: bool = False,
) -> NDArray[np.float32]:
    """Rows (N, D) at `times` -> frames (n_frames, D). Before and after them, the nearest holds.

    A frame is interpolated at its start. Where `row_rate` gives it several rows it is their mean,
    and with `spread` their standard deviations follow as D more columns.
    """
    width = values.shape[1]
    frames = np.zeros((n_frames, width * (1 + spread)), dtype=np.float32)
    rows_in_a_frame = (row_rate or 0) / fps
    size = max(1, int(_VALUES_IN_A_BLOCK / width / max(rows_in_a_frame, 1)))
    for first in range(0, n_frames, size):
        block = frames[first : first + size]
        edges = np.arange(first, first + len(block) + 1) / fps
        block[:, :width] = _interpolate(values, times, edges[:-1])
        if row_rate and rows_in_a_frame > _MUCH_FASTER:
            bounds = np.searchsorted(times, edges - 0.5 / row_rate)
            counts = np.diff(bounds)
            if (filled := counts > 0).any():
                rows = values[bounds[0] : bounds[-1]].astype(np.float64)
                starts, sizes = bounds[:-1][filled] - bounds[0], counts[filled, None]
                block[filled, :width] = means = np.add.reduceat(rows, starts) / sizes
                if spread:
                    squares = np.add.reduceat(rows**2, starts) / sizes
                    block[filled, width:] = np.sqrt(np.maximum(squares - means**2, 0))
    return frames


def _interpolate(values: NDArray[Any], times: Times, at: Times) -> NDArray[Any]:
    after = np.searchsorted(times, at, side="right").clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    gaps = np.maximum(times[after] - times[before], 1e-12)
    share = ((at - times[before]) / gaps).clip(0, 1).round(3).astype(np.float32)[:, None]
    first, second = values[before].astype(np.float32), values[after].astype(np.float32)
    # On a row itself, a missing neighbour must not count.
    between = first + share * (second - first)
    return np.where(share == 0, first, np.where(share == 1, second, between))


class LiveResampler:
    """Brings rows that come one at a time to a rate, as `resample` does, without waiting."""

    def __init__(self, fps: float) -> None:
        self._fps, self._n_frames = fps, 0
        self._last: tuple[float, NDArray[Any]] | None = None
        self._steps: list[float] = []
        self._waiting: list[NDArray[Any]] = []

    def feed(self, time: float, row: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """Take a row at `time` seconds from the first, and give the frames that are now known."""
        before, earlier = self._last or (time - 1, row)
        if time <= before:
            return
        self._steps = [*self._steps[-8:], time - before] if self._last else []
        self._last = time, row
        step = statistics.median(self._steps or [math.inf])
        is_hole = time - before > max(_LEAST_HOLE_S, _LEAST_HOLE_ROWS * step) + step
        is_faster = step * self._fps * _MUCH_FASTER < 1
        due = int((time + step / 2) * self._fps) if is_faster else round(time * self._fps) + 1
        yield from self.finish() if due > self._n_frames else ()
        while self._n_frames < due:
            share = min((self._n_frames / self._fps - before) / (time - before), 1)
            is_row = not is_faster and self._n_frames == due - 1 and share > 0.999
            self._n_frames += 1
            yield row if is_row else row * np.nan if is_hole else earlier + share * (row - earlier)
        if is_faster and due == self._n_frames:
            self._waiting.append(row)

    def finish(self) -> Iterator[NDArray[Any]]:
        """Give the frame that is waiting for more rows."""
        if waiting := self._waiting:
            self._waiting, self._n_frames = [], self._n_frames + 1
            yield np.mean(waiting, axis=0)


# --- Lines an annotation up with a recording, whose time counts from its first row.


class Timing(NamedTuple):
    """How a recording's time relates to its files' clock."""

    start: float  # on that clock
    duration: float
    step: float  # between rows
    unit: str
    source: str  # the file, for messages


def line_up(
    annotation: Annotation, timing: Timing, origin: Origin | None
) -> tuple[Annotation, bool]:
    """The annotation in the recording's time, and whether it was on the file's clock."""
    if annotation.in_ticks:
        annotation = _convert_ticks(annotation, timing)
    if annotation.started is not None:
        shift = _match_dates(annotation, timing)
        return replace(annotation.retime(lambda t: round(t + shift, 6)), started=None), False
    if abs(timing.start) <= 1.5 * timing.step or origin == "first-row":
        return annotation, False
    start = timing.start % _DAY_S if unit_of_unix_time(timing.start) else timing.start
    on_clock, from_first = (_measure_outside(annotation, s, timing) for s in (-start, 0))
    if unit_of_unix_time(timing.start) and on_clock and from_first > timing.duration:
        for shift, cause in _list_zone_slips(list_times(annotation)[0] - start):  # times of day
            if _fits_after_slip(annotation, moved := shift - start, timing, cause):
                return annotation.retime(lambda t: round(t + moved, 6)), False
    is_on_clock = origin == "clock" or on_clock <= from_first
    if origin is None and max(on_clock, from_first) < 0.1 * timing.duration:
        notice(
            "Some clocks don't start at 0, and their labels would fit either way. They are taken "
            + (
                "to be on the clock. If they count from the first row, pass `origin='first-row'`."
                if is_on_clock
                else "to count from the first row. If they are on the clock, pass `origin='clock'`."
            )
        )
    if not is_on_clock:
        return annotation, False
    return annotation.retime(lambda t: round(t - start, 6)), True


def list_times(annotation: Annotation) -> list[float]:
    """The first and the last time that has a label, or nothing."""
    segments = annotation.timeline.segments
    times = [*(tag.time for tag in annotation.tags), *(s.start for s in segments[:1])]
    times += [s.end for s in segments[-1:]]
    return [min(times), max(times)] if times else []


def _measure_outside(annotation: Annotation, shift: float, timing: Timing) -> float:
    """How many seconds the labels would reach beyond the recording, at both ends."""
    first, last = (time + shift for time in list_times(annotation) or [-shift, -shift])
    outside = max(-first, 0) + max(last - timing.duration, 0)
    return outside if outside > 2 * timing.step else 0.0


def _convert_ticks(annotation: Annotation, timing: Timing) -> Annotation:
    """Label Studio gives the values of the time column, or if it was told of none, rows."""
    scale = SECONDS_IN.get(timing.unit, timing.step)
    ways = [(scale, 0.0), (1.0, 0.0), (timing.step, timing.start)]

    def measure_misfit(way: tuple[float, float]) -> float:
        first, last = (t * way[0] + way[1] - timing.start for t in list_times(annotation) or [0, 0])
        outside = max(-first, 0) + max(last - timing.duration, 0)
        return outside + 0.1 * (timing.duration - (last - first))

    scale, shift = min(ways, key=measure_misfit)
    return replace(annotation.retime(lambda t: round(t * scale + shift, 6)), in_ticks=False)


def _match_dates(annotation: Annotation, timing: Timing) -> float:
    """The recording's time at the annotation's first label."""
    assert annotation.started is not None
    started, written = annotation.started, format_moment(annotation.started)
    is_dated = unit_of_unix_time(timing.start) == "s"
    apart = (started if is_dated else started % _DAY_S) - timing.start
    if _measure_outside(annotation, apart, timing) == 0:
        return apart
    for shift, cause in _list_date_slips(started, apart) if is_dated else ():
        if _fits_after_slip(annotation, apart + shift, timing, cause):
            return apart + shift
    if _measure_outside(annotation, apart, timing) < 0.5 * timing.duration and is_dated:
        return apart
    own = f"runs from {format_moment(timing.start)}" if is_dated else "has no dates"
    raise InputError(
        f"{annotation.path} begins at {written}, but {timing.source} {own}. Give both on one "
        "clock and in one time zone, or count the labels' times from the recording's start."
    )


def _fits_after_slip(annotation: Annotation, shift: float, timing: Timing, cause: str) -> bool:
    if fits := _measure_outside(annotation, shift, timing) == 0:
        notice(f"Some labels fit their features' clock only if {cause}, so that is assumed.")
    return fits


def _list_date_slips(started: float, apart: float) -> Iterable[tuple[float, str]]:
    """Shifts that turn one way of writing a moment into another, each with its cause."""
    date = datetime.datetime.fromtimestamp(started, datetime.UTC)
    if date.day <= 12:
        swapped = date.replace(day=date.month, month=date.day)
        yield swapped.timestamp() - started, "one of them swaps day and month"
    yield from _list_zone_slips(apart)


def _list_zone_slips(apart: float) -> Iterable[tuple[float, str]]:
    half_hours = math.floor(apart / 1800 + 0.01)
    for hours in (half_hours // 2, half_hours / 2):
        if 0 < abs(hours) <= 14:
            yield -3600 * hours, f"their time zones are {abs(hours):g} h apart"
