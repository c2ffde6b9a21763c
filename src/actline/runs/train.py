"""Trains a job over the folds of a dataset, into a run folder."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from actline.cluster import Cluster
from actline.data.dataset import Dataset, check_test_side, read_dataset, refuse_options
from actline.data.metadata import read_config
from actline.data.options import DataOptions, check_data_options, stated_options
from actline.devices import pick_device
from actline.errors import InputError, format_count, format_list, log, notice
from actline.extraction import extract_needed
from actline.extras import require
from actline.files import StrPath, user_path
from actline.formats.saving import check_output_folder
from actline.progress import Listener, report_to
from actline.reports.run_report import report_on_training
from actline.run_folder import PSEUDO_LABELS, SCORES, TENSORBOARD, RunFolder, model_folders
from actline.runs.anticipation import AnticipationJob
from actline.runs.job import Job, PreparedFold
from actline.runs.load import feature_options, parse_fold_number, video_options
from actline.runs.segmentation import SegmentationJob, keep_earlier_default
from actline.settings import check_value, choose, read_toml
from actline.training.loop import Trainer, open_plot
from actline.video.extractors import BUILTIN

# --- A training as a user asks for it: one flat table of settings, from flags or a file.


JOBS: dict[str, Callable[[Mapping[str, Any], str, str], Job]] = {
    "segment": SegmentationJob,
    "forecast": AnticipationJob,
}


def train(
    task: str,
    data: Dataset | StrPath,
    output: StrPath,
    *,
    fold: int | str | None = None,
    config: StrPath | None = None,
    report: bool = True,
    progress: Listener = True,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model on folds of a dataset, score it, and keep everything in a run folder.

    This is `actline train`. Nothing is written until every fold has passed its checks. After an
    interruption, the same call goes on where it stopped. A dataset without split files also gets
    a model fitted on all its recordings, which `load` then prefers.

    Args:
        task: "segment" or "forecast".
        data: A `Dataset`, or a dataset folder.
        output: The run folder to write.
        fold: A fold's number, "all", or "none" to train on everything and score nothing. By
            default it is the first fold.
        config: A TOML file of settings. Those that are passed here override it.
        report: Whether to write report.html into the run.
        progress: Whether to show progress on stderr, or a function that takes a `Progress`.
        **settings: The arguments of `Segmenter` or `Forecaster`; those of `Dataset.open`, if
            `data` is a folder; `tensorboard`; and `init`, a model or a run to go on from. Each
            fold goes on from the run's same fold, and is scored only on recordings that this
            never saw. For a segmenter, `hide` simulates fewer labels: see docs/sweeps.md. For a
            forecaster, `observe` may be several fractions, and `segmenter` and `observed_from`
            are folders.

    Returns:
        What results.json holds: the scores of the `folds`, their `mean`, and the `baseline`'s.

    Example:
        `actline.train("segment", "kitchen", "steps", fold="all")["mean"]["accuracy"]`
    """
    check_output_folder(folder := user_path(output))
    in_file = {} if config is None else read_toml(user_path(config))
    given = {
        name: value for name, value in (settings | {"fold": fold}).items() if value is not None
    }
    where = f"train {task}" if config is None else f"{config}, or the settings given with it"
    given = in_file | given
    if task == "segment":
        given = keep_earlier_default(given, RunFolder(folder))
    request = Request(task, data if isinstance(data, Dataset) else user_path(data), given, where)
    pick_device(request.job.device)  # before a large dataset is read
    with report_to(progress):
        results = train_run(
            request.job, request.open(folder), folder, request.fold, tensorboard=request.tensorboard
        )
    if report:
        report_on_training(folder)
    return results


class Request:
    """A training as a user asks for it: one flat table of settings, sorted out and checked.

    `where` says in messages where the settings came from.
    """

    def __init__(
        self, kind: str, data: Dataset | Path, settings: Mapping[str, Any], where: str
    ) -> None:
        rest = {
            name.replace("-", "_"): os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in settings.items()
        }
        of_data = [field.name for field in dataclasses.fields(DataOptions) if field.name in rest]
        self.data = data
        self.data_options = check_data_options({name: rest.pop(name) for name in of_data}, where)
        self.fold = str(rest.pop("fold")) if "fold" in rest else None
        device = str(rest.pop("device", "auto"))
        self.tensorboard = check_value(
            rest.pop("tensorboard", False), bool, f"{where}: tensorboard"
        )
        self.job = choose("task", kind, JOBS)(rest, device, where)

    def open(self, output: Path | None = None) -> Dataset:
        options = self.data_options
        if isinstance(self.data, Dataset):
            return refuse_options(self.data, options)
        if output and RunFolder(output).exists:  # a run goes on in the detail that it began in
            began = RunFolder(output).record().get("data", {})
            if began.get("extractor", BUILTIN) != BUILTIN and "detail" not in stated_options(
                self.data
            ):
                options = {"detail": began.get("detail", "full")} | options
        metadata = self.job.init.read_segmenter(None).metadata if self.job.init else None
        if run := self.job.settings.get("segmenter"):
            metadata = read_config(model_folders(Path(run), None)[-1]).metadata
        if metadata is not None:  # videos are read as that model was trained to
            options = video_options(self.data, metadata) | feature_options(metadata) | options
        return read_dataset(self.data, options)


