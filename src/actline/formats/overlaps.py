"""From segments that may overlap to a timeline, which has one label at a time."""

import itertools
from collections.abc import Sequence
from typing import Literal

from actline.errors import InputError, counted, notice
from actline.formats.entry import Event
from actline.limits import MAX_AT_ONCE, check_limit

Rule = Literal["later", "earlier", "combine"]

_SLIVER_S = 0.1  # as much as a hand that drags an edge leaves
_ROUNDING_S = 0.0011  # times written to the millisecond can overlap by one


def without_overlaps(
    events: Sequence[Event], rule: Rule | None, frame_s: float, where: str
) -> list[Event]:
    """Slivers are mended. Real overlaps are settled by `rule`, and refused if there is none."""
    ordered = _mended(sorted(events), frame_s, where)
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
            "pass --overlaps later (the segment that began last wins), earlier (the one that "
            "began first wins) or combine (both make a new label, a+b)."
        )
    notice(f"Overlapping segments are settled by the rule {rule!r}.")
    return _settled(ordered, rule, where)


def _mended(ordered: list[Event], frame_s: float, where: str) -> list[Event]:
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
        notice(f"{where}: dropped {counted(n_twice, 'duplicate segment')}.")
    if widths:
        notice(
            f"{where}: mended {counted(len(widths), 'sliver')} of overlap, up to "
            f"{max(widths):.3g} s, by ending the earlier segment where the later starts."
        )
    return kept


def _clashes(ordered: Sequence[Event]) -> list[tuple[Event, Event]]:
    """Each segment that starts inside another, after that other."""

    def ending_last(first: Event, second: Event) -> Event:
        return second if second.end > first.end else first

    furthest = itertools.accumulate(ordered, ending_last)
    return [(a, b) for a, b in zip(furthest, ordered[1:], strict=False) if b.start < a.end]


def _settled(ordered: Sequence[Event], rule: Rule, where: str) -> list[Event]:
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
