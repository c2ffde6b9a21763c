"""What a run does with each fold. Segmentation and anticipation each have one such job."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any, Protocol

from actline.data.dataset import Dataset
from actline.files import write_json
from actline.runs.folder import CHECKPOINTS, HISTORY, MODEL, TENSORBOARD
from actline.runs.orders import write_orders
from actline.training.model import Model


@dataclasses.dataclass(frozen=True, kw_only=True)
class Occasion:
    """What a run asks of one training, none of which changes its weights."""

    title: str
    shared: Path | None  # keeps the parts of training that other runs can use too
    tensorboard: bool


class Job(Protocol):
    kind: str
    device: str
    scoring_settings: tuple[str, ...]  # the settings that change no weight

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides the result, apart from the data."""

    @property
    def reads_features(self) -> bool: ...

    @property
    def uses_unlabelled(self) -> bool:
        """Whether it learns from recordings that have no label at all, once a fold is checked."""

    def check(self, train: Dataset, test: Dataset | None) -> dict[str, Any]:
        """Refuse whatever would fail later. Returns facts about the fold, for run.json."""

    def describe(self) -> str:
        """The method in a few words, once a fold has been checked."""

    def train(self, train: Dataset, folder: Path, occasion: Occasion) -> None:
        """Leave the trained models in `folder`, going on from what is already there."""

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        """The `scores` of the models in `folder`, `baseline`, `baseline_name`, and any details."""


def fit_into(model: Model, train: Dataset, folder: Path, occasion: Occasion) -> None:
    """Train one model resumably. The model folder comes last, so it marks the work as done."""
    if not (folder / MODEL).is_dir():
        trainer = dataclasses.replace(
            model._trainer(progress=True),
            title=occasion.title,
            checkpoints=folder / CHECKPOINTS,
            shared=occasion.shared,
            tensorboard=folder / TENSORBOARD if occasion.tensorboard else None,
        )
        model._fit(train, trainer)
        write_json(folder / HISTORY, {"epochs": model.history})
        card = model._card
        visible = card.work_ends or card.trained_on  # a forecaster may not see every timeline
        timelines = (r._timeline for r in train if r.id in visible and r._timeline)
        write_orders(folder, timelines, card.background)
        model.save(folder / MODEL)
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)
