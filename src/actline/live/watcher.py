"""A causal model that is fed one frame at a time."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from actline.data.features import as_array
from actline.errors import InputError
from actline.forecast.forecaster import Forecaster
from actline.forecast.method import Follower
from actline.forecast.result import Candidate, Interval
from actline.forecast.visible import renumbering
from actline.live.pictures import Camera
from actline.segment.segmenter import Segmenter
from actline.settings import Rate, checked_value
from actline.timeline import Indices, rate_needed, runs

_HELD_AT_ONCE = 1024  # frames; a long gap is filled in pieces, to bound memory


@dataclass(frozen=True, kw_only=True)
class Update:
    """How things stand after a frame, in seconds. What a model can't say is None."""

    time: float  # from the start to the end of this frame
    label: str
    since: float  # how long this step has lasted
    confidence: float
    next: tuple[Candidate, ...] | None = None
    step_remaining: Interval | None = None
    remaining: Interval | None = None

    def to_dict(self) -> dict[str, Any]:
        """As `actline watch` prints it."""
        document = dataclasses.asdict(self)
        if self.next is None:
            return {name: value for name, value in document.items() if value is not None}
        return document | {"next": list(document["next"])}


class Watcher:
    """Follows one recording with a causal model. Each frame costs the same, however late it comes.

    `fps` states the frames' rate, which is otherwise the model's.
    """

    def __init__(self, model: Segmenter | Forecaster, *, fps: float | None = None) -> None:
        segmenter = _causal_segmenter(model)
        self._card = dataclasses.replace(segmenter._card, fps=segmenter.fps or model.fps)
        rate = self._card.rate_for(checked_value(fps, Rate | None, "--fps"), "The input")
        if rate is None:
            raise rate_needed("Watching in seconds")
        self._fps, self._device, self._stream = rate, str(segmenter._device), segmenter._stream()
        self._follow = _follower(model) if isinstance(model, Forecaster) else None
        self._renumbered = renumbering(segmenter.classes, model.classes)
        self._row = np.zeros(self._card.feature_width or 0, dtype=np.float32)
        self._label, self._step_start = -1, 0
        self._camera: Camera | None = None

    def feed(self, features: ArrayLike) -> Update:
        """Take the next frame's features, (D,). A NaN is the last value known in its place."""
        row = as_array(features)
        if row.shape != self._row.shape or row.dtype.kind not in "fiub":
            raise InputError(
                f"A frame must be {len(self._row)} numbers, not {row.dtype} of the shape "
                f"{row.shape}. For a camera's pictures, use feed_picture."
            )
        with np.errstate(over="ignore"):
            row = row.astype(np.float32)
        if np.isinf(row).any():
            raise InputError(
                "A frame has an infinite value. Give a number, or NaN if it's missing."
            )
        self._row = np.where(np.isnan(row), self._row, row)
        return self._take(self._row[None])

    def feed_picture(self, picture: ArrayLike, time: float) -> list[Update]:
        """Take a camera's next picture, (rows, columns, RGB) bytes, shown from `time` seconds on.

        Give every picture. There is an update for each frame that it completes at the model's rate.
        """
        if self._camera is None:
            self._camera = Camera(self._card.made_with_for("The input"), self._device)
        return [self.feed(row) for row in self._camera.rows(picture, time)]

    def _skip_to(self, frame: int) -> None:
        """The last frame stands in for those that were missed, so that the clock stays right."""
        while (missed := min(frame - self._stream.n_frames, _HELD_AT_ONCE)) > 0:
            self._take(np.broadcast_to(self._row, (missed, len(self._row))))

    def _take(self, rows: NDArray[Any]) -> Update:
        first = self._stream.n_frames
        labels, belief = self._stream.feed(rows)
        if np.isnan(belief).any():  # it is in the cached state too, so no later frame is safe
            raise InputError(
                f"The network overflowed at {self._stream.n_frames / self._fps:g} s, on a value "
                "far larger than those in training. Start again, and give NaN for a missing value."
            )
        steps, starts, _ = runs(labels)
        if len(steps) > 1 or steps[0] != self._label:
            self._label, self._step_start = int(steps[-1]), first + int(starts[-1])
        now = self._stream.n_frames
        return Update(
            time=now / self._fps,
            label=self._card.classes[self._label],
            since=(now - self._step_start) / self._fps,
            confidence=float(belief[-1]),
            **self._forecast(labels),
        )

    @torch.inference_mode()
    def _forecast(self, labels: Indices) -> dict[str, Any]:
        if self._follow is None:
            return {}
        return self._follow(self._renumbered[labels]).fields_in_seconds(self._fps)


def _causal_segmenter(model: object) -> Segmenter:
    if not isinstance(model, Segmenter | Forecaster):
        raise InputError(
            f"A Watcher takes a trained model, not a {type(model).__name__}. "
            "Pass actline.load(path)."
        )
    segmenter = model if isinstance(model, Segmenter) else model.segmenter
    if segmenter is None or not segmenter.settings["causal"]:
        raise InputError(
            "This model can't be watched live, since it "
            + ("holds no segmenter." if segmenter is None else "reads later frames.")
            + " Train one on videos or features with --causal."
        )
    return segmenter


def _follower(model: Forecaster) -> Follower:
    if (follower := model._method.follower(model.network.eval(), model._card)) is None:
        raise InputError(
            f"Only the planner forecasts live, and this is {model.settings['model']}. "
            "Train one with --causal and no --model, or watch its segmenter."
        )
    return follower
