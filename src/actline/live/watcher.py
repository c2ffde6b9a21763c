"""A causal model that is fed one frame at a time."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from actline.analysis.procedure import Finding
from actline.analysis.reference import make_monitor
from actline.data.features import as_array
from actline.data.poses import PoseFeatures
from actline.errors import InputError, notice
from actline.extras import require
from actline.forecast.forecaster import Forecaster
from actline.forecast.method import Follower
from actline.forecast.result import Candidate, Interval, Plan
from actline.forecast.samples import map_classes
from actline.limits import MAX_PAUSE_S
from actline.segment.decoders import Lag
from actline.segment.familiarity import ADVICE, FamiliarityStream
from actline.segment.inference import FittedSegmenter
from actline.segment.segmenter import Segmenter
from actline.segment.streaming import Stream
from actline.settings import Rate, check_value
from actline.timeline import Indices, Segment, rate_needed, runs
from actline.video.decoding import Picture, Sampler
from actline.video.extractors import Extraction
from actline.video.pipeline import load_pipeline
from actline.video.probe import Orientation

_HELD_AT_ONCE = 1024  # frames; a long gap is filled in pieces, to bound memory


@dataclass(frozen=True, kw_only=True)
class Update:
    """How things stand after a frame. Times are in seconds, and what a model can't say is None.

    Attributes:
        time: The time from the start of the recording to the end of this frame.
        label: The step that is going on.
        since: How long that step has lasted.
        confidence: How sure the model is of the label, from 0 to 1.
        unfamiliar: Whether the latest frames are unlike the training data, so that the label is a
            guess.
        next: The candidates for the following step, likeliest first.
        step_remaining: The 10th, 50th and 90th percentile of the time until this step ends.
        remaining: The same percentiles of the time until the work ends.
        plan: The first six steps of the likeliest whole future, as in `Forecast.plans`.
        outrun: Whether the recording is already longer than any that the forecaster trained on.
        settled: With a lag, the step that was going on that long ago, as later frames confirm it.
            It runs from its start up to that moment. It is None until the lag has passed.
        finished: With a lag, the steps whose end has just been settled. Each is given once.
        findings: The departures from the procedure that come to light with this frame.
        doubtful: Those that may be only the model's doubt.
    """

    time: float
    label: str
    since: float
    confidence: float
    unfamiliar: bool = False
    next: tuple[Candidate, ...] | None = None
    step_remaining: Interval | None = None
    remaining: Interval | None = None
    plan: Plan | None = None
    outrun: bool | None = None
    settled: Segment | None = None
    finished: tuple[Segment, ...] | None = None
    findings: tuple[Finding, ...] = ()
    doubtful: tuple[Finding, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Give the update as `actline watch` prints it."""
        document = dataclasses.asdict(dataclasses.replace(self, plan=None))
        document |= {name: list(document[name]) for name in ("findings", "doubtful")}
        settled, finished = document.pop("settled"), document.pop("finished")
        lagged = {} if finished is None else {"settled": settled, "finished": list(finished)}
        if self.next is None:
            return {name: value for name, value in document.items() if value is not None} | lagged
        return (
            document
            | lagged
            | {
                "next": list(document["next"]),
                "plan": self.plan and self.plan.to_dict(),
            }
        )


