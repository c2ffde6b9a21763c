"""Sweeps: a grid of settings × folds × seeds, run in sequence or on workers."""

import functools
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from actline.cluster import Cluster, ClusterLost, Workers, describe_error
from actline.data.dataset import Dataset
from actline.devices import count_gpus, pick_device
from actline.errors import ActlineError, InputError, format_list, log
from actline.extras import require
from actline.files import is_out_of_space, is_vacant, make_folder, write_json
from actline.formats.saving import check_output_folder
from actline.limits import MAX_RUNS
from actline.progress import report_to
from actline.run_folder import SCORES, RunFolder
from actline.runs.job import Job
from actline.runs.segmentation import SegmentationJob, score_together
from actline.runs.train import (
    JOBS,
    Request,
    check_beside_data,
    extract_for_job,
    split_fold,
    train_run,
)
from actline.settings import Whole, check_settings, read_toml
from actline.video.extractors import extractor_named

# --- A sweep file, and the rows that it stands for.


FORMAT_VERSION = 1

_PATHS = (
    "data",
    "observed_from",
    "segmenter",
    "init",
)  # settings that are relative to the sweep file


@dataclass(frozen=True)
class Row:
    name: str
    data: Path
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Each of `rows` is crossed with every point of `grid`, on top of `settings`."""

    task: Literal["segment", "forecast"] = "segment"
    data: str | None = None
    title: str | None = None
    folds: tuple[Whole, ...] | None = None  # None is all of them
    seeds: tuple[Whole, ...] = (0,)
    draws: tuple[Whole, ...] | None = None  # of the fully labelled set
    development_fold: Whole | None = None  # the tables are repeated without it
    settings: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] = field(default_factory=dict)
    rows: tuple[dict[str, Any], ...] = ()
    format_version: Whole = FORMAT_VERSION

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_toml(path)
        if document.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{path} is in a later format than {FORMAT_VERSION}. Upgrade actline.")
        if document.get("folds") == "all":
            del document["folds"]
        spec = cls(**check_settings(cls, document, str(path)))
        for name, values in (("folds", spec.folds), ("seeds", spec.seeds), ("draws", spec.draws)):
            if values is not None and (not values or len(set(values)) < len(values)):
                raise InputError(f"{path}: {name} must list one or more numbers, each once.")
        if spec.draws and spec.task != "forecast":
            raise InputError(f'{path}: draws are for task = "forecast". Leave them out.')
        return spec

    def expand(self, path: Path, data: Path | None) -> list[Row]:
        """The rows of the table. `data` takes the place of the file's own."""
        axes = dict(_leaves(self.grid))
        size = len(self.seeds) * len(self.draws or (0,)) * max(len(self.rows), 1)
        for key, values in axes.items():
            if not isinstance(values, list) or not values:
                raise InputError(
                    f"{path}: grid.{'.'.join(key)} must be a list of values to try. "
                    "Put a fixed value under [settings]."
                )
            size *= len(values)
        if size > MAX_RUNS:
            raise InputError(
                f"{path} asks for {size:,} runs a fold; the most is {MAX_RUNS:,}. "
                "List fewer values under [grid], or fewer seeds."
            )

        rows = [
            self._row(dict(_leaves(own)), dict(zip(axes, point, strict=True)), path, data)
            for own in self.rows or ({},)
            for point in itertools.product(*axes.values())
        ]
        for name, times in Counter(row.name for row in rows).items():
            if times > 1:
                raise InputError(
                    f"{path}: {times} rows are called {name!r}. Name each its own way."
                )
        return rows

    def _row(
        self,
        own: dict[tuple[str, ...], Any],
        point: dict[tuple[str, ...], Any],
        path: Path,
        data: Path | None,
    ) -> Row:
        name = own.pop(("name",), None)
        for twice in own.keys() & point.keys():
            raise InputError(
                f"{path}: {'.'.join(twice)} is both in a row and in the grid. Keep one."
            )
        described = point if name else own | point
        parts = [str(name)] if name else []
        parts += [f"{key[-1]}={_as_written(value)}" for key, value in described.items()]

        settings = _nest(dict(_leaves(self.settings)) | own | point, path)
        for key in ("fold", "seed", *(["draw"] if self.draws else [])):
            if key in settings:
                raise InputError(
                    f"{path}: list the {key}s at the top of the file, as {key}s = [1]."
                )
        for key in _PATHS:
            if key in settings:
                settings[key] = str(path.parent / str(settings[key]))
        if "extractor" in settings:
            settings["extractor"] = extractor_named(str(settings["extractor"]), path.parent)
        folder = settings.pop("data", None) or (self.data and path.parent / self.data)
        if data and ("data",) not in own | point:
            if folder and "observed_from" in settings:
                settings["observed_from"] = _move_path(
                    settings["observed_from"], Path(folder), data
                )
            folder = data
        if not folder:
            raise InputError(f'{path} names no dataset. Add data = "FOLDER", or pass `data`.')
        return Row(", ".join(parts) or "default", Path(folder), settings)


