"""Derives what behaviour depends on from poses: distances, angles, speeds and relations.

No feature depends on where the individuals are in the picture, or on the unit of length. Each
depends only on its frame and earlier ones, so `watch` computes what training did.

Points are (T, I, P, C): frames, individuals, points and coordinates, with NaN where one is unseen.
Stored models rely on these formulas. To change one, raise `VERSION` and keep the old one.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from actline.errors import InputError
from actline.limits import MAX_WIDTH

VERSION = 1
NO_POSES = "none"  # as `poses`, it keeps a pose tool's columns as they are

Array = NDArray[Any]

_LEAST_LIKELIHOOD = 0.1
_LAGS_S = (0.067, 0.33)  # over which speeds are measured
_FADE_S = 1.0  # how long an unseen value is remembered
_USUAL_FPS = 30.0  # where no rate is known
_MOST_KEY_POINTS, _MOST_SOCIAL_POINTS = 8, 5
_POINTS_OF_A_PERSON = 15
_NEAR, _SLOW = 0.05, 0.1  # in body sizes, and those a second: below them, a logarithm sees noise
_TOUCHING = 0.4  # in body sizes
_VALUES_IN_A_BLOCK = 300_000


@dataclass(frozen=True)
class PoseLayout:
    """How a row's columns hold poses. Landmarks, such as an arena's corners, come last."""

    n_individuals: int
    n_points: int
    n_coordinates: int
    has_likelihood: bool = False
    n_landmarks: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(
            r"(?:(\d{1,4})x)?(\d{1,4})x([23])(\+1)?(?:,(\d{1,4})landmarks)?",
            text.lower().replace("×", "x").replace(" ", ""),
        )
        if match is None or not int(match[1] or 1) * int(match[2]):
            raise InputError(
                f"`poses` is {text!r}. Give individuals x points x coordinates (2 or 3), such as "
                "2x5x2, and add +1 if a likelihood follows each point."
            )
        sizes = int(match[1] or 1), int(match[2]), int(match[3])
        layout = cls(*sizes, bool(match[4]), int(match[5] or 0))
        if layout.width > MAX_WIDTH // 20:
            raise InputError(f"`poses` is {text!r}, which is too many points. Keep fewer.")
        return layout

    def __str__(self) -> str:
        text = f"{self.n_individuals}x{self.n_points}x{self.n_coordinates}"
        text += "+1" * self.has_likelihood
        return f"{text}, {self.n_landmarks} landmarks" if self.n_landmarks else text

    @property
    def width(self) -> int:
        n_points = self.n_individuals * self.n_points + self.n_landmarks
        return n_points * (self.n_coordinates + self.has_likelihood)


class PoseFeatures:
    """Turns one recording's poses into features. Pieces of any size give what the whole gives."""

    def __init__(self, layout: PoseLayout, fps: float | None) -> None:
        self._layout, self._fps = layout, fps or _USUAL_FPS
        self._lags = list(dict.fromkeys(max(1, round(s * self._fps)) for s in _LAGS_S))
        self._lags += [3 * self._lags[0]] * (len(_LAGS_S) - len(self._lags))
        shape = layout.n_individuals, layout.n_points, layout.n_coordinates
        self._earlier = np.full((max(self._lags), *shape), np.nan, dtype=np.float32)
        keys = _spread_evenly(layout.n_points, _MOST_KEY_POINTS)
        pairs = itertools.combinations(range(layout.n_points), 2)
        kept = [(a, b) for a, b in pairs if b == a + 1 or (a in keys and b in keys)]
        self._pairs = np.array(kept, dtype=np.int64).reshape(-1, 2).T
        self._lengths, self._memory = _RunningMean(), _FadingMemory(_FADE_S * self._fps)

    @classmethod
    @functools.cache
    def measure_width(cls, layout: PoseLayout) -> int:
        return cls(layout, None).advance(np.full((1, layout.width), np.nan)).shape[1]

    def advance(self, rows: Array) -> NDArray[np.float32]:
        """The next rows of poses, (T, layout.width) -> their features, (T, D)."""
        size = max(1, _VALUES_IN_A_BLOCK // (5 * self._layout.width))
        blocks = (rows[start : start + size] for start in range(0, len(rows), size))
        with np.errstate(all="ignore"):
            return np.concatenate([self._advance_block(block) for block in blocks])

    def _advance_block(self, rows: Array) -> NDArray[np.float32]:
        points, likelihood, landmarks = self._split(rows)
        history = np.concatenate([self._earlier, points])
        n_earlier, self._earlier = len(self._earlier), history[len(points) :]
        before = [history[n_earlier - lag : -lag] for lag in self._lags]

        lengths = _norm(points[:, :, self._pairs[0]] - points[:, :, self._pairs[1]])
        # One size for all, so that a larger individual stays larger. A lone point has none.
        size = _mean(self._lengths.advance(_flatten(lengths)), axis=1)
        size = np.where(size > 0, size, np.nan if lengths.size else 1).astype(np.float32)
        points, *before = (p / size[:, None, None, None] for p in (points, *before))
        lengths = np.log(lengths / size[:, None, None] + _NEAR)
        directed, mutual = self._describe_relations(points, before)
        roles = _join(_mean(lengths, axis=2), *self._describe_motions(points, before), *directed)
        places = self._describe_places(points, landmarks / size[:, None, None])
        measured = _join(roles, lengths, *self._describe_postures(points), *mutual, places)
        each = self._memory.advance(_flatten(measured)).reshape(measured.shape)
        # Behaviour is mostly the same whoever does it, and trackers swap identities. So the values
        # are ranked. Only `roles` are also compared in order, for labels that name who acts.
        own = each[:, :, : roles.shape[2]]
        parts = own[:, :-1] - own[:, 1:], _rank(each), _rank(likelihood.reshape(points.shape[:3]))
        return np.concatenate([_flatten(part) for part in parts], axis=1, dtype=np.float32)

    def _split(self, rows: Array) -> tuple[Array, Array, Array]:
        """The points, their likelihoods (0 where unseen), and the landmarks (T, L, C)."""
        layout, n_coordinates = self._layout, self._layout.n_coordinates
        cells = rows.astype(np.float32).reshape(
            len(rows), -1, n_coordinates + layout.has_likelihood
        )
        points = cells[..., :n_coordinates]
        likelihood = cells[..., -1] if layout.has_likelihood else np.ones_like(cells[..., 0])
        # Some trackers put a lost point at the origin.
        seen = np.isfinite(points).all(axis=2) & points.any(axis=2)
        seen &= ~(likelihood < _LEAST_LIKELIHOOD)
        points = np.where(seen[..., None], points, np.nan)
        likelihood = np.where(seen, np.nan_to_num(likelihood, nan=1).clip(0, 1), 0)
        n_own = layout.n_individuals * layout.n_points
        own = points[:, :n_own].reshape(len(rows), *self._earlier.shape[1:])
        return own, likelihood[:, :n_own], points[:, n_own:]

    def _describe_postures(self, points: Array) -> Iterator[Array]:
        """The angle at each point between its neighbours in the list, and which way is up."""
        limbs = _unit(np.diff(points, axis=2))
        yield _dot(limbs[:, :, 1:], limbs[:, :, :-1])
        # Animals are filmed from above, where a direction means nothing. People seldom are.
        if self._layout.n_coordinates == 3 or self._layout.n_points >= _POINTS_OF_A_PERSON:
            yield points - _mean(points, axis=2)[:, :, None]

    def _describe_motions(self, points: Array, before: list[Array]) -> Iterator[Array]:
        heading = _heading(points)
        for lag, earlier in zip(self._lags, before, strict=True):
            velocity = (points - earlier) * (self._fps / lag)
            body = _mean(velocity, axis=2)
            yield np.log(_norm(velocity) + _SLOW)
            yield np.log(_norm(body) + _SLOW)
            yield np.arcsinh(_dot(body, heading))  # forwards
            yield np.log(_norm(heading - _heading(earlier)) * (self._fps / lag) + _SLOW)  # turning
        yield np.log(_norm(velocity - body[:, :, None]) + _SLOW)  # within the body

    def _describe_relations(
        self, points: Array, before: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """Of each individual to its nearest neighbour: what it does, and what they share."""
        n_individuals = self._layout.n_individuals
        if n_individuals == 1:
            return [], []
        centres, heading = _mean(points, axis=2), _heading(points)
        apart = np.nan_to_num(_norm(centres[:, :, None] - centres[:, None]), nan=1e30)
        apart[:, np.eye(n_individuals, dtype=bool)] = np.inf
        other = np.arange(len(points))[:, None], apart.argmin(axis=2)

        keys = points[:, :, _spread_evenly(self._layout.n_points, _MOST_SOCIAL_POINTS)]
        between = _norm(keys[:, :, :, None] - keys[other][:, :, None])
        nearest, offset = np.fmin.reduce(between, axis=3), centres[other] - centres
        gap, towards = np.fmin.reduce(nearest, axis=2), _unit(offset)
        directed = [np.log(nearest + _NEAR), _dot(heading, towards)]  # the last: facing it
        mutual = [
            np.log(between[:, :, *np.triu_indices(keys.shape[2])] + _NEAR),  # it has the rest
            np.log(gap + _NEAR),
            np.log(_norm(offset) + _NEAR),
            _dot(heading, heading[other]),  # parallel
            np.exp(nearest / -_TOUCHING),
        ]
        for lag, earlier in zip(self._lags, before, strict=True):
            body = _mean(points - earlier, axis=2) * (self._fps / lag)
            directed.append(np.arcsinh(_dot(body, towards)))  # approaching it
            mutual.append(np.log(_norm(body - body[other]) + _SLOW))
            mutual.append(np.exp(gap / -_TOUCHING) * np.log(_norm(body) + _SLOW))
        return directed, mutual

    def _describe_places(self, points: Array, landmarks: Array) -> Array:
        ends = np.stack([points[:, :, 0], _mean(points, axis=2)], axis=2)
        return np.log(_norm(ends[:, :, :, None] - landmarks[:, None, None]) + _NEAR)


class _RunningMean:
    """Each column's mean over the values seen so far. It is NaN before the first."""

    def __init__(self) -> None:
        self._total: Array | float = 0.0
        self._count: Array | int = 0

    def advance(self, values: Array) -> Array:
        seen = np.isfinite(values)
        total = self._total + np.cumsum(np.where(seen, values, 0), axis=0, dtype=np.float64)
        count = self._count + np.cumsum(seen, axis=0, dtype=np.int32)
        self._total, self._count = total[-1], count[-1]
        return total / count


class _FadingMemory:
    """Fills in what can't be measured: the last value, which fades into the column's mean."""

    def __init__(self, n_frames: float) -> None:
        self._n_frames, self._means = n_frames, _RunningMean()
        self._last: Array | float = 0.0
        self._age: Array | int = 0

    def advance(self, values: Array) -> Array:
        now = np.arange(1, len(values) + 1, dtype=np.int32)[:, None]
        seen_at = np.maximum.accumulate(np.where(np.isfinite(values), now, -self._age), axis=0)
        last = np.take_along_axis(values, np.maximum(seen_at - 1, 0), axis=0)
        last, age = np.where(seen_at > 0, last, self._last), now - seen_at
        self._last, self._age = last[-1], age[-1]
        means = np.nan_to_num(self._means.advance(values)).astype(np.float32)
        return means + (last - means) * np.exp(age.astype(np.float32) / -self._n_frames)


def _heading(points: Array) -> Array:
    """(T, I, C): the direction from the last points to the first, as from tail to head."""
    order = np.where(np.isnan(points[..., :1]), np.nan, -np.arange(points.shape[2])[:, None])
    order = (order - _mean(order, axis=2)[:, :, None]).astype(np.float32)
    return _unit(_mean(order * (points - _mean(points, axis=2)[:, :, None]), axis=2))


def _join(*parts: Array) -> Array:
    """Each (T, I, ...) -> (T, I, K)."""
    return np.concatenate([p.reshape(*p.shape[:2], p[0, 0].size) for p in parts], axis=2)


def _rank(values: Array) -> Array:
    """(T, I, K), sorted along the individuals."""
    if values.shape[1] == 2:  # many times faster than sorting
        return np.stack([values.min(axis=1), values.max(axis=1)], axis=1)
    return np.sort(values, axis=1) if values.shape[1] > 2 else values


def _spread_evenly(n_points: int, most: int) -> list[int]:
    return np.linspace(0, n_points - 1, min(n_points, most)).round().astype(int).tolist()


def _mean(values: Array, axis: int) -> Array:
    """Of those that are known, and NaN if none is."""
    known = ~np.isnan(values)
    return np.where(known, values, 0).sum(axis=axis) / known.sum(axis=axis, dtype=values.dtype)


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("...c,...c->...", first, second)


def _norm(vectors: Array) -> Array:
    return np.sqrt(_dot(vectors, vectors))


def _unit(vectors: Array) -> Array:
    return vectors / _norm(vectors)[..., None]


def _flatten(values: Array) -> Array:
    return values.reshape(len(values), values[0].size)
