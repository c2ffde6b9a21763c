"""Does what is left of a sweep's trainings, in sequence or on workers."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from actline.cluster import Cluster, ClusterLost, Workers, described
from actline.data.dataset import Dataset
from actline.errors import ActlineError, InputError, log
from actline.files import is_out_of_space, make_folder, write_json
from actline.runs.segmentation import SegmentationJob, score_together
from actline.runs.sweep.plan import RUNS, SHARED, Sweep, Training
from actline.runs.train import readable, train_run
from actline.training.devices import gpus_for, pick_device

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
    with workers.started(max(gpus_for(training.job.device) for training in left)) as cluster:
        make_folder(sweep.output / RUNS)
        datasets = _extracted(sweep, left, cluster)
        if cluster is None:
            outcomes = _in_sequence(sweep.output, datasets, tasks)
        else:
            outcomes = cluster.run(functools.partial(_on_worker, sweep.output), datasets, tasks)
        for n_ended, (name, error) in enumerate(outcomes, 1):
            if error is not None:
                if is_out_of_space(error):
                    raise error
                errors[name] = described(error)
                log.info("%s Failed: %s", name, errors[name])
            elif cluster is not None:
                log.info("%s Done; %d left", name, len(left) - n_ended)
    return [{"run": str(t), "error": errors[name]} for name, t in tasks.items() if name in errors]


def _extracted(sweep: Sweep, trainings: Sequence[Training], cluster: Cluster | None) -> Datasets:
    """Once and first, so that no worker waits while another extracts what both need."""
    datasets: dict[str, Dataset | Exception] = {}
    for data, job in {training.data: training.job for training in trainings}.items():
        try:
            datasets[data] = readable(sweep.datasets[data], job, cluster)
        except Exception as error:
            if is_out_of_space(error) or isinstance(error, ClusterLost):
                raise
            datasets[data] = ActlineError(described(error))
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
        _score(training, dataset.fold(fold)[1]._labelled())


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
