"""Labels frames as they come, with a causal segmenter."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from actline.devices import to_device, use_fast_paths
from actline.segment.decoders import DECODERS, SMOOTHER, Decoding
from actline.segment.network import Causal, StreamState
from actline.segment.spliced import CausalSplicedEnsemble
from actline.segment.stepper import Stepper
from actline.segment.training import to_network_input
from actline.timeline import Indices

if TYPE_CHECKING:
    from actline.segment.inference import FittedSegmenter

Floats = NDArray[Any]


class Stream:
    """One recording's way through a causal segmenter. Pieces of any size give the same labels.

    `feed` gives each frame a label at once. With a lag, `take_settled` later gives it a better one.
    """

    def __init__(
        self,
        segmenter: "FittedSegmenter",
        decoding: Decoding,
        lag: int | None = None,
        *,
        is_live: bool = False,
    ) -> None:
        """`lag` counts frames. A live stream expects single frames, and is quickest with them."""
        network = segmenter.network.eval()
        assert isinstance(network, Causal)
        self._segmenter, self._network, self._decoding = segmenter, network, decoding
        self._past, self.n_frames = StreamState(), 0
        self._span = network.frames_per_token * segmenter.settings.stride
        self._waiting: Floats | None = None  # the frames of a token that isn't whole
        self._labels = np.zeros(1, dtype=np.int64)  # of the last tokens
        self._probs = np.zeros((1, len(segmenter.metadata.classes)))
        self._stepper = None
        if is_live and isinstance(network, CausalSplicedEnsemble) and use_fast_paths():
            self._stepper = Stepper(network)

        name, options = decoding
        own = {k: v for k, v in options.items() if k != "lag"} if name == SMOOTHER else {}
        priors, pooled = segmenter.state.priors, network.frames_per_token
        self._at_once = priors.make_smoother(pooled, 0, **own) if name == SMOOTHER else None
        # A settled label serves the frames around its token's end, as far as the lag allows.
        self._lag, self._lead = lag or 0, min(self._span // 2, lag or 0)
        n_tokens = (self._lag - self._lead) // self._span
        self._later = priors.make_smoother(pooled, n_tokens, **own) if lag else None
        self._keeps_settled = lag is not None
        self._settled: list[tuple[int, float]] = []  # tokens' labels and chances, not yet taken
        self._first_settled = self.n_settled = 0  # a token's number, and a count of frames

    @torch.inference_mode()
    def feed(self, frames: Floats) -> tuple[Indices, Floats]:
        """Features (n, D) -> each frame's class (n,), and the network's probabilities (n, C)."""
        first, size = self.n_frames, self._network.frames_per_token
        stride = self._segmenter.settings.stride
        self.n_frames += len(frames)
        read = np.asarray(frames[-first % stride :: stride], dtype=np.float32)
        if self._waiting is None:  # as `Causal.pad_start` does
            self._waiting = read[:1].repeat(size - 1, axis=0)
        read = np.concatenate([self._waiting, read])
        whole = len(read) // size * size
        self._waiting = read[whole:]
        self._labels, self._probs = self._labels[-1:], self._probs[-1:]
        if whole:
            self._decode(*self._run_network(read[:whole]))
        token = np.arange(first, self.n_frames) // self._span - (first - 1) // self._span
        return self._labels[token], self._probs[token]

    def take_settled(self, *, has_ended: bool = False) -> tuple[Indices, Floats]:
        """Give the class, and its chance, of each frame settled since the last call."""
        if has_ended and self._later is not None:
            self._settled += self._later.finish()
        stop = self.n_frames if has_ended else self.n_frames - self._lag
        frames = np.arange(self.n_settled, stop)
        if not len(frames):
            return frames, np.zeros(0)
        tokens = (frames + self._lead) // self._span - self._first_settled
        tokens = np.minimum(tokens, len(self._settled) - 1)
        labels, chances = np.array(self._settled)[tokens].T
        del self._settled[: tokens[-1]]
        self._first_settled, self.n_settled = self._first_settled + int(tokens[-1]), stop
        return labels.astype(np.int64), chances

    def _run_network(self, frames: Floats) -> tuple[Floats, Floats]:
        """Whole tokens' frames -> logits (N, C) and embedding (N, H)."""
        if self._stepper is not None:
            tokens = frames.reshape(-1, self._network.frames_per_token, frames.shape[1])
            with np.errstate(all="ignore"):  # an overflow shows as NaN, which callers look for
                logits, embedding = zip(*map(self._stepper.advance, tokens), strict=True)
            return np.array(logits), np.array(embedding)
        output = self._network.advance(to_network_input(frames, self._segmenter.device), self._past)
        return output.logits[-1, 0].T.cpu().numpy(), output.embedding[0].T.cpu().numpy()

    def _decode(self, logits: Floats, embedding: Floats) -> None:
        with np.errstate(invalid="ignore"):
            probs = np.exp(logits - logits.max(axis=1, keepdims=True))
            probs /= probs.sum(axis=1, keepdims=True)
            if self._at_once is not None:
                labels = np.array(
                    [label for label, _ in filter(None, map(self._at_once.push, logits))]
                )
            else:
                (name, options), device = self._decoding, self._segmenter.device
                scores, embedded = (to_device(values.T, device) for values in (logits, embedding))
                inputs = self._segmenter.make_decoder_input(scores, embedded, self._past)
                labels = DECODERS[name](inputs, **options).cpu().numpy()
            self._labels = np.concatenate([self._labels, labels])
            self._probs = np.concatenate([self._probs, probs])
            if self._later is not None:
                for row, revisions in zip(logits, self._recall(embedding), strict=True):
                    for n_back, revised in revisions:
                        self._later.revise(n_back, revised)
                    self._settled += filter(None, [self._later.push(row)])
            elif self._keeps_settled:
                self._settled += zip(labels, probs[np.arange(len(labels)), labels], strict=True)

    def _recall(self, embedding: Floats) -> list[Iterable[tuple[int, Floats]]]:
        """For each token, what the network now makes of some earlier ones, if it has a view."""
        if not isinstance(self._network, CausalSplicedEnsemble):
            return [()] * len(embedding)
        logits = self._network.recall(
            to_device(embedding[None], self._segmenter.device), self._past
        )
        lags = self._network.RECALLED
        return [zip(lags, own, strict=True) for own in logits[0].cpu().numpy()]
