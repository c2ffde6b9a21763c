"""Makes versions of GolfDB whose folds train on fewer clips, for a learning curve.

    python experiments/golfdb_subsets.py GOLFDB runs/golfdb-subsets

Each links to the same videos, so all share the cached features. The test lists stay whole. Each
fold draws its own training clips, and a larger list holds every smaller one.
"""

import sys
from pathlib import Path

from actline.data.folds import shuffle_names
from actline.files import write_text

SIZES = (2, 6, 18)


def main(source: Path, output: Path) -> None:
    splits = sorted((source / "splits").glob("*.bundle"))
    if not splits:
        sys.exit(f"{source} has no splits/*.bundle. Give the folder that holds GolfDB.")
    for size in SIZES:
        folder = output / str(size)
        for seed, split in enumerate(splits):
            names = split.read_text().split()
            kept = (
                sorted(shuffle_names(names, seed)[:size])
                if split.name.startswith("train")
                else names
            )
            write_text(folder / "splits" / split.name, "".join(f"{name}\n" for name in kept))
        for name in ("videos", "annotations", "mapping.txt"):
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to((source / name).resolve())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
