"""What every reader returns: each recording of a file, as it stands, overlaps and all."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from actline.formats.annotation import DEFAULT_TRACK
from actline.formats.labels import composed
from actline.limits import MAX_FRAMES, MAX_LABEL_LENGTH, MAX_SECONDS, MAX_SEGMENTS


class TooManySegments(Exception):
    """Stops a reader at the limit. Whoever called it names the file."""


class Event(NamedTuple):
    """A label over [start, end), or at an instant if they are equal."""

    start: float
    end: float
    label: str
    place: str = ""  # where the file has it, such as "line 3"


@dataclass
class Entry:
    id: str | None = None
    media: tuple[str, ...] = ()  # files that each show the whole recording
    aliases: tuple[str, ...] = ()  # other names that its files go by
    # Files that play one after another, with their seconds where those are known.
    playlist: dict[str, float | None] = field(default_factory=dict)
    tracks: dict[str, list[Event]] = field(default_factory=dict)
    duration: float | None = None  # of the timeline, if it outlasts its events
    media_s: float | None = None  # the length of the video, if the file knows it
    frame_s: float = 0.0  # the length of a frame, if times came from frames
    counts_frames: bool = False  # and so its times depend on the rate that the user states
    per_frame: bool = False
    partial: bool = False
    # Kept until the recording is asked for, so that one fault doesn't spoil a whole project.
    faults: list[tuple[str, str]] = field(default_factory=list)
    # Notices for whoever reads that track; with None, any track.
    doubts: list[tuple[str | None, str]] = field(default_factory=list)
    # Other ways to label the same stretches, which are read only when they are asked for.
    spare_tracks: set[str] = field(default_factory=set)

    @classmethod
    def in_frames(cls, fps: float, *, per_frame: bool = False) -> "Entry":
        return cls(frame_s=1 / fps, counts_frames=True, per_frame=per_frame)

    @property
    def is_empty(self) -> bool:
        return not self.faults and not any(self.tracks.values())

    @property
    def main_tracks(self) -> list[str]:
        return [name for name in self.tracks if name not in self.spare_tracks]

    def add(
        self, start: float, end: float, label: str, place: str = "", track: str = DEFAULT_TRACK
    ) -> None:
        label, track = composed(label.strip()), composed(track.strip())
        if not label:
            self.fault(place, f"what starts at {start:g} s has no label. Give it one.")
        elif len(label) > MAX_LABEL_LENGTH:
            self.fault(place, f"a label has more than {MAX_LABEL_LENGTH:,} characters. Shorten it.")
        elif not (math.isfinite(start) and math.isfinite(end)):
            self.fault(place, f"{label!r} runs from {start} to {end}. Give it times.")
        elif start < 0:
            self.fault(place, f"{label!r} starts at {start:g} s, before the recording. Move it.")
        elif end < start:
            self.fault(
                place, f"{label!r} ends at {end:g} s, before its start at {start:g}. Fix one."
            )
        elif problem := self.beyond_limits(end):
            self.fault(place, f"{label!r} ends {problem}")
        else:
            events = self.tracks.setdefault(track or DEFAULT_TRACK, [])
            if len(events) == MAX_SEGMENTS:
                raise TooManySegments
            events.append(Event(start, end, label, place))

    def beyond_limits(self, end: float) -> str | None:
        """What is wrong with a time so late."""
        if self.frame_s and end > (MAX_FRAMES + 0.5) * self.frame_s:
            return f"after more than {MAX_FRAMES:,} frames, which is actline's limit. Correct it."
        if end > MAX_SECONDS:
            return (
                f"at {end:g} s, and actline's limit is {MAX_SECONDS:,} s. "
                "Count from the recording's start, in seconds."
            )
        return None

    def fault(self, place: str, problem: str) -> None:
        self.faults.append((place, problem))

    def doubt(self, message: str, track: str | None = None) -> None:
        if (track, message) not in self.doubts:
            self.doubts.append((track, message))
