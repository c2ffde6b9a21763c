"""A trained segmenter: from one recording's features to its labels, in bounded memory."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.data.model_input import read_frames
from actline.data.recording import Recording
from actline.errors import InputError, format_list, notice
from actline.extraction import extract_one
from actline.segment.confidence import Calibration, FrameLabels, average_by_segment
from actline.segment.cost_sensitive import SegmentNCM
from actline.segment.decoders import (
    CAUSAL_DECODERS,
    DECODERS,
    SMOOTHER,
    DecoderInput,
    Decoding,
    Lag,
    StepPriors,
)
from actline.segment.familiarity import ADVICE, UNFAMILIAR, Familiarity
from actline.segment.network import Causal, Network, StreamState, call_network
from actline.segment.streaming import Stream
from actline.segment.training import SegmenterSettings, Training, TrainingSet, to_network_input
from actline.settings import check_value, choose
from actline.timeline import Indices, Segment, Timeline, frame_at, rate_needed, runs
from actline.training.model import FittedModel, WithConstants

_STREAMED_AT_ONCE = 8192  # frames
_READ_EMBEDDINGS = ("tau-norm", "ncm", "sncm")


class Inference:
    """How a network is run on a recording. A model overrides what differs."""

    def run(
        self, network: nn.Module, frames: NDArray[Any], stride: int, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        """Features (T, D) -> logits (C, N) and embedding (H, N), with an output for each stride."""
        logits, embedding = call_network(network, to_network_input(frames[::stride], device))
        return logits[-1, 0], embedding[0]

    def subsample_labels(self, labels: Indices, stride: int) -> Indices:
        """Give the true label at each output of `run`."""
        return labels[::stride]

    def map_frames(self, n_outputs: int, stride: int, n_frames: int) -> Indices:
        """Give, for each frame, the output of `run` that labels it."""
        return np.arange(n_frames) // stride

    def read_frames_alone(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """Give logits (C, N) that owe nothing to the context, where the network has such."""
        return logits

    def smooth(self, network: nn.Module, logits: Tensor) -> Tensor:
        """Filter logits (C, N) over time, before they are decoded."""
        return logits

    def postprocess(self, network: nn.Module, labels: Indices) -> Indices:
        """Tidy the decoded labels, at the full rate."""
        return labels


@dataclass(frozen=True)
class SegmentationModel:
    """A kind of network, with how it is trained and run. Each model's file ends in one."""

    network: type[nn.Module]  # its keyword-only parameters are the `model_options`
    training: Training
    inference: Inference = field(default_factory=Inference)
    causal_network: type[nn.Module] | None = None  # with the same options
    # Refuses `model_options` that are each in range, and yet make no network.
    check_options: Callable[[Mapping[str, Any]], None] = lambda options: None


# --- Windows, in which a recording of any length is read.

# A margin is all that MS-TCN in frames, or the ensemble in tokens, can see to either side.
WINDOW_SIZES: dict[str, float] = {
    "window_margin_frames": 4096,
    "window_margin_tokens": 160,
    "window_margins": 12,
}


class Window(NamedTuple):
    read: slice  # of the recording's frames
    kept: slice  # of those read: the rest are context, and are labelled by a neighbour


def measure_margin(network: nn.Module, stride: int, sizes: Mapping[str, float]) -> int:
    """Give the frames of context that a label is given to either side."""
    pooled = network.frames_per_token if isinstance(network, Network) else 1
    n_tokens = max(sizes["window_margin_tokens"], sizes["window_margin_frames"] / pooled)
    return stride * pooled * math.ceil(n_tokens)


def split_windows(
    n_frames: int, network: nn.Module, stride: int, sizes: Mapping[str, float] = WINDOW_SIZES
) -> list[Window]:
    """Give overlapping windows. Each starts on a token, so frames are pooled as in one piece."""
    margin = measure_margin(network, stride, sizes)
    size, found = max(int(sizes["window_margins"]), 3) * margin, []
    for start in range(0, max(n_frames - 2 * margin, 1), size - 2 * margin):
        end = min(start + size, n_frames)
        kept = slice(margin if start else 0, size - margin if end < n_frames else end - start)
        found.append(Window(slice(start, end), kept))
    return found


