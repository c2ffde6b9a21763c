"""Extraction against the bare image model, and its memory: `python -m benchmarks.extraction`.

The video is generated: H.264 at 30 fps, a texture that drifts. The bare model gets batches that
are ready on its device, of the size that extraction uses. Extraction does all the rest as well:
it decodes, resizes, adds motion and writes the cache. The two are timed in turn, and each time is
the least seen, since other load only ever adds to it. Loading the model counts for neither.

Memory is the peak resident size of a fresh process that extracts one video, on Linux or macOS.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
import torch

from actline.devices import pick_device
from actline.video.cache import Entry
from actline.video.extractors import DEFAULT_EXTRACTOR, Extraction, extractor_named
from actline.video.pipeline import Pipeline
from actline.video.probe import probe

VIDEO_FPS = 30


def write_videos(folder: Path, seconds: int, height: int) -> tuple[Path, Path]:
    """One video, and the same played ten times over."""
    short, long, width = folder / "short.mp4", folder / "long.mp4", height * 16 // 9 // 2 * 2
    blocks = np.random.default_rng(0).integers(256, size=(height // 8 + 1, width // 8 + 1, 3))
    texture = blocks.astype(np.uint8).repeat(8, axis=0).repeat(8, axis=1)[:height, :width]
    with av.open(str(short), "w") as output:
        stream = output.add_stream("h264", VIDEO_FPS, {"preset": "veryfast"})
        stream.height, stream.width = height, width
        for index in range(seconds * VIDEO_FPS):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(texture, index, axis=1))))
        output.mux(stream.encode())
    with av.open(str(long), "w") as output:
        for repeat in range(10):
            with av.open(str(short)) as source:
                copy = output.streams[0] if repeat else None
                copy = copy or output.add_stream_from_template(source.streams[0])
                for packet in filter(lambda packet: packet.size, source.demux()):
                    shift = int(repeat * seconds / packet.time_base)
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = copy
                    output.mux(packet)
    return short, long


def extraction_seconds(pipeline: Pipeline, path: Path, fps: float) -> float:
    started, video = time.perf_counter(), probe(path)
    entry = Entry("benchmark", video.n_frames(fps))
    entry.path.unlink(missing_ok=True)
    pipeline.fill(entry, video, video.n_frames(fps), lambda n_frames: None)
    return time.perf_counter() - started


@torch.inference_mode()
def bare_seconds(pipeline: Pipeline, n_frames: int, device: str) -> float:
    side = pipeline.model.side
    # In the memory order that extraction gives the model.
    batch = torch.randn(pipeline.batch_size, side, side, 3, device=device).permute(0, 3, 1, 2)
    started = time.perf_counter()
    for done in range(0, n_frames, len(batch)):
        output = pipeline.model.network(pixel_values=batch[: n_frames - done])
    output.last_hidden_state.sum().item()  # waits for a GPU
    return time.perf_counter() - started


def peak_megabytes(extraction: Extraction, device: str, path: Path) -> float:
    extraction_seconds(Pipeline(extraction, device), path, extraction.sample_fps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--extractor", default=DEFAULT_EXTRACTOR)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sample-fps", type=float, default=5.0)
    parser.add_argument("--seconds", type=int, default=20, help="of the shorter video")
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    device, fps = str(pick_device(args.device)), args.sample_fps
    extraction = Extraction(extractor=extractor_named(args.extractor, Path()), sample_fps=fps)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["ACTLINE_CACHE"] = folder
        short, long = write_videos(Path(folder), args.seconds, args.height)
        print(f"{extraction}, {args.height}p, on {device} with {torch.get_num_threads()} threads")
        # First, since a child's peak starts from what its parent holds.
        for path in (short, long):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                peak = process.submit(peak_megabytes, extraction, device, path).result()
            print(f"peak memory for {probe(path).duration:.0f} s of video: {peak:,.0f} MiB")

        pipeline, n_frames = Pipeline(extraction, device), probe(short).n_frames(fps)
        whole, bare = [], []
        for _ in range(args.rounds):
            whole.append(extraction_seconds(pipeline, short, fps))
            bare += [bare_seconds(pipeline, n_frames, device)] if pipeline.model else []
        print(f"extraction: {n_frames / min(whole):.1f} frames a second")
        if bare:
            print(f"bare model: {n_frames / min(bare):.1f} frames a second")
            print(f"extraction runs at {min(bare) / min(whole):.0%} of the bare model's rate")


if __name__ == "__main__":
    main()
