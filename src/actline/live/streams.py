"""A stream that FFmpeg can open: reopened when it fails, and never left to run ahead of us."""

import contextlib
import queue
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from actline.errors import InputError, notice
from actline.extras import require
from actline.timeline import frame_at, frame_count
from actline.video.decoding import Picture, Sample, Sampler, decoded_frames
from actline.video.probe import Orientation, orientation_of

T = TypeVar("T")

OPEN_S, STALL_S, RETRY_S = 10.0, 5.0, 1.0
_MOST_LAG_S = 0.5
_JUMP_S = 10.0  # a timestamp further than this from the last is on another clock
_GAP_S = 1.0
_READ_AHEAD = 8
_OPTIONS = {"analyzeduration": "1000000"}  # µs; FFmpeg's five seconds would start us that late


def is_stream(source: str) -> bool:
    """A URL, or a path to a pipe or a device."""
    if re.match(r"[a-z][a-z\d+.-]+://", source, re.IGNORECASE):
        return True
    return Path(source).is_fifo() or Path(source).is_char_device()


class Broadcast:
    """Time counts from the first picture, and runs on while the stream is away."""

    def __init__(self, address: str, fps: float) -> None:
        # A password or a token stays out of messages.
        self.name = re.sub(r"(?<=://)[^/]*@|\?.*", "", address)
        require("av", f"Reading {self.name}")
        self.orientation = Orientation()
        self._address, self._fps = address, fps
        self._is_file = False  # one that is only served from elsewhere: it ends, and can wait
        self._clock = Clock()
        self._stop = threading.Event()

    def samples(self) -> Generator[tuple[Sample, bool], None, None]:
        """Each frame, and whether it is too late to be worth reading."""
        try:
            for sample, is_late in lateness(_ahead(self._sampled(), self._stop), 1 / self._fps):
                yield sample, is_late and not self._is_file
        finally:
            self._stop.set()

    def _sampled(self) -> Iterator[Sample]:
        sampler, last, shown_for = Sampler(self._fps), 0.0, 0.0
        for picture in self._pictures():
            if picture.time - last > _GAP_S + 1 / self._fps and not self._is_file:
                sampler = Sampler(self._fps, frame_at(picture.time, self._fps))
            yield from sampler.until(picture)
            last, shown_for = picture.time, picture.time - last
        yield from sampler.rest(frame_count(last + shown_for, self._fps))

    def _pictures(self) -> Iterator[Picture]:
        import av

        is_away = False
        while not self._stop.is_set():
            try:
                for picture in self._connected():
                    if is_away:
                        notice(f"{self.name} is back at {picture.time:.1f} s.")
                    is_away = False
                    yield picture
                if self._is_file and self._clock.has_started:
                    return
                cause = "it ended"
            except (av.FFmpegError, OSError) as error:
                timed_out = isinstance(error, av.error.ExitError)
                cause = "it stalled" if timed_out else str(error.strerror).rstrip(".").lower()
            if not self._clock.has_started or self._is_file:
                raise InputError(
                    f"{self.name} can't be read: {cause}. Check that the address sends video."
                )
            if not is_away:
                notice(f"{self.name} was lost at {self._clock.time:.1f} s: {cause}. Reopening it.")
            is_away = True
            self._clock.lose_track()
            self._stop.wait(RETRY_S)

    def _connected(self) -> Iterator[Picture]:
        import av

        with av.open(
            self._address, timeout=(OPEN_S, STALL_S), options=_OPTIONS, metadata_errors="replace"
        ) as container:
            if (stream := container.streams.best("video")) is None:
                return
            if not self._clock.has_started:
                self._is_file = bool(container.duration)
            for frame in filter(None, decoded_frames(container, stream)):
                if not self._clock.has_started:
                    self.orientation = orientation_of(frame)
                yield Picture(self._clock.read(frame.time, trusted=self._is_file), frame)


class Clock:
    """Follows a stream's timestamps, and bridges with the machine's time where they break."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.time, self._now = 0.0, now
        self._read_at: float | None = None
        self._offset: float | None = None

    @property
    def has_started(self) -> bool:
        return self._read_at is not None

    def lose_track(self) -> None:
        self._offset = None

    def read(self, stamp: float | None, *, trusted: bool = False) -> float:
        now = self._now()
        stated = None if stamp is None or self._offset is None else stamp + self._offset
        if stated is not None and (trusted or -_GAP_S < stated - self.time < _JUMP_S):
            self.time = max(stated, self.time)
        else:
            self.time += 0 if self._read_at is None else now - self._read_at
            self._offset = None if stamp is None else self.time - stamp
        self._read_at = now
        return self.time


def lateness(
    samples: Iterable[Sample], interval: float, now: Callable[[], float] = time.monotonic
) -> Iterator[tuple[Sample, bool]]:
    """A sample is late if we kept it waiting, and not if the source kept us.

    So a source that is slow, or sends in bursts, loses no frame.
    """
    is_late, asked = False, now()
    start = None  # the moment at which the stream's time 0 was due
    for sample in samples:
        came = now()
        if start is None:
            start = came - sample.time
        # While we skip, a short wait is only the decoder working through what has piled up.
        elif came - asked >= (0.9 if is_late else 0.1) * interval:
            start = max(start, came - sample.time)
        is_late = came - start - sample.time > _MOST_LAG_S
        yield sample, is_late
        asked = now()


def _ahead(items: Iterator[T], stop: threading.Event) -> Iterator[T]:
    """Another thread reads on while we work, or packets would be lost. It may block for long."""
    ready: queue.Queue[T | Exception | None] = queue.Queue(_READ_AHEAD)

    def hand_over(item: T | Exception | None) -> bool:
        while not stop.is_set():
            with contextlib.suppress(queue.Full):
                ready.put(item, timeout=0.1)
                return True
        return False

    def read() -> None:
        try:
            if all(map(hand_over, items)):
                hand_over(None)
        except Exception as error:
            hand_over(error)

    threading.Thread(target=read, daemon=True).start()
    while (item := ready.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item
