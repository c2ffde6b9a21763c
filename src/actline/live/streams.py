"""A stream that FFmpeg can open: reopened when it fails, and never left to run ahead of us."""

import contextlib
import queue
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from actline.errors import InputError, listed, notice
from actline.extras import require
from actline.live.timing import Clock, lateness
from actline.timeline import frame_at, frame_count
from actline.video.containers import (
    SELF_CONTAINED,
    cause_of,
    colour_fault,
    length_fault,
    open_container,
    size_fault,
)
from actline.video.decoding import Picture, Sample, Sampler, decoded_frames
from actline.video.probe import Orientation, is_hdr, orientation_of, report_hdr

T = TypeVar("T")

OPEN_S, STALL_S, RETRY_S = 10.0, 5.0, 1.0
_READ_AHEAD = 8
_OPTIONS = {
    "analyzeduration": "1000000",  # µs; FFmpeg's five seconds would start us that late
    "rtsp_flags": "prefer_tcp",  # UDP doesn't get through NAT, so it is only the second choice
}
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
        samples = _ahead(self._sampled(), self._stop, patience, self._report_silence)
        try:
            for sample, is_late in lateness(samples, 1 / self._fps):
                yield sample, is_late and not self._is_file
        finally:
            self._stop.set()

    def _report_silence(self) -> None:
        if self._clock.has_started and not (self._is_away or self._is_file):
            self._is_away = True
            notice(f"{self.name} has sent no picture since {self._clock.time:.1f} s. Waiting.")

    def _sampled(self) -> Iterator[Sample]:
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
                yield from self._connected()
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

    def _connected(self) -> Iterator[Picture]:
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
            for frame in filter(None, decoded_frames(container, stream)):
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
        choices = listed(f"{name} ({camera.description})" for name, camera in known.items())
        remedy = f"This machine has {choices}." if known else "None was found: connect one."
        raise InputError(f"{address}: no such webcam. {remedy}")
    notice(f"{address} is {known[address].description}.")
    return _Input(template.format(known[address].name), options, demuxer)


def _is_whole_file(container: Any) -> bool:
    if container.duration:
        return True
    return container.format.name in _WITHOUT_LENGTH and (container.size or 0) > 0


def _ahead(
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
