"""Temporal aggregates (Sener, Singhania and Yao, ECCV 2020), in its light variant.

Layers are named as in the checkpoints of Zhang et al., whose recursive decoder is `decoder` here.
Convolutions take snippets as channels and features as positions, so attention is D × D.
"""

from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from actline.devices import no_autocast, use_fast_paths
from actline.forecast.backbones import (
    Backbone,
    Frames,
    RecursiveDecoder,
    SnippetCount,
    Steps,
    max_pool,
)
from actline.forecast.kernels import attend_all
from actline.settings import Count, Probability, Rule, Width

_RECENT_SECONDS, _RECENT_SNIPPETS = (5, 10, 15), 5
_SNIPPET_LENGTH = 4
_SUMMARIES_AT_ONCE = 64

_Sets = Annotated[
    tuple[SnippetCount, ...],
    Rule(lambda sets: 1 <= len(sets) <= 10, "a list of 1 to 10 whole numbers from 1 to 1,000"),
]


class AggregatesBackbone(Backbone):
    """Temporal aggregates: it couples the last seconds with the whole past, and emits the steps.

    It is the backbone of the anticipation paper, after Sener, Singhania and Yao (ECCV 2020).

    Args:
        n_features: The width of a frame's features, D. For labels, it is the number of classes.
        n_classes: How many classes there are, C.
        attention: Whether each duration attends to the observed past (Eq. 6 and 7).
        width: The width of each block's output.
        coupling_width: The channels of the attention between recent and spanning snippets.
        decoder_width: The units of the LSTM that emits the steps.
        dropout: The share of activations that training drops.
        max_features: Wider features are projected down to this, as the blocks grow with the width.
        spanning_snippets: For each scale, how many snippets span all that was observed.
    """

    needs_rate = True
    rate_at_width_64 = 3e-3
    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        attention: bool = True,
        *,
        width: Width = 1024,
        coupling_width: Width = 128,
        decoder_width: Width = 512,
        dropout: Probability = 0.3,
        max_features: Count = 256,  # wider ones are projected down: the blocks hold 270·D·H weights
        spanning_snippets: _Sets = (5, 10, 15),  # each set covers all that was observed
    ) -> None:
        super().__init__()
        self.spanning_snippets = spanning_snippets
        self.register_buffer("centre", torch.zeros(n_features))
        self.register_buffer("scale", torch.ones(()))
        self.project = nn.Linear(n_features, max_features) if n_features > max_features else None
        n_features, n_blocks = min(n_features, max_features), len(_RECENT_SECONDS)
        self.TABs = nn.ModuleList(
            _Aggregation(spanning_snippets, n_features, width, coupling_width, dropout)
            for _ in range(n_blocks)
        )
        self.cls_layer = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, n_classes)) for _ in range(n_blocks)
        )
        self.cls_curr_duration = nn.Linear(n_blocks * width, 1)
        self.lstm_linear = nn.Linear(n_blocks * (n_classes + 2 * width), width + 1)
        self.decoder = RecursiveDecoder(n_classes, width, decoder_width, attention=attention)

    def initialise_for(self, summaries: Tensor) -> None:
        """Centre the snippets, and bring them to one length whatever the features' width and unit.

        The first layers sum thousands of inputs, so with large ones a single update overshoots.
        """
        centre, lengths = summaries.mean(dim=(0, 1)), summaries.new_empty(summaries.shape[:2])
        for start in range(0, len(summaries), _SUMMARIES_AT_ONCE):
            some = slice(start, start + _SUMMARIES_AT_ONCE)
            lengths[some] = (summaries[some] - centre).norm(dim=2)
        length = lengths.mean()
        self.centre.copy_(centre)
        self.scale.copy_(torch.where(length > 0, length / _SNIPPET_LENGTH, 1))

    def summarise(self, observed: Frames, fps: float | None) -> NDArray[np.float32]:
        """The spanning sets, then the recent ones."""
        assert fps is not None
        starts = (int(max(0, len(observed) - seconds * fps)) for seconds in _RECENT_SECONDS)
        spanning = [max_pool(observed, n_snippets) for n_snippets in self.spanning_snippets]
        recent = [max_pool(observed[start:], _RECENT_SNIPPETS) for start in starts]
        return np.concatenate(spanning + recent)

    def forward(
        self, summary: Tensor, tag: Tensor | None = None, n_future: int | None = None
    ) -> Steps:
        newest = summary[:, sum(self.spanning_snippets) + _RECENT_SNIPPETS - 1]
        summary, exact = (summary - self.centre) / self.scale, summary.dtype
        summary = summary if self.project is None else self.project(summary)
        sizes = [*self.spanning_snippets, len(self.TABs) * _RECENT_SNIPPETS]
        *spanning_sets, recent_sets = summary.split(sizes, dim=1)
        coupled = self._couple(spanning_sets, recent_sets.unflatten(1, (len(self.TABs), -1)))
        spanning, recent, log_probs = [], [], []
        for block, classify, recents in zip(self.TABs, self.cls_layer, coupled, strict=True):
            s, r = block(spanning_sets, recents)  # each (B, H)
            spanning.append(s)
            recent.append(r)
            logits = self._favour_last_label(classify(torch.cat([s, r], dim=1)), newest)
            log_probs.append(logits.log_softmax(dim=1, dtype=exact))

        with no_autocast(summary.device):
            duration = self.cls_curr_duration(torch.cat(recent, dim=1).to(exact))
        if tag is None:
            probs = [log_prob.exp() for log_prob in log_probs]
            first_input = self.lstm_linear(torch.cat([*probs, *spanning, *recent], dim=1))
        else:
            first_input = torch.cat([self.decoder.embed(tag), duration], dim=1)
        current = torch.stack(log_probs).logsumexp(dim=0).log_softmax(dim=1)  # the blocks' mean
        zeros = duration.new_zeros(len(summary), self.decoder.lstm.hidden_size)
        return self.decoder(
            (current, duration),
            first_input.to(exact),
            (zeros, zeros),
            torch.stack(spanning, dim=1).to(exact),
            n_future or self.n_future,
        )

    def _couple(self, spanning_sets: list[Tensor], recent_sets: Tensor) -> list[tuple[Tensor, ...]]:
        """For each recent set (B, I, 5, D), and in it for each spanning set: flat [R′; R]."""
        blocks = [module for module in self.TABs.modules() if isinstance(module, NonLocal)]
        by_spanning = []
        for j, spanning in enumerate(spanning_sets):
            own = blocks[j :: len(spanning_sets)]
            if use_fast_paths():
                attended = attend_all(own, spanning, recent_sets)
            else:
                attended = torch.stack(
                    [block(spanning, recent_sets[:, i]) for i, block in enumerate(own)], dim=1
                )
            by_spanning.append(torch.cat([attended, recent_sets], dim=2).flatten(2).unbind(1))
        return list(zip(*by_spanning, strict=True))


