"""How the files of one stream are read: what training settles, and a model remembers."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Self

from actline.data.clocks import ClockUnit
from actline.data.poses import VERSION, PoseFeatures, PoseLayout
from actline.errors import InputError
from actline.limits import MAX_WIDTH
from actline.settings import Rate, Whole, between, check_settings


@dataclass(frozen=True, kw_only=True)
class StreamSpec:
    """A stream is one source of a recording's features, such as a camera or a sensor."""

    name: str = "features"  # its folder, and after a colon the ending of its files' names
    is_video: bool = False
    width: Annotated[int, between(1, MAX_WIDTH)] | None = None  # of the columns that are read
    columns: tuple[str, ...] | None = None  # their names, where the files had a header
    positions: tuple[Whole, ...] | None = None  # or their places, if not all were read
    clock: str | None = None  # these two as the user stated them
    clock_unit: ClockUnit | None = None
    usual_unit: ClockUnit | None = None  # of the training files' clocks
    labels_on_clock: bool = False  # the annotations didn't count from a late clock's first row
    fps: Rate | None = None  # of its rows, if that is not the model's rate
    spread: bool = False  # each frame has the deviation of its rows, beside their mean
    poses: str | None = None  # a `PoseLayout`
    pose_version: Whole | None = None
    # The names in that layout, where a pose tool gave them.
    individuals: tuple[str, ...] | None = None
    points: tuple[str, ...] | None = None
    landmarks: tuple[str, ...] | None = None

    @property
    def layout(self) -> PoseLayout | None:
        return None if self.poses is None else PoseLayout.parse(self.poses)

    @property
    def n_features(self) -> int | None:
        """How many of a model's features it makes. None for a video."""
        width = PoseFeatures.measure_width(self.layout) if self.layout else self.width
        return width and width * (1 + self.spread)

    def reads_as(self, other: Self) -> bool:
        """Whether both make the same features of a file."""
        same = ("columns", "positions", "poses", "points", "spread")
        return all(getattr(self, name) == getattr(other, name) for name in same)

    def to_document(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value}

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> Self:
        spec = cls(**check_settings(cls, document, "The model's config.json"))
        if (spec.pose_version or 0) > VERSION:
            raise InputError("The model derives features of poses in a newer way. Upgrade actline.")
        return spec
