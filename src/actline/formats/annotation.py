"""What every reader returns."""

from dataclasses import dataclass
from pathlib import Path

from actline.timeline import Tag, Timeline

# With no rate stated, a file that counts frames is held at one frame to a unit of time.
# Such a timeline stays inside actline: users are asked for the rate instead.
UNSTATED_FPS = 1.0


@dataclass(frozen=True)
class Annotation:
    timeline: Timeline
    tags: tuple[Tag, ...] = ()
    # A file with a label for every frame also says how long its recording is.
    per_frame: bool = False
    path: Path | None = None
