"""The data from which a page's script draws timelines, a few at a time."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from actline.analysis.inputs import Labelled
from actline.drawing import Palette, Steps, printable
from actline.errors import notice
from actline.progress import announce

COPIES = "playable"  # the folder beside a page


class Viewer:
    """A recording's times are in its own units, `rate` to the second; with no rate, in frames."""

    def __init__(self, palette: Palette, truth_name: str = "truth") -> None:
        self._palette, self._truth_name = palette, truth_name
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
                "video": video if rate else None,  # see `link_videos`
                "truth": None if truth is None else self._rows(truth),
                "tracks": tracks,
                "cuts": cuts,
                "flags": [(time, printable(text)) for time, text in flags],
            }
        )

    def add_timeline(
        self, one: Labelled, facts: Sequence[str], flags: Sequence[tuple[float, str]]
    ) -> None:
        """Add a recording that has one timeline, a person's or a model's."""
        steps = [(round(s.start, 3), round(s.end, 3), s.label) for s in one.timeline]
        known = [round(100 * s.confidence) for s in one.timeline if s.confidence is not None]
        confidence = known if len(known) == len(steps) else []
        self.add(
            one.id,
            [*map(printable, facts)],
            rate=None if one.in_frames else 1,
            end=round(one.timeline.duration, 3),
            video=one.video,
            tracks=[self.track("predicted" if known else "steps", steps, confidence=confidence)],
            flags=[(round(time, 3), text) for time, text in flags],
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
            "truth": self._truth_name,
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


# --- The videos that a page links to.


def link_videos(document: Mapping[str, Any], page: Path, *, make_copies: bool) -> dict[str, Any]:
    """Give a viewer's document with each video's address, or that of its playable copy."""
    folder, recordings = page.parent.resolve(), []
    for recording in document["recordings"]:
        if (video := recording["video"]) is not None:
            copy = _name_copy(video, page)
            if make_copies and not _is_current(copy, video):
                _make_copy(video, copy)
            video = _find_address(copy if _is_current(copy, video) else video, folder)
        recordings.append({**recording, "video": video})
    return {**document, "recordings": recordings}


def _name_copy(video: Path, page: Path) -> Path:
    """The pages in one folder share their copies. The size tells apart videos of one name."""
    size = video.stat().st_size if video.exists() else 0
    return page.parent / COPIES / f"{video.stem}-{size:x}.mp4"


def _is_current(copy: Path, video: Path) -> bool:
    return copy.is_file() and video.exists() and copy.stat().st_mtime >= video.stat().st_mtime


def _make_copy(video: Path, copy: Path) -> None:
    from actline.video.encoding import copy_video, is_playable
    from actline.video.probe import BrokenVideo, probe

    try:
        if not is_playable(video):
            announce(f"Making a playable copy of {video}")
            copy_video(probe(video), copy)
    except BrokenVideo as error:  # which must not cost the whole page
        notice(str(error))


def _find_address(video: Path, folder: Path) -> str:
    """Relative, so that it still holds when the page and the videos move together."""
    video = video.parent.resolve() / video.name
    try:
        return quote(os.fsencode(Path(os.path.relpath(video, folder)).as_posix()))
    except ValueError:  # on another Windows drive
        return video.as_uri()
