"""The planner, actline's default forecaster.

From the steps so far, it gives each class's probability at any later time. `plans` turns
those into whole futures.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from actline.data.dataset import Dataset
from actline.data.metadata import UNKNOWN_END, ModelMetadata
from actline.devices import seed_block
from actline.errors import InputError, format_count, format_list, notice
from actline.forecast import recognition
from actline.forecast.inputs import Observation
from actline.forecast.method import Follower, Method, fill_supervision, has_weak_recordings
from actline.forecast.planner_network import LATEST, PlannerNetwork, PlannerOutput
from actline.forecast.planner_training import (
    MOMENTS_RECIPE,
    PLANS_RECIPE,
    CutSampler,
    PlannerSample,
    train_planner,
)
from actline.forecast.plans import Beliefs, PlanSource
from actline.forecast.result import (
    N_CANDIDATES,
    Candidate,
    FrameForecast,
    FramePlan,
    NextAndRemaining,
    TopProbabilities,
    list_edges,
)
from actline.forecast.samples import TrainingSample
from actline.forecast.settings import BY_SEGMENTER, ForecasterSettings
from actline.formats.frame_spans import Span
from actline.metrics.planning import may_hide_steps
from actline.settings import complete_settings
from actline.timeline import UNLABELLED, Indices, runs
from actline.training.loop import History, Trainer
from actline.training.tensors import limit_weights

# --- The planner as a Forecaster's method.


_SUPERVISIONS = ("full", "subset", "weak-labels", BY_SEGMENTER)


class Planner(Method):
    is_live = True
    recipes, first_recipe = (PLANS_RECIPE, MOMENTS_RECIPE), MOMENTS_RECIPE
    ignored_settings = ("min_updates", "duration_weight", "attention_weight")

    def resolve(self, settings: ForecasterSettings) -> ForecasterSettings:
        if settings.supervision not in (None, *_SUPERVISIONS):
            raise InputError(
                "The planner has no conditional module, which "
                f"`supervision='{settings.supervision}'` needs. Use one of "
                f"{', '.join(_SUPERVISIONS)}, or another `model`."
            )
        if settings.attention:
            raise InputError("The planner has no duration attention. Leave out `attention`.")
        options = complete_settings(PlannerNetwork, settings.model_options, "model_options")
        return dataclasses.replace(settings, model_options=options)

    def choose_defaults(self, settings: ForecasterSettings, train: Dataset) -> ForecasterSettings:
        untagged = settings.supervision in (None, BY_SEGMENTER)
        has_weak = has_weak_recordings(train, settings, untagged=untagged)
        implied = "weak-labels" if settings.hides_labels else BY_SEGMENTER if has_weak else "full"
        return dataclasses.replace(
            fill_supervision(settings, implied, has_weak=has_weak),
            attention=False,
            recipe=settings.recipe or PLANS_RECIPE,
            batch_size=settings.batch_size or 48,
            learning_rate=settings.learning_rate or 1e-2,
        )

    def serves_any_fraction(self, settings: ForecasterSettings) -> bool:
        return settings.length_unknown or not (settings.hides_labels and settings.uses_weak)

    def serves_both_protocols(self, settings: ForecasterSettings) -> bool:
        return not settings.hides_labels and settings.supervision is None

    def check(
        self,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
    ) -> None:
        if unfinished := [name for name, end in metadata.work_ends.items() if end == UNKNOWN_END]:
            notice(
                f"The labels of {format_count(len(unfinished), 'recording')} "
                f"({format_list(unfinished, 3)}) stop well before the end, so they don't teach "
                "when the work ends. If it did end there, label the rest as background."
            )

    def build(
        self, metadata: ModelMetadata, settings: ForecasterSettings, device: torch.device
    ) -> nn.Module:
        with seed_block(device, settings.seed, "weights"), limit_weights():
            network = PlannerNetwork(len(metadata.classes), **settings.model_options)
        if settings.recipe == PLANS_RECIPE:
            network.plan_source = PlanSource(metadata)
            network.constants |= recognition.CONSTANTS
        return network.to(device)

    def train(
        self,
        network: nn.Module,
        samples: Sequence[TrainingSample],
        metadata: ModelMetadata,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, PlannerNetwork)
        # Only a cut at a fixed fraction gives a weak recording's length away.
        hides_length = self.serves_any_fraction(settings)
        labelled = [_to_planner_sample(one, hides_length) for one in samples]
        labelled = [one for one in labelled if (one.labels >= 0).any()]
        sampler = CutSampler(
            labelled, metadata.mean_length, len(metadata.classes), metadata.background_classes
        )
        fit_priors(network, [one.labels for one in labelled if one.is_whole])
        return train_planner(network, labelled, sampler, settings, trainer)

    def forecast(
        self,
        network: nn.Module,
        metadata: ModelMetadata,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[FrameForecast]:
        assert isinstance(network, PlannerNetwork)
        steps = [StepsSoFar.of(one, len(metadata.classes)) for one in seen]
        return forecast_frames(network, metadata, steps, length, n_frames)

    def make_follower(self, network: nn.Module, metadata: ModelMetadata) -> Follower:
        assert isinstance(network, PlannerNetwork)
        return PlannerFollower(network, metadata)


def _find_group(labels: Indices, one: TrainingSample) -> str | None:
    """Where no groups are given, recordings with the same steps at the same frames form one: they
    are several cameras' views, and would flatter each other."""
    classes, starts, _ = runs(labels)
    if one.group != one.id or len(classes) < 3:
        return one.group
    return repr((classes.tolist(), starts.tolist()))


