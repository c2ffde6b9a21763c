"""The extractor that needs no download: colour, edges and motion on a coarse grid.

Motion comes from earlier pictures only, so a frame's features never change as a video goes on.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from actline.video.decoding import Picture, Resizer, Sample
from actline.video.probe import Orientation

Floats = NDArray[np.float32]

_SIDE = 96
_COLOUR_GRID, _EDGE_GRID, _MOTION_GRID = 4, 4, 6
_EDGE_DIRECTIONS = 4
_FLOW_GRID = 24  # of the windows that each get one flow vector
_FLAT = 2e-3  # in a window with less squared gradient than this, flow is mostly noise
_STILL_AFTER_S = 0.25  # a picture that has stayed this long shows nothing moving

WIDTH = 3 * _COLOUR_GRID**2 + _EDGE_DIRECTIONS * _EDGE_GRID**2 + 5 * _MOTION_GRID**2 + 14


class Describer:
    """Takes one video's samples in order. A row depends on the sample before, and no other."""

    def __init__(self, orientation: Orientation, crop: Sequence[float] | None = None) -> None:
        self._resize = Resizer(orientation, _SIDE, crop)
        self._last: tuple[Picture, Floats] | None = None

    def __call__(self, sample: Sample) -> Floats:
        colour = self._colour(sample.picture)
        grey = colour.mean(axis=0)
        last_picture, last = self._last or (sample.picture, grey)
        self._last = sample.picture, grey

        # Flow is between the video's own neighbours, since samples may lie seconds apart.
        elapsed = sample.picture.time - sample.before.time
        if elapsed <= 0 or sample.time - sample.picture.time > _STILL_AFTER_S:
            velocity = np.zeros((2, _FLOW_GRID, _FLOW_GRID), dtype=np.float32)
        else:
            is_known = sample.before is last_picture
            before = last if is_known else self._colour(sample.before).mean(axis=0)
            velocity = _flow(before, grey) / np.float32(elapsed * _SIDE)  # picture widths a second
        directions = np.maximum(np.concatenate([velocity, -velocity]), 0)  # down, right, up, left
        change = np.abs(grey - last)
        parts = (
            _pool(colour, _COLOUR_GRID),
            np.sqrt(_pool(_edges(grey), _EDGE_GRID)),
            np.sqrt(_pool(directions, _MOTION_GRID)),
            np.sqrt(_pool(change, _MOTION_GRID)),
            np.sqrt(_pool(directions, 1)),
            _whereabouts((velocity**2).sum(axis=0)),
            _whereabouts(_pool(change**2, _FLOW_GRID)),
        )
        return np.concatenate([part.ravel() for part in parts], dtype=np.float32)

    def _colour(self, picture: Picture) -> Floats:
        """(3, rows, columns), from 0 to 1."""
        channels = self._resize(picture).transpose(2, 0, 1)
        return np.ascontiguousarray(channels, dtype=np.float32) / np.float32(255)


def _pool(maps: Floats, grid: int) -> Floats:
    """(..., side, side) -> (..., grid, grid): the mean of each cell."""
    size = maps.shape[-1] // grid
    averaging = np.repeat(np.eye(grid, dtype=np.float32) / size, size, axis=1)
    return averaging @ maps @ averaging.T


def _edges(grey: Floats) -> Floats:
    """(directions, rows, columns): how fast brightness changes along each direction."""
    dy, dx = np.gradient(grey)
    angles = np.arange(_EDGE_DIRECTIONS, dtype=np.float32)[:, None, None] * np.pi / _EDGE_DIRECTIONS
    return np.abs(np.cos(angles) * dx + np.sin(angles) * dy)


def _flow(before: Floats, after: Floats) -> Floats:
    """(2, grid, grid): pixels moved down and to the right, by Lucas and Kanade's least squares."""
    dy, dx = np.gradient((before + after) / 2)
    dt = after - before
    yy, xx, xy, yt, xt = _pool(np.stack([dy * dy, dx * dx, dx * dy, dy * dt, dx * dt]), _FLOW_GRID)
    yy, xx = yy + _FLAT, xx + _FLAT
    return np.stack([xy * xt - xx * yt, xy * yt - yy * xt]) / (xx * yy - xy**2)


def _whereabouts(energy: Floats) -> Floats:
    """How much there is, and its centre and spread along each axis."""
    weights = energy + 1e-7  # so that none at all lies everywhere
    weights /= weights.sum()
    places = np.linspace(-1, 1, len(energy))
    shares = np.stack([weights.sum(axis=1), weights.sum(axis=0)])
    centres = shares @ places
    spreads = np.sqrt(np.maximum(shares @ places**2 - centres**2, 0))
    return np.array([energy.mean() ** 0.25, *centres, *spreads], dtype=np.float32)
