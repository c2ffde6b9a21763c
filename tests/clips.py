"""Generated videos whose every picture says when it is, or what is going on."""

from fractions import Fraction

import av
import numpy as np

from helpers import write_lines

COLOURS = {"background": (30, 30, 30), "cut": (220, 40, 40), "mix": (40, 200, 60)}


def write_clip(
    path, pictures, rate=10, *, times=None, codec="mpeg4", turn=None, sound=None, **opts
):
    """`times` are the pictures' timestamps in seconds. `sound` is the span of a silent track."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rate, muxing = Fraction(rate), opts.pop("muxing", {})
    with av.open(str(path), "w", options=muxing) as container:
        stream = container.add_stream(codec, rate, {"threads": "1", **opts})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.bit_rate = 2_000_000
        tick = stream.codec_context.time_base = 1 / rate if times is None else Fraction(1, 1000)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            track = container.add_stream("pcm_s16le", 8000, layout="mono")
            for start in range(round(sound[0] * 8000), round(sound[1] * 8000), 800):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
                silence.sample_rate, silence.pts = 8000, start
                container.mux(track.encode(silence))
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture, dtype=np.uint8))
            frame.time_base = tick
            frame.pts = index if times is None else round(times[index] * 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbered(n):
    """Pictures that show their own number, as sixteen black or white squares."""
    bits = (np.arange(n)[:, None] >> np.arange(16) & 1).reshape(n, 4, 4)
    return np.kron(bits, np.full((8, 8), 255))[..., None].repeat(3, axis=3).astype(np.uint8)


def number_of(pixels):
    return int((pixels[4::8, 4::8, 0].ravel() > 127) @ (1 << np.arange(16)))


def wandering(n, seed=0):
    """A bright square that moves over a textured ground."""
    rng = np.random.default_rng(seed)
    pictures = np.tile(rng.integers(0, 90, (32, 32, 3), dtype=np.uint8), (n, 1, 1, 1))
    for picture, (row, column) in zip(pictures, rng.integers(0, 24, (n, 2)), strict=True):
        picture[row : row + 8, column : column + 8] = 240
    return pictures


def write_steps(path, seconds, rate=10):
    """Each class fills the picture with its colour, for that many seconds. Gives the rows."""
    edges = np.cumsum([0, *seconds])
    pictures = [
        np.full((32, 32, 3), colour)
        for colour, length in zip(COLOURS.values(), seconds, strict=True)
        for _ in range(round(length * rate))
    ]
    write_clip(path, pictures, rate)
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), COLOURS, strict=True))


def write_video_dataset(root, n=5):
    """As a user's: videos, and tables that mark the steps and leave out the pause."""
    for index in range(n):
        seconds = (1 + index % 3, 2 + index / 2, 4 - index % 2)
        rows = write_steps(root / "videos" / f"v{index}.mp4", seconds)
        lines = [",".join(map(str, row)) for row in rows[1:]]
        write_lines(root / "annotations" / f"v{index}.csv", ["start,end,label", *lines])
    write_lines(root / "actline.toml", ['extractor = "builtin"'])
    return root


def damage(path, start=0.4, end=0.7):
    """Zeroes a stretch of the pictures' data, and leaves an MP4's index whole."""
    content = bytearray(path.read_bytes())
    size = content.index(b"moov")
    content[int(start * size) : int(end * size)] = bytes(int(end * size) - int(start * size))
    path.write_bytes(content)
