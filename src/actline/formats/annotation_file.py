"""A file's recordings and tracks, and the choice of one timeline among them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from actline.errors import InputError, listed, notice, suggestion
from actline.formats.annotation import DEFAULT_TRACK, Annotation
from actline.formats.entry import Entry, Event
from actline.formats.labels import composed
from actline.formats.media import as_id, base_name, stem
from actline.formats.overlaps import Rule, without_overlaps
from actline.settings import checked
from actline.timeline import Segment, Tag, Timeline

Points = Literal["tags", "starts"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a recording's tracks become one timeline."""

    track: tuple[str, ...] | None = None  # several are laid over each other
    overlaps: Rule | None = None
    points: Points | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "track", self.track and tuple(map(composed, self.track)))

    @classmethod
    def of(cls, **flags: Any) -> Self:
        given = {name: value for name, value in flags.items() if value is not None}
        return cls(**checked(cls, given, "Reading annotations"))


@dataclass(frozen=True)
class AnnotationFile:
    path: Path
    format: str
    entries: tuple[Entry, ...]

    def entry(self, recording: str | None) -> Entry:
        """The recording with that id or media name; with None, the only one."""
        if recording is None:
            found = [entry for entry in self.entries if not entry.is_empty] or self.entries
        else:
            recording = composed(recording)
            found = [entry for entry in self.entries if entry.id == recording] or [
                entry
                for entry in self.entries
                if recording in (*media_names(entry), *id_names(entry))
                or not (entry.id or entry.media)
            ]
            if not found and len(self.entries) == 1 and recording == composed(self.path.stem):
                found = self.entries
        if len(found) == 1:
            return found[0]
        names = [
            entry.id or "".join(map(base_name, entry.media[:1])) for entry in found or self.entries
        ]
        if found:
            problem = f"holds {len(found)} recordings" + (f" of {recording}" if recording else "")
        else:
            problem = f"has no recording {recording!r}{suggestion(recording or '', names)}"
        raise InputError(
            f"{self.path} {problem}. Choose one with --recording: {listed(map(repr, names), 20)}."
        )

    def where(self, entry: Entry) -> str:
        """For messages."""
        return f"{self.path}, recording {entry.id!r}" if len(self.entries) > 1 else str(self.path)

    def faults(self, entry: Entry) -> list[str]:
        where = self.where(entry)
        return [f"{where}{place and ', '}{place}: {problem}" for place, problem in entry.faults]

    def check(self, entry: Entry) -> None:
        if entry.faults:
            raise InputError(self.faults(entry)[0])

    def tracks(self, entry: Entry, wanted: Iterable[str] | None) -> list[str]:
        """Those `wanted`, which some recording of the file must have; else the only one in use."""
        if wanted:
            for name in wanted:
                if name not in entry.tracks and name not in (known := self.track_names()):
                    raise InputError(
                        f"{self.path} has no track {name!r}{suggestion(name, known)}. "
                        f"Choose with --track: {listed(map(repr, known), 30)}."
                    )
            return list(dict.fromkeys(wanted))
        used = [name for name in entry.main_tracks if entry.tracks[name]]
        if len(used) > 1:
            raise InputError(
                f"{self.where(entry)} has {len(used)} tracks. Choose with --track, or repeat it to "
                f"join several: {listed(map(repr, used), 30)}."
            )
        return used

    def track_names(self) -> list[str]:
        names = dict.fromkeys(name for entry in self.entries for name in entry.tracks)
        return list(names) or [DEFAULT_TRACK]

    def annotation(self, entry: Entry, reading: Reading, *, ends_later: bool = False) -> Annotation:
        """With `ends_later`, the caller will learn the recording's length: see `ended_at`."""
        self.check(entry)
        names = self.tracks(entry, reading.track)
        where = self.where(entry)
        if len(entry.main_tracks) > 1:
            where += f", track {listed(map(repr, names))}"
        for track, doubt in entry.doubts:
            if track is None or track in names:
                notice(f"{self.where(entry)}: {doubt}")
        events = [event for name in names for event in entry.tracks.get(name, ())]
        if reading.points == "starts":
            events = _started_by_points(events, entry.duration or entry.media_s)
        tags = tuple(sorted(Tag(e.start, e.label) for e in events if e.start == e.end))
        is_unfinished = reading.points == "starts" and bool(tags)
        if is_unfinished and not ends_later:
            notice(f"{where}: nothing says when the last step ends, so its point stays a tag.")
        spans = [event for event in events if event.start < event.end]
        spans = without_overlaps(spans, reading.overlaps, entry.frame_s, where)
        segments = [Segment(event.start, event.end, event.label) for event in spans]
        duration = max(entry.duration or 0.0, segments[-1].end if segments else 0.0)
        return Annotation(
            Timeline(segments, duration),
            tags,
            per_frame=entry.per_frame,
            path=self.path,
            counts_frames=entry.counts_frames,
            partial=entry.partial,
            recording=entry.id,
            media=entry.media,
            media_s=entry.media_s,
            track=names[0] if len(names) == 1 else DEFAULT_TRACK,
            unfinished=tags[-1] if is_unfinished else None,
        )


def media_names(entry: Entry) -> list[str]:
    return [name for file in entry.media for name in (stem(file), base_name(file))]


def id_names(entry: Entry) -> list[str]:
    """An id may itself be a file's name or path."""
    ids = [*filter(None, [entry.id]), *entry.aliases]
    return [name for own in ids for name in (own, as_id(own), base_name(own))]


def _started_by_points(events: list[Event], end: float | None) -> list[Event]:
    """Each point starts a step that lasts until the next point, or the video's end."""
    points = sorted(event for event in events if event.start == event.end)
    steps = [a._replace(end=b.start) for a, b in itertools.pairwise(points)]
    if points and end is not None and end > points[-1].start:
        steps.append(points[-1]._replace(end=end))
    elif points:
        steps.append(points[-1])
    return [event for event in events if event.start < event.end] + steps
