"""The decoder that emits one step after another, feeding on its own outputs even in training."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.forecast.attention import attend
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
        # The cell is written out: calling nn.LSTM for one step repacks its weights every time.
        w_input, w_hidden, b_input, b_hidden = self.lstm.parameters()
        bias, w_duration = b_input + b_hidden, w_input[:, -1].contiguous()
        # Every later input is a class's embedding, so its share of the gates is a look-up.
        gates_of_class = F.linear(self.embed.weight, w_input[:, :-1], bias)  # (C, 4U)
        input_gates = F.linear(first_input, w_input, bias)  # (B, 4U)

        hidden, cell = state
        log_probs, durations, attention = [current[0]], [current[1]], []
        for _ in range(n_future):
            keep_in, keep, fresh, out = torch.addmm(input_gates, hidden, w_hidden.T).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + keep_in.sigmoid() * fresh.tanh()
            previous, hidden = hidden, out.sigmoid() * cell.tanh()
            log_probs.append(self.pred_class(hidden).log_softmax(dim=1))
            if self.attn is None:
                durations.append(self.pred_duration(hidden))
            else:
                weights, attended = attend(self.attn(hidden), encoding)
                attention.append(weights)
                durations.append(self.pred_duration(torch.cat([attended, previous], dim=1)))
            chosen = F.embedding(log_probs[-1].argmax(dim=1), gates_of_class)
            input_gates = chosen + durations[-1] * w_duration

        return Steps(
            torch.stack(log_probs, dim=1),
            torch.cat(durations, dim=1),
            torch.stack(attention, dim=1)
            if attention
            else hidden.new_zeros(len(cell), n_future, 0),
        )
