"""The networks of the anticipation paper, which read an observed part and emit the coming steps.

Equations are numbered as in Zhang, Chen and Yao (BMVC 2021). Temporal aggregates, the third
backbone, is in `aggregates`.
"""

import abc
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.devices import no_autocast, use_fast_paths
from actline.forecast.kernels import classify_at_times, unroll_decoder
from actline.settings import Probability, Width, between
from actline.timeline import Indices, runs
from actline.training.model import WithConstants

# --- A future as steps, each a class and a duration, and the ways between steps and frames.
#
# Step 0 is the current action. Durations are fractions of a unit: the recording's length.


FUTURE_STEPS = 25
TRAINED_HORIZON = 0.5  # of a recording's length; one model serves every shorter horizon


class Steps(NamedTuple):
    """What a backbone emits for a batch: step 0 and M more, attending to N rows."""

    log_probs: Tensor  # (B, M + 1, C)
    durations: Tensor  # (B, M + 1); may be negative
    attention: Tensor  # (B, M, N); N is 0 without duration attention

    def select(self, rows: slice) -> "Steps":
        return Steps(*(part[rows] for part in self))

    def first(self, n_future: int) -> "Steps":
        return Steps(
            self.log_probs[:, : n_future + 1],
            self.durations[:, : n_future + 1],
            self.attention[:, :n_future],
        )


