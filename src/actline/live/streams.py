"""A stream that FFmpeg can open: reopened when it fails, and never left to run ahead of us."""

import contextlib
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from actline.errors import InputError, format_list, notice
from actline.extras import require
from actline.timeline import frame_at, frame_count
from actline.video.decoding import Picture, Sample, Sampler, decode_frames
from actline.video.probe import (
    SELF_CONTAINED,
    Orientation,
    cause_of,
    colour_fault,
    is_hdr,
    length_fault,
    open_container,
    orientation_of,
    report_hdr,
    size_fault,
)

T = TypeVar("T")

OPEN_S, STALL_S, RETRY_S = 10.0, 5.0, 1.0
_READ_AHEAD = 8
_OPTIONS = {"analyzeduration": "1000000"}  # µs; FFmpeg's five seconds would start us that late
_NO_TIMESTAMPS = 0x80  # FFmpeg's flag of a format, such as MJPEG, whose times it makes up at 25 fps
_WITHOUT_LENGTH = ("mpegts", "mpeg", "matroska,webm")  # formats whose files may state none
_WEBCAM = "webcam://"


class _Input(NamedTuple):
    """What FFmpeg is asked to open."""

    address: str
    options: dict[str, str]
    demuxer: str | None = None


# A device's name goes in the braces. AVFoundation fails unless the camera has exactly the rate
# that is asked for, and few have FFmpeg's default of 29.97.
_WEBCAMS = {
    "linux": _Input("{}", {}, "v4l2"),
    "darwin": _Input("{}:none", {"framerate": "30"}, "avfoundation"),
    "win32": _Input("video={}", {}, "dshow"),
}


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
        self._input, self._fps = _input_for(address), fps
        self._is_file = False  # one that is only served from elsewhere: it ends, and can wait
        self._is_away = False
        self._clock = Clock()
        self._stop = threading.Event()

    def samples(self) -> Generator[tuple[Sample, bool], None, None]:
        """Each frame, and whether it is too late to be worth reading."""
        # FFmpeg's own timeout comes first, but misses a pipe, and sound that goes on alone.
        patience = 1.2 * STALL_S + 1 / self._fps
        samples = _read_ahead(self._read_samples(), self._stop, patience, self._report_silence)
        try:
            for sample, is_late in lateness(samples, 1 / self._fps):
                yield sample, is_late and not self._is_file
        finally:
            self._stop.set()

    def _report_silence(self) -> None:
        if self._clock.has_started and not (self._is_away or self._is_file):
            self._is_away = True
            notice(f"{self.name} has sent no picture since {self._clock.time:.1f} s. Waiting.")

    def _read_samples(self) -> Iterator[Sample]:
        sampler, last, shown_for = Sampler(self._fps), 0.0, 0.0
        for picture in self._pictures():
            if self._is_away:
                self._is_away = False
                notice(f"{self.name} is back at {picture.time:.1f} s.")
                sampler = Sampler(self._fps, frame_at(picture.time, self._fps))
            yield from sampler.until(picture)
            last, shown_for = picture.time, picture.time - last
        yield from sampler.rest(frame_count(last + shown_for, self._fps))

    def _pictures(self) -> Iterator[Picture]:
        import av

        while not self._stop.is_set():
            try:
                yield from self._read_pictures()
                if self._is_file and self._clock.has_started:
                    return
                cause = "it ended"
            except (av.FFmpegError, OSError) as error:
                timed_out = isinstance(error, av.error.ExitError)
                cause = "it stalled" if timed_out else cause_of(error)
            if not self._clock.has_started or self._is_file:
                raise self._unreadable(cause)
            if not self._is_away:
                notice(f"{self.name} was lost at {self._clock.time:.1f} s: {cause}. Reopening it.")
            self._is_away = True
            self._clock.lose_track()
            self._stop.wait(RETRY_S)

    def _read_pictures(self) -> Iterator[Picture]:
        address, options, demuxer = self._input
        with open_container(address, _OPTIONS | options, (OPEN_S, STALL_S), demuxer) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                return
            if fault := size_fault(stream):
                raise self._unreadable(fault)
            if not self._clock.has_started:
                self._is_file = _is_whole_file(container)
            is_stamped = self._is_file or not container.format.flags & _NO_TIMESTAMPS
            for frame in filter(None, decode_frames(container, stream)):
                if fault := colour_fault(frame):
                    raise self._unreadable(fault)
                if not self._clock.has_started:
                    self.orientation = orientation_of(frame)
                    report_hdr([self.name] if is_hdr(frame) else [])
                stamp = frame.time if is_stamped else None
                time = self._clock.read(stamp, trusted=self._is_file)
                if self._is_file and (fault := length_fault(time)):
                    raise self._unreadable(fault)
                yield Picture(time, frame)

    def _unreadable(self, cause: str) -> InputError:
        remedy = "Check that the address sends video."
        if self.name.startswith(_WEBCAM):
            remedy = "Check that this terminal may use the camera, and that it is not in use."
        return InputError(f"{self.name} can't be read: {cause}. {remedy}")