class Watcher:
    """Follows one recording as it happens. Each frame costs the same, however late it comes.

    Args:
        model: A segmenter or a forecaster that was trained with `causal=True`, so that it never
            reads ahead.
        fps: The frames a second of what it is fed. By default it is the model's rate.
        lag: How many seconds a label may wait for later frames. Each update then also gives the
            `settled` step of that long ago, and findings follow those steps. By default it is the
            model's own lag, if it has one.
        against: The procedure to check the work against, as for `check`. By default it is learnt
            from the timelines that the model was trained on.

    Example:
        `update = actline.Watcher(actline.load("live")).feed(row)`
    """

    def __init__(
        self,
        model: Segmenter | Forecaster,
        *,
        fps: float | None = None,
        lag: float | None = None,
        against: Any = None,
    ) -> None:
        segmenter = _causal_segmenter(model)
        rate = segmenter.metadata.fps or model.fps
        self.metadata = dataclasses.replace(segmenter.metadata, fps=rate)
        rate = self.metadata.check_rate(check_value(fps, Rate | None, "`fps`"), "The input")
        if rate is None:
            raise rate_needed("Watching in seconds")
        self.fps, self.device = rate, str(segmenter.device)
        decoding = segmenter.choose_decoder()
        lag = (
            check_value(lag, Lag | None, "`lag`")
            if lag is not None
            else decoding[1].get("lag") or None
        )
        self._stream = Stream(
            segmenter, decoding, segmenter.count_lag_frames(lag, rate), is_live=True
        )
        self._settling = None if lag is None else _SettledSteps(segmenter.metadata.classes, rate)
        self._last: Update | None = None
        self._familiarity = FamiliarityStream(segmenter.state.familiarity)
        self._is_unfamiliar = False
        self._forecaster = model.fitted if isinstance(model, Forecaster) else None
        self._follow = _follower(model) if isinstance(model, Forecaster) else None
        self._has_outrun = False
        self._renumbered = map_classes(segmenter.metadata.classes, model.classes)
        self._row = np.zeros(self.metadata.feature_width or 0, dtype=np.float32)
        self._label, self._step_start = -1, 0
        self._camera: Camera | None = None
        spec, *others = self.metadata.stream_specs
        layout = None if others else spec.layout
        self._poses = layout and PoseFeatures(layout, rate)
        self._width = layout.width if layout else len(self._row)
        self._monitor = make_monitor(segmenter.metadata, against, rate)

    def feed(self, features: ArrayLike) -> Update:
        """Take the next frame, and say how things stand.

        Args:
            features: The frame's features, (D,). A NaN stands for the last value known there.
                For a model of poses they are the points, in the layout that it was trained with,
                and a NaN is a point that wasn't seen.
        """
        row = as_array(features)
        row = row.ravel() if self._poses else row
        if row.shape != (self._width,) or row.dtype.kind not in "fiub":
            raise InputError(
                f"A frame must be {self._width} numbers, not {row.dtype} of the shape "
                f"{row.shape}. For a camera's pictures, use feed_picture."
            )
        with np.errstate(over="ignore"):
            row = row.astype(np.float32)
        if np.isinf(row).any():
            raise InputError(
                "A frame has an infinite value. Give a number, or NaN if it's missing."
            )
        return self.feed_input(self._poses.advance(row[None])[0] if self._poses else row)

    def feed_picture(self, picture: ArrayLike, time: float) -> list[Update]:
        """Take a camera's next picture. Give it every picture, and it keeps to the model's rate.

        Args:
            picture: RGB bytes, (rows, columns, 3).
            time: When the picture was taken, in seconds.

        Returns:
            An update for each of the model's frames that the picture completes, often none.
        """
        if self._camera is None:
            self.metadata.check_one_stream("A picture")
            self._camera = Camera(self.metadata.require_extraction("The input"), self.device)
        return [self.feed(row) for row in self._camera.rows(picture, time)]

    def feed_input(self, row: NDArray[Any]) -> Update:
        """Take a row of `Recording.inputs`, from which nothing more is derived."""
        self._row = np.where(np.isnan(row), self._row, row.astype(np.float32))
        return self._check(self._take(self._row[None]))

    def finish(self) -> Update | None:
        """Say that the recording has ended, so that the frames within the lag are settled too.

        Returns:
            The last update again, with the remaining steps as `finished`. Without a lag, None.
        """
        if self._settling is None or self._last is None:
            return None
        self._settling.add(*self._stream.take_settled(has_ended=True))
        last, self._last = dataclasses.replace(self._last, findings=(), doubtful=()), None
        return self._check(last, has_ended=True)

    def skip_to(self, frame: int) -> None:
        """The last frame stands in for those that were missed, so that the clock stays right."""
        while (missed := min(frame - self._stream.n_frames, _HELD_AT_ONCE)) > 0:
            self._take(np.broadcast_to(self._row, (missed, len(self._row))))

    def _take(self, rows: NDArray[Any]) -> Update:
        first = self._stream.n_frames
        labels, probs = self._stream.feed(rows)
        if np.isnan(probs).any():  # it is in the cached state too, so no later frame is safe
            raise InputError(
                f"The network overflowed at {self._stream.n_frames / self.fps:g} s, on a value "
                "far larger than those in training. Start again, and give NaN for a missing value."
            )
        steps, starts, _ = runs(labels)
        if len(steps) > 1 or steps[0] != self._label:
            self._label, self._step_start = int(steps[-1]), first + int(starts[-1])
        now, was_unfamiliar = self._stream.n_frames, self._is_unfamiliar
        self._is_unfamiliar = self._familiarity.feed(rows)
        if self._is_unfamiliar and not was_unfamiliar:
            notice(
                f"At {now / self.fps:.1f} s the input is unlike the training data, so its labels "
                f"are guesses. {ADVICE}"
            )
        if self._settling is not None:
            self._settling.add(*self._stream.take_settled())
        self._last = Update(
            time=now / self.fps,
            label=self.metadata.classes[self._label],
            since=(now - self._step_start) / self.fps,
            confidence=float(probs[-1, labels[-1]]),
            unfamiliar=self._is_unfamiliar,
            **self._forecast(labels),
        )
        return self._last

    def _check(self, update: Update, *, has_ended: bool = False) -> Update:
        """Add the steps that are now settled, and what the procedure makes of the steps."""
        steps = [
            Segment(
                self._step_start / self.fps, update.time, update.label, confidence=update.confidence
            )
        ]
        if self._settling is not None:
            finished, current = self._settling.take()
            steps = [*finished, *filter(None, [current])]
            announced = tuple(steps if has_ended else finished)
            update = dataclasses.replace(update, settled=current, finished=announced)
        if self._monitor is None:
            return update
        if update.unfamiliar:
            steps = [dataclasses.replace(step, confidence=0.0) for step in steps]
        found = [finding for step in steps for finding in self._monitor.follow(step)]
        if not found:
            return update
        doubtful = tuple(filter(self._monitor.is_doubtful, found))
        firm = tuple(finding for finding in found if finding not in doubtful)
        return dataclasses.replace(update, findings=firm, doubtful=doubtful)

    def _forecast(self, labels: Indices) -> dict[str, Any]:
        if self._follow is None or self._forecaster is None:
            return {}
        now, fps = self._stream.n_frames, self.fps
        with torch.inference_mode():
            times, plan = self._follow(self._renumbered[labels])
        self._has_outrun = self._forecaster.check_outrun(now, fps, announce=not self._has_outrun)
        in_seconds = None if plan is None else plan.in_seconds(now / fps, fps)
        return times.to_seconds(fps) | {"plan": in_seconds, "outrun": self._has_outrun}