# --- The trained segmenter.


def apply_lag(settings: SegmenterSettings, lag: float, named: str | None) -> SegmenterSettings:
    """A lag is an option of the decoder `smoother`, which is taken unless another is `named`."""
    if named not in (None, SMOOTHER):
        raise InputError(f"`lag` needs the decoder {SMOOTHER}, not {named}. Leave out `decoder`.")
    if not settings.causal:
        raise InputError(
            "`lag` is for a causal model, and this one reads whole recordings. Leave it out, or "
            "train with `causal`."
        )
    own = settings.decoder_options if settings.decoder == SMOOTHER else {}
    options = own | {"lag": check_value(lag, Lag, "`lag`")}
    return dataclasses.replace(settings, decoder=SMOOTHER, decoder_options=options)


class Prediction(NamedTuple):
    timeline: Timeline
    unfamiliar: Timeline  # the stretches that are unlike the training data


class SegmenterState(WithConstants):
    """A segmenter's tensors: its network, and what else it has measured of the training set."""

    def __init__(self, network: nn.Module, n_features: int, n_classes: int, width: int) -> None:
        """`width` is that of the network's embedding, and 0 where it has none."""
        super().__init__()
        self.network, self.constants = network, dict(WINDOW_SIZES)
        self.class_means, self.priors = SegmentNCM(n_classes, width), StepPriors(n_classes)
        self.familiarity, self.calibration = Familiarity(n_features, n_classes), Calibration()
        for part in (self.familiarity, self.calibration):
            part.register_load_state_dict_pre_hook(_leave_unfitted_if_absent)


