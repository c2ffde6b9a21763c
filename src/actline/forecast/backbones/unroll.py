"""The recursive decoder's loop, with its backward pass written out.

Autograd would make a gradient of each weight's full size at every step, which at these batch
sizes costs more than the step. Here each weight's gradient is one product over all steps.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from actline.forecast.attention import attend


class Unroll(torch.autograd.Function):
    """M steps of an LSTM of U units that reads the class and the duration which it gave last.

    Gives the hidden states (M, B, U), durations (M, B) and attention weights (M, B, N).
    """

    @staticmethod
    def forward(
        ctx: Any,
        n_steps: int,
        w_class: Tensor,  # (C, U); it only chooses the next input, so it gets no gradient here
        b_class: Tensor,  # (C,)
        first_gates: Tensor,  # (B, 4U): the first input's share of the gates
        class_gates: Tensor,  # (C, 4U): that of each class
        duration_gates: Tensor,  # (4U,): that of a duration of 1
        hidden: Tensor,  # (B, U)
        cell: Tensor,  # (B, U)
        w_hidden: Tensor,  # (4U, U)
        w_duration: Tensor,  # (U,); with attention it reads the previous hidden state
        b_duration: Tensor,  # (1,)
        w_query: Tensor | None,  # (H, U), scaled already; None without attention
        encoding: Tensor,  # (B, N, H); N is 0 without attention
        values: Tensor,  # (B, N): each row's share of a duration
    ) -> tuple[Tensor, Tensor, Tensor]:
        units, gates = hidden.shape[1], first_gates
        hiddens, cells = [hidden], [cell]
        opened, fresh, classes, durations, queries, attention = [], [], [], [], [], []
        for _ in range(n_steps):
            gates = torch.addmm(gates, hidden, w_hidden.T)
            opened.append(gates.sigmoid())
            fresh.append(gates[:, 2 * units : 3 * units].contiguous().tanh())
            write, keep, _, show = opened[-1].chunk(4, dim=1)
            cell = (keep * cell).addcmul_(write, fresh[-1])
            previous, hidden = hidden, show * cell.tanh()
            if w_query is None:
                duration = torch.addmv(b_duration, hidden, w_duration)
                attention.append(values)
            else:
                queries.append(hidden @ w_query.T)
                weights, attended = attend(queries[-1], encoding, values)
                duration = torch.addmv(b_duration + attended, previous, w_duration)
                attention.append(weights)
            classes.append(torch.addmm(b_class, hidden, w_class.T).argmax(dim=1))
            gates = class_gates.index_select(0, classes[-1])
            gates.addcmul_(duration[:, None], duration_gates)
            hiddens.append(hidden)
            cells.append(cell)
            durations.append(duration)

        outputs = torch.stack(hiddens), torch.stack(durations), torch.stack(attention)
        if any(ctx.needs_input_grad):
            ctx.n_classes = len(class_gates)
            ctx.save_for_backward(
                *outputs,
                *(torch.stack(each) for each in (cells, opened, fresh, classes)),
                torch.stack(queries) if queries else None,
                *(duration_gates, w_hidden, w_duration, w_query, encoding, values),
            )
        return outputs[0][1:].clone(), outputs[1], outputs[2]

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, d_hiddens: Tensor, d_durations: Tensor, d_attention: Tensor
    ) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        hiddens, durations, attention, cells, opened, fresh, classes, queries = saved[:8]
        duration_gates, w_hidden, w_duration, w_query, encoding, values = saved[8:]
        n_steps, batch, units = fresh.shape
        slopes, hidden_by_cell, keep = _slopes(opened, fresh, cells)

        d_gates = torch.empty_like(opened)
        d_durations, d_scores, d_queries = d_durations.clone(), [], []
        d_hidden, d_cell = hiddens.new_zeros(2, batch, units)
        for m in reversed(range(n_steps)):
            d_duration = d_durations[m]
            if m + 1 < n_steps:
                d_duration.addmv_(d_gates[m + 1], duration_gates)
            d_duration, d_hidden = d_duration[:, None], d_hidden + d_hiddens[m]
            if w_query is None:
                d_hidden.addcmul_(d_duration, w_duration)
            else:
                weighted = torch.addcmul(d_attention[m], d_duration, values) * attention[m]
                d_scores.append(weighted - attention[m] * weighted.sum(dim=1, keepdim=True))
                d_queries.append(torch.bmm(d_scores[-1][:, None], encoding)[:, 0])
                d_hidden.addmm_(d_queries[-1], w_query)
            d_cell = torch.addcmul(d_cell, d_hidden, hidden_by_cell[m])
            torch.mul(slopes[m], torch.cat([d_cell, d_cell, d_cell, d_hidden], 1), out=d_gates[m])
            d_hidden, d_cell = d_gates[m] @ w_hidden, d_cell * keep[m]
            if w_query is not None:
                d_hidden.addcmul_(d_duration, w_duration)

        before, after = hiddens[:-1].flatten(0, 1), hiddens[1:].flatten(0, 1)  # (M·B, U)
        d_fed = d_gates[1:].flatten(0, 1)
        # A product, since adding rows by index is not deterministic on a GPU.
        chosen = torch.arange(ctx.n_classes, device=classes.device)[:, None] == classes[:-1].ravel()
        d_w_query = d_encoding = d_values = None
        if w_query is not None:
            d_w_query = torch.cat(d_queries[::-1]).T @ after
            d_encoding = torch.stack(d_scores[::-1], dim=2) @ queries.transpose(0, 1)
            d_values = (attention * d_durations[:, :, None]).sum(dim=0)
        return (
            *(None, None, None),
            d_gates[0],
            chosen.to(d_fed) @ d_fed,
            durations[:-1].ravel() @ d_fed,
            d_hidden,
            d_cell,
            d_gates.flatten(0, 1).T @ before,
            d_durations.ravel() @ (after if w_query is None else before),
            d_durations.sum()[None],
            *(d_w_query, d_encoding, d_values),
        )


def _slopes(opened: Tensor, fresh: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For all steps at once: the slope of the cell by its three gates and of the hidden state by
    the fourth (M, B, 4U), of the hidden state by the cell, and of the cell by the one before."""
    write, keep, _, show = opened.chunk(4, dim=2)
    squashed = cells[1:].tanh()
    slopes = torch.addcmul(opened, opened, opened, value=-1)
    by_write, by_keep, by_fresh, by_show = slopes.chunk(4, dim=2)
    by_write.mul_(fresh)
    by_keep.mul_(cells[:-1])
    by_fresh.copy_(write * (1 - fresh * fresh))
    by_show.mul_(squashed)
    return slopes, show * (1 - squashed * squashed), keep
