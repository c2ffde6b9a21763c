"""DeepLabCut's CSV of poses."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from actline.data.number_cells import (
    cells_of,
)
from actline.data.number_lines import Line, joined_cells, on_frames, values_of
from actline.errors import InputError

_LEAST_LIKELIHOOD = 0.5  # below it, DeepLabCut's point is a guess at something hidden


def is_deeplabcuts(lines: list[Line]) -> bool:
    return lines[0][1].lstrip('"').casefold().startswith("scorer")


def with_scorer_first(lines: list[Line], separator: str | None) -> list[Line]:
    """DeepLabCut's column of frame numbers, wherever a spreadsheet's user moved it."""
    heads = [cells_of(line, separator) for _, line in lines[:4]]
    if "scorer" not in heads[0][1:]:
        return lines
    n = heads[0].index("scorer", 1)
    if ["coords"] not in (head[n : n + 1] for head in heads):
        return lines
    rows = ((number, cells_of(line, separator)) for number, line in lines)
    return [
        (number, joined_cells([*cells[n : n + 1], *cells[:n], *cells[n + 1 :]], separator))
        for number, cells in rows
    ]


def read_poses(
    path: Path, lines: list[Line], separator: str | None
) -> tuple[NDArray[np.float32], tuple[str, ...]]:
    """x, y and likelihood of each body part, with names. An unlikely point counts as missing."""
    head = [cells_of(line, separator) for _, line in lines[:4]]
    n_head = next((n for n, row in enumerate(head, 1) if row[:1] == ["coords"]), 0)
    if not n_head or len({len(row) for row in head[:n_head]}) > 1:
        raise InputError(
            f"{path} begins like DeepLabCut's poses, but lacks whole rows of bodyparts and coords. "
            "Export it again."
        )
    names = tuple(" ".join(parts) for parts in zip(*head[1:n_head], strict=True))[1:]
    lines = lines[n_head:]
    values = on_frames(path, lines, values_of(path, lines, separator, len(names) + 1))
    for n, name in enumerate(names):
        if name.endswith(" likelihood"):
            point = name.removesuffix("likelihood")
            place = [m for m, other in enumerate(names) if other[:-1] == point]
            values[:, n] = np.nan_to_num(values[:, n])
            values[:, place] = np.where(
                values[:, [n]] < _LEAST_LIKELIHOOD, np.nan, values[:, place]
            )
    return values, names
