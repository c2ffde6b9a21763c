"""Writes H.264 in MP4, which every browser plays. Memory doesn't grow with a video's length."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from actline.errors import notice
from actline.files import replace_file
from actline.progress import track
from actline.video.decoding import Picture, Pixels, decode_frames, read_pictures
from actline.video.probe import Video, open_video

Painter = Callable[[Pixels, float], object]  # draws on an upright picture, given its time

_TICK = Fraction(1, 90_000)
_SOUND_RATE = 48_000
_BT709, _LIMITED_RANGE = 1, 1  # as FFmpeg numbers them


def is_playable(path: Path) -> bool:
    """Whether the common browsers all play the file's pictures."""
    with open_video(path) as (_, stream):
        codec = stream.codec_context.codec.canonical_name
        is_plain = stream.codec_context.pix_fmt in ("yuv420p", "yuvj420p")
    codecs = {".mp4": ("h264", "vp9"), ".m4v": ("h264",), ".webm": ("vp8", "vp9")}
    return is_plain and codec in codecs.get(path.suffix.lower(), ())


def copy_video(video: Video, output: Path, paint: Painter | None = None) -> None:
    """Write every picture at its own time, with the sound."""
    with track(f"Writing {output.name}", round(video.duration * video.fps), "frame") as report:

        def count(pictures: Iterable[Picture]) -> Iterator[Picture]:
            for picture in pictures:
                yield picture
                report(max(picture.time, 0) * video.fps + 1, None)

        write_pictures(video, count(read_pictures(video, 0)), output, 0, video.duration, paint)


def write_pictures(
    video: Video,
    pictures: Iterable[Picture],
    output: Path,
    start: float,
    end: float,
    paint: Painter | None = None,
) -> None:
    """Write some of a video's pictures, and its sound from `start` to `end`."""
    import av

    with (
        replace_file(output) as file,
        av.open(file, "w", format="mp4") as target,
        open_video(video.path) as (source, original),
    ):
        stream = target.add_stream(
            "libx264",
            Fraction(video.fps).limit_denominator(1001),
            {"preset": "veryfast", "crf": "20", "bf": "0"},  # unreordered, so lengths stay exact
        )
        sound = _Sound(source, target, video, start, end)
        upright = _Upright(video, original, stream.codec_context)
        lengths: dict[Any, int] = {}  # of the pictures that the encoder still holds

        def mux(frame: Any) -> None:
            for packet in stream.encode(frame):
                packet.duration = lengths.pop(packet.pts)
                target.mux(packet)

        tick = -1
        for picture, after in itertools.pairwise(itertools.chain(pictures, [Picture(end, None)])):
            frame = upright.convert(picture, paint)
            tick = max(round((picture.time - start) / _TICK), tick + 1)
            frame.pts, frame.time_base = tick, _TICK
            lengths[tick] = max(round((after.time - start) / _TICK) - tick, 1)
            mux(frame)
            sound.write_until(picture.time - start)
        mux(None)
        sound.finish()


class _Upright:
    """Turns pictures as a player would, and sets up the encoder for the first one's size."""

    def __init__(self, video: Video, original: Any, encoder: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self._orientation, self._encoder = video.orientation, encoder
        self._to_rgb, self._to_yuv = VideoReformatter(), VideoReformatter()
        self._size: tuple[int, int] | None = None
        encoder.time_base, encoder.pix_fmt = _TICK, "yuv420p"
        encoder.colorspace, encoder.color_range = _BT709, _LIMITED_RANGE
        encoder.gop_size = max(round(2 * video.fps), 1)  # so that a click on a page seeks quickly
        if aspect := original.sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / aspect if video.orientation.transpose else aspect

    def convert(self, picture: Picture, paint: Painter | None) -> Any:
        import av

        is_first, (transpose, flip_rows, flip_columns) = self._size is None, self._orientation
        self._size = self._size or (picture.frame.width, picture.frame.height)
        pixels = self._to_rgb.reformat(picture.frame, *self._size, "rgb24").to_ndarray()
        pixels = pixels.transpose(1, 0, 2) if transpose else pixels
        pixels = pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
        # H.264 needs even sides. This also copies, so the decoder's own picture is not painted.
        rows, columns, _ = pixels.shape
        padded: Any = np.pad(pixels, [(0, rows % 2), (0, columns % 2), (0, 0)], mode="edge")
        if is_first:
            self._encoder.height, self._encoder.width, _ = padded.shape
            self._encoder.color_primaries = picture.frame.color_primaries
            self._encoder.color_trc = picture.frame.color_trc
        if paint is not None:
            paint(padded, picture.time)
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(padded), format="rgb24")
        return self._to_yuv.reformat(
            frame, format="yuv420p", dst_colorspace=_BT709, dst_color_range=_LIMITED_RANGE
        )


class _Sound:
    """The source's main sound track as AAC, written in step with the pictures."""

    def __init__(self, source: Any, target: Any, video: Video, start: float, end: float) -> None:
        self._target, self._written = target, -math.inf
        self._frames: Iterator[Any] = iter(())
        self._stream = None
        if (original := source.streams.best("audio")) is None:
            if source.streams.audio:
                notice(f"The sound of {video.path} is left out, since it can't be decoded.")
            return
        layout = "mono" if original.codec_context.channels == 1 else "stereo"
        self._stream = target.add_stream("aac", _SOUND_RATE, layout=layout)
        if start > 1:
            source.seek(int((video.origin + start - 1) * 1e6))
        frames = _stamp_sound(filter(None, decode_frames(source, original)), original.time_base)
        stop = math.inf if end >= video.duration else video.origin + end
        self._frames = _cut_sound(frames, video.origin + start, stop, layout)

    def write_until(self, time: float) -> None:
        while self._stream and self._written < time and (frame := next(self._frames, None)):
            self._written = frame.time or 0
            self._target.mux(self._stream.encode(frame))

    def finish(self) -> None:
        self.write_until(math.inf)
        if self._stream:
            self._target.mux(self._stream.encode(None))


def _stamp_sound(frames: Iterator[Any], tick: Fraction) -> Iterator[Any]:
    """A frame with no timestamp, as in WMV, follows the one before it."""
    end = Fraction(0)
    for frame in frames:
        start = end if frame.pts is None else frame.pts * tick
        frame.time_base = Fraction(1, frame.sample_rate)
        frame.pts = round(start * frame.sample_rate)
        end = start + Fraction(frame.samples, frame.sample_rate)
        yield frame


def _cut_sound(frames: Iterator[Any], start: float, end: float, layout: str) -> Iterator[Any]:
    """Give the sound between two timestamps, counted from the first. Holes become silence."""
    import av

    if (first := next(frames, None)) is None:
        return
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format,
            layout=first.layout,
            time_base=first.time_base,
        ),
        graph.add("asetpts", f"PTS-({start:.6f})/TB"),
        graph.add("atrim", "start=0" + (f":end={end - start:.6f}" if end < math.inf else "")),
        graph.add("aresample", f"{_SOUND_RATE}:async=1:first_pts=0"),
        graph.add("aformat", f"sample_fmts=fltp:channel_layouts={layout}"),
        graph.add("abuffersink"),
    ).configure()
    wanted = itertools.takewhile(lambda frame: frame.time < end, frames)
    for frame in itertools.chain([first], wanted, [None]):
        # The filters refuse a frame past their end, or in another form than the first.
        with contextlib.suppress(av.FFmpegError):
            graph.push(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.pull()
