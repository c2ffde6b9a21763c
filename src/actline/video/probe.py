"""Opens a video, and finds its clock, length and orientation from a single picture."""

import contextlib
import dataclasses
import errno
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError, format_list, notice
from actline.extras import require
from actline.files import unreadable
from actline.formats.annotation import Annotation, MediaFacts
from actline.formats.media import VIDEO_SUFFIXES
from actline.formats.writing import find_media
from actline.limits import MAX_PIXELS, MAX_VIDEO_DAYS
from actline.timeline import Stretch, frame_count

# --- Has FFmpeg open a file or a stream, within actline's limits.


# FFmpeg goes by content, and would follow a playlist named a.mp4 to the files that it lists.
_DEMUXERS = (
    *("asf", "avi", "dv", "flv", "gif", "ivf", "matroska", "mov", "mpeg", "mpegts", "mxf", "nut"),
    *("ogg", "rm", "wtv", "dhav", "apng", "yuv4mpegpipe", "mpjpeg", "mjpeg", "jpeg_pipe"),
    *("png_pipe", "ppm_pipe", "bmp_pipe", "av1", "obu", "h263", "h264", "hevc", "vvc", "vc1"),
    *("m4v", "mpegvideo", "v4l2"),
)
SELF_CONTAINED = {"format_whitelist": ",".join(_DEMUXERS)}
_NOT_SELF_CONTAINED = "it is a playlist, or in another format that actline doesn't read"
# For decoders, since a picture may be larger than the file's header says.
PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS)}
# Colour matrices, by their numbers in ITU-T H.273.
_USUAL_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_RARE_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 14: "ICtCp"}


def open_container(
    address: str,
    options: Mapping[str, str],
    timeout: tuple[float, float] | None = None,
    demuxer: str | None = None,
) -> Any:
    import av

    # PyAV 18 must be told to accept metadata that isn't UTF-8. PyAV 19 always does.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}
    try:
        container = av.open(
            address,
            format=demuxer,
            options=PIXEL_LIMIT,
            container_options=dict(options),
            timeout=timeout,
            **lenient,
        )
    except av.error.ArgumentError:
        if "format_whitelist" not in options:
            raise
        raise av.error.ArgumentError(errno.EINVAL, _NOT_SELF_CONTAINED) from None
    for stream in container.streams.video:
        if stream.codec_context is not None:
            stream.codec_context.options.update(PIXEL_LIMIT)
    return container


def cause_of(error: Any) -> str:
    """FFmpeg's or the system's words, to go inside a sentence."""
    return str(error.strerror).rstrip(".").lower()


def size_fault(stream: Any) -> str | None:
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height <= MAX_PIXELS:
        return None
    return f"its pictures are {width} by {height}, over the limit of {MAX_PIXELS:,} pixels"


def colour_fault(frame: Any) -> str | None:
    if frame.colorspace in _USUAL_MATRICES:
        return None
    try:
        frame.reformat(2, 2, "rgb24", threads=1)  # grey and RGB convert, whatever the tag says
    except OSError:
        name = _RARE_MATRICES.get(frame.colorspace, f"number {frame.colorspace}")
        return f"its colour matrix is {name}, which FFmpeg can't convert (BT.709 is the usual one)"
    return None


def length_fault(seconds: float) -> str | None:
    if seconds <= MAX_VIDEO_DAYS * 24 * 3600:
        return None
    return f"it claims to last {seconds:,.0f} s, over the limit of {MAX_VIDEO_DAYS} days"


# --- A video's clock, length and orientation, found without decoding more than one picture.


_READ_WHOLE_BYTES = 32_000_000  # of a larger file, only the end is searched for the last picture
_END_S = 5
# A longer wait for a picture is a dropout. A screen recorder or a time-lapse waits less.
_LEAST_HOLE_S, _LEAST_HOLE_PICTURES = 5, 30
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, by their numbers in ITU-T H.273


class BrokenVideo(InputError):
    """A fault of one file, which need not stop work on others."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(
            f"{path} can't be read as a video: {cause}. Copy or export it again, or remove it."
        )
        self._given = path, cause

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        """So that a worker can send it back."""
        return type(self), self._given


class Orientation(NamedTuple):
    """What a player does to a stored picture, in this order."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


