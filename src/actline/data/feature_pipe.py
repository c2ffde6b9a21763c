"""Reads features that come a line at a time, as from a pipe."""

import codecs
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.data.clocks import NO_CLOCK, LiveResampler, Ticks, choose_unit
from actline.data.feature_tables import (
    CLOCK,
    COUNTER,
    check_names,
    is_by_pandas,
    is_clock_text,
    is_header,
    join_deeplabcut_header,
    parse_clock_text,
)
from actline.data.stream_spec import StreamSpec
from actline.errors import InputError, format_count, format_list, notice
from actline.files import detect_encoding
from actline.formats.table import COMMENT, find_separator, parse_cell, split_line
from actline.formats.times import SECONDS_IN, is_moment, parse_moments
from actline.limits import MAX_LINE_LENGTH, MAX_PAUSE_S

Row = NDArray[np.float32]

_REMEDY = "Send a row of numbers for each frame."
_DEEPLABCUT_ROWS = ("scorer", "individuals", "bodyparts", "coords")


class _Columns(NamedTuple):
    """Positions in a row."""

    width: int
    features: list[int]
    clock: int | None = None
    ticks: Ticks | None = None  # what the header says of that column


def feature_rows(
    file: io.BufferedIOBase, name: str, spec: StreamSpec, fps: float | None = None
) -> Iterator[Row]:
    """A row (spec.width,) for each frame, with NaN where a value is missing.

    A first line of names says where the model's columns are. If it names a clock, the rows are
    brought to `fps` by that.
    """
    assert spec.width is not None
    columns, follower = None, None
    above: list[list[str]] = []  # DeepLabCut's rows of names
    for number, line in enumerate(_lines(file, name), 1):
        line, where = line.strip(" "), f"{name}, line {number}"
        if not line or COMMENT.match(line):
            continue
        if columns is None:
            names = _cells(line, is_single=False)
            if names[0] in _DEEPLABCUT_ROWS and (above or len({*names[1:]}) == 1):
                above.append(names)
                if names[0] != "coords" or len({*map(len, above)}) > 1:
                    continue
                names = [own.replace("\t", " ") for own in join_deeplabcut_header(above[1:])]
            if is_header(names):
                columns = _place(names[:-1] if names[-1] == "" else names, where, spec)
                continue
            columns = _Columns(spec.width, list(range(spec.width)))
        cells = _cells(line, is_single=columns.width == 1)
        row = _read_row(cells, columns, where)
        follower = follower or _ClockFollower(columns, spec, fps)
        yield from follower.feed(row, cells, where)
    if follower is None:
        raise InputError(f"{name} ended before its first row. {_REMEDY}")
    yield from follower.finish()


def _read_row(cells: list[str], columns: _Columns, where: str) -> Row:
    # A column that the model doesn't read may hold text.
    values = [parse_cell(cells[n]) for n in columns.features if n < len(cells)]
    if None in values:
        wrong = cells[columns.features[values.index(None)]]
        raise InputError(f"{where}: {wrong[:40]!r} is not a number. {_REMEDY}")
    if len(cells) != columns.width and cells[columns.width :] != [""]:  # a separator may end it
        raise InputError(
            f"{where} has {format_count(len(cells), 'number')}, where {columns.width} are needed. "
            "Send the features that the model was trained with, and nan for a missing one. A "
            "column of times or frame numbers needs a first line that names the columns."
        )
    with np.errstate(over="ignore"):
        row = np.array(values, dtype=np.float32)
    if np.isinf(row).any():
        raise InputError(f"{where} has an infinite value. Send nan for a missing one.")
    return row


