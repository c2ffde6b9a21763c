"""A file's recordings and tracks, and the choice of one timeline among them."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from actline.errors import InputError, format_count, format_list, notice, suggest_spelling
from actline.formats.annotation import DEFAULT_TRACK, Annotation, Entry, Event, compose_accents
from actline.formats.media import as_id, base_name, stem
from actline.formats.times import TimeUnit, format_moment
from actline.limits import MAX_AT_ONCE, check_limit
from actline.settings import check_settings
from actline.timeline import Segment, Tag, Timeline

Rule = Literal["later", "earlier", "combine"]

Points = Literal["tags", "starts"]

ROLES = ("start", "end", "duration", "time", "label", "recording", "track")  # of a table's columns


def parse_columns(stated: object) -> dict[str, str] | None:
    """The option `columns`, from a table or from text such as 'start=Beginn,label=3'."""
    if isinstance(stated, str | list | tuple):
        texts = [stated] if isinstance(stated, str) else map(str, stated)
        parts = (part for text in texts for part in re.split(r",\s*(?=\w+=)", text))
        stated = {role.strip(): name for role, _, name in (p.partition("=") for p in parts)}
    if stated is not None and not isinstance(stated, Mapping):
        raise InputError(f"`columns` must pair roles with columns, as label=Step, not {stated!r}.")
    for role, name in (stated or {}).items():
        if role not in ROLES or not isinstance(name, str | int) or name == "":
            raise InputError(
                f"`columns` has {role!r}{suggest_spelling(str(role), ROLES)}. Give a role and a "
                f"column's name or number, as label=Step. The roles are {', '.join(ROLES)}."
            )
    return {role: str(name).strip() for role, name in stated.items()} if stated else None


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How a file's tables are understood, and how a recording's tracks become one timeline."""

    track: tuple[str, ...] | None = None  # several are laid over each other
    overlaps: Rule | None = None
    points: Points | None = None
    columns: dict[str, str] | None = field(default=None, hash=False)
    time_unit: TimeUnit | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "track", self.track and tuple(map(compose_accents, self.track)))

    @classmethod
    def of(cls, **flags: Any) -> Self:
        flags["columns"] = parse_columns(flags.get("columns"))
        given = {name: value for name, value in flags.items() if value is not None}
        return cls(**check_settings(cls, given, "Reading annotations"))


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
            recording = compose_accents(recording)
            found = [entry for entry in self.entries if entry.id == recording] or [
                entry
                for entry in self.entries
                if recording in (*media_names(entry), *id_names(entry))
                or not (entry.id or entry.media)
            ]
            if (
                not found
                and len(self.entries) == 1
                and recording == compose_accents(self.path.stem)
            ):
                found = self.entries
        if len(found) == 1:
            return found[0]
        names = [
            entry.id or "".join(map(base_name, entry.media[:1])) for entry in found or self.entries
        ]
        if found:
            problem = f"holds {len(found)} recordings" + (f" of {recording}" if recording else "")
        else:
            problem = f"has no recording {recording!r}{suggest_spelling(recording or '', names)}"
        raise InputError(
            f"{self.path} {problem}. Choose one with `recording`: "
            f"{format_list(map(repr, names), 20)}."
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
                        f"{self.path} has no track {name!r}{suggest_spelling(name, known)}. "
                        f"Choose with `track`: {format_list(map(repr, known), 30)}."
                    )
            return list(dict.fromkeys(wanted))
        used = [name for name in entry.main_tracks if entry.tracks[name]]
        if len(used) > 1 and entry.default_track in used:
            others = (name for name in used if name != entry.default_track)
            notice(
                f"{self.where(entry)}: the track {entry.default_track!r} is read. For another, "
                f"pass `track`: {format_list(map(repr, others), 30)}."
            )
            return [name for name in used if name == entry.default_track]
        if len(used) > 1:
            raise InputError(
                f"{self.where(entry)} has {len(used)} tracks. Choose with `track`, or repeat it to "
                f"join several: {format_list(map(repr, used), 30)}."
            )
        return used

    def track_names(self) -> list[str]:
        names = dict.fromkeys(name for entry in self.entries for name in entry.tracks)
        return list(names) or [DEFAULT_TRACK]

    def annotation(
        self, entry: Entry, reading: Reading, *, ends_later: bool = False, has_clock: bool = False
    ) -> Annotation:
        """With `ends_later`, the caller will learn the recording's length: see `ended_at`.

        With `has_clock`, it will line the times up with those of the recording.
        """
        self.check(entry)
        if entry.started is not None and not has_clock:
            notice(
                f"{self.where(entry)} gives dates, so its times count from its first label, at "
                f"{format_moment(entry.started)}. In a dataset, they follow the features' clock."
            )
        elif entry.in_ticks and not has_clock:
            notice(
                f"{self.where(entry)}: its times are those of the sensor file's time column, and "
                "are read as seconds. If that has another unit, pass `time_unit`."
            )
        names = self.tracks(entry, reading.track)
        where = self.where(entry)
        if len(entry.main_tracks) > 1:
            where += f", track {format_list(map(repr, names))}"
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
        gives_way = reading.overlaps in ("later", "earlier") and _clashes(sorted(spans))
        written = sorted({Segment(*event[:3]) for event in spans}) if gives_way else []
        spans = without_overlaps(spans, reading.overlaps, entry.frame_s, where)
        segments = [Segment(e.start, e.end, e.label, confidence=e.confidence) for e in spans]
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
            unlabelled=entry.unlabelled,
            started=entry.started,
            in_ticks=entry.in_ticks,
            overlapping=tuple(written),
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