# --- Runs a job over the folds of a dataset, into a run folder.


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
        require("tensorboard", "`tensorboard`")
    run = RunFolder(output)
    check_beside_data(output, dataset)
    parts = _split_parts(dataset, job, fold, whole_run)
    if dataset.options.sample_fps:
        if not run.exists:
            run.check_free_for({})  # before an extraction that may take hours
        dataset = extract_for_job(dataset, job)
        parts = _split_parts(dataset, job, fold, whole_run)
    notes: dict[str, Any] = {
        "data": {"path": str(dataset.path.resolve() if dataset.path else "recordings")}
    }
    earlier = run.read_settings_used(job.settings)
    prepared = {number: job.prepare(*sides, earlier) for number, sides in parts.items()}
    for number, own in prepared.items():
        for name, fact in own.notes.items():
            notes.setdefault(name, {})[str("none" if number is None else number)] = fact
    fingerprint = dataset.compute_fingerprint(of_features=job.reads_features)
    identity = {
        "kind": job.kind,
        "seed": job.settings["seed"],
        "settings": job.settings,
        "data": dataset.options.as_dict() | {"fingerprint": fingerprint},
    }

    run.check_free_for(identity)  # before a lock is left in a folder that isn't ours
    with run.held(None if whole_run else next(iter(parts))):
        run.write_record(identity, notes)
        log.info("Training %s on %s", own.description, dataset.name)
        _report_left_out(dataset, prepared.values(), is_scored=[*parts] != [None])
        for number, (_, test) in parts.items():
            folder, own = run.part(number), prepared.pop(number)  # and so frees it once trained
            if (folder / SCORES).exists():
                log.info("fold %s: already done", number)
                continue
            title = "all recordings:" if number is None else f"fold {number}:"
            if own.labels:
                log.info("%s learning from %s", title, own.labels)
            trainer = Trainer(
                seed=job.settings["seed"],
                device=pick_device(job.device),
                title=title,
                shared=shared,
            )
            own.fit_into(folder, trainer, tensorboard=tensorboard)
            if (folder / PSEUDO_LABELS).is_dir():
                log.info("%s its pseudo-labels are in %s", title, folder / PSEUDO_LABELS)
            if number is not None and test is not None:
                scored = job.score(test, folder, keep_output=True)
                with open_plot(folder / TENSORBOARD / "test" if tensorboard else None) as plot:
                    plot(0, {"test": scored["scores"]})
                run.write_scores(number, scored)
        return run.write_results()


def extract_for_job(dataset: Dataset, job: Job, cluster: Cluster | None = None) -> Dataset:
    """With the features that the job reads extracted, and without the videos that fail."""
    if not job.reads_features:
        return dataset
    labelled = dataset.select_labelled_or_tagged()
    if dataset.options.sample_fps:
        if not labelled:
            raise InputError(
                f"{dataset.name}: no video has a timeline or tags. Put a file of the same name for "
                "each in annotations/, or list their tags in tags.csv."
            )
        labelled.check_videos()
    return extract_needed(
        dataset, job.select_needing_features(dataset), job.device, cluster=cluster
    )


def _choose_folds(dataset: Dataset, fold: str | None) -> list[int]:
    if fold == "none":
        return []
    if fold in (None, "all"):
        return list(dataset.folds if fold == "all" else dataset.folds[:1])
    assert fold is not None
    return [parse_fold_number(fold)]


def _split_parts(
    dataset: Dataset, job: Job, fold: str | None, whole_run: bool
) -> dict[int | None, tuple[Dataset, Dataset | None]]:
    """What to train and test on, by fold; under None, the model that is fitted on everything."""
    parts: dict[int | None, tuple[Dataset, Dataset | None]] = {}
    # A block out of the middle of the work is nothing to forecast.
    folded = dataset.with_time_blocks() if job.kind == "segment" else dataset
    for number in _choose_folds(folded, fold):
        check_test_side(folded.fold(number)[1], number)
        train, test = split_fold(folded, job, number)
        if test:
            parts[number] = train, test
            continue
        cause = "`init` has seen all that it could be tested on"
        if dataset.given_folds or not whole_run:
            raise InputError(
                f"{dataset.name}: fold {number} can't be scored, since {cause}. Label other "
                "recordings, or train with `fold='none'`."
            )
        notice(f"Fold {number} is left out, since {cause}.")
    # Without split files the data are a user's own, who wants a model as well as a score.
    if fold == "none" or (whole_run and dataset.given_folds is None):
        parts[None] = dataset, None
    return parts


def split_fold(dataset: Dataset, job: Job, number: int) -> tuple[Dataset, Dataset]:
    """Give the recordings that a job trains on in a fold, and those that it is scored on."""
    train, test = job.init.split_unseen(dataset, number) if job.init else dataset.fold(number)
    return train, job.select_scorable(test)


def _report_left_out(
    dataset: Dataset, prepared: Iterable[PreparedFold], *, is_scored: bool
) -> None:
    used = {name for own in prepared for name in own.learnt_from}
    if bare := [r.id for r in dataset if not r.label_names and r.id not in used]:
        notice(
            f"Left out, having no labels: {format_count(len(bare), 'recording')} "
            f"({format_list(bare)})."
        )
    if not dataset.folds and is_scored:
        notice(
            "There is one labelled recording, so blocks of its time are held out for scoring. "
            "Another day or person may score lower."
        )
    elif not dataset.folds:
        notice("Scoring needs labelled recordings from two groups or more, so none is held out.")


def check_beside_data(output: Path, dataset: Dataset) -> None:
    if dataset.path is None or not output.resolve().is_relative_to(dataset.path.resolve()):
        return
    inside = output.resolve().relative_to(dataset.path.resolve()).parts
    if not inside or inside[0] in ("features", "groundTruth", "annotations", "splits", "videos"):
        raise InputError(
            f"{output} is part of the dataset, which is never written to. Change `output`."
        )
