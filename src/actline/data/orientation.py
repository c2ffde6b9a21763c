"""Decides which axis of a dataset's feature files is time."""

import math
from collections import Counter
from collections.abc import Mapping

from actline.data.features import Features
from actline.errors import notice


def orient(features: Mapping[str, Features], labelled_frames: Mapping[str, int]) -> None:
    """Turn every file so that they share one width. `labelled_frames` need only be roughly right.

    The width is the length that most files have along some axis. When all have one shape, time is
    the axis whose length is nearer to that of the labels.
    """
    files_with = Counter(n for f in features.values() for n in set(f.stored_shape))
    most = max(files_with.values())

    def misfit(width: int) -> float:
        return sum(
            abs(math.log((sum(f.stored_shape) - width) / max(labelled_frames[name], 1)))
            for name, f in features.items()
            if name in labelled_frames and width in f.stored_shape
        )

    width = min(
        (n for n, files in files_with.items() if files == most), key=lambda n: (misfit(n), n)
    )
    shapes = [f.stored_shape for f in features.values()]
    lean = sum((columns == width) - (rows == width) for rows, columns in shapes)
    if width > 1 and all(shape == (width, width) for shape in shapes):
        notice(
            f"Every feature file is {width} × {width}, so time could be either axis. "
            "They are read as (width, frames), as the field saves them."
        )
    for file in features.values():
        file.turn_to(width, time_first_if_square=lean > 0)