# --- From segments that may overlap to a timeline, which has one label at a time.


_SLIVER_S = 0.1  # as much as a hand that drags an edge leaves
_ROUNDING_S = 0.0011  # times written to the millisecond can overlap by one


def without_overlaps(
    events: Sequence[Event], rule: Rule | None, frame_s: float, where: str
) -> list[Event]:
    """Slivers are mended. Real overlaps are settled by `rule`, and refused if there is none."""
    ordered = _trim_slivers(sorted(events), frame_s, where)
    clashes = _clashes(ordered)
    if not clashes:
        return ordered
    if rule is None:
        before, after = clashes[0]
        others = f" In all, {len(clashes)} segments start inside another." if clashes[1:] else ""
        raise InputError(
            f"{where}{after.place and ', '}{after.place}: {after.label!r} starts at "
            f"{after.start:g} s, while {before.label!r}{before.place and f' ({before.place})'} "
            f"goes on to {before.end:g} s.{others} A moment has one label: move a boundary, or "
            "pass `overlaps='later'` (the segment that began last wins), earlier (the one that "
            "began first wins) or combine (both make a new label, a+b)."
        )
    notice(f"Overlapping segments are settled by the rule {rule!r}.")
    return _resolve_overlaps(ordered, rule, where)


def _trim_slivers(ordered: list[Event], frame_s: float, where: str) -> list[Event]:
    """The earlier segment gives way, so every start stays where it was put."""
    kept: list[Event] = []
    widths, n_twice = [], 0
    for event in ordered:
        if kept and kept[-1].end > event.start:
            before, width = kept[-1], kept[-1].end - event.start
            if before[:3] == event[:3]:
                n_twice += 1
                continue
            shorter = min(before.end - before.start, event.end - event.start)
            most = max(min(_SLIVER_S, shorter / 2), frame_s, _ROUNDING_S) + 1e-9
            if width <= most and before.start < event.start and before.end < event.end:
                kept[-1] = before._replace(end=event.start)
                widths += [width] if width > _ROUNDING_S else []
        kept.append(event)
    if n_twice:
        notice(f"{where}: dropped {format_count(n_twice, 'duplicate segment')}.")
    if widths:
        notice(
            f"{where}: mended {format_count(len(widths), 'sliver')} of overlap, up to "
            f"{max(widths):.3g} s, by ending the earlier segment where the later starts."
        )
    return kept


def _clashes(ordered: Sequence[Event]) -> list[tuple[Event, Event]]:
    """Each segment that starts inside another, after that other."""

    def ending_last(first: Event, second: Event) -> Event:
        return second if second.end > first.end else first

    furthest = itertools.accumulate(ordered, ending_last)
    return [(a, b) for a, b in zip(furthest, ordered[1:], strict=False) if b.start < a.end]


def _resolve_overlaps(ordered: Sequence[Event], rule: Rule, where: str) -> list[Event]:
    """A segment that is interrupted goes on afterwards. Of two that start together, the shorter
    counts as the later."""
    waiting = sorted(ordered, key=lambda event: (event.start, -event.end))[::-1]
    edges = sorted({time for event in ordered for time in (event.start, event.end)})
    active: list[Event] = []
    pieces: list[Event] = []
    previous: list[Event] = []
    for start, end in itertools.pairwise(edges):
        while waiting and waiting[-1].start <= start:
            active.append(waiting.pop())
        active = [event for event in active if event.end > start]
        check_limit(where, len(active), MAX_AT_ONCE, "segments at one moment", "Check its times.")
        winners = {"later": active[-1:], "earlier": active[:1], "combine": active}[rule]
        label = "+".join(sorted({event.label for event in winners}))
        # Repetitions that touch stay apart, but one segment's pieces are joined again.
        if set(winners) & set(previous) and label == pieces[-1].label:
            pieces[-1] = pieces[-1]._replace(end=end)
        elif winners:
            pieces.append(Event(start, end, label))
        previous = list(winners)
    return pieces
