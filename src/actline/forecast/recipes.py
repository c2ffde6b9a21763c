"""The recipes by which the paper's backbones are trained, under any supervision.

A recipe says where recordings are cut, how the optimiser is set, and how long each stage lasts.
The networks, the losses and the order of the stages are the same under all of them.
"""

import abc
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from actline.forecast.backbones import Backbone
from actline.forecast.samples import hash_to_fraction
from actline.forecast.settings import ForecasterSettings
from actline.training.loop import warm_cosine


class Schedule(NamedTuple):
    """The paper's schedule for one stage."""

    epochs: int
    drops: tuple[int, ...] = ()  # the rate is divided by 10 after each of these epochs
    earlier_drops: int = 0  # of the stage whose rate this one keeps

    def lengthen(self, first_epochs: int) -> "Schedule":
        """Give the schedule with at least that many epochs at its first rate."""
        added = max(first_epochs - min([self.epochs, *self.drops]), 0)
        return self._replace(epochs=self.epochs + added, drops=tuple(d + added for d in self.drops))


class Timetable(NamedTuple):
    """How a recipe runs one stage."""

    epochs: int
    updates: int  # in each epoch
    rate: Callable[[float], float]  # given the epochs done
    identity: tuple[object, ...]  # all of the above, for the name of a stage that runs share


class Recipe(abc.ABC):
    betas: ClassVar[tuple[float, float]]  # Adam's
    largest_gradient: ClassVar[float | None] = None
    feature_noise: ClassVar[float] = 0  # in standard deviations of each feature
    cuts_at_observe: ClassVar[bool] = True  # if so, each observed fraction needs its own model

    @abc.abstractmethod
    def choose_batch_size(self, n_recordings: int) -> int: ...

    @abc.abstractmethod
    def choose_rate(self, backbone: type[Backbone], options: Mapping[str, int]) -> float: ...

    def choose_constants(self, backbone: type[Backbone], *, from_labels: bool) -> dict[str, float]:
        """Give the numbers that the network gains in `Backbone.constants`."""
        return {}

    def place_cuts(self, name: str, n_recordings: int, observe: float) -> list[float]:
        """Give the fractions at which one of `n_recordings` fully labelled ones is cut."""
        return [observe]

    def count_clock_cuts(self, n_recordings: int) -> int:
        """Say how many cuts a mean length gets, where lengths are unknown."""
        return 4

    @abc.abstractmethod
    def make_timetable(
        self, schedule: Schedule, updates_in_a_pass: int, settings: ForecasterSettings
    ) -> Timetable: ...


@dataclass(frozen=True)
class PaperRecipe(Recipe):
    """One cut of each recording, and a rate that drops after a few passes over those."""

    is_lengthened: bool  # each stage keeps its first rate for `min_updates`
    betas = (0.99, 0.9999)

    def choose_batch_size(self, n_recordings: int) -> int:
        # The paper's batches hold 2 of 40 recordings, and 16 of over a thousand.
        return min(max(n_recordings // 20, 2), 16)

    def choose_rate(self, backbone: type[Backbone], options: Mapping[str, int]) -> float:
        return 1e-3

    def make_timetable(
        self, schedule: Schedule, updates_in_a_pass: int, settings: ForecasterSettings
    ) -> Timetable:
        if self.is_lengthened:
            schedule = schedule.lengthen(math.ceil(settings.min_updates / updates_in_a_pass))
        epochs, first_rate = settings.epochs or schedule.epochs, settings.learning_rate
        assert first_rate is not None

        def rate(done: float) -> float:
            drops = sum(done * schedule.epochs >= drop * epochs for drop in schedule.drops)
            return first_rate / 10 ** (schedule.earlier_drops + drops)

        return Timetable(epochs, updates_in_a_pass, rate, (schedule, epochs))


class ManyCutsRecipe(Recipe):
    """Many cuts of each recording, and some hundred updates at a rate that rises and falls.

    One cut of each is too few to learn from: the networks then score below `persist`.
    """

    betas = (0.9, 0.999)
    largest_gradient = 5.0
    feature_noise = 1.0
    cuts_at_observe = False

    _UPDATES_PER_EPOCH = 24
    _EARLIEST_CUT, _LATEST_CUT = 0.05, 0.5

    def choose_batch_size(self, n_recordings: int) -> int:
        return 32

    def choose_rate(self, backbone: type[Backbone], options: Mapping[str, int]) -> float:
        """Adam moves every weight alike, so a wide layer's output moves further at one rate."""
        return backbone.rate_at_width_64 * min(64 / options.get("width", 64), 1) ** 0.75

    def choose_constants(self, backbone: type[Backbone], *, from_labels: bool) -> dict[str, float]:
        # In whole lengths, the loss of the durations is a thousandth of the classes'.
        own = {"duration_unit": 0.1, "duration_spread": 0.45} if backbone.is_recursive else {}
        return own | {"prior_power": 0.8} | ({"last_label_logit": 5.0} if from_labels else {})

    def place_cuts(self, name: str, n_recordings: int, observe: float) -> list[float]:
        n_cuts = self._count_cuts(n_recordings)
        shares = (np.arange(n_cuts) + hash_to_fraction(name)) / n_cuts
        earliest, latest = min(self._EARLIEST_CUT, observe), max(self._LATEST_CUT, observe)
        # Most lie near the middle: a network that sees only snippets can't tell how late a cut is.
        shares = np.where(shares < 0.5, np.sqrt(shares / 2), 1 - np.sqrt((1 - shares) / 2))
        return (earliest + shares * (latest - earliest)).tolist()

    def count_clock_cuts(self, n_recordings: int) -> int:
        return self._count_cuts(n_recordings)

    def make_timetable(
        self, schedule: Schedule, updates_in_a_pass: int, settings: ForecasterSettings
    ) -> Timetable:
        updates, peak = min(updates_in_a_pass, self._UPDATES_PER_EPOCH), settings.learning_rate
        wanted = min(max(85 * math.sqrt(updates_in_a_pass), 300), 1200)
        epochs = settings.epochs or math.ceil(wanted / updates)
        assert peak is not None
        return Timetable(
            epochs, updates, lambda done: peak * warm_cosine(done, epochs, updates), (epochs,)
        )

    @staticmethod
    def _count_cuts(n_recordings: int) -> int:
        return min(max(10_000 // n_recordings, 4), 40)


DEFAULT_RECIPE, LENGTHENED_RECIPE = "many-cuts", "paper-lengthened"

RECIPES: dict[str, Recipe] = {
    DEFAULT_RECIPE: ManyCutsRecipe(),
    "paper": PaperRecipe(is_lengthened=False),
    LENGTHENED_RECIPE: PaperRecipe(is_lengthened=True),
}


def get_recipe(settings: ForecasterSettings) -> Recipe:
    assert settings.recipe is not None
    return RECIPES[settings.recipe]
