"""Weakly-supervised dense action anticipation (Zhang, Chen and Yao, BMVC 2021).

A few recordings are fully labelled, and give their future. Many are weak, and give one tag: the
class of the first frame after the observed part. Two copies of a backbone are trained:

1. The conditional module also reads the tag. It learns from the full recordings (Eq. 1), and then
   guesses each weak recording's future. That guess is a pseudo-label.
2. The primary module, which is the one that is kept, reads no tag. It learns from the full
   recordings, the tags and the pseudo-labels (Eq. 2).
3. As the primary module improves, it refines the pseudo-labels (Eq. 3), by a fixed rule (Eq. 4)
   or a learnt one (Eq. 5).

Duration attention (Eq. 6 and 7) is part of the decoder in `backbones`, and its regulariser (Eq. 8)
is here. `samples` makes recordings weak for a benchmark, and `recipes` has the schedules.
"""

import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from actline.data.dataset import Dataset
from actline.data.metadata import ModelMetadata
from actline.devices import no_autocast, seed_block, to_device
from actline.errors import InputError, format_count, format_list, notice
from actline.forecast.backbones import TRAINED_HORIZON, Backbone, OneHot, Steps
from actline.forecast.examples import ExampleTable, Rows, cut_examples, read_rows
from actline.forecast.inputs import Observation
from actline.forecast.method import Method, fill_supervision, has_weak_recordings
from actline.forecast.recipes import (
    DEFAULT_RECIPE,
    LENGTHENED_RECIPE,
    RECIPES,
    Schedule,
    get_recipe,
)
from actline.forecast.result import (
    N_CANDIDATES,
    Candidate,
    FrameForecast,
    TopProbabilities,
    list_edges,
)
from actline.forecast.samples import TrainingSample
from actline.forecast.settings import BY_SEGMENTER, ForecasterSettings
from actline.formats.frame_spans import Span
from actline.metrics.planning import next_steps
from actline.settings import complete_settings
from actline.timeline import rate_needed, runs
from actline.training.loop import History, Phase, Trainer, adam, shuffle_into_batches
from actline.training.tensors import limit_weights, scratch_array

# --- The terms of the losses. Each gives one value for each recording, (B,).


def class_loss(log_probs: Tensor, classes: Tensor) -> Tensor:
    """Sum −c·log ĉ over the true steps. log_probs (B, M, C); classes (B, M), −1 past the last."""
    picked = log_probs.gather(2, classes.clamp(min=0)[:, :, None])[:, :, 0]
    return -(picked * (classes >= 0)).sum(dim=1)


def soft_class_loss(log_probs: Tensor, target_log_probs: Tensor, counted: Tensor) -> Tensor:
    """Sum −c̃·log ĉ against a pseudo-label (B, M, C), over the `counted` (B, M) steps."""
    return -((target_log_probs.detach().exp() * log_probs).sum(dim=2) * counted).sum(dim=1)