class _SettledSteps:
    """Joins settled frames into steps. A step's confidence is its frames' mean chance."""

    def __init__(self, classes: Sequence[str], fps: float) -> None:
        self._classes, self._fps = classes, fps
        self._label, self._start, self._end, self._total = -1, 0, 0, 0.0
        self._finished: list[Segment] = []

    def add(self, labels: Indices, chances: NDArray[Any]) -> None:
        for label, chance in zip(labels.tolist(), chances.tolist(), strict=True):
            if label != self._label:
                self._finished += filter(None, [self._make_current()])
                self._label, self._start, self._total = label, self._end, 0.0
            self._end, self._total = self._end + 1, self._total + chance

    def take(self) -> tuple[list[Segment], Segment | None]:
        """Give the steps that have finished since the last call, and the one that goes on."""
        finished, self._finished = self._finished, []
        return finished, self._make_current()

    def _make_current(self) -> Segment | None:
        if self._end == self._start:
            return None
        times, confidence = (
            (self._start / self._fps, self._end / self._fps),
            self._total / (self._end - self._start),
        )
        return Segment(*times, self._classes[self._label], confidence=min(confidence, 1.0))


def _causal_segmenter(model: object) -> FittedSegmenter:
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
            + " Train one on videos or features with `causal`."
        )
    return segmenter.fitted


def _follower(model: Forecaster) -> Follower:
    if (
        follower := model.fitted.method.make_follower(model.network.eval(), model.fitted.metadata)
    ) is None:
        raise InputError(
            f"Only the planner forecasts live, and this is {model.settings['model']}. "
            "Train one with `causal` and no `model`, or watch its segmenter."
        )
    return follower


# --- Features of pictures that come one at a time, equal to those of the same video in a file.


class Camera:
    """Time counts from the first picture."""

    def __init__(self, extraction: Extraction, device: str) -> None:
        require("av", "Reading pictures")
        self._describe = load_pipeline(extraction, device).one_by_one(Orientation(), "the pictures")
        self._sampler = Sampler(extraction.sample_fps)
        self._first: float | None = None
        self._last = 0.0

    def rows(self, picture: ArrayLike, time: float) -> Iterator[NDArray[Any]]:
        import av

        pixels, time = np.ascontiguousarray(picture), check_value(time, float, "time")
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"A picture must be RGB bytes, uint8 of the shape (rows, columns, 3), not "
                f"{pixels.dtype} of the shape {pixels.shape}."
            )
        if self._first is None:
            self._first = time
        elif not self._last <= time <= self._last + MAX_PAUSE_S:
            raise InputError(
                f"A picture at {time:g} s follows one at {self._last:g} s. Give times in seconds, "
                "rising, and less than an hour apart."
            )
        self._last = time
        # A copy, since a camera's driver fills the same array again.
        frame = av.VideoFrame.from_ndarray(pixels.copy(), format="rgb24")
        return map(self._describe, self._sampler.until(Picture(time - self._first, frame)))
