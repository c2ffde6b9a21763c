"""actline's speed and memory on this machine's CPU: `make bench`, or `python -m benchmarks [PART]`.

Run it on an idle machine. The part `size` takes most of the time, and up to 16 GB of disk.
"""

import argparse
import itertools
import os
import platform
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from actline.video.cache import cache_folder
from benchmarks.parts import analysis, labelling, loss, networks, scoring, size, startup, tables

PARTS = {
    "networks": networks,
    "loss": loss,
    "scoring": scoring,
    "startup": startup,
    "analysis": analysis,
    "labelling": labelling,
    "size": size,
    "tables": tables,
}


def parsed(arguments: Sequence[str] | None) -> argparse.Namespace:
    shared = os.environ.get("ACTLINE_TEST_DATA", Path(__file__).resolve().parents[2] / "shared")
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", default=[*PARTS], help="what to measure")
    add("--threads", type=int, default=2, help="of PyTorch and BLAS")
    add("--rounds", type=int, default=4, help="each times a call twice")
    add("--frames", type=int, default=2100, help="of a recording; Breakfast's mean")
    add("--width", type=int, default=2048, help="of the features")
    names = networks.BACKBONES
    add("--backbones", nargs="+", choices=names, default=names, help="networks, loss: which")
    add("--recordings", type=int, default=47, help="size: the usual training set")
    add("--minutes", type=float, default=48, help="size: the usual recording to segment")
    add("--scored-recordings", type=int, default=1712, help="scoring; size usually scores a fourth")
    add("--rows", type=int, default=10_000_000, help="tables: of the longest")
    add("--tasks", nargs="+", choices=size.TASKS, default=size.TASKS, help="size: which to run")
    add("--breakfast", type=Path, default=Path(shared, "data", "breakfast"), help="its folder")
    # The system's temporary folder is often memory.
    add("--folder", type=Path, default=cache_folder(), help="on a disk, for temporary files")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from: {', '.join(PARTS)}.")
    return options


def show(rows: Iterator[tuple[str, ...]]) -> None:
    """Each row as it comes, since some take minutes."""
    header = next(rows)
    widths = [max(len(cell), 20 if cell in ("task", "size") else 8) for cell in header]
    for first, *cells in itertools.chain([header], rows):
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        print(first.ljust(max(widths[0], 33)), *figures, sep="  ", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parsed(arguments)
    torch.set_num_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)  # for the commands that parts run
    print(
        f"{platform.system()} {platform.machine()}, {options.threads} threads on {os.cpu_count()} "
        f"cores, Python {platform.python_version()}, PyTorch {torch.__version__}. Synthetic "
        f"recordings have {options.frames:,} frames, {options.width} wide."
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.parts:
        print(f"\n== {name} ==\n\n{PARTS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.folder) as folder:
            show(PARTS[name].rows(options, Path(folder)))


if __name__ == "__main__":
    main()
