"""One recording's labels, as the rest of actline takes them from a file and gives them to one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from actline.timeline import Segment, Tag, Timeline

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