def _leave_unfitted_if_absent(
    part: nn.Module, tensors: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Let a model load that was stored before segmenters had this part."""
    if not any(name.startswith(prefix) for name in tensors):
        tensors.update(part.state_dict(prefix=prefix))


def _list_recorded(recording: Recording) -> list[slice]:
    """Give the frames between a recording's holes, whose filling looks like a frozen sensor."""
    is_recorded = np.ones(recording.n_frames, dtype=np.int64)
    for start, end in recording.feature_source.holes if recording.feature_source else ():
        is_recorded[frame_at(start, recording.rate) : frame_at(end, recording.rate)] = 0
    stretches = zip(*(part.tolist() for part in runs(is_recorded)), strict=True)
    return [slice(start, end) for recorded, start, end in stretches if recorded]


@dataclass(frozen=True, kw_only=True)
class FittedSegmenter(FittedModel):
    kind = "segmenter"
    settings: SegmenterSettings
    state: SegmenterState
    inference: Inference

    @torch.no_grad()
    def measure_training_set(self, data: TrainingSet, order_weight: float = 0.5) -> None:
        """Fit every decoder, so that any can be chosen later, and the features' usual range."""
        subsample = functools.partial(self.inference.subsample_labels, stride=self.settings.stride)

        def embed() -> Iterator[tuple[Tensor, Tensor]]:
            for index, labels in enumerate(data.labels):
                for (read, kept), _, embedding in self._run_windows(data.frames(index)):
                    counted = np.full_like(labels[read], -1)
                    counted[kept] = labels[read][kept]
                    yield embedding, torch.tensor(subsample(counted))

        self.state.priors.fit([subsample(labels) for labels in data.labels], order_weight)
        self.state.class_means.fit(embed())
        parts = [(i, part) for i, one in enumerate(data.recordings) for part in _list_recorded(one)]
        self.state.familiarity.fit(
            lambda n: data.frames(parts[n][0])[parts[n][1]],
            [data.labels[index][part] for index, part in parts],
        )

    def choose_decoder(self, decoder: str | None = None) -> Decoding:
        """Give the model's own decoder with its options, or another with its defaults."""
        own = self.settings.decoder
        assert own is not None
        self._check_decoder(decoder := decoder or own)
        return decoder, self.settings.decoder_options if decoder == own else {}

    def with_lag(self, lag: float | None, decoder: str | None = None) -> "FittedSegmenter":
        """Give this causal model with labels that wait `lag` seconds. None changes nothing."""
        if lag is None:
            return self
        return dataclasses.replace(self, settings=apply_lag(self.settings, lag, decoder))

    def count_lag_frames(self, lag: float | None, fps: float | None = None) -> int | None:
        if lag is None:
            return None
        if (rate := fps or self.metadata.fps) is None:
            raise rate_needed("`lag` is in seconds, so it")
        return int(lag * rate + 1e-6)

    def calibrate(self, stand_in: nn.Module, data: TrainingSet, held_out: Sequence[int]) -> None:
        """Fit the confidence to how a stand-in for the network does on recordings new to it."""
        state = copy.deepcopy(self.state)
        state.network = stand_in
        trial, decoding = dataclasses.replace(self, state=state), self.choose_decoder()
        if decoding[0] in _READ_EMBEDDINGS:  # and the stand-in's are others
            decoding = "argmax", {}
        labelled = (
            (trial.decode(data.recordings[i], [decoding])[0], data.labels[i]) for i in held_out
        )
        typical = float(state.priors.typical_duration) * self.settings.stride
        self.state.calibration.fit(labelled, typical)

    def predict(self, recording: Recording, decoder: str | None = None) -> Prediction:
        """Label a recording that `open_input` has checked. Unfamiliar frames get no confidence."""
        [decoded] = self.decode(recording, [self.choose_decoder(decoder)])
        unfamiliar, fps = self.find_unfamiliar(recording), recording.rate
        familiar = average_by_segment(unfamiliar.to_indices(fps, [UNFAMILIAR]) < 0, decoded.labels)
        columns = *runs(decoded.labels), familiar * self.state.calibration.rate(decoded)
        steps = [
            Segment(start / fps, end / fps, self.metadata.classes[label], confidence=confidence)
            for label, start, end, confidence in zip(*(c.tolist() for c in columns), strict=True)
        ]
        if videos := recording.feature_source.videos if recording.feature_source else []:
            end = max(own.video.duration for own in videos)  # seldom that of a whole frame
            steps[-1] = dataclasses.replace(steps[-1], end=end)
        return Prediction(*map(recording.fit_prediction, (Timeline(steps), unfamiliar)))

    def find_unfamiliar(self, recording: Recording) -> Timeline:
        """Give the stretches that are unlike the training data, with a notice if there are any."""
        extract_one(recording.feature_source, str(self.device))
        frames, rate = read_frames(recording), recording.rate
        found = [
            Segment((part.start + start) / rate, (part.start + end) / rate, UNFAMILIAR)
            for part in _list_recorded(recording)
            for start, end in self.state.familiarity.find(frames[part])
        ]
        if found:
            form = "{:.1f} to {:.1f} s" if recording.fps else "frame {:.0f} to {:.0f}"
            times = format_list((form.format(one.start, one.end) for one in found), 3)
            notice(
                f"{recording.id} is unlike the training data from {times}, so its labels there are "
                f"guesses. {ADVICE}"
            )
        return Timeline(found, len(frames) / rate)

    @torch.no_grad()
    def decode(self, recording: Recording, decodings: Sequence[Decoding]) -> list[FrameLabels]:
        """Give what each decoder makes of a recording that `open_input` has checked."""
        for decoder, _ in decodings:
            self._check_decoder(decoder)
        pieces: list[list[FrameLabels]] = [[] for _ in decodings]
        for probs, alone, by_decoder in self._label_pieces(recording, decodings):
            for own, labels in zip(pieces, by_decoder, strict=True):
                own.append(FrameLabels.of(labels, probs, alone))
        return [FrameLabels(*map(np.concatenate, zip(*own, strict=True))) for own in pieces]

    @torch.no_grad()
    def predict_probabilities(self, recording: Recording) -> NDArray[np.float32]:
        """Give the network's probability of each class in each frame, (T, C)."""
        pieces = self._label_pieces(recording, [("argmax", {})])
        return np.concatenate([probs for probs, _, _ in pieces], dtype=np.float32)

    def make_decoder_input(
        self, logits: Tensor, embedding: Tensor, past: StreamState
    ) -> DecoderInput:
        network, state = self.network, self.state
        smooth = functools.partial(self.inference.smooth, network)
        pooled = network.frames_per_token if isinstance(network, Causal) else 1
        return DecoderInput(
            logits, embedding, network, state.class_means, state.priors, smooth, pooled, past
        )

    def _label_pieces(
        self, recording: Recording, decodings: Sequence[Decoding]
    ) -> Iterator[tuple[NDArray[Any], NDArray[Any], list[Indices]]]:
        """Give each piece's probabilities, those by its frames alone, and each decoder's labels."""
        extract_one(recording.feature_source, str(self.device))
        frames, stride, network = read_frames(recording), self.settings.stride, self.network

        def check(probs: NDArray[Any]) -> NDArray[Any]:
            if np.isnan(probs).any():
                raise InputError(
                    f"The network overflowed on {recording.id}, which has a value far larger than "
                    "those in training. Correct it, or give NaN where a text file lacks a value."
                )
            return probs

        if isinstance(network, Causal):
            lags = [
                self.count_lag_frames(o.get("lag") or None, recording.fps) for _, o in decodings
            ]
            streams = [Stream(self, *own) for own in zip(decodings, lags, strict=True)]
            unsettled = np.zeros((0, len(self.metadata.classes)), np.float32)
            waiting: list[Indices] = [np.zeros(0, np.int64)] * len(streams)
            for start in range(0, len(frames), _STREAMED_AT_ONCE):
                has_ended = start + _STREAMED_AT_ONCE >= len(frames)
                for index, (stream, lag) in enumerate(zip(streams, lags, strict=True)):
                    new, probs = stream.feed(frames[start : start + _STREAMED_AT_ONCE])
                    new = new if lag is None else stream.take_settled(has_ended=has_ended)[0]
                    waiting[index] = np.concatenate([waiting[index], new])
                unsettled, n = np.concatenate([unsettled, check(probs)]), min(map(len, waiting))
                yield unsettled[:n], unsettled[:n], [own[:n] for own in waiting]
                unsettled, waiting = unsettled[n:], [own[n:] for own in waiting]
            return
        for (read, kept), logits, embedding in self._run_windows(frames):
            outputs = self.inference.map_frames(logits.shape[1], stride, read.stop - read.start)
            probs, by_decoder = check(logits.softmax(dim=0).cpu().numpy()), []
            for decoder, options in decodings:
                inputs = self.make_decoder_input(logits, embedding, StreamState())
                labels = DECODERS[decoder](inputs, **options).cpu().numpy()[outputs]
                by_decoder.append(self.inference.postprocess(network, labels)[kept])
            alone = self.inference.read_frames_alone(logits, embedding).softmax(dim=0).cpu().numpy()
            yield probs.T[outputs[kept]], alone.T[outputs[kept]], by_decoder

    def _run_windows(self, frames: NDArray[Any]) -> Iterator[tuple[Window, Tensor, Tensor]]:
        network, stride = self.network.eval(), self.settings.stride
        for window in split_windows(len(frames), network, stride, self.state.constants):
            yield window, *self.inference.run(network, frames[window.read], stride, self.device)

    def _check_decoder(self, decoder: str) -> None:
        choose("decoder", decoder, DECODERS)
        name = type(self.network).__name__
        if isinstance(self.network, Causal) and decoder not in CAUSAL_DECODERS:
            raise InputError(
                f"The decoder {decoder} reads later frames, and this model is causal. "
                f"Choose from: {', '.join(CAUSAL_DECODERS)}."
            )
        if decoder in _READ_EMBEDDINGS and self.state.class_means.means.shape[1] == 0:
            raise InputError(
                f"The decoder {decoder} reads frame embeddings, and {name} "
                "returns none. Return (logits, embedding), or use decoder='argmax'."
            )
        last_layer = getattr(self.network, "classifier", None)
        if decoder == "tau-norm" and not hasattr(last_layer, "weight"):
            raise InputError(
                f"The decoder tau-norm rescales the last layer, which {name} "
                "must offer as its attribute `classifier`: one Linear or Conv1d. Add that, or use "
                "another decoder."
            )
