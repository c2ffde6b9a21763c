"""The decoder that emits one step after another, feeding on its own outputs even in training."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.forecast.backbones.unroll import Unroll
from actline.forecast.precision import unmixed
from actline.forecast.steps import Steps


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
        with unmixed(first_input.device):
            log_probs, durations, attention = self._decode(first_input, state, encoding, n_future)
        return Steps(
            torch.cat([current[0][:, None], log_probs.transpose(0, 1)], dim=1),
            torch.cat([current[1], durations.T], dim=1),
            attention.transpose(0, 1).contiguous(),
        )

    def _decode(
        self, first_input: Tensor, state: tuple[Tensor, Tensor], encoding: Tensor, n_future: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The future steps' log-probabilities (M, B, C), durations (M, B), attention (M, B, N)."""
        w_input, w_hidden, b_input, b_hidden = self.lstm.parameters()
        batch, width = len(first_input), self.embed.embedding_dim
        # Every later input is a class's embedding and a duration, so its share of the gates is a
        # look-up. One product makes that table, with a last row for a duration of 1.
        table = torch.block_diag(self.embed.weight, first_input.new_ones(1))  # (C + 1, H + 1)
        shares = F.linear(torch.cat([first_input, table]), w_input)
        first_gates, class_gates, duration_gates = shares.split([batch, len(table) - 1, 1])
        bias, w_duration = b_input + b_hidden, self.pred_duration.weight[0]

        attending: tuple[Tensor | None, Tensor, Tensor]
        if self.attn is None:
            attending = (None, encoding[:, :0], encoding.new_zeros(batch, 0))
        else:
            # The duration is linear in the attended vector, so each row's share is known already.
            w_attended, w_duration = w_duration.split([width, self.lstm.hidden_size])
            encoding = encoding.contiguous()
            attending = (self.attn.weight / math.sqrt(width), encoding, encoding @ w_attended)
        hiddens, durations, attention = Unroll.apply(
            n_future,
            *self.pred_class.parameters(),
            *(first_gates + bias, class_gates + bias, duration_gates[0]),
            *state,
            *(w_hidden, w_duration, self.pred_duration.bias),
            *attending,
        )
        return self.pred_class(hiddens).log_softmax(dim=2), durations, attention
