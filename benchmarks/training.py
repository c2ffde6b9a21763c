"""The whole `train segment` command beside a release's: `python -m benchmarks.training`.

Each version trains its own default on one fold, scores it and writes the report, in a fresh
process. It does so on ten short synthetic recordings, and on `50salads-spatialcnn` if that is at
hand. The earlier release is taken from git, so run this in a clone. Memory is the peak resident
size of the process, on Linux. The release takes minutes, so each command runs once.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import processes, synthetic
from benchmarks.extraction import ROOT, check_out

DATA = ("short", "salads")
STEPS = ("pick", "place", "screw", "check")


def write_short_recordings(folder: Path) -> Path:
    """Write ten recordings of four steps, each of 20 to 40 frames. Two are for testing."""
    rng = np.random.default_rng(0)
    recordings = [np.arange(len(STEPS)).repeat(rng.integers(20, 40, len(STEPS))) for _ in range(10)]
    files = sorted(synthetic.write_labels(folder / "groundTruth", recordings, STEPS).iterdir())
    for name in ("features", "splits"):
        (folder / name).mkdir()
    for file, labels in zip(files, recordings, strict=True):
        features = np.eye(16)[labels] + 0.34 * rng.normal(size=(len(labels), 16))
        np.save(folder / "features" / f"{file.stem}.npy", features.astype(np.float32))
    for side, own in (("train", files[:8]), ("test", files[8:])):
        (folder / "splits" / f"{side}.split1.bundle").write_text("\n".join(f.name for f in own))
    return folder


def main() -> None:
    shared = Path(os.environ.get("ACTLINE_TEST_DATA", ROOT.parent / "shared"))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--salads", type=Path, default=shared / "data" / "50salads-spatialcnn")
    parser.add_argument("--release", default="f092517", help="a commit, or a folder of its source")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, release = Path(name), Path(args.release).absolute()
        release = release if release.is_dir() else check_out(args.release, folder)
        short = write_short_recordings(folder / "ten-short-recordings")
        folders = {"short": short, "salads": args.salads}
        for data in (folders[own] for own in args.data if folders[own].is_dir()):
            costs = []
            for version, source in (("now", ROOT / "src"), ("the release", release)):
                flags = "--fps", 3, "--device", "cpu", "-o", folder / f"{data.name} {version}"
                before = os.times()
                cost = processes.actline("train", "segment", data, *flags, PYTHONPATH=str(source))
                busy = sum(os.times()[2:4]) - sum(before[2:4])
                print(
                    f"{data.name}, {version}: {cost.seconds:.1f} s, {busy:.1f} s of processor "
                    f"time, {cost.resident / 2**20:,.0f} MiB",
                    flush=True,
                )
                costs.append(cost.seconds)
            print(f"{data.name}: {costs[1] / costs[0]:.1f} times as fast", flush=True)


if __name__ == "__main__":
    main()