class _Aggregation(nn.Module):
    """Couples one recent set with every spanning set."""

    def __init__(
        self,
        sets: tuple[int, ...],
        n_features: int,
        width: int,
        coupling_width: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.CBs = nn.ModuleList(
            _Coupling(n_snippets, n_features, width, coupling_width, dropout) for n_snippets in sets
        )
        self.final_RRR = nn.Linear(len(self.CBs) * width, width)

    def forward(
        self, spanning_sets: list[Tensor], coupled: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        inputs = zip(self.CBs, spanning_sets, coupled, strict=True)
        spanning, recents = zip(*(block(s, r) for block, s, r in inputs), strict=True)
        return torch.stack(spanning).amax(dim=0), self.final_RRR(torch.cat(recents, dim=1))


class _Coupling(nn.Module):
    def __init__(
        self, n_snippets: int, n_features: int, width: int, coupling_width: int, dropout: float
    ) -> None:
        super().__init__()
        self.coupBlock = NonLocal(n_snippets, _RECENT_SNIPPETS, n_features, coupling_width, dropout)
        self.final_SR, self.final_RR = (
            nn.Sequential(nn.Linear(rows * n_features, width), nn.ReLU(), nn.Dropout(dropout))
            for rows in (n_snippets + 2 * _RECENT_SNIPPETS, 2 * _RECENT_SNIPPETS)
        )

    def forward(self, spanning: Tensor, recents: Tensor) -> tuple[Tensor, Tensor]:
        return self.final_SR(torch.cat([spanning.flatten(1), recents], 1)), self.final_RR(recents)


# --- The non-local block of temporal aggregates: attention between feature channels, D × D.


class NonLocal(nn.Module):
    """Lets a recent set attend to a spanning one."""

    def __init__(
        self, n_spanning: int, n_recent: int, n_features: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.theta = _convolution(n_recent, width)
        self.phi, self.g = _convolution(n_spanning, width), _convolution(n_spanning, width)
        self.final_layers = nn.Sequential(
            nn.LayerNorm([width, n_features]),
            nn.ReLU(),
            _convolution(width, n_recent),
            nn.Dropout(dropout),
        )

    def forward(self, spanning: Tensor, recent: Tensor) -> Tensor:
        """spanning (B, K, D), recent (B, R, D) -> (B, R, D)."""
        weights = (self.theta(recent).mT @ self.phi(spanning)).softmax(dim=2)  # (B, D, D)
        return (recent + self.final_layers(self.g(spanning) @ weights.mT)).relu()


def _convolution(n_inputs: int, n_outputs: int) -> nn.Conv1d:
    layer = nn.Conv1d(n_inputs, n_outputs, 1)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.get_parameter("bias"))
    return layer
