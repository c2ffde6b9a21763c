"""What a forecaster is shown of a recording: its frames before the cut, and nothing later."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from actline.forecast.visible import renumbering
from actline.formats.annotation import UNSTATED_FPS
from actline.formats.frame_spans import Span
from actline.timeline import Indices, Segment, Timeline, runs


@dataclass(frozen=True)
class Observation:
    """Features (n, D), or labels (n,) that index `names`: the model's classes, then any others."""

    frames: NDArray[Any]
    names: Sequence[str]
    fps: float | None
    is_recognised: bool = False  # the labels are a model's, and may be wrong

    @classmethod
    def of_labels(cls, timeline: Timeline, classes: Sequence[str], fps: float | None) -> Self:
        names = tuple(dict.fromkeys((*classes, *timeline.labels)))
        return cls(timeline.to_indices(fps or UNSTATED_FPS, names), names, fps)

    @classmethod
    def of_recognised(
        cls, labels: Indices, label_names: Sequence[str], classes: Sequence[str], fps: float | None
    ) -> Self:
        names = tuple(dict.fromkeys((*classes, *label_names)))
        return cls(renumbering(label_names, names)[labels], names, fps, is_recognised=True)

    def timeline(self) -> Timeline:
        rate, spans = self.fps, zip(*(p.tolist() for p in runs(self.frames)), strict=True)
        assert rate is not None
        return Timeline(Segment(a / rate, b / rate, self.names[i]) for i, a, b in spans if i >= 0)

    def persisting(self, n_frames: int) -> list[Span]:
        """The baseline: the last label seen goes on. Nothing, if none was seen."""
        last = self.frames[self.frames >= 0][-1:]
        return [Span(0, n_frames, self.names[index]) for index in last.tolist()]
