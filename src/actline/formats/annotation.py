"""What every reader returns and every writer takes: one recording's labels."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from actline.errors import notice
from actline.formats.times import unit_of_unix_time
from actline.limits import MAX_FRAMES, MAX_LABEL_LENGTH, MAX_SECONDS, MAX_SEGMENTS
from actline.timeline import Segment, Stretch, Tag, Timeline

# --- Names that are one name, or probably are, spelled in two ways.


SURROGATE = re.compile(r"[\ud800-\udfff]")  # half a character, which can't be written out


def compose_accents(name: str) -> str:
    """An accent joined to its letter: macOS stores them apart, and both look the same."""
    return unicodedata.normalize("NFC", name)


def report_alike(names: Iterable[str], what: str = "labels") -> None:
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        folded = unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".")
        alike["".join(folded.split())].append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        # Escapes show what the eye can't, but would make another alphabet unreadable.
        look_alike = len({unicodedata.normalize("NFKC", name) for name in group}) < len(group)
        named = " and ".join(map(ascii if look_alike else repr, group))
        notice(
            f"The {what} {named} differ only in case, spacing, encoding or a full stop, and are "
            "kept apart. If they are one, spell them alike."
        )


# --- One recording's labels, as the rest of actline takes them from a file and gives them to one.


# With no rate stated, a file that counts frames is held at one frame to a unit of time.
# Such a timeline stays inside actline: users are asked for the rate instead.
UNSTATED_FPS = 1.0

DEFAULT_TRACK = "default"  # the one track of a format that has none


class MediaFacts(NamedTuple):
    """What was measured in a video file."""

    duration: float
    fps: float
    has_audio: bool


@dataclass(frozen=True)
class Annotation:
    timeline: Timeline
    tags: tuple[Tag, ...] = ()
    # A file with a label for every frame also says how long its recording is.
    per_frame: bool = False
    path: Path | None = None
    counts_frames: bool = False
    # The file itself says that nobody labelled its gaps, so they are never background.
    partial: bool = False
    recording: str | None = None
    media: tuple[str, ...] = ()  # paths or URLs, as the annotator's machine knew them
    media_s: float | None = None  # the length of the video that was annotated, if the file says
    media_facts: MediaFacts | None = None  # of the first of `media`, for a writer to state
    track: str = DEFAULT_TRACK
    from_name: str | None = None  # the name to write for Label Studio, in place of `track`
    classes: tuple[str, ...] = ()  # more labels for a tool to offer to whoever corrects it
    # The last of `tags` that start steps, where its file doesn't say when the recording ends.
    unfinished: Tag | None = None
    overlapping: tuple[Segment, ...] = ()  # the segments as written, if some gave way to others
    unlabelled: tuple[Stretch, ...] = ()  # stretches that nobody looked at, so never background
    started: float | None = None  # the Unix time of 0, where the file gives dates
    in_ticks: bool = False  # its times are those of a sensor's clock, in whatever unit that has

    def retime(self, convert: Callable[[float], float]) -> Self:
        """With every time converted. What then lies before 0 is cut off."""

        def at(time: float) -> float:
            return time if math.isinf(time) else max(convert(time), 0.0)

        moved = ((at(s.start), at(s.end), s.label) for s in self.timeline)
        segments = [Segment(*segment) for segment in moved if segment[0] < segment[1]]
        last = self.unfinished
        return replace(
            self,
            timeline=Timeline(segments, at(self.timeline.duration)),
            tags=tuple(Tag(at(tag.time), tag.label) for tag in self.tags),
            unfinished=last and Tag(at(last.time), last.label),
            overlapping=(),
            unlabelled=tuple((a and at(a), at(b)) for a, b in self.unlabelled),
        )

    def ended_at(self, end: float) -> Self:
        """With the unfinished step lasting until `end`, unless a segment lies in its way."""
        tag = self.unfinished
        if tag is None or not self.timeline.duration <= tag.time < end:
            return self
        timeline = Timeline([*self.timeline, Segment(tag.time, end, tag.label)])
        tags = tuple(other for other in self.tags if other != tag)
        return replace(self, timeline=timeline, tags=tags, unfinished=None)

    @property
    def labels(self) -> tuple[str, ...]:
        """Of segments and tags, each once."""
        return tuple(dict.fromkeys((*self.timeline.labels, *(tag.label for tag in self.tags))))

    @property
    def in_seconds(self) -> bool:
        """Whether its times are seconds even when no rate is known."""
        return not (self.per_frame or self.counts_frames)


# --- What every reader returns: each recording of a file, as it stands, overlaps and all.


class TooManySegments(Exception):
    """Stops a reader at the limit. Whoever called it names the file."""


class Event(NamedTuple):
    """A label over [start, end), or at an instant if they are equal."""

    start: float
    end: float
    label: str
    place: str = ""  # where the file has it, such as "line 3"
    confidence: float | None = None  # a model's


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
    default_track: str | None = None  # read, with a notice, where several are in use
    # These three are as in an Annotation.
    unlabelled: tuple[Stretch, ...] = ()
    started: float | None = None
    in_ticks: bool = False
    has_features: bool = False  # its file holds measurements as well

    @classmethod
    def starting_at(cls, first: float) -> "Entry":
        """For a recording whose earliest time is `first`, which may be a Unix time."""
        return cls(started=first if unit_of_unix_time(first) == "s" else None)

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
        self,
        start: float,
        end: float,
        label: str,
        place: str = "",
        track: str = DEFAULT_TRACK,
        confidence: object = None,
    ) -> None:
        label, track = compose_accents(label.strip()), compose_accents(track.strip())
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
            # An annotator's own scale of confidence, such as 1 to 5, is not a model's.
            chance = confidence if isinstance(confidence, float) and 0 <= confidence <= 1 else None
            events.append(Event(start, end, label, place, chance))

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
