"""A stream's time against the machine's: when each picture was taken, and which come too late."""

import time
from collections.abc import Callable, Iterable, Iterator

from actline.video.decoding import Sample

_MOST_LAG_S = 0.5
_JUMP_S = 10.0  # a timestamp further than this from the last is on another clock
_REORDERED_S = 1.0


class Clock:
    """Follows a stream's timestamps, and bridges with the machine's time where they break."""

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self.time, self._now = 0.0, now
        self._read_at: float | None = None
        self._offset: float | None = None
        self._origin = 0.0  # the machine's time less ours, when we last set ours by it

    @property
    def has_started(self) -> bool:
        return self._read_at is not None

    def lose_track(self) -> None:
        self._offset = None

    def read(self, stamp: float | None, *, trusted: bool = False) -> float:
        now = self._now()
        stated = None if stamp is None or self._offset is None else stamp + self._offset
        if stated is not None and (trusted or -_REORDERED_S < stated - self.time < _JUMP_S):
            self.time = max(stated, self.time)
        else:
            if self._read_at is not None:
                # Each opening holds pictures back for a while, which must not be counted twice.
                bridged = min(self.time + now - self._read_at, now - self._origin)
                self.time = max(bridged, self.time)
            self._origin = now - self.time
            self._offset = None if stamp is None else self.time - stamp
        self._read_at = now
        return self.time


def lateness(
    samples: Iterable[Sample], interval: float, now: Callable[[], float] = time.monotonic
) -> Iterator[tuple[Sample, bool]]:
    """A sample is late if we kept it waiting, and not if the source kept us.

    So a source that is slow, or sends in bursts, loses no frame.
    """
    is_late, asked = False, now()
    start = None  # the moment at which the stream's time 0 was due
    for sample in samples:
        came = now()
        if start is None:
            start = came - sample.time
        # While we skip, a short wait is only the decoder working through what has piled up.
        elif came - asked >= (0.9 if is_late else 0.1) * interval:
            start = max(start, came - sample.time)
        is_late = came - start - sample.time > _MOST_LAG_S
        yield sample, is_late
        asked = now()
