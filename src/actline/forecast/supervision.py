"""The ways to train the primary module (Zhang, Chen and Yao, BMVC 2021), with their schedules.

Fully labelled recordings give their future; weak ones give one tag. The conditional module reads
that tag, and so can guess a weak recording's future better than the primary module, which can't.
"""

import functools
from collections.abc import Callable

from actline.forecast.backbones.base import Backbone
from actline.forecast.lessons import Lessons, Schedule
from actline.forecast.refinement import AdaptiveRefinement, LinearRefinement, Refinement
from actline.forecast.settings import BY_SEGMENTER

_PRIMARY = Schedule(25, drops=(3, 15))

Maker = Callable[[], Backbone]  # builds the conditional module, where one is wanted


def labelled_only(lessons: Lessons, primary: Backbone, conditional: Maker) -> None:
    lessons.teach("primary", primary, _PRIMARY, lessons.full)


def with_tags(lessons: Lessons, primary: Backbone, conditional: Maker) -> None:
    lessons.teach("primary", primary, _PRIMARY, lessons.full, lessons.weak)


def two_steps(
    refinement: type[Refinement], lessons: Lessons, primary: Backbone, conditional: Maker
) -> None:
    module = conditional()
    lessons.teach("conditional", module, Schedule(20, (5, 15)), lessons.full, reads_tag=True)
    teacher = lessons.teacher(module, refinement())
    lessons.teach("primary", primary, _PRIMARY, lessons.full, lessons.weak, teacher=teacher)


def three_steps(lessons: Lessons, primary: Backbone, conditional: Maker) -> None:
    # The conditional module gets half, so that the refinement also meets its errors on the rest.
    assert lessons.settings.batch_size is not None
    half, size = lessons.full[::2], max(lessons.settings.batch_size // 2, 1)
    module = conditional()
    lessons.teach("conditional", module, Schedule(15, (5,)), half, reads_tag=True, batch_size=size)
    teacher = lessons.teacher(module, AdaptiveRefinement())
    optimizer = lessons.optimizer(primary, teacher.refinement)
    teach = functools.partial(lessons.teach, teacher=teacher, optimizer=optimizer)
    teach("refinement", primary, Schedule(20, (3,)), lessons.full)
    teach("primary", primary, Schedule(20, earlier_drops=1), lessons.full, lessons.weak)


SUPERVISIONS: dict[str, Callable[[Lessons, Backbone, Maker], None]] = {
    "full": labelled_only,
    "subset": labelled_only,
    "weak-labels": with_tags,
    "pseudo": functools.partial(two_steps, Refinement),
    "linear": functools.partial(two_steps, LinearRefinement),
    "adaptive": three_steps,
    BY_SEGMENTER: labelled_only,  # by then, every recording has labels
}