@dataclass(frozen=True)
class Video:
    """Time counts as in a player: from the start of the file's earliest stream."""

    path: Path
    origin: float  # the timestamp, in seconds, of time 0
    duration: float  # to the end of the last picture
    fps: float  # the mean rate, where it varies
    orientation: Orientation
    is_indexed: bool  # in other formats, timestamps after a seek may be guesses
    is_hdr: bool
    holes: tuple[Stretch, ...] = ()  # in which no picture came

    def n_frames(self, sample_fps: float) -> int:
        try:
            return max(frame_count(self.duration, sample_fps), 1)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream."""
    require("av", f"Reading {path}")
    import av

    try:
        path.open("rb").close()
    except OSError as error:
        raise BrokenVideo(path, cause_of(error)) from None
    try:
        # Absolute, or FFmpeg would take a name such as 12:30.mp4 for a URL.
        with open_container(os.fspath(path.absolute()), SELF_CONTAINED) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise BrokenVideo(path, "it has no pictures in a known coding")
            if fault := size_fault(stream):
                raise BrokenVideo(path, fault)
            yield container, stream
    except av.FFmpegError as error:
        raise BrokenVideo(path, cause_of(error)) from None


def probe(path: Path) -> Video:
    if not os.path.lexists(path):
        raise unreadable(path, FileNotFoundError())
    with open_video(path) as (container, stream):
        fps = float(stream.average_rate or stream.guessed_rate or 25)
        picture = _first_picture(container, stream)
        if picture is None:
            raise BrokenVideo(path, "none of its pictures can be decoded")
        if fault := colour_fault(picture):
            raise BrokenVideo(path, fault)
        first, start = picture.time or 0.0, (container.start_time or 0) / 1e6
        # Sound may begin just before 0, to prime its decoder. AVI has an order and no timestamps.
        origin = first if container.format.name == "avi" else min(first, max(start, 0.0))
        is_indexed = not {"mp4", "matroska"}.isdisjoint(container.format.name.split(","))
        is_joinable = container.format.name in ("mpegts", "mpeg")  # end to end, clocks and all
        orientation, promised = orientation_of(picture), (container.duration or 0) / 1e6
        is_large = path.stat().st_size > _READ_WHOLE_BYTES
        is_long = is_large and promised > _END_S and not (is_joinable or _has_gap_in_index(stream))

    ends = _ends(path, fps, start + promised - _END_S) if is_long else None
    if (ends := ends or _ends(path, fps, None)) is None:
        raise BrokenVideo(path, "its pictures have no timestamps, as in a camera's raw H.264")
    video_end, any_end, stamps = ends
    # Some containers count their duration from 0, and others from their start.
    if max(any_end, any_end - start) < promised - max(1.0, 0.02 * promised):
        cause = f"it is cut short, at {any_end - origin:.1f} of {promised:.1f} s"
        raise BrokenVideo(path, cause)
    if fault := length_fault(video_end - origin):
        raise BrokenVideo(path, fault)
    holes = _find_holes(np.sort(stamps) - origin)
    duration = video_end - origin
    return Video(path, origin, duration, fps, orientation, is_indexed, is_hdr(picture), holes)


def _find_holes(times: NDArray[np.float64]) -> tuple[Stretch, ...]:
    steps = np.diff(times)
    usual = float(np.median(steps)) if len(steps) else 0.0
    before = np.flatnonzero(steps > max(_LEAST_HOLE_S, _LEAST_HOLE_PICTURES * usual))
    return tuple((round(float(times[n] + usual), 6), round(float(times[n + 1]), 6)) for n in before)


def _has_gap_in_index(stream: Any) -> bool:
    """Whether a large file may have a hole. Its index lists its pictures, or its key pictures."""
    steps = np.diff([entry.timestamp for entry in stream.index_entries]) * float(stream.time_base)
    return bool(len(steps) and steps.max() > _LEAST_HOLE_S + np.quantile(steps, 0.9))


def is_hdr(picture: Any) -> bool:
    return picture.color_trc in _HDR_TRANSFERS


def report_hdr(names: Sequence[object]) -> None:
    """Tone mapping would change the features that stored models were trained on."""
    if names:
        notice(
            f"{format_list(names)} {'is' if len(names) == 1 else 'are'} HDR. actline does no tone "
            "mapping, so HDR looks paler to a model than ordinary (SDR) video. Train and predict "
            "on the same kind, or record or export everything as SDR."
        )


def with_media_facts(annotation: Annotation) -> Annotation:
    """Add the length, rate and sound of the annotation's video, if that can be read here."""
    if annotation.media and (file := find_media(annotation, annotation.media[0])):
        with contextlib.suppress(InputError), open_video(file) as (container, _):
            video = probe(file)
            facts = MediaFacts(video.duration, video.fps, bool(container.streams.audio))
            return dataclasses.replace(annotation, media_facts=facts)
    return annotation


def picture_edges(video: Video) -> NDArray[np.float64]:
    """When each of the video's own frames begins, and then when the last one ends."""
    with open_video(video.path) as (container, stream):
        stamps = [p.pts for p in container.demux(stream) if p.size and not p.is_discard]
        if None in stamps:
            return np.linspace(0, video.duration, len(stamps) + 1)
        times = np.sort(stamps) * float(stream.time_base) - video.origin
    return np.concatenate([[0.0], times[1:], [video.duration]])


def _first_picture(container: Any, stream: Any) -> Any:
    import av

    for packet in container.demux(stream):
        with contextlib.suppress(av.FFmpegError):  # a stream may be cut in the middle of a group
            for picture in packet.decode():
                return picture
    return None


def _ends(path: Path, fps: float, after: float | None) -> tuple[float, float, list[float]] | None:
    """When the pictures end, when the last of all streams does, and when each picture begins."""
    import av

    video_end = any_end = latest = -math.inf
    stamps = []
    with open_video(path) as (container, stream), contextlib.suppress(av.FFmpegError):
        if after is not None:
            container.seek(int(after / stream.time_base), stream=stream)
        for packet in container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is None or packet.is_discard:
                continue
            end = float((stamp + (packet.duration or 0)) * packet.time_base)
            if packet.stream.index == stream.index:
                end += 0 if packet.duration else 1 / fps
                if packet.dts is not None and packet.dts < latest - 1 / packet.time_base:
                    raise BrokenVideo(path, "its clock jumps back, as where files were joined")
                video_end = max(video_end, end)
                stamps.append(float(stamp * packet.time_base))
                latest = latest if packet.dts is None else packet.dts
            any_end = max(any_end, end)
    return None if video_end == -math.inf else (video_end, any_end, stamps)


def orientation_of(picture: Any) -> Orientation:
    matrix = picture.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # The point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), dtype=np.int32)[:5].tolist()
    return Orientation(False, d < 0, a < 0) if abs(a) >= abs(b) else Orientation(True, b < 0, c < 0)