def _to_planner_sample(one: TrainingSample, hides_length: bool) -> PlannerSample:
    assert one.labels is not None
    if one.is_full:
        return PlannerSample(one.labels, one.length, _find_group(one.labels, one), is_whole=True)
    length = None if hides_length else one.length
    return PlannerSample(np.append(one.labels, one.tags[-1].label), length, None, is_whole=False)


# --- The steps that the planner has been shown.


@dataclass
class StepsSoFar:
    """With `earlier`, the first step stands for all those that it sums up, and has no label."""

    labels: list[int]
    frames: list[int]
    is_recognised: bool
    earlier: Tensor | None = None
    readings: Sequence["StepsSoFar"] = ()  # if any, the network is shown these in its place

    @classmethod
    def of(cls, seen: Observation, n_classes: int) -> Self:
        labels, starts, ends = runs(seen.frames)
        own, *readings = (
            cls(
                np.where(steps < n_classes, steps, UNLABELLED).tolist(),
                frames.tolist(),
                seen.is_recognised,
            )
            for steps, frames in ((labels, ends - starts), *seen.readings)
        )
        own.readings = readings
        return own

    def add(self, label: int, n_frames: int) -> None:
        if self.labels[-1:] == [label]:
            self.frames[-1] += n_frames
        else:
            self.labels.append(label)
            self.frames.append(n_frames)

    def condense(self, network: PlannerNetwork, unit: float) -> None:
        """Sum up all but the latest steps, which changes no answer and bounds its cost."""
        device = network.shortest.device
        while sum(label != UNLABELLED for label in self.labels[2:]) > LATEST:
            labels = torch.tensor(self.labels[:2], device=device)
            durations = torch.tensor(self.frames[:2], device=device) / unit
            self.earlier = network.sum_up(labels, durations, self.earlier)
            self.labels[:2], self.frames[:2] = [UNLABELLED], [sum(self.frames[:2])]


# --- Asks the planner's network about a moment, and reads its answer as steps.


def fit_priors(network: PlannerNetwork, recordings: Sequence[Indices]) -> None:
    """Count each class's frames in each part of a recording, and find how recordings end."""
    n_parts, n_classes = network.frames_by_part.shape
    frames = np.zeros(n_parts * n_classes)
    for labels in recordings:
        cells = np.arange(len(labels)) * n_parts // len(labels) * n_classes + labels
        frames += np.bincount(cells[labels >= 0], minlength=len(frames))
    network.frames_by_part.copy_(torch.from_numpy(frames).view(n_parts, n_classes))
    finished = [y for y in recordings if not may_hide_steps(y)[-1]] or recordings
    network.closing.fill_(int(np.bincount([y[y >= 0][-1] for y in finished]).argmax()))


def forecast_frames(
    network: PlannerNetwork,
    metadata: ModelMetadata,
    seen: Sequence[StepsSoFar],
    length: int | None,
    n_frames: int,
) -> list[FrameForecast]:
    edges = list_edges(network.constants["time_growth"])
    edges = edges[: np.searchsorted(edges, n_frames) + 1]
    shown = [reading for steps in seen for reading in steps.readings or [steps]]
    answer = _run_network(network, metadata, shown, length, (edges[:-1] + edges[1:]) / 2)
    if len(shown) > len(seen):
        answer = _average_readings(answer, len(seen))
    edges, found = np.minimum(edges, n_frames), []
    each = _read_beliefs(network, metadata, seen, length, answer, edges)
    for steps, beliefs in zip(seen, each, strict=True):
        plans = None
        if network.plan_source is not None:
            analogues = network.plan_source.analogues
            past = analogues.start_past()
            for label, n in zip(steps.labels, steps.frames, strict=True):
                past.add(label, n)
            if length is None:
                beliefs = beliefs._replace(times=analogues.widen(beliefs.times, past))
            plans = analogues.make_plans(past, beliefs, metadata.classes)
        probs, ended = beliefs.future[:, :-1], beliefs.future[:, -1]
        chosen = (probs * _weigh_classes(network, sum(steps.frames), length)).argmax(axis=1)
        if length is None:
            # A forecast fills its horizon. Past the likely end, that is with how recordings end.
            is_over, closing = np.maximum.accumulate(ended > 0.5), int(network.closing)
            chosen[is_over] = closing
            probs[is_over, closing] += ended[is_over]
        forecast = _join_stretches(metadata.classes, edges, chosen, probs, beliefs.times)
        found.append(dataclasses.replace(forecast, plans=plans))
    return found


