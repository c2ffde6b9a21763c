"""A training as a user asks for it: one flat table of settings, from flags or a file."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.data.options import DataOptions
from actline.runs.anticipation.job import AnticipationJob
from actline.runs.as_trained import video_options
from actline.runs.job import Job
from actline.runs.load import model_folders
from actline.runs.segmentation import SegmentationJob
from actline.runs.train import train_run
from actline.settings import checked, checked_value, choose
from actline.training.model_folder import read_model

JOBS: dict[str, Callable[[Mapping[str, Any], str, str], Job]] = {
    "segment": SegmentationJob,
    "forecast": AnticipationJob,
}


class Request:
    """Checks the settings at once; `where` says in messages where they came from."""

    def __init__(self, kind: str, data: Path, settings: Mapping[str, Any], where: str) -> None:
        rest = {name.replace("-", "_"): value for name, value in settings.items()}
        of_data = [field.name for field in dataclasses.fields(DataOptions) if field.name in rest]
        self.data = data
        self.data_options = checked(DataOptions, {name: rest.pop(name) for name in of_data}, where)
        self.fold = str(rest.pop("fold")) if "fold" in rest else None
        device = checked_value(rest.pop("device", "auto"), str, f"{where}: device")
        self.tensorboard = checked_value(
            rest.pop("tensorboard", False), bool, f"{where}: tensorboard"
        )
        self.job = choose("task", kind, JOBS)(rest, device, where)

    def open(self) -> Dataset:
        options = self.data_options
        if run := self.job.settings.get("segmenter"):  # videos are read as it was trained to
            card = read_model(model_folders(Path(run), None)[-1]).card
            options = video_options(self.data, card) | options
        return Dataset.open(self.data, **options)

    def run(self, output: Path) -> dict[str, Any]:
        return train_run(self.job, self.open(), output, self.fold, tensorboard=self.tensorboard)
