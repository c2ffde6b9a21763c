"""What a run does with each fold. Segmentation and anticipation each have one such job."""

import dataclasses
import shutil
import typing
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.files import write_json
from actline.formats.annotation import UNSTATED_FPS, Annotation
from actline.formats.saving import write_annotations, write_timeline
from actline.run_folder import CHECKPOINTS, HISTORY, MODEL, PSEUDO_LABELS, TENSORBOARD
from actline.runs.earlier import EarlierModel
from actline.training.loop import Trainer
from actline.training.model import FittedModel, PreparedFit

_SHARED = "shared"  # what a fold's models have in common, while they are trained


@dataclass(frozen=True, kw_only=True)
class PreparedFold:
    """A fold that has passed every check, with the models to train on it."""

    train: Dataset
    fits: Mapping[
        float | None, PreparedFit[FittedModel]
    ]  # for each observed fraction, or one for all
    notes: Mapping[str, Any]  # facts for run.json
    description: str  # the method in a few words
    learnt_from: Collection[str]  # the ids of the recordings that it uses
    labels: str = ""  # what it has of each kind, in words

    def fit_into(self, folder: Path, trainer: Trainer, *, tensorboard: bool) -> None:
        """Leave the trained models in `folder`, going on from what is already there."""
        for observe, prepared in self.fits.items():
            place, title = folder, trainer.title
            if observe is not None:
                place, title = folder / f"observe-{observe:g}", f"{title} observe {observe:g},"
            if not (place / MODEL).is_dir():
                own = dataclasses.replace(
                    trainer,
                    title=title,
                    checkpoints=place / CHECKPOINTS,
                    shared=trainer.shared or folder / _SHARED,
                    tensorboard=place / TENSORBOARD if tensorboard else None,
                )
                self._save(prepared.fit(own), place)
            shutil.rmtree(place / CHECKPOINTS, ignore_errors=True)
        shutil.rmtree(folder / _SHARED, ignore_errors=True)

    def _save(self, fitted: FittedModel, folder: Path) -> None:
        """The model folder comes last, so it marks the work as done."""
        write_json(folder / HISTORY, {"epochs": fitted.history})
        for name, timeline in fitted.pseudo_labels.items():
            if fitted.metadata.fps is None:
                write_timeline(timeline, folder / PSEUDO_LABELS / f"{name}.txt", fps=UNSTATED_FPS)
            else:
                annotation = Annotation(timeline, recording=name)
                write_annotations([annotation], folder / PSEUDO_LABELS / f"{name}.csv")
        fitted.save(folder / MODEL)


class Job(typing.Protocol):
    """A task with its settings. It keeps nothing of any fold."""

    kind: str
    device: str
    settings: dict[str, Any]  # all that decides the result, apart from the data
    scoring_settings: tuple[str, ...]  # the settings that change no weight
    reads_features: bool
    init: EarlierModel | None

    def select_needing_features(self, dataset: Dataset) -> Dataset:
        """Give the recordings that it may read, on either side of any fold."""

    def select_scorable(self, test: Dataset) -> Dataset:
        """Give the recordings whose labels it can be scored on."""

    def prepare(
        self, train: Dataset, test: Dataset | None, earlier: Mapping[str, Any] | None = None
    ) -> PreparedFold:
        """Refuse whatever would fail later. `earlier` are the settings of a run that goes on."""

    def score(self, test: Dataset, folder: Path, *, keep_output: bool) -> dict[str, Any]:
        """Score the models in `folder`. Gives `scores`, `baseline`, `baseline_name` and details."""