def _average_readings(answer: PlannerOutput, n_cuts: int) -> PlannerOutput:
    future, following, remaining = (part.unflatten(0, (n_cuts, -1)) for part in answer)
    return PlannerOutput(
        future.log_softmax(dim=3).logsumexp(dim=1),
        following.logsumexp(dim=1),
        remaining.mean(dim=1),
    )


_LIVE_AHEAD = 32  # frames
_LIVE_STEPS = 6  # of a plan
_LIVE_COARSENESS = 4  # live, the network is asked about every fourth moment


class PlannerFollower:
    """Forecasts after every frame, at a cost that never grows.

    It plans afresh when a step begins, and whenever a long step has doubled its time. Between
    those it only moves the plan, so that the current step ends when the network says.
    """

    def __init__(self, network: PlannerNetwork, metadata: ModelMetadata) -> None:
        self._network, self._metadata = network, metadata
        self._steps = StepsSoFar([], [], is_recognised=True)
        self._analogues = None if network.plan_source is None else network.plan_source.analogues
        self._past = None if self._analogues is None else self._analogues.start_past()
        self._plan: FramePlan | None = None
        self._planned_in, self._plan_again_at = -1, 0.0  # a count of steps, and a time in that step
        self._ahead: Iterator[Beliefs] = iter(())  # the answers, if the step goes on
        self._expected: tuple[list[int], list[int]] | None = None

    def __call__(self, labels: Indices) -> tuple[NextAndRemaining, FramePlan | None]:
        network, steps, analogues, past = self._network, self._steps, self._analogues, self._past
        for label, start, end in zip(*(part.tolist() for part in runs(labels)), strict=True):
            steps.add(label, end - start)
            if past is not None:
                past.add(label, end - start)
        steps.condense(network, self._metadata.mean_length)
        if analogues is None or past is None:
            return self._ask_about_now(), None
        if self._plan and past.n_steps == self._planned_in and past.in_step < self._plan_again_at:
            times = analogues.widen(self._ask_about_now(), past)
            return times, _move_plan(self._plan, times)

        edges = list_edges(network.constants["time_growth"])[::_LIVE_COARSENESS]
        reach = max(self._metadata.trained_on.values())
        beliefs = predict_beliefs(
            network, self._metadata, steps, edges[: np.searchsorted(edges, reach) + 1]
        )
        beliefs = beliefs._replace(times=analogues.widen(beliefs.times, past))
        [self._plan] = analogues.make_plans(past, beliefs, self._metadata.classes, n_kept=1)
        if len(self._plan.spans) > _LIVE_STEPS:
            self._plan = self._plan._replace(spans=self._plan.spans[:_LIVE_STEPS], finishes=False)
        self._planned_in = past.n_steps
        self._plan_again_at = 2 * max(past.in_step, analogues.usual_step)
        return beliefs.times, self._plan

    def _ask_about_now(self) -> NextAndRemaining:
        """Most frames only lengthen the step, and a batch of such moments costs little more than
        one. So the network is asked about the coming frames too."""
        steps, network, metadata = self._steps, self._network, self._metadata
        if (steps.labels, steps.frames) != self._expected or (
            found := next(self._ahead, None)
        ) is None:
            *done, now = steps.frames
            moments = [replace(steps, frames=[*done, now + n]) for n in range(_LIVE_AHEAD)]
            answer = _run_network(network, metadata, moments, None, None)
            self._ahead = _read_beliefs(
                network, metadata, moments, None, answer, np.zeros(1, np.int64)
            )
            found = next(self._ahead)
        self._expected = [*steps.labels], [*steps.frames[:-1], steps.frames[-1] + 1]
        return found.times


def predict_beliefs(
    network: PlannerNetwork, metadata: ModelMetadata, seen: StepsSoFar, edges: Indices | None
) -> Beliefs:
    """Ask the network about one moment. Without `edges`, it is asked about no later time."""
    middles = None if edges is None else (edges[:-1] + edges[1:]) / 2
    answer = _run_network(network, metadata, [seen], None, middles)
    edges = np.zeros(1, np.int64) if edges is None else edges
    [beliefs] = _read_beliefs(network, metadata, [seen], None, answer, edges)
    return beliefs