class _ClockFollower:
    """Turns rows into frames. The first two rows show the clock's unit."""

    def __init__(self, columns: _Columns, spec: StreamSpec, fps: float | None) -> None:
        self._at = columns.clock if fps else None
        self._ticks, self._spec, self._fps = columns.ticks, spec, fps or 1.0
        self._resampler = LiveResampler(self._fps)
        self._first: float | None = None
        self._tick_s: float | None = None
        self._last = 0.0

    def feed(self, row: Row, cells: list[str], where: str) -> Iterator[Row]:
        if self._at is None:
            yield row
            return
        tick = _parse_tick(cells[self._at], where)
        if self._first is None:
            self._first = tick
        elif self._tick_s is None:
            self._tick_s = self._measure_tick(self._first, tick, is_clock_text(cells[self._at]))
            if self._tick_s is None:
                notice(f"{where}: the clock is too coarse to follow, so each row is one frame.")
                self._at = None
                yield row
                return
        time = (tick - self._first) * (self._tick_s or 0)
        if not abs(time - self._last) <= MAX_PAUSE_S or time < self._last - 1:
            raise InputError(
                f"{where}: the clock jumps from {self._last:g} s to {time:g} s. Start again, or "
                "send the rows without it."
            )
        self._last = max(time, self._last)
        with np.errstate(all="ignore"):
            frames = [*self._resampler.feed(time, row)]
        yield from frames

    def finish(self) -> Iterator[Row]:
        return self._resampler.finish()

    def _measure_tick(self, first: float, second: float, is_in_seconds: bool) -> float | None:
        assert self._ticks is not None
        ticks = self._ticks._replace(values=np.array([first, second]))
        stated = "s" if is_in_seconds else self._spec.clock_unit
        unit = stated or choose_unit(ticks, self._fps, None, self._spec.usual_unit)
        if unit is None or second <= first:
            return None
        return SECONDS_IN.get(unit) or 1 / self._fps / (second - first if unit == "rows" else 1)


def _parse_tick(cell: str, where: str) -> float:
    try:
        if is_clock_text(cell):
            return parse_moments([cell])[0] if is_moment(cell) else parse_clock_text(cell)
        if (tick := parse_cell(cell)) is not None and math.isfinite(tick):
            return tick
    except ValueError:
        pass
    raise InputError(f"{where}: {cell[:40]!r} is not a time. Give every row one.")


def _lines(file: io.BufferedIOBase, name: str) -> Iterator[str]:
    """Each as soon as it has come, however it ends."""
    chunk, pending = file.read1(), ""
    decode = codecs.getincrementaldecoder(detect_encoding(chunk))("replace")
    decoder = io.IncrementalNewlineDecoder(decode, translate=True)
    while chunk:
        *whole, pending = (pending + decoder.decode(chunk)).split("\n")
        yield from whole
        if len(pending) > MAX_LINE_LENGTH:
            raise InputError(f"{name} has a line that never ends. {_REMEDY}")
        chunk = file.read1()
    yield from (pending + decoder.decode(b"", True)).split("\n")


def _cells(line: str, *, is_single: bool) -> list[str]:
    """In a single column, a comma is a decimal one."""
    if line[0] + line[-1] in ("[]", "()"):  # a printed list, tuple or array
        line = line[1:-1]
    return split_line(line, None if is_single else find_separator(line)) or [""]


def _place(header: list[str], where: str, spec: StreamSpec) -> _Columns:
    """No later row shows which columns rise, so the names and the model's width decide."""
    check_names(header, where)
    kinds: list[Any] = [
        "time" if CLOCK.fullmatch(name) else "counter" if COUNTER.fullmatch(name) else "other"
        for name in map(str.casefold, header)
    ]
    ticks = [Ticks(name, np.empty(0), kind) for name, kind in zip(header, kinds, strict=True)]
    features = _find_features(header, ticks, where, spec)
    others = [n for n in range(len(header)) if n not in features]
    clocks = [n for n in others if header[n] == spec.clock]
    clocks += [n for n in others if ticks[n].is_named_as_time]
    clocks += sorted((n for n in others if kinds[n] == "counter"), key=lambda n: not header[n])
    if not clocks or spec.clock == NO_CLOCK:
        return _Columns(len(header), features)
    return _Columns(len(header), features, clocks[0], ticks[clocks[0]])


def _find_features(
    header: list[str], ticks: Sequence[Ticks], where: str, spec: StreamSpec
) -> list[int]:
    names = spec.columns
    if names is not None and len(set(names)) == len(names) and not is_by_pandas(header):
        if not (lacking := [name for name in names if name not in header]):
            return [header.index(name) for name in names]
        if spec.poses is None:  # a tracker names its individuals anew for each project
            raise InputError(
                f"{where} lacks the columns {format_list(lacking)}, which the model was trained "
                "with. Name them, or send their numbers in that order with no header."
            )
    counters = [n for n, own in enumerate(ticks) if own.kind == "counter"]
    counter = min(counters, key=lambda n: "frame" not in header[n].casefold(), default=None)
    for features in (
        [n for n, own in enumerate(ticks) if own.kind != "time" and n != counter],
        [n for n, own in enumerate(ticks) if own.kind == "other" and not own.is_named_as_time],
    ):
        if len(features) == spec.width:
            return features
    raise InputError(
        f"{where} is no row of numbers, and no header of {format_count(spec.width or 0, 'feature')}"
        ". Send the features that the model was trained with."
    )
