"""The fast paths of the paper's backbones.

Each computes what the plain code in its backbone's file does, and tests hold the two equal.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# --- The recursive decoder's loop, with its backward pass written out.
#
# Autograd would make a gradient of each weight's full size at every step, which at these batch
# sizes costs more than the step. Here each weight's gradient is one product over all steps.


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
        sigmoids, candidate, classes, durations, queries, attention = [], [], [], [], [], []
        for _ in range(n_steps):
            gates = torch.addmm(gates, hidden, w_hidden.T)
            sigmoids.append(gates.sigmoid())
            candidate.append(gates[:, 2 * units : 3 * units].contiguous().tanh())
            input_gate, forget_gate, _, output_gate = sigmoids[-1].chunk(4, dim=1)
            cell = (forget_gate * cell).addcmul_(input_gate, candidate[-1])
            previous, hidden = hidden, output_gate * cell.tanh()
            if w_query is None:
                duration = torch.addmv(b_duration, hidden, w_duration)
                attention.append(values)
            else:
                queries.append(hidden @ w_query.T)
                weights = torch.bmm(queries[-1][:, None], encoding.mT)[:, 0].softmax(dim=1)
                attended = (weights * values).sum(dim=1)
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
                *(torch.stack(each) for each in (cells, sigmoids, candidate, classes)),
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
        hiddens, durations, attention, cells, sigmoids, candidate, classes, queries = saved[:8]
        duration_gates, w_hidden, w_duration, w_query, encoding, values = saved[8:]
        n_steps, batch, units = candidate.shape
        slopes, hidden_by_cell, forget_gate = _slopes(sigmoids, candidate, cells)

        d_gates = torch.empty_like(sigmoids)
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
            d_hidden, d_cell = d_gates[m] @ w_hidden, d_cell * forget_gate[m]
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


def _slopes(sigmoids: Tensor, candidate: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For all steps at once: the slope of the cell by its three gates and of the hidden state by
    the fourth (M, B, 4U), of the hidden state by the cell, and of the cell by the one before."""
    input_gate, forget_gate, _, output_gate = sigmoids.chunk(4, dim=2)
    squashed = cells[1:].tanh()
    slopes = torch.addcmul(sigmoids, sigmoids, sigmoids, value=-1)
    by_input_gate, by_forget_gate, by_candidate, by_output_gate = slopes.chunk(4, dim=2)
    by_input_gate.mul_(candidate)
    by_forget_gate.mul_(cells[:-1])
    by_candidate.copy_(input_gate * (1 - candidate * candidate))
    by_output_gate.mul_(squashed)
    return slopes, output_gate * (1 - squashed * squashed), forget_gate


def unroll_decoder(
    decoder: Any, first_input: Tensor, state: tuple[Tensor, Tensor], encoding: Tensor, n_future: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute what `RecursiveDecoder.decode` does."""
    w_input, w_hidden, b_input, b_hidden = decoder.lstm.parameters()
    batch, width = len(first_input), decoder.embed.embedding_dim
    # Every later input is a class's embedding and a duration, so its share of the gates is a
    # look-up. One product makes that table, with a last row for a duration of 1.
    table = torch.block_diag(decoder.embed.weight, first_input.new_ones(1))  # (C + 1, H + 1)
    shares = F.linear(torch.cat([first_input, table]), w_input)
    first_gates, class_gates, duration_gates = shares.split([batch, len(table) - 1, 1])
    bias, w_duration = b_input + b_hidden, decoder.pred_duration.weight[0]

    attending: tuple[Tensor | None, Tensor, Tensor]
    if decoder.attn is None:
        attending = (None, encoding[:, :0], encoding.new_zeros(batch, 0))
    else:
        # The duration is linear in the attended vector, so each row's share is known already.
        w_attended, w_duration = w_duration.split([width, decoder.lstm.hidden_size])
        encoding = encoding.contiguous()
        attending = (decoder.attn.weight / math.sqrt(width), encoding, encoding @ w_attended)
    hiddens, durations, attention = Unroll.apply(
        n_future,
        *decoder.pred_class.parameters(),
        *(first_gates + bias, class_gates + bias, duration_gates[0]),
        *state,
        *(w_hidden, w_duration, decoder.pred_duration.bias),
        *attending,
    )
    return decoder.pred_class(hiddens).log_softmax(dim=2), durations, attention


# --- The non-local blocks of temporal aggregates.


def attend_all(blocks: Sequence[Any], spanning: Tensor, recent: Tensor) -> Tensor:
    """Run I `NonLocal` blocks on one spanning set (B, K, D) and a recent set each (B, I, R, D)."""
    theta, theta_bias = _stack_layers([block.theta for block in blocks])  # (I, W, R), (I, W, 1)
    phi = torch.stack([block.phi.weight for block in blocks])[..., 0]  # (I, W, K)
    g, g_bias = _stack_layers([block.g for block in blocks])
    norm, norm_bias = _stack_layers([block.final_layers[0] for block in blocks])  # each (I, W, D)
    out, out_bias = _stack_layers([block.final_layers[2] for block in blocks])

    # The convolutions are linear, so attention can run over the K snippets, not the W channels:
    # phi moves to the queries, its bias cancels in the softmax, and g comes after.
    queries = recent.mT @ (theta.mT @ phi) + theta_bias.mT @ phi  # (B, I, D, K)
    keys = spanning.mT.contiguous()[:, None].expand_as(queries)
    attended = F.scaled_dot_product_attention(queries, keys, keys, scale=1.0)
    z = g @ attended.mT + g_bias  # (B, I, W, D)
    z = torch.addcmul(norm_bias, F.layer_norm(z, z.shape[2:]), norm).relu_()
    return (recent + blocks[0].final_layers[3](out @ z + out_bias)).relu_()


def _stack_layers(layers: Sequence[nn.Module]) -> tuple[Tensor, Tensor]:
    weights, biases = zip(*(layer.parameters() for layer in layers), strict=True)
    return torch.stack(weights).flatten(2), torch.atleast_3d(torch.stack(biases))


# --- The one-shot backbone's classifier.


def classify_at_times(
    classify: nn.Sequential, gated: Tensor, weights: Tensor, encoding: Tensor, time: Tensor
) -> Tensor:
    """Compute the logits of `OneShotBackbone`. It overwrites `gated`."""
    # Mixed precision casts nothing for a product in place.
    joined = gated.baddbmm_(weights.to(gated), encoding.mT.to(gated))
    # The first layer reads [joined; time], and the time's half is the same for every recording.
    weight, bias = classify[0].parameters()
    w_joined, w_time = weight.chunk(2, dim=1)
    hidden = F.linear(joined, w_joined).add_(F.linear(time, w_time, bias)).relu_()
    return classify[2:](hidden)
