"""`actline sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from actline.cli import options as o
from actline.cli.show import show_json, show_table
from actline.drawing.text import printable
from actline.errors import ActlineError, counted, log

if TYPE_CHECKING:
    from actline.runs.sweep.plan import Training


def sweep(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The rows, folds and seeds to run.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            callback=o.check_folder,
            help="The folder for its runs and tables.",
        ),
    ],
    data: Annotated[
        Path | None, Option("--data", metavar="DATA", help="The dataset, in place of the file's.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the work, and do none.")] = False,
    device: o.Device = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    tensorboard: o.TensorBoard = False,
    as_json: o.Json = False,
) -> None:
    """Run a grid of settings over folds and seeds, and end in a table.

    Finished runs are not repeated, so the same command goes on after an interruption.
    """
    from actline.cluster import Workers
    from actline.runs.sweep.plan import Sweep
    from actline.runs.sweep.results import notes_on, results_of, write_tables
    from actline.runs.sweep.run import check_devices, run_sweep
    from actline.runs.sweep.table import tables

    hired = Workers(workers, scheduler)
    work = Sweep(file, output, data=data, device=device or "auto", tensorboard=tensorboard)
    check_devices(work, hired)
    if dry_run:
        _list_work(work.trainings, as_json)
        return
    failures = run_sweep(work, hired)
    document = write_tables(work, failures)
    if as_json:
        show_json(document)
    else:
        print("\n".join(map(printable, notes_on(work))))
        for title, rows in tables(results_of(work), work.spec.development_fold).items():
            print(f"\n{title}")
            show_table(rows)
    log.info("The tables are in %s", output / f"{file.stem}.md")
    if failures:
        first = failures[0]
        raise ActlineError(
            f"{len(failures)} of {counted(len(work.trainings), 'run')} failed, and the same "
            f"command tries them again. The first was {first['run']}: {first['error']}"
        )


def _list_work(trainings: "list[Training]", as_json: bool) -> None:
    states = ["done" if t.is_done else "score" if t.is_trained else "train" for t in trainings]
    if as_json:
        listing = [
            {
                "state": state,
                "run": str(training.run.path),
                "fold": training.fold,
                "seed": training.job.settings["seed"],
                "rows": [scoring.row for scoring in training.scorings],
            }
            for state, training in zip(states, trainings, strict=True)
        ]
        show_json({"work": listing})
        return
    for state, training in zip(states, trainings, strict=True):
        print(printable(f"{state:5}  {training}"))
    print(
        f"{states.count('train')} to train, {states.count('score')} to score, "
        f"{states.count('done')} done"
    )
