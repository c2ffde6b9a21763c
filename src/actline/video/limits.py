"""What actline lets FFmpeg open. Each limit lies well above what users bring."""

from typing import Any

LONGEST_S = 7 * 24 * 3600
MOST_PIXELS = 100_000_000  # in a picture: three times 8K
LEAST_SAMPLE_FPS, MOST_SAMPLE_FPS = 0.001, 10_000

# FFmpeg goes by content, and would follow a playlist named a.mp4 to the files that it lists.
_DEMUXERS = (
    *("asf", "avi", "dv", "flv", "gif", "ivf", "matroska", "mov", "mpeg", "mpegts", "mxf", "nut"),
    *("ogg", "rm", "wtv", "dhav", "apng", "yuv4mpegpipe", "mpjpeg", "mjpeg", "jpeg_pipe"),
    *("png_pipe", "ppm_pipe", "bmp_pipe", "av1", "obu", "h263", "h264", "hevc", "vvc", "vc1"),
    *("m4v", "mpegvideo", "v4l2"),
)
SELF_CONTAINED = {"format_whitelist": ",".join(_DEMUXERS)}
NOT_SELF_CONTAINED = "it is a playlist, or in another format that actline doesn't read"
# For decoders, since a picture may be larger than the file's header says.
PIXEL_LIMIT = {"max_pixels": str(MOST_PIXELS)}


def size_fault(stream: Any) -> str | None:
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height <= MOST_PIXELS:
        return None
    return f"its pictures are {width} by {height}, over the limit of {MOST_PIXELS:,} pixels"


def length_fault(seconds: float) -> str | None:
    if seconds <= LONGEST_S:
        return None
    return f"it claims to last {seconds:,.0f} s, over the limit of {LONGEST_S // 86400} days"
