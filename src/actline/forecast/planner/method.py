"""The planner as a Forecaster's method."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from actline.errors import InputError, counted, listed, notice
from actline.forecast.method import Follower, Method
from actline.forecast.observation import Observation
from actline.forecast.outlook import Outlook, Prospect
from actline.forecast.planner import reading, training
from actline.forecast.planner.cuts import Cutter, Labelled
from actline.forecast.planner.history import StepsSoFar
from actline.forecast.planner.network import PlannerNetwork
from actline.forecast.settings import BY_SEGMENTER, ForecasterSettings
from actline.forecast.visible import Visible
from actline.metrics.planning import UNKNOWN_END
from actline.settings import completed
from actline.timeline import Indices, runs
from actline.training.card import Card
from actline.training.checkpoints import History
from actline.training.loop import Trainer
from actline.training.seeds import seeded
from actline.training.weight_limit import limited_weights

_SUPERVISIONS = ("full", "subset", "weak-labels", BY_SEGMENTER)


class Planner(Method):
    def completed(self, settings: ForecasterSettings) -> ForecasterSettings:
        if settings.supervision not in (None, *_SUPERVISIONS):
            raise InputError(
                f"The planner has no conditional module, which --supervision {settings.supervision}"
                f" needs. Use one of {', '.join(_SUPERVISIONS)}, or another --model."
            )
        if settings.attention:
            raise InputError("The planner has no duration attention. Leave out --attention.")
        options = completed(PlannerNetwork, settings.model_options, "model_options")
        return dataclasses.replace(settings, model_options=options)

    def check(
        self, recordings: Sequence[Visible], card: Card, settings: ForecasterSettings
    ) -> None:
        if unfinished := [name for name, end in card.work_ends.items() if end == UNKNOWN_END]:
            notice(
                f"The labels of {counted(len(unfinished), 'recording')} ({listed(unfinished, 3)}) "
                "stop well before the end, so they don't teach when the work ends. If it did end "
                "there, label the rest as background."
            )

    def build(self, card: Card, settings: ForecasterSettings, device: torch.device) -> nn.Module:
        with seeded(device, settings.seed, "weights"), limited_weights():
            return PlannerNetwork(len(card.classes), **settings.model_options).to(device)

    def train(
        self,
        network: nn.Module,
        recordings: Sequence[Visible],
        card: Card,
        settings: ForecasterSettings,
        trainer: Trainer,
    ) -> History:
        assert isinstance(network, PlannerNetwork)
        labelled = [_labelled(one, settings) for one in recordings]
        labelled = [one for one in labelled if (one.labels >= 0).any()]
        cutter = Cutter(labelled, card.mean_length, len(card.classes), card.background_classes)
        reading.fit_priors(network, [one.labels for one in labelled if one.is_whole])
        return training.train(network, labelled, cutter, settings, trainer)

    def outlooks(
        self,
        network: nn.Module,
        card: Card,
        seen: Sequence[Observation],
        length: int | None,
        n_frames: int,
    ) -> list[Outlook]:
        assert isinstance(network, PlannerNetwork)
        steps = [StepsSoFar.of(one, len(card.classes)) for one in seen]
        return reading.outlooks(network, card, steps, length, n_frames)

    def follower(self, network: nn.Module, card: Card) -> Follower:
        assert isinstance(network, PlannerNetwork)
        steps = StepsSoFar([], [], is_recognised=True)

        def follow(labels: Indices) -> Prospect:
            for label, start, end in zip(*(part.tolist() for part in runs(labels)), strict=True):
                steps.add(label, end - start)
            steps.condense(len(card.classes), card.mean_length, network.shortest.device)
            return reading.prospect(network, card, steps)

        return follow


def _group(labels: Indices, one: Visible) -> str | None:
    """Where no groups are given, recordings with the same steps at the same frames form one: they
    are several cameras' views, and would flatter each other."""
    classes, starts, _ = runs(labels)
    if one.group != one.id or len(classes) < 3:
        return one.group
    return repr((classes.tolist(), starts.tolist()))


def _labelled(one: Visible, settings: ForecasterSettings) -> Labelled:
    assert one.labels is not None
    if one.is_full:
        return Labelled(one.labels, one.length, _group(one.labels, one), is_whole=True)
    # Only a cut at a fixed fraction gives a weak recording's length away.
    length = None if settings.serves_any_fraction else one.length
    return Labelled(np.append(one.labels, one.tags[-1].label), length, None, is_whole=False)