def _move_path(path: str, old: Path, new: Path) -> str:
    """What lies in a dataset's folder goes where the dataset goes."""
    return str(new / Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path


def _leaves(table: Mapping[str, Any]) -> list[tuple[tuple[str, ...], Any]]:
    """Nested tables as paths, so that a row can change one option and keep the others."""
    leaves = []
    for key, value in table.items():
        inner = _leaves(value) if isinstance(value, Mapping) else [((), value)]
        leaves += [((key.replace("-", "_"), *rest), leaf) for rest, leaf in inner]
    return leaves


def _nest(leaves: Mapping[tuple[str, ...], Any], path: Path) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for (*parents, last), value in leaves.items():
        inner = table
        for parent in parents:
            inner = inner.setdefault(parent, {})
            if not isinstance(inner, dict):
                raise InputError(f"{path}: {parent} is given both as a value and as a table.")
        inner[last] = value
    return table


def _as_written(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


# --- Turns a sweep's rows into trainings, each shared by all rows that differ only in scoring.


RUNS, SHARED = "runs", "shared"

# While these are None they stay out of a run's name, so that a sweep finds its earlier runs.
_ADDED_SETTINGS = ("recipe", "attention_weight", "learn_from", "init", "init_fingerprint", "hide")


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
        check_output_folder(output)
        self.spec = spec = Spec.read(path)
        if not (is_vacant(output) or (output / RUNS).is_dir()):
            raise InputError(
                f"{output} exists and is neither a sweep's folder nor empty. Choose a new one."
            )
        self.rows = spec.expand(path, data)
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
            request = Request(task, row.data, settings, where=f'task "{task}"')
        except InputError as error:
            raise InputError(f"{where}, row {row.name!r}: {error}") from None
        if request.tensorboard:
            require("tensorboard", "`tensorboard`")
        job, data = request.job, self._open_dataset(request)
        dataset = self.datasets[data]

        shared = {k: v for k, v in job.settings.items() if k not in job.scoring_settings}
        trainer = JOBS[task](shared, job.device, where)
        named = {k: v for k, v in shared.items() if v is not None or k not in _ADDED_SETTINGS}
        key = _digest([named, self._fingerprints[data], dataset.options.as_dict()])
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

    def _open_dataset(self, request: Request) -> str:
        """The key of its dataset, which is read once however many rows use it."""
        job = request.job
        given = job.settings.get("segmenter") or job.init  # which decides how videos are read
        key = repr((request.data, request.data_options, job.reads_features, given))
        if key not in self.datasets:
            dataset = self.datasets[key] = request.open()
            check_beside_data(self.output, dataset)
            self._fingerprints[key] = dataset.compute_fingerprint(of_features=job.reads_features)
        return key

    def _check_development_fold(self) -> None:
        folds = sorted({fold for dataset in self.datasets.values() for fold in dataset.folds})
        if (fold := self.spec.development_fold) not in (None, *folds):
            raise InputError(
                f"{self.path}: development_fold is {fold}, and the data has no such fold. "
                f"Choose from {format_list(folds, 10)}, or leave it out."
            )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _slug(settings: Mapping[str, Any]) -> str:
    names = [settings.get(key) for key in ("model", "loss", "supervision")]
    return re.sub(r"\W+", "-", "-".join([*filter(None, names), f"seed{settings['seed']}"]))


# --- Does what is left of a sweep's trainings, in sequence or on workers.


Datasets = Mapping[str, Dataset | Exception]  # each ready to train on, or else why it isn't
Outcomes = Iterator[tuple[str, Exception | None]]


def check_devices(sweep: Sweep, workers: Workers) -> None:
    """Those of another machine are checked there, by each training."""
    if workers.are_local:
        for device in {training.job.device for training in sweep.trainings}:
            pick_device(device)


def run_sweep(sweep: Sweep, workers: Workers) -> list[dict[str, str]]:
    """Gives the trainings that failed. They don't stop the rest, unless the disk is full."""
    left = [training for training in sweep.trainings if not training.is_done]
    if not left:
        return []
    tasks = {f"[{number}/{len(left)}]": training for number, training in enumerate(left, 1)}
    errors = {}
    with workers.start(max(count_gpus(training.job.device) for training in left)) as cluster:
        make_folder(sweep.output / RUNS)
        datasets = _extract_datasets(sweep, left, cluster)
        if cluster is None:
            outcomes = _in_sequence(sweep.output, datasets, tasks)
        else:
            outcomes = cluster.run(functools.partial(_on_worker, sweep.output), datasets, tasks)
        for n_ended, (name, error) in enumerate(outcomes, 1):
            if error is not None:
                if is_out_of_space(error):
                    raise error
                errors[name] = describe_error(error)
                log.info("%s Failed: %s", name, errors[name])
            elif cluster is not None:
                log.info("%s Done; %d left", name, len(left) - n_ended)
    return [{"run": str(t), "error": errors[name]} for name, t in tasks.items() if name in errors]


def _extract_datasets(
    sweep: Sweep, trainings: Sequence[Training], cluster: Cluster | None
) -> Datasets:
    """Once and first, so that no worker waits while another extracts what both need."""
    datasets: dict[str, Dataset | Exception] = {}
    for data, job in {training.data: training.job for training in trainings}.items():
        try:
            datasets[data] = extract_for_job(sweep.datasets[data], job, cluster)
        except Exception as error:
            if is_out_of_space(error) or isinstance(error, ClusterLost):
                raise
            datasets[data] = ActlineError(describe_error(error))
    return datasets


def _in_sequence(output: Path, datasets: Datasets, tasks: Mapping[str, Training]) -> Outcomes:
    for name, training in tasks.items():
        log.info("%s %s", name, training)
        try:
            _finish(output, datasets, training)
        except Exception as error:
            yield name, error
        else:
            yield name, None


def _on_worker(output: Path, datasets: Datasets, training: Training) -> None:
    log.info("%s", training)
    if not (output / RUNS).is_dir():
        raise InputError(
            f"A worker can't see {output}. Choose a folder on a file system that the workers have "
            "too, at the same path."
        )
    with report_to(True):
        _finish(output, datasets, training)


def _finish(output: Path, datasets: Datasets, training: Training) -> None:
    dataset, run, fold = datasets[training.data], training.run, training.fold
    if isinstance(dataset, Exception):
        raise dataset
    if not training.is_trained:
        train_run(
            training.job,
            dataset,
            run.path,
            str(fold),
            whole_run=False,
            shared=output / SHARED,
            tensorboard=training.tensorboard,
        )
    with run.held(fold):
        _score(training, split_fold(dataset, training.job, fold)[1])


def _score(training: Training, test: Dataset) -> None:
    folder = training.run.part(training.fold)
    left = {scoring.path: scoring.job for scoring in training.scorings if not scoring.path.exists()}
    results: Iterable[dict[str, Any]]
    if decoders := [job for job in left.values() if isinstance(job, SegmentationJob)]:
        results = score_together(decoders, test, folder)
    else:
        results = (job.score(test, folder, keep_output=False) for job in left.values())
    for path, scores in zip(left, results, strict=True):
        write_json(path, scores)
