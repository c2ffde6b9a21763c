"""Turns a sweep's rows into trainings, each shared by all rows that differ only in scoring."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actline.data.dataset import Dataset
from actline.errors import InputError
from actline.runs.folder import SCORES, RunFolder
from actline.runs.job import Job
from actline.runs.request import JOBS, Request
from actline.runs.sweep.spec import Row, Spec


@dataclass(frozen=True)
class Scoring:
    """One row's reading of a trained model, and the file that holds its scores."""

    row: str
    job: Job
    path: Path


@dataclass(frozen=True)
class Training:
    """One fold of one run."""

    job: Job
    dataset: Dataset
    run: RunFolder
    fold: int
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


def plan(spec: Spec, rows: Sequence[Row], output: Path, where: str, device: str) -> list[Training]:
    """Every setting and dataset is checked here, before anything is trained or written."""
    datasets: dict[str, tuple[Dataset, str]] = {}
    trainings: dict[tuple[Path, int], Training] = {}
    for seed, draw in itertools.product(spec.seeds, spec.draws or [None]):
        for row in rows:
            try:
                settings = {"device": device, **row.settings, "seed": seed}
                settings |= {} if draw is None else {"draw": draw}
                request = Request(spec.task, row.data, settings, where="settings")
            except InputError as error:
                raise InputError(f"{where}, row {row.name!r}: {error}") from None
            given = request.job.settings.get("segmenter")  # which decides how videos are read
            opened = repr((row.data, request.data_options, request.job.reads_features, given))
            if opened not in datasets:
                dataset = request.open()
                datasets[opened] = (
                    dataset,
                    dataset._fingerprint(of_features=request.job.reads_features),
                )
            dataset, fingerprint = datasets[opened]

            job = request.job
            shared = {k: v for k, v in job.settings.items() if k not in job.scoring_settings}
            trainer = JOBS[spec.task](shared, settings["device"], where)
            key = _digest([shared, fingerprint, dataset._options.as_dict()])
            run = RunFolder(output / "runs" / f"{_slug(shared)}-{key}")
            own = {name: job.settings[name] for name in job.scoring_settings}
            is_runs_own = all(trainer.settings[name] == value for name, value in own.items())
            name = SCORES if is_runs_own else f"scores-{_digest(own)}.json"
            for fold in spec.folds or dataset.folds or (1,):
                dataset.fold(fold)  # refuses one that it lacks
                training = Training(trainer, dataset, run, fold)
                scoring = Scoring(row.name, job, run.part(fold) / name)
                trainings.setdefault((run.path, fold), training).scorings.append(scoring)
    return list(trainings.values())


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _slug(settings: Mapping[str, Any]) -> str:
    names = [settings.get(key) for key in ("model", "loss", "supervision")]
    return re.sub(r"\W+", "-", "-".join([*filter(None, names), f"seed{settings['seed']}"]))
