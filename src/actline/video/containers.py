"""Has FFmpeg open a file or a stream, within actline's limits."""

import errno
from collections.abc import Mapping
from typing import Any

from actline.limits import MAX_PIXELS, MAX_VIDEO_DAYS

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