def target_steps(future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
    """The classes and durations of a window's segments, as far as it is labelled."""
    classes, starts, ends = runs(future)
    known = min([*np.flatnonzero(classes < 0), len(classes), FUTURE_STEPS + 1])
    return classes[:known], (ends - starts)[:known] / unit


def step_ends(durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
    """The frame at which each step ends, counted from the cut, so that they fill `n_frames`."""
    ends = np.rint(unit * np.cumsum(np.maximum(durations, 0), dtype=np.float64))
    ends = np.minimum(ends, n_frames).astype(np.int64)
    # The first step to reach the furthest frame is the last that has one, or else step 0.
    ends[np.argmax(ends) :] = n_frames
    return ends


# --- Pools a stretch of frames of any length into a fixed number of snippets.


SnippetCount = Annotated[int, between(1, 1000)]


@dataclass(frozen=True)
class OneHot:
    """Labels as frames (L, C), which are never written out: hours of them would fill gigabytes.

    An unlabelled frame, or one of a class that the model lacks, is all zeros.
    """

    labels: Indices
    n_classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, stretch: slice) -> "OneHot":
        return OneHot(self.labels[stretch], self.n_classes)

    def counts(self) -> Indices:
        known = self.labels[self.labels >= 0]
        return np.bincount(known, minlength=self.n_classes)[: self.n_classes]


Frames = NDArray[Any] | OneHot  # (L, D)


def snippet_bounds(n_frames: int, n_snippets: int) -> list[tuple[int, int]]:
    """In integers, since float rounding can drop the newest frame. None is empty."""
    edges = [index * n_frames // n_snippets for index in range(n_snippets + 1)]
    return [(start, max(end, start + 1)) for start, end in itertools.pairwise(edges)]


def mean_pool(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K, D)."""
    means = [
        s.counts() / len(s) if isinstance(s, OneHot) else s.mean(axis=0, dtype=np.float32)
        for s in _snippets(frames, n_snippets)
    ]
    return np.array(means, dtype=np.float32)


def max_pool(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    peaks = [
        s.counts() > 0 if isinstance(s, OneHot) else s.max(axis=0)
        for s in _snippets(frames, n_snippets)
    ]
    return np.array(peaks, dtype=np.float32)


def snippets_and_last_frame(frames: Frames, n_snippets: int) -> NDArray[np.float32]:
    """(L, D) -> (K + 1, D). The last frame says what is going on at the cut."""
    return np.concatenate([mean_pool(frames, n_snippets), mean_pool(frames[-1:], 1)])


def _snippets(frames: Frames, n_snippets: int) -> list[Frames]:
    return [frames[start:end] for start, end in snippet_bounds(len(frames), n_snippets)]


# --- What the training and the Forecaster ask of a backbone.


class Backbone(WithConstants, abc.ABC):
    """A network that reads the observed part and emits the coming steps.

    It is built as `Backbone(n_features, n_classes, attention, **options)`, and its keyword-only
    parameters are its `model_options`.
    """

    n_future: int = FUTURE_STEPS
    needs_rate: ClassVar[bool] = False
    # If not, its steps are fixed times: it has no durations to learn, and so no duration attention.
    is_recursive: ClassVar[bool] = True
    rate_at_width_64: ClassVar[float] = 1e-2  # for the default recipe

    def __init__(self) -> None:
        super().__init__()
        # A recipe may add "duration_unit", "duration_spread", "last_label_logit" and "prior_power".
        self.constants = {"trained_horizon": TRAINED_HORIZON}

    @property
    def horizon(self) -> float:
        """How far ahead it was trained to look, as a fraction of a recording's length."""
        return self.constants["trained_horizon"]

    @property
    def duration_unit(self) -> float:
        """The fraction of a recording's length that a duration of 1 stands for."""
        return self.constants.get("duration_unit", 1)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abc.abstractmethod
    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        """Pool the observed frames, (T, D), into the snippets that `forward` takes, (N, D).

        Args:
            observed: The features of the frames up to the cut.
            fps: Their rate. Only temporal aggregates needs it.
        """

    @abc.abstractmethod
    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        """Emit the current step and those that follow it, for a batch of recordings.

        Args:
            summary: What `summarise` gave for each recording, (B, N, D).
            tag: The class of each one's tag, (B,). With it, this is the conditional module.
            n_future: How many steps to emit after the current one, M.

        Returns:
            The steps' `log_probs` (B, M + 1, C) and `durations` (B, M + 1), and the weights of the
            duration `attention`.
        """

    def initialise_for(self, summaries: Tensor) -> None:
        """Suit the untrained weights to the training inputs (E, N, D), where that matters.

        They are on the host, and may be too large to copy.
        """

    def targets(self, future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
        """The class and duration that each step should give for a window's labels."""
        return target_steps(future, unit * self.duration_unit)

    def ends(self, durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
        return step_ends(durations, unit * self.duration_unit, n_frames)

    def _favour_last_label(self, logits: Tensor, last_label: Tensor) -> Tensor:
        """Where the inputs are labels, the last one seen (..., C) nearly always goes on.

        A network would have to learn that for each class apart, and fails to for the rare ones.
        """
        gain = self.constants.get("last_label_logit")
        return logits if gain is None else logits + gain * last_label


# --- The decoder that emits one step after another, feeding on its own outputs even in training.


class RecursiveDecoder(nn.Module):
    """Layers are named as in the authors' checkpoints. H is `width`, and U is `units`."""

    def __init__(self, n_classes: int, width: int, units: int, *, attention: bool) -> None:
        super().__init__()
        self.embed = nn.Embedding(n_classes, width)
        self.lstm = nn.LSTM(width + 1, units)
        self.pred_class = nn.Linear(units, n_classes)
        self.attn = nn.Linear(units, width, bias=False) if attention else None
        self.pred_duration = nn.Linear(width + units if attention else units, 1)

    def forward(
        self,
        current: tuple[Tensor, Tensor],
        first_input: Tensor,
        state: tuple[Tensor, Tensor],
        encoding: Tensor,
        n_future: int,
    ) -> Steps:
        """`current` is step 0's log-probabilities (B, C) and duration (B, 1); `first_input` is
        (B, H + 1), `state` is two (B, U), and `encoding` is (B, N, H)."""
        decode = functools.partial(unroll_decoder, self) if use_fast_paths() else self.decode
        with no_autocast(first_input.device):
            log_probs, durations, attention = decode(first_input, state, encoding, n_future)
        return Steps(
            torch.cat([current[0][:, None], log_probs.transpose(0, 1)], dim=1),
            torch.cat([current[1], durations.T], dim=1),
            attention.transpose(0, 1).contiguous(),
        )

    def decode(
        self, x: Tensor, state: tuple[Tensor, Tensor], encoding: Tensor, n_future: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Give the future's log-probabilities (M, B, C), durations (M, B), attention (M, B, N)."""
        state, steps = (state[0][None], state[1][None]), []
        for _ in range(n_future):
            previous = state[0][0]
            (hidden,), state = self.lstm(x[None], state)
            log_probs = self.pred_class(hidden).log_softmax(dim=1)
            if self.attn is None:
                weights, duration = x.new_zeros(len(x), 0), self.pred_duration(hidden)
            else:
                # Duration attention. How long a step takes depends on how the person has worked
                # so far, so each step looks back at the observation (Eq. 6) for its duration (Eq.
                # 7).
                scores = (encoding @ self.attn(hidden)[:, :, None])[:, :, 0]
                weights = (scores / math.sqrt(encoding.shape[2])).softmax(dim=1)
                attended = (weights[:, None] @ encoding)[:, 0]
                duration = self.pred_duration(torch.cat([attended, previous], dim=1))
            steps.append((log_probs, duration[:, 0], weights))
            x = torch.cat([self.embed(log_probs.argmax(dim=1)), duration], dim=1)
        log_probs, durations, attention = map(torch.stack, zip(*steps, strict=True))
        return log_probs, durations, attention


# --- The LSTM backbone of Zhang, Chen and Yao (BMVC 2021).
#
# The paper gives its sizes and parameter counts, which these layers match; the wiring is ours.


class LSTMBackbone(Backbone):
    """A forecaster in which one LSTM reads the observed part, and another emits the coming steps.

    Args:
        n_features: The width of a frame's features, D. For labels, it is the number of classes.
        n_classes: How many classes there are, C.
        attention: Whether each duration attends to the observed snippets (Eq. 6 and 7).
        width: The units of each LSTM.
        n_snippets: How many equal stretches the observed part is pooled into.

    Example:
        >>> backbone = LSTMBackbone(8, 3, width=16)
        >>> summary = backbone.summarise(np.zeros((100, 8)), fps=None)
        >>> backbone(torch.from_numpy(summary)[None], n_future=4).log_probs.shape
        torch.Size([1, 5, 3])
    """

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        attention: bool = True,
        *,
        width: Width = 512,
        n_snippets: SnippetCount = 32,
    ) -> None:
        super().__init__()
        self.n_snippets = n_snippets
        self.encoder = nn.LSTM(n_features, width, batch_first=True)
        _start_with_long_memory(self.encoder, n_snippets + 1)
        self.current_class = nn.Linear(width, n_classes)
        self.current_duration = nn.Linear(width, 1)
        self.decoder = RecursiveDecoder(n_classes, width, width, attention=attention)

    @torch.no_grad()
    def initialise_for(self, summaries: Tensor) -> None:
        """Make the inputs' share of each gate start with unit variance.

        Under the default weights a one-hot label moves a gate by 0.03, and is all but ignored.
        """
        weight, length = self.encoder.get_parameter("weight_ih_l0"), summaries.norm(dim=2).mean()
        weight.div_(weight.std() * torch.where(length > 0, length, 1))

    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        return snippets_and_last_frame(observed, self.n_snippets)

    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        with no_autocast(summary.device):
            encoding, (hidden, cell) = self.encoder(summary)  # (B, N, H), and two (1, B, H)
            logits = self._favour_last_label(self.current_class(hidden[0]), summary[:, -1])
            log_probs = logits.log_softmax(dim=1)
            duration = self.current_duration(hidden[0])
        current_class = log_probs.argmax(dim=1) if tag is None else tag
        first_input = torch.cat([self.decoder.embed(current_class), duration], dim=1)
        state = (hidden[0], cell[0])
        n_future = n_future or self.n_future
        return self.decoder((log_probs, duration), first_input, state, encoding, n_future)


@torch.no_grad()
def _start_with_long_memory(lstm: nn.LSTM, n_steps: int) -> None:
    """Give half the units memories of up to the whole input (Tallec and Ollivier, 2018).

    By default each halves its memory at every step, and a short schedule ends before it has
    learnt to recall how a recording began. The other half still follow the last frame.
    """
    biases = lstm.get_parameter("bias_ih_l0").view(4, -1)[:, : lstm.hidden_size // 2]
    input_gate, forget_gate, _, _ = biases
    forget_gate.uniform_(1, n_steps).log_()
    input_gate.copy_(-forget_gate)


# --- A one-shot backbone, after Ke, Fritz and Schiele (CVPR 2019): told a future time, it gives the
# action at that time directly. No code was released, so the layers are ours.


_KERNELS = (1, 3, 7, 15)
_N_TIMES = 100  # evenly spaced over the horizon; they are its steps
_FADING_TIMES = 20  # over which the favour for the last label falls to a third


class OneShotBackbone(Backbone):
    """A forecaster that is told a future time, and gives the action at that time directly.

    Its steps are evenly spaced times, so it has no durations to learn.

    Args:
        n_features: The width of a frame's features, D. For labels, it is the number of classes.
        n_classes: How many classes there are, C.
        attention: It has no duration attention, and takes this only to be built like the others.
        width: The channels of each layer.
        n_snippets: How many equal stretches the observed part is pooled into.
        dropout: The share of activations that training drops.
    """

    n_future = _N_TIMES - 1
    is_recursive = False

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        attention: bool = False,
        *,
        width: Width = 256,
        n_snippets: SnippetCount = 32,
        dropout: Probability = 0.3,
    ) -> None:
        super().__init__()
        self.n_snippets = n_snippets
        shares = [(width + i) // len(_KERNELS) for i in range(len(_KERNELS))]  # they sum to width
        self.scales = nn.ModuleList(
            nn.Conv1d(n_features, share, kernel, padding=kernel // 2)
            for share, kernel in zip(shares, _KERNELS, strict=True)
            if share
        )
        self.time = nn.Sequential(nn.Linear(1, width), nn.ReLU(), nn.Linear(width, width))
        self.last_frame, self.embed = nn.Linear(n_features, width), nn.Embedding(n_classes, width)
        self.gate = nn.Linear(width, width)
        self.classify = nn.Sequential(
            nn.Linear(2 * width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, n_classes)
        )

    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        return snippets_and_last_frame(observed, self.n_snippets)

    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        batch, n_steps = len(summary), (n_future or self.n_future) + 1
        snippets = summary[:, :-1].mT
        encoding = torch.cat([scale(snippets) for scale in self.scales], dim=1).relu()  # (B, H, K)
        numbers = torch.arange(n_steps, dtype=summary.dtype, device=summary.device)
        time = self.time(numbers[:, None] / _N_TIMES)  # (M, H)
        weights = (time @ encoding / math.sqrt(time.shape[1])).softmax(dim=2)  # (B, M, K)
        skip = self.last_frame(summary[:, -1])
        skip = skip if tag is None else skip + self.embed(tag)
        gated = self.gate(time).sigmoid() * skip[:, None]  # (B, M, H)
        if use_fast_paths():
            logits = classify_at_times(self.classify, gated, weights, encoding, time)
        else:
            joined = gated + weights @ encoding.mT
            logits = self.classify(torch.cat([joined, time.expand(batch, -1, -1)], dim=2))
        if "last_label_logit" in self.constants:
            fading = (-numbers / _FADING_TIMES).exp()[:, None]
            logits = self._favour_last_label(logits, fading * summary[:, -1:])
        return Steps(
            logits.log_softmax(dim=2, dtype=summary.dtype),
            summary.new_full((batch, n_steps), self.horizon / _N_TIMES),
            summary.new_zeros(batch, n_steps - 1, 0),
        )

    def targets(self, future: Indices, unit: float) -> tuple[Indices, NDArray[np.float64]]:
        frames = np.floor(self._list_times(unit)[:-1]).astype(np.int64)
        classes = future[frames[frames < len(future)]]
        return classes, np.full(len(classes), self.horizon / _N_TIMES)

    def ends(self, durations: NDArray[Any], unit: float, n_frames: int) -> Indices:
        """A frame takes the prediction of the latest time that is not after it."""
        ends = np.minimum(np.ceil(self._list_times(unit)[1:]), n_frames).astype(np.int64)
        ends[-1] = n_frames
        return ends

    def _list_times(self, unit: float) -> NDArray[np.float64]:
        """In frames after the cut, with the horizon as the last."""
        return np.arange(_N_TIMES + 1) * (self.horizon * unit) / _N_TIMES
