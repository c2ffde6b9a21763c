"""The ways to train the primary module (Zhang, Chen and Yao, BMVC 2021), with their schedules.

Fully labelled recordings give their future; weak ones give one tag. The conditional module reads
that tag, and so can guess a weak recording's future better than the primary module, which can't.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from actline.forecast.lessons import Lessons, Schedule
from actline.forecast.refinement import AdaptiveRefinement, LinearRefinement, Refinement

_PRIMARY = Schedule(25, drops=(3, 15))


def labelled_only(lessons: Lessons, primary: nn.Module, conditional: nn.Module) -> None:
    lessons.teach("primary", primary, _PRIMARY, lessons.full)


def with_tags(lessons: Lessons, primary: nn.Module, conditional: nn.Module) -> None:
    lessons.teach("primary", primary, _PRIMARY, lessons.full, lessons.weak)


def two_steps(
    refinement: type[Refinement], lessons: Lessons, primary: nn.Module, conditional: nn.Module
) -> None:
    lessons.teach("conditional", conditional, Schedule(20, (5, 15)), lessons.full, reads_tag=True)
    teacher = lessons.teacher(conditional, refinement())
    lessons.teach("primary", primary, _PRIMARY, lessons.full, lessons.weak, teacher=teacher)


def three_steps(lessons: Lessons, primary: nn.Module, conditional: nn.Module) -> None:
    # The conditional module gets half, so that the refinement also meets its errors on the rest.
    assert lessons.settings.batch_size is not None
    half, size = lessons.full[::2], max(lessons.settings.batch_size // 2, 1)
    lessons.teach(
        "conditional", conditional, Schedule(15, (5,)), half, reads_tag=True, batch_size=size
    )
    teacher = lessons.teacher(conditional, AdaptiveRefinement())
    optimizer = lessons.optimizer(primary, teacher.refinement)
    teach = functools.partial(lessons.teach, teacher=teacher, optimizer=optimizer)
    teach("refinement", primary, Schedule(20, (3,)), lessons.full)
    teach("primary", primary, Schedule(20, earlier_drops=1), lessons.full, lessons.weak)


class Supervision(NamedTuple):
    train: Callable[[Lessons, nn.Module, nn.Module], None]
    uses_weak: bool


SUPERVISIONS = {
    "full": Supervision(labelled_only, uses_weak=False),
    "subset": Supervision(labelled_only, uses_weak=False),
    "weak-labels": Supervision(with_tags, uses_weak=True),
    "pseudo": Supervision(functools.partial(two_steps, Refinement), uses_weak=True),
    "linear": Supervision(functools.partial(two_steps, LinearRefinement), uses_weak=True),
    "adaptive": Supervision(three_steps, uses_weak=True),
}