def duration_loss(durations: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """Sum (d − d̂)² over the `counted` (B, M) steps."""
    return ((durations - targets.detach()).square() * counted).sum(dim=1)


def inside_horizon(durations: Tensor, horizon: float) -> Tensor:
    """(B, M + 1) bool: the steps that start before the horizon. No later one was ever trained."""
    ends = durations.clamp(min=0).cumsum(dim=1)
    return torch.nn.functional.pad(ends, (1, -1)) < horizon


def attention_loss(weights: Tensor, conditional_weights: Tensor, counted: Tensor) -> Tensor:
    """Eq. 8: draw the primary module's attention (B, M, N) to the conditional module's."""
    return ((weights - conditional_weights).square().sum(dim=2) * counted).sum(dim=1)


# --- Refinement (Eq. 3) improves a pseudo-label with what the primary module has learnt.


class Refinement(nn.Module):
    """No refinement. Each kind returns log-probabilities (B, M + 1, C) and durations (B, M + 1)."""

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        return conditional.log_probs, conditional.durations


class LinearRefinement(Refinement):
    """Eq. 4: a weighted geometric mean, which trusts the primary module more with every epoch."""

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        alpha = max(30 * 0.95**epoch, 0.5)
        share = 1 / (alpha + 1)
        log_probs = torch.lerp(conditional.log_probs, primary.log_probs, share)
        own, other = primary.durations.clamp(min=1e-3), conditional.durations.clamp(min=1e-3)
        return log_probs.log_softmax(dim=2), own**share * other ** (1 - share)


class AdaptiveRefinement(Refinement):
    """The learnt mix that Eq. 5 trains: six parameters, shared by all steps and classes.

    It mixes log-probabilities. On probabilities, as in the authors' code, the pseudo-label would
    start nearly uniform.
    """

    def __init__(self) -> None:
        super().__init__()
        self.classes, self.durations = nn.Linear(2, 1), nn.Linear(2, 1)
        for layer in (self.classes, self.durations):
            nn.init.constant_(layer.weight, 0.5)
            nn.init.zeros_(layer.bias)

    def forward(self, primary: Steps, conditional: Steps, epoch: int) -> tuple[Tensor, Tensor]:
        log_probs = self.classes(torch.stack([primary.log_probs, conditional.log_probs], dim=-1))
        durations = self.durations(torch.stack([primary.durations, conditional.durations], dim=-1))
        return log_probs[..., 0].log_softmax(dim=2), durations[..., 0]


# --- Pseudo-labels: what the frozen conditional module makes of every example.


_EXAMPLES_PER_PASS = 256


class PseudoLabels(NamedTuple):
    """The pseudo-labels of a batch, on the device."""

    steps: Steps
    counted: Tensor  # (B, M + 1): the steps that it puts inside the horizon
    refinement: Refinement

    def select(self, rows: slice) -> "PseudoLabels":
        return PseudoLabels(self.steps.select(rows), self.counted[rows], self.refinement)


class PseudoLabeller:
    @torch.no_grad()
    def __init__(
        self, conditional: Backbone, refinement: Refinement, table: ExampleTable, horizon: float
    ) -> None:
        device, n_examples = conditional.device, len(table)
        for start in range(0, n_examples, _EXAMPLES_PER_PASS):
            end = min(start + _EXAMPLES_PER_PASS, n_examples)
            rows = table.read(range(start, end), 0, device)
            steps = conditional(rows.summaries, rows.classes[:, 0])
            if start == 0:
                arrays = (scratch_array((n_examples, *part.shape[1:])) for part in steps)
                self._steps = Steps(*map(torch.from_numpy, arrays))
            for kept, part in zip(self._steps, steps, strict=True):
                kept[start:end] = part
        self._counted = inside_horizon(self._steps.durations, horizon)
        self.n_steps: list[int] = self._counted.sum(1).tolist()
        self.refinement = refinement.to(device)

    def read(self, rows: Sequence[int], n_future: int, device: torch.device) -> PseudoLabels:
        steps = Steps(*(read_rows(part, rows, device) for part in self._steps.first(n_future)))
        counted = read_rows(self._counted[:, : n_future + 1], rows, device)
        return PseudoLabels(steps, counted, self.refinement)


# --- The objectives (Eq. 1, 2, 5 and 8), for a batch of fully and weakly labelled examples.


class Batch(NamedTuple):
    rows: Rows  # the full examples, then the weak ones
    n_full: int
    pseudo: PseudoLabels | None
    epoch: int


@dataclass(frozen=True)
class Objective:
    """Trains the primary module, or with `reads_tag` the conditional one."""

    module: Backbone
    duration_weight: float
    reads_tag: bool
    attention_weight: float = 1.0
    noise: Tensor | None = None  # (D,): the standard deviation of what is added to each input

    def __call__(self, batch: Batch) -> Tensor:
        """The mean loss of the full examples plus that of the weak ones."""
        (summaries, classes, durations), n_full, pseudo, epoch = batch
        if self.noise is not None:
            spread = to_device(self.noise, summaries.device)
            summaries = summaries.addcmul(torch.randn_like(summaries), spread)
        tags = classes[:, 0] if self.reads_tag else None
        steps = self.module(summaries, tags, classes.shape[1] - 1)

        def part(rows: slice) -> tuple[Steps, Tensor, PseudoLabels | None, int]:
            return steps.select(rows), classes[rows], pseudo and pseudo.select(rows), epoch

        with no_autocast(summaries.device):
            loss = self._compute_full_loss(*part(slice(n_full)), durations[:n_full]).mean()
            if len(classes) > n_full:
                loss = loss + self._compute_weak_loss(*part(slice(n_full, None))).mean()
        return loss

    @property
    def _weights(self) -> tuple[float, float]:
        """Of the future's classes, and of durations."""
        if self.module.is_recursive:
            return 1.0, self.duration_weight
        # A hundred fixed times are averaged, or they would drown the current action.
        return 1 / self.module.n_future, 0.0

    def _compute_full_loss(
        self,
        steps: Steps,
        classes: Tensor,
        pseudo: PseudoLabels | None,
        epoch: int,
        durations: Tensor,
    ) -> Tensor:
        """Eq. 1 for the conditional module, and the first term of Eq. 2 for the primary one."""
        (future_weight, duration_weight), counted = self._weights, classes >= 0
        loss = class_loss(steps.log_probs[:, :1], classes[:, :1])
        loss = loss + future_weight * class_loss(steps.log_probs[:, 1:], classes[:, 1:])
        loss = loss + duration_weight * duration_loss(steps.durations, durations, counted)
        # Eq. 5 adds the refined label's loss. Only a refinement with weights learns from that.
        if pseudo is not None and any(True for _ in pseudo.refinement.parameters()):
            log_probs, refined = pseudo.refinement(steps, pseudo.steps, epoch)
            loss = loss + future_weight * class_loss(log_probs[:, 1:], classes[:, 1:])
            loss = loss + duration_weight * duration_loss(refined, durations, counted)
            loss = loss + self._regularise(steps, pseudo, counted)
        return loss

    def _compute_weak_loss(
        self, steps: Steps, classes: Tensor, pseudo: PseudoLabels | None, epoch: int
    ) -> Tensor:
        """The other terms of Eq. 2: the tag, and then the refined pseudo-label."""
        loss = class_loss(steps.log_probs[:, :1], classes[:, :1])
        if pseudo is None:
            return loss
        (future_weight, duration_weight), counted = self._weights, pseudo.counted
        with torch.no_grad():
            log_probs, durations = pseudo.refinement(steps, pseudo.steps, epoch)
            durations = durations.clamp(min=0)
        future = soft_class_loss(steps.log_probs[:, 1:], log_probs[:, 1:], counted[:, 1:])
        loss = loss + future_weight * future
        loss = loss + duration_weight * duration_loss(steps.durations, durations, counted)
        return loss + self._regularise(steps, pseudo, counted)

    def _regularise(self, steps: Steps, pseudo: PseudoLabels, counted: Tensor) -> Tensor:
        distance = attention_loss(steps.attention, pseudo.steps.attention, counted[:, 1:])
        return self.attention_weight * distance


# --- One stage of training: which examples it takes, and on what schedule.


class _Chosen(NamedTuple):
    full: list[int]
    weak: list[int]
    epoch: int


class StageTrainer:
    """Trains the modules, a stage at a time, on a table of examples."""

    def __init__(self, table: ExampleTable, settings: ForecasterSettings, trainer: Trainer) -> None:
        self.settings, self._table, self._trainer = settings, table, trainer
        self.full, self.weak = table.full, table.weak
        self.history: History = []
        self._recipe, self._noise = get_recipe(settings), None
        if table.holds_features and self._recipe.feature_noise:
            self._noise = (self._recipe.feature_noise * table.measure_spread()).to(trainer.device)

    def select_half(self) -> list[int]:
        """Give the examples of every other fully labelled recording."""
        ids = self._table.ids
        kept = set(list(dict.fromkeys(ids[row] for row in self.full))[::2])
        return [row for row in self.full if ids[row] in kept]

    def make_optimizer(self, *modules: nn.Module) -> Optimizer:
        parameters = [p for module in modules for p in module.parameters()]
        return adam(parameters, betas=self._recipe.betas)

    def make_labeller(self, conditional: Backbone, refinement: Refinement) -> PseudoLabeller:
        left = 1.0 if self.settings.length_unknown else 1 - self.settings.observe
        horizon = min(TRAINED_HORIZON, left) / conditional.duration_unit
        return PseudoLabeller(conditional, refinement, self._table, horizon)

    def train_stage(
        self,
        name: str,
        module: Backbone,
        schedule: Schedule,
        full: Sequence[int],
        weak: Sequence[int] = (),
        *,
        reads_tag: bool = False,
        labeller: PseudoLabeller | None = None,
        optimizer: Optimizer | None = None,
        batch_size: int | None = None,
    ) -> None:
        """Train `module` on the examples `full` and `weak`. `schedule` is the paper's."""
        settings, size = self.settings, batch_size or self.settings.batch_size
        assert size is not None
        # The paper's epoch is a pass over `weak` that cycles through `full`, or else over `full`.
        passed = len(weak) / (2 * size) if weak else len(full) / size
        if not self._recipe.cuts_at_observe:
            passed = max(passed, len(full) / size)
        timetable = self._recipe.make_timetable(schedule, math.ceil(passed), settings)

        def draw(rows: Sequence[int], size: int, rng: np.random.Generator) -> list[list[int]]:
            drawn: list[list[int]] = []
            while len(drawn) < timetable.updates:
                drawn += shuffle_into_batches(rows, size, rng) if rows else [[]]
            return drawn[: timetable.updates]

        def batches(epoch: int, rng: np.random.Generator) -> list[_Chosen]:
            pairs = zip(draw(weak, 2 * size, rng), draw(full, size, rng), strict=True)
            return [_Chosen(of_full, of_weak, epoch) for of_weak, of_full in pairs]

        state = nn.ModuleList([module, *([labeller.refinement] if labeller else [])])
        parameters = list(state.parameters())

        def clip_gradients() -> None:
            if self._recipe.largest_gradient is not None:
                nn.utils.clip_grad_norm_(parameters, self._recipe.largest_gradient)

        attention_weight = 1.0 if settings.attention_weight is None else settings.attention_weight
        phase = Phase(
            name=name,
            epochs=timetable.epochs,
            state=state,
            optimizer=optimizer or self.make_optimizer(module),
            batches=batches,
            fetch=lambda chosen: self._fetch(chosen, labeller, module.device),
            loss=Objective(
                module, settings.duration_weight, reads_tag, attention_weight, self._noise
            ),
            learning_rate=lambda done, _: timetable.rate(done),
            before_update=clip_gradients,
            share_as=self._digest(module, full, *timetable.identity, size) if reads_tag else None,
        )
        with _without_denormals():
            self.history += self._trainer.run(phase)

    def _digest(self, module: nn.Module, rows: Sequence[int], *plan: object) -> str:
        """Of all that decides how an untrained conditional module turns out."""
        s = self.settings
        recipe = (*plan, s.seed, s.learning_rate, s.duration_weight, s.model_options)
        digest = hashlib.sha256(repr(recipe).encode())
        for tensor in module.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        for example in self._table.contents(rows):
            digest.update(example)
        return digest.hexdigest()[:20]

    def _fetch(
        self, chosen: _Chosen, labeller: PseudoLabeller | None, device: torch.device
    ) -> Batch:
        full, weak, epoch = chosen
        full_steps, weak_steps = self._table.n_steps, (labeller or self._table).n_steps
        # No loss reads a later step, so decoding stops there.
        n_future = max(*(full_steps[i] for i in full), *(weak_steps[i] for i in weak), 2) - 1
        pseudo = labeller.read(full + weak, n_future, device) if labeller else None
        return Batch(self._table.read(full + weak, n_future, device), len(full), pseudo, epoch)


@contextlib.contextmanager
def _without_denormals() -> Iterator[None]:
    """Saturated gates and softmaxes give numbers below 1e-38, on which a CPU can be very slow."""
    flushed_already = torch.tensor(1e-30, dtype=torch.float32).mul(1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_already)


# --- The supervisions: the paper's three baselines, and its two algorithms.


_PRIMARY = Schedule(25, drops=(3, 15))

Maker = Callable[[], Backbone]  # builds the conditional module, where one is wanted


def train_on_full(stages: StageTrainer, primary: Backbone, conditional: Maker) -> None:
    """Baselines 1 and 2: learn from the fully labelled recordings alone."""
    stages.train_stage("primary", primary, _PRIMARY, stages.full)


def train_with_tags(stages: StageTrainer, primary: Backbone, conditional: Maker) -> None:
    """Baseline 3: the weak recordings add their tags, and no pseudo-labels."""
    stages.train_stage("primary", primary, _PRIMARY, stages.full, stages.weak)


def train_in_two_stages(
    refinement: type[Refinement], stages: StageTrainer, primary: Backbone, conditional: Maker
) -> None:
    """Train the conditional module, and then the primary one under a fixed refinement."""
    module = conditional()
    stages.train_stage("conditional", module, Schedule(20, (5, 15)), stages.full, reads_tag=True)
    labeller = stages.make_labeller(module, refinement())
    stages.train_stage("primary", primary, _PRIMARY, stages.full, stages.weak, labeller=labeller)


def train_in_three_stages(stages: StageTrainer, primary: Backbone, conditional: Maker) -> None:
    """Train the conditional module, then the adaptive refinement, and then on pseudo-labels."""
    # The conditional module gets half, so that the refinement also meets its errors on the rest.
    assert stages.settings.batch_size is not None
    half, size = stages.select_half(), max(stages.settings.batch_size // 2, 1)
    module = conditional()
    stages.train_stage(
        "conditional", module, Schedule(15, (5,)), half, reads_tag=True, batch_size=size
    )
    labeller = stages.make_labeller(module, AdaptiveRefinement())
    optimizer = stages.make_optimizer(primary, labeller.refinement)
    train_stage = functools.partial(stages.train_stage, labeller=labeller, optimizer=optimizer)
    train_stage("refinement", primary, Schedule(20, (3,)), stages.full)
    train_stage("primary", primary, Schedule(20, earlier_drops=1), stages.full, stages.weak)


SUPERVISIONS: dict[str, Callable[[StageTrainer, Backbone, Maker], None]] = {
    "full": train_on_full,
    "subset": train_on_full,
    "weak-labels": train_with_tags,
    "pseudo": functools.partial(train_in_two_stages, Refinement),
    "linear": functools.partial(train_in_two_stages, LinearRefinement),
    "adaptive": train_in_three_stages,
    BY_SEGMENTER: train_on_full,  # by then, every recording has labels
}


# --- The method, as a Forecaster uses it.


@dataclass(frozen=True)
class WeaklySupervised(Method):
    """The paper's method, with any backbone and under any supervision."""

    backbone: type[Backbone]
    reads_features = True
    recipes, first_recipe = tuple(RECIPES), LENGTHENED_RECIPE

    def resolve(self, settings: ForecasterSettings) -> ForecasterSettings:
        if not self.backbone.is_recursive:
            if settings.attention:
                raise InputError(
                    f"{settings.model} predicts no durations, so it has no duration attention. "
                    "Leave out `attention`."
                )
            settings = dataclasses.replace(settings, attention=False)
        if _lengthens(settings) and settings.recipe not in (None, LENGTHENED_RECIPE):
            raise InputError(
                f"`min_updates` belongs to `recipe='{LENGTHENED_RECIPE}'`, and the recipe is "
                f"{settings.recipe}. Leave out one of the two."
            )
        options = complete_settings(self.backbone, settings.model_options, "model_options")
        return dataclasses.replace(settings, model_options=options)

    def choose_defaults(self, settings: ForecasterSettings, train: Dataset) -> ForecasterSettings:
        has_weak = has_weak_recordings(train, settings, untagged=settings.uses_unlabelled)
        implied = "adaptive" if settings.hides_labels or has_weak else "full"
        settings = fill_supervision(settings, implied, has_weak=has_weak)
        if settings.attention is None:  # the paper gives its baselines none
            has_pseudo_labels = settings.supervision in ("pseudo", "linear", "adaptive")
            settings = dataclasses.replace(settings, attention=has_pseudo_labels)
        name = settings.recipe or (LENGTHENED_RECIPE if _lengthens(settings) else DEFAULT_RECIPE)
        recipe = RECIPES[name]
        return dataclasses.replace(
            settings,
            recipe=name,
            batch_size=settings.batch_size or recipe.choose_batch_size(len(train)),
            learning_rate=settings.learning_rate
            or recipe.choose_rate(self.backbone, settings.model_options),
        )

    def serves_any_fraction(self, settings: ForecasterSettings) -> bool:
        follows_observe = get_recipe(settings).cuts_at_observe or settings.uses_weak
        return settings.length_unknown or not follows_observe

    def check(
        self,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
    ) -> None:
        if self.backbone.needs_rate and metadata.fps is None:
            raise rate_needed(f"{settings.model} pools the last seconds of a recording, so it")
        examples = cut_examples(samples, metadata, settings)
        if all(example.future is None for example in examples):
            none = f"No fully labelled recording (of {len(metadata.work_ends)}) has a label"
            if settings.length_unknown:
                raise InputError(f"{none} where the clock cuts it. Label more.")
            if not get_recipe(settings).cuts_at_observe:
                raise InputError(f"{none} in its first half with a frame before it. Label more.")
            raise InputError(
                f"{none} at {settings.observe:.0%} of its length with a frame before it. "
                "Try another `observe`, or label more."
            )
        used = {example.id for example in examples}
        unused = [r.id for r in samples if r.id not in used]
        if unused and not settings.uses_unlabelled:
            notice(
                f"Left out: {format_count(len(unused), 'recording')} ({format_list(unused, 3)}). "
                "Each needs frames before its cut, and a label or tag at it."
            )

    def build(
        self,
        metadata: ModelMetadata,
        settings: ForecasterSettings,
        device: torch.device,
        role: str = "primary",
    ) -> Backbone:
        assert settings.attention is not None
        n_classes = len(metadata.classes)
        with seed_block(device, settings.seed, "weights", role), limit_weights():
            make: Callable[..., Backbone] = self.backbone
            network = make(
                metadata.feature_width or n_classes,
                n_classes,
                settings.attention,
                **settings.model_options,
            )
        from_labels = metadata.feature_width is None
        network.constants |= get_recipe(settings).choose_constants(
            self.backbone, from_labels=from_labels
        )
        return network.to(device)

    def train(
        self,
        network: nn.Module,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, Backbone) and settings.supervision is not None
        table = ExampleTable(cut_examples(samples, metadata, settings), network, metadata)
        stages = StageTrainer(table, settings, trainer)

        def conditional() -> Backbone:
            module = self.build(metadata, settings, trainer.device, "conditional")
            module.initialise_for(table.summaries)
            return module

        if most := network.constants.get("duration_spread"):  # a strict timetable stays strict
            network.constants["duration_spread"] = min(most, _measure_duration_spread(samples))
        network.initialise_for(table.summaries)
        SUPERVISIONS[settings.supervision](stages, network, conditional)
        return stages.history

    def takes_length(self, settings: ForecasterSettings) -> bool:
        return not settings.length_unknown  # or its durations are in units of the mean length

    def measure_reach(self, network: nn.Module, metadata: ModelMetadata) -> float:
        assert isinstance(network, Backbone)
        return network.horizon * metadata.mean_length

    def forecast(
        self,
        network: nn.Module,
        metadata: ModelMetadata,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[FrameForecast]:
        assert isinstance(network, Backbone)
        n_classes, unit = len(metadata.classes), length or metadata.mean_length
        inputs = (OneHot(x.frames, n_classes) if x.frames.ndim == 1 else x.frames for x in seen)
        summaries = np.stack([network.summarise(frames, seen[0].fps) for frames in inputs])
        steps = network(torch.tensor(summaries, device=network.device))
        each = zip(*(part.cpu() for part in steps), strict=True)
        return [steps_to_frames(Steps(*one), network, metadata, unit, n_frames) for one in each]


def _measure_duration_spread(samples: Sequence[TrainingSample]) -> float:
    """Give how far the log of a step's share of its recording varies within a class."""
    found = [runs(one.labels) for one in samples if one.is_full and one.labels is not None]
    classes = np.concatenate([labels for labels, _, _ in found])
    logs = np.concatenate([np.log((ends - starts) / ends[-1]) for _, starts, ends in found])
    own = [logs[classes == label] for label in np.unique(classes[classes >= 0])]
    squares, freedom = sum(len(x) * x.var() for x in own), sum(len(x) - 1 for x in own)
    return math.sqrt((squares + 0.1) / (freedom + 0.1))


def _lengthens(settings: ForecasterSettings) -> bool:
    return settings.min_updates != ForecasterSettings.min_updates


# --- Reads the steps that one of the paper's backbones gives as a forecast in frames.


def steps_to_frames(
    steps: Steps, network: Backbone, metadata: ModelMetadata, unit: float, n_frames: int
) -> FrameForecast:
    """The steps of one cut, as frames."""
    classes, probs = metadata.classes, steps.log_probs.double().softmax(dim=1).numpy()  # (M + 1, C)
    ends = network.ends(steps.durations.numpy(), unit, n_frames).tolist()
    attention = steps.attention[: ends.index(n_frames)] if steps.attention.numel() else None
    by_stretch = probs[: len(ends)]
    if spread := network.constants.get("duration_spread"):
        durations = steps.durations.double().numpy() * unit * network.duration_unit
        ends, by_stretch = _blur_steps(probs, durations, spread, n_frames)
    # MoC weighs all classes alike, and the likeliest class at a far time is always a common one.
    prior = np.array(metadata.class_frames) + 0.1 * np.mean(metadata.class_frames) + 1
    chosen = (by_stretch / prior ** network.constants.get("prior_power", 0)).argmax(axis=1)

    spans: list[Span] = []
    probabilities = []
    for own, label, start, end in zip(by_stretch, chosen, [0, *ends], ends, strict=False):
        if end > start and spans and spans[-1].label == classes[label]:
            spans[-1] = spans[-1]._replace(end=end)
        elif end > start:
            spans.append(Span(start, end, classes[label]))
            probabilities.append(min(float(own[label]), 1.0))

    actions = [span.label for span in spans]
    if network.is_recursive:
        actions = [classes[label] for label in probs.argmax(axis=1)]
    top = TopProbabilities.of(classes, [0, *ends], by_stretch)
    following = _rank_next_steps(probs, metadata, if_no_change=1 if network.is_recursive else -1)
    return FrameForecast(spans, probabilities, actions, attention, top, next=following)


def _blur_steps(
    probs: NDArray[np.float64], durations: NDArray[np.float64], spread: float, n_frames: int
) -> tuple[list[int], NDArray[np.float64]]:
    """Give the ends of short stretches, and each class's probability in them (S, C).

    A step's end is taken to be log-normal about the time that the network gives. Later ends are
    sums of more durations, and so vary less for their size.
    """
    edges = list_edges(1.03)
    edges = edges[: np.searchsorted(edges, n_frames) + 1]
    step_ends = np.maximum(durations, 0).cumsum() + 1e-3
    lateness = np.log(step_ends / ((edges[:-1] + edges[1:]) / 2)[:, None])  # (S, M + 1)
    scores = lateness / spread * np.arange(1, len(step_ends) + 1) ** 0.25
    not_over = np.maximum.accumulate(torch.special.ndtr(torch.from_numpy(scores)).numpy(), axis=1)
    not_over[:, -1] = 1  # the last step goes on
    return np.minimum(edges[1:], n_frames).tolist(), np.diff(not_over, axis=1, prepend=0) @ probs


def _rank_next_steps(
    probs: NDArray[np.float64], metadata: ModelMetadata, if_no_change: int
) -> tuple[Candidate, ...]:
    """For the next step: no pause, and another than the current one unless a pause lies between.

    If the network foresees none, they are the runners-up where the current action ends.
    """
    classes, starts, _ = runs(probs.argmax(axis=1))
    following = next_steps(classes, metadata.background_classes)[0]
    if following < len(classes):
        after = probs[starts[following]]
    else:
        after = probs[starts[1] if len(starts) > 1 else if_no_change]
    may_repeat = 1 < following < len(classes)
    excluded = metadata.background_classes | (set() if may_repeat else {int(classes[0])})
    others = [i for i in np.argsort(-after, kind="stable").tolist() if i not in excluded]
    total = max(after[others].sum(), 1e-300)
    return tuple(
        Candidate(metadata.classes[i], float(after[i] / total)) for i in others[:N_CANDIDATES]
    )
