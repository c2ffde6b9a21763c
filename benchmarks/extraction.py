"""Default extraction beside a release's, and its memory: `python -m benchmarks.extraction`.

The video is generated: H.264 at 30 fps, a texture that drifts. Extraction decodes it, resizes, runs
the image model, adds motion and writes the cache. Each version is timed in a fresh process, in
turn, and each time is the least seen, since other load only ever adds to it. Loading the model
doesn't count. The earlier release is taken from git, so run this in a clone.

The share is the rate of the image model's matrix products, over the whole time of extraction, to
that of one large float32 product. Memory is the peak resident size of the process, on Linux.
"""

import argparse
import json
import subprocess
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import torch

from actline.devices import pick_device
from actline.video.extractors import DEFAULT_EXTRACTOR, Extraction, extractor_named
from actline.video.pipeline import Pipeline
from actline.video.probe import probe
from benchmarks import processes, timing
from benchmarks.parts.networks import flops

ROOT = Path(__file__).parents[1]
# It must run under both versions.
EXTRACT = """
import json, pathlib, sys, time
from actline.video.cache import Entry
from actline.video.extractors import Extraction
from actline.video.pipeline import Pipeline
from actline.video.probe import probe

recipe, device, path, result = sys.argv[1:]
extraction, video = Extraction(**json.loads(recipe)), probe(pathlib.Path(path))
pipeline, n_frames = Pipeline(extraction, device), video.n_frames(extraction.sample_fps)
entry, started = Entry("benchmark", n_frames), time.perf_counter()
entry.path.unlink(missing_ok=True)
pipeline.fill(entry, video, n_frames, lambda n_frames: None)
pathlib.Path(result).write_text(str(n_frames / (time.perf_counter() - started)))
"""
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


def extract(source: Path, recipe: dict, device: str, video: Path) -> tuple[float, float]:
    """Give the frames a second and the peak MiB of the actline whose code is in `source`."""
    result = video.with_suffix(".txt")
    environment = {"PYTHONPATH": str(source), "ACTLINE_CACHE": str(video.parent)}
    cost = processes.python("-c", EXTRACT, json.dumps(recipe), device, video, result, **environment)
    return float(result.read_text()), cost.resident / 2**20


def check_out(commit: str, folder: Path) -> Path:
    archive = subprocess.run(
        ["git", "archive", commit, "src"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder / "src"


def count_flops_a_frame(recipe: dict) -> float:
    pipeline = Pipeline(Extraction(**recipe), "cpu")
    picture = torch.zeros(1, 3, pipeline.model.side, pipeline.model.side)
    return flops(lambda: pipeline.model.network(pixel_values=picture)) / pipeline.stride


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--extractor", default=DEFAULT_EXTRACTOR, help="an image model")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sample-fps", type=float, default=5.0)
    parser.add_argument("--seconds", type=int, default=20, help="of the shorter video")
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--release", default="f092517", help="a commit, or a folder of its source")
    args = parser.parse_args()
    device = str(pick_device(args.device))
    before = {"extractor": extractor_named(args.extractor, Path()), "sample_fps": args.sample_fps}
    now = before | {"detail": "fast"}

    with tempfile.TemporaryDirectory() as name:
        folder, release = Path(name), Path(args.release).absolute()
        release = release if release.is_dir() else check_out(args.release, folder)
        short, long = write_videos(folder, args.seconds, args.height)
        threads = torch.get_num_threads()
        print(f"{Extraction(**now)}, {args.height}p, on {device} with {threads} threads")
        versions = (ROOT / "src", now), (release, before)
        rounds = [[extract(*v, device, short) for v in versions] for _ in range(args.rounds)]
        (rate, peak), (old_rate, old_peak) = map(max, zip(*rounds, strict=True))
        print(f"the release: {old_rate:.1f} frames a second, in {old_peak:,.0f} MiB")
        print(f"now: {rate:.1f} frames a second, {rate / old_rate:.1f} times as fast")
        long_rate, long_peak = extract(*versions[0], device, long)
        for path, its_rate, memory in ((short, rate, peak), (long, long_rate, long_peak)):
            seconds = probe(path).duration
            print(f"{seconds:.0f} s of video: {its_rate:.1f} frames a second, in {memory:,.0f} MiB")
    if device == "cpu":
        [taken] = timing.seconds([timing.matmul()], args.rounds)
        ours, machine = rate * count_flops_a_frame(now) / 1e9, timing.MATMUL_FLOPS / taken / 1e9
        print(f"{ours:.0f} of the machine's {machine:.0f} GFLOP/s: {ours / machine:.0%}")


if __name__ == "__main__":
    main()
