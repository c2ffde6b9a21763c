"""The planner's network: a few small perceptrons, side by side.

M members, B cuts, S observed segments, K future times, C classes, H width. Times and durations are
in a unit: the recording's length where that is known, and else the mean training length.
"""

import math
from typing import Annotated, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from actline.devices import no_autocast
from actline.forecast.backbones import TRAINED_HORIZON
from actline.forecast.plans import PlanSource
from actline.segment.kernels import dropout
from actline.settings import Probability, Repeats, Width, between
from actline.training.model import WithConstants

QUANTILES = (0.1, 0.5, 0.9)

LATEST = 3  # steps that are read one by one; all others count only in sums

_TRAITS = 8  # of each class, in the observed part
_BUMPS = 12  # a time is read as this many soft bins
_PARTS = 20

_Power = Annotated[float, between(0, 10, "a number")]  # of a prior, which a larger one overflows


class PlannerOutput(NamedTuple):
    """The network's output. Class C stands for "the recording has ended"."""

    future: Tensor  # (..., K, C + 1): logits of the class at each time
    next: Tensor  # (..., C + 1): logits of the step after the current one
    remaining: Tensor  # (..., 2, 3): squashed quantiles, until the step's end and the work's end


class PlannerNetwork(WithConstants):
    typical: Tensor  # (2, C): each class's mean log duration, without and with the length known
    shortest: Tensor  # the least time worth telling from none
    temperatures: Tensor  # (2, 2): of `future` and `next`, for true and for recognised labels
    shifts: Tensor  # (2, 2, 3): of `remaining`, likewise
    frames_by_part: Tensor  # (parts, C): each class's training frames in each part of a recording
    closing: Tensor  # the class that recordings most often end on

    def __init__(
        self,
        n_classes: int,
        *,
        n_members: Repeats = 4,
        width: Width = 96,
        dropout: Probability = 0.25,
        balance: _Power = 1.0,  # how far decoding favours rare steps; 0 takes the likeliest
    ) -> None:
        super().__init__()
        self.n_classes, self.n_members = n_classes, n_members
        self.dropout, self.balance = dropout, balance
        self.constants = {
            "fade_by_step": 0.7,  # how much of a class's recency is left after each later step
            "fade_by_time": 10,  # how fast it decays, for each unit of time
            "longest_time": 2.0,  # in units; later times all look alike
            "time_growth": 1.03,  # each time asked about is this much later: far times are vague
            "prior_smoothing": 0.1,
            "trained_horizon": TRAINED_HORIZON,
        }
        self.plan_source: PlanSource | None = None
        self.register_buffer("typical", torch.zeros(2, n_classes))
        self.register_buffer("shortest", torch.tensor(0.01))
        self.register_buffer("temperatures", torch.ones(2, 2))
        self.register_buffer("shifts", torch.zeros(2, 2, len(QUANTILES)))
        self.register_buffer("frames_by_part", torch.zeros(_PARTS, n_classes))
        self.register_buffer("closing", torch.tensor(0))

        def layer(n_in: int, n_out: int, spread: float | None = None) -> _Linears:
            return _Linears(n_members, n_in, n_out, spread)

        self.read_classes = layer(_TRAITS * n_classes, width, 0.15)  # few of its inputs aren't 0
        self.read_moment = layer(3 * _BUMPS + 6, width)
        self.mix = layer(width, width)
        self.read_time = layer(3 * _BUMPS, 2 * width)
        self.mix_with_time = layer(width, width)
        self.to_future = layer(width, n_classes + 1 + _TRAITS)
        self.to_rest = layer(width, width)
        self.to_next = layer(width, n_classes + 1 + _TRAITS)
        self.to_remaining = layer(width, 2 * len(QUANTILES))

    def forward(
        self,
        labels: Tensor,
        durations: Tensor,
        context: Tensor,
        times: Tensor | None,
        earlier: Tensor | None = None,
    ) -> PlannerOutput:
        """The members' calibrated mean.

        labels and durations (B, S) are the observed segments in order; a label of -1 is padding or
        an unlabelled stretch. context (B, 3) is: whether the length is known, whether the labels
        are a recogniser's, and the log of unit ÷ mean training length. times (B, K) follow the cut.
        Without them `future` is empty, which saves much of the work.
        `earlier` is what `sum_up` made of the steps for which the first segment stands.
        """
        times = None if times is None else times[None]
        each = self.run_members(labels[None], durations[None], context[None], times, earlier)
        recognised = context[:, 1].long()
        temperatures = self.temperatures[recognised]
        # Temperatures are fitted to single members. A mean of probabilities is softer already.
        following = (each.next / temperatures[:, 1:].sqrt()).softmax(dim=2).mean(dim=0)
        remaining = each.remaining.mean(dim=0) + self.shifts[recognised]
        return PlannerOutput(
            each.future.mean(dim=0) / temperatures[:, :1, None],
            following.clamp(min=1e-30).log(),
            remaining.clamp(min=0).sort(dim=-1).values,
        )

    def run_members(
        self,
        labels: Tensor,
        durations: Tensor,
        context: Tensor,
        times: Tensor | None,
        earlier: Tensor | None = None,
    ) -> PlannerOutput:
        """Each member's own answer. The inputs have a first axis too, of M or of 1."""
        rate = self.dropout if self.training else 0
        traits, in_step = self._compute_traits(labels, durations, earlier)
        elapsed = durations.sum(dim=2, keepdim=True)
        usual = (traits[:, :, 0] * self.typical[context[..., 0].long()]).sum(dim=2, keepdim=True)

        def overdue(time: Tensor) -> Tensor:
            """How long the step will have lasted for its class: one scale for all classes."""
            return _bumps(((time + self.shortest / 4).log() - usual) / 5 + 0.6)

        bumps = self._log_bumps(in_step), overdue(in_step), self._position(elapsed, context)
        plain = (
            context[..., :2],
            2 * context[..., 2:],
            elapsed.clamp(max=self.constants["longest_time"]),
        )
        squashed = self.squash(torch.cat([in_step, elapsed], dim=2)) / 2 - 1
        moment = torch.cat([*(b[:, :, 0] for b in bumps), *plain, squashed], dim=2)
        h = F.gelu(self.read_classes(dropout(traits.flatten(2), rate)) + self.read_moment(moment))
        h = dropout(h + self.mix(dropout(h, rate)), rate)  # (M, B, H)

        if times is None:
            future = h.new_empty(*h.shape[:2], 0, self.n_classes + 1)
        else:
            later = (
                self._log_bumps(times),
                overdue(in_step + times),
                self._position(elapsed + times, context),
            )
            gain, offset = self.read_time(torch.cat(later, dim=3)).chunk(2, dim=3)
            z = F.gelu(torch.addcmul(offset, h[:, :, None], 1 + gain))  # (M, B, K, H)
            future = _add_votes(self.to_future(z + F.gelu(self.mix_with_time(z))), traits)

        rest = F.gelu(self.to_rest(h))
        following = _add_votes(self.to_next(h + rest)[:, :, None], traits)[:, :, 0]
        with no_autocast(rest.device):
            remaining = torch.stack(self.to_remaining(rest.to(traits)).chunk(2, dim=2), dim=2)
        return PlannerOutput(future, following, remaining + 2)

    def squash(self, time: Tensor) -> Tensor:
        """A scale on which an error matters about as much wherever it lies."""
        return (time / (4 * self.shortest)).log1p()

    def unsquash(self, value: Tensor) -> Tensor:
        return 4 * self.shortest * (value.exp() - 1)  # ONNX has no expm1

    def sum_up(self, labels: Tensor, durations: Tensor, earlier: Tensor | None) -> Tensor:
        """Segments (S,) -> all that later answers need of them, (4, C)."""
        sums, _ = self._sum_by_class(labels[None, None], durations[None, None], earlier)
        return sums[0, 0, LATEST:]

    def _sum_by_class(
        self, labels: Tensor, durations: Tensor, earlier: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Totals for each class (M, B, 7, C), and the current step's time (M, B, 1)."""
        step_fade, time_fade = self.constants["fade_by_step"], self.constants["fade_by_time"]
        seen = (labels >= 0) & (durations > 0)
        opens = (seen & (labels != F.pad(labels, (1, 0), value=-1)[..., :-1])).to(durations.dtype)
        age = opens.sum(dim=2, keepdim=True) - opens.cumsum(dim=2)  # in steps: 0 is the current one
        since = durations.sum(dim=2, keepdim=True) - durations.cumsum(dim=2)
        by_segment = [
            *(opens * (age == steps) for steps in range(LATEST)),
            opens,
            opens * step_fade ** (age + 1),
            durations,
            (-time_fade * since).exp(),
        ]
        values = torch.stack(by_segment, dim=2) * seen[:, :, None]
        index = labels.clamp(min=0)[:, :, None].expand_as(values)
        sums = values.new_zeros(*values.shape[:3], self.n_classes).scatter_add(3, index, values)
        if earlier is not None:
            by_step, by_time = step_fade ** age[..., :1], (-time_fade * since[..., :1]).exp()
            whole = torch.ones_like(by_step)
            faded = earlier * torch.stack([whole, by_step, whole, by_time], dim=2)
            sums = sums + F.pad(faded, (0, 0, LATEST, 0))
        return sums, (durations * seen * (age == 0)).sum(dim=2, keepdim=True)

    def _compute_traits(
        self, labels: Tensor, durations: Tensor, earlier: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Give what each class has done so far (M, B, traits, C), and the current step's time."""
        sums, in_step = self._sum_by_class(labels, durations, earlier)
        *latest, count, lately, time, recent = sums.unbind(dim=2)
        repeats = (count - 1).clamp(0, 2) / 2
        traits = [*latest, count.clamp(max=1), repeats, lately, (4 * time).sqrt().clamp(max=3)]
        return torch.stack([*traits, recent.clamp(max=1)], dim=2), in_step

    def _log_bumps(self, time: Tensor) -> Tensor:
        return _bumps(
            (time / self.shortest).log1p()
            / (self.constants["longest_time"] / self.shortest).log1p()
        )

    @staticmethod
    def _position(time: Tensor, context: Tensor) -> Tensor:
        """Without the length, a recording may run well past the mean one."""
        return _bumps(torch.where(context[..., :1] > 0, time, time / (time + 1) * 1.25))


class _Linears(nn.Module):
    """A linear layer for each member, as one batched product."""

    def __init__(self, n_members: int, n_in: int, n_out: int, spread: float | None) -> None:
        super().__init__()
        # Filled only afterwards, so that an absurd size is refused before it takes memory.
        self.weight = nn.Parameter(torch.empty(n_members, n_in, n_out))
        self.weight.detach().normal_().mul_(spread or 1 / math.sqrt(3 * n_in))
        self.bias = nn.Parameter(torch.zeros(n_members, 1, n_out))

    def forward(self, x: Tensor) -> Tensor:
        """(M or 1, ..., in) -> (M, ..., out)."""
        rows = x.flatten(1, -2).expand(self.weight.shape[0], -1, -1)
        outputs = torch.baddbmm(self.bias, rows, self.weight)
        return outputs.reshape(outputs.shape[0], *x.shape[1:-1], outputs.shape[2])


def _add_votes(outputs: Tensor, traits: Tensor) -> Tensor:
    """Each class's own logit, plus a vote for whichever classes have a trait.

    So "the step goes on" and "a finished step doesn't return" are learnt once, and hold for rare
    classes too. outputs (M, B, K, C + 1 + traits) -> (M, B, K, C + 1).
    """
    own, votes = outputs.split([outputs.shape[3] - _TRAITS, _TRAITS], dim=3)
    return own.to(traits) + 3 * votes @ F.pad(traits, (0, 1))


def _bumps(x: Tensor) -> Tensor:
    """(...) from 0 to 1 -> (..., bumps)."""
    centres = torch.arange(_BUMPS, device=x.device)
    distance = x.clamp(0, 1)[..., None] * (_BUMPS - 1) - centres
    return (-distance.square().clamp(max=60) / 2).exp()  # the clamp keeps out slow denormals