def _input_for(address: str) -> _Input:
    if address.startswith(_WEBCAM):
        return _find_webcam(address)
    if address.lower().startswith(
        "rtsp"
    ):  # UDP doesn't get through NAT, so it is the second choice
        return _Input(address, {"rtsp_flags": "prefer_tcp"})
    # A camera's address may lead to a playlist, as with HLS. What lies on this machine may not.
    is_local = "://" not in address or address.lower().startswith("file:")
    return _Input(address, SELF_CONTAINED if is_local else {})


def _find_webcam(address: str) -> _Input:
    import av

    template, options, demuxer = _WEBCAMS.get(sys.platform, _WEBCAMS["linux"])
    try:
        devices = av.enumerate_input_devices(str(demuxer))
    except (av.FFmpegError, ValueError):  # there are none, or FFmpeg was built without them
        devices = []
    # The list also has microphones, and on a Mac the screens. Linux gives it in no fixed order.
    cameras = [
        device
        for device in sorted(devices, key=lambda device: (len(device.name), device.name))
        if device.media_types != ["audio"] and not device.description.startswith("Capture screen")
    ]
    known = {f"{_WEBCAM}{number}": camera for number, camera in enumerate(cameras)}
    if address not in known:
        choices = format_list(f"{name} ({camera.description})" for name, camera in known.items())
        remedy = f"This machine has {choices}." if known else "None was found: connect one."
        raise InputError(f"{address}: no such webcam. {remedy}")
    notice(f"{address} is {known[address].description}.")
    return _Input(template.format(known[address].name), options, demuxer)


def _is_whole_file(container: Any) -> bool:
    if container.duration:
        return True
    return container.format.name in _WITHOUT_LENGTH and (container.size or 0) > 0


def _read_ahead(
    items: Iterator[T], stop: threading.Event, patience: float, on_silence: Callable[[], None]
) -> Iterator[T]:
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

    def take() -> T | Exception | None:
        while True:
            try:
                return ready.get(timeout=patience)
            except queue.Empty:
                on_silence()

    threading.Thread(target=read, daemon=True).start()
    while (item := take()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item


# --- A stream's time against the machine's: when each picture was taken, and which come too late.


_MOST_LAG_S = 0.5
_JUMP_S = 10.0  # a timestamp further than this from the last is on another clock
_REORDERED_S = 1.0


class Clock:
    """Follows a stream's timestamps, and bridges with the machine's time where they break."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.time, self._now = 0.0, now
        self._read_at: float | None = None
        self._offset: float | None = None
        self._origin = 0.0  # the machine's time less ours, when we last set ours by it

    @property
    def has_started(self) -> bool:
        return self._read_at is not None

    def lose_track(self) -> None:
        self._offset = None

    def read(self, stamp: float | None, *, trusted: bool = False) -> float:
        now = self._now()
        stated = None if stamp is None or self._offset is None else stamp + self._offset
        if stated is not None and (trusted or -_REORDERED_S < stated - self.time < _JUMP_S):
            self.time = max(stated, self.time)
        else:
            if self._read_at is not None:
                # Each opening holds pictures back for a while, which must not be counted twice.
                bridged = min(self.time + now - self._read_at, now - self._origin)
                self.time = max(bridged, self.time)
            self._origin = now - self.time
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
