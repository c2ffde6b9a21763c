"""Runs a job over the folds of a dataset, into a run folder."""

from pathlib import Path
from typing import Any

from actline.cluster import Cluster
from actline.data.dataset import Dataset
from actline.errors import InputError, counted, listed, log, notice
from actline.extras import require
from actline.runs.folder import SCORES, TENSORBOARD, RunFolder
from actline.runs.job import Job, Occasion
from actline.training.curves import plotting
from actline.training.extraction import with_features


def train_run(
    job: Job,
    dataset: Dataset,
    output: Path,
    fold: str | None = None,
    *,
    whole_run: bool = True,
    shared: Path | None = None,
    tensorboard: bool = False,
) -> dict[str, Any]:
    """Train and score `fold`: a number, "all", "none", or by default the first. Gives the results.

    Nothing is written until every fold has passed its checks. Run again, it does what is left.
    Without `whole_run`, other processes may train the other folds meanwhile, and a dataset with no
    split files gets no model fitted on all its recordings.
    """
    if tensorboard:
        require("tensorboard", "--tensorboard")
    run = RunFolder(output)
    check_beside_data(output, dataset)
    parts = _parts(dataset, fold, whole_run)
    if dataset._options.sample_fps:
        if not run.exists:
            run.check_free_for({})  # before an extraction that may take hours
        dataset = readable(dataset, job)
        parts = _parts(dataset, fold, whole_run)
    notes: dict[str, Any] = {"data": {"path": str(dataset._path and dataset._path.resolve())}}
    for number, (train, test) in parts.items():
        for name, fact in job.check(train, test).items():
            notes.setdefault(name, {})[str("none" if number is None else number)] = fact
    fingerprint = dataset._fingerprint(of_features=job.reads_features)
    identity = {
        "kind": job.kind,
        "seed": job.settings["seed"],
        "settings": job.settings,
        "data": dataset._options.as_dict() | {"fingerprint": fingerprint},
    }

    run.check_free_for(identity)  # before a lock is left in a folder that isn't ours
    with run.held(None if whole_run else next(iter(parts))):
        run.write_record(identity, notes)
        log.info("Training %s on %s", job.describe(), dataset._name)
        _report_left_out(dataset, job)
        for number, (train, test) in parts.items():
            folder = run.part(number)
            if (folder / SCORES).exists():
                log.info("fold %s: already done", number)
                continue
            title = "all recordings:" if number is None else f"fold {number}:"
            job.train(train, folder, Occasion(title=title, shared=shared, tensorboard=tensorboard))
            if number is not None and test is not None:
                scored = job.score(test, folder, keep_output=True)
                with plotting(folder / TENSORBOARD / "test" if tensorboard else None) as plot:
                    plot(0, {"test": scored["scores"]})
                run.write_scores(number, scored)
        return run.write_results()


def readable(dataset: Dataset, job: Job, cluster: Cluster | None = None) -> Dataset:
    """With the features that the job reads extracted, and without the videos that fail."""
    if not job.reads_features:
        return dataset
    labelled = dataset._labelled()
    if dataset._options.sample_fps:
        if not labelled:
            raise InputError(
                f"{dataset._name}: no video has a timeline. Put a file of the same name for each "
                "in annotations/."
            )
        labelled._check_videos()
    # Whether a forecaster learns from unlabelled videos is settled only once it has seen them.
    needed = labelled if job.kind == "segment" else dataset
    return with_features(dataset, needed, job.device, cluster=cluster)


def _chosen_folds(dataset: Dataset, fold: str | None) -> list[int]:
    if fold == "none":
        return []
    if fold in (None, "all"):
        return list(dataset.folds if fold == "all" else dataset.folds[:1])
    assert fold is not None
    if not fold.isdecimal() or len(fold) > 100:  # int refuses thousands of digits
        raise InputError(f"--fold must be a number, all or none, not {fold!r}.")
    return [int(fold)]


def _parts(
    dataset: Dataset, fold: str | None, final: bool
) -> dict[int | None, tuple[Dataset, Dataset | None]]:
    """What to train and test on, by fold; under None, the model that is fitted on everything."""
    parts: dict[int | None, tuple[Dataset, Dataset | None]] = {}
    for number in _chosen_folds(dataset, fold):
        train, test = dataset.fold(number)
        if not test._labelled():
            raise InputError(
                f"{dataset._name}: no test recording of fold {number} has a timeline, so nothing "
                "could be scored. Label some, or train with --fold none."
            )
        parts[number] = train, test._labelled()
    # Without split files the data are a user's own, who wants a model as well as a score.
    if fold == "none" or (final and dataset._given_folds is None):
        parts[None] = dataset, None
    return parts


def _report_left_out(dataset: Dataset, job: Job) -> None:
    bare = [r.id for r in dataset if not r._timeline and not r.tags]
    if bare and not job.uses_unlabelled:
        notice(f"Left out, having no labels: {counted(len(bare), 'recording')} ({listed(bare)}).")
    if not dataset.folds:
        notice("Scoring needs labelled recordings from two groups or more, so none is held out.")


def check_beside_data(output: Path, dataset: Dataset) -> None:
    if dataset._path is None or not output.resolve().is_relative_to(dataset._path.resolve()):
        return
    inside = output.resolve().relative_to(dataset._path.resolve()).parts
    if not inside or inside[0] in ("features", "groundTruth", "annotations", "splits", "videos"):
        raise InputError(f"{output} is part of the dataset, which is never written to. Change -o.")
