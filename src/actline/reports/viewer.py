"""The data from which a page's script draws timelines, a few at a time."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from actline.drawing import Palette, Steps, printable


class Viewer:
    """A recording's times are in its own units, `rate` to the second; with no rate, in frames."""

    def __init__(self, palette: Palette, page: Path) -> None:
        self._palette, self._folder = palette, page.parent.resolve()
        self._places: dict[str, int] = {}
        self._recordings: list[dict[str, Any]] = []

    def track(
        self,
        name: str,
        steps: Steps,
        *,
        confidence: Sequence[int] = (),
        chances: Mapping[str, Sequence[int]] | None = None,
    ) -> dict[str, Any]:
        track = {"name": printable(name), "steps": self._rows(steps)}
        bands = [[self._place(label), row] for label, row in (chances or {}).items()]
        return track | {k: v for k, v in (("confidence", confidence), ("chances", bands)) if v}

    def add(
        self,
        name: str,
        facts: Sequence[str],
        *,
        rate: float | None,
        end: float,
        video: Path | None,
        tracks: Sequence[Mapping[str, Any]],
        truth: Steps | None = None,
        cuts: Sequence[Mapping[str, Any]] = (),
        flags: Sequence[tuple[float, str]] = (),
    ) -> None:
        self._recordings.append(
            {
                "id": printable(name),
                "facts": facts,
                "rate": rate,
                "end": end,
                "video": video and rate and self._address(video),
                "truth": None if truth is None else self._rows(truth),
                "tracks": tracks,
                "cuts": cuts,
                "flags": [(time, printable(text)) for time, text in flags],
            }
        )

    def document(self, orders: Mapping[str, Sequence[float]]) -> dict[str, Any]:
        """Each of the `orders` gives a number for each recording, the least to come first."""
        ids = [recording["id"] for recording in self._recordings]
        swatches = {label: self._palette[label] for label in self._places}
        return {
            "labels": [
                {"name": printable(label), "fill": s.fill, "stripe": s.stripe, "ink": s.ink}
                for label, s in swatches.items()
            ],
            "recordings": self._recordings,
            "orders": [
                (printable(name), np.argsort(keys, kind="stable").tolist())
                for name, keys in (*orders.items(), ("by name", ids))
            ],
        }

    def _place(self, label: str) -> int:
        return self._places.setdefault(label, len(self._places))

    def _rows(self, steps: Steps) -> list[tuple[float, float, int]]:
        return [(start, end, self._place(label)) for start, end, label in steps]

    def _address(self, video: Path) -> str:
        """Relative, so that it still holds when the page and the videos move together."""
        video = video.parent.resolve() / video.name
        try:
            return quote(os.fsencode(Path(os.path.relpath(video, self._folder)).as_posix()))
        except ValueError:  # on another Windows drive
            return video.as_uri()