def _move_plan(plan: FramePlan, times: NextAndRemaining) -> FramePlan:
    """Give the plan with its first step ending at the median time, and the rest after that."""
    if not plan.spans or times.step_remaining is None:
        return plan
    shift = max(round(times.step_remaining[1]), 1) - plan.spans[0].end
    first, *rest = (Span(a + shift, b + shift, label) for a, b, label in plan.spans)
    return plan._replace(spans=[first._replace(start=0), *rest])


def _run_network(
    network: PlannerNetwork,
    metadata: ModelMetadata,
    seen: Sequence[StepsSoFar],
    length: int | None,
    frames_ahead: NDArray[np.float64] | None,
) -> PlannerOutput:
    assert all(steps.earlier is seen[0].earlier for steps in seen)
    unit, device = length or metadata.mean_length, network.shortest.device
    shape = len(seen), max(len(steps.labels) for steps in seen)
    labels, frames = np.full(shape, UNLABELLED), np.zeros(shape)
    for row, steps in enumerate(seen):
        n_steps = len(steps.labels)
        labels[row, :n_steps], frames[row, :n_steps] = steps.labels, steps.frames
    scale = math.log(unit / metadata.mean_length)

    def floats(values: ArrayLike) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=device)

    return network(
        torch.tensor(labels, device=device),
        floats(frames / unit),
        floats([[length is not None, steps.is_recognised, scale] for steps in seen]),
        None if frames_ahead is None else floats(frames_ahead / unit).expand(len(seen), -1),
        earlier=seen[0].earlier,
    )


def _read_beliefs(
    network: PlannerNetwork,
    metadata: ModelMetadata,
    seen: Sequence[StepsSoFar],
    length: int | None,
    answer: PlannerOutput,
    edges: Indices,
) -> Iterator[Beliefs]:
    pauses = {*metadata.background_classes, len(metadata.classes)}
    futures = answer.future.cpu().double().softmax(dim=2).numpy()  # (B, K, C + 1)
    following = answer.next.cpu().double().softmax(dim=1).numpy()
    times = (network.unsquash(answer.remaining) * (length or metadata.mean_length)).tolist()
    for steps, future, probs, (step_remaining, remaining) in zip(
        seen, futures, following, times, strict=True
    ):
        likeliest = [i for i in np.argsort(-probs, kind="stable").tolist() if i not in pauses]
        if pauses.isdisjoint(steps.labels[-1:]):  # the work outlasts its step
            remaining = list(map(max, remaining, step_remaining))
        ahead = NextAndRemaining(
            next=tuple(
                Candidate(metadata.classes[i], float(probs[i])) for i in likeliest[:N_CANDIDATES]
            ),
            step_remaining=step_remaining,
            remaining=remaining if metadata.knows_work_ends else None,
        )
        yield Beliefs(ahead, probs, edges, future)


def _join_stretches(
    names: Sequence[str],
    edges: Indices,
    chosen: Indices,
    probs: NDArray[np.float64],
    ahead: NextAndRemaining,
) -> FrameForecast:
    """From the class that is chosen for each stretch (K,), and every class's chance (K, C)."""
    right = probs[np.arange(len(chosen)), chosen] * np.diff(edges)  # frames, as expected
    steps = list(zip(*(part.tolist() for part in runs(chosen)), strict=True))
    return FrameForecast(
        [Span(int(edges[a]), int(edges[b]), names[label]) for label, a, b in steps],
        [min(float(right[a:b].sum() / (edges[b] - edges[a])), 1.0) for _, a, b in steps],
        [names[label] for label, _, _ in steps],
        top=TopProbabilities.of(names, edges, probs),
        **vars(ahead),
    )


def _weigh_classes(network: PlannerNetwork, cut: int, length: int | None) -> NDArray[np.float64]:
    """(C,): how much each class's probability counts. Without it, rare steps are never forecast.

    The papers' protocol weighs all classes alike. A person who plans wants what is likely too, so
    with the length unknown the correction is halved.
    """
    frames, balance = network.frames_by_part.cpu().double().numpy(), network.balance / 2
    if length is not None:
        first = cut * len(frames) // length
        frames, balance = (
            frames[first : first + int(network.constants["trained_horizon"] * len(frames))],
            2 * balance,
        )
    prior = frames.sum(axis=0) / max(frames.sum(), 1)
    return (prior + network.constants["prior_smoothing"] / len(prior)) ** -balance
