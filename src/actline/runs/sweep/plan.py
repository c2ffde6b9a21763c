"""Turns a sweep's rows into trainings, each shared by all rows that differ only in scoring."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.errors import InputError, listed
from actline.extras import require
from actline.files import is_vacant
from actline.runs.folder import SCORES, RunFolder
from actline.runs.job import Job
from actline.runs.request import JOBS, Request
from actline.runs.sweep.spec import Row, Spec
from actline.runs.train import check_beside_data
from actline.settings import checked_value

RUNS, SHARED = "runs", "shared"


@dataclass(frozen=True)
class Scoring:
    """One row's reading of a trained model, and the file that holds its scores."""

    row: str
    job: Job
    path: Path


@dataclass
class Training:
    """One fold of one run. It only names its dataset, so that it is small enough to send."""

    job: Job
    data: str  # a key of the sweep's `datasets`
    run: RunFolder
    fold: int
    tensorboard: bool = False
    scorings: list[Scoring] = field(default_factory=list)

    @property
    def is_trained(self) -> bool:
        return (self.run.part(self.fold) / SCORES).exists()

    @property
    def is_done(self) -> bool:
        return all(scoring.path.exists() for scoring in self.scorings)

    @property
    def repeat(self) -> tuple[tuple[str, int], ...]:
        """What tells this from a row's other runs: its fold, seed and perhaps draw."""
        own = [
            (name, self.job.settings[name])
            for name in ("seed", "draw")
            if name in self.job.settings
        ]
        return (("fold", self.fold), *own)

    def __str__(self) -> str:
        rows = "; ".join(scoring.row for scoring in self.scorings)
        return f"{rows} ({', '.join(f'{name} {value}' for name, value in self.repeat)})"


class Sweep:
    """Every setting and dataset is checked here, before anything is trained or written.

    Several sweep files may share one `output`, and then share the runs they have in common.
    """

    def __init__(
        self, path: Path, output: Path, *, data: Path | None, device: str, tensorboard: bool
    ) -> None:
        self.path, self.output = path, output
        self.spec = spec = Spec.read(path)
        if not (is_vacant(output) or (output / RUNS).is_dir()):
            raise InputError(
                f"{output} exists and is neither a sweep's folder nor empty. Choose a new one."
            )
        self.rows = spec.expanded(path, data)
        self.datasets: dict[str, Dataset] = {}
        self._fingerprints: dict[str, str] = {}
        self._trainings: dict[tuple[Path, int], Training] = {}
        for seed, draw, row in itertools.product(spec.seeds, spec.draws or [None], self.rows):
            settings = {"device": device, **row.settings, "seed": seed}
            settings |= {} if draw is None else {"draw": draw}
            settings |= {"tensorboard": True} if tensorboard else {}
            self._add(row, settings)
        self._check_development_fold()

    @property
    def trainings(self) -> list[Training]:
        return list(self._trainings.values())

    def _add(self, row: Row, settings: Mapping[str, Any]) -> None:
        task, where = self.spec.task, str(self.path)
        try:
            # Checked on the CPU, since the device may be one that only the workers have.
            request = Request(task, row.data, {**settings, "device": "cpu"}, where=f'task "{task}"')
            device = checked_value(settings["device"], str, "device")
        except InputError as error:
            raise InputError(f"{where}, row {row.name!r}: {error}") from None
        if request.tensorboard:
            require("tensorboard", "--tensorboard")
        job, data = request.job, self._opened(request)
        dataset = self.datasets[data]

        shared = {k: v for k, v in job.settings.items() if k not in job.scoring_settings}
        trainer = JOBS[task](shared, "cpu", where)
        job.device = trainer.device = device
        key = _digest([shared, self._fingerprints[data], dataset._options.as_dict()])
        run = RunFolder(self.output / RUNS / f"{_slug(shared)}-{key}")
        own = {name: job.settings[name] for name in job.scoring_settings}
        is_runs_own = all(trainer.settings[name] == value for name, value in own.items())
        name = SCORES if is_runs_own else f"scores-{_digest(own)}.json"
        for fold in self.spec.folds or dataset.folds or (1,):
            dataset.fold(fold)  # refuses one that it lacks
            training = Training(trainer, data, run, fold)
            training = self._trainings.setdefault((run.path, fold), training)
            training.scorings.append(Scoring(row.name, job, run.part(fold) / name))
            training.tensorboard |= request.tensorboard

    def _opened(self, request: Request) -> str:
        """The key of its dataset, which is read once however many rows use it."""
        job = request.job
        given = job.settings.get("segmenter")  # which decides how videos are read
        key = repr((request.data, request.data_options, job.reads_features, given))
        if key not in self.datasets:
            dataset = self.datasets[key] = request.open()
            check_beside_data(self.output, dataset)
            self._fingerprints[key] = dataset._fingerprint(of_features=job.reads_features)
        return key

    def _check_development_fold(self) -> None:
        folds = sorted({fold for dataset in self.datasets.values() for fold in dataset.folds})
        if (fold := self.spec.development_fold) not in (None, *folds):
            raise InputError(
                f"{self.path}: development_fold is {fold}, and the data has no such fold. "
                f"Choose from {listed(folds, 10)}, or leave it out."
            )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _slug(settings: Mapping[str, Any]) -> str:
    names = [settings.get(key) for key in ("model", "loss", "supervision")]
    return re.sub(r"\W+", "-", "-".join([*filter(None, names), f"seed{settings['seed']}"]))
