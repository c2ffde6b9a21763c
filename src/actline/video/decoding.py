"""Streams a video at a chosen rate, by timestamp. Memory doesn't grow with its length."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from time import sleep
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import notice
from actline.timeline import frame_at
from actline.video.probe import BrokenVideo, Orientation, Video, colour_fault, open_video

Pixels = NDArray[np.uint8]  # (rows, columns, RGB)

_MOST_LOST_S = 0.5  # a longer damaged stretch would be labelled without being seen
_AVI_REORDERING = 16  # the most pictures that H.264 holds back


class Picture(NamedTuple):
    time: float
    frame: Any  # PyAV's, as stored


class Sample(NamedTuple):
    time: float  # the middle of the frame that it stands for
    picture: Picture  # on the screen at that time
    before: Picture  # the one that it replaced; for the video's first, itself


class Resizer:
    """Gives the picture upright, squeezed to a square so that nothing at an edge is lost."""

    def __init__(
        self, orientation: Orientation, side: int, crop: Sequence[float] | None = None
    ) -> None:
        from av.video.reformatter import VideoReformatter

        self._to_square, self._to_rgb = VideoReformatter(), VideoReformatter()
        self._orientation, self._side, self._crop = orientation, side, crop

    def __call__(self, picture: Picture) -> Pixels:
        if self._crop is None:
            return self._turn_upright(self._squeeze(picture.frame))
        whole = self._to_rgb.reformat(picture.frame, format="rgb24", threads=1).to_ndarray()
        upright = self._turn_upright(whole)
        (left, top, right, bottom), (height, width, _) = self._crop, upright.shape
        rows = slice(int(top * height), math.ceil(bottom * height))
        columns = slice(int(left * width), math.ceil(right * width))
        region = np.ascontiguousarray(upright[rows, columns])
        return self._squeeze(type(picture.frame).from_ndarray(region, format="rgb24"))

    def _squeeze(self, frame: Any) -> Pixels:
        small = self._to_square.reformat(
            frame, self._side, self._side, "rgb24", interpolation="BICUBIC", threads=1
        )
        return small.to_ndarray().astype(np.uint8, copy=False)

    def _turn_upright(self, pixels: NDArray[Any]) -> Pixels:
        transpose, flip_rows, flip_columns = self._orientation
        pixels = pixels.transpose(1, 0, 2) if transpose else pixels
        return pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


class Sampler:
    """Each frame takes the picture at its middle, as it takes the label there.

    Until a late stream's first picture, that picture stands in.
    """

    def __init__(self, fps: float, start: int = 0) -> None:
        self._fps, self._index = fps, start
        self._shown: tuple[Picture, Picture] | None = None  # with the one before it

    @property
    def has_begun(self) -> bool:
        return self._shown is not None

    def until(self, picture: Picture) -> Iterator[Sample]:
        """The frames that are settled once the next picture has come."""
        settled = self.rest(frame_at(picture.time, self._fps))
        self._shown = picture, self._shown[0] if self._shown else picture
        return settled

    def rest(self, stop: int) -> Iterator[Sample]:
        """The frames before `stop`, if no other picture comes."""
        if (shown := self._shown) is None:
            return iter(())
        indices, self._index = range(self._index, stop), max(self._index, stop)
        return (Sample((index + 0.5) / self._fps, *shown) for index in indices)


def samples(video: Video, fps: float, start: int, stop: int) -> Iterator[Sample]:
    """Frames `start` to `stop`."""
    sampler = Sampler(fps, start)
    for picture in read_pictures(video, start / fps):
        if frame_at(picture.time, fps) >= stop and sampler.has_begun:
            break
        yield from sampler.until(picture)
    yield from sampler.rest(stop)


def read_pictures(video: Video, needed_from: float) -> Iterator[Picture]:
    """Give the pictures in order, from the start or from at least two before `needed_from`."""
    if needed_from > 2 and video.is_indexed:
        pictures = _decode(video, needed_from - 1)
        try:
            first = list(itertools.islice(pictures, 2))
        except BrokenVideo:
            first = []
        if len(first) == 2 and first[0].frame.key_frame and first[1].time <= needed_from:
            return itertools.chain(first, pictures)
    return _decode(video, None)


def _decode(video: Video, seek_to: float | None) -> Iterator[Picture]:
    with open_video(video.path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        if seek_to is not None:
            container.seek(int((video.origin + seek_to) / stream.time_base), stream=stream)
        # AVI stamps pictures in the order that they are stored, not that in which they are shown.
        shuffled = container.format.name == "avi" and stream.codec_context.has_b_frames
        frames = decode_frames(container, stream)
        last, damaged = None, False
        for stamp, frame in _restamp(frames, _AVI_REORDERING if shuffled else 0):
            if frame is None:
                damaged = True
                continue
            if fault := colour_fault(frame):
                raise BrokenVideo(video.path, fault)
            guess = 0.0 if last is None else last + 1 / video.fps
            time = guess if stamp is None else stamp - video.origin
            if damaged and last is not None:
                _check_loss(video, guess, time)
            last, damaged = time, False
            length = float((frame.duration or 0) * stream.time_base) or 1 / video.fps
            yield Picture(time, frame)
    if last is None:
        raise BrokenVideo(video.path, "none of its pictures can be decoded")
    if damaged or video.duration - (last + length) > _MOST_LOST_S:
        _check_loss(video, last + length, video.duration)


def decode_frames(container: Any, stream: Any) -> Iterator[Any]:
    """Each decoded frame, and None for each packet that the decoder refuses."""
    import av

    for packet in _packets(container, stream):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            yield None


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    while True:
        try:
            yield from container.demux(stream)
            return
        except BlockingIOError:  # a Mac's webcam says "try again" until it has the next picture
            sleep(0.005)


def _restamp(frames: Iterator[Any], window: int) -> Iterator[tuple[float | None, Any]]:
    """Each frame with the earliest timestamp left among it and the `window` frames after it."""
    waiting: deque[Any] = deque()
    stamps: list[float] = []
    for frame in frames:
        if frame is None or frame.time is None:
            yield None, frame
            continue
        waiting.append(frame)
        heapq.heappush(stamps, frame.time)
        if len(waiting) > window:
            yield heapq.heappop(stamps), waiting.popleft()
    yield from zip(sorted(stamps), waiting, strict=True)


def _check_loss(video: Video, start: float, end: float) -> None:
    if end - start > _MOST_LOST_S:
        raise BrokenVideo(video.path, f"it is damaged from {start:.1f} to {end:.1f} s")
    notice(f"{video.path} has damaged pictures. The one before each takes its place.")
